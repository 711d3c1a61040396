//! Content digests, and checking bytes against them.

use std::{fmt, io};

use ring::digest::{Algorithm, Context, SHA256, SHA512};
use serde::{Deserialize, Serialize};

use super::failure::{Failure, Result, invalid_data, printable};

/// Always well formed, and so safe in a path or a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = Failure;

    fn try_from(text: String) -> Result<Self> {
        let is_hex = |hex: &str| hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
        match text.split_once(':').map(|(name, hex)| (name, hex.len(), is_hex(hex))) {
            Some(("sha256", 64, true) | ("sha512", 128, true)) => Ok(Self(text)),
            _ => Err(Failure(format!("\"{}\" is not a sha256 or sha512 digest", printable(&text)))),
        }
    }
}

impl Digest {
    pub fn sha256(bytes: &[u8]) -> Self {
        Self::from_hash(ring::digest::digest(&SHA256, bytes))
    }

    pub fn from_hex(hex: &str) -> Option<Self> {
        Self::try_from(format!("{}:{hex}", if hex.len() == 64 { "sha256" } else { "sha512" })).ok()
    }

    fn from_hash(hash: ring::digest::Digest) -> Self {
        let name = if hash.algorithm() == &SHA256 { "sha256" } else { "sha512" };
        let hex: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        Self(format!("{name}:{hex}"))
    }

    fn algorithm(&self) -> &'static Algorithm {
        if self.0.starts_with("sha256") { &SHA256 } else { &SHA512 }
    }

    pub fn hex(&self) -> &str {
        &self.0["sha256:".len()..]
    }

    /// `what` names the bytes in the error.
    pub fn check(&self, what: &str, bytes: &[u8]) -> Result<()> {
        self.check_hash(what, ring::digest::digest(self.algorithm(), bytes))
    }

    fn check_hash(&self, what: &str, hash: ring::digest::Digest) -> Result<()> {
        let actual = Self::from_hash(hash);
        if actual != *self {
            return Err(Failure(format!("{what} has the digest {actual}, not {self}; push or save the image again")));
        }
        Ok(())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Hashes what passes through it, and fails beyond a limit.
pub struct CheckedReader<'a> {
    source: &'a mut dyn io::Read,
    expected: &'a Digest,
    hash: Context,
    allowance: u64,
}

impl<'a> CheckedReader<'a> {
    pub fn new(source: &'a mut dyn io::Read, expected: &'a Digest, limit: u64) -> Self {
        Self { source, expected, hash: Context::new(expected.algorithm()), allowance: limit }
    }

    /// Reads what is left, and checks the digest of the whole.
    pub fn finish(mut self, what: &str) -> Result<()> {
        io::copy(&mut self, &mut io::sink()).map_err(|cause| Failure::io(&format!("cannot read {what}"), &cause))?;
        self.expected.check_hash(what, self.hash.finish())
    }
}

impl io::Read for CheckedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.allowance = self.allowance.checked_sub(count as u64).ok_or_else(|| invalid_data("it is too large"))?;
        self.hash.update(&buffer[..count]);
        Ok(count)
    }
}
