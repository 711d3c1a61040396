//! An agent's identity in `pki/node.json`, and joining the cluster to get one.
//!
//! The key is stored before it is first sent, so a join that is cut short can be repeated under the same name. Once the
//! file has a certificate the token is never used again: otherwise deleting the Node would not revoke the device.
//!
//! No backup has this key, so `pki/node.json.spare` is a copy. It is used if the file is damaged, but not if it is gone:
//! that is how a device is told to join anew.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use coracle_client::{
    Client, Error, Transport,
    join::{self, Token},
    remote::{Identity, Remote, ServerUrl, Trust, protocol},
    retry::Backoff,
    transport::{TransportError, read_whole},
};
use coracle_server::pki::{Credential, Key};
use serde::{Deserialize, Serialize};

use crate::{
    Fatal,
    cli::AgentOptions,
    data_dir::{self, DataDir, Role},
    node,
};

const VERSION: u32 = 1;
const MAX_REPLY: usize = 16 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Enrolment {
    version: u32,
    pub name: String,
    /// The fingerprint of the cluster's CA.
    authority: String,
    key: String,
    certificate: Option<String>,
}

impl Enrolment {
    /// Loads the identity, or joins to get one. It waits for as long as the server cannot be reached.
    pub async fn ensure(data: &DataDir, options: &AgentOptions, server: &ServerUrl) -> Result<Self, Fatal> {
        let path = data.join(Role::Agent.mark());
        let key = match Self::load(&path)? {
            Some(joined @ Self { certificate: Some(_), .. }) => {
                // This mends either copy. One is whole, so a full disk is no reason to stop.
                if let Err(Fatal(why)) = joined.store(&path) {
                    tracing::warn!("{why}");
                }
                return joined.check_name(options, &path);
            }
            Some(begun) => Key::from_pem(&begun.key).or_else(|_| Key::generate())?,
            None => Key::generate()?,
        };
        let (name, token) = (node::name(&options.node)?, read_token(options.join.token_file.as_deref())?);
        let mut this =
            Self { version: VERSION, name, authority: token.authority.clone(), key: key.to_pem(), certificate: None };
        this.store(&path)?;
        let request = join::Request { name: this.name.clone(), public_key: BASE64_STANDARD.encode(key.public()) };
        this.certificate = Some(ask(&Client::new(Arc::new(this.remote(server)?)), &token, &request).await?.certificate);
        this.store(&path)?;
        tracing::info!("joined the cluster at {server}");
        Ok(this)
    }

    /// Gets a new certificate if the server holds that one is due. The connection stays.
    pub async fn renew(&mut self, remote: &Remote, path: &Path) -> Result<(), Fatal> {
        let answer = remote.send(http::Request::post(join::RENEWAL_PATH).body(Default::default())?).await?;
        if answer.status() != http::StatusCode::OK {
            return Ok(());
        }
        let join::Reply { certificate } = serde_json::from_slice(&read_whole(answer.into_body(), MAX_REPLY).await?)?;
        let identity = Identity { certificate: certificate.clone().into(), key: self.key.clone().into() };
        remote.set_identity(identity).map_err(|error| Fatal(error.to_string()))?;
        self.certificate = Some(certificate);
        tracing::info!("Node {}: its certificate is renewed", self.name);
        let (this, path) = (self.clone(), path.to_owned());
        // Someone who has deleted the file wants the next start to join anew.
        tokio::task::spawn_blocking(move || if path.exists() { this.store(&path) } else { Ok(()) }).await?
    }

    fn store(&self, path: &Path) -> Result<(), Fatal> {
        let text = serde_json::to_string(self)?;
        data_dir::write(path, &text)?;
        data_dir::write(&spare(path), &text)
    }

    pub fn has_joined(&self) -> bool {
        self.certificate.is_some()
    }

    /// The way to the server, which must have this cluster's CA.
    pub fn remote(&self, server: &ServerUrl) -> Result<Remote, Fatal> {
        let identity =
            self.certificate.clone().map(|pem| Identity { certificate: pem.into(), key: self.key.clone().into() });
        Remote::new(server.clone(), Trust::Pinned(self.authority.clone()), identity).map_err(|error| {
            Fatal(format!("cannot connect to {server} with the identity in {}: {error}; {REJOIN}", Role::Agent.mark()))
        })
    }

