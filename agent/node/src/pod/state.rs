//! All that is known about a pod: its durable record, and what is kept only in memory. Nothing here does I/O.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use coracle_client::retry::Backoff;
use coracle_clock::{Instant, Timestamp, elapsed, remaining};
use coracle_model::{pod::PodExt, support};
use coracle_runtime::image::Image;
use k8s_openapi::api::core::v1::{Container, Pod};

use super::{
    Role, containers,
    disruption::EVICTED,
    ephemeral::{as_container, ephemeral_containers},
    image_of, spec,
};
use crate::record::{End, PodRecord, Run, Verdict};

/// A run longer than this is forgiven the failures before it.
const BACKOFF_RESET: Duration = Duration::from_secs(600);

pub struct State {
    pub record: PodRecord,
    /// It only grows, even if the server forgets one, so that no index ever changes its meaning.
    ephemeral: Vec<Container>,
    /// One for each container, in starting order.
    pub slots: Vec<Slot>,
    /// Why the pod can never start here.
    pub obstacle: Option<String>,
    pub sandbox: Sandbox,
    pub volumes: Volumes,
    /// The volumes with a size limit are being watched.
    pub is_measured: bool,
    /// The server no longer has the pod.
    pub is_gone: bool,
    /// When the grace period ends, once the pod is ending.
    pub kill_at: Option<Instant>,
    /// Set once the machine is going down.
    pub halt_by: Option<Instant>,
    /// An instant, and how long the pod had been active by then.
    pub age: (Instant, Duration),
}

#[derive(Default)]
pub enum Sandbox {
    #[default]
    Absent,
    /// With no time to try again, it waits for the node to get its range of addresses.
    Failed {
        message: String,
        retry_at: Option<Instant>,
    },
    Ready(Sources),
}

/// The state of the volumes whose files the node writes, and of the claims.
#[derive(PartialEq, Eq)]
pub enum Volumes {
    Ready,
    /// With what is wrong, unless they are only awaited.
    Unfilled(Option<String>),
}

/// Where on the machine the things are that containers mount.
#[derive(Default)]
pub struct Sources {
    /// By volume name.
    pub volumes: BTreeMap<String, PathBuf>,
    /// By path in the container.
    pub files: Vec<(&'static str, PathBuf)>,
    /// By container name: the file at its terminationMessagePath.
    pub termination_logs: BTreeMap<String, PathBuf>,
}

#[derive(Default)]
pub struct Slot {
    /// The image for the next run.
    pub image: Option<Box<Image>>,
    pub is_pulling: bool,
    pub failed_pulls: u32,
    pub setback: Option<Setback>,
    /// Set while the next run is being delayed.
    pub restart_at: Option<Instant>,
    pub post_start: PostStart,
    pub stopping: Option<Stopping>,
    /// The probes that are being run.
    pub probing: Vec<ProbeKind>,
    /// None until the readiness probe has come to a result.
    pub is_ready: Option<bool>,
    pub failed_probe: Option<ProbeKind>,
}

/// Why the last attempt to get a container started came to nothing.
pub struct Setback {
    pub reason: &'static str,
    pub message: String,
    pub at: Instant,
    /// None if trying again cannot help.
    pub retry_at: Option<Instant>,
}

/// How far a hook has got that the current run owes.
#[derive(Clone, Default, PartialEq, Eq)]
pub enum PostStart {
    #[default]
    NotBegun,
    Begun,
    Failed(String),
}

#[derive(Clone, Copy)]
pub struct Stopping {
    /// When its own grace period ends. None if the pod's alone decides.
    pub ends_at: Option<Instant>,
    /// Its `preStop` hook is holding the stop signal back.
    pub awaits_hook: bool,
    pub asked_at: Option<Instant>,
    pub killed_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProbeKind {
    Startup,
    Liveness,
    Readiness,
}

/// One container, with all that concerns it.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub index: usize,
    pub role: Role,
    pub container: &'a Container,
    pub run: Option<&'a Run>,
    pub slot: &'a Slot,
    policy: &'a str,
}

impl State {
    pub fn new(mut record: PodRecord, date: Timestamp, now: Instant) -> Self {
        accept_overruling(&mut record);
        let pod = &record.pod;
        let ephemeral: Vec<_> = ephemeral_containers(pod).map(as_container).collect();
        let slots = (0..containers(pod).count() + ephemeral.len()).map(|_| Slot::default()).collect();
        let obstacle = if record.finished { None } else { support::obstacle(&serde_json::json!(pod)) };
        let age = (now, elapsed(record.started_at, date));
        let (sandbox, volumes) = (Sandbox::Absent, Volumes::Ready);
        Self {
            record,
            ephemeral,
            slots,
            obstacle,
            sandbox,
            volumes,
            is_measured: false,
            is_gone: false,
            kill_at: None,
            halt_by: None,
            age,
        }
    }

