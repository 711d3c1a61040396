//! What befalls the machines during the storm. Each is whole again, or gone for good, when its function returns.

use std::time::Duration;

use coracle_model::kinds::NODE;
use tokio::time::{sleep, timeout};

use crate::{device::Device, dice::Dice, run::Site, server::Server, user::Operator};

#[derive(Clone, Copy)]
enum Mishap {
    Crash,
    PowerCut,
    ClockStep,
    Partition,
    /// Off for long enough that its pods may be evicted.
    Loss,
    Deletion,
}

/// The mishaps of one machine: a few kinds, at a pace of its own.
struct Fate {
    kinds: Vec<Mishap>,
    longest_gap: u64,
    site: Site,
    dice: Dice,
}

impl Fate {
    fn new(site: &Site, possible: &[Mishap], dice: Dice) -> Self {
        let kinds = possible.iter().copied().filter(|_| dice.percent(40)).collect();
        Self { kinds, longest_gap: dice.pick(&[30, 120, 400]), site: site.clone(), dice }
    }

    async fn next(&self) -> Option<Mishap> {
        let gap = self.dice.seconds(0, self.longest_gap);
        if self.kinds.is_empty() || self.site.history.now() + gap >= self.site.storm {
            return None;
        }
        sleep(gap).await;
        // Most moments are dull. Those just after a pod has changed are not.
        if self.dice.percent(60) && timeout(Duration::from_secs(20), self.site.history.next_pod_write()).await.is_ok() {
            sleep(self.dice.within(Duration::from_millis(self.dice.pick(&[0, 10, 60])))).await;
        }
        Some(self.dice.pick(&self.kinds))
    }

    async fn stay_down(&self) {
        sleep(self.dice.seconds(0, self.dice.pick(&[1, 10, 90]))).await;
    }

    fn step_clock(&self, device: &Device, [ahead, back]: [&'static str; 2]) {
        let (seconds, is_ahead) = (self.dice.pick(&[2, 20, 300, 86_400]), self.dice.percent(50));
        self.site.history.note(if is_ahead { ahead } else { back }, &device.name);
        device.step_clock(if is_ahead { seconds } else { -seconds });
    }
}

pub async fn befall_server(server: &mut Server, dice: Dice) {
    let site = server.device.site.clone();
    let fate = Fate::new(&site, &[Mishap::Crash, Mishap::Crash, Mishap::PowerCut, Mishap::ClockStep], dice.clone());
    while let Some(mishap) = fate.next().await {
        if let Mishap::ClockStep = mishap {
            fate.step_clock(&server.device, ["server clock ahead", "server clock back"]);
            continue;
        }
        server.crash(dice.between(0, 8)).await;
        if let Mishap::PowerCut = mishap {
            site.history.note("server power cut", "");
            server.device.cut_power().await;
        }
        fate.stay_down().await;
        server.start().await;
    }
}

/// Returns the device, unless it has left the cluster.
pub async fn befall_agent(mut device: Device, operator: &Operator, dice: Dice) -> Option<Device> {
    use Mishap::*;
    let (site, name) = (device.site.clone(), device.name.clone());
    let fate = Fate::new(&site, &[Crash, PowerCut, ClockStep, Partition, Loss, Deletion], dice.clone());
    if dice.percent(15) {
        sleep(dice.within(site.storm)).await;
    }
    device.join().await;
    while let Some(mishap) = fate.next().await {
        match mishap {
            ClockStep => fate.step_clock(&device, ["node clock ahead", "node clock back"]),
            Partition => {
                site.history.note("partition", &name);
                device.link.partition(dice.seconds(1, dice.pick(&[20, 120, 500]))).await;
            }
            Crash => {
                site.history.note("node crash", &name);
                device.kill().await;
                fate.stay_down().await;
                device.start();
            }
            PowerCut => {
                site.history.note("node power cut", &name);
                device.cut_power().await;
                fate.stay_down().await;
                device.start();
            }
            Loss => {
                site.history.note("node loss", &name);
                device.cut_power().await;
                sleep(dice.seconds(60, 500)).await;
                device.start();
            }
            Deletion => {
                delete(&mut device, operator, &fate).await;
                if dice.percent(30) {
                    return None;
                }
                fate.stay_down().await;
                site.history.note("rejoining", &name);
                device.join().await;
            }
        }
    }
    Some(device)
}

async fn delete(device: &mut Device, operator: &Operator, fate: &Fate) {
    let (history, name, is_alive) = (&fate.site.history, device.name.clone(), fate.dice.percent(50));
    if !is_alive {
        device.cut_power().await;
        fate.stay_down().await;
    }
    history.note(if is_alive { "deletion of a live node" } else { "deletion of a dead node" }, &name);
    operator.delete(&NODE, &name, None, None).await;
    if is_alive {
        let emptied = async {
            device.link.revoked().await;
            while !device.host.traces().is_empty() {
                sleep(Duration::from_secs(5)).await;
            }
        };
        let outcome = timeout(Duration::from_secs(3600), emptied).await;
        history.require(outcome.map_err(|_| format!("the deleted node {name} still has {:?}", device.host.traces())));
    }
    device.wipe().await;
}
