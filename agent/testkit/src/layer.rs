//! Builds layers from entries. Names are written as given, so a layer can be as malformed as a test needs.

use std::io::Write;

use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use tar::{Builder, EntryType, Header};

/// Belongs to root and dates from 1970, unless it is told otherwise.
#[derive(Clone)]
pub struct Entry {
    header: Header,
    content: Vec<u8>,
    /// Pax records.
    extensions: Vec<(String, Vec<u8>)>,
}

impl Entry {
    fn new(kind: EntryType, path: &str, target: &str, mode: u32) -> Self {
        let mut entry = Self { header: Header::new_ustar(), content: Vec::new(), extensions: Vec::new() };
        entry.header.set_entry_type(kind);
        let raw = entry.header.as_old_mut();
        for (field, key, text) in [(&mut raw.name, "path", path), (&mut raw.linkname, "linkpath", target)] {
            match field.get_mut(..text.len()) {
                Some(field) => field.copy_from_slice(text.as_bytes()),
                None => entry.extensions.push((key.into(), text.into())),
            }
        }
        entry.mode(mode).owner(0, 0).mtime(0)
    }

    pub fn file(path: &str, content: impl Into<Vec<u8>>) -> Self {
        Self { content: content.into(), ..Self::new(EntryType::Regular, path, "", 0o644) }
    }

    pub fn folder(path: &str) -> Self {
        Self::new(EntryType::Directory, path, "", 0o755)
    }

    pub fn symlink(path: &str, target: &str) -> Self {
        Self::new(EntryType::Symlink, path, target, 0o777)
    }

    pub fn hard_link(path: &str, target: &str) -> Self {
        Self::new(EntryType::Link, path, target, 0o644)
    }

    pub fn fifo(path: &str) -> Self {
        Self::new(EntryType::Fifo, path, "", 0o644)
    }

    pub fn character_device(path: &str, major: u32, minor: u32) -> Self {
        let mut entry = Self::new(EntryType::Char, path, "", 0o666);
        entry.header.set_device_major(major).unwrap();
        entry.header.set_device_minor(minor).unwrap();
        entry
    }

    pub fn mode(mut self, mode: u32) -> Self {
        self.header.set_mode(mode);
        self
    }

    pub fn owner(mut self, uid: u64, gid: u64) -> Self {
        self.header.set_uid(uid);
        self.header.set_gid(gid);
        self
    }

    pub fn mtime(mut self, seconds: u64) -> Self {
        self.header.set_mtime(seconds);
        self
    }

    pub fn xattr(self, name: &str, value: &[u8]) -> Self {
        self.pax(&format!("SCHILY.xattr.{name}"), value)
    }

    pub fn pax(mut self, key: &str, value: &[u8]) -> Self {
        self.extensions.push((key.into(), value.into()));
        self
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// One gzip member, or one zstd frame.
    pub fn pack(self, bytes: &[u8]) -> Vec<u8> {
        match self {
            Self::None => bytes.to_vec(),
            Self::Zstd => compress_to_vec(bytes, CompressionLevel::Fastest),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(bytes).unwrap();
                encoder.finish().unwrap()
            }
        }
    }
}

/// The manifest names the digest of `packed`, and the config that of `tar`.
#[derive(Clone)]
pub struct Layer {
    pub tar: Vec<u8>,
    pub packed: Vec<u8>,
    pub compression: Compression,
}

impl Layer {
    /// A gzip layer.
    pub fn new(entries: &[Entry]) -> Self {
        Self::with_compression(entries, Compression::Gzip)
    }

    pub fn with_compression(entries: &[Entry], compression: Compression) -> Self {
        let mut builder = Builder::new(Vec::new());
        for Entry { header, content, extensions } in entries {
            builder.append_pax_extensions(extensions.iter().map(|(key, value)| (key.as_str(), &value[..]))).unwrap();
            let mut header = header.clone();
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, &content[..]).unwrap();
        }
        let tar = builder.into_inner().unwrap();
        Self { packed: compression.pack(&tar), tar, compression }
    }
}
