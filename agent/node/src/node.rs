//! The node as a whole: what it is made of, and its tasks.

use std::{collections::BTreeMap, convert::Infallible, io, net::IpAddr, sync::Arc, time::Duration};

use coracle_client::{
    Client, Query, Recorder, Transport,
    cache::{Cache, Source},
};
use coracle_clock::{Clock, Instant, Random, Watched};
use coracle_model::pod::PodExt;
use coracle_net::{ClusterMap, Network, Subnet};
use coracle_runtime::{Runtime, image::Images};
use coracle_vitals::Pulses;
use k8s_openapi::api::core::v1::{self as core, Pod};
use tokio::{sync::watch, time::timeout};

use crate::{
    Facts, Machine, claims, cluster, collector,
    endpoint::Endpoint,
    feed::Shelf,
    lease,
    pod::{self, Report},
    pressure::{self, Pressure},
    record, registration,
    reports::Reports,
    supervisor::Supervisor,
};

/// No pod gets longer than this to stop when the machine goes down.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(30);
const KILLING: Duration = Duration::from_secs(5);
/// How long a shutdown waits for the server to hear that the pods have stopped.
const LAST_REPORT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Options {
    pub name: String,
    pub client: Client,
    pub clock: Clock,
    pub random: Random,
    /// The node signs its Events itself.
    pub recorder: Recorder,
    pub oci: Arc<dyn Runtime>,
    /// For the RuntimeClass `host`.
    pub host: Arc<dyn Runtime>,
    pub images: Arc<dyn Images>,
    pub network: Arc<dyn Network>,
    pub machine: Arc<dyn Machine>,
    /// More labels, set when the Node is created.
    pub labels: BTreeMap<String, String>,
    /// Reported as `kubeletVersion`.
    pub version: String,
    pub pulses: Pulses,
}

/// Why the node cannot start. Once it has, it outlasts every failure.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the node cannot start: {0}")]
    Machine(#[from] io::Error),
    #[error("the node cannot tell which containers exist: {0}")]
    Runtime(#[from] coracle_runtime::Error),
}

pub struct Node {
    options: Arc<Options>,
    reports: Reports,
    is_retired: watch::Sender<bool>,
    cluster: Arc<Watched<Option<Arc<ClusterMap>>>>,
    relinked: Arc<Watched<()>>,
    halt_by: Arc<Watched<Option<Instant>>>,
    /// Whether every stored pod has its worker.
    has_recovered: watch::Sender<bool>,
}

/// What the tasks of one run share.
pub(crate) struct Context {
    pub options: Arc<Options>,
    pub facts: Facts,
    pub place: Watched<Place>,
    /// None until the node's record or the server has told, and the machine has been set up by it.
    pub cluster: Arc<Watched<Option<Arc<ClusterMap>>>>,
    /// Changes when the server answers again after it had not.
    pub relinked: Arc<Watched<()>>,
    /// Changes whenever the heartbeat wakes, for what shares its timer.
    pub heartbeats: Watched<()>,
    pub shelf: Shelf,
    /// Set once the machine is going down: when the last grace period ends.
    pub halt_by: Arc<Watched<Option<Instant>>>,
    pub pressure: Watched<Pressure>,
    /// The pods that must go to relieve a pressure, by UID, each with its message. Whoever adds one removes it.
    pub evictions: Watched<BTreeMap<String, String>>,
}

/// Where the node is on the network.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub address: IpAddr,
    pub pod_subnet: Option<Subnet>,
}

impl Node {
    pub fn new(mut options: Options) -> Self {
        options.recorder = options.recorder.signed("kubelet", Some(&options.name));
        let (reports, cluster, relinked, halt_by, has_recovered) = Default::default();
        Self {
            options: Arc::new(options),
            reports,
            is_retired: watch::Sender::new(false),
            cluster,
            relinked,
            halt_by,
            has_recovered,
        }
    }

