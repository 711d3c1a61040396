//! A container's output on disk, version 1.
//!
//! The log is the files `log.0`, `log.1` and so on, of which the last five are kept, each of at most 2 MiB. A file is
//! a row of records, one for each read from the container's pipes or terminal:
//!
//! | Bytes | |
//! |---|---|
//! | 1 | The kind, which is also the version: 1 for standard output or a terminal, 2 for standard error |
//! | 2 | The length of the text, little-endian, at most 16 KiB |
//! | 8 | Nanoseconds since 1970, little-endian and signed |
//! | | The text, exactly as it was written |
//!
//! Lines are found when reading, and have the time of their first byte. Anything else where a record should start,
//! such as the zeros that a power cut leaves, ends that file.

mod cursor;
mod merge;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::{
    fs,
    path::{Path, PathBuf},
};

pub use cursor::Tap;
pub use read::{Reader, stream};
pub use write::Writer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Output = 1,
    Errors = 2,
}

const HEADER: usize = 11;
pub const LONGEST_TEXT: usize = 16 << 10;
const FILE_BYTES: u64 = 2 << 20;
const FILES: u64 = 5;

/// The files of the log in a container's folder, in no order.
pub fn files(folder: &Path) -> impl Iterator<Item = fs::DirEntry> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"log."))
}

fn file_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("log.{number}"))
}
