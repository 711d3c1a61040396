//! From the flags to etcd's endpoints and a TLS configuration.

use std::{path::Path, sync::Arc};

use coracle_store::etcd::{Datastore, Endpoint};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::DatastoreOptions;
use crate::{Fatal, process};

pub fn to(options: &DatastoreOptions) -> Result<Datastore, Fatal> {
    // A wrong URL is not repeated, as it may have a password in it.
    let parse = |url: &String| url.trim().parse().map_err(|why| Fatal(format!("--datastore: {why}")));
    let endpoints: Vec<Endpoint> = options.endpoints.iter().map(parse).collect::<Result<_, _>>()?;
    let tls = endpoints.iter().any(|endpoint| !endpoint.is_plain()).then(|| tls(options)).transpose()?;
    if let Some(plain) = endpoints.iter().find(|endpoint| endpoint.is_plain()) {
        tracing::warn!(
            "etcd at {plain} is reached without TLS, so whoever can reach it can read every Secret and change the \
             cluster; use https:// with --datastore-ca, --datastore-cert and --datastore-key"
        );
    }
    Ok(Datastore::new(endpoints, tls.map(Arc::new)))
}

fn tls(DatastoreOptions { ca, cert, key, .. }: &DatastoreOptions) -> Result<ClientConfig, Fatal> {
    let ca = ca.as_deref().ok_or_else(|| Fatal("etcd's URLs are https://; name its CA with --datastore-ca".into()))?;
    let mut roots = RootCertStore::empty();
    for certificate in certificates(ca, "--datastore-ca")? {
        roots.add(certificate).map_err(|error| unusable(ca, "--datastore-ca", &error))?;
    }
    let builder =
        ClientConfig::builder_with_provider(process::crypto_provider()).with_safe_default_protocol_versions()?;
    let builder = builder.with_root_certificates(roots);
    match (cert, key) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(cert), Some(key)) => {
            let chain = certificates(cert, "--datastore-cert")?;
            // The parser's errors can quote the file.
            let secret = PrivateKeyDer::from_pem_slice(&read(key, "--datastore-key")?)
                .map_err(|_| unusable(key, "--datastore-key", &"it holds no unencrypted key"))?;
            builder.with_client_auth_cert(chain, secret).map_err(|error| {
                let (cert, key) = (cert.display(), key.display());
                Fatal(format!("cannot use {cert} with the key {key}: {error}; give a certificate and its own key"))
            })
        }
        _ => Err(Fatal("--datastore-cert and --datastore-key go together; give both".into())),
    }
}

fn certificates(path: &Path, flag: &str) -> Result<Vec<CertificateDer<'static>>, Fatal> {
    let found = CertificateDer::pem_slice_iter(&read(path, flag)?).collect::<Result<Vec<_>, _>>();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| unusable(path, flag, &"it holds no certificate"))
}

fn read(path: &Path, flag: &str) -> Result<Vec<u8>, Fatal> {
    super::charter::read_small(path).map_err(|error| unusable(path, flag, &error))
}

fn unusable(path: &Path, flag: &str, why: &dyn std::fmt::Display) -> Fatal {
    Fatal(format!("cannot use {}: {why}; give {flag} a file in PEM form", path.display()))
}
