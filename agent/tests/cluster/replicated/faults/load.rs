//! The clients that work throughout, and what they record.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use futures_util::{AsyncBufReadExt, StreamExt, future::join_all};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    clients::{Peer, condition, name, number, revision},
    history::{COUNTER, Event, MIN_READY_SECONDS},
    hosts::{FOLDER, HOSTS},
};
use crate::harness::eventually;

pub const MAPS: &str = "/api/v1/namespaces/load/configmaps";
pub const PODS: &str = "/api/v1/namespaces/load/pods";
pub const SERVICES: &str = "/api/v1/namespaces/load/services";
pub const JOBS: &str = "/apis/batch/v1/namespaces/load/jobs";
const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/load/daemonsets";
/// The command line of the DaemonSet's processes.
pub const DAEMON: [&str; 2] = ["sleep", "3600"];
/// A watcher stops at the object of this name.
pub const LAST: &str = "last";

const PACE: Duration = Duration::from_millis(300);
/// How long a watcher bears silence, and how long it stays with a server that is not its own.
const SILENCE: Duration = Duration::from_secs(6);

pub struct Load {
    pub servers: [Peer; 3],
    /// ConfigMaps as they were acknowledged, by server.
    pub maps: [RefCell<Vec<Value>>; 3],
    pub services: RefCell<Vec<Value>>,
    /// The highest count that has been acknowledged.
    count: watch::Sender<u64>,
    pub reads: [Cell<u32>; 3],
    pub refused_services: Cell<u32>,
    /// Watches that went on at another server.
    pub moves: Cell<u32>,
    pub is_rolling: Cell<bool>,
}

impl Load {
    pub async fn prepare(servers: [Peer; 3]) -> Self {
        let server = &servers[0];
        server.create("/api/v1/namespaces", &json!({"metadata": {"name": "load"}})).await;
        for made in ["serviceaccounts/default", "configmaps/kube-root-ca.crt"] {
            eventually(made, async || server.get(&format!("/api/v1/namespaces/load/{made}")).await).await;
        }
        Self {
            servers,
            maps: Default::default(),
            services: Default::default(),
            count: Default::default(),
            reads: Default::default(),
            refused_services: Default::default(),
            moves: Default::default(),
            is_rolling: Cell::new(true),
        }
    }

    /// It never ends.
    pub async fn run(&self) {
        self.servers[0].create(MAPS, &json!({"metadata": {"name": COUNTER}, "data": {"count": "0"}})).await;
        let (writers, readers) = (HOSTS.map(|host| self.write(host)), HOSTS.map(|host| self.read(host)));
        tokio::join!(join_all(writers), join_all(readers), self.exhaust_addresses(), self.roll_out());
    }

    /// Creates objects of its own, and competes with the other writers to raise one counter.
    async fn write(&self, host: usize) {
        let (server, counter) = (&self.servers[host], format!("{MAPS}/{COUNTER}"));
        for turn in 0.. {
            let fresh = json!({"metadata": {"name": format!("by-{host}-{turn}")}, "data": {"turn": turn.to_string()}});
            let created = server.call("POST", MAPS, &fresh).await;
            self.maps[host].borrow_mut().extend(created);
            if let Some(mut map) = server.get(&counter).await {
                let count = number(&map["data"]["count"]) + 1;
                map["data"] = json!({"count": count.to_string(), "by": host.to_string()});
                if let Some(stored) = server.call("PUT", &counter, &map).await {
                    self.maps[host].borrow_mut().push(stored);
                    self.count.send_modify(|highest| *highest = count.max(*highest));
                }
            }
            sleep(PACE).await;
        }
    }

    /// Reads straight after each acknowledgement, by turns with a get and a list.
    async fn read(&self, host: usize) {
        let ways = [(format!("/{COUNTER}"), ""), (format!("?fieldSelector=metadata.name%3D{COUNTER}"), "/items/0")];
        let mut acknowledged = self.count.subscribe();
        for (path, place) in ways.iter().cycle() {
            acknowledged.changed().await.unwrap();
            let least = *acknowledged.borrow_and_update();
            let answer = self.servers[host].send("GET", &format!("{MAPS}{path}"), &Value::Null).await;
            if let Some(answer) = answer.filter(|answer| answer.code != 503) {
                let count = answer.body.pointer(&format!("{place}/data/count")).map(number);
                assert!(count >= Some(least), "server {host} is stale: {least} was acknowledged before {answer:?}");
                self.reads[host].update(|reads| reads + 1);
            }
        }
    }

