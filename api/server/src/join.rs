//! Joining: a token is traded for a Node and a certificate.

use base64::{Engine, prelude::BASE64_STANDARD};
use coracle_client::{
    ObjectKey,
    join::{self, TokenRecord, fingerprint},
    transport::Body,
};
use coracle_model::kinds::{NODE, SECRET};
use http::{HeaderMap, Method, Request, Response, StatusCode, header::AUTHORIZATION};
use serde_json::json;

use crate::{
    Api, Failure,
    access::{KEY_ANNOTATION, key_of},
    api::read_body,
    pki::Authority,
    present::json_response,
    verbs::create,
};

const P256_POINT: usize = 65;

pub(crate) async fn serve(api: &Api, authority: &Authority, request: Request<Body>) -> Result<Response<Body>, Failure> {
    let (head, body) = request.into_parts();
    let token = check_token(api, &head.headers).await?;
    if head.method != Method::POST {
        return Err(Failure::method_not_allowed());
    }
    let join::Request { name, public_key } =
        serde_json::from_slice(&read_body(body).await?).map_err(Failure::bad_request)?;
    let public_key = BASE64_STANDARD.decode(public_key).ok().filter(|point| point.len() == P256_POINT);
    let public_key =
        public_key.ok_or_else(|| Failure::bad_request("publicKey is not an uncompressed P-256 point in base64"))?;
    api.enroll(&name, &fingerprint(&public_key)).await?;
    let certificate = authority.issue_node(&name, &public_key, api.clock.now());
    let certificate = certificate.map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    tracing::info!("Node {name}: joined with the token {token}");
    Ok(json_response(StatusCode::OK, &json!(join::Reply { certificate })))
}

/// Returns the token's id.
async fn check_token(api: &Api, headers: &HeaderMap) -> Result<String, Failure> {
    let refuse = |why: &str| {
        Failure::new(
            StatusCode::UNAUTHORIZED,
            format_args!("the join token {why}; make another with `coracle token create`"),
        )
    };
    let bearer =
        headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer ")?.split_once('.'));
    let (id, secret) = bearer.ok_or_else(|| refuse("is missing"))?;
    let stored = api.objects.find_value(&SECRET, &TokenRecord::key(id)).await?;
    let record = stored.and_then(|stored| TokenRecord::read(&serde_json::from_value(stored).ok()?));
    let record = record.filter(|record| record.has_secret(secret)).ok_or_else(|| refuse("is wrong, or was revoked"))?;
    if record.is_expired(api.clock.now()) {
        return Err(refuse("has expired"));
    }
    Ok(record.id)
}

impl Api {
    /// Makes the Node of a device that has the key with this fingerprint. Repeating that changes nothing, so a lost
    /// reply does no harm. A name that any other Node has is refused.
    pub async fn enroll(&self, name: &str, key: &str) -> Result<(), Failure> {
        let node = json!({"metadata": {"name": name, "annotations": {KEY_ANNOTATION: key}}});
        match create::built_in(self, &NODE, node).await {
            Err(failure) if failure.code() == StatusCode::CONFLICT => {}
            outcome => return outcome.map(drop),
        }
        if key_of(&self.objects.get(&NODE, &ObjectKey::cluster(name)).await?.metadata()?) == Some(key) {
            return Ok(());
        }
        let remedy = format!(
            "give this device another name with --node-name or, if it replaces that one, run `kubectl delete node {name}`"
        );
        Err(Failure::new(StatusCode::CONFLICT, format_args!("another device is already the node {name:?}; {remedy}")))
    }
}
