//! An agent's identity in `pki/node.json`, and joining the cluster to get one.
//!
//! The key is stored before it is first sent, so a join that is cut short can be repeated under the same name. Once the
//! file has a certificate the token is never used again: otherwise deleting the Node would not revoke the device.

use std::{fs, io::ErrorKind, path::Path, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use coracle_client::{
    Client, Error,
    join::{self, Token},
    remote::{Identity, Remote, ServerUrl, Trust},
    retry::Backoff,
    transport::TransportError,
};
use coracle_server::pki::Key;
use serde::{Deserialize, Serialize};

use crate::{
    Fatal,
    cli::AgentOptions,
    credentials,
    data_dir::{DataDir, Role},
    node,
};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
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
            Some(joined @ Self { certificate: Some(_), .. }) => return joined.check_name(options, &path),
            Some(begun) => Key::from_pem(&begun.key).or_else(|_| Key::generate())?,
            None => Key::generate()?,
        };
        let (name, token) = (node::name(&options.node)?, read_token(options.join.token_file.as_deref())?);
        let mut this =
            Self { version: VERSION, name, authority: token.authority.clone(), key: key.to_pem(), certificate: None };
        credentials::write(&path, &serde_json::to_string(&this)?)?;
        let request = join::Request { name: this.name.clone(), public_key: BASE64_STANDARD.encode(key.public()) };
        this.certificate = Some(ask(&Client::new(Arc::new(this.remote(server)?)), &token, &request).await?.certificate);
        credentials::write(&path, &serde_json::to_string(&this)?)?;
        tracing::info!("joined the cluster at {server}");
        Ok(this)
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

    pub fn load(path: &Path) -> Result<Option<Self>, Fatal> {
        let unusable = |why: &dyn std::fmt::Display| Fatal(format!("cannot use {}: {why}; {REJOIN}", path.display()));
        let text = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| unusable(&error))?,
        };
        let stored: serde_json::Value = serde_json::from_slice(&text).map_err(|_| unusable(&"it is damaged"))?;
        if stored["version"].as_u64() > Some(VERSION.into()) {
            return Err(Fatal(format!("{} is from a newer coracle; upgrade this one", path.display())));
        }
        serde_json::from_value(stored).map(Some).map_err(|_| unusable(&"it is damaged"))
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

async fn ask(client: &Client, token: &Token, request: &join::Request) -> Result<join::Reply, Fatal> {
    let mut bearer = http::HeaderValue::try_from(format!("Bearer {}", token.bearer()))?;
    bearer.set_sensitive(true);
    let request = http::Request::post(join::PATH)
        .header(http::header::AUTHORIZATION, bearer)
        .body(serde_json::to_vec(request)?.into())?;
    let mut failures = 0u32;
    loop {
        match client.fetch(request.clone()).await {
            Ok(reply) => return Ok(serde_json::from_slice(&reply)?),
            Err(Error::Transport(TransportError::Untrusted(why))) => {
                return Err(Fatal(format!(
                    "cannot join: {why}, so the token was not sent; check --server, or use a token of that cluster"
                )));
            }
            Err(Error::Api(refusal)) if refusal.code < 500 => {
                return Err(Fatal(format!("cannot join: {}", refusal.message)));
            }
            Err(error) if failures == 0 => tracing::warn!("cannot join yet, and will keep trying: {error}"),
            Err(_) => {}
        }
        failures = failures.saturating_add(1);
        tokio::time::sleep(Backoff::TO_SERVER.after(failures)).await;
    }
}
