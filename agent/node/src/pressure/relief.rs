//! Frees what the machine is short of, one pod at a time, and enforces `ephemeral-storage` limits.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use coracle_client::{Object, retry::Backoff};
use coracle_clock::Instant;
use coracle_runtime::{Room, Runtime};
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use tokio::time::timeout;

use super::{
    Resource,
    plan::{self, Holder},
};
use crate::{
    collector,
    machine::Level,
    node::Context,
    pod::{Report, spec},
    record::parse_container_id,
    reports::{Reports, snapshot},
};

/// How long a pod is waited for. One that was being deleted anyway keeps its grace period, however long.
const PATIENCE: Duration = Duration::from_secs(30);
/// Between attempts on a disk. Some file systems take seconds to count what was freed.
const DISK_RETRY: Backoff = Backoff::seconds(10, 60);
/// Just under the heartbeat's interval, so that none is skipped.
const LIMITS_INTERVAL: Duration = Duration::from_secs(9);
/// Folders that are slow to walk are left alone for this many times as long as that took.
const REST: u32 = 20;

pub struct Relief<'a> {
    context: &'a Context,
    reports: &'a Reports,
    /// The shortage that an Event has told of.
    announced: Option<Resource>,
    fruitless_attempts: u32,
    disk_at: Instant,
    limits_at: Instant,
}

impl<'a> Relief<'a> {
    pub fn new(context: &'a Context, reports: &'a Reports) -> Self {
        let now = Instant::now();
        Self { context, reports, announced: None, fruitless_attempts: 0, disk_at: now, limits_at: now }
    }

    /// Evicts at most one pod for the machine's sake.
    pub async fn step(&mut self) {
        let is_alive = |uid: &String| self.reports.lock().get(uid).is_some_and(|report| report.borrow().holds_room());
        self.context.evictions.send_if_modified(|all| all.extract_if(.., |uid, _| !is_alive(uid)).count() > 0);
        // A pod that broke its own limit goes first, as that may be all it takes.
        if Instant::now() >= self.limits_at {
            self.enforce_limits().await;
        }
        if *self.context.pressure.borrow() == Default::default() {
            (self.announced, self.fruitless_attempts, self.disk_at) = (None, 0, Instant::now());
            return;
        }
        for resource in Resource::ALL {
            if self.shortage(resource).is_some() && self.relieve(resource).await {
                return;
            }
        }
    }

    fn shortage(&self, resource: Resource) -> Option<Level> {
        Some(resource.level(&self.context.options.machine.levels())).filter(|level| resource.is_short(*level))
    }

    /// Returns whether a pod was evicted.
    async fn relieve(&mut self, resource: Resource) -> bool {
        if resource.is_on_disk() && Instant::now() < self.disk_at {
            return false;
        }
        if self.announced.is_none() {
            self.announce(resource);
        }
        if resource.is_on_disk() {
            collector::reclaim(self.context, self.reports).await;
        }
        let (began, pods) = (Instant::now(), self.candidates());
        let mut holders = Vec::new();
        for report in &pods {
            holders.push(self.measure(resource, report).await);
        }
        let took = began.elapsed();
        let has_discarded = resource.is_on_disk() && self.discard_logs(resource, &holders).await;
        let level = self.shortage(resource).filter(|_| !has_discarded);
        let choice = level.and_then(|level| Some((level, plan::victim(resource, level, &holders)?)));
        if let Some((level, victim)) = choice {
            self.evict(victim, plan::message(resource, level, victim)).await;
        }
        if resource.is_on_disk() {
            let is_fruitless = choice.is_none() && !has_discarded;
            self.fruitless_attempts = if is_fruitless { self.fruitless_attempts.saturating_add(1) } else { 0 };
            let pause = DISK_RETRY.after(self.fruitless_attempts.max(1)).max(took.saturating_mul(REST));
            self.disk_at = Instant::now() + pause;
        }
        choice.is_some()
    }

    fn announce(&mut self, resource: Resource) {
        self.announced = Some(resource);
        // Kubernetes, too, gives the name for the UID here, as the Node itself may be out of reach.
        let name = Some(self.context.options.name.clone());
        let node = Node { metadata: ObjectMeta { uid: name.clone(), name, ..Default::default() }, ..Node::default() };
        let message = format!("Attempting to reclaim {}", resource.name());
        self.context.options.recorder.warning(&node, "EvictionThresholdMet", message);
    }

