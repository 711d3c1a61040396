//! Service account tokens: JSON Web Tokens with Kubernetes' claims, signed with ES256.
//!
//! None is stored. One is good until it expires, or until its account or the object that it is bound to goes.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use coracle_client::ObjectKey;
use coracle_clock::Timestamp;
use coracle_model::{
    Kind,
    kinds::{NODE, POD, SECRET, SERVICE_ACCOUNT},
};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Api, Failure, User,
    access::{AUTHENTICATED, account_groups},
    verbs::text,
};

/// The issuer, and the audience of a token that is meant for the API.
pub(crate) const AUDIENCE: &str = "https://kubernetes.default.svc.cluster.local";
/// The one header that is written and accepted, so a token cannot choose its own algorithm.
const HEADER: &str = r#"{"alg":"ES256","typ":"JWT"}"#;
/// For clocks that differ, and for a pod that is still stopping.
const LEEWAY_SECONDS: i64 = 60;
/// The lifetime that the volume asks for which every pod gets.
pub(crate) const AUTOMATIC_SECONDS: i64 = 3607;
const MAX_LENGTH: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct Claims {
    pub aud: Vec<String>,
    pub exp: i64,
    pub iat: i64,
    pub nbf: i64,
    pub iss: String,
    pub jti: String,
    pub sub: String,
    #[serde(rename = "kubernetes.io")]
    pub objects: Objects,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Objects {
    pub namespace: String,
    pub serviceaccount: Reference,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Reference>,
    /// Beside a pod it only tells where that runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Reference>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Reference {
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
}

impl Reference {
    pub(crate) fn to(object: &Value) -> Self {
        Self { name: text(&object["metadata"]["name"]).to_owned(), uid: text(&object["metadata"]["uid"]).to_owned() }
    }
}

pub(crate) fn sign(api: &Api, claims: &Claims) -> Result<String, Failure> {
    let failed = |why: &dyn std::fmt::Display| {
        Failure::new(StatusCode::INTERNAL_SERVER_ERROR, format_args!("cannot sign a token: {why}"))
    };
    let key = api.settings.token_key.as_ref().ok_or_else(|| failed(&"the server has no key for that"))?;
    let payload = serde_json::to_vec(claims).map_err(|error| failed(&error))?;
    let signed = format!("{}.{}", BASE64_URL_SAFE_NO_PAD.encode(HEADER), BASE64_URL_SAFE_NO_PAD.encode(payload));
    let signature = key.sign(signed.as_bytes()).map_err(|error| failed(&error))?;
    Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}

/// The user that a token names, and which of `audiences` it is for (the API's own if none is given), or why it is refused.
pub(crate) async fn verify(
    api: &Api,
    token: &str,
    audiences: &[&str],
) -> Result<Result<(User, Vec<String>), &'static str>, Failure> {
    let Some(mut claims) = read(api, token) else { return Ok(Err("invalid bearer token")) };
    if api.clock.has_expired(Timestamp::from_second(claims.exp).unwrap_or(Timestamp::MAX)) {
        return Ok(Err("service account token has expired"));
    }
    if api.clock.is_set() && api.clock.now().as_second() + LEEWAY_SECONDS < claims.nbf {
        return Ok(Err("service account token is not valid yet"));
    }
    let audiences = if audiences.is_empty() { &[AUDIENCE] } else { audiences };
    claims.aud.retain(|audience| audiences.contains(&audience.as_str()));
    if claims.aud.is_empty() {
        return Ok(Err("service account token is for another audience"));
    }
    let Objects { namespace, serviceaccount, pod, secret, node } = &claims.objects;
    let bound_node = node.as_ref().filter(|_| pod.is_none());
    for (kind, reference) in [
        (&SERVICE_ACCOUNT, Some(serviceaccount)),
        (&POD, pod.as_ref()),
        (&SECRET, secret.as_ref()),
        (&NODE, bound_node),
    ] {
        if let Some(reference) = reference
            && !is_alive(api, kind, namespace, reference).await?
        {
            return Ok(Err("service account token has been invalidated"));
        }
    }
    Ok(Ok((user(&claims), claims.aud)))
}

fn read(api: &Api, token: &str) -> Option<Claims> {
    let (signed, signature) = token.rsplit_once('.').filter(|_| token.len() <= MAX_LENGTH)?;
    let payload = signed.strip_prefix(&BASE64_URL_SAFE_NO_PAD.encode(HEADER))?.strip_prefix('.')?;
    api.settings
        .token_key
        .as_ref()?
        .has_signed(signed.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?)
        .then_some(())?;
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
}

async fn is_alive(api: &Api, kind: &'static Kind, namespace: &str, reference: &Reference) -> Result<bool, Failure> {
    let Some(stored) = api.objects.find(kind, &ObjectKey::new(namespace, &reference.name)).await? else {
        return Ok(false);
    };
    let metadata: Value = stored.metadata()?;
    let deleted = text(&metadata["deletionTimestamp"]).parse::<Timestamp>().ok();
    Ok(metadata["uid"] == reference.uid
        && deleted.is_none_or(|at| api.clock.now().as_second() < at.as_second() + LEEWAY_SECONDS))
}

fn user(claims: &Claims) -> User {
    let Objects { namespace, serviceaccount, pod, node, .. } = &claims.objects;
    let mut facts = vec![("credential-id".to_owned(), format!("JTI={}", claims.jti))];
    for (what, reference) in [("pod", pod), ("node", node)] {
        if let Some(Reference { name, uid }) = reference {
            facts.extend([(format!("{what}-name"), name.clone()), (format!("{what}-uid"), uid.clone())]);
        }
    }
    let extra = facts.into_iter().filter(|(_, value)| !value.is_empty());
    User {
        name: claims.sub.clone(),
        uid: serviceaccount.uid.clone(),
        groups: account_groups(namespace).into_iter().chain([AUTHENTICATED.into()]).collect(),
        extra: extra.map(|(key, value)| (format!("authentication.kubernetes.io/{key}"), vec![value])).collect(),
        key: None,
    }
}
