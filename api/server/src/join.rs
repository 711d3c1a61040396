//! Joining: a token is traded for a Node and a certificate, which the node later has renewed.

use base64::{Engine, prelude::BASE64_STANDARD};
use coracle_client::{
    ObjectKey,
    join::{self, TokenRecord, fingerprint},
    transport::{Body, full},
};
use coracle_model::kinds::{NODE, SECRET};
use http::{HeaderMap, Method, Request, Response, StatusCode, header::AUTHORIZATION};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::json;

use crate::{
    Api, Failure, User,
    access::{KEY_ANNOTATION, authenticated, key_of, require_enrolled},
    api::read_body,
    link::require_protocol,
    pki::{Authority, Holder, Term},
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
    let request = serde_json::from_slice::<join::Request>(&read_body(body).await?);
    // Another version's request may have another shape.
    require_protocol(request.as_ref().map_or("", |request| &request.name), &head.headers)?;
    let join::Request { name, public_key } = request.map_err(Failure::bad_request)?;
    let public_key = BASE64_STANDARD.decode(public_key).ok().filter(|point| point.len() == P256_POINT);
    let public_key =
        public_key.ok_or_else(|| Failure::bad_request("publicKey is not an uncompressed P-256 point in base64"))?;
    let key = fingerprint(&public_key);
    let is_postdated = api.clock.is_set() && token.is_postdated(api.clock.now());
    if is_postdated || token.expires.is_some_and(|end| api.clock.has_expired(end)) {
        // A device that lost power before it had stored its certificate has joined already, however long ago.
        require_enrolled(api, &User::node(&name, &key)).await.map_err(|failure| match failure.code() {
            StatusCode::UNAUTHORIZED if is_postdated => refuse("was made while the server's clock was ahead"),
            StatusCode::UNAUTHORIZED => refuse("has expired"),
            _ => failure,
        })?;
    } else {
        api.enroll(&name, &key).await?;
    }
    tracing::info!("Node {name}: joined with the token {}", token.id);
    certify(api, authority, &name, &public_key).map(|(response, _)| response)
}

/// The key stays, so the Node does not change, and it does no harm if the node never stores the answer.
pub(crate) async fn renew(
    api: &Api,
    authority: &Authority,
    holder: Option<&Holder>,
    method: &Method,
) -> Result<Response<Body>, Failure> {
    let user = authenticated(holder.map(|holder| &holder.user))?;
    let (Some(holder), Some(name)) = (holder, user.node_name()) else {
        return Err(Failure::new(StatusCode::FORBIDDEN, "only a node may renew its certificate"));
    };
    require_enrolled(api, user).await?;
    if method != Method::POST {
        return Err(Failure::method_not_allowed());
    }
    let mut renewed = holder.renewed.lock();
    if renewed.unwrap_or(holder.term).is_due(api.clock.now()) {
        let (response, term) = certify(api, authority, name, &holder.public_key)?;
        *renewed = term;
        return Ok(response);
    }
    let mut response = Response::new(full(""));
    *response.status_mut() = StatusCode::NO_CONTENT;
    Ok(response)
}

fn certify(
    api: &Api,
    authority: &Authority,
    name: &str,
    public_key: &[u8],
) -> Result<(Response<Body>, Option<Term>), Failure> {
    let certificate = authority.issue_node(name, public_key, api.clock.now());
    let certificate = certificate.map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    let term = CertificateDer::from_pem_slice(certificate.as_bytes()).ok().and_then(|der| Some(Holder::of(&der)?.term));
    Ok((json_response(StatusCode::OK, &json!(join::Reply { certificate })), term))
}

fn refuse(why: &str) -> Failure {
    Failure::new(
        StatusCode::UNAUTHORIZED,
        format_args!("the join token {why}; make another with `coracle token create`"),
    )
}

/// The token whose secret the request has. It may have expired.
async fn check_token(api: &Api, headers: &HeaderMap) -> Result<TokenRecord, Failure> {
    let bearer =
        headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer ")?.split_once('.'));
    let (id, secret) = bearer.ok_or_else(|| refuse("is missing"))?;
    let stored = api.objects.find_value(&SECRET, &TokenRecord::key(id)).await?;
    let record = stored.and_then(|stored| TokenRecord::read(&serde_json::from_value(stored).ok()?));
    record.filter(|record| record.has_secret(secret)).ok_or_else(|| refuse("is wrong, or was revoked"))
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
