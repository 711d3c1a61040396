//! Three hosts, each with a server and an etcd member, lose each host in every way, and then their quorum, under load.
//!
//! The figures are shown with `--nocapture`, and the servers' logs if the test fails.

mod clients;
mod history;
mod hosts;
mod load;

use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use self::{
    clients::{Peer, condition, make_etcd_leader, revision},
    history::Event,
    hosts::{HOSTS, Host, others},
    load::{DAEMON, JOBS, LAST, Load, MAPS, PODS, SERVICES},
};
use crate::harness::eventually;

/// The controllers act again within this time.
const PROMISE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    Pause,
    Partition,
}

struct Victim {
    host: usize,
    leads_coracle: bool,
    leads_etcd: bool,
}

struct Trial<'a> {
    hosts: [Host; 3],
    members: [Peer; 3],
    load: &'a Load,
    /// The failing Jobs, each with its `backoffLimit`.
    jobs: Vec<(String, usize)>,
    probes: u32,
}

#[tokio::test]
async fn no_write_event_count_or_budget_suffers_when_each_host_is_killed_paused_and_cut_off() {
    let Some(mut hosts) = hosts::build() else { return };
    let load = Load::prepare(start(&mut hosts).await).await;
    let beginning = revision(&eventually("a list", async || load.servers[0].get(MAPS).await).await);
    let mut trial = Trial { hosts, members: HOSTS.map(Peer::member), load: &load, jobs: Vec::new(), probes: 0 };

    let watchers = async |path| join_all(HOSTS.map(|home| load.watch(path, home, beginning))).await;
    let mut watching = std::pin::pin!(async { tokio::join!(watchers(MAPS), watchers(PODS), watchers(SERVICES)) });
    tokio::select! {
        () = load.run() => unreachable!("the load never ends"),
        _ = &mut watching => unreachable!("the last objects do not exist yet"),
        () = trial.run() => {}
    }
    let mut held = load::pod("true", "Never");
    held["schedulingGates"] = json!([{"name": "never"}]);
    for (path, spec) in [(MAPS, Value::Null), (PODS, held), (SERVICES, json!({"clusterIP": "None"}))] {
        load.servers[0].create(path, &json!({"metadata": {"name": LAST}, "spec": spec})).await;
    }
    let (maps, pods, services) = timeout(Duration::from_secs(60), watching).await.expect("all watchers reach the end");
    for histories in [&maps, &pods, &services] {
        history::are_the_same(histories).unwrap();
    }
    trial.judge(&maps[0], &pods[0], &services[0]).await;
}

async fn start(hosts: &mut [Host; 3]) -> [Peer; 3] {
    hosts.iter_mut().for_each(Host::start_member);
    for host in HOSTS {
        hosts[host].start_server();
        eventually("the server's node is ready", async || {
            hosts[host].assert_running();
            std::fs::metadata(format!("{}/kubeconfig", hosts::data(host))).ok()?;
            is_ready(&Peer::server(host).await, host).await
        })
        .await;
    }
    [Peer::server(0).await, Peer::server(1).await, Peer::server(2).await]
}

async fn is_ready(server: &Peer, host: usize) -> Option<()> {
    condition(&server.get(&format!("/api/v1/nodes/{}", hosts::name(host))).await?, "Ready").map(drop)
}

