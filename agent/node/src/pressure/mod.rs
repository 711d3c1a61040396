//! Notices when the machine runs short of memory, disk or process ids, and does something about it. It needs no server.
//!
//! `gauge` turns samples into conditions, `plan` chooses what must go, and `relief` measures pods and acts.

mod gauge;
mod plan;
mod relief;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, time::Duration};

use coracle_clock::Instant;
use tokio::{sync::Notify, time::timeout};

pub use self::gauge::Resource;
use self::{gauge::Gauge, relief::Relief};
use crate::{node::Context, reports::Reports};

/// A little longer than the heartbeat's interval, so that this timer fires only when that one does not.
const UNPROMPTED: Duration = Duration::from_secs(11);
/// Under pressure pods are refused for good, so its end must be noticed soon.
const UNDER_PRESSURE: Duration = Duration::from_secs(1);

/// What the machine is short of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure {
    pub memory: bool,
    pub disk: bool,
    pub processes: bool,
}

impl Pressure {
    /// The Node's conditions, each with whether it holds.
    pub fn conditions(self) -> [(&'static str, bool); 3] {
        [("MemoryPressure", self.memory), ("DiskPressure", self.disk), ("PIDPressure", self.processes)]
    }
}

pub async fn run(context: &Context, reports: &Reports) -> Infallible {
    let sampled = Notify::new();
    // Relief can take long, and the conditions must not wait for it.
    let relieve = async {
        let mut relief = Relief::new(context, reports);
        loop {
            sampled.notified().await;
            Box::pin(relief.step()).await;
        }
    };
    tokio::select! {
        biased;
        never = sample(context, &sampled) => never,
        never = relieve => never,
    }
}

async fn sample(context: &Context, sampled: &Notify) -> Infallible {
    let (mut gauge, mut heartbeats) = (Gauge::default(), context.heartbeats.subscribe());
    loop {
        let pressure = gauge.observe(&context.options.machine.levels(), Instant::now());
        let before = *context.pressure.borrow();
        for ((name, holds), (_, held)) in pressure.conditions().into_iter().zip(before.conditions()) {
            match (held, holds) {
                (false, true) => tracing::warn!("Node {}: {name} has begun", context.options.name),
                (true, false) => tracing::info!("Node {}: {name} is over", context.options.name),
                _ => {}
            }
        }
        context.pressure.send_if_modified(|known| std::mem::replace(known, pressure) != pressure);
        sampled.notify_one();
        let longest = if pressure == Pressure::default() { UNPROMPTED } else { UNDER_PRESSURE };
        let _ = timeout(longest, heartbeats.changed()).await;
    }
}
