//! The cluster's certificate authority, and the identities that its certificates carry.
//!
//! Every certificate is valid from 1970, so that a device whose clock is behind still accepts it. It lasts
//! ten years, and is renewed after the first, so whoever copies one has nine years left.

use std::time::Duration;

use coracle_client::join::fingerprint;
use coracle_clock::{Clock, EARLIEST_DATE, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm, date_time_ymd,
};
use ring::{
    rand::SystemRandom,
    signature::{
        ECDSA_P256_SHA256_ASN1, ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair,
        UnparsedPublicKey,
    },
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use x509_parser::prelude::{FromDer, X509Certificate};

pub use crate::access::KEY_ANNOTATION;
use crate::{
    User,
    access::{MASTERS, NODE_PREFIX, NODES, SERVER_PREFIX, SERVERS},
};

const LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);
const RENEWED_WITH: Duration = Duration::from_secs(9 * 365 * 86_400);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it holds no {0} in PEM form")]
    Missing(&'static str),
    #[error("its key does not belong to its certificate")]
    Mismatch,
    #[error("its certificate does not match its signature")]
    Altered,
    #[error("the group {SERVERS} is reserved for servers; choose another")]
    Reserved,
    #[error(transparent)]
    Certificate(#[from] rcgen::Error),
}

/// A certificate and its private key, in PEM form.
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    pub certificate: String,
    pub key: String,
}

impl Credential {
    /// Reads what [`Credential::to_pem`] wrote.
    pub fn from_pem(text: &str) -> Result<Self, Error> {
        let block = |label: &'static str| {
            let (begin, end) = (format!("-----BEGIN {label}-----"), format!("-----END {label}-----"));
            let rest = text.find(&begin).map(|start| &text[start..]);
            rest.and_then(|rest| Some(format!("{}{end}\n", &rest[..rest.find(&end)?]))).ok_or(Error::Missing(label))
        };
        let credential = Self { certificate: block("CERTIFICATE")?, key: block("PRIVATE KEY")? };
        let (der, key) = (credential.certificate_der()?, KeyPair::from_pem(&credential.key)?);
        let (_, parsed) = X509Certificate::from_der(&der).map_err(|_| Error::Missing("CERTIFICATE"))?;
        if *parsed.public_key().subject_public_key.data != *key.public_key_raw() {
            return Err(Error::Mismatch);
        }
        Ok(credential)
    }

    /// Both parts in one text, so that one atomic write stores them.
    pub fn to_pem(&self) -> String {
        format!("{}{}", self.certificate, self.key)
    }

    pub fn term(&self) -> Result<Term, Error> {
        Ok(Holder::of(&self.certificate_der()?).ok_or(Error::Missing("CERTIFICATE"))?.term)
    }

    pub(crate) fn certificate_der(&self) -> Result<CertificateDer<'static>, Error> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes()).map_err(|_| Error::Missing("CERTIFICATE"))
    }

    pub(crate) fn key_der(&self) -> Result<PrivateKeyDer<'static>, Error> {
        PrivateKeyDer::from_pem_slice(self.key.as_bytes()).map_err(|_| Error::Missing("PRIVATE KEY"))
    }
}

pub struct Authority {
    credential: Credential,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate() -> Result<Self, Error> {
        let key = new_key()?;
        let certificate = authority_parameters().self_signed(&key)?.pem();
        Self::new(Credential { certificate, key: key.serialize_pem() })
    }

    /// Takes up an authority that [`Authority::generate`] made.
    pub fn new(credential: Credential) -> Result<Self, Error> {
        let issuer = Issuer::new(authority_parameters(), KeyPair::from_pem(&credential.key)?);
        let authority = Self { issuer, credential };
        // A certificate with one wrong byte may still parse, but no node would know it.
        if authority.has_signed(&authority.credential) { Ok(authority) } else { Err(Error::Altered) }
    }

    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    /// Whether this authority issued the certificate, and it is not due for renewal.
    pub fn vouches_for(&self, credential: &Credential, now: Timestamp) -> bool {
        self.has_signed(credential) && credential.term().is_ok_and(|term| !term.is_due(now))
    }

