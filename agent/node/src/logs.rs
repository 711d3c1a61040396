//! The node's endpoint, which serves containers' logs to the API server.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_client::{
    Object, Transport,
    transport::{Body, TransportError, full, streamed},
};
use coracle_clock::{SignedDuration, Timestamp};
use coracle_runtime::LogOptions;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    Options,
    pod::{ID_PREFIX, Report, container_statuses},
};

/// The latest report of every worker, by its pod's UID.
pub type Reports = Arc<Mutex<BTreeMap<String, watch::Receiver<Arc<Report>>>>>;

pub struct Endpoint {
    pub options: Arc<Options>,
    pub reports: Reports,
}

#[async_trait]
impl Transport for Endpoint {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        let (code, body) = match self.logs(&request).await {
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
    async fn logs(&self, request: &Request<Bytes>) -> Result<Body, (StatusCode, String)> {
        let segments: Vec<_> = request.uri().path().split('/').collect();
        let (&Method::GET, &["", "logs", namespace, pod, container]) = (request.method(), &segments[..]) else {
            return Err((StatusCode::NOT_FOUND, "the node serves only GET /logs/NAMESPACE/POD/CONTAINER".into()));
        };
        let query: BTreeMap<_, _> =
            form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).collect();
        let get = |key: &str| query.get(key).map(|value| &**value).filter(|value| !value.is_empty());
        let flag = |key: &str| get(key).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"));

        let is_asked_for = |report: &Arc<Report>| {
            (report.pod.namespace(), report.pod.name()) == (namespace, pod)
                && get("uid").is_none_or(|uid| uid == report.pod.uid())
        };
        let report = self.reports.lock().values().map(|report| report.borrow().clone()).find(is_asked_for);
        let report = report.ok_or_else(|| (StatusCode::NOT_FOUND, format!("pod \"{pod}\" does not exist")))?;
        let status = report.status.iter().flat_map(container_statuses).find(|status| status.name == container);
        let id = choose_run(status, &format!("container \"{container}\" in pod \"{pod}\""), flag("previous"));
        let id = id.map_err(|message| (StatusCode::BAD_REQUEST, message))?;

        let ago = |seconds| {
            self.options.clock.now().checked_sub(SignedDuration::from_secs(seconds)).unwrap_or(Timestamp::MIN)
        };
        let options = LogOptions {
            follow: flag("follow"),
            timestamps: flag("timestamps"),
            since: get("sinceTime")
                .and_then(|time| time.parse().ok())
                .or_else(|| get("sinceSeconds")?.parse().ok().map(ago)),
            tail_lines: get("tailLines").and_then(|count| count.parse().ok()),
            limit_bytes: get("limitBytes").and_then(|count| count.parse().ok()),
        };
        match self.options.runtime_of(&report.pod).logs(id, options).await {
            Ok(chunks) => Ok(streamed(chunks)),
            // Its program never started, or a power cut took its log.
            Err(coracle_runtime::Error::NotFound(_)) => Ok(full("")),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        }
    }
}

/// The id of the run whose log is meant, or why there is none.
fn choose_run<'a>(status: Option<&'a ContainerStatus>, what: &str, previous: bool) -> Result<&'a str, String> {
    let Some((status, state)) = status.and_then(|status| Some((status, status.state.as_ref()?))) else {
        return Err(format!("{what} is not available"));
    };
    let ended = |state: &'a ContainerState| state.terminated.as_ref()?.container_id.as_ref();
    let last = status.last_state.as_ref().and_then(ended);
    let id = match &state.waiting {
        _ if previous => last.ok_or_else(|| format!("previous terminated {what} not found"))?,
        None => status.container_id.as_ref().ok_or_else(|| format!("{what} is terminated"))?,
        Some(waiting) => last.ok_or_else(|| {
            let why = match waiting.reason.as_deref().unwrap_or_default() {
                "ErrImagePull" => "image can't be pulled",
                "ImagePullBackOff" => "trying and failing to pull image",
                reason => reason,
            };
            format!("{what} is waiting to start: {why}")
        })?,
    };
    Ok(id.trim_start_matches(ID_PREFIX))
}
