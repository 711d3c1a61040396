//! The certificate authorities that registries are checked against.

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};

use super::failure::{Failure, Result};

/// Where Debian, Fedora, SUSE and Alpine keep theirs.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const SYSTEM_FOLDER: &str = "/etc/ssl/certs";

/// Trusts the system's roots, those of `SSL_CERT_DIR`, and those of `extra_file`. Having none is no error, since a
/// plain registry needs none. It reads them anew, so that an added authority needs no restart.
pub fn tls_config(extra_file: Option<&Path>) -> Result<ClientConfig> {
    let provider = CryptoProvider::get_default().ok_or_else(|| Failure("no TLS provider is installed".into()))?;
    let bundle = SYSTEM_BUNDLES.iter().map(PathBuf::from).find(|path| path.exists());
    let folders = env::var_os("SSL_CERT_DIR").or_else(|| bundle.is_none().then(|| SYSTEM_FOLDER.into()));
    let mut files: Vec<_> = bundle.into_iter().collect();
    for folder in folders.iter().flat_map(env::split_paths) {
        files.extend(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()));
    }

    let mut roots = RootCertStore::empty();
    let mut add = |pem: &[u8]| roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
    for pem in files.iter().filter(|path| path.is_file()).flat_map(fs::read) {
        add(&pem);
    }
    if let Some(path) = extra_file {
        match fs::read(path) {
            Ok(pem) if add(&pem).0 > 0 => {}
            Ok(_) => tracing::warn!("SSL_CERT_FILE {} holds no PEM certificate", path.display()),
            Err(cause) => tracing::warn!("cannot read SSL_CERT_FILE {}: {cause}", path.display()),
        }
    }
    let builder = ClientConfig::builder_with_provider(Arc::clone(provider)).with_safe_default_protocol_versions();
    let builder = builder.map_err(|cause| Failure(format!("cannot set up TLS: {cause}")))?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
