//! A DaemonSet seen node by node: whether each node suits it, and the state of its pods there.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coracle_client::Object;
use coracle_model::{placement, pod::PodExt};
use k8s_openapi::api::core::v1::{Node, Pod, PodSpec, Toleration};

use super::pin;
use crate::workload::Stopwatch;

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

pub(super) struct Site<'a> {
    pub(super) node: &'a str,
    pub(super) fit: Fit,
    /// The most worth keeping first: bound, then oldest. Without those that are both finished and being deleted.
    pub(super) daemons: Vec<Daemon<'a>>,
}

pub(super) struct Daemon<'a> {
    pub(super) pod: &'a Arc<Pod>,
    /// Made from the present template.
    pub(super) is_new: bool,
    pub(super) readiness: Readiness,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Readiness {
    Unready,
    /// Ready, and available after this much longer.
    Warming(Duration),
    /// As `Warming`, but by a date in the future: it may have been serving for months.
    Unsure(Duration),
    Available,
}

impl Readiness {
    pub(super) fn of(pod: &Pod, min_ready: Duration, time: &mut Stopwatch) -> Self {
        if !pod.is_ready() {
            return Self::Unready;
        }
        if min_ready.is_zero() {
            return Self::Available;
        }
        let since = pod.ready_since().unwrap_or(pod.created_at());
        match time.remaining(min_ready, pod.uid(), since) {
            Duration::ZERO => Self::Available,
            left if since > time.now() => Self::Unsure(left),
            left => Self::Warming(left),
        }
    }

    pub(super) fn available_in(self) -> Option<Duration> {
        if let Self::Warming(left) | Self::Unsure(left) = self { Some(left) } else { None }
    }
}

impl Daemon<'_> {
    pub(super) fn is_available(&self) -> bool {
        self.readiness == Readiness::Available
    }
}

impl<'a> Site<'a> {
    /// Its pods that are not being deleted.
    pub(super) fn staying(&self) -> impl Iterator<Item = &Daemon<'a>> {
        self.daemons.iter().filter(|daemon| !daemon.pod.is_deleting())
    }
}

/// A site for each node that exists or that a pod names, in the order of their names.
pub(super) fn survey<'a>(
    template: &PodSpec,
    nodes: &'a [Arc<Node>],
    daemons: impl Iterator<Item = Daemon<'a>>,
) -> Vec<Site<'a>> {
    let tolerations = pin::tolerations(template);
    let site = |node, fit| Site { node, fit, daemons: Vec::new() };
    let mut sites: BTreeMap<_, _> =
        nodes.iter().map(|node| (node.name(), site(node.name(), fit(template, &tolerations, node)))).collect();
    for daemon in daemons.filter(|daemon| !(daemon.pod.is_finished() && daemon.pod.is_deleting())) {
        if let Some(node) = pin::node_of(daemon.pod) {
            sites.entry(node).or_insert_with(|| site(node, Fit::Missing)).daemons.push(daemon);
        }
    }
    for site in sites.values_mut() {
        site.daemons.sort_by_key(|&Daemon { pod, .. }| (pod.node_name().is_none(), pod.created_at(), pod.name()));
    }
    sites.into_values().collect()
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
