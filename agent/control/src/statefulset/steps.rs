//! Which members to start and which to stop: first fill the wanted ordinals, then shed the others, then update.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use coracle_client::retry::Backoff;
use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::Pod;

use super::identity::Ordinal;
use crate::workload::{Brakes, Readiness};

/// The most vacancies that one sync fills, and the most pods that it sheds.
const BURST: usize = 250;
const FINISHED_POD_DELAY: Backoff = Backoff::seconds(1, 5 * 60);
pub(super) const FORGET_FAILURES_AFTER: Duration = Duration::from_secs(10 * 60);

pub(super) struct Member<'a> {
    pub(super) pod: &'a Arc<Pod>,
    /// Made from the set's present template.
    pub(super) is_updated: bool,
    pub(super) readiness: Readiness,
}

impl Member<'_> {
    pub(super) fn is_ready(&self) -> bool {
        self.readiness != Readiness::Unready
    }

    pub(super) fn is_available(&self) -> bool {
        self.readiness == Readiness::Available
    }

    fn is_healthy(&self) -> bool {
        self.is_available() && !self.pod.is_terminating()
    }
}

pub(super) type Members<'a> = BTreeMap<Ordinal, Member<'a>>;

pub(super) struct Rules {
    pub(super) wanted: Range<Ordinal>,
    /// OrderedReady, rather than Parallel.
    pub(super) is_ordered: bool,
    /// The lowest ordinal that a rolling update replaces. None for OnDelete.
    pub(super) update_from: Option<Ordinal>,
}

#[derive(Default)]
pub(super) struct Steps {
    pub(super) fill: Vec<Ordinal>,
    pub(super) delete: Vec<Ordinal>,
    /// When the first finished pod that is left in place may be deleted.
    pub(super) retry_in: Option<Duration>,
}

pub(super) fn steps(members: &Members, rules: &Rules, brakes: &mut Brakes<Ordinal>) -> Steps {
    let mut steps = Steps::default();
    if steps.tend(members, rules, brakes) && steps.shed(members, rules) {
        steps.roll(members, rules);
    }
    steps
}

impl Steps {
    /// Fills vacancies and clears finished pods away, lowest first. Tells whether the next stage may go on.
    fn tend(&mut self, members: &Members, rules: &Rules, brakes: &mut Brakes<Ordinal>) -> bool {
        for ordinal in rules.wanted.clone() {
            let member = members.get(&ordinal);
            match member {
                None if self.fill.len() == BURST => break,
                None => self.fill.push(ordinal),
                Some(Member { pod, .. }) if pod.is_finished() && !pod.is_terminating() => {
                    match brakes.pass(ordinal, FINISHED_POD_DELAY) {
                        Ok(()) => self.delete.push(ordinal),
                        Err(left) => self.retry_in = Some(self.retry_in.map_or(left, |other| other.min(left))),
                    }
                }
                Some(_) => {}
            }
            if rules.is_ordered && !member.is_some_and(Member::is_healthy) {
                return false;
            }
        }
        true
    }

    /// Deletes the pods that are not wanted, highest first. Tells whether the next stage may go on.
    fn shed(&mut self, members: &Members, rules: &Rules) -> bool {
        let mut unwanted = members.iter().rev().filter(|(ordinal, _)| !rules.wanted.contains(ordinal));
        if !rules.is_ordered {
            let staying = unwanted.filter(|(_, member)| !member.pod.is_terminating());
            self.delete.extend(staying.map(|(ordinal, _)| ordinal).take(BURST));
            return true;
        }
        let Some((&ordinal, highest)) = unwanted.next() else { return true };
        // An unhealthy pod goes only if it is the lowest such, as in Kubernetes.
        if !highest.pod.is_terminating() && (highest.is_available() || unwanted.all(|(_, lower)| lower.is_healthy())) {
            self.delete.push(ordinal);
        }
        false
    }

    /// Deletes the highest outdated pod, once all above it are updated and healthy.
    fn roll(&mut self, members: &Members, rules: &Rules) {
        let Some(lowest) = rules.update_from else { return };
        let is_done = |ordinal: &Ordinal| members.get(ordinal).is_some_and(|it| it.is_updated && it.is_healthy());
        if let Some(next) = (lowest..rules.wanted.end).rev().find(|ordinal| !is_done(ordinal))
            && members.get(&next).is_some_and(|member| !member.is_updated && !member.pod.is_terminating())
            && !self.delete.contains(&next)
        {
            self.delete.push(next);
        }
    }
}
