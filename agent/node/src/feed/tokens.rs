//! A service account's token, bound to one pod and renewed before it expires, and at every relink: the server's
//! clock may have stepped, or its key changed.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use coracle_client::{Client, Error, Object, ObjectKey, Write, retry::Backoff};
use coracle_clock::{Instant, Watched};
use coracle_model::kinds::{SERVICE_ACCOUNT, Subresource};
use k8s_openapi::api::core::v1::{Pod, ServiceAccountTokenProjection};
use serde_json::{Value, json};
use tokio::time::timeout_at;

use super::Feed;
use crate::{node::Context, pod};

/// A link that returns cuts the wait short.
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
/// Whatever a token's life, it is renewed no sooner than the first and no later than the second.
const RENEWAL_SECONDS: (u64, u64) = (60, 24 * 3600);

/// Once a token is issued, a failure to renew it leaves it in place.
#[derive(Clone, Default, PartialEq)]
pub enum Token {
    #[default]
    Awaited,
    Issued(Bytes),
    /// The server said no.
    Refused(String),
    /// The server could not be reached, or could not answer.
    Unavailable(String),
}

pub fn follow_token(context: &Arc<Context>, pod: &Pod, wanted: &ServiceAccountTokenProjection) -> Feed<Token> {
    let account = pod::spec(pod).service_account_name.as_deref().unwrap_or("default");
    let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {
        "audiences": wanted.audience.iter().filter(|audience| !audience.is_empty()).collect::<Vec<_>>(),
        "expirationSeconds": wanted.expiration_seconds.unwrap_or(3600),
        "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod.uid()},
    }});
    let write = Write::create_value(&SERVICE_ACCOUNT, ObjectKey::new(pod.namespace(), account), &request);
    Feed::start(|latest| Box::pin(renew(context.clone(), pod.key(), write.through(Subresource::Token), latest)))
}

async fn renew(context: Arc<Context>, pod: ObjectKey, write: Write, latest: Arc<Watched<Token>>) {
    let (options, mut failures) = (&context.options, 0u32);
    loop {
        // The token's life is counted from here, by the monotonic clock, since the node's date may be wrong.
        let (asked_at, mut relinks) = (Instant::now(), context.relinked.subscribe());
        let outcome = tokio::select! {
            biased;
            () = relinks.changed() => continue,
            outcome = Box::pin(request(&options.client, &write)) => outcome,
        };
        let error = match outcome {
            Ok((token, seconds)) => {
                failures = 0;
                latest.send_modify(|latest| *latest = Token::Issued(token));
                let renewal = (seconds.saturating_mul(4) / 5).clamp(RENEWAL_SECONDS.0, RENEWAL_SECONDS.1);
                let _ = timeout_at(asked_at + Duration::from_secs(renewal), relinks.changed()).await;
                continue;
            }
            Err(error) => error,
        };
        let is_refusal = error.code().is_some_and(|code| code < 500 && code != 429);
        if failures == 0 && !matches!(error, Error::Transport(_)) {
            tracing::warn!("Pod {pod}: cannot get its service account's token, and will keep trying: {error}");
        }
        let failure =
            if is_refusal { Token::Refused(error.to_string()) } else { Token::Unavailable(error.to_string()) };
        latest.send_if_modified(|latest| {
            !matches!(latest, Token::Issued(_)) && std::mem::replace(latest, failure.clone()) != failure
        });
        failures = failures.saturating_add(1);
        let delay = options.random.stretch(RETRY.after(failures), 0.1);
        let _ = tokio::time::timeout(delay, relinks.changed()).await;
    }
}

/// The token, and how many seconds it lasts.
async fn request(client: &Client, write: &Write) -> Result<(Bytes, u64), Error> {
    let answer: Value = client.write(write).await?.parse()?;
    let token = answer["status"]["token"].as_str().filter(|token| !token.is_empty());
    let token = token.ok_or_else(|| Error::Unreadable("it holds no token".into()))?;
    Ok((Bytes::copy_from_slice(token.as_bytes()), answer["spec"]["expirationSeconds"].as_u64().unwrap_or(0)))
}
