//! The one way to reach cluster state: a client, its retry policies and the shared cache.
//!
//! Callers do not know whether their [`Transport`] is a function call or a connection.

mod apply;
pub mod cache;
mod client;
mod definition;
mod error;
pub mod join;
pub mod named_images;
mod object;
mod recorder;
pub mod remote;
pub mod retry;
pub mod transport;
pub mod usage;
mod watch;
mod write;

pub use apply::{Applied, Collection};
pub use client::{Client, List, Query};
pub use definition::Definition;
pub use error::{ApiError, Error};
pub use object::{Metadata, Object, ObjectKey, Typed};
pub use recorder::{Delivery, Recorder, Severity};
pub use transport::Transport;
pub use write::{Propagation, Reply, Write};
