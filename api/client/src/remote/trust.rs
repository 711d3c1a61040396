//! How a client knows the server, and how it shows who it is.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use super::ServerUrl;
use crate::{join::fingerprint, transport::BoxError};

#[derive(Clone)]
pub enum Trust {
    /// CA certificates in PEM form. The server's certificate must also name the host that was dialled.
    Authorities(Vec<u8>),
    /// The fingerprint of the cluster's CA, which the server presents. That CA lets no other certificate serve, so
    /// the name does not matter, and a node may come by any address or through NAT. Nor does the date, which either
    /// machine may have wrong.
    Pinned(String),
}

/// A client certificate and its key, in PEM form.
#[derive(Clone)]
pub struct Identity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl Trust {
    /// The fingerprint that a join token for this cluster carries.
    pub fn fingerprint(&self) -> Option<String> {
        match self {
            Self::Authorities(pem) => Some(fingerprint(&CertificateDer::from_pem_slice(pem).ok()?)),
            Self::Pinned(fingerprint) => Some(fingerprint.clone()),
        }
    }
}

pub(super) fn configure(trust: Trust, identity: Option<Identity>) -> Result<ClientConfig, BoxError> {
    let provider = CryptoProvider::get_default().ok_or("no TLS provider is installed")?;
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let builder = match trust {
        Trust::Authorities(pem) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
            builder.with_root_certificates(roots)
        }
        Trust::Pinned(authority) => {
            let pinned = Pinned { authority, algorithms: provider.signature_verification_algorithms };
            builder.dangerous().with_custom_certificate_verifier(Arc::new(pinned))
        }
    };
    let Some(Identity { certificate, key }) = identity else { return Ok(builder.with_no_client_auth()) };
    let certificate =
        CertificateDer::from_pem_slice(&certificate).map_err(|_| "the client certificate is not in PEM form")?;
    let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| "the client key is not in PEM form")?;
    Ok(builder.with_client_auth_cert(vec![certificate], key)?)
}

pub(super) fn describe(url: &ServerUrl, error: &CertificateError) -> String {
    match error {
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            format!("the server at {url} has another cluster's CA")
        }
        other => format!("the certificate of {url} is refused: {other}"),
    }
}

#[derive(Debug)]
struct Pinned {
    authority: String,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let authority = chain.iter().find(|certificate| fingerprint(certificate) == self.authority);
        let mut roots = RootCertStore::empty();
        roots.add(authority.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(leaf)?,
            &roots,
            &[],
            // The CA dates all its certificates from 1970.
            UnixTime::since_unix_epoch(std::time::Duration::ZERO),
            self.algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