    /// Deletes the logs of ended containers, largest first, unless not even the pods' files with them would be enough.
    /// Their writable layers went when they ended. Returns whether it deleted any.
    async fn discard_logs(&self, resource: Resource, holders: &[Holder<'_>]) -> bool {
        let Some(mut need) = self.shortage(resource).map(|level| plan::need(resource, level)) else { return false };
        let (options, mut dead) = (&self.context.options, Vec::new());
        for runtime in [&options.oci, &options.host] {
            for container in runtime.containers().await.unwrap_or_default().into_iter().filter(|it| it.exit.is_some()) {
                dead.push((amount(resource, runtime.log_room(&container.id).await), runtime, container.id));
            }
        }
        dead.retain(|(size, ..)| *size > 0);
        let sizes = dead.iter().map(|(size, ..)| *size).chain(holders.iter().map(Holder::total));
        if sizes.fold(0, u64::saturating_add) < need {
            return false;
        }
        dead.sort_by_key(|(size, ..)| Reverse(*size));
        for (size, runtime, id) in dead {
            match runtime.discard_log(&id).await {
                Ok(()) => tracing::info!("deleted the log of the ended container {id} to free space"),
                Err(error) => {
                    tracing::warn!("container {id} keeps its log: {error}");
                    continue;
                }
            }
            need = need.saturating_sub(size);
            if need == 0 {
                return true;
            }
        }
        false
    }

    async fn enforce_limits(&mut self) {
        let mut took = Duration::ZERO;
        for report in self.candidates().iter().filter(|report| plan::storage_limit(&report.pod).is_some()) {
            let began = Instant::now();
            let holder = self.measure(Resource::Disk, report).await;
            took += began.elapsed();
            if let Some(message) = plan::broken_limit(&holder) {
                self.evict(&holder, message).await;
            }
        }
        self.limits_at = Instant::now() + LIMITS_INTERVAL.max(took.saturating_mul(REST));
    }

    /// The unfinished pods that have not been told to go.
    fn candidates(&self) -> Vec<Arc<Report>> {
        let mut all = snapshot(self.reports);
        all.retain(|report| report.holds_room() && !self.context.evictions.borrow().contains_key(report.pod.uid()));
        all
    }

    /// What cannot be measured, such as a container that has just ended, counts as nothing.
    async fn measure<'r>(&self, resource: Resource, report: &'r Report) -> Holder<'r> {
        let (machine, pod) = (&self.context.options.machine, &*report.pod);
        let mut holder = Holder { pod, containers: Vec::new(), volumes: 0 };
        for id in &report.running {
            let used = self.measure_container(resource, &**self.context.options.runtime_of(pod), id).await;
            holder.containers.extend(parse_container_id(id).map(|(_, name, _)| (name, used)));
        }
        for volume in spec(pod).volumes.iter().flatten().filter(|_| resource.is_on_disk()) {
            if volume.empty_dir.as_ref().is_some_and(|dir| dir.medium.as_deref() != Some("Memory")) {
                let room = machine.room_taken(&machine.volume_path(pod.uid(), &volume.name)).await;
                holder.volumes = holder.volumes.saturating_add(amount(resource, room.unwrap_or_default()));
            }
        }
        holder
    }

    async fn measure_container(&self, resource: Resource, runtime: &dyn Runtime, id: &str) -> u64 {
        match resource {
            Resource::Memory => runtime.usage(id).await.map_or(0, |usage| usage.memory_bytes),
            Resource::Processes => runtime.threads(id).await,
            Resource::Disk | Resource::Inodes => {
                let room = self.context.options.machine.room_taken(&runtime.folder(id)).await;
                amount(resource, room.unwrap_or_default())
            }
        }
    }

    /// Returns once the pod's containers and files are gone, or patience has run out.
    async fn evict(&self, victim: &Holder<'_>, message: String) {
        let uid = victim.pod.uid();
        let Some(mut report) = self.reports.lock().get(uid).cloned() else { return };
        tracing::warn!("Pod {}: evicting it: {}", victim.pod.key(), message.trim_end());
        self.context.evictions.send_modify(|all| drop(all.insert(uid.to_owned(), message)));
        let _ = timeout(PATIENCE, report.wait_for(|report| !report.holds_room())).await;
    }
}

fn amount(resource: Resource, room: Room) -> u64 {
    if resource == Resource::Inodes { room.inodes } else { room.bytes }
}