    fn has_signed(&self, credential: &Credential) -> bool {
        let check = || {
            let (own, other) = (self.credential.certificate_der().ok()?, credential.certificate_der().ok()?);
            let ((_, own), (_, other)) =
                (X509Certificate::from_der(&own).ok()?, X509Certificate::from_der(&other).ok()?);
            let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &own.public_key().subject_public_key.data);
            key.verify(other.tbs_certificate.as_ref(), &other.signature_value.data).ok()
        };
        check().is_some()
    }

    /// A serving certificate for these DNS names and IP addresses.
    pub fn issue_server(&self, names: Vec<String>, now: Timestamp) -> Result<Credential, Error> {
        let mut parameters = CertificateParams::new(names)?;
        parameters.distinguished_name = subject("coracle", None);
        self.issue(parameters, ExtendedKeyUsagePurpose::ServerAuth, now)
    }

    /// A client certificate that may do anything.
    pub fn issue_admin(&self, now: Timestamp) -> Result<Credential, Error> {
        self.issue_client("admin", MASTERS, now)
    }

    pub fn issue_client(&self, user: &str, group: &str, now: Timestamp) -> Result<Credential, Error> {
        if group == SERVERS {
            return Err(Error::Reserved);
        }
        self.issue_to(user, group, now)
    }

    /// What the server with this name shows to the others.
    pub(crate) fn issue_peer(&self, name: &str, now: Timestamp) -> Result<Credential, Error> {
        self.issue_to(&format!("{SERVER_PREFIX}{name}"), SERVERS, now)
    }

    fn issue_to(&self, user: &str, group: &str, now: Timestamp) -> Result<Credential, Error> {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name = subject(user, Some(group));
        self.issue(parameters, ExtendedKeyUsagePurpose::ClientAuth, now)
    }

    /// A node's certificate, for a key that never leaves the node.
    pub(crate) fn issue_node(&self, name: &str, public_key: &[u8], now: Timestamp) -> Result<String, Error> {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name = subject(&format!("{NODE_PREFIX}{name}"), Some(NODES));
        self.sign(parameters, &Point(public_key), ExtendedKeyUsagePurpose::ClientAuth, now)
    }

    /// What join tokens know this authority by.
    pub fn fingerprint(&self) -> Result<String, Error> {
        Ok(fingerprint(&self.credential.certificate_der()?))
    }

    fn issue(
        &self,
        parameters: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
        now: Timestamp,
    ) -> Result<Credential, Error> {
        let key = new_key()?;
        Ok(Credential {
            certificate: self.sign(parameters, &Point(key.public_key_raw()), purpose, now)?,
            key: key.serialize_pem(),
        })
    }

    fn sign(
        &self,
        mut parameters: CertificateParams,
        key: &Point,
        purpose: ExtendedKeyUsagePurpose,
        now: Timestamp,
    ) -> Result<String, Error> {
        let age = Duration::from_secs(now.max(EARLIEST_DATE).as_second().unsigned_abs());
        parameters.not_before = date_time_ymd(1970, 1, 1);
        parameters.not_after = parameters.not_before.saturating_add((age + LIFETIME).try_into().unwrap_or_default());
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![purpose];
        parameters.use_authority_key_identifier_extension = true;
        Ok(parameters.signed_by(key, &self.issuer)?.pem())
    }
}

/// A key without a certificate: that of a node before it joins, or the one that signs tokens.
pub struct Key(KeyPair);

impl Key {
    pub fn generate() -> Result<Self, Error> {
        new_key().map(Self)
    }

    pub fn from_pem(text: &str) -> Result<Self, Error> {
        Ok(Self(KeyPair::from_pem(text)?))
    }

    pub fn to_pem(&self) -> String {
        self.0.serialize_pem()
    }

    pub fn public(&self) -> &[u8] {
        self.0.public_key_raw()
    }

    /// An ES256 signature.
    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, &'static str> {
        let random = SystemRandom::new();
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, self.0.serialized_der(), &random);
        Ok(key
            .map_err(|_| "the key is not on P-256")?
            .sign(&random, message)
            .map_err(|_| "there is no randomness")?
            .as_ref()
            .to_vec())
    }

    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, self.public()).verify(message, signature).is_ok()
    }
}

/// A public P-256 key.
struct Point<'a>(&'a [u8]);

impl PublicKeyData for Point<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

