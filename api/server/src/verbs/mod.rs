//! The REST verbs, each written once for all kinds.

mod bind;
mod body;
pub(crate) mod create;
mod delete;
mod edit;
mod evict;
mod list;
mod log;
mod metrics;
mod modify;
mod paced;
mod review;
mod scale;
mod stream;
mod token;
mod update;
mod watch;

use bytes::Bytes;
use coracle_client::{
    remote::protocol,
    transport::{Body, full},
};
use coracle_model::{Part, kinds::Subresource, wire};
use http::{HeaderMap, Method, Response, StatusCode, request::Parts};
use parking_lot::Mutex;

use crate::{
    Api, Failure, User,
    objects::Stored,
    parameters::Parameters,
    present::Form,
    route::Resource,
    traffic::{Account, Share, tied},
};

type Outcome = Result<Response<Body>, Failure>;

/// One request for a resource.
struct Call<'a> {
    api: &'a Api,
    user: &'a User,
    resource: Resource,
    headers: &'a HeaderMap,
    parameters: Parameters<'a>,
    body: Bytes,
    unfolded: Mutex<Share>,
}

pub(crate) async fn dispatch(
    api: &Api,
    user: &User,
    resource: Resource,
    head: &Parts,
    body: Bytes,
    unfolded: Share,
    warnings: &mut Vec<String>,
) -> Outcome {
    let call = Call {
        api,
        user,
        resource,
        headers: &head.headers,
        parameters: Parameters::parse(head.uri.query()),
        body,
        unfolded: Mutex::new(unfolded),
    };
    let response = serve(&call, head, warnings).await?;
    Ok(response.map(|body| tied(body, call.unfolded.into_inner())))
}

async fn serve(call: &Call<'_>, head: &Parts, warnings: &mut Vec<String>) -> Outcome {
    let Resource { kind, key, subresource, watch } = &call.resource;
    if (&head.method, *subresource) == (&Method::GET, Some(Subresource::Log)) {
        return log::serve(call).await;
    }
    if matches!(subresource, Some(Subresource::Exec | Subresource::Attach | Subresource::PortForward)) {
        return stream::serve(call, head).await;
    }
    if kind.is_review() {
        return review::serve(call, &head.method, warnings).await;
    }
    let form = Form::negotiate(call.headers, &call.parameters)?;
    if kind.is_measured() {
        return metrics::serve(call, &head.method, form).await;
    }
    if *watch || key.name.is_empty() {
        let in_one_scope = !*watch && (!kind.namespaced || !key.namespace.is_empty());
        return match head.method {
            Method::GET if *watch || call.parameters.flag("watch") == Some(true) => watch::serve(call, form).await,
            Method::GET => list::serve(call, form).await,
            Method::POST if in_one_scope => {
                call.respond(form, StatusCode::CREATED, &create::serve(call, warnings).await?)
            }
            Method::DELETE if in_one_scope && kind.policy().delete_collection => delete::collection(call, form).await,
            _ => Err(Failure::method_not_allowed()),
        };
    }
    let part = match subresource {
        None => Some(Part::Main),
        Some(Subresource::Status) => Some(Part::Status),
        Some(Subresource::EphemeralContainers) => Some(Part::EphemeralContainers),
        Some(_) => None,
    };
    let (code, object) = match (&head.method, subresource, part) {
        (&Method::GET, _, Some(_)) => {
            let (object, room) = paced::object(call).await?;
            return Ok(call.respond(form, StatusCode::OK, &object)?.map(|body| tied(body, room)));
        }
        (&Method::PUT, _, Some(part)) => update::put(call, part, warnings).await?,
        (&Method::PUT, Some(Subresource::Finalize), _) => update::put(call, Part::Finalize, warnings).await?,
        (&Method::PATCH, _, Some(part)) => update::patch(call, part, warnings).await?,
        (&Method::POST, Some(Subresource::Binding), _) => return bind::serve(call, warnings).await,
        (&Method::POST, Some(Subresource::Eviction), _) => return evict::serve(call, warnings).await,
        (&Method::POST, Some(Subresource::Token), _) => return token::serve(call, warnings).await,
        (method, Some(Subresource::Scale), _) => return scale::serve(call, method, form, warnings).await,
        (&Method::DELETE, None, _) => return delete::one(call, form, warnings).await,
        _ => return Err(Failure::method_not_allowed()),
    };
    if call.user.node_name().is_some() && call.headers.get(protocol::BRIEF.0) == Some(&protocol::BRIEF.1) {
        let mut response = Response::new(full(""));
        *response.status_mut() = StatusCode::NO_CONTENT;
        return Ok(response);
    }
    call.respond(form, code, &object)
}

impl Call<'_> {
    /// Pays for trees that the request is about to wait with. A small body may unfold into a huge one, or name a huge
    /// stored object. The request keeps the most that it has paid until it is answered.
    fn hold(&self, trees: &[&serde_json::Value]) -> Result<(), Failure> {
        self.unfolded.lock().raise_to(trees.iter().copied().map(wire::weight).sum())
    }

    fn account(&self) -> Account {
        self.unfolded.lock().account.clone()
    }

    fn respond(&self, form: Form, code: StatusCode, object: &Stored) -> Outcome {
        form.respond(code, object, self.api.clock.now())
    }
}

/// A string field, or the empty string.
pub(crate) fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The elements of a list field, or none.
pub(crate) fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Takes a field out of an object's metadata.
fn take_metadata(object: &mut serde_json::Value, field: &str) -> Option<serde_json::Value> {
    object.get_mut("metadata")?.as_object_mut()?.remove(field)
}

/// A time as the API writes it, in whole seconds.
fn stamp(time: coracle_clock::Timestamp) -> serde_json::Value {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into()
}
