//! `/livez`, `/readyz` and `/healthz`. Anyone may ask, so the cause of a failure goes only to the log.

use std::time::Duration;

use coracle_client::{
    ObjectKey,
    transport::{Body, full},
};
use coracle_model::kinds::NAMESPACE;
use http::{Response, StatusCode};

use crate::{Api, Failure, objects::range, parameters::Parameters, present::response};

const STORE_TIMEOUT: Duration = Duration::from_secs(2);

/// `path` is that of an endpoint, or of one of its checks.
pub(crate) async fn serve(api: &Api, path: &str, parameters: &Parameters<'_>) -> Result<Response<Body>, Failure> {
    let path = path.trim_matches('/');
    let (endpoint, only) = path.split_once('/').map_or((path, None), |(endpoint, check)| (endpoint, Some(check)));
    // A restart would not mend the store, so it is no matter of life.
    let checks = ["ping", "loops", "store"].into_iter().filter(|check| (endpoint, *check) != ("livez", "store"));
    let (mut lines, mut has_failed) = (String::new(), false);
    for check in checks.filter(|check| only.is_none_or(|only| only == *check)) {
        if parameters.all("exclude").any(|excluded| excluded == check) {
            lines += &format!("[+]{check} excluded: ok\n");
        } else if let Some(cause) = trouble(api, check).await {
            tracing::debug!("the check {endpoint}/{check} failed: {cause}");
            lines += &format!("[-]{check} failed: reason withheld\n");
            has_failed = true;
        } else {
            lines += &format!("[+]{check} ok\n");
        }
    }
    let (code, text) = match parameters.all("verbose").next() {
        _ if lines.is_empty() => return Err(Failure::no_such_path()),
        _ if has_failed => (StatusCode::INTERNAL_SERVER_ERROR, format!("{lines}{endpoint} check failed\n")),
        Some(_) if only.is_none() => (StatusCode::OK, format!("{lines}{endpoint} check passed\n")),
        _ => (StatusCode::OK, "ok".to_owned()),
    };
    Ok(response(code, "text/plain; charset=utf-8", full(text)))
}

async fn trouble(api: &Api, check: &str) -> Option<String> {
    match check {
        "loops" => api.settings.pulses.hang().map(|hang| hang.to_string()),
        // A full disk passes: reads and deletions go on.
        "store" => {
            // A single object might be answered from memory.
            let mut pages = api.objects.pages(&NAMESPACE, range(&NAMESPACE, &ObjectKey::default()), None, None);
            match tokio::time::timeout(STORE_TIMEOUT, pages.next(1)).await {
                Ok(read) => read.err().map(|failure| failure.to_string()),
                Err(_) => Some("a read timed out".to_owned()),
            }
        }
        _ => None,
    }
}