/// Stored authorities were made with these. Changing the subject would break the chain of what they issue.
fn authority_parameters() -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = subject("coracle-ca", None);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    (parameters.not_before, parameters.not_after) = (date_time_ymd(1970, 1, 1), date_time_ymd(2200, 1, 1));
    parameters
}

/// P-256, whose handshakes cost a small device a fraction of those of the larger curves.
fn new_key() -> Result<KeyPair, Error> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

fn subject(name: &str, group: Option<&str>) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    if let Some(group) = group {
        subject.push(DnType::OrganizationName, group);
    }
    subject.push(DnType::CommonName, name);
    subject
}

/// The dates of a certificate.
#[derive(Clone, Copy)]
pub struct Term {
    pub(crate) began: Timestamp,
    ends: Timestamp,
}

impl Term {
    pub fn is_due(self, now: Timestamp) -> bool {
        coracle_clock::elapsed(now, self.ends) < RENEWED_WITH
    }
}

/// What a certificate says.
pub(crate) struct Holder {
    /// Its common name, in the groups that its organizations name.
    pub user: User,
    pub public_key: Vec<u8>,
    pub term: Term,
    /// That of the certificate which has replaced it, since the connection goes on with this one.
    pub renewed: parking_lot::Mutex<Option<Term>>,
}

impl Holder {
    pub(crate) fn of(certificate: &CertificateDer) -> Option<Self> {
        let (_, parsed) = X509Certificate::from_der(certificate).ok()?;
        let name = parsed.subject().iter_common_name().next()?.as_str().ok()?.to_owned();
        let groups =
            parsed.subject().iter_organization().filter_map(|group| Some(group.as_str().ok()?.to_owned())).collect();
        let public_key = parsed.public_key().subject_public_key.data.to_vec();
        let [began, ends] = [parsed.validity().not_before, parsed.validity().not_after]
            .map(|date| Timestamp::from_second(date.timestamp()).unwrap_or(Timestamp::MAX));
        let user = User { name, groups, key: Some(fingerprint(&public_key)), ..User::default() };
        Some(Self { user, public_key, term: Term { began, ends }, renewed: Default::default() })
    }

    /// Whether the dates let the certificate count. A node's always do: it is its Node that admits or revokes it, so
    /// that no wrong clock and no time on a shelf can lock it out. So do a server's, whose key is never stored.
    pub(crate) fn is_current(&self, clock: &Clock) -> bool {
        let is_early = || clock.is_set() && clock.now() < self.term.began;
        self.user.node_name().or(self.user.server_name()).is_some()
            || !(clock.has_expired(self.term.ends) || is_early())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_certificate_names_its_user_and_outlasts_a_wrong_clock() {
        let issued = Authority::generate().unwrap().issue_client("ada", "fleet", Timestamp::UNIX_EPOCH).unwrap();
        let der = issued.certificate_der().unwrap();
        let key = Some(fingerprint(Key::from_pem(&issued.key).unwrap().public()));
        assert_eq!(
            Holder::of(&der).map(|holder| holder.user),
            Some(User { name: "ada".into(), groups: vec!["fleet".into()], key, ..User::default() })
        );
        assert_eq!(X509Certificate::from_der(&der).unwrap().1.validity().not_after.to_datetime().year(), 2035);
    }

    #[test]
    fn an_authority_vouches_only_for_its_own_living_certificates() {
        let ([own, other], now) = ([(); 2].map(|()| Authority::generate().unwrap()), Timestamp::UNIX_EPOCH);
        let admin = own.issue_admin(now).unwrap();
        assert!(
            own.vouches_for(&admin, now) && !other.vouches_for(&admin, now) && !own.vouches_for(&admin, Timestamp::MAX)
        );
    }

    #[test]
    fn a_damaged_credential_is_refused() {
        let [one, other] = [(); 2].map(|()| Authority::generate().unwrap().credential().clone());
        assert!(Credential::from_pem(&one.to_pem()).unwrap() == one);
        for (text, complaint) in [
            (String::new(), "it holds no CERTIFICATE in PEM form"),
            (one.certificate.clone(), "it holds no PRIVATE KEY in PEM form"),
            (one.certificate + &other.key, "its key does not belong to its certificate"),
        ] {
            assert_eq!(Credential::from_pem(&text).err().unwrap().to_string(), complaint);
        }
    }
}