    /// Asks all servers at once for more Services than there are addresses, and deletes them again.
    async fn exhaust_addresses(&self) {
        for round in 0.. {
            let create = async |place: usize| {
                let metadata = json!({"name": format!("s-{round}-{place}")});
                let service = json!({"metadata": metadata, "spec": {"ports": [{"port": 80}]}});
                match self.servers[place % 3].send("POST", SERVICES, &service).await {
                    Some(answer) if answer.code == 201 => self.services.borrow_mut().push(answer.body),
                    Some(answer) if answer.code != 503 => {
                        assert!(answer.body["message"].to_string().contains("is full"), "{answer:?}");
                        self.refused_services.update(|refused| refused + 1);
                    }
                    _ => {}
                }
            };
            join_all((0..15).map(create)).await;
            self.servers[round % 3].call("DELETE", SERVICES, &Value::Null).await;
            sleep(Duration::from_secs(3)).await;
        }
    }

    /// Begins the next rollout whenever one has ended.
    async fn roll_out(&self) {
        let labels = json!({"app": "daemon"});
        let spec = json!({
            "selector": {"matchLabels": labels},
            "minReadySeconds": MIN_READY_SECONDS,
            "updateStrategy": {"rollingUpdate": {"maxUnavailable": 1}},
            "template": {"metadata": {"labels": labels}, "spec": pod(&format!("exec {}", DAEMON.join(" ")), "Always")},
        });
        self.servers[0].create(DAEMON_SETS, &json!({"metadata": {"name": "daemon"}, "spec": spec})).await;
        for server in self.servers.iter().cycle() {
            let turn = async {
                let set = rolled_out(server).await.filter(|_| self.is_rolling.get())?;
                let template = json!({"metadata": {"annotations": {"after": revision(&set).to_string()}}});
                let metadata = json!({"resourceVersion": set["metadata"]["resourceVersion"]});
                let patch = json!({"metadata": metadata, "spec": {"template": template}});
                server.call("PATCH", &format!("{DAEMON_SETS}/daemon"), &patch).await
            };
            let _ = timeout(Duration::from_secs(2), turn).await;
            sleep(PACE).await;
        }
    }

    /// Follows a collection from `after` up to the object [`LAST`], at `home` whenever that server works.
    pub async fn watch(&self, path: &str, home: usize, mut after: u64) -> Vec<Event> {
        let (mut events, mut previous) = (Vec::new(), home);
        for host in [0, 1, 0, 2].map(|step| (home + step) % 3).into_iter().cycle() {
            let request = http::Request::get(format!("{path}?watch=true&resourceVersion={after}")).body(Vec::new());
            let opened = timeout(SILENCE / 3, self.servers[host].0.request_stream(request.unwrap())).await;
            let (mut lines, since) = match opened {
                Ok(Ok(stream)) => (Box::pin(stream.lines()), Instant::now()),
                Ok(Err(kube::Error::Api(status))) if status.code != 503 => {
                    panic!("server {host} answers {} to a watch of {path} after {after}: {status:?}", status.code)
                }
                _ => {
                    sleep(PACE).await;
                    continue;
                }
            };
            self.moves.update(|moves| moves + u32::from(std::mem::replace(&mut previous, host) != host));
            while (host == home || since.elapsed() < SILENCE)
                && let Ok(Some(Ok(line))) = timeout(SILENCE, lines.next()).await
            {
                let event: Event = serde_json::from_str(&line).unwrap();
                if event.kind == "ERROR" {
                    let code = &event.object["code"];
                    assert!(code == 503, "server {host} ends a watch of {path} after {after} with {code}: {line}");
                    break;
                } else if name(&event.object) == LAST {
                    return events;
                }
                after = revision(&event.object);
                events.push(event);
            }
        }
        unreachable!("the servers are tried for ever")
    }
}

/// The DaemonSet, if its newest pods are available on all hosts.
pub async fn rolled_out(server: &Peer) -> Option<Value> {
    let set = server.get(&format!("{DAEMON_SETS}/daemon")).await?;
    let status = &set["status"];
    let is_seen = status["observedGeneration"] == set["metadata"]["generation"];
    (is_seen && status["updatedNumberScheduled"] == 3 && status["numberAvailable"] == 3).then_some(set)
}

pub fn pod(script: &str, restart_policy: &str) -> Value {
    let main = json!({"name": "main", "image": "host", "command": ["/bin/sh", "-c", script]});
    json!({"runtimeClassName": "host", "restartPolicy": restart_policy, "containers": [main]})
}

/// Each of its pods leaves a line in a file, and fails.
pub fn failing_job(name: &str, backoff_limit: usize) -> Value {
    let template = json!({"spec": pod(&format!("echo >> {FOLDER}/{name}; exit 1"), "Never")});
    json!({"metadata": {"name": name}, "spec": {"backoffLimit": backoff_limit, "template": template}})
}

/// Waits for such a Job to give up, and tells how often its program ran.
pub async fn runs_of(server: &Peer, job: &str) -> usize {
    let reason = async || Some(condition(&server.get(&format!("{JOBS}/{job}")).await?, "Failed")?["reason"].clone());
    assert_eq!(eventually(&format!("{job} fails"), reason).await, "BackoffLimitExceeded");
    std::fs::read_to_string(format!("{FOLDER}/{job}")).unwrap().lines().count()
}
