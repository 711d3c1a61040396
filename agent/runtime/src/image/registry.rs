//! The pulling half of the distribution protocol, for one repository and the length of one pull.
//!
//! A registry is not trusted: every body is read up to a bound, and its words are cleaned before they are quoted.

use std::{error::Error, io, net::IpAddr, path::PathBuf, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::{
    Client, Response, StatusCode, Url,
    header::{ACCEPT, AUTHORIZATION, HeaderValue, WWW_AUTHENTICATE},
    redirect::Policy,
};
use serde::Deserialize;

use super::{
    digest::Digest,
    failure::{Failure, Result, printable},
    manifest::{ACCEPTED_TYPES, Descriptor, LARGEST_DOCUMENT},
    reference::{DOCKER_HUB, Reference},
    trust::tls_config,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_REDIRECTS: usize = 10;
const LARGEST_TOKEN_OR_ERROR: usize = 64 << 10;

pub struct Registry {
    client: Client,
    /// Up to and including the repository.
    base: String,
    repository: String,
    /// Whether it is on loopback, where it may use, and refer to, plain HTTP.
    local: bool,
    token: Mutex<Option<HeaderValue>>,
}

impl Registry {
    pub async fn connect(reference: &Reference, extra_roots: Option<PathBuf>) -> Result<Self> {
        let host = if reference.registry == DOCKER_HUB { "registry-1.docker.io" } else { &reference.registry };
        let root = parse_url(&format!("https://{host}/v2/"))?;
        let local = is_loopback(&root);
        let client = super::blocking(move || build_client(local, extra_roots)).await?;
        let plain = local && client.get(root).send().await.is_err_and(|error| lacks_tls(&error));
        let (scheme, repository) = (if plain { "http" } else { "https" }, reference.repository.clone());
        Ok(Self {
            client,
            base: format!("{scheme}://{host}/v2/{repository}"),
            repository,
            local,
            token: Mutex::default(),
        })
    }

    /// The manifest of a tag or digest, checked against `expected` or else the digest that the registry states.
    pub async fn manifest(&self, version: &str, expected: Option<&Digest>) -> Result<(Vec<u8>, Digest)> {
        let response = self.get(&format!("manifests/{version}"), ACCEPTED_TYPES).await?;
        let stated = response.headers().get("docker-content-digest").and_then(|value| value.to_str().ok());
        let expected = expected.cloned().or_else(|| Digest::try_from(stated?.to_owned()).ok());
        let bytes = read_body(response, "its manifest", LARGEST_DOCUMENT).await?;
        let digest = expected.unwrap_or_else(|| Digest::sha256(&bytes));
        digest.check("its manifest", &bytes)?;
        Ok((bytes, digest))
    }

    pub async fn config(&self, descriptor: &Descriptor) -> Result<Vec<u8>> {
        let bytes = read_body(self.blob(&descriptor.digest).await?.0, "its config", LARGEST_DOCUMENT).await?;
        descriptor.digest.check("its config", &bytes)?;
        Ok(bytes)
    }

    /// The caller checks the size and the digest.
    pub async fn blob(&self, digest: &Digest) -> Result<Download> {
        self.get(&format!("blobs/{digest}"), "*/*").await.map(Download)
    }

    /// Gets a token when challenged, which is also how one that expires during a long pull is renewed.
    async fn get(&self, path: &str, accept: &'static str) -> Result<Response> {
        let url = parse_url(&format!("{}/{path}", self.base))?;
        let send = || {
            let headers = self.token.lock().iter().map(|token| (AUTHORIZATION, token.clone())).collect();
            self.client.get(url.clone()).headers(headers).header(ACCEPT, accept).send()
        };
        let mut response = send().await.map_err(transport_failure)?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let mut challenges = response.headers().get_all(WWW_AUTHENTICATE).iter();
            if let Some(challenge) = challenges.find_map(|value| Challenge::parse(value.to_str().ok()?)) {
                let token = self.fetch_token(challenge).await?;
                *self.token.lock() = Some(token);
                response = send().await.map_err(transport_failure)?;
            }
        }
        require_success(response).await
    }

    async fn fetch_token(&self, challenge: Challenge) -> Result<HeaderValue> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let mut url = parse_url(&challenge.realm)?;
        if !may_follow(&url, self.local) {
            return Err(Failure("the registry's token service does not use HTTPS; fix its realm".into()));
        }
        url.query_pairs_mut()
            .append_pair("scope", &format!("repository:{}:pull", self.repository))
            .extend_pairs(challenge.service.map(|service| ("service", service)));
        let response = require_success(self.client.get(url).send().await.map_err(transport_failure)?).await?;
        let body = read_body(response, "the registry's token", LARGEST_TOKEN_OR_ERROR).await?;
        let mut header = serde_json::from_slice::<Grant>(&body)
            .ok()
            .and_then(|grant| grant.token.filter(|token| !token.is_empty()).or(grant.access_token))
            .and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok())
            .ok_or_else(|| Failure("the registry sent no usable token; check its token service".into()))?;
        header.set_sensitive(true);
        Ok(header)
    }
}