    /// None if the device has not begun to join.
    pub fn load(path: &Path) -> Result<Option<Self>, Fatal> {
        Self::read(path).or_else(|damage| {
            let spare = Self::read(&spare(path)).ok().flatten().ok_or(damage)?;
            tracing::warn!("{} cannot be used, so its spare copy is", path.display());
            Ok(Some(spare))
        })
    }

    fn read(path: &Path) -> Result<Option<Self>, Fatal> {
        let unusable = |why: &dyn std::fmt::Display| Fatal(format!("cannot use {}: {why}; {REJOIN}", path.display()));
        let text = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| unusable(&error))?,
        };
        let stored: serde_json::Value = serde_json::from_slice(&text).map_err(|_| unusable(&"it is damaged"))?;
        if stored["version"].as_u64() > Some(VERSION.into()) {
            return Err(Fatal(format!("{} is from a newer coracle; upgrade this one", path.display())));
        }
        let is_whole = |this: &Self| {
            let pair = |certificate| Credential::from_pem(&format!("{certificate}{}", this.key));
            this.certificate.as_ref().is_none_or(|certificate| pair(certificate).is_ok())
        };
        serde_json::from_value(stored).ok().filter(is_whole).map(Some).ok_or_else(|| unusable(&"it is damaged"))
    }

    /// The name is the one that joined, whatever becomes of the hostname.
    fn check_name(self, options: &AgentOptions, path: &Path) -> Result<Self, Fatal> {
        match &options.node.node_name {
            Some(asked) if *asked != self.name => Err(Fatal(format!(
                "{} says that this device joined as {:?}, not {asked:?}; leave out --node-name or, {REJOIN}",
                path.display(),
                self.name
            ))),
            _ => Ok(self),
        }
    }
}

fn spare(path: &Path) -> PathBuf {
    path.with_extension("json.spare")
}

const REJOIN: &str = "to join anew, delete that file and the Node";

pub fn read_token(path: Option<&Path>) -> Result<Token, Fatal> {
    const SOURCE: &str = "the server's DATA/join-token, or what `coracle token create` prints";
    let path =
        path.ok_or_else(|| Fatal(format!("this device has not joined yet; give --token-file a copy of {SOURCE}")))?;
    let unusable = |why: &dyn std::fmt::Display| {
        Fatal(format!("cannot use the token file {}: {why}; it must hold {SOURCE}", path.display()))
    };
    let mut text = String::new();
    let read = fs::File::open(path)
        .and_then(|file| std::io::Read::read_to_string(&mut std::io::Read::take(file, 4096), &mut text));
    read.map_err(|error| unusable(&error))?;
    text.parse().map_err(|error| unusable(&error))
}

/// Refusals that may end with nothing done on this device.
const PASSING: [u16; 3] = [408, protocol::REFUSED.as_u16(), 429];

async fn ask(client: &Client, token: &Token, request: &join::Request) -> Result<join::Reply, Fatal> {
    let mut bearer = http::HeaderValue::try_from(format!("Bearer {}", token.bearer()))?;
    bearer.set_sensitive(true);
    let request = http::Request::post(join::PATH)
        .header(http::header::AUTHORIZATION, bearer)
        .header(protocol::HEADER, protocol::VERSION)
        .body(serde_json::to_vec(request)?.into())?;
    let (mut failures, mut reported) = (0u32, None);
    loop {
        match client.fetch(request.clone()).await {
            Ok(reply) => return Ok(serde_json::from_slice(&reply)?),
            Err(Error::Transport(TransportError::Untrusted(why))) => {
                return Err(Fatal(format!(
                    "cannot join: {why}, so the token was not sent; check --server, or use a token of that cluster"
                )));
            }
            Err(Error::Api(refusal)) if refusal.code < 500 && !PASSING.contains(&refusal.code) => {
                return Err(Fatal(format!("cannot join: {}", refusal.message)));
            }
            Err(error) if reported.replace(error.code()) != Some(error.code()) => {
                tracing::warn!("cannot join yet, and will keep trying: {error}")
            }
            Err(_) => {}
        }
        failures = failures.saturating_add(1);
        tokio::time::sleep(Backoff::TO_SERVER.after(failures)).await;
    }
}
