//! Gives each pod a worker: at once for those in the node's records, and after admission for those the server sends.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use coracle_client::{Object, ObjectKey, cache::Cache};
use coracle_clock::Instant;
use coracle_model::pod::PodExt;
use coracle_runtime::Container;
use k8s_openapi::api::core::v1::{Node, Pod};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::timeout,
};

use crate::{
    Error, admission,
    node::Context,
    orphans,
    pod::{self, Origin, Wanted, sleep_until_some},
    record::{self, PodRecord, Verdict},
    registration,
    reports::Reports,
};

/// How long a second look at the Node may take, and how soon it is tried again.
const SECOND_LOOK: Duration = Duration::from_secs(5);

pub struct Supervisor {
    context: Arc<Context>,
    reports: Reports,
    /// All of these are by UID.
    workers: BTreeMap<String, watch::Sender<Wanted>>,
    waiting: BTreeMap<String, Arc<Pod>>,
    /// What was found at the start and has no usable record.
    unclaimed: BTreeMap<String, Vec<Container>>,
    damaged: BTreeSet<String>,
    /// A worker's task ends with its pod's UID.
    tasks: JoinSet<Option<String>>,
}

/// What the cache has reported since the supervisor last looked. None is a deletion.
#[derive(Default)]
struct Inbox {
    pods: Mutex<BTreeMap<String, Option<Arc<Pod>>>>,
    bell: Notify,
}

impl Supervisor {
    /// Starts a worker for every stored pod. It needs no server.
    pub async fn recover(
        context: Arc<Context>,
        records: BTreeMap<String, Vec<u8>>,
        reports: Reports,
    ) -> Result<Self, Error> {
        let options = context.options.clone();
        let mut unclaimed = BTreeMap::<_, Vec<_>>::new();
        for container in options.oci.containers().await?.into_iter().chain(options.host.containers().await?) {
            if let Some((uid, ..)) = record::parse_container_id(&container.id) {
                unclaimed.entry(uid.to_owned()).or_default().push(container);
            }
        }
        reports.lock().clear();
        let (workers, waiting, damaged, tasks) = Default::default();
        let mut this = Self { context, reports, workers, waiting, unclaimed, damaged, tasks };
        let mut readable = Vec::new();
        for (uid, bytes) in records.into_iter().filter(|(uid, _)| record::is_uid(uid)) {
            let belongs = |stored: PodRecord| {
                if stored.pod.uid() == uid { Ok(stored) } else { Err("it is another pod's".into()) }
            };
            match record::decode(&bytes).and_then(belongs) {
                Ok(stored) => {
                    this.reserve_address(&stored).await;
                    readable.push(stored);
                }
                Err(why) => {
                    tracing::warn!(
                        "the record of the pod with UID {uid} cannot be read, so it waits for the server: {why}"
                    );
                    this.damaged.insert(uid);
                }
            }
        }
        // Only now, or a pod that has no address yet could take that of a later one.
        readable.into_iter().for_each(|stored| this.spawn(stored, Origin::Stored));
        Ok(this)
    }

    /// With the server away, every node's Services lead to the address that the pod had before the machine booted.
    async fn reserve_address(&self, record: &PodRecord) {
        if let Some(address) = record.address.as_ref().filter(|_| !record.finished).and_then(|it| it.parse().ok()) {
            self.context.options.network.reserve(record.pod.uid(), address).await;
        }
    }

