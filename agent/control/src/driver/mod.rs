//! The one controller loop. It owns queueing, error backoff and timers, so that a controller only decides.
//!
//! A key is never synced twice at once, and after a write it is not synced again until the cache shows that write.

mod queue;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use coracle_client::{
    Client, Error, Recorder, Reply, Write,
    cache::{Barrier, Cache, Change, Target, View},
    retry::Backoff,
};
use coracle_clock::{Clock, Instant, Random};
use coracle_vitals::{Counter, Durations, Gauge, Pulses, Step};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream, FuturesUnordered},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::queue::{Outcome, Queue};

/// How many keys of one controller are synced at once.
const WORKERS: usize = 8;

static DEPTH: Gauge<1> = Gauge::new("workqueue_depth", "Keys that wait for their controller.", &["name"]);
static RETRIES: Counter<1> = Counter::new("workqueue_retries_total", "Syncs that failed or were stale.", &["name"]);
static WORK: Durations<1> = Durations::new("workqueue_work_duration_seconds", "Time that a sync takes.", &["name"]);

/// What the scheduler and every controller work with.
#[derive(Clone)]
pub struct Context {
    pub client: Client,
    pub cache: Cache,
    pub clock: Clock,
    pub random: Random,
    pub recorder: Recorder,
    pub pulses: Pulses,
}

/// How long a key waits after its syncs failed.
#[derive(Clone, Copy)]
pub enum ErrorPolicy {
    /// 5 ms doubling to 1000 s for each key, and over all keys 10 retries a second after a burst of 100.
    Standard,
    PerKey(Backoff),
}

#[async_trait]
pub trait Controller: Send + Sync + 'static {
    /// Signs its Events, such as `job-controller`.
    fn name(&self) -> &'static str;

    fn error_policy(&self) -> ErrorPolicy {
        ErrorPolicy::Standard
    }

    /// Names the keys that a change concerns. It runs with the cache locked, for every change of every kind.
    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target));

    /// Names the keys that are concerned by what happens outside the cache.
    fn prompts(&self) -> BoxStream<'static, Target> {
        stream::empty().boxed()
    }

    /// Plans from the cache and carries the plan out. The object may be gone.
    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error>;
}

/// One sync of one key. Writes must go through it, so that the loop can wait for the cache to show them.
pub struct Turn<'a> {
    pub context: &'a Context,
    barrier: Mutex<Barrier>,
    wake_at: Mutex<Option<Instant>>,
    step: Step,
}

impl Turn<'_> {
    pub async fn write(&self, write: &Write) -> Result<Reply, Error> {
        let outcome = self.context.client.write(write).await;
        self.barrier.lock().record(write, &outcome);
        self.step.progress();
        outcome
    }

    /// Sends a write that has nothing left to do if its object is gone.
    pub async fn write_if_present(&self, write: &Write) -> Result<(), Error> {
        match self.write(write).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Sends a write that has nothing left to do if its namespace is being deleted.
    pub async fn write_unless_namespace_terminates(&self, write: &Write) -> Result<(), Error> {
        match self.write(write).await {
            Err(error) if !error.is_namespace_terminating() => Err(error),
            _ => Ok(()),
        }
    }

    /// Asks for another sync. The earliest request counts, and the next sync cancels it.
    pub fn wake_after(&self, delay: Duration) {
        let Some(at) = Instant::now().checked_add(delay) else { return };
        let mut wake_at = self.wake_at.lock();
        *wake_at = Some(wake_at.map_or(at, |earlier| earlier.min(at)));
    }
}

/// Runs a controller, from the moment the cache is filled until the future is dropped.
pub async fn drive(controller: Arc<dyn Controller>, mut context: Context) {
    context.recorder = context.recorder.signed(controller.name(), None);
    let mut prompts = controller.prompts().fuse();
    context.cache.filled().await;
    let shared = Arc::new((Mutex::new(Queue::new(controller.error_policy())), Notify::new()));
    context.cache.subscribe({
        let (shared, controller) = (Arc::downgrade(&shared), controller.clone());
        move |change, view| {
            let Some(shared) = shared.upgrade() else { return };
            controller.observe(change, view, &mut |target| {
                shared.0.lock().add(target);
                shared.1.notify_one();
            });
        }
    });

    let (queue, added) = &*shared;
    let mut syncs = FuturesUnordered::new();
    loop {
        let next_timer = {
            let _step = context.pulses.begin(controller.name());
            let mut queue = queue.lock();
            queue.release_due(Instant::now());
            while syncs.len() < WORKERS
                && let Some(target) = queue.take()
            {
                syncs.push(sync(&*controller, &context, target));
            }
            DEPTH.set([controller.name()], queue.depth() as f64);
            queue.next_timer()
        };
        tokio::select! {
            biased;
            Some((target, outcome, wake_at)) = syncs.next() => queue.lock().finish(target, outcome, wake_at, Instant::now()),
            () = added.notified() => {}
            Some(target) = prompts.next() => queue.lock().add(target),
            () = tokio::time::sleep_until(next_timer.unwrap_or_else(Instant::now)), if next_timer.is_some() => {}
        }
        tokio::task::consume_budget().await;
    }
}

async fn sync(controller: &dyn Controller, context: &Context, target: Target) -> (Target, Outcome, Option<Instant>) {
    let (step, began) = (context.pulses.begin(controller.name()), Instant::now());
    let turn = Turn { context, barrier: Mutex::default(), wake_at: Mutex::default(), step };
    let outcome = match controller.sync(&target, &turn).await {
        Ok(()) => Outcome::Done,
        Err(error) if error.is_stale() => {
            tracing::debug!("{target}: {error}");
            Outcome::Stale
        }
        Err(error) => {
            tracing::warn!("{target}: the {} failed, and will try again: {error}", controller.name());
            Outcome::Failed
        }
    };
    turn.barrier.into_inner().wait(&context.cache, &context.client).await;
    WORK.observe([controller.name()], began.elapsed());
    if !matches!(outcome, Outcome::Done) {
        RETRIES.count([controller.name()]);
    }
    (target, outcome, turn.wake_at.into_inner())
}
