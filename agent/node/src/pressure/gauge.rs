//! The thresholds, and when a condition begins and ends.

use std::time::Duration;

use coracle_clock::Instant;

use super::Pressure;
use crate::machine::{Level, Levels};

/// How long a condition outlasts its cause, unless clearly more than the threshold is available again.
const TRANSITION: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Memory,
    Disk,
    Inodes,
    Processes,
}

impl Resource {
    /// The most urgent first.
    pub const ALL: [Self; 4] = [Self::Memory, Self::Processes, Self::Disk, Self::Inodes];

    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Disk => "ephemeral-storage",
            Self::Inodes => "inodes",
            Self::Processes => "pids",
        }
    }

    pub fn is_on_disk(self) -> bool {
        matches!(self, Self::Disk | Self::Inodes)
    }

    /// With less than this available, the machine is under pressure. A share suits small machines, and a cap large ones.
    pub fn threshold(self, capacity: u64) -> u64 {
        match self {
            Self::Memory => (capacity / 10).min(100 << 20) & !1023,
            Self::Disk => (capacity / 20).min(1 << 30) & !1023,
            Self::Inodes => (capacity / 20).min(100_000),
            Self::Processes => (capacity / 20).min(1000),
        }
    }

    pub(super) fn level(self, levels: &Levels) -> Level {
        match self {
            Self::Memory => levels.memory,
            Self::Disk => levels.disk,
            Self::Inodes => levels.inodes,
            Self::Processes => levels.processes,
        }
    }

    pub(super) fn is_short(self, level: Level) -> bool {
        level.available < self.threshold(level.capacity)
    }
}

/// When each resource whose condition holds was last below its threshold.
#[derive(Default)]
pub struct Gauge([Option<Instant>; 4]);

impl Gauge {
    pub fn observe(&mut self, levels: &Levels, now: Instant) -> Pressure {
        let mut holds = |resource: Resource| {
            let (level, short_at) = (resource.level(levels), &mut self.0[resource as usize]);
            let is_ample = level.available >= resource.threshold(level.capacity) * 3 / 2;
            *short_at = match resource.is_short(level) {
                true => Some(now),
                false => short_at.filter(|at| !is_ample && now - *at < TRANSITION),
            };
            short_at.is_some()
        };
        Pressure {
            memory: holds(Resource::Memory),
            disk: holds(Resource::Disk) | holds(Resource::Inodes),
            processes: holds(Resource::Processes),
        }
    }
}