    pub fn members(&self) -> Vec<Member<'_>> {
        let policy = spec(&self.record.pod).restart_policy.as_deref().unwrap_or("Always");
        let late = self.ephemeral.iter().map(|container| (Role::Ephemeral, container));
        let all = containers(&self.record.pod).chain(late).zip(&self.slots).enumerate();
        all.map(|(index, ((role, container), slot))| Member {
            index,
            role,
            container,
            run: self.record.run(&container.name),
            slot,
            policy,
        })
        .collect()
    }

    /// Something other than its containers' exits ends the pod.
    pub fn is_cut_short(&self) -> bool {
        self.is_gone || self.record.verdict.is_some() || self.record.pod.is_terminating()
    }

    /// Takes in the server's newer state of the pod. Returns whether anything that the node acts on has changed.
    pub fn update(&mut self, pod: Arc<Pod>) -> bool {
        let old = std::mem::replace(&mut self.record.pod, pod.clone());
        for container in ephemeral_containers(&pod) {
            if self.ephemeral.iter().all(|known| known.name != container.name) {
                self.ephemeral.push(as_container(container));
                // It may mount volumes that nothing has needed so far.
                (self.sandbox, self.is_measured) = (Sandbox::Absent, false);
            }
        }
        self.slots.resize_with(containers(&pod).count() + self.ephemeral.len(), Slot::default);
        for (((_, old), (_, new)), slot) in containers(&old).zip(containers(&pod)).zip(&mut self.slots) {
            if old.image != new.image {
                *slot = Slot {
                    post_start: slot.post_start.clone(),
                    stopping: slot.stopping,
                    probing: slot.probing.clone(),
                    is_ready: slot.is_ready,
                    failed_probe: slot.failed_probe,
                    ..Slot::default()
                };
            }
        }
        if self.record.finished {
            return false;
        }
        let (was, is) = (&old.metadata, &pod.metadata);
        accept_overruling(&mut self.record)
            || old.spec != pod.spec
            || (&was.labels, &was.annotations, &was.deletion_timestamp)
                != (&is.labels, &is.annotations, &is.deletion_timestamp)
    }

    /// Notes the end of a container's current run, and starts the delay before its next.
    pub fn end_run(&mut self, index: usize, end: End, date: Timestamp, now: Instant) {
        let Some(container) = self.members().get(index).map(|member| member.container.clone()) else { return };
        let Some(run) = self.record.run_mut(&container.name) else { return };
        let finished_at = end.at;
        run.end = Some(end);
        let delay = Backoff::CONTAINER.after(failures_in_a_row(run, &container));
        let left = remaining(delay, finished_at, date);
        self.slots[index] = Slot { restart_at: (!left.is_zero()).then(|| now + left), ..Slot::default() };
    }

    /// The time that the pod's containers now get to stop.
    pub fn grace(&self) -> Duration {
        let pod = &self.record.pod;
        let asked = pod.metadata.deletion_grace_period_seconds.or(spec(pod).termination_grace_period_seconds);
        if self.is_gone || self.is_evicted() { Duration::ZERO } else { seconds(asked.unwrap_or(30)) }
    }

