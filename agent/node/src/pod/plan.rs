//! Decides what to do next for a pod. The worker does the steps and asks again, until there are none.

use std::time::Duration;

use coracle_clock::Instant;

use super::{
    Role, environment,
    hooks::Hook,
    image_of, is_host_class,
    overflow::size_limits,
    spec,
    state::{Member, PostStart, ProbeKind, Sandbox, State, Volumes, frontier, is_spent, seconds},
};

/// How long a failed pull shows as such, before it shows as a backoff.
const PULL_ERROR_SHOWN: Duration = Duration::from_secs(2);
/// However a pod ends, its hooks and its sidecars get at least this long before the stop signal.
const SHORTEST_POD_GRACE: Duration = Duration::from_secs(1);
/// Every container gets at least this long between being asked to stop and being killed.
const SHORTEST_GRACE: Duration = Duration::from_secs(2);
/// How soon a kill that had no effect is repeated.
const KILL_AGAIN: Duration = Duration::from_secs(10);

/// Containers are named by their index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Provide volumes, namespaces and the address.
    Prepare,
    Fetch(usize),
    BackOffPull(usize),
    /// Together, so that one write stores the intent for all.
    Start(Vec<usize>),
    PostStart(usize),
    Probe(usize, ProbeKind),
    MeasureVolumes,
    ExceedDeadline,
    /// Begin the grace period, or shorten it, so that it ends then.
    EndBy(Instant),
    /// Begin to stop a container, with its `preStop` hook.
    Stop(usize, Why),
    /// Send the stop signal.
    Ask(usize),
    Kill(usize),
    /// Store the outcome, and release what the pod holds.
    Finish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    PodEnds,
    ImageChanged,
    HookFailed,
    Failed(ProbeKind),
}

#[derive(Debug)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub wake_at: Option<Instant>,
    now: Instant,
}

pub fn plan(state: &State, now: Instant) -> Plan {
    let mut plan = Plan { steps: Vec::new(), wake_at: None, now };
    if state.record.finished {
        return plan;
    }
    let members = state.members();
    let deadline = spec(&state.record.pod)
        .active_deadline_seconds
        .map(|limit| state.age.0 + seconds(limit).saturating_sub(state.age.1));
    if state.is_cut_short() || is_spent(&members) {
        if members.iter().any(Member::is_running) {
            plan.stop_all(state, &members);
        } else {
            plan.steps.push(Step::Finish);
        }
    } else if state.halt_by.is_some() {
        plan.stop_all(state, &members);
    } else if deadline.is_some_and(|deadline| plan.has_come(deadline)) {
        plan.steps.push(Step::ExceedDeadline);
    } else {
        members.iter().filter(|member| member.is_running()).for_each(|member| plan.tend(member));
        plan.start(state, &members);
        if !state.is_measured && !state.record.histories.is_empty() && size_limits(&state.record.pod).next().is_some() {
            plan.steps.push(Step::MeasureVolumes);
        }
    }
    plan
}

