//! The server's process, wired as the binary wires it. The first device's node is part of it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use coracle_client::{Recorder, cache::Cache};
use coracle_control::{Settings, driver::Context, scheduler::Scheduler};
use coracle_model::kinds::{DAEMON_SET, JOB, NODE, POD};
use coracle_server::{Api, User, pki::Key};
use coracle_store::Sqlite;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    check::{CONTROL, Fact},
    device::Device,
    dice::Dice,
    link::Link,
    run::Site,
    store::Recorded,
};

/// Longer than any sync takes from its look at the cache to its last write, however slow its requests.
const LONGEST_SYNC: usize = 10;

pub struct Server {
    pub device: Device,
    site: Site,
    dice: Dice,
    /// The database, while no process has it open.
    disk: Option<Sqlite>,
    tasks: JoinSet<()>,
}

impl Server {
    pub fn new(site: &Site, device: Device, dice: Dice) -> Self {
        Self { device, site: site.clone(), dice, disk: Some(Sqlite::inline_in_memory()), tasks: JoinSet::new() }
    }

    pub async fn start(&mut self) {
        let (site, dice, clock) = (&self.site, &self.dice, self.device.clock.clone());
        let disk = self.disk.take().expect("the server is not running");
        let store = Arc::new(Recorded::new(disk, site.history.clone(), dice.fork()));
        // No token is ever verified here, so a new key at each start does no harm.
        let token_key = Some(Key::generate().expect("the kernel gives randomness"));
        let settings = coracle_server::Settings { token_key, ..Default::default() };
        let api =
            Api::start_with(store.clone(), clock.clone(), dice.random(), settings).await.expect("the store works");
        site.plug(Some((api, store.clone())));
        site.history.record(Fact::ServerStarted);

        let client = Link::new(site, CONTROL, User::system(CONTROL), site.rates(), dice.fork()).client();
        let (recorder, delivery) = Recorder::new(clock.clone());
        let cache = Cache::new(coracle_control::sources());
        let context = Context {
            client: client.clone(),
            cache: cache.clone(),
            clock,
            random: dice.random(),
            recorder,
            pulses: Default::default(),
        };
        let scheduler = store.scheduler.get_or_init(|| Scheduler::new(context.clone())).clone();
        let settings = Settings { authority: "pem".into(), ..Settings::default() };
        if site.has_events {
            self.tasks.spawn(delivery.run(client));
        }
        self.tasks.spawn(coracle_control::run_with(scheduler, context.clone(), settings));
        self.tasks.spawn(async move { context.cache.run(&context.client, &context.random).await });
        self.tasks.spawn(measure_lag(site.clone(), cache));
        self.device.start();
    }

    /// Dies right after so many more writes, or when those are long in coming.
    pub async fn crash(&mut self, writes: usize) {
        let (_, store) = self.site.server().expect("the server is running");
        let mut changes = store.fuse.subscribe();
        store.fuse.send_modify(|fuse| *fuse = Some(writes));
        let burn = async {
            while !store.is_dead() {
                changes.changed().await;
            }
        };
        let was_aimed = timeout(Duration::from_secs(30), burn).await.is_ok() && writes > 0;
        store.fuse.send_modify(|fuse| *fuse = Some(0));
        self.site.history.note(if was_aimed { "server crash between writes" } else { "server crash" }, "");
        self.site.plug(None);
        self.tasks.abort_all();
        self.disk = Some(store.sqlite.reopen());
        self.device.kill().await;
    }
}

/// Tells the history up to when the controllers have surely seen everything: no rule can ask them to act on more.
async fn measure_lag(site: Site, cache: Cache) {
    let mut recent = VecDeque::new();
    while site.history.read(|world| world.quiet_since.is_none()) {
        let is_current = site.history.read(|world| {
            let view = cache.view();
            [&POD, &NODE, &JOB, &DAEMON_SET].into_iter().all(|kind| {
                let mut cached = view.objects(kind);
                let mut stored = world.revisions(&kind.resource());
                stored.all(|revision| cached.next().is_some_and(|object| object.revision() >= revision))
                    && cached.next().is_none()
            })
        });
        recent.push_back(is_current.then(|| site.history.now()));
        if recent.len() > LONGEST_SYNC
            && let Some(Some(then)) = recent.pop_front()
        {
            site.history.record(Fact::CaughtUp(then));
        }
        sleep(Duration::from_secs(1)).await;
    }
}
