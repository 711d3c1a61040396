//! `coracle why` and `coracle status`: the state of an object or of the cluster, in plain words.
//!
//! `gather` reads the API into a snapshot. Each kind has a module that explains its objects from that alone, with no
//! I/O and no clock. Nothing here writes.

mod cronjob;
mod daemonset;
mod explanation;
mod gather;
mod history;
mod job;
mod manifests;
mod node;
mod overview;
mod pod;
mod replicated;
mod snapshot;
mod subject;
#[cfg(test)]
mod tests;
mod text;
mod workload;

use coracle_client::{Client, Query};
use coracle_clock::Timestamp;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::{CronJob, Job},
    core::v1::{Node, Pod},
};

use self::subject::Topic;
pub use self::{explanation::Explanation, overview::Overview, subject::Subject};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot explain \"{text}\": {problem}; write KIND/NAME, where KIND is one of {kinds}")]
    Subject { text: String, problem: &'static str, kinds: String },
    #[error("{0}")]
    NotFound(String),
    #[error("cannot read from the cluster: {}", text::clean(&.0.to_string()))]
    Read(coracle_client::Error),
}

impl From<coracle_client::Error> for Error {
    fn from(error: coracle_client::Error) -> Self {
        Self::Read(error)
    }
}

/// Explains one object. `now` is used unless the server states another date.
pub async fn why(client: &Client, subject: &Subject, namespace: &str, now: Timestamp) -> Result<Explanation, Error> {
    let mut explanation = match subject.topic {
        Topic::Pod => {
            let pod: Pod = gather::object(client, subject, namespace).await?;
            let itself = Query { fields: format!("metadata.name={}", subject.name), ..Query::in_namespace(namespace) };
            pod::explain(&pod, &gather::snapshot(client, &itself, namespace, now).await?)
        }
        Topic::Job => {
            let job: Job = gather::object(client, subject, namespace).await?;
            let pods = gather::selected(&job, job.spec.as_ref().and_then(|spec| spec.selector.as_ref()));
            let mut snapshot = gather::snapshot(client, &pods, namespace, now).await?;
            gather::history(client, &mut snapshot, std::slice::from_ref(&job), namespace).await;
            job::explain(&job, &snapshot)
        }
        Topic::DaemonSet => {
            let set: DaemonSet = gather::object(client, subject, namespace).await?;
            let pods = gather::selected(&set, set.spec.as_ref().map(|spec| &spec.selector));
            daemonset::explain(&set, &gather::snapshot(client, &pods, namespace, now).await?)
        }
        Topic::Deployment => {
            let deployment: Deployment = gather::object(client, subject, namespace).await?;
            let own = gather::selected(&deployment, deployment.spec.as_ref().map(|spec| &spec.selector));
            let sets = gather::list(client, &own).await?;
            replicated::deployment(&deployment, &sets, &gather::snapshot(client, &own, namespace, now).await?)
        }
        Topic::ReplicaSet => {
            let set: ReplicaSet = gather::object(client, subject, namespace).await?;
            let pods = gather::selected(&set, set.spec.as_ref().map(|spec| &spec.selector));
            replicated::replica_set(&set, &gather::snapshot(client, &pods, namespace, now).await?)
        }
        Topic::StatefulSet => {
            let set: StatefulSet = gather::object(client, subject, namespace).await?;
            let pods = gather::selected(&set, set.spec.as_ref().map(|spec| &spec.selector));
            replicated::stateful_set(&set, &gather::snapshot(client, &pods, namespace, now).await?)
        }
        Topic::CronJob => {
            let cron: CronJob = gather::object(client, subject, namespace).await?;
            let nearby = Query::in_namespace(namespace);
            let (jobs, mut snapshot) =
                tokio::try_join!(gather::list(client, &nearby), gather::snapshot(client, &nearby, namespace, now))?;
            gather::history(client, &mut snapshot, &jobs, namespace).await;
            cronjob::explain(&cron, &jobs, &snapshot)
        }
        Topic::Node => {
            let node: Node = gather::object(client, subject, "").await?;
            let pods = Query::with_fields(format!("spec.nodeName={}", subject.name));
            node::explain(&node, &gather::snapshot(client, &pods, "", now).await?)
        }
    };
    gather::output(client, &mut explanation).await;
    Ok(explanation)
}

/// Sums up all namespaces. It asks nothing of the nodes.
pub async fn status(client: &Client, now: Timestamp) -> Result<Overview, Error> {
    let all = Query::default();
    let (mut snapshot, daemon_sets, jobs, deployments, replica_sets, stateful_sets, cron_jobs, mut manifests) = tokio::try_join!(
        gather::snapshot(client, &all, "", now),
        gather::list(client, &all),
        gather::list::<Job>(client, &all),
        gather::list(client, &all),
        gather::list(client, &all),
        gather::list(client, &all),
        gather::list(client, &all),
        manifests::problems(client),
    )?;
    // A retired server leaves its records behind.
    manifests.retain(|problem| snapshot.nodes.contains_key(&problem.node));
    gather::history(client, &mut snapshot, &jobs, "").await;
    let workloads = overview::Workloads { daemon_sets, jobs, deployments, replica_sets, stateful_sets, cron_jobs };
    Ok(Overview::new(&snapshot, &workloads).with(manifests))
}
