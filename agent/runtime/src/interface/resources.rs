//! What a container may use, and what it does use.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The container's weight when CPU is short, in thousandths of a core.
    pub cpu_request_millis: u64,
    pub cpu_limit_millis: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    pub oom_score_adjustment: i32,
    pub group: Group,
}

/// Whom a container shares an allowance with, besides having its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Group {
    #[default]
    None,
    /// All such containers together have the least weight there is, however many they are.
    BestEffort,
    /// The containers of its sandbox, which must all give the same figures.
    Sandbox { cpu_request_millis: u64, cpu_limit_millis: Option<u64>, memory_limit_bytes: Option<u64> },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Since it started.
    pub cpu_nanos: u64,
    /// Its working set: all that it is charged for, less the inactive file cache.
    pub memory_bytes: u64,
}

/// What some files take of a disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub bytes: u64,
    pub inodes: u64,
}
