//! Why a step failed, in words that are safe to print.

use std::{io, path::Path};

use nix::errno::Errno;

const LONGEST_QUOTE: usize = 200;
const FREE_SPACE: &str = "; free some space on the data folder's disk";

/// A cause and its remedy. The store adds the image's name.
#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0}")]
pub struct Failure(pub String);

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    /// Words an I/O error that happened while doing `what`.
    pub fn io(what: &str, cause: &io::Error) -> Self {
        let remedy = match cause.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EPERM | Errno::EACCES) => "; run coracle as root, or use the RuntimeClass host",
            Some(Errno::ENOSPC | Errno::EDQUOT) => FREE_SPACE,
            Some(Errno::EOPNOTSUPP) => "; put the data folder on a filesystem with extended attributes, such as ext4",
            Some(Errno::EROFS) => "; put the data folder on a writable filesystem",
            _ => "",
        };
        Self(format!("{what}: {}{remedy}", printable(&cause.to_string())))
    }

    /// For a layer or an archive, which the caller names.
    pub fn unreadable(cause: io::Error) -> Self {
        Self::io("cannot read it", &cause)
    }

    /// Whether the disk was full.
    pub fn is_for_space(&self) -> bool {
        self.0.contains(FREE_SPACE)
    }

    pub fn file(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::io(&path.display().to_string(), &cause)
    }
}

/// Text from a registry, an image or a user, made short and harmless to logs and terminals.
pub fn printable(text: &str) -> String {
    let mut harmless = text.trim().chars().filter_map(|c| match c {
        ' '..='~' => Some(c),
        _ if c.is_whitespace() => Some(' '),
        _ if c.is_alphanumeric() => Some(c),
        _ => None,
    });
    let mut short: String = harmless.by_ref().take(LONGEST_QUOTE).collect();
    if harmless.next().is_some() {
        short.push_str("...");
    }
    short
}

pub fn invalid_data(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}
