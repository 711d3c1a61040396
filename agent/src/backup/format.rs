//! The backup file, version 1. It knows no database, so that any backend of the store can fill it and read it.
//!
//! ```text
//! "coracle backup\n" VERSION
//! 'F' PATH CONTENT                        for each file, with its path in the data folder
//! 'R' REVISION                            once, anywhere: no revision above it had been issued
//! 'E' COLLECTION NAME REVISION VALUE      for each entry of the store
//! '.' SHA-256 of all that comes before it
//! ```
//!
//! The version and revisions are big-endian numbers of 8 bytes. Every other field is such a number, its length, and
//! then its bytes. The version also covers the form of the objects in the values.

use std::io::{self, ErrorKind, Read, Write};

use coracle_store::{Key, Revision, Version};
use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

use crate::data_dir::{JOIN_TOKEN, MANIFESTS, NODE_NAME, SERVER_TOKEN};

pub const MAGIC: &[u8; 15] = b"coracle backup\n";
const VERSION: u64 = 1;
pub const MAX_FIELD: u64 = 16 << 20;
/// Leaves room for a restore's jump, and for all that is written after it, below `i64::MAX`.
pub const MAX_REVISION: u64 = 1 << 62;

/// What a backup holds of the data folder, besides the store: these files, and those directly in these folders.
pub const FILES: [&str; 3] = [JOIN_TOKEN, NODE_NAME, SERVER_TOKEN];
pub const FOLDERS: [&str; 2] = [MANIFESTS, "pki"];

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    File { path: String, content: Vec<u8> },
    Newest(Revision),
    Entry(Key, Version),
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not a backup of coracle; name a file that `coracle backup` made")]
    Foreign,
    #[error("it has version {0}, and this coracle reads version {VERSION}; upgrade coracle")]
    Newer(u64),
    #[error("it is damaged ({0}); copy it again, or use another backup")]
    Damaged(&'static str),
    #[error("{0}; check the file's name, its permissions and its disk")]
    Io(io::Error),
}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::UnexpectedEof { Self::Damaged("it ends early") } else { Self::Io(error) }
    }
}

pub struct Writer<W> {
    output: W,
    sum: Context,
}

impl<W: Write> Writer<W> {
    pub fn begin(output: W) -> io::Result<Self> {
        let mut this = Self { output, sum: Context::new(&SHA256) };
        this.raw(MAGIC)?;
        this.raw(&VERSION.to_be_bytes())?;
        Ok(this)
    }

    pub fn add(&mut self, item: &Item) -> io::Result<()> {
        match item {
            Item::File { path, content } => {
                self.raw(b"F")?;
                self.field(path.as_bytes())?;
                self.field(content)
            }
            Item::Newest(revision) => {
                self.raw(b"R")?;
                self.raw(&revision.0.to_be_bytes())
            }
            Item::Entry(key, version) => {
                self.raw(b"E")?;
                self.field(key.collection.as_bytes())?;
                self.field(key.name.as_bytes())?;
                self.raw(&version.revision.0.to_be_bytes())?;
                self.field(&version.value)
            }
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.raw(b".")?;
        self.output.write_all(self.sum.finish().as_ref())?;
        self.output.flush()
    }

    fn field(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() as u64 > MAX_FIELD {
            return Err(io::Error::other("a value is too large for a backup"));
        }
        self.raw(&(bytes.len() as u64).to_be_bytes())?;
        self.raw(bytes)
    }

    fn raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.sum.update(bytes);
        self.output.write_all(bytes)
    }
}

pub struct Reader<R> {
    input: R,
    sum: Context,
}

impl<R: Read> Reader<R> {
    pub fn begin(input: R) -> Result<Self, Unreadable> {
        let mut this = Self { input, sum: Context::new(&SHA256) };
        if this.raw()? != *MAGIC {
            return Err(Unreadable::Foreign);
        }
        match this.number()? {
            0 => Err(Unreadable::Damaged("it has no version")),
            VERSION => Ok(this),
            newer => Err(Unreadable::Newer(newer)),
        }
    }

    /// None at the end of a file that is whole. Only then is it known that the items were as written.
    pub fn next(&mut self) -> Result<Option<Item>, Unreadable> {
        Ok(Some(match &self.raw()? {
            b"F" => Item::File { path: self.path()?, content: self.field()? },
            b"R" => Item::Newest(self.revision()?),
            b"E" => Item::Entry(
                Key { collection: self.text()?.into(), name: self.text()? },
                Version { revision: self.revision()?, value: self.field()?.into() },
            ),
            b"." => return self.check_end().map(|()| None),
            _ => return Err(Unreadable::Damaged("a part is of no known kind")),
        }))
    }