pub struct Download(Response);

impl Download {
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        self.0.chunk().await.map_err(transport_failure)
    }
}

#[derive(Debug, PartialEq)]
pub struct Challenge {
    pub realm: String,
    pub service: Option<String>,
}

impl Challenge {
    /// Reads `Bearer realm="…",service="…"`.
    pub fn parse(header: &str) -> Option<Self> {
        let (_, mut rest) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
        let (mut realm, mut service) = (None, None);
        while let Some((key, tail)) = rest.split_once('=') {
            let value;
            (value, rest) = match tail.trim_start().strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None => tail.split_once(',').unwrap_or((tail, "")),
            };
            match key.trim_matches([' ', ',']).to_ascii_lowercase().as_str() {
                "realm" => realm = Some(value.trim().to_owned()),
                "service" => service = Some(value.trim().to_owned()),
                _ => {}
            }
        }
        Some(Self { realm: realm?, service })
    }
}

fn build_client(local: bool, extra_roots: Option<PathBuf>) -> Result<Client> {
    let redirects = Policy::custom(move |attempt| {
        if attempt.previous().len() > MOST_REDIRECTS {
            attempt.error("too many redirects")
        } else if !may_follow(attempt.url(), local) {
            attempt.error("it redirects to plain HTTP")
        } else {
            attempt.follow()
        }
    });
    let builder = Client::builder()
        .tls_backend_preconfigured(tls_config(extra_roots.as_deref())?)
        .user_agent(concat!("coracle/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(STALL_TIMEOUT)
        .redirect(redirects)
        .referer(false);
    if local { builder.no_proxy() } else { builder }.build().map_err(transport_failure)
}

fn parse_url(text: &str) -> Result<Url> {
    Url::parse(text).map_err(|cause| Failure(format!("\"{}\" is not a usable URL: {cause}", printable(text))))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

pub fn may_follow(url: &Url, from_local: bool) -> bool {
    url.scheme() == "https" || (from_local && is_loopback(url))
}

/// The innermost cause. `io::Error::source` skips the error that it wraps.
fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref).map(|inner| inner as _);
    wrapped.or_else(|| error.source()).map_or(error, root_cause)
}

/// A peer that speaks TLS with a bad certificate is not asked again in the clear.
fn lacks_tls(error: &reqwest::Error) -> bool {
    let tls_error = root_cause(error).downcast_ref::<rustls::Error>();
    error.is_connect() && matches!(tls_error, None | Some(rustls::Error::InvalidMessage(_)))
}

/// Names only the host: the rest of a redirected URL may hold a signature.
fn transport_failure(error: reqwest::Error) -> Failure {
    let host = printable(error.url().and_then(Url::host_str).unwrap_or("the registry"));
    let cause = root_cause(&error);
    let remedy = match cause.downcast_ref::<rustls::Error>() {
        Some(rustls::Error::InvalidCertificate(_)) => {
            "check this node's clock, and install the registry's CA or name it in SSL_CERT_FILE"
        }
        Some(rustls::Error::InvalidMessage(_)) => "a registry that is not on loopback must use HTTPS",
        _ => "check the registry and this node's link to it",
    };
    let cause = match cause.downcast_ref::<reqwest::Error>() {
        _ if error.is_timeout() => "timed out".into(),
        Some(_) => "the request failed".into(),
        None => printable(&cause.to_string()),
    };
    Failure(format!("cannot fetch from {host}: {cause}; {remedy}"))
}

async fn read_body(response: Response, what: &str, limit: usize) -> Result<Vec<u8>> {
    let (mut download, mut body) = (Download(response), Vec::new());
    while let Some(chunk) = download.next_chunk().await? {
        if body.len() + chunk.len() > limit {
            return Err(Failure(format!("{what} is larger than the limit of {} KiB", limit >> 10)));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

async fn require_success(response: Response) -> Result<Response> {
    #[derive(Deserialize)]
    struct Envelope {
        errors: Vec<Detail>,
    }
    #[derive(Deserialize)]
    struct Detail {
        message: String,
    }
    let status = response.status();
    let (meaning, remedy) = match status.as_u16() {
        200 => return Ok(response),
        404 => ("not found", "check the name and tag"),
        401 | 403 => ("access denied", "check the name, and that the image can be pulled without credentials"),
        429 => ("too many requests", "wait, or use a registry of your own"),
        _ => ("the registry failed", "check its logs"),
    };
    let body = read_body(response, "the error", LARGEST_TOKEN_OR_ERROR).await.unwrap_or_default();
    let detail = serde_json::from_slice::<Envelope>(&body).ok().and_then(|envelope| envelope.errors.into_iter().next());
    let detail = detail.map(|detail| format!(": {}", printable(&detail.message))).unwrap_or_default();
    Err(Failure(format!("{meaning} (HTTP {}{detail}); {remedy}", status.as_u16())))
}