    /// Runs until it is dropped, which leaves the containers running, as a crash would.
    pub async fn run(&self) -> Result<(), Error> {
        let options = &self.options;
        let place = Watched::new(Place { address: options.machine.address(), pod_subnet: None });
        let (facts, relinked, shelf) = (options.machine.facts().await?, self.relinked.clone(), Shelf::default());
        let ((heartbeats, pressure, evictions), halt_by) = (Default::default(), self.halt_by.clone());
        let context = Arc::new(Context {
            options: options.clone(),
            facts,
            place,
            cluster: self.cluster.clone(),
            relinked,
            heartbeats,
            shelf,
            halt_by,
            pressure,
            evictions,
        });
        let cache = Cache::new(vec![
            Source::matching::<Pod>(Query::with_fields(format!("spec.nodeName={}", options.name))),
            Source::matching::<core::Node>(Query::with_fields(format!("metadata.name={}", options.name))),
        ]);
        let own_node = watch::Sender::new(None);
        let (services, mut records) = (Cache::new(cluster::sources()), options.machine.records().await?);
        let network = cluster::Keeper::recover(&context, records.remove(record::NODE)).await;
        let supervisor = Supervisor::recover(context.clone(), records, self.reports.clone()).await?;
        self.has_recovered.send_replace(true);
        let with_server = async {
            let mut is_retired = self.is_retired.subscribe();
            loop {
                tokio::select! {
                    biased;
                    _ = is_retired.wait_for(|is_retired| *is_retired) => {}
                    never = registration::run(&context, &own_node) => match never {},
                    never = context.follow(&cache) => match never {},
                    never = context.follow(&services) => match never {},
                    never = claims::run(&context) => match never {},
                    never = lease::run(&context, &own_node) => match never {},
                }
                cache.clear();
                own_node.send_replace(None);
                let _ = is_retired.wait_for(|is_retired| !*is_retired).await;
            }
        };
        let (_, never, ..): (Infallible, _, _, _, _) = tokio::join!(
            biased;
            with_server,
            supervisor.run(&cache, &own_node),
            network.run(&services, &own_node),
            pressure::run(&context, &self.reports),
            collector::run(&context, &self.reports),
        );
        match never {}
    }

    /// Stops every pod gracefully because the machine is going down, and returns once they have stopped. Nothing starts
    /// again until the node does.
    pub async fn shut_down(&self) {
        self.halt_by.send_modify(|deadline| *deadline = deadline.or(Some(Instant::now() + SHUTDOWN_GRACE)));
        let _ = self.has_recovered.subscribe().wait_for(|has_recovered| *has_recovered).await;
        let until = async |holds: fn(&Report) -> bool| {
            let reports: Vec<_> = self.reports.lock().values().cloned().collect();
            for mut report in reports {
                let _ = report.wait_for(|report| holds(report)).await;
            }
        };
        let _ = timeout(SHUTDOWN_GRACE + KILLING, until(|report| report.is_halted)).await;
        // The first process of a shared PID namespace heeds no SIGTERM, and the init system would wait long for it.
        for id in self.options.oci.sandboxes().await.unwrap_or_default() {
            let _ = self.options.network.detach(&id).await;
            let _ = self.options.oci.remove_sandbox(&id).await;
        }
        let _ = timeout(LAST_REPORT, until(|report| !report.is_listed || !report.pod.is_ready())).await;
    }

    /// For a node that the server has revoked: it stops talking to the server, and removes its pods as if they had
    /// been deleted, since the cluster runs them elsewhere now.
    pub fn retire(&self) {
        self.is_retired.send_replace(true);
    }

    /// Undoes [`Node::retire`], for a node that the server knows again.
    pub fn reinstate(&self) {
        self.is_retired.send_replace(false);
    }

    /// The connection to the server is new: whatever waits to try again does so now.
    pub fn relink(&self) {
        self.relinked.send_modify(|()| {});
    }

    /// The cluster's Services and nodes, as the node last heard of them.
    pub fn cluster(&self) -> &Watched<Option<Arc<ClusterMap>>> {
        &self.cluster
    }

    /// Serves the API server the logs, commands and ports of the node's pods.
    pub fn endpoint(&self) -> Arc<dyn Transport> {
        Arc::new(Endpoint::new(self.options.clone(), self.reports.clone(), self.has_recovered.subscribe()))
    }
}

impl Context {
    /// Lists afresh when the link returns: the watches may be dead without knowing it, or a minute from their next try.
    pub async fn follow(&self, cache: &Cache) -> Infallible {
        let mut relinks = self.relinked.subscribe();
        loop {
            tokio::select! {
                biased;
                () = relinks.changed() => {}
                () = cache.run(&self.options.client, &self.options.random) => {}
            }
        }
    }
}

impl Options {
    pub(crate) fn runtime_of(&self, pod: &Pod) -> &Arc<dyn Runtime> {
        if pod::is_host_class(pod) { &self.host } else { &self.oci }
    }
}
