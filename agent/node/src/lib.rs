//! The lifecycle of the pods on one node.
//!
//! A [`Node`] follows the pods that are bound to it and gives each a worker. Everything that touches the host goes
//! through a runtime, the image store, the network or the [`Machine`], so all of it also runs on a paused clock.

mod admission;
mod claims;
mod cluster;
mod collector;
mod endpoint;
#[cfg(any(test, feature = "fake"))]
pub mod fake;
mod feed;
mod lease;
mod machine;
mod metrics;
mod node;
mod orphans;
mod pod;
mod pressure;
mod record;
mod registration;
mod reports;
mod supervisor;
#[cfg(test)]
mod tests;

pub use machine::{
    EmptyDir, Facts, HostFile, HostPathType, Level, Levels, LinuxMachine, Machine, Ownership, ProjectedFile, Projection,
};
pub use node::{Error, Node, Options};
