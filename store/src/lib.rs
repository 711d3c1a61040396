//! Keys, bytes, revisions and watch history. This crate knows nothing of Kubernetes.
//!
//! Only current values are kept on disk. Watches and reads of the past are served from a bounded history in
//! memory, and fail with [`Error::Gone`] beyond it.

mod interface;
mod sqlite;

pub use interface::*;
pub use sqlite::{Export, Import, OpenError, Sqlite};
