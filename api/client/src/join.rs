//! What a joining node and the server say to each other, and the token that introduces them.
//!
//! A token is `coracle1:AUTHORITY:ID.SECRET`. `AUTHORITY` is the SHA-256 of the cluster's CA certificate, by which the
//! node knows the server before it sends anything. The server keeps only a hash of `SECRET`, in a Secret named for `ID`.

use std::{fmt::Write as _, str::FromStr, time::Duration};

use coracle_clock::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use ring::{digest, rand::SecureRandom};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Object, ObjectKey};

/// Takes a [`Request`] by POST, with the token's `ID.SECRET` as a bearer token, and answers with a [`Reply`].
pub const PATH: &str = "/coracle/v1/join";
/// Takes a POST from a node that shows its certificate. Answers with a [`Reply`] if that is due for renewal, else 204.
pub const RENEWAL_PATH: &str = "/coracle/v1/renew";
/// The target of the CONNECT request inside which the server reaches a node, by HTTP/2 with the roles reversed.
pub const LINK_TARGET: &str = "link.coracle:1";
pub const TOKEN_NAMESPACE: &str = "kube-system";
pub const TOKEN_TYPE: &str = "coracle/join-token";

const PREFIX: &str = "coracle1:";
const NAME_PREFIX: &str = "join-token-";
const ID_BYTES: usize = 4;
const SECRET_BYTES: usize = 16;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub name: String,
    /// An uncompressed P-256 point, in base64.
    pub public_key: String,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    /// In PEM form.
    pub certificate: String,
}

/// It has no `Debug` or `Display`, so that it cannot be logged by accident.
#[derive(Clone)]
pub struct Token {
    pub authority: String,
    pub id: String,
    secret: String,
}

#[derive(Debug, thiserror::Error)]
#[error("it is not a join token, which is one line that starts with {PREFIX:?}")]
pub struct MalformedToken;

/// What the server has stored about a token.
#[derive(Serialize)]
pub struct TokenRecord {
    pub id: String,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    pub description: String,
    #[serde(skip)]
    hash: String,
}

/// SHA-256, in hexadecimal.
pub fn fingerprint(bytes: &[u8]) -> String {
    hex(digest::digest(&digest::SHA256, bytes).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

impl Token {
    /// A new token for the cluster whose CA certificate has this fingerprint.
    pub fn generate(authority: String) -> Self {
        let mut bytes = [0; ID_BYTES + SECRET_BYTES];
        ring::rand::SystemRandom::new()
            .fill(&mut bytes)
            .expect("getrandom blocks until it is ready, and then cannot fail");
        Self { authority, id: hex(&bytes[..ID_BYTES]), secret: hex(&bytes[ID_BYTES..]) }
    }

    /// The whole token, secret included.
    pub fn reveal(&self) -> String {
        format!("{PREFIX}{}:{}", self.authority, self.bearer())
    }

    pub fn bearer(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }

    /// The Secret that makes the token valid. Its lifetime runs from its creation, so only the server's clock counts.
    pub fn secret(&self, lifetime: Option<Duration>, description: &str) -> serde_json::Value {
        let mut data = json!({"hash": fingerprint(self.secret.as_bytes()), "description": description});
        if let Some(lifetime) = lifetime {
            data["lifetimeSeconds"] = lifetime.as_secs().to_string().into();
        }
        json!({"metadata": {"name": TokenRecord::key(&self.id).name}, "type": TOKEN_TYPE, "stringData": data})
    }
}

impl FromStr for Token {
    type Err = MalformedToken;

    fn from_str(text: &str) -> Result<Self, MalformedToken> {
        let part = |text: &str, bytes: usize| {
            (text.len() == 2 * bytes && text.bytes().all(|byte| byte.is_ascii_hexdigit()))
                .then(|| text.to_ascii_lowercase())
        };
        let read = || {
            let (authority, bearer) =
                text.trim_start_matches('\u{feff}').trim().strip_prefix(PREFIX)?.split_once(':')?;
            let (id, secret) = bearer.split_once('.')?;
            Some(Self { authority: part(authority, 32)?, id: part(id, ID_BYTES)?, secret: part(secret, SECRET_BYTES)? })
        };
        read().ok_or(MalformedToken)
    }
}

impl TokenRecord {
    pub fn key(id: &str) -> ObjectKey {
        ObjectKey::new(TOKEN_NAMESPACE, format!("{NAME_PREFIX}{id}"))
    }

    /// None unless the Secret is a whole token.
    pub fn read(secret: &Secret) -> Option<Self> {
        let data = secret.data.as_ref().filter(|_| secret.type_.as_deref() == Some(TOKEN_TYPE))?;
        let text = |key| data.get(key).map(|value| String::from_utf8_lossy(&value.0).into_owned());
        let expires = match text("lifetimeSeconds") {
            Some(seconds) => Some(
                secret.created_at().checked_add(Duration::from_secs(seconds.parse().ok()?)).unwrap_or(Timestamp::MAX),
            ),
            None => None,
        };
        let id = secret.name().strip_prefix(NAME_PREFIX)?.to_owned();
        Some(Self {
            id,
            created: secret.created_at(),
            expires,
            description: text("description").unwrap_or_default(),
            hash: text("hash")?,
        })
    }

    /// Hashes are compared, so the time that it takes tells nothing about the secret.
    pub fn has_secret(&self, secret: &str) -> bool {
        fingerprint(secret.as_bytes()) == self.hash
    }

    /// Whether it was made while the clock was further ahead than the token lasts, and so would last far too long.
    pub fn is_postdated(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| self.created.duration_since(now) > expires.duration_since(self.created))
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_reads_back_as_people_save_it_but_not_when_cut_short() {
        let text = Token::generate(fingerprint(b"ca")).reveal();
        assert_eq!(format!("\u{feff}{text}\r\n").parse::<Token>().unwrap().reveal(), text);
        for length in 0..text.len() {
            assert!(text[..length].parse::<Token>().is_err(), "{length}");
        }
    }

    #[test]
    fn the_stored_form_does_not_hold_the_secret() {
        let token = Token::generate(fingerprint(b"ca"));
        assert!(!token.secret(None, "").to_string().contains(&token.secret));
    }
}