impl Trial<'_> {
    async fn run(&mut self) {
        eventually("the DaemonSet is up", async || load::rolled_out(&self.load.servers[0]).await).await;
        // The Jobs take 70, 30 and 10 s at the least, so each meets a fault and all end with the last.
        for (fault, backoff_limit) in [(Fault::Kill, 3), (Fault::Pause, 2), (Fault::Partition, 1)] {
            let mut spared = HOSTS.to_vec();
            // First a host that leads both, then one that leads only etcd, and then the last, which does not.
            for (wants_leader, leads_etcd) in [(true, true), (false, true), (true, false)] {
                let victim = self.choose(&spared, wants_leader, leads_etcd).await;
                spared.retain(|host| *host != victim.host);
                self.strike(fault, victim, backoff_limit).await;
            }
        }
        self.lose_quorum().await;
        for (job, backoff_limit) in &self.jobs {
            assert_eq!(load::runs_of(&self.load.servers[0], job).await, backoff_limit + 1, "the runs of {job}");
        }
    }

    async fn choose(&self, among: &[usize], wants_leader: bool, leads_etcd: bool) -> Victim {
        eventually("the leaders are where the fault needs them", async || {
            let leader = self.members[0].coracle_leader().await?;
            let host = *among.iter().find(|host| (**host == leader) == wants_leader).unwrap_or(&among[0]);
            make_etcd_leader(&self.members, if leads_etcd { host } else { others(host)[0] }).await;
            let victim = Victim { host, leads_coracle: host == leader, leads_etcd };
            (self.members[0].coracle_leader().await? == leader).then_some(victim)
        })
        .await
    }

    async fn strike(&mut self, fault: Fault, victim: Victim, backoff_limit: usize) {
        let (host, survivors, job) = (victim.host, others(victim.host), format!("failing-{}", self.jobs.len()));
        self.load.servers[host].create(JOBS, &load::failing_job(&job, backoff_limit)).await;
        self.jobs.push((job, backoff_limit));

        let Victim { leads_coracle, leads_etcd, .. } = victim;
        println!(
            "{:.3} {fault:?} of host {host}; leads coracle: {leads_coracle}, etcd: {leads_etcd}",
            Timestamp::now()
        );
        let struck = Instant::now();
        match fault {
            Fault::Kill => self.hosts[host].kill(),
            Fault::Pause => self.hosts[host].signal(Signal::SIGSTOP),
            Fault::Partition => self.each_link(host, Host::cut_from),
        }
        let load = self.load;
        let refusal = async {
            if fault == Fault::Partition {
                assert_refuses(&load.servers[host]).await;
            }
        };
        tokio::join!(self.controllers_act(survivors[0], struck, "the fault"), refusal);
        self.settle(&survivors).await;

        println!("{:.3} it ends", Timestamp::now());
        match fault {
            Fault::Kill => {
                self.hosts[host].start_member();
                self.hosts[host].start_server();
            }
            Fault::Pause => self.hosts[host].signal(Signal::SIGCONT),
            Fault::Partition => self.each_link(host, Host::mend_to),
        }
        self.controllers_act(survivors[1], Instant::now(), "its end").await;
        self.settle(&HOSTS).await;
    }

    async fn lose_quorum(&mut self) {
        let load = self.load;
        load.is_rolling.set(false);
        // A change of the template may be under way.
        sleep(Duration::from_secs(2)).await;
        eventually("the last rollout ends", async || load::rolled_out(&load.servers[0]).await).await;
        let daemons = |hosts: &[Host; 3]| hosts.each_ref().map(|host| host.processes(&DAEMON));
        let before = daemons(&self.hosts);
        assert!(before.iter().all(|processes| processes.len() == 1), "{before:?}");

        println!("{:.3} two members are killed", Timestamp::now());
        self.hosts[..2].iter_mut().for_each(Host::kill_member);
        join_all(load.servers.iter().map(assert_refuses)).await;
        // By now every lease has run out, which is another way to the same answer.
        sleep(Duration::from_secs(6)).await;
        join_all(load.servers.iter().map(assert_refuses)).await;
        assert_eq!(daemons(&self.hosts), before, "the pods' processes without a quorum");

        println!("{:.3} they start again", Timestamp::now());
        self.hosts[..2].iter_mut().for_each(Host::start_member);
        self.controllers_act(2, Instant::now(), "their start").await;
        self.settle(&HOSTS).await;
        eventually("the DaemonSet is whole", async || load::rolled_out(&load.servers[0]).await).await;
        assert_eq!(daemons(&self.hosts), before, "the pods' processes after the quorum is back");
    }

    fn each_link(&self, host: usize, change: fn(&Host, usize)) {
        for other in others(host) {
            change(&self.hosts[host], other);
            change(&self.hosts[other], host);
        }
    }

    /// A new suspended Job must get its condition.
    async fn controllers_act(&mut self, through: usize, since: Instant, what: &str) {
        self.probes += 1;
        let (server, name) = (&self.load.servers[through], format!("probe-{}", self.probes));
        let mut job = load::failing_job(&name, 0);
        job["spec"]["suspend"] = true.into();
        server.create(JOBS, &job).await;
        let written = since.elapsed();
        let is_seen = async || condition(&server.get(&format!("{JOBS}/{name}")).await?, "Suspended").map(drop);
        eventually("a controller acts", is_seen).await;
        let acted = since.elapsed();
        println!("    after {what}: a write in {written:.1?}, a controller in {acted:.1?}");
        assert!(acted < PROMISE, "the controllers took {acted:.1?} after {what}");
    }

    /// Waits until exactly these servers count as living, and each of them has served more writes and reads.
    async fn settle(&mut self, living: &[usize]) {
        let load = self.load;
        for &host in living {
            eventually(&format!("member {host} knows that just the servers {living:?} live"), async || {
                self.hosts[host].assert_running();
                self.members[host]
                    .living_servers()
                    .await
                    .filter(|found| found.len() == living.len() && living.iter().all(|host| found.contains(host)))
            })
            .await;
        }
        let progress = |host: usize| (load.maps[host].borrow().len(), load.reads[host].get());
        let before = HOSTS.map(progress);
        for &host in living {
            eventually(&format!("server {host} serves writes and reads"), async || {
                let (writes, reads) = progress(host);
                (writes > before[host].0 + 2 && reads > before[host].1 + 2).then_some(())
            })
            .await;
        }
    }

    async fn judge(&self, maps: &[Event], pods: &[Event], services: &[Event]) {
        let load = self.load;
        let writes: Vec<_> = load.maps.iter().flat_map(|writes| writes.take()).collect();
        history::has_all(maps, &writes).unwrap();
        history::counts_one_by_one(maps).unwrap();
        for server in &load.servers {
            let stored = eventually("a list", async || server.get(MAPS).await).await;
            history::ends_in(maps, stored["items"].as_array().unwrap()).unwrap();
        }
        let (reads, moves) = (load.reads.iter().map(|reads| reads.get()).sum::<u32>(), load.moves.get());
        println!("{} acknowledged writes, {} events, {reads} reads, {moves} moved watches", writes.len(), maps.len());
        assert!(moves >= 9, "the watchers had no need to move");

        for (job, backoff_limit) in &self.jobs {
            assert_eq!(history::pods_made_by(pods, job), backoff_limit + 1, "the pods of {job}");
        }
        let replaced = history::keeps_the_budget(pods).unwrap();
        println!("{} Jobs made exactly their pods, and rollouts replaced {replaced}", self.jobs.len());
        assert!(replaced >= 9, "the rollouts hardly moved");

        let (given, refused) = (load.services.take(), load.refused_services.get());
        history::has_all(services, &given).unwrap();
        history::shares_no_address(services).unwrap();
        println!("{} Services got an address, and {refused} found none left", given.len());
        assert!(given.len() > 16 && refused > 0, "the addresses were never scarce, or never used again");
    }
}

async fn assert_refuses(server: &Peer) {
    let answer = server.send("POST", MAPS, &json!({"metadata": {"generateName": "refused-"}})).await;
    let answer = answer.expect("a server without a quorum answers");
    assert!(answer.code == 503 && answer.retry_after.is_some(), "without a quorum: {answer:?}");
}
