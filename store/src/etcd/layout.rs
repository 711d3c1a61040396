//! How a cluster lies in etcd. This is a stored format: a change needs a migration.
//!
//! | Key, under `/coracle/` | Value |
//! |---|---|
//! | `era` | An [`Era`]. Every request checks it, so nothing is ever taken from another cluster, or an emptied etcd |
//! | `keys` | The sealed part of the charter |
//! | `head` | Nothing. It is written with every entry, so its revision is the store's, whatever else etcd holds |
//! | `data/COLLECTION\|NAME` | An entry |
//! | `live/members/NAME` | What a process has announced. It goes with the process's lease |
//! | `live/holds/NAME/HOLDER` | Nothing. It is a place in a line, where the lowest revision holds the name. It has a lease too |

use prost::Message;

use super::wire::KeyValue;
use crate::{Key, Revision, Version};

pub const ROOT: &str = "/coracle/";
pub const ERA: &str = "/coracle/era";
pub const KEYS: &str = "/coracle/keys";
pub const HEAD: &str = "/coracle/head";
pub const DATA: &str = "/coracle/data/";
pub const LIVE: &str = "/coracle/live/";
pub const MEMBERS: &str = "/coracle/live/members/";
pub const HOLDS: &str = "/coracle/live/holds/";
pub const VERSION: u32 = 1;

/// The life of a cluster's data, from its founding or a restore to the next restore. It is in protobuf.
#[derive(Clone, PartialEq, Message)]
pub struct Era {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(string, tag = "2")]
    pub cluster: String,
    /// It is added to etcd's revisions, which nobody can set, so that a restore can jump ahead.
    #[prost(uint64, tag = "3")]
    pub base: u64,
    #[prost(bool, tag = "4")]
    pub is_restoring: bool,
}

impl Era {
    pub fn read(value: &[u8]) -> Result<Self, String> {
        match Self::decode(value) {
            Ok(era) if era.version == VERSION => Ok(era),
            Ok(Self { version, .. }) if version > VERSION => {
                Err(format!("its data has version {version}, and this coracle reads {VERSION}; upgrade coracle"))
            }
            _ => Err(format!("its key {ERA} is damaged; run `coracle restore --force`")),
        }
    }

    pub fn revision(&self, of_etcd: i64) -> Revision {
        Revision(self.base.saturating_add(of_etcd.unsigned_abs()))
    }

    /// None if this era cannot have issued it.
    pub fn in_etcd(&self, revision: Revision) -> Option<i64> {
        revision.0.checked_sub(self.base)?.try_into().ok().filter(|number| *number > 0)
    }

    pub fn version_of(&self, entry: KeyValue) -> Version {
        Version { revision: self.revision(entry.revision), value: entry.value.into() }
    }
}

pub fn path(collection: &str, name: &str) -> String {
    format!("{DATA}{collection}|{name}")
}

pub fn key_at(path: &[u8]) -> Option<Key> {
    let (collection, name) = str::from_utf8(path).ok()?.strip_prefix(DATA)?.split_once('|')?;
    Some(Key { collection: collection.into(), name: name.into() })
}
