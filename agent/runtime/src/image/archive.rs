//! Reads the entries of a tar stream in bounded memory.
//!
//! The `tar` crate decodes single headers here. Its own loop would buffer a long name of any size, and splits pax
//! records at newlines, which the binary value of a file capability can contain.

use std::io::{self, Read};

use nix::sys::time::TimeSpec;
use tar::{EntryType, Header};

use super::failure::invalid_data;

const BLOCK_SIZE: u64 = 512;
/// For all the extension headers of one entry together.
const LARGEST_EXTENSIONS: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    File,
    Folder,
    Symlink,
    HardLink,
    Fifo,
    CharacterDevice(libc::dev_t),
    BlockDevice(libc::dev_t),
}

pub struct Entry {
    pub kind: Kind,
    pub path: Vec<u8>,
    /// What a link points to.
    pub target: Vec<u8>,
    pub size: u64,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub mtime: TimeSpec,
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

/// What extension headers say about the entry that follows them.
#[derive(Default)]
struct Overrides {
    path: Option<Vec<u8>>,
    target: Option<Vec<u8>>,
    size: Option<u64>,
    uid: Option<u64>,
    gid: Option<u64>,
    mtime: Option<TimeSpec>,
    xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    sparse: bool,
}

/// Reading from it gives the content of the entry returned last.
pub struct Archive<'a> {
    source: &'a mut dyn Read,
    unread: u64,
    padding: u64,
}

impl<'a> Archive<'a> {
    pub fn new(source: &'a mut dyn Read) -> Self {
        Self { source, unread: 0, padding: 0 }
    }

