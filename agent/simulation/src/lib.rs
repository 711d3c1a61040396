//! The real store, API, client, scheduler, controllers and nodes, in one thread on tokio's paused clock.
//!
//! A seed chooses the cluster, the workload and the faults. Every committed write goes into a history of the
//! simulation's own, against which `check` holds the invariants. See docs/simulation.md.

mod applications;
mod check;
mod device;
mod dice;
mod history;
mod link;
mod mishaps;
mod run;
mod server;
mod store;
#[cfg(test)]
mod tests;
mod trace;
mod user;
mod workload;

pub use run::{Failure, Report, run};
