//! Images, containers, host processes and their monitors. This crate knows nothing of pods.

mod binary;
mod cgroup;
mod child;
mod context;
mod descriptors;
mod disk;
mod host;
pub mod image;
mod interface;
pub mod kernel;
mod layout;
mod log;
mod loopback;
mod monitor;
mod oci;
mod plan;
mod processes;
mod record;
mod session;
mod stdio;
mod supervisor;
mod turns;
mod user;

pub use cgroup::remove_unused_cgroups;
pub use disk::keep_no_access_times;
pub use interface::*;
pub use kernel::check_kernel;
pub use supervisor::{Folders, Runtimes};

/// Call this first in `main`, before any thread exists. It returns unless this process is one of the runtime's helpers.
pub fn run_helper_if_asked() {
    monitor::spawner::run_helper_if_asked();
    oci::sandbox::pause::run_if_asked();
}
