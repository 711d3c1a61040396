//! One machine, with a real node on fakes. Its containers do what their commands say.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use coracle_client::Recorder;
use coracle_clock::{Clock, SignedDuration, Timestamp};
use coracle_node::{
    Node,
    fake::{FakeHost, Script},
};
use coracle_runtime::ContainerSpec;
use coracle_server::User;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    check::{Fact, SERVER, Start},
    dice::Dice,
    link::Link,
    run::Site,
    workload::MISSING_IMAGE,
};

/// 2030-01-01.
const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

pub struct Device {
    pub name: String,
    pub clock: Clock,
    pub host: FakeHost,
    pub link: Link,
    pub site: Site,
    /// Cores and GiB.
    size: (u64, u64),
    key: String,
    dice: Dice,
    tasks: JoinSet<()>,
}

impl Device {
    pub fn new(site: &Site, number: usize, dice: Dice) -> Self {
        let size = (dice.pick(&[1, 2, 4]), dice.pick(&[1, 2, 4]));
        Self::blank(site, format!("n{number}"), Clock::starting_at(START), size, dice)
    }

    fn blank(site: &Site, name: String, clock: Clock, size: (u64, u64), dice: Dice) -> Self {
        let host = FakeHost::new(clock.clone(), [192, 0, 2, 1].into());
        host.machine.set_size(size.0, size.1 << 30);
        host.machine.set_save_time(dice.pick(&[0, 5, 40].map(Duration::from_millis)));
        host.images.set_pull_time(dice.pick(&[0, 300, 4000].map(Duration::from_millis)));
        host.images.set_available(MISSING_IMAGE, false);
        let (runtime, history, node, scripts) =
            (Arc::downgrade(&host.oci), site.history.clone(), name.clone(), dice.fork());
        host.oci.script(move |spec| {
            let (script, (twin, _)) =
                (script(spec, &scripts), spec.id.rsplit_once('_').expect("an id ends in its attempt"));
            let running = runtime.upgrade().map(|runtime| runtime.running()).unwrap_or_default();
            history.record(Fact::Started(Start {
                node: node.clone(),
                pod: spec.sandbox.clone(),
                container: twin[spec.sandbox.len() + 1..].to_owned(),
                exits: script.exits,
                is_running_already: running.iter().any(|id| id.starts_with(twin)),
            }));
            script
        });
        let key = dice.random().uuid();
        let user = if name == SERVER { User::system("node") } else { User::node(&name, &key) };
        let link = Link::new(site, &name, user, site.rates(), dice.fork());
        Self { name, clock, host, link, site: site.clone(), size, key, dice, tasks: JoinSet::new() }
    }

    /// Gets the server to know this device's key, and starts.
    pub async fn join(&mut self) {
        loop {
            if let Some((api, store)) = self.site.server()
                && api.enroll(&self.name, &self.key).await.is_ok()
                && !store.is_dead()
            {
                return self.start();
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    pub fn start(&mut self) {
        let (client, (recorder, delivery)) = (self.link.client(), Recorder::new(self.clock.clone()));
        let node = Arc::new(Node::new(self.host.options(&self.name, client.clone(), self.dice.random(), recorder)));
        let (link, revoked, has_events) = (self.link.clone(), node.clone(), self.site.has_events);
        self.tasks.spawn(async move {
            tokio::select! {
                biased;
                () = link.revoked() => revoked.retire(),
                () = delivery.run(client), if has_events => {}
            }
        });
        self.tasks.spawn(async move { node.run().await.expect("a node can start on fakes") });
    }

    /// Ends the process. Its containers go on.
    pub async fn kill(&mut self) {
        self.tasks.abort_all();
        // Its tasks end those that they started, and all that takes no time.
        sleep(Duration::from_millis(1)).await;
    }

    pub async fn cut_power(&mut self) {
        self.kill().await;
        self.host.cut_power(self.dice.percent(50));
        self.site.history.record(Fact::PowerCut(self.name.clone()));
    }

    /// The same hardware, with nothing on its disk and so with another key.
    pub async fn wipe(&mut self) {
        self.cut_power().await;
        self.site.history.record(Fact::Wiped(self.name.clone()));
        *self = Self::blank(&self.site, self.name.clone(), self.clock.clone(), self.size, self.dice.fork());
    }

    pub fn step_clock(&self, seconds: i64) {
        self.clock.step(SignedDuration::from_secs(seconds));
        self.site.history.record(Fact::ClockStepped(self.name.clone(), seconds));
    }

    /// The UIDs of the pods that have a running container.
    pub fn running(&self) -> BTreeSet<String> {
        self.host.oci.running().iter().filter_map(|id| Some(id.split_once('_')?.0.to_owned())).collect()
    }
}

/// `work PERCENT CODE...` fails that often, with one of the codes. Any other command runs until it is stopped.
fn script(spec: &ContainerSpec, dice: &Dice) -> Script {
    let numbers: Vec<usize> = spec.argv.iter().filter_map(|word| word.parse().ok()).collect();
    let exits = numbers.split_first().map(|(&percent, codes)| {
        let longest = dice.pick(&[1, 10, 40]);
        (dice.seconds(0, longest), if dice.percent(percent) { dice.pick(codes) as i32 } else { 0 })
    });
    let obeys = dice.percent(85).then(|| (dice.seconds(0, 3), dice.pick(&[0, 143, 143])));
    Script { exits, obeys, ..Script::default() }
}
