//! Which members to start and which to stop: first fill the wanted ordinals, then shed the others, then update.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use coracle_client::retry::Backoff;
use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::Pod;

use super::identity::Ordinal;
use crate::workload::Readiness;

/// The most vacancies that one sync fills, and the most pods that it sheds.
const BURST: usize = 250;
const FINISHED_POD_DELAY: Backoff = Backoff::seconds(1, 5 * 60);
const FORGET_FAILURES_AFTER: Duration = Duration::from_secs(10 * 60);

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

/// Slows down the round of deleting and recreating a pod that its node keeps refusing.
#[derive(Default)]
pub(super) struct Brakes {
    generation: Option<i64>,
    /// For each ordinal, how many finished pods were deleted, and the monotonic time of the last.
    ordinals: BTreeMap<Ordinal, (u32, Duration)>,
    now: Duration,
}

impl Brakes {
    /// Begins a plan. A new generation may have mended the cause, so it starts afresh.
    pub(super) fn advance(&mut self, generation: Option<i64>, now: Duration) {
        let same = generation == self.generation;
        self.ordinals.retain(|_, (_, last)| same && now.saturating_sub(*last) <= FORGET_FAILURES_AFTER);
        (self.generation, self.now) = (generation, now);
    }

    /// Counts a deletion, or tells how long it must wait.
    fn pass(&mut self, ordinal: Ordinal) -> Result<(), Duration> {
        let (deletions, last) = self.ordinals.entry(ordinal).or_default();
        let left = FINISHED_POD_DELAY.after(*deletions).saturating_sub(self.now.saturating_sub(*last));
        if !left.is_zero() {
            return Err(left);
        }
        (*deletions, *last) = (deletions.saturating_add(1), self.now);
        Ok(())
    }
}

pub(super) fn steps(members: &Members, rules: &Rules, brakes: &mut Brakes) -> Steps {
    let mut steps = Steps::default();
    if steps.tend(members, rules, brakes) && steps.shed(members, rules) {
        steps.roll(members, rules);
    }
    steps
}

impl Steps {
    /// Fills vacancies and clears finished pods away, lowest first. Tells whether the next stage may go on.
    fn tend(&mut self, members: &Members, rules: &Rules, brakes: &mut Brakes) -> bool {
        for ordinal in rules.wanted.clone() {
            let member = members.get(&ordinal);
            match member {
                None if self.fill.len() == BURST => break,
                None => self.fill.push(ordinal),
                Some(Member { pod, .. }) if pod.is_finished() && !pod.is_terminating() => match brakes.pass(ordinal) {
                    Ok(()) => self.delete.push(ordinal),
                    Err(left) => self.retry_in = Some(self.retry_in.map_or(left, |other| other.min(left))),
                },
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
