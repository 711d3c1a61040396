//! What the tests of this crate share: builders, and a real store and API server behind a link that can be made to fail.
//!
//! Tests run on tokio's paused clock, so sleeping costs nothing and a seed replays a run.

mod builders;
mod cluster;
mod faults;

pub use builders::{Builder, node, pod};
pub use cluster::{Cluster, START};
pub use faults::{Call, Fault, Faults};
