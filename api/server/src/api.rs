//! The API as one function from a request to a response, whatever carried the request.

use std::{ops::Deref, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_client::{
    ObjectKey, Transport,
    transport::{Body, TransportError, full},
};
use coracle_clock::{Clock, Instant, Random, Timestamp};
use coracle_model::{
    Kind,
    kinds::{LEASE, NODE, Subresource},
};
use coracle_store::{Hold, Revision, Store};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header, request::Parts};

use crate::{
    Failure, Settings, User,
    access::{self, authenticate, authorize},
    admission::DefaultClass,
    bootstrap,
    catalog::Catalog,
    discovery,
    filter::RecentFields,
    named_images,
    nodes::Nodes,
    objects::{self, Objects},
    parameters::Parameters,
    present::{LargeEvents, add_warnings, indent_if_wanted, json_response},
    route::{Resource, Route},
    traffic::{
        self, Account, Connection, Load, Share, Traffic,
        limits::{MAX_BODY, MAX_JOIN_BODY},
        tied,
    },
    verbs,
    vitals::{health, metrics},
};

#[derive(Clone)]
pub struct Api {
    state: Arc<State>,
    pub(crate) objects: Objects,
}

pub struct State {
    pub(crate) settings: Settings,
    pub(crate) catalog: Catalog,
    pub(crate) access: access::State,
    pub(crate) clock: Clock,
    pub(crate) random: Random,
    pub(crate) nodes: Nodes,
    pub(crate) default_class: DefaultClass,
    pub(crate) recent_fields: RecentFields,
    pub(crate) large_events: LargeEvents,
    pub(crate) traffic: Traffic,
    pub(crate) started: Timestamp,
}

impl Deref for Api {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl Api {
    /// Serves the objects of `store`, after adding the built-in ones that it lacks.
    pub async fn start(store: Arc<dyn Store>, clock: Clock, random: Random) -> Result<Self, Failure> {
        Self::start_with(store, clock, random, Settings::default()).await
    }

    pub async fn start_with(
        store: Arc<dyn Store>,
        clock: Clock,
        random: Random,
        settings: Settings,
    ) -> Result<Self, Failure> {
        let api = Self::new(store, clock, random, settings);
        api.ensure_built_ins().await.map(|()| api)
    }

    /// It does not ask the store. Until [`Api::ensure_built_ins`] has succeeded once, a new cluster has no namespace.
    pub fn new(store: Arc<dyn Store>, clock: Clock, random: Random, settings: Settings) -> Self {
        let objects = Objects::new(store, settings.pulses.clone());
        let state = Arc::new(State {
            settings,
            catalog: Catalog::default(),
            access: access::State::default(),
            started: clock.now(),
            clock,
            random,
            nodes: Nodes::default(),
            default_class: DefaultClass::default(),
            recent_fields: RecentFields::default(),
            large_events: LargeEvents::default(),
            traffic: Traffic::default(),
        });
        Self { state, objects }
    }

    pub async fn ensure_built_ins(&self) -> Result<(), Failure> {
        let hold = self.objects.0.hold("bootstrap").await?;
        bootstrap::ensure_built_ins(&self.fenced(&*hold)).await
    }

    /// The same API, but whatever is written through it fails once the hold is lost.
    pub fn fenced(&self, hold: &dyn Hold) -> Self {
        Self { state: self.state.clone(), objects: self.objects.fenced(hold) }
    }

    /// A way in without a socket. Its requests pass the same checks as any other.
    pub fn transport(&self, user: User) -> Arc<dyn Transport> {
        Arc::new(InProcess { api: self.clone(), user })
    }

    /// Makes a node reachable, for its pods' logs, commands and ports.
    pub fn connect_node(&self, name: &str, link: Arc<dyn Transport>) {
        self.nodes.connect(name, link);
    }

