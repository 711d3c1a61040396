//! `/metrics`, and the measuring of requests. Where Kubernetes has the same metric, it has the same name here.

use std::time::Duration;

use coracle_client::{
    ObjectKey,
    transport::{Body, full},
};
use coracle_model::Kind;
use coracle_vitals::{Counter, Durations, Gauge, Label};
use http::{Method, Response, StatusCode};

use crate::{Api, Failure, objects::range, present::response, route::Resource};

static REQUESTS: Counter<5> = Counter::new(
    "apiserver_request_total",
    "Answered requests, the controllers' own included.",
    &["verb", "group", "resource", "subresource", "code"],
);
static DURATIONS: Durations<1> =
    Durations::new("apiserver_request_duration_seconds", "Time from a request to the start of its answer.", &["verb"]);
static OBJECTS: Gauge<2> = Gauge::new("apiserver_resource_objects", "Stored objects.", &["group", "resource"]);

/// The labels of a request: constants all, whatever the client sent.
#[derive(Clone, Copy)]
pub(crate) struct Subject([&'static str; 4]);

impl Subject {
    pub(crate) fn of(method: &Method, resource: Option<&Resource>, watches: bool) -> Self {
        let is_collection = resource.is_some_and(|resource| resource.key.name.is_empty());
        let verb = match *method {
            Method::GET if watches => "WATCH",
            Method::GET if is_collection => "LIST",
            Method::GET | Method::HEAD => "GET",
            Method::POST => "POST",
            Method::PUT => "PUT",
            Method::PATCH => "PATCH",
            Method::DELETE => "DELETE",
            _ => "other",
        };
        Self(resource.map_or([verb, "", "", ""], |Resource { kind, subresource, .. }| {
            [verb, kind.group, kind.plural, subresource.map_or("", |it| it.name())]
        }))
    }

    pub(crate) fn count(self, code: StatusCode, taken: Duration) {
        let [verb, group, resource, subresource] = self.0.map(Label::Text);
        REQUESTS.count([verb, group, resource, subresource, Label::Number(code.as_u16())]);
        DURATIONS.observe([self.0[0]], taken);
    }
}

pub(crate) async fn serve(api: &Api, kinds: &[&'static Kind]) -> Result<Response<Body>, Failure> {
    for &kind in kinds {
        let count = api.objects.pages(kind, range(kind, &ObjectKey::default()), None, None).remaining().await?;
        OBJECTS.set([kind.group, kind.plural], count as f64);
    }
    let _ = tokio::task::spawn_blocking(super::process::measure).await;
    Ok(response(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", full(coracle_vitals::render())))
}
