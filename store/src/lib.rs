//! Keys, bytes, revisions and watch history. This crate knows nothing of Kubernetes.
//!
//! History is bounded: watches and reads of the past fail with [`Error::Gone`] beyond it. The backends are [`Sqlite`],
//! for one process, and with the feature `etcd` one that several share.

mod cursor;
#[cfg(feature = "etcd")]
pub mod etcd;
mod history;
mod interface;
mod sqlite;
mod turns;

pub use interface::*;
pub use sqlite::{Export, Import, OpenError, Sqlite};
