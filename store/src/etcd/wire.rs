//! The few messages of etcd's v3 API that the store uses, with only the fields that it reads or sets.
//!
//! An optional field is encoded just as a member of a `oneof` is, so those are flattened.

use bytes::Bytes;
use prost::Message;

pub const TXN: &str = "/etcdserverpb.KV/Txn";
pub const COMPACT: &str = "/etcdserverpb.KV/Compact";
pub const WATCH: &str = "/etcdserverpb.Watch/Watch";
pub const GRANT: &str = "/etcdserverpb.Lease/LeaseGrant";
pub const KEEP_ALIVE: &str = "/etcdserverpb.Lease/LeaseKeepAlive";
pub const REVOKE: &str = "/etcdserverpb.Lease/LeaseRevoke";

#[derive(Clone, PartialEq, Message)]
pub struct Header {
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct KeyValue {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(int64, tag = "3")]
    pub revision: i64,
    /// 1 for a new key, and 0 in the event of a deletion.
    #[prost(int64, tag = "4")]
    pub version: i64,
    /// Not `Bytes`, which would keep the whole message alive.
    #[prost(bytes = "vec", tag = "5")]
    pub value: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Range {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub end: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub limit: i64,
    #[prost(int64, tag = "4")]
    pub revision: i64,
    #[prost(bool, tag = "9")]
    pub count_only: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Found {
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub more: bool,
    #[prost(int64, tag = "4")]
    pub count: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Put {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
    #[prost(int64, tag = "3")]
    pub lease: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Operation {
    #[prost(message, optional, tag = "1")]
    range: Option<Range>,
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
    /// Only its key and its end are set, which a deletion numbers alike.
    #[prost(message, optional, tag = "3")]
    delete: Option<Range>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Answer {
    #[prost(message, optional, tag = "1")]
    pub found: Option<Found>,
}

/// Always for equality.
#[derive(Clone, PartialEq, Message)]
pub struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes = "vec", tag = "3")]
    key: Vec<u8>,
    #[prost(int64, optional, tag = "6")]
    revision: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "7")]
    value: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Txn {
    #[prost(message, repeated, tag = "1")]
    pub conditions: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub then: Vec<Operation>,
    #[prost(message, repeated, tag = "3")]
    pub otherwise: Vec<Operation>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Outcome {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
    #[prost(message, repeated, tag = "3")]
    pub answers: Vec<Answer>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Follow {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub end: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub from: i64,
    #[prost(bool, tag = "6")]
    pub with_previous: bool,
    #[prost(bool, tag = "8")]
    pub in_fragments: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct WatchRequest {
    #[prost(message, required, tag = "1")]
    pub follow: Follow,
}

#[derive(Clone, PartialEq, Message)]
pub struct Change {
    #[prost(bool, tag = "1")]
    pub is_deletion: bool,
    #[prost(message, required, tag = "2")]
    pub entry: KeyValue,
    #[prost(message, optional, tag = "3")]
    pub previous: Option<KeyValue>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Changes {
    #[prost(bool, tag = "4")]
    pub is_cancelled: bool,
    #[prost(int64, tag = "5")]
    pub compacted_to: i64,
    #[prost(string, tag = "6")]
    pub reason: String,
    #[prost(message, repeated, tag = "11")]
    pub changes: Vec<Change>,
}

/// The request of a compaction (a revision), a grant (seconds), a renewal or a revocation (a lease).
#[derive(Clone, PartialEq, Message)]
pub struct Number {
    #[prost(int64, tag = "1")]
    pub number: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Lease {
    #[prost(int64, tag = "2")]
    pub id: i64,
    /// Not positive once it has expired.
    #[prost(int64, tag = "3")]
    pub seconds: i64,
}

impl Range {
    pub fn key(key: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    /// The prefix is UTF-8, so its last byte is not 0xff.
    pub fn prefix(prefix: &str) -> Self {
        let mut end = prefix.as_bytes().to_vec();
        end.last_mut().into_iter().for_each(|last| *last += 1);
        Self { end, ..Self::key(prefix) }
    }

    pub fn read(self) -> Operation {
        Operation { range: Some(self), ..Operation::default() }
    }

    pub fn delete(self) -> Operation {
        Operation { delete: Some(self), ..Operation::default() }
    }
}

/// A key with the lease 0 stays.
pub fn put(key: impl Into<Vec<u8>>, value: impl Into<Bytes>, lease: i64) -> Operation {
    Operation { put: Some(Put { key: key.into(), value: value.into(), lease }), ..Operation::default() }
}

impl Compare {
    /// A key that is absent is at 0.
    pub fn at(key: impl Into<Vec<u8>>, revision: i64) -> Self {
        Self { target: 2, key: key.into(), revision: Some(revision), value: None }
    }

    pub fn holds(key: &str, value: &[u8]) -> Self {
        Self { target: 3, key: key.into(), revision: None, value: Some(value.into()) }
    }
}

impl Txn {
    pub fn of(then: impl Into<Vec<Operation>>) -> Self {
        Self { then: then.into(), ..Self::default() }
    }
}

impl Outcome {
    /// Takes what the operation at this place has read.
    pub fn found(&mut self, place: usize) -> Found {
        self.answers.get_mut(place).and_then(|answer| answer.found.take()).unwrap_or_default()
    }

    pub fn entry(&mut self, place: usize) -> Option<KeyValue> {
        self.found(place).entries.pop()
    }
}