    pub fn is_evicted(&self) -> bool {
        self.record.verdict.as_ref().is_some_and(|verdict| verdict.reason.as_deref() == Some(EVICTED))
    }
}

/// If someone else has declared the pod over, others may have acted on that. Returns whether this is news.
fn accept_overruling(record: &mut PodRecord) -> bool {
    let is_news = record.pod.is_finished() && !record.finished && record.verdict.is_none();
    if let Some(status) = record.pod.status.as_ref().filter(|_| is_news) {
        let (reason, message) = (status.reason.clone(), status.message.clone());
        record.verdict = Some(Verdict { phase: record.pod.phase().to_owned(), reason, message });
    }
    is_news
}

/// The failures that count against a container whose run has ended.
pub fn failures_in_a_row(run: &Run, container: &Container) -> u32 {
    let lasted = run.started_at.zip(run.end.as_ref()).map(|(started_at, end)| elapsed(started_at, end.at));
    let is_forgiven =
        run.stale || run.image != image_of(container) || lasted.is_some_and(|lasted| lasted > BACKOFF_RESET);
    if is_forgiven { 0 } else { run.streak }
}

/// A user's number of seconds, cut to what can be added to an instant.
pub fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().clamp(0, u32::MAX.into()).unsigned_abs())
}

impl Member<'_> {
    pub fn is_running(&self) -> bool {
        self.run.is_some_and(Run::is_running)
    }

    pub fn succeeded(&self) -> bool {
        self.run.is_some_and(Run::succeeded)
    }

    /// It runs, but its `postStart` hook has not succeeded.
    pub fn owes_post_start(&self) -> bool {
        self.run.is_some_and(|run| run.is_running() && run.owes_post_start)
    }

    /// It runs, and has got past its `postStart` hook and its startup probe if it has them.
    pub fn has_started(&self) -> bool {
        let has_passed = |run: &Run| run.passed_startup_probe || self.container.startup_probe.is_none();
        self.run.is_some_and(|run| run.is_running() && !run.owes_post_start && has_passed(run))
    }

    pub fn restarts_after_failure(&self) -> bool {
        self.role == Role::Sidecar || self.policy != "Never"
    }

    /// It does not run, and by the restart policy it should.
    pub fn is_due(&self) -> bool {
        let Some(run) = self.run else { return true };
        let Some(end) = &run.end else { return run.is_intent() };
        match self.role {
            Role::Sidecar => true,
            Role::Ephemeral => false,
            // After a reboot, what it prepared may be gone.
            Role::Init => self.restarts_after_failure() && (end.code != 0 || run.stale || run.replaced),
            Role::Main => run.replaced || self.policy == "Always" || (self.policy == "OnFailure" && end.code != 0),
        }
    }

    /// It has run for the last time.
    pub fn is_over(&self) -> bool {
        !self.is_running() && !self.is_due()
    }
}

/// The index of the init container or sidecar that those after it are waiting for.
pub fn frontier(members: &[Member]) -> Option<usize> {
    let was_reached = |member: &Member| member.role != Role::Ephemeral && member.run.is_some_and(|run| !run.stale);
    let reached = members.iter().rposition(was_reached).unwrap_or(0);
    let holds_back = |member: &&Member| match member.role {
        Role::Init => !(member.is_over() && member.succeeded()),
        Role::Sidecar => !member.has_started(),
        Role::Main | Role::Ephemeral => false,
    };
    members.iter().skip(reached).find(holds_back).map(|member| member.index)
}

/// Whether the pod's work is done or has failed for good, so that only sidecars can still be running.
pub fn is_spent(members: &[Member]) -> bool {
    members.iter().any(|member| member.role == Role::Init && member.is_over() && !member.succeeded())
        || members.iter().filter(|member| member.role == Role::Main).all(Member::is_over)
}
