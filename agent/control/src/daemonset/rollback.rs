//! Undoing an update whose pod stays unavailable.
//!
//! Only time that this controller has watched counts, on the monotonic clock. A restart therefore begins the count
//! again: no node could report while the server was down, and stored dates may be from either side of a clock step.
//!
//! It cannot loop. The revision that it goes back to stays the last whole one until another has rolled out, and
//! nothing is undone while the template is the one that a rollback put there.

use std::{collections::BTreeMap, mem, time::Duration};

use coracle_client::{Object, Write};
use coracle_model::{
    annotations::{ROLLBACK_AFTER, Rollback, parse_duration},
    pod::PodExt,
};
use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet};
use serde_json::json;

use super::{
    plan::{Finding, GENERATION_ANNOTATION},
    site::{Daemon, Fit, Link, Readiness, Site},
};
use crate::{as_seen, pod_status::containers, vigil};

/// The condition of a DaemonSet whose template was put there by an automatic rollback.
pub const ROLLED_BACK: &str = "RolledBack";

/// For how long each node has tried the current revision in vain. Replacing a Failed pod does not reset it.
#[derive(Default)]
pub(super) struct Trials {
    revision: i64,
    now: Duration,
    nodes: BTreeMap<String, Trial>,
}

#[derive(Default)]
struct Trial {
    spent: Duration,
    is_running: bool,
}

impl Trials {
    /// Adds the time since the last plan, and notes where the count runs from `now` on.
    pub(super) fn advance(&mut self, revision: i64, sites: &[Site], now: Duration) {
        let passed = now.saturating_sub(mem::replace(&mut self.now, now));
        let mut before = mem::take(&mut self.nodes);
        if mem::replace(&mut self.revision, revision) != revision {
            before.clear();
        }
        for site in sites.iter().filter(|site| !site.updated().is_some_and(Daemon::is_available)) {
            let mut trial = before.remove(site.node).unwrap_or_default();
            if trial.is_running {
                // A node has been silent for a while by the time that it is found offline.
                let silent = if site.link == Link::Online { Duration::ZERO } else { vigil::GRACE };
                trial.spent = trial.spent.saturating_add(passed).saturating_sub(silent);
            }
            trial.is_running = is_trying(site);
            if trial.is_running || !trial.spent.is_zero() {
                self.nodes.insert(site.node.to_owned(), trial);
            }
        }
    }

    /// The write that goes back to `fallback` if that is due, or else when it may be.
    pub(super) fn judge(
        &self,
        set: &DaemonSet,
        sites: &[Site],
        fallback: &ControllerRevision,
    ) -> (Option<Write>, Option<Duration>) {
        let Some(after) = set.annotation(ROLLBACK_AFTER).filter(|_| record(set).is_none()) else { return (None, None) };
        let Ok(limit) = parse_duration(after) else { return (None, None) };
        // A pod that is ready gets to sit out `minReadySeconds`, however long that is.
        let unready = sites.iter().filter(|site| site.updated().is_none_or(|new| new.readiness == Readiness::Unready));
        let running = unready.filter_map(|site| self.nodes.get_key_value(site.node)).filter(|(_, it)| it.is_running);
        match running.map(|(node, trial)| (limit.saturating_sub(trial.spent), node)).min() {
            Some((Duration::ZERO, node)) => {
                let record = Rollback {
                    daemon_set: set.uid().to_owned(),
                    template_generation: template_generation(set).saturating_add(1),
                    from: self.revision,
                    to: fallback.revision,
                    node: node.clone(),
                    after: after.to_owned(),
                    cause: sites.iter().find(|site| site.node == node).map(cause).unwrap_or_default(),
                };
                (restore(set, fallback, &record), None)
            }
            first => (None, first.map(|(left, _)| left)),
        }
    }
}

fn cause(site: &Site) -> String {
    let Some(Daemon { pod, .. }) = site.updated() else { return "the server refused to create it".to_owned() };
    let of_container = containers(pod).filter(|status| !status.ready).find_map(|status| {
        let (state, name) = (status.state.as_ref()?, &status.name);
        let ended = state.terminated.as_ref().or(status.last_state.as_ref().and_then(|last| last.terminated.as_ref()));
        match (ended.filter(|end| end.exit_code != 0), state.waiting.as_ref()) {
            (Some(end), _) => Some(format!("container {name} ended with exit code {}", end.exit_code)),
            (None, waiting) => Some(format!("container {name}: {}", waiting?.message.as_ref()?)),
        }
    });
    let unscheduled = || pod.condition("PodScheduled")?.message.clone();
    let mut cause = of_container.or_else(unscheduled).unwrap_or_else(|| "it did not become ready".to_owned());
    cause.truncate(cause.floor_char_boundary(300));
    cause
}

/// A bound pod of which its node has said nothing may be on a node that is not yet known to be offline.
fn is_trying(site: &Site) -> bool {
    let is_tried = |new: &Daemon| if new.pod.node_name().is_some() { new.is_reported() } else { site.fit == Fit::Run };
    // The old pod has gone, and the server refuses the new one.
    let is_vacant = site.fit == Fit::Run && site.daemons.is_empty();
    site.link == Link::Online && (is_vacant || site.updated().is_some_and(is_tried))
}

/// One write holds the template and the record, so no crash parts them. Any edit since `set` was seen makes it fail.
fn restore(set: &DaemonSet, revision: &ControllerRevision, record: &Rollback) -> Option<Write> {
    let template = revision.data.as_ref()?.0.pointer("/spec/template")?;
    let metadata = json!({"annotations": {Rollback::KEY: record.to_annotation()}});
    Some(as_seen::strategic(set, json!({"metadata": metadata, "spec": {"template": template}})))
}

/// The rollback that put the present template there, if one did.
fn record(set: &DaemonSet) -> Option<Rollback> {
    let record = Rollback::parse(set.annotation(Rollback::KEY)?).ok()?;
    (record.daemon_set == set.uid() && record.template_generation == template_generation(set)).then_some(record)
}

fn template_generation(set: &DaemonSet) -> i64 {
    set.annotation(GENERATION_ANNOTATION).and_then(|text| text.parse().ok()).unwrap_or(0)
}

pub(super) fn finding(set: &DaemonSet) -> Option<Finding> {
    let Rollback { from, to, node, after, cause, .. } = record(set)?;
    let message = format!(
        "The pod of revision {from} stayed unavailable on node {node} for {after}, so the template of revision {to} \
         was put back. Mend the new template before applying it again. The cause: {cause}"
    );
    Some(Finding { reason: "PodUnavailable", message })
}
