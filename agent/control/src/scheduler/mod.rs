//! The scheduler: it gives each unbound pod a node, or says why there is none.
//!
//! This file only waits and sends. [`state`] follows the cache and decides, through the pure [`queue`], [`plan`] and
//! [`preempt`]. The state is locked after the cache and never before it, and never across an `await`.

mod diagnosis;
mod event;
mod plan;
mod plugins;
mod pod_info;
mod preempt;
mod queue;
mod state;
mod storage;
#[cfg(test)]
mod tests;
mod world;
mod writes;

use std::sync::{Arc, Weak};

use coracle_client::{Error, Object, Reply, Write, cache::Barrier, retry::Attempts};
use coracle_clock::Instant;
use coracle_vitals::Counter;
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet};

use self::{
    state::{Eviction, State, Step},
    writes::Failure,
};
use crate::driver::Context;

const NAME: &str = "default-scheduler";
/// How many binds and preemptions may be under way. Enough of them at once share one commit to disk.
const BACKGROUND: usize = 64;

static ATTEMPTS: Counter<1> =
    Counter::new("scheduler_schedule_attempts_total", "Attempts to place a pod.", &["result"]);

/// Clones are handles to one scheduler.
#[derive(Clone)]
pub struct Scheduler {
    context: Context,
    current: Arc<Mutex<Weak<Run>>>,
}

/// All that one call of [`Scheduler::run`] remembers. The next starts from the cache alone.
struct Run {
    context: Context,
    state: Mutex<State>,
    changed: Notify,
}

impl Scheduler {
    pub fn new(mut context: Context) -> Self {
        context.recorder = context.recorder.signed(NAME, None);
        Self { context, current: Arc::default() }
    }

    /// Schedules from the moment the cache is filled. Dropping the future also ends the binds that are under way.
    pub async fn run(&self) {
        self.context.cache.filled().await;
        let state = Mutex::new(State::new(Instant::now()));
        let run = Arc::new(Run { context: self.context.clone(), state, changed: Notify::new() });
        let weak = Arc::downgrade(&run);
        self.context.cache.subscribe(move |change, _| {
            let Some(run) = weak.upgrade() else { return };
            if run.state.lock().observe(change) {
                run.changed.notify_one();
            }
        });
        *self.current.lock() = Arc::downgrade(&run);
        run.schedule().await;
    }

    /// Checks that the queue holds each unbound, live pod of this scheduler in exactly one place, and no other pod.
    /// A scheduler that is not running has no queue, and passes.
    pub fn check_invariant(&self) -> Result<(), String> {
        let Some(run) = self.current.lock().upgrade() else { return Ok(()) };
        let view = self.context.cache.view();
        run.state.lock().check(view.pods_on(""))
    }
}

impl Run {
    async fn schedule(self: Arc<Self>) {
        let mut background = JoinSet::new();
        loop {
            let pulse = self.context.pulses.begin("scheduler");
            while background.try_join_next().is_some() {}
            if background.len() >= BACKGROUND {
                background.join_next().await;
            }
            let step = self.state.lock().step(Instant::now(), &self.context.random);
            match step {
                Step::Bind(pod, node) => drop(background.spawn(self.clone().bind(pod, node))),
                Step::Prepare(_, writes) if writes.is_empty() => {}
                Step::Prepare(pod, writes) => drop(background.spawn(self.clone().prepare(pod, writes))),
                // Waited for, since a write that is still being retried could otherwise land after a later bind.
                Step::Fail(failure, eviction) => {
                    ATTEMPTS.count(["unschedulable"]);
                    self.report(failure).await;
                    if let Some(eviction) = eviction {
                        background.spawn(self.clone().evict(eviction));
                    }
                }
                Step::Wait(until) => {
                    drop(pulse);
                    tokio::select! {
                        biased;
                        Some(_) = background.join_next() => {}
                        () = self.changed.notified() => {}
                        () = tokio::time::sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => {}
                    }
                }
            }
            tokio::task::consume_budget().await;
        }
    }

