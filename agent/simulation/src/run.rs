//! One run: the storm, then convergence, then quiet.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    fmt,
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Once},
    time::Duration,
};

use coracle_server::Api;
use futures_util::{FutureExt, future::join_all};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::{
    check::{Fact, Host},
    device::Device,
    dice::Dice,
    history::History,
    link::Rates,
    mishaps,
    server::Server,
    store::Recorded,
    user::Operator,
    workload,
};

/// Several indexes of a Job may each wait out several delays of ten minutes, one after another.
const CONVERGENCE: Duration = Duration::from_secs(6 * 3600);
/// For the Events that are still queued, and for the collectors, which first make sure of what they remove.
const AFTERMATH: Duration = Duration::from_secs(90);
/// Longer than every period: a node's status, the scheduler's flush, and the life of a watch.
const QUIET: Duration = Duration::from_secs(11 * 60);

/// A run that held every invariant.
#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    /// Of every write: its time, author, key, value and revision.
    pub digest: u64,
    /// Heartbeats apart.
    pub writes: usize,
    /// The kinds of faults, workloads and outcomes.
    pub occurred: BTreeSet<&'static str>,
}

pub struct Failure {
    pub seed: u64,
    /// The violation, and the steps that led to it.
    pub trace: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, trace } = self;
        write!(f, "seed {seed} failed {trace}\nreplay it with CORACLE_SEEDS={seed}..{}", seed + 1)
    }
}

type Socket = Option<(Api, Arc<Recorded>)>;

/// What all parts of a run share.
#[derive(Clone)]
pub(crate) struct Site {
    pub history: History,
    /// No fault begins after this time.
    pub storm: Duration,
    /// Events take time and decide nothing, so most seeds drop them.
    pub has_events: bool,
    socket: Arc<Mutex<Socket>>,
    dice: Dice,
}

impl Site {
    pub fn is_stormy(&self) -> bool {
        self.history.now() < self.storm
    }

    /// For a new link.
    pub fn rates(&self) -> Rates {
        if self.dice.percent(75) { Rates::choose(&self.dice) } else { Rates::default() }
    }

    pub fn server(&self) -> Socket {
        self.socket.lock().clone().filter(|(_, store)| !store.is_dead())
    }

    pub fn plug(&self, server: Socket) {
        *self.socket.lock() = server;
    }
}

thread_local! {
    /// Tokio keeps a task's panic to itself, so the hook leaves it here.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs one seed in the calling thread.
pub fn run(seed: u64) -> Result<Report, Failure> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANIC.with_borrow_mut(|first| _ = first.get_or_insert_with(|| panic.to_string()));
            usual(panic);
        }));
    });
    PANIC.take();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime without I/O needs only memory").block_on(async {
        let (history, dice) = (History::new(), Dice::new(seed));
        let site = Site {
            history: history.clone(),
            storm: dice.seconds(60, 500),
            has_events: dice.percent(25),
            socket: Arc::default(),
            dice: dice.fork(),
        };
        tokio::select! {
            biased;
            () = history.failed() => {}
            _ = AssertUnwindSafe(simulate(&site, dice)).catch_unwind() => {}
        }
        site.plug(None);
        history.require(PANIC.take().map_or(Ok(()), Err));
        history.failure().map_or_else(|| Ok(history.report()), |trace| Err(Failure { seed, trace }))
    })
}

async fn simulate(site: &Site, dice: Dice) {
    let (history, nodes) = (&site.history, dice.between(1, 5));
    let steps = workload::choose(&dice.fork(), nodes, site.storm);
    let operator = Operator::new(site, dice.fork());
    let mut server = Server::new(site, Device::new(site, 0, dice.fork()), dice.fork());
    server.start().await;

    let agents =
        (1..nodes).map(|number| mishaps::befall_agent(Device::new(site, number, dice.fork()), &operator, dice.fork()));
    let storm = async {
        let agents = join_all(agents);
        tokio::join!(biased; agents, mishaps::befall_server(&mut server, dice.fork()), operator.follow(steps), sleep(site.storm)).0
    };
    let Ok(agents) = timeout(CONVERGENCE, storm).await else {
        return history.require(Err("a node cannot join, or a user's request is never taken".into()));
    };
    history.note("calm", "the faults are over");
    operator.mend_daemon_sets().await;

    let devices: Vec<_> = agents.iter().flatten().chain([&server.device]).collect();
    let settled = || {
        let host = |device: &&Device| Host {
            name: device.name.clone(),
            running: device.running(),
            traces: device.host.traces(),
        };
        let hosts: Vec<_> = devices.iter().map(host).collect();
        history.judge(|checker| checker.settled(&hosts))
    };
    let converge = async {
        loop {
            while settled().is_err() {
                sleep(Duration::from_secs(10)).await;
                // A template that only crashes now and then can roll out whole, and so be rolled back to.
                operator.mend_daemon_sets().await;
            }
            sleep(AFTERMATH).await;
            if settled().is_ok() {
                return;
            }
        }
    };
    if timeout(CONVERGENCE, converge).await.is_err() {
        let why = settled().err().unwrap_or_else(|| "it settles, but not for long".into());
        return history.require(Err(format!("the cluster does not converge: {why}")));
    }
    history.record(Fact::Quiet);
    sleep(QUIET).await;
    history.require(settled());
}