    pub fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        let (mut overrides, mut allowance) = (Overrides::default(), LARGEST_EXTENSIONS);
        while let Some(header) = self.next_header()? {
            let kind = header.entry_type();
            if !matches!(kind.as_byte(), b'L' | b'K' | b'x' | b'g') {
                return self.entry(&header, overrides).map(Some);
            }
            let size = header.entry_size()?;
            allowance = allowance.checked_sub(size).ok_or_else(|| invalid_data("an entry's header exceeds 1 MiB"))?;
            self.expect_content(size);
            let mut content = Vec::new();
            self.read_to_end(&mut content)?;
            let until_nul = || content.split(|&b| b == 0).next().map(<[u8]>::to_vec);
            match kind {
                EntryType::GNULongName => overrides.path = until_nul(),
                EntryType::GNULongLink => overrides.target = until_nul(),
                EntryType::XHeader => {
                    overrides.add_pax(&content).ok_or_else(|| invalid_data("malformed pax header"))?
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// For a caller that moves the source on by itself. Returns by how many bytes it must.
    pub fn give_up_content(&mut self) -> u64 {
        std::mem::take(&mut self.unread)
    }

    fn expect_content(&mut self, size: u64) {
        (self.unread, self.padding) = (size, size.wrapping_neg() % BLOCK_SIZE);
    }

    /// Some builders leave out the last padding and the closing blocks, so the stream may end wherever content does.
    fn next_header(&mut self) -> io::Result<Option<Header>> {
        io::copy(self, &mut io::sink())?;
        io::copy(&mut self.source.take(std::mem::take(&mut self.padding)), &mut io::sink())?;
        let mut block = Vec::with_capacity(BLOCK_SIZE as usize);
        self.source.take(BLOCK_SIZE).read_to_end(&mut block)?;
        if block.iter().all(|&b| b == 0) {
            return Ok(None);
        }
        let mut header = Header::new_old();
        *header.as_mut_bytes() = block.try_into().map_err(|_| invalid_data("it ends inside a tar header"))?;
        let stated = header.cksum().ok();
        header.set_cksum();
        if stated != header.cksum().ok() {
            return Err(invalid_data("it is not a tar archive, or a header is damaged"));
        }
        Ok(Some(header))
    }

    fn entry(&mut self, header: &Header, overrides: Overrides) -> io::Result<Entry> {
        let path = overrides.path.unwrap_or_else(|| header.path_bytes().into_owned());
        let device = || -> io::Result<_> {
            Ok(libc::makedev(header.device_major()?.unwrap_or(0), header.device_minor()?.unwrap_or(0)))
        };
        let kind = match header.entry_type() {
            kind if overrides.sparse || kind.is_gnu_sparse() => {
                return Err(invalid_data("sparse files are not supported; rebuild the layer without them"));
            }
            EntryType::Regular if path.ends_with(b"/") => Kind::Folder,
            EntryType::Regular | EntryType::Continuous => Kind::File,
            EntryType::Directory => Kind::Folder,
            EntryType::Symlink => Kind::Symlink,
            EntryType::Link => Kind::HardLink,
            EntryType::Fifo => Kind::Fifo,
            EntryType::Char => Kind::CharacterDevice(device()?),
            EntryType::Block => Kind::BlockDevice(device()?),
            _ => return Err(invalid_data("an entry is of an unknown type")),
        };
        let raw = header.as_old();
        // Only files have content, whatever size the others state.
        let size = if kind == Kind::File { number(overrides.size, &raw.size, header.entry_size())? } else { 0 };
        self.expect_content(size);
        // To chown, the highest id means "leave it".
        let id = |id: u64| u32::try_from(id).ok().filter(|&id| id != u32::MAX).ok_or_else(|| invalid_data("bad owner"));
        let seconds = header.mtime().ok().and_then(|seconds| seconds.try_into().ok()).unwrap_or(0);
        Ok(Entry {
            kind,
            path,
            size,
            target: overrides.target.or_else(|| header.link_name_bytes().map(Into::into)).unwrap_or_default(),
            mode: number(None, &raw.mode, header.mode().map(u64::from))? as u32 & 0o7777,
            uid: id(number(overrides.uid, &raw.uid, header.uid())?)?,
            gid: id(number(overrides.gid, &raw.gid, header.gid())?)?,
            mtime: overrides.mtime.unwrap_or(TimeSpec::new(seconds, 0)),
            xattrs: overrides.xattrs,
        })
    }
}

/// A numeric field, where blank means 0.
fn number(overridden: Option<u64>, raw: &[u8], parsed: io::Result<u64>) -> io::Result<u64> {
    overridden.or_else(|| raw.iter().all(|b| b"\0 ".contains(b)).then_some(0)).map_or(parsed, Ok)
}

impl Read for Archive<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.take(self.unread).read(buffer)?;
        if count == 0 && self.unread > 0 && !buffer.is_empty() {
            return Err(invalid_data("it ends inside a file"));
        }
        self.unread -= count as u64;
        Ok(count)
    }
}

impl Overrides {
    /// Each record is `LENGTH KEY=VALUE\n`, and its length counts all of that.
    fn add_pax(&mut self, mut records: &[u8]) -> Option<()> {
        while !records.is_empty() {
            let space = records.iter().position(|&b| b == b' ')?;
            let record;
            (record, records) = records.split_at_checked(decimal(&records[..space])?.try_into().ok()?)?;
            let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
            let equals = pair.iter().position(|&b| b == b'=')?;
            let (key, value) = (&pair[..equals], &pair[equals + 1..]);
            if let Some(name) = key.strip_prefix(b"SCHILY.xattr.") {
                self.xattrs.push((name.into(), value.into()));
            }
            match key {
                _ if value.is_empty() => {}
                b"path" => self.path = Some(value.into()),
                b"linkpath" => self.target = Some(value.into()),
                b"size" => self.size = Some(decimal(value)?),
                b"uid" => self.uid = Some(decimal(value)?),
                b"gid" => self.gid = Some(decimal(value)?),
                b"mtime" => self.mtime = pax_time(value),
                _ => self.sparse |= key.starts_with(b"GNU.sparse."),
            }
        }
        Some(())
    }
}

fn decimal(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Seconds with an optional fraction. None before 1970.
fn pax_time(text: &[u8]) -> Option<TimeSpec> {
    let mut parts = text.splitn(2, |&b| b == b'.');
    let seconds = decimal(parts.next()?)?.try_into().ok()?;
    let nanoseconds: Vec<u8> = parts.next().unwrap_or_default().iter().chain(&[b'0'; 9]).take(9).copied().collect();
    Some(TimeSpec::new(seconds, decimal(&nanoseconds)? as _))
}
