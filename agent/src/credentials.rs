//! The server's keys on disk, and the kubeconfig that is derived from them.
//!
//! `pki/ca.pem` and `pki/admin.pem` each hold a certificate and its key, and `pki/tokens.pem` a key alone.
//! Only the CA cannot be rebuilt. It is stored before the database is made, so a database without it has lost it.

mod admin;
mod date;

use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
    time::Duration,
};

pub use admin::Admin;
use base64::{Engine, prelude::BASE64_STANDARD};
use coracle_clock::Clock;
use coracle_server::pki::{Authority, Credential, Key};
pub use date::LastDate;
use serde_json::{Value, json};

use crate::{
    Fatal,
    data_dir::{DataDir, Role, write},
};

pub const AUTHORITY: &str = "pki/ca.pem";
pub const TOKEN_KEY: &str = "pki/tokens.pem";

const CHECK_INTERVAL: Duration = Duration::from_secs(3600);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// However many expired credentials are shown, the date is stored no more often.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

/// Loads the authority, or makes one if there is no cluster yet.
pub fn ensure_authority(data: &DataDir) -> Result<Authority, Fatal> {
    let path = data.join(AUTHORITY);
    let why = match read(&path)?.map(|text| Credential::from_pem(&text).and_then(Authority::new)) {
        Some(Ok(authority)) => return Ok(authority),
        Some(Err(error)) => error.to_string(),
        None => "it is missing".into(),
    };
    if Role::Server.owns(data.path()) {
        return Err(Fatal(format!(
            "cannot use the cluster's CA in {}: {why}, and no node or kubeconfig would trust another; put back a copy \
             of it, or run `coracle restore --force BACKUP`, or start a new cluster after `coracle cleanup --purge`",
            path.display()
        )));
    }
    let authority = Authority::generate()?;
    write(&path, &authority.credential().to_pem()).map(|()| authority)
}

/// Renews the admin's kubeconfig and keeps the last date, for ever. `is_failing` tells that the log knows already.
pub async fn keep(mut admin: Admin, mut date: LastDate, clock: Clock, mut is_failing: bool) {
    loop {
        let (seen, own) = (clock.latest_expiry(), clock.clone());
        let work = tokio::task::spawn_blocking(move || {
            date.update(&own);
            (admin.ensure(own.now()), admin, date)
        });
        let Ok(done) = work.await else { return };
        (admin, date) = (done.1, done.2);
        if let (Err(Fatal(why)), false) = (&done.0, is_failing) {
            tracing::warn!("{why}");
        }
        is_failing = done.0.is_err();
        tokio::time::sleep(SHORTEST_INTERVAL).await;
        // After a long step forward, it may be the admin's own certificate that is found expired.
        let pause = if is_failing { RETRY_INTERVAL } else { CHECK_INTERVAL };
        let _ = tokio::time::timeout(pause, clock.expiry_other_than(seen)).await;
    }
}

pub fn kubeconfig(server: &str, authority: &[u8], name: &str, user: Value, namespace: Option<&str>) -> String {
    let mut context = json!({"cluster": "coracle", "user": name});
    if let Some(namespace) = namespace {
        context["namespace"] = namespace.into();
    }
    coracle_model::wire::to_yaml(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "coracle",
        "contexts": [{"name": "coracle", "context": context}],
        "clusters": [{"name": "coracle", "cluster": {"server": server, "certificate-authority-data": BASE64_STANDARD.encode(authority)}}],
        "users": [{"name": name, "user": user}],
    }))
}

/// Loads the key that signs service account tokens, or makes one. Nodes then get their pods new tokens.
pub fn ensure_token_key(data: &DataDir) -> Result<Key, Fatal> {
    let path = data.join(TOKEN_KEY);
    if let Some(key) = read(&path)?.and_then(|text| Key::from_pem(&text).ok()) {
        return Ok(key);
    }
    let key = Key::generate()?;
    let written = write(&path, &key.to_pem());
    if !Role::Server.owns(data.path()) {
        return written.map(|()| key);
    }
    tracing::warn!(
        "{} is damaged or missing, so there is a new key and every earlier token is void; pods get new ones, and \
         for others run `coracle kubeconfig` again, or `coracle restore`",
        path.display()
    );
    if let Err(Fatal(why)) = written {
        tracing::warn!("{why}");
    }
    Ok(key)
}

/// None if the file is missing. One that cannot be read may be whole, and so must not be replaced.
fn read(path: &Path) -> Result<Option<String>, Fatal> {
    let unreadable = |error: io::Error| {
        Fatal(format!(
            "cannot read {}: {error}; check its owner and its disk, or run `coracle restore`",
            path.display()
        ))
    };
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(String::from_utf8_lossy(&bytes.map_err(unreadable)?).into_owned())),
    }
}