    pub async fn run(mut self, cache: &Cache, own_node: &watch::Sender<Option<Arc<Node>>>) -> Infallible {
        let inbox = subscribe(cache, own_node.clone());
        let (mut nodes, mut is_listed, mut retry_at) = (own_node.subscribe(), false, None);
        let mut maps = self.context.cluster.subscribe();
        loop {
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => match ended {
                    Ok(uid) => uid.into_iter().for_each(|uid| self.retire(uid)),
                    Err(failure) => pod::pass_on_panic(failure),
                },
                () = cache.filled(), if !is_listed => {
                    is_listed = true;
                    self.drop_unlisted(cache);
                }
                () = inbox.bell.notified() => {}
                _ = nodes.changed() => {}
                () = maps.changed(), if !self.waiting.is_empty() => {}
                () = sleep_until_some(retry_at) => {}
            }
            let _step = self.context.options.pulses.begin("node");
            for (uid, pod) in std::mem::take(&mut *inbox.pods.lock()) {
                self.deliver(uid, pod);
            }
            // A Node that has only just joined has no status, and so would seem to have no room.
            let is_described =
                |node: &Arc<Node>| node.status.as_ref().is_some_and(|status| status.allocatable.is_some());
            let node = nodes.borrow_and_update().clone().filter(is_described);
            // A container that started before its DNS and its Services' variables would go without them for its whole run.
            retry_at = match node.filter(|_| self.context.cluster.borrow().is_some()) {
                Some(node) => Box::pin(self.admit_waiting(node)).await,
                None => None,
            };
        }
    }

    fn retire(&mut self, uid: String) {
        self.reports.lock().remove(&uid);
        // A server that is restored from a backup can bring back a pod while it is being removed.
        if let Some(Wanted::Listed(pod)) = self.workers.remove(&uid).map(|worker| worker.borrow().clone()) {
            self.waiting.insert(uid, pod);
        }
    }

    fn deliver(&mut self, uid: String, pod: Option<Arc<Pod>>) {
        match (self.workers.get(&uid), pod) {
            (Some(worker), pod) => drop(worker.send_replace(pod.map_or(Wanted::Gone, Wanted::Listed))),
            (None, Some(pod)) if record::is_uid(&uid) => drop(self.waiting.insert(uid, pod)),
            (None, Some(pod)) => tracing::warn!("Pod {}: its UID cannot name a file, so it will not run", pod.key()),
            (None, None) => {
                // It may have left something behind in an earlier run of the node.
                if self.waiting.remove(&uid).is_some() {
                    let context = self.context.clone();
                    self.tasks.spawn(async move {
                        orphans::remove(&context, std::slice::from_ref(&uid), &|found| found == uid).await;
                        None
                    });
                }
            }
        }
    }

    /// Only now that the server has listed the node's pods does the absence of one mean anything.
    fn drop_unlisted(&mut self, cache: &Cache) {
        let listed: BTreeSet<_> = cache.view().all::<Pod>().map(|pod| pod.uid().to_owned()).collect();
        for (_, worker) in self.workers.iter().filter(|(uid, _)| !listed.contains(*uid)) {
            worker.send_replace(Wanted::Gone);
        }
        self.unclaimed.retain(|uid, _| listed.contains(uid));
        let (context, cache, reports) = (self.context.clone(), cache.clone(), self.reports.clone());
        let is_orphan = move |uid: &str| {
            let has_worker = reports.lock().contains_key(uid);
            !has_worker && cache.view().all::<Pod>().all(|pod| pod.uid() != uid)
        };
        let damaged: Vec<_> = self.damaged.iter().cloned().collect();
        self.tasks.spawn(async move {
            orphans::remove(&context, &damaged, &is_orphan).await;
            None
        });
    }

    /// Returns when to try again, if some pods could not be judged.
    async fn admit_waiting(&mut self, mut node: Arc<Node>) -> Option<Instant> {
        let mut pods: Vec<_> = self.waiting.values().cloned().collect();
        pods.sort_by_key(|pod| (!self.has_past(pod), pod.created_at(), pod.revision()));
        let mut is_fresh = false;
        for pod in pods {
            if !is_fresh && self.refusal(&pod, &node).is_some() {
                // The scheduler may have seen a label or a resource that has not reached this node yet.
                let key = ObjectKey::cluster(node.name());
                match timeout(SECOND_LOOK, self.context.options.client.get::<Node>(&key)).await {
                    Ok(Ok(Some(live))) => (node, is_fresh) = (Arc::new(live), true),
                    _ => return Some(Instant::now() + SECOND_LOOK),
                }
            }
            let (uid, now) = (pod.uid(), self.context.options.clock.now());
            let mut record = PodRecord::new(pod.clone(), &self.context.facts.session, now);
            record.verdict = self.refusal(&pod, &node);
            if let Some(Verdict { reason: Some(reason), message: Some(message), .. }) = &record.verdict {
                self.context.options.recorder.warning(&*pod, admission::event_reason(reason), message);
            }
            let is_found = self.has_past(&pod);
            if is_found {
                let containers = self.unclaimed.get(uid).map_or(&[][..], Vec::as_slice);
                pod::salvage(&mut record, containers, self.damaged.remove(uid), now);
                self.reserve_address(&record).await;
            }
            self.waiting.remove(uid);
            self.spawn(record, if is_found { Origin::Salvaged } else { Origin::New });
            self.deliver(uid.to_owned(), Some(pod));
        }
        None
    }

    /// Whether this node has accepted the pod before.
    fn has_past(&self, pod: &Pod) -> bool {
        let was_started = pod.status.as_ref().is_some_and(|status| status.start_time.is_some());
        was_started || self.unclaimed.contains_key(pod.uid()) || self.damaged.contains(pod.uid())
    }

    fn refusal(&self, pod: &Pod, node: &Node) -> Option<Verdict> {
        if self.has_past(pod) || pod.is_terminating() || pod.is_finished() {
            return None;
        }
        let holds_room =
            |uid: &String| self.workers.get(uid).is_some_and(|worker| !matches!(*worker.borrow(), Wanted::Gone));
        let reports = self.reports.lock();
        let others = reports.iter().filter(|(uid, _)| holds_room(uid)).map(|(_, report)| report.borrow().clone());
        let others: Vec<_> = others.filter(|report| report.holds_room()).collect();
        admission::refusal(
            pod::spec(pod),
            node,
            &others.iter().map(|report| pod::spec(&report.pod)).collect::<Vec<_>>(),
        )
        .or_else(|| admission::apparmor_refusal(pod::spec(pod), self.context.facts.has_apparmor))
        .or_else(|| admission::pressure_refusal(pod, *self.context.pressure.borrow()))
    }

    fn spawn(&mut self, record: PodRecord, origin: Origin) {
        let uid = record.pod.uid().to_owned();
        let (worker, wanted) = watch::channel(Wanted::Stored);
        let found = self.unclaimed.remove(&uid).unwrap_or_default();
        let (report, work) = pod::work(self.context.clone(), record, origin, &found, wanted);
        self.workers.insert(uid.clone(), worker);
        self.reports.lock().insert(uid.clone(), report);
        self.tasks.spawn(async move {
            work.await;
            Some(uid)
        });
    }
}

fn subscribe(cache: &Cache, own_node: watch::Sender<Option<Arc<Node>>>) -> Arc<Inbox> {
    let inbox = Arc::new(Inbox::default());
    let shared = inbox.clone();
    cache.subscribe(move |change, _| {
        if let Some((change, pod)) = change.of::<Pod>().zip(change.latest()) {
            shared.pods.lock().insert(pod.uid().to_owned(), change.new);
            shared.bell.notify_one();
        }
        match change.of::<Node>().map(|change| change.new) {
            Some(Some(node)) => drop(registration::offer(&own_node, node)),
            Some(None) => drop(own_node.send_replace(None)),
            None => {}
        }
    });
    inbox
}