    /// After a success the pod stays in flight, and its room reserved, until the cache shows it bound.
    async fn bind(self: Arc<Self>, pod: Arc<Pod>, node: String) {
        let mut barrier = Barrier::default();
        let Err(error) = self.write(&Write::bind(&pod, &node), &mut barrier).await else {
            ATTEMPTS.count(["scheduled"]);
            let message = format!("Successfully assigned {} to {node}", pod.key());
            return self.context.recorder.normal(&*pod, "Scheduled", message);
        };
        ATTEMPTS.count(["error"]);
        // Only the reply may have been lost, so the room is not given away before the cache can tell.
        barrier.wait(&self.context.cache, &self.context.client).await;
        let failure = self.state.lock().bind_failed(&pod, &error, Instant::now());
        self.changed.notify_one();
        if let Some(failure) = failure {
            self.report(failure).await;
        }
    }

    /// Records the choices for a pod's claims. The state then waits for their binding, so that takes no task.
    async fn prepare(self: Arc<Self>, pod: Arc<Pod>, writes: Vec<Write>) {
        let (mut barrier, mut error) = (Barrier::default(), None);
        for write in &writes {
            error = self.write(write, &mut barrier).await.err();
            if error.is_some() {
                ATTEMPTS.count(["error"]);
                break;
            }
        }
        barrier.wait(&self.context.cache, &self.context.client).await;
        let failure = self.state.lock().claims_written(&pod, error.as_ref(), Instant::now());
        self.changed.notify_one();
        if let Some(failure) = failure {
            self.report(failure).await;
        }
    }

    async fn report(&self, failure: Failure) {
        let Context { client, clock, random, recorder, .. } = &self.context;
        recorder.warning(&*failure.pod, "FailedScheduling", &failure.message);
        let Some(write) = failure.status_write(clock.now()) else { return };
        match Attempts::SLOWING.run(random, is_brief_outage, || client.write(&write)).await {
            Ok(reply) => self.state.lock().wrote_status(&failure.pod, reply.revision().unwrap_or(0)),
            Err(error) if error.is_not_found() || error.is_conflict() => tracing::debug!("Pod {}: {error}", write.key),
            Err(error) => tracing::warn!("Pod {}: cannot record why it is not scheduled: {error}", write.key),
        }
    }

    /// The preemptor stays in flight until the cache shows its victims going, or it might choose others as well.
    async fn evict(self: Arc<Self>, eviction: Eviction) {
        let mut barrier = Barrier::default();
        let outcome = self.remove_victims(&eviction, &mut barrier).await;
        if let Err(error) = &outcome {
            let Eviction { preemptor, node, .. } = &eviction;
            tracing::warn!("Pod {}: cannot make room on {node}, and will try again: {error}", preemptor.key());
        }
        barrier.wait(&self.context.cache, &self.context.client).await;
        self.state.lock().eviction_ended(&eviction, outcome.is_ok(), Instant::now());
    }

    async fn remove_victims(&self, eviction: &Eviction, barrier: &mut Barrier) -> Result<(), Error> {
        let Context { client, clock, random, recorder, .. } = &self.context;
        for victim in eviction.victims.iter().filter(|victim| !victim.is_deleting()) {
            let mark = writes::mark_preempted(victim, clock.now());
            let outcome = match Attempts::SLOWING.run(random, is_brief_outage, || client.write(&mark)).await {
                Ok(_) => self.write(&Write::delete(&**victim), barrier).await,
                failed => failed,
            };
            match outcome {
                Ok(_) => {
                    let message = format!("Preempted by pod {} on node {}", eviction.preemptor.uid(), eviction.node);
                    recorder.normal(&**victim, "Preempted", message);
                }
                Err(error) if error.is_not_found() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn write(&self, write: &Write, barrier: &mut Barrier) -> Result<Reply, Error> {
        let outcome = self.context.client.write(write).await;
        barrier.record(write, &outcome);
        outcome
    }
}

fn is_brief_outage(error: &Error) -> bool {
    error.is_refused_connection() || matches!(error.code(), Some(500 | 503))
}