    /// `certified` is who the caller is known to be before any header is read. There is no `connection` in process.
    pub(crate) async fn handle(
        &self,
        request: Request<Body>,
        certified: Option<&User>,
        connection: Option<&Connection>,
    ) -> Response<Body> {
        let (head, mut body) = request.into_parts();
        let (began, mut warnings) = (Instant::now(), Vec::new());
        let mut subject = metrics::Subject::of(&head.method, None, false);
        let outcome = self.route(&head, &mut body, certified, connection, &mut warnings, &mut subject).await;
        let mut response = outcome.unwrap_or_else(|failure| {
            indent_if_wanted(&head, &Parameters::parse(head.uri.query()), failure.into_response())
        });
        subject.count(response.status(), began.elapsed());
        add_warnings(response.headers_mut(), &warnings);
        // In HTTP/1 the next request lies behind this one's body.
        if connection.is_some() && head.version < Version::HTTP_2 && !traffic::discard(&mut body).await {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn route(
        &self,
        head: &Parts,
        body: &mut Body,
        certified: Option<&User>,
        connection: Option<&Connection>,
        warnings: &mut Vec<String>,
        subject: &mut metrics::Subject,
    ) -> Result<Response<Body>, Failure> {
        let (path, parameters) = (head.uri.path(), Parameters::parse(head.uri.query()));
        let reads = head.method == Method::GET || head.method == Method::HEAD;
        if reads && !path.starts_with("/api") {
            match Route::parse(path, &[]) {
                Ok(Route::Health) => return health::serve(self, path, &parameters).await,
                Ok(Route::Version) => {
                    return Ok(indent_if_wanted(
                        head,
                        &parameters,
                        json_response(StatusCode::OK, &discovery::version()),
                    ));
                }
                _ => {}
            }
        }
        let user = authenticate(self, certified, &head.headers).await?;
        let account = Account::of(certified.unwrap_or(&user), connection.is_none());
        connection.map_or(Ok(()), |connection| connection.claim(&self.traffic, &account))?;

        // The kinds and the rights are followed by watches, and another server may just have changed them.
        self.objects.0.catch_up().await?;
        let kinds = self.catalog.kinds(self).await?;
        let route = Route::parse(path, &kinds);
        let load = match &route {
            Ok(Route::Resource(resource)) => {
                let watches =
                    resource.watch || (resource.key.name.is_empty() && parameters.flag("watch") == Some(true));
                *subject = metrics::Subject::of(&head.method, Some(resource), watches);
                load_of(resource, reads, watches, &account)
            }
            _ => Load::Reads,
        };
        let share = self.traffic.take(&account, load, 1)?;
        authorize(self, &user, route.as_ref().ok(), head).await?;
        let mut response = match route? {
            Route::Resource(resource) => {
                let mut room = self.traffic.take(&account, Load::BodyBytes, 0)?;
                let body = traffic::read(body, MAX_BODY, Some(&mut room)).await?;
                self.catalog.prepare(self, resource.kind, warnings).await?;
                if load == Load::Reads && !resource.key.name.is_empty() {
                    self.require_revision(resource.kind, parameters.resource_version()?).await?;
                }
                let unfolded = if load == Load::Heartbeats { Load::UnfoldedHeartbeats } else { Load::Unfolded };
                let unfolded = self.traffic.take(&account, unfolded, 0)?;
                if !reads && load != Load::Streams && connection.is_some() {
                    return self
                        .write_to_end(user, resource, head.clone(), body, [share, room, unfolded], warnings)
                        .await;
                }
                verbs::dispatch(self, &user, resource, head, body, unfolded, warnings).await?
            }
            Route::Document(document) if reads => discovery::serve(self, &document, &kinds, head)?,
            Route::Metrics if reads => metrics::serve(self, &kinds).await?,
            Route::NamedImages if reads => named_images::serve(self).await?,
            _ => return Err(Failure::method_not_allowed()),
        };
        if load != Load::Streams {
            response = self.traffic.compress(&head.headers, indent_if_wanted(head, &parameters, response)).await;
        }
        Ok(response.map(|body| tied(body, share)))
    }

    /// A write gets a task of its own, since hyper drops a request whose client has gone. Cut short, it would let go
    /// of its locks and its shares while the store still works on it.
    async fn write_to_end(
        &self,
        user: User,
        resource: Resource,
        head: Parts,
        body: Bytes,
        [share, room, unfolded]: [Share; 3],
        warnings: &mut Vec<String>,
    ) -> Result<Response<Body>, Failure> {
        let api = self.clone();
        let task = tokio::spawn(async move {
            let (mut warnings, turn) = (Vec::new(), api.traffic.turn_to_unfold(&room.account, body.len()).await);
            let outcome = verbs::dispatch(&api, &user, resource, &head, body, unfolded, &mut warnings).await;
            drop((room, turn));
            let parameters = Parameters::parse(head.uri.query());
            (
                outcome.map(|response| indent_if_wanted(&head, &parameters, response).map(|body| tied(body, share))),
                warnings,
            )
        });
        let (outcome, more) = task.await.map_err(|error| Failure::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
        warnings.extend(more);
        outcome
    }

    /// Refuses a read that must be no older than a revision which the store has not reached.
    pub(crate) async fn require_revision(&self, kind: &'static Kind, wanted: Option<Revision>) -> Result<(), Failure> {
        let Some(wanted) = wanted else { return Ok(()) };
        let current = self.objects.0.watch(&objects::range(kind, &ObjectKey::cluster("")), None).await?.progress();
        if wanted <= current {
            return Ok(());
        }
        let message = format!("Timeout: Too large resource version: {wanted}, current: {current}");
        let failure = Failure::new(StatusCode::GATEWAY_TIMEOUT, message);
        Err(failure.with_cause("ResourceVersionTooLarge", "", "Too large resource version".into()).retry_after(1))
    }
}

fn load_of(resource: &Resource, reads: bool, watches: bool, account: &Account) -> Load {
    match reads {
        _ if matches!(
            resource.subresource,
            Some(Subresource::Exec | Subresource::Attach | Subresource::PortForward)
        ) =>
        {
            Load::Streams
        }
        true if watches || resource.subresource == Some(Subresource::Log) => Load::Streams,
        true => Load::Reads,
        false if account.is_node() && [&LEASE, &NODE].contains(&resource.kind) => Load::Heartbeats,
        false => Load::Writes,
    }
}

/// The body of a request to join, which belongs to no account yet.
pub(crate) async fn read_body(mut body: Body) -> Result<Bytes, Failure> {
    traffic::read(&mut body, MAX_JOIN_BODY, None).await
}

struct InProcess {
    api: Api,
    user: User,
}

#[async_trait]
impl Transport for InProcess {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        Ok(self.api.handle(request.map(full), Some(&self.user), None).await)
    }
}

#[cfg(test)]
mod tests {
    use coracle_model::kinds::SERVICE;
    use coracle_store::Sqlite;
    use futures_util::FutureExt;
    use serde_json::json;

    use super::*;
    use crate::admission;

    const SERVICES: &str = "/api/v1/namespaces/default/services";

    async fn send(api: &Api, method: &str, path: &str, media: &str, body: String) -> u16 {
        let admin = User::system("admin");
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, media);
        let connection = Arc::new(traffic::Strangers::default()).admit([127, 0, 0, 1].into()).await;
        api.handle(request.body(full(body)).unwrap(), Some(&admin), Some(&connection)).await.status().as_u16()
    }

    #[tokio::test(start_paused = true)]
    async fn writes_that_wait_pay_for_what_their_bodies_unfold_into() {
        let clock = Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap());
        let api = Api::start(Arc::new(Sqlite::inline_in_memory()), clock, Random::seeded(1)).await.unwrap();
        let (word, existing) = ("x".repeat(10_000), format!("{SERVICES}/s"));
        let service = json!({"metadata": {"name": "s"}, "spec": {"ports": [{"port": 1}]}});
        assert_eq!(send(&api, "POST", SERVICES, "application/json", service.to_string()).await, 201);

        // Each unfolds into about 5 MB, so two fit.
        let aliases = format!(
            "apiVersion: v1\nkind: Service\nmetadata:\n  name: s\nspec:\n  externalIPs: [&a {word}{}]",
            ", *a".repeat(240)
        );
        let mut copies = vec![json!({"op": "add", "path": "/metadata/finalizers", "value": [word]})];
        copies.resize(240, json!({"op": "copy", "from": "/metadata/finalizers/0", "path": "/metadata/finalizers/-"}));
        let dense = json!({"metadata": {"name": "s"}, "spec": {"ports": vec![json!({}); 6000]}});
        for (method, path, media, body) in [
            ("POST", SERVICES, "application/yaml", aliases.clone()),
            ("PUT", &existing, "application/yaml", aliases.clone()),
            ("PATCH", &format!("{existing}?fieldManager=m"), "application/apply-patch+yaml", aliases),
            ("PATCH", &existing, "application/json-patch+json", json!(copies).to_string()),
            ("POST", "/api/v1/namespaces/absent/services", "application/json", dense.to_string()),
        ] {
            let turn = admission::turn(&api, &SERVICE).await.unwrap();
            let mut waiting = [(); 2].map(|()| Box::pin(send(&api, method, path, media, body.clone())));
            for request in &mut waiting {
                assert_eq!(request.now_or_never(), None);
            }
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            let third = send(&api, method, path, media, body.clone());
            assert_eq!(
                tokio::time::timeout(std::time::Duration::from_secs(1), third).await,
                Ok(429),
                "{method} {media}"
            );
            drop(turn);
            for request in waiting {
                assert_ne!(request.await, 429, "{method} {media}");
            }
        }
        let large = json!({"metadata": {"name": "s"}, "spec": {"externalIPs": vec![""; 150_000]}}).to_string();
        let turn = admission::turn(&api, &SERVICE).await.unwrap();
        let several = futures_util::future::join_all(
            [(); 8].map(|()| send(&api, "PUT", &existing, "application/json", large.clone())),
        );
        let release = async {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            drop(turn);
        };
        assert!(!tokio::join!(several, release).0.contains(&429), "large bodies take turns instead");
        let padded = format!(
            "{}{}",
            json!({"metadata": {"name": "c"}, "data": {"a": "x".repeat(1_000_000)}}),
            " ".repeat(2 << 20)
        );
        assert_eq!(send(&api, "POST", "/api/v1/namespaces/default/configmaps", "application/json", padded).await, 201);
    }
}
