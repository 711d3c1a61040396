//! The worker's steps from an image to a running container.

use std::time::Duration;

use coracle_client::{Object, Severity};
use coracle_clock::Instant;
use coracle_runtime::{ContainerSpec, Error};

use super::{
    Role,
    container::{self, Surroundings},
    environment, ephemeral,
    hooks::Hook,
    image_of, is_host_class, last_words, spec,
    state::{Sandbox, Setback, Slot, failures_in_a_row},
    worker::{RETRY, Worker},
};
use crate::record::{End, Run, container_id};

pub const CONFIG_ERROR: &str = "CreateContainerConfigError";
const CREATE_ERROR: &str = "CreateContainerError";

impl Worker {
    pub fn set_back(
        &mut self,
        index: usize,
        event: &'static str,
        reason: &'static str,
        message: String,
        delay: Option<Duration>,
    ) {
        let prefix = if matches!(reason, CONFIG_ERROR | CREATE_ERROR) { "Error: " } else { "" };
        self.event(index, Severity::Warning, event, format!("{prefix}{message}"));
        let at = Instant::now();
        self.state.slots[index].setback =
            Some(Setback { reason, message, at, retry_at: delay.map(|delay| at + delay) });
    }

    pub async fn start(&mut self, indexes: &[usize]) {
        let (mut specs, mut is_changed) = (Vec::new(), false);
        for &index in indexes {
            self.state.slots[index].restart_at = None;
            match self.specify(index) {
                Ok(spec) => {
                    is_changed |= self.intend(index);
                    specs.push((index, ContainerSpec { id: self.id(index), ..spec }));
                }
                Err((reason, message)) => self.set_back(index, "Failed", reason, message, Some(RETRY)),
            }
        }
        // From here on a power cut cannot make a container that has run look like one that has not.
        if !specs.is_empty()
            && (is_changed || !self.is_saved())
            && let Err(error) = self.save().await
        {
            // A container that always restarts loses only a count by going on.
            let always = spec(&self.state.record.pod).restart_policy.as_deref() == Some("Always");
            let message = format!("cannot store that the container is about to start: {error}");
            specs.retain(|&(index, _)| {
                let may_go_on = always && self.state.members()[index].role != Role::Ephemeral;
                if !may_go_on {
                    self.set_back(index, "Failed", CREATE_ERROR, message.clone(), Some(RETRY));
                }
                may_go_on
            });
        }
        for (index, spec) in specs {
            self.launch(index, &spec).await;
        }
    }

    /// An error has the reason for waiting, and its message.
    fn specify(&self, index: usize) -> Result<ContainerSpec, (&'static str, String)> {
        let Sandbox::Ready(sources) = &self.state.sandbox else {
            return Err((CREATE_ERROR, "the pod has no sandbox".into()));
        };
        let (record, place) = (&self.state.record, *self.context.place.borrow());
        let (host_ip, copies) = (place.address.to_string(), &record.copies);
        let cluster = self.context.cluster.borrow().clone().unwrap_or_default();
        let pod_ip = record.address.as_deref().unwrap_or(&host_ip);
        let around = Surroundings {
            pod: &record.pod,
            facts: &self.context.facts,
            host_ip: &host_ip,
            pod_ip,
            services: &cluster.services,
            copies,
        };
        let (container, image) = (self.container(index), self.state.slots[index].image.as_deref());
        let mut spec = container::specify(&around, container, image, sources).map_err(|why| (CONFIG_ERROR, why))?;
        ephemeral::aim(&self.state, &container.name, &mut spec.security).map_err(|why| (CREATE_ERROR, why))?;
        Ok(spec)
    }

    /// Puts the next run in the record, unless an attempt that came to nothing has. Returns whether that changed it.
    fn intend(&mut self, index: usize) -> bool {
        let member = self.state.members()[index];
        let (name, image, found) =
            (member.container.name.clone(), image_of(member.container), member.slot.image.as_deref());
        let (attempt, streak) = match member.run {
            None => (0, 0),
            Some(run) if run.is_intent() => (run.attempt, run.streak),
            Some(run) if run.stale || run.image != image => (run.attempt.saturating_add(1), 0),
            Some(run) => (run.attempt.saturating_add(1), failures_in_a_row(run, member.container).saturating_add(1)),
        };
        let next = Run {
            attempt,
            streak,
            image: image.to_owned(),
            image_reference: found.map_or(image, |found| &found.reference).to_owned(),
            image_id: found.map(|found| found.id.clone()).unwrap_or_default(),
            owes_post_start: Hook::PostStart.of(member.container).is_some(),
            ..Run::default()
        };
        let record = &mut self.state.record;
        if let Some(intent) = record.run_mut(&name).filter(|run| run.is_intent()) {
            return std::mem::replace(intent, next.clone()) != next;
        }
        let dropped = record.push(&name, next);
        self.garbage.extend(dropped.map(|run| container_id(record.pod.uid(), &name, run.attempt)));
        true
    }

    async fn launch(&mut self, index: usize, spec: &ContainerSpec) {
        let name = self.container(index).name.clone();
        let pod = &self.state.record.pod;
        if self.state.record.run(&name).is_some_and(|run| run.attempt > 0)
            && !is_host_class(pod)
            && let Err(error) = self.options().machine.empty_pod_file(pod.uid(), &last_words::file_name(&name)).await
        {
            tracing::warn!("Pod {}: container {name} keeps its last termination message: {error}", pod.key());
        }
        let mut outcome = self.runtime().start(spec).await;
        if matches!(outcome, Err(Error::Config(_) | Error::System(_))) {
            // A start that the node's last crash cut short may have gone through after the containers were listed.
            let existing =
                self.runtime().containers().await.unwrap_or_default().into_iter().find(|found| found.id == spec.id);
            outcome = existing.map_or(outcome, Ok);
        }
        if matches!(outcome, Ok(_) | Err(Error::Start(_))) {
            self.event(index, Severity::Normal, "Created", format!("Created container: {name}"));
        }
        match outcome {
            Ok(container) => {
                self.event(index, Severity::Normal, "Started", format!("Started container {name}"));
                self.state.slots[index] = Slot::default();
                self.state
                    .record
                    .run_mut(&name)
                    .into_iter()
                    .for_each(|run| run.started_at = Some(container.started_at));
                self.await_end(index);
            }
            Err(Error::Start(message)) => {
                let message = environment::without_secrets(message, self.container(index), &spec.argv);
                self.event(index, Severity::Warning, "Failed", format!("Error: {message}"));
                let at = self.options().clock.now();
                self.ended(index, End { code: 128, reason: "StartError".into(), message: Some(message), at });
            }
            Err(Error::Config(message)) => self.set_back(index, "Failed", CONFIG_ERROR, message, Some(RETRY)),
            Err(error) => {
                // The sandbox or a volume may be what has gone missing.
                self.state.sandbox = Sandbox::Absent;
                self.supply.iter_mut().for_each(|supply| supply.is_stale = true);
                self.set_back(index, "Failed", CREATE_ERROR, error.to_string(), Some(RETRY));
            }
        }
    }
}
