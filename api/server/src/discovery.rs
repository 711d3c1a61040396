//! The documents that tell a client what is served, rendered on request from the table of kinds.

mod groups;
mod openapi;

use coracle_client::transport::{Body, full};
use coracle_model::{Kind, wire};
use http::{HeaderMap, HeaderValue, Response, StatusCode, header, request::Parts};
use serde_json::{Value, json};

use self::groups::Groups;
use crate::{
    Api, Failure,
    present::{JSON, YAML, best_offer, not_acceptable, response},
    route::Document,
};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const FIXED_PATHS: [&str; 12] = [
    "/api",
    "/apis",
    "/healthz",
    "/healthz/ping",
    "/livez",
    "/livez/ping",
    "/metrics",
    "/openapi/v2",
    "/openapi/v3",
    "/readyz",
    "/readyz/ping",
    "/version",
];

/// The version of the API that is served, and of coracle.
pub fn git_version() -> &'static str {
    concat!("v1.34.3+coracle.", env!("CARGO_PKG_VERSION"))
}

pub(crate) fn version() -> Value {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    json!({
        "major": "1", "minor": "34", "emulationMajor": "1", "emulationMinor": "34",
        "minCompatibilityMajor": "1", "minCompatibilityMinor": "33",
        "gitVersion": git_version(), "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "",
        "compiler": "rustc", "platform": format!("linux/{architecture}"),
    })
}

pub(crate) fn serve(
    api: &Api,
    document: &Document,
    kinds: &[&'static Kind],
    head: &Parts,
) -> Result<Response<Body>, Failure> {
    let kinds: Vec<_> = kinds.iter().copied().filter(|kind| kind.is_advertised()).collect();
    let groups = || Groups::of(&kinds);
    let value = match document {
        Document::OpenApiV2 => return openapi::v2(api, kinds, head),
        Document::OpenApiIndex => return Ok(openapi::v3_index(api, kinds, head)),
        Document::OpenApi(path) => return openapi::v3(api, kinds, path, head),
        Document::CoreVersions | Document::Groups
            if accepted(&head.headers, &[JSON, YAML, AGGREGATED]) == Some(AGGREGATED) =>
        {
            let body = groups().aggregated(*document == Document::CoreVersions);
            return Ok(tagged(&head.headers, &hash(&body), AGGREGATED, full(body)));
        }
        Document::Root => {
            let mut paths: Vec<_> = FIXED_PATHS.map(String::from).into_iter().chain(groups().paths()).collect();
            paths.sort();
            json!({"paths": paths})
        }
        Document::CoreVersions => json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
        Document::Groups => groups().list(),
        Document::Group(name) => groups().group(name).ok_or_else(Failure::no_such_path)?,
        Document::Resources { group, version } => {
            groups().resources(group, version).ok_or_else(Failure::no_such_path)?
        }
    };
    let media = accepted(&head.headers, &[JSON, YAML]).ok_or_else(|| not_acceptable(&[JSON, YAML]))?;
    Ok(response(StatusCode::OK, media, full(if media == YAML { wire::to_yaml(&value) } else { format!("{value}\n") })))
}

/// The best of the media types that are `served`. A wildcard stands for the first.
fn accepted(headers: &HeaderMap, served: &[&'static str]) -> Option<&'static str> {
    best_offer(headers, &|offer| served.iter().copied().find(|media| offer.admits(media)))
}

fn hash(content: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, content);
    digest.as_ref()[..16].iter().map(|byte| format!("{byte:02X}")).collect()
}

/// An answer with an ETag, or a 304 if the client has it already.
fn tagged(request: &HeaderMap, hash: &str, media: &'static str, body: Body) -> Response<Body> {
    let tag = format!("\"{hash}\"");
    let known = request.get_all(header::IF_NONE_MATCH).into_iter().filter_map(|tags| tags.to_str().ok());
    let mut answer = if known.flat_map(|tags| tags.split(',')).any(|it| it.trim().trim_start_matches("W/") == tag) {
        response(StatusCode::NOT_MODIFIED, media, full(""))
    } else {
        response(StatusCode::OK, media, body)
    };
    let headers = answer.headers_mut();
    headers.extend(HeaderValue::try_from(tag).map(|tag| (header::ETAG, tag)));
    headers.insert(header::VARY, HeaderValue::from_static("Accept"));
    answer
}