impl Plan {
    /// If the time has not come, the plan wakes for it.
    fn has_come(&mut self, time: Instant) -> bool {
        if time > self.now {
            self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        time <= self.now
    }

    fn stop_all(&mut self, state: &State, members: &[Member]) {
        let running = || members.iter().filter(|member| member.is_running());
        if running().next().is_none() {
            return;
        }
        let offered = self.now + state.grace().max(SHORTEST_POD_GRACE);
        let offered = state.halt_by.map_or(offered, |halt_by| halt_by.min(offered));
        let Some(kill_at) = state.kill_at.filter(|&kill_at| kill_at <= offered) else {
            return self.steps.push(Step::EndBy(offered));
        };
        let last = running().rfind(|member| member.role != Role::Ephemeral).map(|member| member.index);
        for member in running() {
            if member.slot.stopping.is_some() {
                // A sidecar's hook begins with all others, but it outlives what started after it, while there is time.
                self.wind_down(member, Some(kill_at), member.role != Role::Sidecar || Some(member.index) == last);
            } else {
                self.steps.push(Step::Stop(member.index, Why::PodEnds));
            }
            self.probe(member, ProbeKind::Readiness);
        }
    }

    /// Signals a container that is being stopped, when the time has come.
    fn wind_down(&mut self, member: &Member, pod_kill_at: Option<Instant>, is_its_turn: bool) {
        let Some(stopping) = member.slot.stopping else { return };
        let ends_at = stopping.ends_at.into_iter().chain(pod_kill_at).min().unwrap_or(self.now);
        let (step, due_at) = match (stopping.asked_at, stopping.killed_at) {
            (None, _) if is_its_turn && !stopping.awaits_hook => (Step::Ask(member.index), self.now),
            (None, _) => (Step::Ask(member.index), ends_at),
            (Some(asked_at), None) => (Step::Kill(member.index), ends_at.max(asked_at + SHORTEST_GRACE)),
            (_, Some(killed_at)) => (Step::Kill(member.index), killed_at + KILL_AGAIN),
        };
        if self.has_come(due_at) {
            self.steps.push(step);
        }
    }

    /// Looks after a running container of a pod that goes on.
    fn tend(&mut self, member: &Member) {
        let follows_image = matches!(member.role, Role::Main | Role::Sidecar);
        if member.slot.stopping.is_some() {
            self.wind_down(member, None, true);
        } else if follows_image && member.run.is_some_and(|run| run.image != image_of(member.container)) {
            self.steps.push(Step::Stop(member.index, Why::ImageChanged));
        } else if member.owes_post_start() {
            self.steps.extend(match member.slot.post_start {
                PostStart::NotBegun => Some(Step::PostStart(member.index)),
                PostStart::Begun => None,
                PostStart::Failed(_) => Some(Step::Stop(member.index, Why::HookFailed)),
            });
        } else if let Some(kind) = member.slot.failed_probe {
            self.steps.push(Step::Stop(member.index, Why::Failed(kind)));
        } else {
            self.probe(member, ProbeKind::Startup);
            self.probe(member, ProbeKind::Liveness);
        }
        self.probe(member, ProbeKind::Readiness);
    }

    fn probe(&mut self, member: &Member, kind: ProbeKind) {
        let is_its_turn = member.has_started() != (kind == ProbeKind::Startup);
        if is_its_turn && kind.of(member.container).is_some() && !member.slot.probing.contains(&kind) {
            self.steps.push(Step::Probe(member.index, kind));
        }
    }

    fn start(&mut self, state: &State, members: &[Member]) {
        if state.obstacle.is_some() || state.volumes != Volumes::Ready {
            return;
        }
        let is_within = |member: &Member, last: Option<usize>| {
            member.role == Role::Ephemeral || last.is_none_or(|last| member.index <= last)
        };
        let frontier = frontier(members);
        let reached = members.iter().filter(|member| is_within(member, frontier));
        let due: Vec<_> = reached.filter(|member| member.is_due() && self.may_try(member)).collect();
        if due.is_empty() {
            return;
        }
        match state.sandbox {
            Sandbox::Ready(_) => {}
            Sandbox::Failed { retry_at, .. } if !retry_at.is_some_and(|retry_at| self.has_come(retry_at)) => return,
            _ => return self.steps.push(Step::Prepare),
        }
        let lacks_image = |member: &Member| member.slot.image.is_none() && !is_host_class(&state.record.pod);
        let fetches: Vec<_> =
            due.iter().filter(|member| lacks_image(member)).map(|member| Step::Fetch(member.index)).collect();
        // Until the server has answered, it is unknown even whether an optional object exists.
        let is_informed = |member: &&Member| {
            environment::references(member.container).all(|reference| state.record.copies.get(&reference).is_some())
        };
        let gate = members.iter().position(|member| holds_later_ones(member, &due));
        let starts: Vec<_> = due
            .into_iter()
            .filter(|member| is_within(member, gate))
            .filter(is_informed)
            .map(|member| member.index)
            .collect();
        if fetches.is_empty() && !starts.is_empty() {
            self.steps.push(Step::Start(starts));
        }
        self.steps.extend(fetches);
    }

    fn may_try(&mut self, member: &Member) -> bool {
        let slot = member.slot;
        if slot.is_pulling || slot.restart_at.is_some_and(|restart_at| !self.has_come(restart_at)) {
            return false;
        }
        let Some(setback) = &slot.setback else { return true };
        let is_time = setback.retry_at.is_some_and(|retry_at| self.has_come(retry_at));
        if !is_time && setback.reason == "ErrImagePull" && self.has_come(setback.at + PULL_ERROR_SHOWN) {
            self.steps.push(Step::BackOffPull(member.index));
        }
        is_time
    }
}

/// People rely on a `postStart` hook to delay the containers listed after its own. Only a failure lets those overtake.
fn holds_later_ones(member: &Member, due: &[&Member]) -> bool {
    let slot = member.slot;
    let is_coming = due.iter().any(|one| one.index == member.index) || (slot.is_pulling && slot.setback.is_none());
    Hook::PostStart.of(member.container).is_some()
        && (is_coming || (member.owes_post_start() && slot.stopping.is_none()))
}