    /// Of what has been read.
    pub fn checksum(&self) -> Vec<u8> {
        self.sum.clone().finish().as_ref().to_vec()
    }

    fn check_end(&mut self) -> Result<(), Unreadable> {
        let mut stated = [0; SHA256_OUTPUT_LEN];
        self.input.read_exact(&mut stated)?;
        if self.checksum() != stated {
            return Err(Unreadable::Damaged("its checksum is wrong"));
        }
        if self.input.read(&mut [0])? != 0 {
            return Err(Unreadable::Damaged("it goes on after its end"));
        }
        Ok(())
    }

    fn path(&mut self) -> Result<String, Unreadable> {
        let path = self.text()?;
        let is_name = |name: &str| !["", ".", ".."].contains(&name) && !name.contains(['/', '\0']);
        let is_in_folder =
            path.split_once('/').is_some_and(|(folder, name)| FOLDERS.contains(&folder) && is_name(name));
        let is_known = is_in_folder || FILES.contains(&&*path);
        is_known.then_some(path).ok_or(Unreadable::Damaged("it names a file that no backup holds"))
    }

    fn revision(&mut self) -> Result<Revision, Unreadable> {
        let number = self.number()?;
        (number <= MAX_REVISION).then_some(Revision(number)).ok_or(Unreadable::Damaged("a revision is too large"))
    }

    fn text(&mut self) -> Result<String, Unreadable> {
        String::from_utf8(self.field()?).map_err(|_| Unreadable::Damaged("a name is not text"))
    }

    fn field(&mut self) -> Result<Vec<u8>, Unreadable> {
        let length = self.number()?;
        if length > MAX_FIELD {
            return Err(Unreadable::Damaged("a length is too large"));
        }
        let mut bytes = vec![0; length as usize];
        self.input.read_exact(&mut bytes)?;
        self.sum.update(&bytes);
        Ok(bytes)
    }

    fn number(&mut self) -> io::Result<u64> {
        self.raw().map(u64::from_be_bytes)
    }

    fn raw<const LENGTH: usize>(&mut self) -> io::Result<[u8; LENGTH]> {
        let mut bytes = [0; LENGTH];
        self.input.read_exact(&mut bytes)?;
        self.sum.update(&bytes);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(path: &str) -> Item {
        Item::File { path: path.into(), content: b"content".into() }
    }

    fn items() -> Vec<Item> {
        let key = Key { collection: "secrets".into(), name: "default/a".into() };
        let entry = Item::Entry(key, Version { value: "{}".into(), revision: Revision(3) });
        vec![file("pki/ca.pem"), file("node-name"), Item::Newest(Revision(9)), entry]
    }

    fn write(items: &[Item]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = Writer::begin(&mut bytes).unwrap();
        items.iter().for_each(|item| writer.add(item).unwrap());
        writer.finish().unwrap();
        bytes
    }

    fn read(bytes: &[u8]) -> Result<Vec<Item>, Unreadable> {
        let mut reader = Reader::begin(bytes)?;
        std::iter::from_fn(|| reader.next().transpose()).collect()
    }

    #[test]
    fn what_is_written_is_read_and_every_cut_flip_and_addition_is_refused() {
        let whole = write(&items());
        assert_eq!(read(&whole).unwrap(), items());
        for at in 0..whole.len() {
            assert!(matches!(read(&whole[..at]), Err(Unreadable::Damaged("it ends early"))), "cut at {at}");
            for bit in 0..8 {
                let mut flipped = whole.clone();
                flipped[at] ^= 1 << bit;
                assert!(read(&flipped).is_err(), "bit {bit} of byte {at}");
            }
        }
        read(&[&whole[..], &[0]].concat()).unwrap_err();
    }

    #[test]
    fn a_newer_version_is_refused_by_its_number() {
        assert!(matches!(read(&[&MAGIC[..], &2u64.to_be_bytes()].concat()), Err(Unreadable::Newer(2))));
    }

    #[test]
    fn no_path_leads_elsewhere_even_with_a_right_checksum() {
        for path in
            ["", "/a", "../a", "pki", "pki/", "pki/..", "pki/../../a", "pki//a", "pki/a\0", "state.db", "node/a"]
        {
            assert!(matches!(read(&write(&[file(path)])), Err(Unreadable::Damaged(_))), "{path:?}");
        }
    }
}
