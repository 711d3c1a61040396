//! What each container of a pod waits for, or how it failed.

use std::time::Duration;

use coracle_client::{Object, retry::Backoff};
use coracle_clock::remaining;
use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::{
    Container, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, Event, Pod,
    PodSpec,
};

use super::source;
use crate::{
    explanation::{Exit, Explanation, Health, Output},
    snapshot::{Snapshot, last_seen},
    text::{age, ago, clean, count, span, warning_text},
    workload::{PATIENCE_SECONDS, patience},
};

/// The longest that a node waits before it restarts a container or pulls again.
const LONGEST_DELAY: u64 = 300;
/// The reasons of a run whose end nobody saw.
const LOST: [&str; 2] = ["ContainerStatusUnknown", "Unknown"];

struct Case<'a> {
    pod: &'a Pod,
    spec: &'a Container,
    status: &'a ContainerStatus,
    snapshot: &'a Snapshot,
    /// Such as `Container main`, to open a sentence.
    title: String,
    /// It must finish before the next one starts.
    is_init: bool,
}

pub fn explain_all(it: &mut Explanation, pod: &Pod, spec: &PodSpec, snapshot: &Snapshot) {
    let Some(status) = &pod.status else { return };
    let statuses = || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let inits = spec.init_containers.iter().flatten().map(|container| (container, true));
    for (spec, is_early) in inits.chain(spec.containers.iter().map(|container| (container, false))) {
        let Some(status) = statuses().find(|status| status.name == spec.name) else { continue };
        let is_init = is_early && spec.restart_policy.as_deref() != Some("Always");
        let title = format!("{} {}", if is_init { "Init container" } else { "Container" }, spec.name);
        Case { pod, spec, status, snapshot, title, is_init }.explain(it);
    }
}

