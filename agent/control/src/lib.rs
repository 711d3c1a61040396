//! The scheduler and the controllers: pure planners, and one loop that runs them.
//!
//! Everything here reads one shared cache and writes through the API client. It knows nothing of SQLite, HTTP or Linux.

mod aggregation;
mod as_seen;
mod config_map;
pub mod cronjob;
pub mod daemonset;
mod definition;
mod deployment;
mod disruption;
pub mod driver;
mod endpoints;
mod event_expiry;
mod garbage;
pub mod job;
#[cfg(test)]
mod lifecycle_tests;
mod namespace;
mod node;
mod peers;
mod pod_gc;
mod pod_status;
mod protection;
mod replicaset;
mod root_ca;
pub mod scheduler;
mod service_account;
mod statefulset;
mod taint_eviction;
#[cfg(test)]
pub mod testing;
mod token_secret;
mod vigil;
pub mod volume;
mod workload;

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc};

use bytes::Bytes;
use coracle_client::{Object, cache::Source};
use coracle_model::kinds::{CONFIG_MAP, EVENT, KINDS, LEASE, NODE_LEASE_NAMESPACE, SECRET};
use k8s_openapi::api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core, policy, scheduling};
use tokio::{sync::watch, task::JoinSet};

use self::driver::{Context, Controller};

pub struct Settings {
    /// The network of which each node gets a /24: an address and the length of its prefix.
    pub pod_cidr: (Ipv4Addr, u8),
    pub service_cidr: (Ipv4Addr, u8),
    /// The port on which every server listens.
    pub api_port: u16,
    /// The encoded [`Card`](coracle_model::servers::Card) of each living server, by its node. Empty until that is known.
    pub servers: watch::Receiver<BTreeMap<String, Bytes>>,
    /// The certificate that pods are to trust the server by, in PEM form.
    pub authority: String,
}

/// The default networks, and no known server.
impl Default for Settings {
    fn default() -> Self {
        let (pod_cidr, service_cidr) = ((Ipv4Addr::new(10, 42, 0, 0), 16), (Ipv4Addr::new(10, 43, 0, 0), 16));
        let servers = watch::channel(BTreeMap::new()).1;
        Self { pod_cidr, service_cidr, api_port: 6443, servers, authority: String::new() }
    }
}

/// Runs the scheduler and every controller until the future is dropped. The caller runs the cache, which follows
/// [`sources`], and the delivery of Events.
pub async fn run(context: Context, settings: Settings) {
    run_with(scheduler::Scheduler::new(context.clone()), context, settings).await;
}

/// As [`run`], for a caller that keeps a handle to the scheduler.
pub async fn run_with(scheduler: scheduler::Scheduler, context: Context, settings: Settings) {
    let mut controllers: Vec<Arc<dyn Controller>> = vec![
        Arc::new(job::JobController::default()),
        Arc::new(cronjob::CronJobController::default()),
        Arc::new(daemonset::DaemonSetController::default()),
        Arc::new(garbage::GarbageCollector::default()),
        Arc::new(definition::DefinitionController),
        Arc::new(namespace::NamespaceController),
        Arc::new(service_account::ServiceAccountController),
        Arc::new(token_secret::TokenSecretController { certificate: settings.authority.clone() }),
        Arc::new(root_ca::RootCaPublisher { certificate: settings.authority.clone() }),
        Arc::new(aggregation::Aggregator),
        Arc::new(protection::ClaimProtection),
        Arc::new(protection::VolumeProtection),
        Arc::new(node::NodeController::new(settings.pod_cidr)),
        Arc::new(node::NodeMonitor::default()),
        Arc::new(node::NodeTainter::default()),
        Arc::new(taint_eviction::TaintEviction::default()),
        Arc::new(pod_gc::PodCollector::default()),
        Arc::new(disruption::BudgetController::default()),
        Arc::new(disruption::StaleDisruptions::default()),
        Arc::new(deployment::DeploymentController::default()),
        Arc::new(replicaset::ReplicaSetController::default()),
        Arc::new(statefulset::StatefulSetController::default()),
        Arc::new(volume::Binder::default()),
    ];
    controllers.extend(endpoints::controllers(&settings));
    controllers.push(Arc::new(peers::NetworkPublisher { pods: settings.pod_cidr, services: settings.service_cidr }));
    let mut tasks = JoinSet::new();
    for controller in controllers {
        tasks.spawn(driver::drive(controller, context.clone()));
    }
    tasks.spawn(event_expiry::run(context.client, context.clock, event_expiry::MAX_EVENTS));
    tasks.spawn(async move { scheduler.run().await });
    tasks.join_all().await;
}

