//! The invariants. They read only the history, as JSON, and share no code with what they judge.
//!
//! A controller acts on a cache that may lag. So it is held to all of its own writes, and to the writes of others
//! up to [`World::horizon`].

mod applications;
mod containers;
mod fields;
mod jobs;
mod pods;
mod rollouts;
mod settled;
mod world;

use std::{sync::Arc, time::Duration};

pub use fields::Fields;
use serde_json::Value;
pub use settled::Host;
pub use world::World;

pub const PODS: &str = "pods";
pub const NODES: &str = "nodes";
pub const EVENTS: &str = "events";
pub const JOBS: &str = "jobs.batch";
pub const DAEMON_SETS: &str = "daemonsets.apps";

/// The author of the writes of the scheduler and the controllers.
pub const CONTROL: &str = "control";
/// The device that the server runs on, and whose clock it reads.
pub const SERVER: &str = "n0";
/// Every failure policy ignores this exit code, and disruptions.
pub const IGNORED_CODE: i64 = 43;
pub const OFFLINE_NODES: &str = "coracle/offline-nodes";
pub const ROLLBACK_AFTER: &str = "coracle/rollback-after";

type Verdict = Result<(), String>;

#[derive(Debug)]
pub enum Fact {
    Write(Change),
    Started(Start),
    PowerCut(String),
    Wiped(String),
    /// By so many seconds.
    ClockStepped(String, i64),
    ServerStarted,
    /// From now on the controllers act on everything that was written before this time.
    CaughtUp(Duration),
    /// From now on nothing but heartbeats may be written.
    Quiet,
}

#[derive(Debug)]
pub struct Change {
    pub actor: String,
    pub collection: String,
    pub name: String,
    pub revision: u64,
    pub old: Option<Arc<Value>>,
    pub new: Option<Arc<Value>>,
}

#[derive(Debug)]
pub struct Start {
    pub node: String,
    /// The UID.
    pub pod: String,
    pub container: String,
    /// After how long and with what code, if it is left alone.
    pub exits: Option<(Duration, i32)>,
    pub is_running_already: bool,
}

#[derive(Default)]
pub struct Checker {
    pub world: World,
    applications: applications::Applications,
    jobs: jobs::Jobs,
    rollouts: rollouts::Rollouts,
    containers: containers::Containers,
}

impl Checker {
    /// `at` is monotonic time.
    pub fn observe(&mut self, at: Duration, fact: &Fact) -> Verdict {
        self.world.apply(at, fact);
        let world = &self.world;
        if let Fact::Write(change) = fact {
            settled::check_quiet(world, change)?;
            pods::check(world, change)?;
            self.rollouts.observe(world, change)?;
            self.applications.observe(world, change)?;
        }
        self.jobs.observe(world, fact)?;
        self.containers.observe(world, fact)
    }

    /// Whether the cluster is as its users asked, with nothing left to do. If not, it says one thing that is amiss.
    pub fn settled(&self, hosts: &[Host]) -> Verdict {
        settled::check(&self.world, hosts)?;
        applications::check_settled(&self.world)?;
        self.jobs.check_final_counts(&self.world)
    }
}

impl Change {
    /// The object as it is, or as it last was.
    fn latest(&self) -> &Arc<Value> {
        self.new.as_ref().or(self.old.as_ref()).expect("a write has an object before it or after it")
    }
}

/// Returns the violation unless the condition holds.
macro_rules! require {
    ($condition:expr, $($violation:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($violation)+));
        }
    };
}
use require;
