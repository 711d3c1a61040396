//! Issuing a token for a service account.

use coracle_client::ObjectKey;
use coracle_clock::Timestamp;
use coracle_model::{
    FieldError,
    kinds::{NODE, POD, SECRET},
};
use http::StatusCode;
use serde_json::{Value, json};

use super::{Call, Outcome, body, items, stamp, text};
use crate::{
    Failure,
    access::account_user,
    present::json_response,
    route::Resource,
    tokens::{self, AUDIENCE, AUTOMATIC_SECONDS, Claims, Objects, Reference},
};

const GROUP: &str = "authentication.k8s.io";
const VERSION: &str = "authentication.k8s.io/v1";
const KIND: &str = "TokenRequest";
/// The life of a pod's automatic token. Its node renews it every hour, but many programs read it only once, so as in
/// Kubernetes it is honoured for a year. It still ends with its pod.
const EXTENDED_SECONDS: i64 = 365 * 86_400;

pub(super) async fn serve(call: &Call<'_>, warnings: &mut Vec<String>) -> Outcome {
    let (api, Resource { kind, key, .. }) = (call.api, &call.resource);
    let (dry_run, validation) = (call.parameters.dry_run("CreateOptions")?, call.field_validation("CreateOptions")?);
    let mut spec = body::check(VERSION, KIND, call.decode(VERSION, KIND)?, validation, warnings)?["spec"].take();
    let seconds = spec["expirationSeconds"].as_i64().unwrap_or(3600);
    let complaint = match seconds {
        ..600 => Some("may not specify a duration less than 10 minutes"),
        0x1_0000_0001.. => Some("may not specify a duration larger than 2^32 seconds"),
        _ => None,
    };
    let error = complaint.map(|why| FieldError::invalid("spec.expirationSeconds", &seconds.into(), why));
    Failure::check(GROUP, KIND, &key.name, error.as_slice())?;
    spec["expirationSeconds"] = seconds.into();
    if items(&spec["audiences"]).is_empty() {
        spec["audiences"] = json!([AUDIENCE]);
    }

    let mut objects = bound_objects(call, &spec).await?;
    objects.serviceaccount = Reference::to(&api.objects.get(kind, key).await?.value()?);
    let now = api.clock.now();
    let asked_end = now.as_second() + seconds;
    let is_automatic = objects.pod.is_some() && seconds == AUTOMATIC_SECONDS && spec["audiences"] == json!([AUDIENCE]);
    let claims = Claims {
        aud: items(&spec["audiences"]).iter().map(|audience| text(audience).to_owned()).collect(),
        exp: if is_automatic { now.as_second() + EXTENDED_SECONDS } else { asked_end },
        iat: now.as_second(),
        nbf: now.as_second(),
        iss: AUDIENCE.to_owned(),
        jti: api.random.uuid(),
        sub: account_user(&key.namespace, &key.name),
        objects,
    };
    let token = if dry_run { String::new() } else { tokens::sign(api, &claims)? };
    let expires = stamp(Timestamp::from_second(asked_end).unwrap_or(Timestamp::MAX));
    let answer = json!({
        "kind": KIND, "apiVersion": VERSION, "spec": spec, "status": {"token": token, "expirationTimestamp": expires},
        "metadata": {"name": key.name, "namespace": key.namespace, "creationTimestamp": stamp(now)},
    });
    Ok(json_response(StatusCode::CREATED, &answer))
}

/// Checks what the token is to be bound to. A node gets a token only as one of its pods asks for it.
async fn bound_objects(call: &Call<'_>, spec: &Value) -> Result<Objects, Failure> {
    let (api, Resource { kind, key, .. }, reference) = (call.api, &call.resource, &spec["boundObjectRef"]);
    let not_its_own =
        || Failure::forbidden(kind, &key.name, "a node may ask only for the tokens that its own pods mount");
    let mut objects = Objects { namespace: key.namespace.clone(), ..Objects::default() };
    if call.user.node_name().is_some() && reference["kind"] != POD.name {
        return Err(not_its_own());
    }
    if reference.is_null() {
        return Ok(objects);
    }
    let bound_kind = [&POD, &SECRET, &NODE].into_iter().find(|kind| reference["kind"] == kind.name);
    let bound_kind =
        bound_kind.ok_or_else(|| Failure::bad_request("a token can be bound only to a Pod, a Secret or a Node"))?;
    let bound =
        api.objects.get(bound_kind, &ObjectKey::new(&key.namespace, text(&reference["name"]))).await?.value()?;
    if call.user.node_name().is_some_and(|node| bound["spec"]["nodeName"] != node || !mounts_token(&bound, spec)) {
        return Err(not_its_own());
    }
    let found = Reference::to(&bound);
    if reference["uid"].as_str().is_some_and(|uid| uid != found.uid) {
        return Err(Failure::conflict(
            bound_kind,
            &found.name,
            "it has another UID than the request names, so it was replaced",
        ));
    }
    if *bound_kind == POD {
        if bound["spec"]["serviceAccountName"] != key.name {
            return Err(Failure::bad_request(format_args!(
                "the pod {:?} does not run as the service account {:?}",
                found.name, key.name
            )));
        }
        if let Some(name) = bound["spec"]["nodeName"].as_str() {
            let node = api.objects.find_value(&NODE, &ObjectKey::cluster(name)).await?;
            objects.node = Some(Reference { name: name.to_owned(), ..Reference::to(&node.unwrap_or_default()) });
        }
        objects.pod = Some(found);
    } else if *bound_kind == SECRET {
        objects.secret = Some(found);
    } else {
        objects.node = Some(found);
    }
    Ok(objects)
}

/// Whether the pod has a projected token for each audience of the request.
fn mounts_token(pod: &Value, request: &Value) -> bool {
    let sources = items(&pod["spec"]["volumes"]).iter().flat_map(|volume| items(&volume["projected"]["sources"]));
    let mounted = sources.filter_map(|source| source.get("serviceAccountToken"));
    let audiences: Vec<_> = mounted.map(|token| token["audience"].as_str().unwrap_or(AUDIENCE)).collect();
    items(&request["audiences"]).iter().all(|audience| audiences.contains(&text(audience)))
}