/// What the cache must follow. Of the kinds that only garbage collection and namespace deletion care about, it keeps
/// the metadata of the objects that have owners or are being deleted.
pub fn sources() -> Vec<Source> {
    let mut sources = vec![
        Source::all::<core::Pod>(),
        Source::all::<core::Node>(),
        Source::all::<core::Namespace>(),
        Source::all::<core::ServiceAccount>(),
        Source::all::<batch::Job>(),
        Source::all::<batch::CronJob>(),
        Source::all::<apps::Deployment>(),
        Source::all::<apps::ReplicaSet>(),
        Source::all::<apps::StatefulSet>(),
        Source::all::<core::Service>(),
        Source::all::<core::Endpoints>(),
        Source::all::<k8s_openapi::api::discovery::v1::EndpointSlice>(),
        Source::all::<core::PersistentVolume>(),
        Source::all::<core::PersistentVolumeClaim>(),
        Source::all::<k8s_openapi::api::storage::v1::StorageClass>(),
        Source::all::<apps::DaemonSet>(),
        Source::all::<apps::ControllerRevision>(),
        Source::all::<scheduling::v1::PriorityClass>(),
        Source::all::<policy::v1::PodDisruptionBudget>(),
        aggregation::Aggregator::source(),
        Source::custom_kinds(may_be_garbage),
        Source::sparse(&SECRET, |secret| {
            secret.annotation(token_secret::ACCOUNT_NAME).is_some() || may_be_garbage(secret)
        }),
        Source::sparse(&CONFIG_MAP, |map| {
            [root_ca::NAME, coracle_model::network::NETWORK_MAP].contains(&map.name()) || may_be_garbage(map)
        }),
        // That a node's Lease has changed is all that a heartbeat says, and its metadata shows that.
        Source::sparse(&LEASE, |lease| lease.namespace() == NODE_LEASE_NAMESPACE || may_be_garbage(lease)),
    ];
    for &kind in KINDS {
        if *kind != EVENT && sources.iter().all(|source| source.kind() != kind) {
            sources.push(Source::sparse(kind, may_be_garbage));
        }
    }
    sources
}

fn may_be_garbage(object: &dyn Object) -> bool {
    !object.owners().is_empty() || object.is_deleting()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::testing::{Cluster, node, pod};

    #[tokio::test(start_paused = true)]
    async fn the_controllers_run_together_fall_silent_and_end_together() {
        let mut cluster = Cluster::start().await;
        let running =
            cluster.spawn(run(cluster.context.clone(), Settings { authority: "pem".into(), ..Settings::default() }));
        cluster.create(node("n").build()).await;
        cluster.create::<core::Namespace>(serde_json::from_value(json!({"metadata": {"name": "a"}})).unwrap()).await;
        cluster.create(pod("p").metadata("namespace", "a").spec("terminationGracePeriodSeconds", 0).build()).await;
        cluster.run_for(Duration::from_secs(1)).await;
        assert_eq!(cluster.get::<core::Pod>("a/p").await.spec.unwrap().node_name.as_deref(), Some("n"));
        cluster.delete::<core::Namespace>("a").await;
        cluster.run_for(Duration::from_secs(1)).await;
        assert!(cluster.find::<core::Namespace>("a").await.is_none());
        // The node sends no heartbeat, and is given up on.
        cluster.run_for(Duration::from_secs(60)).await;
        // Its Events expire.
        cluster.run_for(Duration::from_secs(3700)).await;
        assert!(cluster.list::<core::Event>().await.is_empty());

        cluster.faults.forget_calls();
        cluster.run_for(Duration::from_secs(3600)).await;
        running.abort();
        cluster.settle().await;
        cluster.delete::<core::ServiceAccount>("default").await;
        cluster.settle().await;
        assert_eq!(cluster.faults.writes().len(), 0);
    }
}
