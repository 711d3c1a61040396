//! What the node serves to the API server, which has already checked who asks and for what.
//!
//! | Request, each with `?uid=` | Answer |
//! |---|---|
//! | `GET /logs/NAMESPACE/POD/CONTAINER` | The log, by the parameters of the Kubernetes API |
//! | `GET /metrics`, without a UID | What the node and its containers use |
//! | `POST /exec/NAMESPACE/POD/CONTAINER`, `POST /attach/...` | Frames both ways, for the streams that the query names |
//! | `POST /port/NAMESPACE/POD/PORT` | Frames both ways, for one connection |
//! | `POST /presence/NAMESPACE/POD` | Nothing, for as long as the pod lives |

mod logs;
mod port;
mod program;

use std::{borrow::Cow, collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_client::{
    Object, Transport,
    remote::{LINK_STREAMS, duplex::Frames},
    transport::{Body, TransportError, full},
};
use http::{HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};

use crate::{Options, pod::Report, reports::Reports};

/// Sessions and logs each have a share of what a link carries, so that neither shuts out the other, or metrics.
const MAX_SESSIONS: usize = LINK_STREAMS as usize / 3 * 2;
const MAX_LOGS: usize = LINK_STREAMS as usize - MAX_SESSIONS - 16;
/// How long a request waits for a node that has just started to learn the state of its pods.
const RECOVERY: Duration = Duration::from_secs(10);

type Answer = Result<Body, (StatusCode, String)>;

pub struct Endpoint {
    options: Arc<Options>,
    reports: Reports,
    has_recovered: watch::Receiver<bool>,
    sessions: Arc<Semaphore>,
    logs: Arc<Semaphore>,
}

struct Query<'a>(BTreeMap<Cow<'a, str>, Cow<'a, str>>);

#[async_trait]
impl Transport for Endpoint {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        self.open(request.map(full)).await
    }

    async fn open(&self, request: Request<Body>) -> Result<Response<Body>, TransportError> {
        let (code, body) = match self.route(request).await {
            Ok(body) => (StatusCode::OK, body),
            Err((code, message)) => (code, full(message)),
        };
        let mut response = Response::new(body);
        *response.status_mut() = code;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        Ok(response)
    }
}

impl Endpoint {
    pub fn new(options: Arc<Options>, reports: Reports, has_recovered: watch::Receiver<bool>) -> Self {
        Self {
            options,
            reports,
            has_recovered,
            sessions: Arc::new(Semaphore::new(MAX_SESSIONS)),
            logs: Arc::new(Semaphore::new(MAX_LOGS)),
        }
    }

    async fn route(&self, request: Request<Body>) -> Answer {
        let (head, body) = request.into_parts();
        let query = Query(form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect());
        let segments: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let mut has_recovered = self.has_recovered.clone();
        if timeout(RECOVERY, has_recovered.wait_for(|it| *it)).await.is_err() {
            return Err((StatusCode::SERVICE_UNAVAILABLE, "the node is still starting; try again".into()));
        }
        let uid = query.text("uid");
        let report = |namespace, pod| self.report(namespace, pod, uid);
        let session = match (head.method.as_str(), &segments[..]) {
            ("GET", &["logs", namespace, pod, container]) => {
                let log = logs::serve(&self.options, &*report(namespace, pod).await?, container, &query).await?;
                return with_place(log, &self.logs, format_args!("{MAX_LOGS} logs"));
            }
            ("GET", &["metrics"]) => return crate::metrics::serve(&self.options, &self.reports).await,
            ("POST", &[verb @ ("exec" | "attach"), namespace, pod, container]) => {
                let report = report(namespace, pod).await?;
                program::serve(&self.options, &report, container, verb == "attach", &query, Frames::new(body))?
            }
            ("POST", &["port", namespace, pod, port]) => {
                port::serve(&self.options, &*report(namespace, pod).await?, port, Frames::new(body))?
            }
            ("POST", &["presence", namespace, pod]) => port::presence(self.follow(namespace, pod, uid)?)?,
            _ => return Err((StatusCode::NOT_FOUND, "the node does not know this request; upgrade it".into())),
        };
        with_place(session, &self.sessions, format_args!("{MAX_SESSIONS} commands and connections"))
    }

    /// A worker's first report has no status, although its containers may be running.
    async fn report(
        &self,
        namespace: &str,
        name: &str,
        uid: Option<&str>,
    ) -> Result<Arc<Report>, (StatusCode, String)> {
        let mut reports = self.follow(namespace, name, uid)?;
        let _ = timeout(RECOVERY, reports.wait_for(|report| report.status.is_some())).await;
        Ok(reports.borrow().clone())
    }

    fn follow(
        &self,
        namespace: &str,
        name: &str,
        uid: Option<&str>,
    ) -> Result<watch::Receiver<Arc<Report>>, (StatusCode, String)> {
        let is_asked_for = |reports: &&watch::Receiver<Arc<Report>>| {
            let pod = &reports.borrow().pod;
            (pod.namespace(), pod.name()) == (namespace, name) && uid.is_none_or(|uid| uid == pod.uid())
        };
        let found = self.reports.lock().values().find(is_asked_for).cloned();
        found.ok_or_else(|| (StatusCode::NOT_FOUND, format!("pod \"{name}\" does not exist")))
    }
}

/// The body, which takes one of the `places` for as long as it lives.
fn with_place(body: Body, places: &Arc<Semaphore>, all: std::fmt::Arguments) -> Answer {
    let full = |_| (StatusCode::TOO_MANY_REQUESTS, format!("the node already serves {all}; close some"));
    let place = places.clone().try_acquire_owned().map_err(full)?;
    let hold = move |error| {
        let _held = &place;
        error
    };
    Ok(body.map_err(hold).boxed_unsync())
}

impl Query<'_> {
    fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| &**value).filter(|value| !value.is_empty())
    }

    fn flag(&self, key: &str) -> bool {
        self.text(key).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }
}
