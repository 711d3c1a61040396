//! Every limit on traffic. A node has each amount to itself. Administrators draw on one pool, and all other users on
//! a second of the same size. The amounts in bytes keep one pool within a server that has 64 MiB.

use std::time::Duration;

/// Something that a client can hold only so much of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Load {
    Connections,
    /// A read lasts until its answer has been sent.
    Reads,
    Writes,
    /// Writes of Leases and Nodes by a node, apart from its other writes.
    Heartbeats,
    /// Watches, logs, and sessions of exec, attach and port-forward.
    Streams,
    /// The bytes of the bodies of the requests in flight.
    BodyBytes,
    /// The stored bytes that reads are sending.
    AnswerBytes,
    /// Those of them that belong to answers of `LONG_LIST` or more, which can take minutes on a slow link.
    LongAnswerBytes,
    /// The memory that the writes in flight have unfolded, from their bodies or from the store, until they are answered.
    Unfolded,
    /// The same for heartbeats.
    UnfoldedHeartbeats,
}

pub(super) struct Limit {
    pub what: &'static str,
    pub all_users: usize,
    /// Less than `all_users`, so that one user cannot lock the others out.
    pub one_user: usize,
    pub one_node: usize,
}

impl Load {
    pub(super) const fn limit(self) -> Limit {
        let (what, all_users, one_user, one_node) = match self {
            Self::Connections => ("connections", 2048, 1536, 16),
            Self::Reads => ("reads in flight", 256, 192, 128),
            Self::Writes => ("writes in flight", 256, 192, 128),
            Self::Heartbeats => ("heartbeats in flight", 0, 0, 8),
            Self::Streams => ("watches, logs and sessions", 2048, 1536, 512),
            Self::BodyBytes => ("bytes of request bodies in flight", 8 << 20, 6 << 20, 6 << 20),
            Self::AnswerBytes => ("bytes of answers in flight", 8 << 20, 6 << 20, 6 << 20),
            Self::LongAnswerBytes => ("bytes of long lists and large objects in flight", 6 << 20, 5 << 20, 5 << 20),
            Self::Unfolded => ("bytes of decoded objects in flight", 16 << 20, 12 << 20, 16 << 20),
            Self::UnfoldedHeartbeats => ("bytes of decoded heartbeats in flight", 0, 0, 8 << 20),
        };
        Limit { what, all_users, one_user, one_node }
    }
}

/// In seconds, for every 429.
pub(super) const RETRY_AFTER: u32 = 1;
/// The requests on one HTTP/2 connection. It exceeds all that a node may hold, so a heartbeat always finds room.
pub(crate) const MAX_STREAMS: u32 = 1024;

pub(crate) const MAX_HEAD: u32 = 64 << 10;
pub(crate) const MAX_BODY: usize = 3 << 20;
pub(super) const SMALL_BODY: usize = 64 << 10;
pub(crate) const MAX_JOIN_BODY: usize = 64 << 10;
/// The terms of a selector in a request, and the values of its sets, together.
pub(crate) const MAX_LABEL_TERMS: usize = 1000;
pub(crate) const MAX_FIELD_TERMS: usize = 100;
pub(super) const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// A refused body is read and thrown away, up to this length or a pause of `DISCARD_TIMEOUT`, since many clients read
/// no answer until they have sent it all.
pub(super) const MAX_DISCARDED: usize = 32 << 20;
pub(super) const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an HTTP/1.1 connection may be idle, or take over a request's head.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// A connection is a stranger's until a request on it has shown credentials. Strangers have a pool of their own.
pub(super) const MAX_STRANGERS: usize = 256;
pub(super) const STRANGER_LIFETIME: Duration = Duration::from_secs(30);
pub(super) const STRANGER_ANSWERS: usize = 64;
/// While the pool is full, a stranger this old must make room for a new connection.
pub(super) const STRANGER_TURN: Duration = Duration::from_secs(2);
/// From asking a stranger to leave to closing the connection.
pub(crate) const FAREWELL: Duration = Duration::from_secs(5);

/// An answer is cut off when its client has taken no `PIECE` of it for `PATIENCE`.
pub(super) const PIECE: usize = 16 << 10;
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
/// A node's many watches share what may be a very slow link.
pub(super) const PATIENCE_WITH_NODES: Duration = Duration::from_secs(120);
/// While more than `MAX_UNSENT` bytes wait for clients, or a user waits for room, all but nodes get only `SHORT_PATIENCE`.
pub(super) const MAX_UNSENT: usize = 4 << 20;
pub(super) const SHORT_PATIENCE: Duration = Duration::from_secs(2);
/// An answer or a page of this size needs no room.
pub(super) const SMALL_ANSWER: usize = 32 << 10;
/// The room of a list that has several pages.
pub(crate) const LONG_LIST: usize = 1 << 20;
/// How long a read waits for room before it is refused. That outlasts the users who have stopped reading.
pub(super) const ROOM_TIMEOUT: Duration = Duration::from_secs(3);

/// A shorter answer is not compressed, as in Kubernetes.
pub(super) const GZIP_THRESHOLD: usize = 128 << 10;
/// Each takes some 400 KiB. While all are busy, answers go out uncompressed.
pub(super) const MAX_COMPRESSORS: usize = 4;
