//! The server token, and the cluster's keys as they lie in etcd, encrypted under it.
//!
//! The sealed form is a version byte, a salt of 32 bytes, and [`Keys`] in JSON under ChaCha20-Poly1305, with the
//! cluster's name as associated data. The key is HKDF-SHA256 of the token and the salt, so it is used once and the nonce
//! is zero. HKDF does not slow down guessing: a token must be random, not a password.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use coracle_client::join;
use coracle_server::pki::{Authority, Credential};
use coracle_store::etcd::Charter;
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce},
    hkdf::{HKDF_SHA256, Salt},
    rand::{SecureRandom, SystemRandom},
};
use serde::{Deserialize, Serialize};

use crate::{
    Fatal,
    data_dir::{self, SERVER_TOKEN},
};

const VERSION: u8 = 1;
const SALT_BYTES: usize = 32;
const PREFIX: &str = "coracle-server1:";
const SHORTEST_TOKEN: usize = 32;
const MAX_FILE: u64 = 1 << 20;
const WHERE: &str = "give --token-file a copy of `server-token` from the data folder of a server of that cluster";

/// It has no `Debug` or `Display`, so that it cannot be logged by accident.
pub struct ServerToken(String);

/// Each in PEM form. The CA has its certificate and its key.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    pub ca_pem: String,
    pub token_key_pem: String,
}

impl ServerToken {
    pub fn generate() -> Result<Self, Fatal> {
        Ok(Self(format!("{PREFIX}{}", random_text()?)))
    }

    pub fn read(path: &Path) -> Result<Self, Fatal> {
        let text = read_small(path).map_err(|error| error.to_string());
        text.and_then(|text| Self::parse(&String::from_utf8_lossy(&text)).map_err(String::from))
            .map_err(|why| Fatal(format!("cannot use the server token in {}: {why}; {WHERE}", path.display())))
    }

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.parse::<join::Token>().is_ok() {
            return Err("it is a join token, which is for agents");
        }
        if text.len() < SHORTEST_TOKEN || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("it is not one line of at least 32 random characters");
        }
        Ok(Self(text.to_owned()))
    }

    /// Keeps it in a data folder.
    pub fn write(&self, folder: &Path) -> Result<(), Fatal> {
        data_dir::write(&folder.join(SERVER_TOKEN), &format!("{}\n", self.0))
    }

    fn key(&self, salt: &[u8]) -> Option<(LessSafeKey, Nonce)> {
        let secret = Salt::new(HKDF_SHA256, salt).extract(self.0.as_bytes());
        let key = secret.expand(&[b"coracle charter 1"], &CHACHA20_POLY1305).ok()?.into();
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12])))
    }
}

pub fn seal(token: &ServerToken, ca_pem: &str, token_key_pem: &str) -> Result<Charter, Fatal> {
    let cluster = Authority::new(Credential::from_pem(ca_pem)?)?.fingerprint()?;
    let mut text = serde_json::to_vec(&Keys { ca_pem: ca_pem.into(), token_key_pem: token_key_pem.into() })?;
    let salt = random_bytes()?;
    token
        .key(&salt)
        .and_then(|(key, nonce)| key.seal_in_place_append_tag(nonce, Aad::from(&cluster), &mut text).ok())
        .ok_or_else(|| {
            Fatal("cannot encrypt the cluster's keys; this is a bug in coracle, so please report it".into())
        })?;
    Ok(Charter { cluster, sealed: [&[VERSION][..], &salt, &text].concat().into() })
}

pub fn unseal(token: &ServerToken, Charter { cluster, sealed }: &Charter) -> Result<Keys, Fatal> {
    let Some((salt, text)) = sealed.strip_prefix(&[VERSION]).and_then(|rest| rest.split_at_checked(SALT_BYTES)) else {
        return Err(Fatal(
            "the cluster's keys in etcd are damaged, or from a later coracle; upgrade, or run `coracle restore`".into(),
        ));
    };
    let open = |(key, nonce): (LessSafeKey, Nonce)| {
        serde_json::from_slice(key.open_in_place(nonce, Aad::from(cluster), &mut text.to_vec()).ok()?).ok()
    };
    let wrong = || Fatal(format!("the server token is not that of the cluster in etcd; {WHERE}"));
    token.key(salt).and_then(open).ok_or_else(wrong)
}

fn random_bytes() -> Result<[u8; SALT_BYTES], Fatal> {
    let mut bytes = [0; SALT_BYTES];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| Fatal("the kernel gives no random bytes; allow getrandom".into()))?;
    Ok(bytes)
}

/// 64 hexadecimal digits.
pub(super) fn random_text() -> Result<String, Fatal> {
    Ok(join::fingerprint(&random_bytes()?))
}

/// At most the first MiB.
pub(super) fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    File::open(path)?.take(MAX_FILE).read_to_end(&mut text).map(|_| text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_right_token_opens_a_charter_and_only_a_whole_one() {
        let (token, ca) = (ServerToken::generate().unwrap(), Authority::generate().unwrap().credential().to_pem());
        let charter = seal(&token, &ca, "key").unwrap();
        let keys = unseal(&token, &charter).unwrap();
        assert_eq!((keys.ca_pem, &*keys.token_key_pem), (ca.clone(), "key"));
        assert_ne!(seal(&token, &ca, "key").unwrap(), charter);
        assert!(unseal(&ServerToken::generate().unwrap(), &charter).is_err());
        assert!(unseal(&token, &Charter { cluster: "other".into(), ..charter.clone() }).is_err());
        for place in 0..charter.sealed.len() {
            let mut changed = charter.sealed.to_vec();
            changed[place] ^= 1;
            for sealed in [changed.into(), charter.sealed.slice(..place)] {
                assert!(unseal(&token, &Charter { sealed, ..charter.clone() }).is_err(), "{place}");
            }
        }
    }

    #[test]
    fn a_join_token_or_a_short_word_is_no_server_token() {
        let for_agents = join::Token::generate("a".repeat(64)).reveal();
        assert!(ServerToken::parse(&for_agents).err().unwrap().contains("join token"));
        for text in ["", "secret", "a sentence that is long enough, but has spaces"] {
            assert!(ServerToken::parse(text).is_err(), "{text}");
        }
        let token = ServerToken::generate().unwrap();
        assert_eq!(ServerToken::parse(&format!("\u{feff}{}\r\n", token.0)).ok().unwrap().0, token.0);
    }
}
