//! How the server proves who it is, and whose clients it believes.
//!
//! A handshake looks at no date. A client's dates are judged at each request, where a node's do not count.

use std::sync::Arc;

use coracle_clock::Clock;
use parking_lot::Mutex;
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, UnixTime},
    server::{
        ClientHello, ResolvesServerCert, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use crate::pki::{Authority, Holder, Term};

type AnyError = Box<dyn std::error::Error>;

#[derive(Debug, thiserror::Error)]
#[error("TLS cannot be set up: {0}")]
pub struct Error(String);

#[derive(Clone)]
pub struct Tls {
    pub(super) acceptor: TlsAcceptor,
    pub(super) authority: Arc<Authority>,
}

impl Tls {
    /// `names` gives the DNS names and IP addresses that the server has at present. It is asked at each handshake.
    pub fn new(
        provider: Arc<CryptoProvider>,
        authority: Arc<Authority>,
        clock: Clock,
        names: Box<dyn Fn() -> Vec<String> + Send + Sync>,
    ) -> Result<Self, Error> {
        let build = || -> Result<_, AnyError> {
            let mut roots = RootCertStore::empty();
            roots.add(authority.credential().certificate_der()?)?;
            let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
            let issuer = Issuer { provider: provider.clone(), authority: authority.clone(), clock };
            let issued = Mutex::new(issuer.issue(names())?);
            let mut config = ServerConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(Arc::new(Undated(clients)))
                .with_cert_resolver(Arc::new(Serving { issuer, names, issued }));
            config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
            Ok(Self { acceptor: Arc::new(config).into(), authority })
        };
        build().map_err(|error| Error(error.to_string()))
    }
}

/// The serving certificate. It is never stored, and a handshake that finds it outdated replaces it.
struct Serving {
    issuer: Issuer,
    names: Box<dyn Fn() -> Vec<String> + Send + Sync>,
    issued: Mutex<Issued>,
}

struct Issuer {
    provider: Arc<CryptoProvider>,
    authority: Arc<Authority>,
    clock: Clock,
}

struct Issued {
    names: Vec<String>,
    term: Term,
    key: Arc<CertifiedKey>,
}

impl Issuer {
    fn issue(&self, names: Vec<String>) -> Result<Issued, AnyError> {
        let serving = self.authority.issue_server(names.clone(), self.clock.now())?;
        // Nodes know the CA only by its hash, so the chain includes it.
        let chain = vec![serving.certificate_der()?, self.authority.credential().certificate_der()?];
        let key = Arc::new(CertifiedKey::from_der(chain, serving.key_der()?, &self.provider)?);
        Ok(Issued { names, term: serving.term()?, key })
    }
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (names, mut issued) = ((self.names)(), self.issued.lock());
        if names != issued.names || issued.term.is_due(self.issuer.clock.now()) {
            match self.issuer.issue(names) {
                Ok(fresh) => *issued = fresh,
                Err(error) => tracing::warn!("cannot renew the serving certificate, so the old one stays: {error}"),
            }
        }
        Some(issued.key.clone())
    }
}

impl std::fmt::Debug for Serving {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Serving")
    }
}

/// Verifies a client's certificate, if it shows one, as of the day on which that began.
#[derive(Debug)]
struct Undated(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for Undated {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let began = Holder::of(leaf).ok_or(CertificateError::BadEncoding)?.term.began;
        let began = UnixTime::since_unix_epoch(began.as_duration().try_into().unwrap_or_default());
        // The CA allows no CA below it, so the rest of a chain adds nothing.
        self.0.verify_client_cert(leaf, &[], began)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
