//! A DaemonSet seen node by node: whether each node suits it, and the state of its pods there.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coracle_client::Object;
use coracle_clock::Timestamp;
use coracle_model::{annotations::OfflineNodes, placement, pod::PodExt};
use k8s_openapi::api::core::v1::{Node, Pod, PodSpec, Toleration};

use super::pin;
pub(super) use crate::workload::Readiness;
use crate::{node::health, workload::Stopwatch};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    /// The node should have a pod.
    Run,
    /// It may keep a pod but gets no new one, as when it is offline.
    Keep,
    /// It must have none.
    Leave,
    /// Pods name it, but it does not exist.
    Missing,
}

/// Whether a node is in touch, and if not, what a rollout makes of that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Link {
    Online,
    /// Offline, and judged by its pods like any other node.
    Offline,
    /// Offline since before its update, and left as it is until it returns.
    Skipped,
    /// Offline since its update, which may be the cause. It is not skipped although others are.
    Dropped,
}

pub(super) struct Site<'a> {
    pub(super) node: &'a str,
    pub(super) fit: Fit,
    pub(super) link: Link,
    /// Set while a skipped node that has returned is given time to show that its old pod still serves.
    pub(super) settles_in: Option<Duration>,
    /// The most worth keeping first: bound, then oldest. Without those that are both finished and being deleted.
    pub(super) daemons: Vec<Daemon<'a>>,
}

pub(super) struct Daemon<'a> {
    pub(super) pod: &'a Arc<Pod>,
    /// Made from the present template.
    pub(super) is_new: bool,
    /// Made since the template last changed. After going back to an earlier template, a pod can be new without that.
    pub(super) is_recent: bool,
    pub(super) readiness: Readiness,
}

impl Daemon<'_> {
    pub(super) fn is_available(&self) -> bool {
        self.readiness == Readiness::Available
    }

    /// Whether its node has said anything about it.
    pub(super) fn is_reported(&self) -> bool {
        let status = self.pod.status.as_ref();
        self.pod.phase() != "Pending"
            || status.is_some_and(|status| status.start_time.is_some() || status.container_statuses.is_some())
    }

    /// Whether this update can have run on a node that was found offline at `lost`. A pod can cut the link before
    /// its first report gets out, so it is enough that it was bound.
    fn may_have_run(&self, lost: Option<Timestamp>) -> bool {
        let in_time = self.is_reported() || lost.is_none_or(|lost| self.pod.created_at() <= lost);
        self.is_new && self.is_recent && self.pod.node_name().is_some() && in_time
    }
}

impl<'a> Site<'a> {
    /// Whether a rollout must reach this node before it is whole.
    pub(super) fn is_due(&self) -> bool {
        self.fit == Fit::Run && self.link != Link::Skipped
    }

    /// Whether it went offline with the update. It is not due, but the update may be what took it down.
    pub(super) fn has_dropped(&self) -> bool {
        let has_update = self.updated().is_some_and(|new| new.is_recent && new.pod.node_name().is_some());
        matches!(self.link, Link::Offline | Link::Dropped) && matches!(self.fit, Fit::Run | Fit::Keep) && has_update
    }

    /// Its pod of the present template, unless that is being deleted.
    pub(super) fn updated(&self) -> Option<&Daemon<'a>> {
        self.staying().find(|daemon| daemon.is_new)
    }

    /// Whether all that it has is of the present template, and serves.
    pub(super) fn is_done(&self) -> bool {
        self.updated().is_some() && self.staying().all(|daemon| daemon.is_new && daemon.is_available())
    }

    /// Its pods that are not being deleted.
    pub(super) fn staying(&self) -> impl Iterator<Item = &Daemon<'a>> {
        self.daemons.iter().filter(|daemon| !daemon.pod.is_deleting())
    }
}

/// A site for each node that exists or that a pod names, in the order of their names.
pub(super) fn survey<'a>(
    template: &PodSpec,
    policy: OfflineNodes,
    nodes: &'a [Arc<Node>],
    daemons: impl Iterator<Item = Daemon<'a>>,
) -> Vec<Site<'a>> {
    let tolerations = pin::tolerations(template);
    let site = |node, fit| Site { node, fit, link: Link::Offline, settles_in: None, daemons: Vec::new() };
    let nodes: BTreeMap<_, _> = nodes.iter().map(|node| (node.name(), &**node)).collect();
    let mut sites: BTreeMap<_, _> =
        nodes.iter().map(|(&name, node)| (name, site(name, fit(template, &tolerations, node)))).collect();
    for daemon in daemons.filter(|daemon| !(daemon.pod.is_finished() && daemon.pod.is_deleting())) {
        if let Some(node) = pin::node_of(daemon.pod) {
            sites.entry(node).or_insert_with(|| site(node, Fit::Missing)).daemons.push(daemon);
        }
    }
    for site in sites.values_mut() {
        site.daemons.sort_by_key(|&Daemon { pod, .. }| (pod.node_name().is_none(), pod.created_at(), pod.name()));
        let node = nodes.get(site.node).copied();
        let lost = node.and_then(health::ready).filter(|ready| ready.status != "True");
        let lost = lost.and_then(|ready| ready.last_transition_time.as_ref()).map(|time| time.0);
        site.link = match policy {
            _ if node.is_some_and(is_online) => Link::Online,
            OfflineNodes::Wait => Link::Offline,
            OfflineNodes::Skip if site.daemons.iter().any(|daemon| daemon.may_have_run(lost)) => Link::Dropped,
            OfflineNodes::Skip => Link::Skipped,
        };
    }
    sites.into_values().collect()
}

/// A returning node's pod looks unready until the node reports it, and then newly ready. Without this time, skipped
/// nodes that return together would all lose their serving pods at once, outside the budget.
pub(super) fn let_settle(sites: &mut [Site], nodes: &[Arc<Node>], min_ready: Duration, time: &mut Stopwatch) {
    const REPORT_TIME: Duration = Duration::from_secs(20);
    for site in sites.iter_mut().filter(|site| site.link == Link::Online) {
        let Some(old) = site.staying().find(|daemon| !daemon.is_new && !daemon.is_available()) else { continue };
        let Some(node) = nodes.iter().find(|node| node.name() == site.node) else { continue };
        let returned = health::ready(node).and_then(|ready| ready.last_transition_time.as_ref()).map(|time| time.0);
        let left = returned
            .filter(|&at| at > old.pod.created_at())
            .map(|at| time.remaining(REPORT_TIME + min_ready, node.uid(), at));
        site.settles_in = left.filter(|left| !left.is_zero());
    }
}

/// Ready, and rid of the taints that lag behind that condition. Tolerating them does not bring a node back.
pub(super) fn is_online(node: &Node) -> bool {
    let lost = ["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"];
    health::is_ready(node) && !placement::taints(node).iter().any(|taint| lost.contains(&taint.key.as_str()))
}

fn fit(template: &PodSpec, tolerations: &[Toleration], node: &Node) -> Fit {
    let repels = |effect| placement::untolerated(node, tolerations, &[effect]).is_some();
    let names_another = template.node_name.as_deref().is_some_and(|name| !name.is_empty() && name != node.name());
    if names_another || !placement::selects_node(template, node) || repels("NoExecute") {
        Fit::Leave
    } else if repels("NoSchedule") {
        Fit::Keep
    } else {
        Fit::Run
    }
}