impl Case<'_> {
    fn explain(&self, it: &mut Explanation) {
        let Some(state) = &self.status.state else { return };
        if let Some(end) = state.terminated.as_ref().filter(|end| end.exit_code != 0) {
            let health = if self.pod.is_finished() { Health::Failed } else { Health::Failing };
            let text = format!("{} {}.", self.title, self.ending(it, end));
            it.find(health, failure_reason(end), text);
            self.want_output(it, false);
            if self.last_end().is_some() {
                self.want_output(it, true);
            }
        } else if self.pod.is_finished() {
            // It succeeded, or its turn never came.
        } else if let Some(waiting) = &state.waiting {
            self.waiting(it, waiting);
        } else if let Some(running) = &state.running {
            self.running(it, running);
        }
    }

    fn waiting(&self, it: &mut Explanation, waiting: &ContainerStateWaiting) {
        let (title, image, source) =
            (&self.title, self.spec.image.as_deref().unwrap_or_default(), source(self.pod, self.snapshot));
        let reason = waiting.reason.as_deref().unwrap_or("Waiting");
        let mend = |message: &str| match message.ends_with("\" not found") {
            true => format!("Create that object in the pod's namespace, or correct its name in {source}."),
            false => format!("Mend that on the node or in {source}. The node keeps trying."),
        };
        match (reason, waiting.message.as_deref().unwrap_or_default()) {
            ("CrashLoopBackOff", message) => self.crash_loop(it, message),
            ("ErrImagePull" | "ImagePullBackOff", message) => self.failed_pull(it, image, message),
            ("ErrImageNeverPull", _) => {
                it.find(
                    Health::Blocked,
                    reason,
                    format!("The image {image} is not on the node, and may not be pulled."),
                );
                it.advise(format!("Put the image on the node, or change imagePullPolicy from Never in {source}."));
            }
            ("NodeShutdown", _) => {
                it.find(Health::Blocked, reason, format!("{title} was stopped because its node is shutting down."));
                it.advise("It starts again with coracle on that node. If the node is still up, restart coracle there.");
            }
            ("InvalidImageName", message) => {
                it.find(Health::Blocked, reason, format!("{title} has an image name that is not valid: {message}"));
                it.advise(format!("Correct the image in {source}."));
            }
            (_, message) if message.contains(" is not supported: ") => {
                it.find(Health::Blocked, "Unsupported", format!("It can never start, because {message}"));
                it.advise(format!("Remove that field from {source}, and create it anew."));
            }
            // It is only waiting its turn.
            ("PodInitializing", "") if !it.summary.is_empty() => {}
            ("ContainerCreating" | "PodInitializing", "") => {
                let text = format!("{title} is being started; the node may be downloading the image {image}.");
                it.find(Health::Progressing, "Starting", text);
            }
            ("ContainerCreating" | "PodInitializing", message) => {
                it.find(Health::Blocked, "SetupFailed", format!("The node cannot prepare the pod: {message}"));
                it.advise(mend(message));
            }
            (_, message) => {
                it.find(Health::Blocked, reason, format!("{title} cannot start ({reason}): {message}"));
                it.advise(mend(message));
            }
        }
    }

    fn crash_loop(&self, it: &mut Explanation, message: &str) {
        let end = self.last_end();
        let wait = stated_delay(message).zip(end.and_then(|end| end.finished_at.as_ref()));
        let next = match wait {
            Some((delay, ended)) => it.next_try(remaining(delay, ended.0, self.snapshot.now)),
            None => format!("the node does not say when it tries again, but waits at most {}", span(LONGEST_DELAY)),
        };
        let how = end.map_or_else(|| "keeps stopping".to_owned(), |end| self.ending(it, end));
        it.find(Health::Failing, "CrashLoopBackOff", format!("{} {how}; {next}.", self.title));
        it.note(format!("{} keeps stopping: {} so far, with a growing delay.", self.title, self.restarts()));
        self.want_output(it, false);
    }

    /// The status has no time for a pull, so the wait is worked out from the Events of the failures.
    fn failed_pull(&self, it: &mut Explanation, image: &str, message: &str) {
        let cause = message.split_once("ErrImagePull: ").map_or(message, |(_, cause)| cause);
        let same = |event: &&Event| event.message.as_deref().is_some_and(|text| cause == text || text.contains(image));
        let failures: Vec<_> = self.warnings("Failed").into_iter().filter(same).collect();
        let tries = failures.iter().map(|event| event.count.unwrap_or(1).unsigned_abs()).fold(0, u32::saturating_add);
        let wait =
            failures.first().map(|last| remaining(Backoff::CONTAINER.after(tries), last_seen(last), self.snapshot.now));
        let next = match wait.filter(|wait| !wait.is_zero()) {
            Some(wait) => format!("{} (an estimate)", it.next_try(wait)),
            None => format!("the node does not say when it tries again, but waits at most {}", span(LONGEST_DELAY)),
        };
        it.find(Health::Failing, "ImagePullBackOff", format!("The image {image} cannot be downloaded; {next}."));
        it.note(format!("The node says: {cause}"));
        it.advise(format!(
            "Check the image's name and {} in {}, and that the node reaches the registry.",
            if image.contains('@') { "digest" } else { "tag" },
            source(self.pod, self.snapshot)
        ));
    }

    fn running(&self, it: &mut Explanation, running: &ContainerStateRunning) {
        let (title, now, started) = (&self.title, self.snapshot.now, running.started_at.as_ref().map(|time| time.0));
        let since = started.unwrap_or(self.pod.created_at());
        if let Some(end) = self.last_end() {
            let is_fresh = age(since, now).is_some_and(|seconds| seconds < PATIENCE_SECONDS);
            let advice = it.advice.len();
            let text =
                format!("{title} runs again after {}. Before that it {}.", self.restarts(), self.ending(it, end));
            // A crash loop is also seen in the moments in which it runs.
            if is_fresh && self.status.restart_count > 1 && end.exit_code != 0 && !LOST.contains(&failure_reason(end)) {
                it.find(Health::Failing, "Restarting", text);
            } else {
                it.note(text);
                it.advice.truncate(advice);
            }
            if end.exit_code != 0 {
                self.want_output(it, true);
            }
        }
        if self.is_init {
            let text =
                format!("It waits for init container {} to finish, which began{}.", self.spec.name, ago(started, now));
            it.find(Health::Progressing, "Initializing", text.replace(", which began.", "."));
            self.want_output(it, false);
        } else if !self.status.ready {
            let probe = if self.status.started == Some(false) { "startup" } else { "readiness" };
            let text = format!("{title} runs, but is not ready: it has not passed its {probe} probe.");
            it.find(patience(since, self.snapshot), "NotReady", text);
            if let Some(event) = self.warnings("Unhealthy").first() {
                it.note(warning_text(event.message.as_deref().unwrap_or_default()));
            }
            it.advise(format!("If the program is up, check the {probe}Probe in {}.", source(self.pod, self.snapshot)));
            self.want_output(it, false);
        }
    }

    /// Records how a run ended and what might help. Returns it as the rest of a sentence about the container.
    fn ending(&self, it: &mut Explanation, end: &ContainerStateTerminated) -> String {
        let (code, source, reason) = (end.exit_code, source(self.pod, self.snapshot), failure_reason(end));
        let (container, restarts) = (clean(&self.spec.name), self.status.restart_count);
        it.facts.exits.push(Exit { container, code, out_of_memory: reason == "OOMKilled", restarts });
        let when = ago(end.finished_at.as_ref().map(|time| time.0), self.snapshot.now);
        if let Some(message) = &end.message {
            it.note(format!("{} ended with the message: {message}", self.title));
        }
        let during_run = |event: &&Event| end.started_at.as_ref().is_some_and(|start| last_seen(event) >= start.0);
        let probes = self.warnings("Unhealthy").into_iter().filter(during_run);
        let fatal = probes.filter_map(|event| event.message.as_deref()).find(|text| !text.starts_with("Readiness"));
        let hook = self.warnings("FailedPostStartHook").into_iter().find(during_run);
        let is_mount = end.message.as_deref().is_some_and(|message| message.contains("mount"));
        let (what, advice) = match (reason, fatal) {
            ("OOMKilled", _) => {
                let limit = self.spec.resources.as_ref().and_then(|resources| resources.limits.as_ref()?.get("memory"));
                let advice = match limit {
                    Some(limit) => format!("Raise the memory limit of {} in {source}, or use less memory.", limit.0),
                    None => format!("The node itself ran out. Set memory requests and limits in {source}."),
                };
                ("ran out of memory", advice)
            }
            ("StartError", _) if is_mount => ("could not be started", format!("Check the volumeMounts in {source}.")),
            ("StartError", _) => ("could not be started", format!("Check the command and image in {source}.")),
            _ if LOST.contains(&reason) => ("was lost, as in a power cut,", String::new()),
            _ if hook.is_some() => {
                it.note(warning_text(hook.and_then(|event| event.message.as_deref()).unwrap_or_default()));
                ("was stopped, as its postStart hook failed,", format!("Mend that hook in {source}."))
            }
            (_, Some(message)) => {
                it.note(warning_text(message));
                ("ended after failing a probe", format!("If the program was well, loosen that probe in {source}."))
            }
            _ if code == 0 => ("finished", "It is meant to keep running. For work that ends, use a Job.".to_owned()),
            _ if code == 137 || code == 143 => ("was stopped by a signal", String::new()),
            _ if code == 126 || code == 127 => ("failed", format!("A command may be missing: check it in {source}.")),
            _ => ("failed", "The program itself gave up: look for the cause in its output.".to_owned()),
        };
        it.advise(advice);
        format!("{what}{when} with exit code {code}")
    }

    fn last_end(&self) -> Option<&ContainerStateTerminated> {
        self.status.last_state.as_ref()?.terminated.as_ref()
    }

    fn restarts(&self) -> String {
        count(self.status.restart_count.try_into().unwrap_or(0), "restart")
    }

    fn warnings(&self, reason: &str) -> Vec<&Event> {
        let own = format!("{{{}}}", self.spec.name);
        let mut events = self.snapshot.warnings(self.pod, reason);
        events.retain(|event| event.involved_object.field_path.as_ref().is_some_and(|path| path.ends_with(&own)));
        events
    }

    fn want_output(&self, it: &mut Explanation, previous: bool) {
        it.output.push(Output { container: clean(&self.spec.name), previous, lines: Vec::new(), unavailable: None });
    }
}

fn failure_reason(end: &ContainerStateTerminated) -> &str {
    end.reason.as_deref().unwrap_or("Error")
}

/// Reads the delay from `back-off 2m40s restarting ...`.
fn stated_delay(message: &str) -> Option<Duration> {
    let text = message.strip_prefix("back-off ")?.split(' ').next()?.strip_suffix('s')?;
    let (minutes, seconds) = text.split_once('m').unwrap_or(("0", text));
    let seconds = u64::from(minutes.parse::<u16>().ok()?) * 60 + u64::from(seconds.parse::<u16>().ok()?);
    (seconds <= LONGEST_DELAY).then(|| Duration::from_secs(seconds))
}
