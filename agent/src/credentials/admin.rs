//! The admin's certificate in `pki/admin.pem`, and the kubeconfig that is derived from it.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use coracle_clock::Timestamp;
use coracle_server::pki::{Authority, Credential, Term};
use serde_json::json;

use super::kubeconfig;
use crate::{
    Fatal,
    data_dir::{DataDir, KUBECONFIG, write},
};

pub struct Admin {
    pub kubeconfig: PathBuf,
    certificate: PathBuf,
    authority: Arc<Authority>,
    server: SocketAddr,
    /// That of the certificate in the kubeconfig, once the files are known to be right.
    term: Option<Term>,
}

impl Admin {
    pub fn new(data: &DataDir, authority: Arc<Authority>, mut server: SocketAddr) -> Self {
        if server.ip().is_unspecified() {
            server.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let (kubeconfig, certificate) = (data.join(KUBECONFIG), data.join("pki/admin.pem"));
        Self { kubeconfig, certificate, authority, server, term: None }
    }

    /// Writes each file that is missing, damaged or due for renewal.
    pub fn ensure(&mut self, now: Timestamp) -> Result<(), Fatal> {
        if self.term.is_some_and(|term| !term.is_due(now)) {
            return Ok(());
        }
        let stored = fs::read_to_string(&self.certificate).ok().and_then(|text| Credential::from_pem(&text).ok());
        let admin = match stored.filter(|admin| self.authority.vouches_for(admin, now)) {
            Some(admin) => admin,
            None => {
                let admin = self.authority.issue_admin(now)?;
                write(&self.certificate, &admin.to_pem())?;
                admin
            }
        };
        let user = json!({
            "client-certificate-data": BASE64_STANDARD.encode(&admin.certificate),
            "client-key-data": BASE64_STANDARD.encode(&admin.key),
        });
        let authority = self.authority.credential().certificate.as_bytes();
        write(&self.kubeconfig, &kubeconfig(&format!("https://{}", self.server), authority, "admin", user, None))?;
        self.term = Some(admin.term()?);
        Ok(())
    }
}
