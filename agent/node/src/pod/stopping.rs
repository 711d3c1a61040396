//! The worker's steps from a running container to one that has ended.

use coracle_client::{Object, Severity};
use coracle_clock::Instant;
use coracle_runtime::{Error, Stop};
use tokio::time::sleep;

use super::{
    hooks::Hook,
    last_words::LastWords,
    plan::Why,
    recovery,
    state::{Stopping, is_spent, seconds},
    worker::{Errand, News, RETRY, Worker},
};
use crate::record::End;

impl Worker {
    /// Begins the container's grace period, with its `preStop` hook if there is time for one.
    pub fn stop(&mut self, index: usize, why: Why) {
        let member = self.state.members()[index];
        let (name, may_restart) = (member.container.name.clone(), member.restarts_after_failure());
        let (message, grace, replaced) = match why {
            Why::PodEnds => (format!("Stopping container {name}"), None, false),
            Why::ImageChanged => {
                (format!("Container {name} definition changed, will be restarted"), Some(self.state.grace()), true)
            }
            Why::HookFailed => ("FailedPostStartHook".into(), Some(self.state.grace()), false),
            Why::Failed(kind) => {
                let own = kind.of(member.container).and_then(|probe| probe.termination_grace_period_seconds);
                let sequel = if may_restart { ", will be restarted" } else { "" };
                let message = format!("Container {name} failed {} probe{sequel}", kind.name().to_lowercase());
                (message, Some(own.map_or(self.state.grace(), seconds)), may_restart)
            }
        };
        let awaits_hook = Hook::PreStop.of(member.container).is_some() && grace.is_none_or(|grace| !grace.is_zero());
        self.event(index, Severity::Normal, "Killing", message);
        self.cancel(index, Errand::is_pointless_when_stopping);
        let ends_at = grace.map(|grace| Instant::now() + grace);
        self.state.slots[index].stopping = Some(Stopping { ends_at, awaits_hook, asked_at: None, killed_at: None });
        if let Some(run) = self.state.record.run_mut(&name).filter(|_| replaced) {
            run.replaced = true;
            self.save_soon();
        }
        if awaits_hook {
            self.run_hook(index, Hook::PreStop);
        }
    }

    pub async fn signal(&mut self, index: usize, how: Stop) {
        // A hook that is still running may use the last seconds too.
        self.leave_pre_stop(index, Err("it did not finish within the grace period".into()));
        if let Some(stopping) = &mut self.state.slots[index].stopping {
            *if how == Stop::Ask { &mut stopping.asked_at } else { &mut stopping.killed_at } = Some(Instant::now());
        }
        if let Err(error) = self.runtime().stop(&self.id(index), how).await {
            self.event(index, Severity::Warning, "FailedKillPod", error.to_string());
        }
    }

    pub fn await_end(&mut self, index: usize) {
        let (runtime, id, clock) = (self.runtime().clone(), self.id(index), self.options().clock.clone());
        let last_words = self.last_words(index);
        self.spawn(index, Errand::Wait, async move {
            let mut end = loop {
                match runtime.wait(&id).await {
                    Ok(exit) => break recovery::end_of(&exit),
                    Err(Error::NotFound(_)) => break recovery::vanished(clock.now()),
                    Err(error) => tracing::warn!("cannot wait for container {id}, and will try again: {error}"),
                }
                sleep(RETRY).await;
            };
            Box::pin(last_words.add_to(&mut end)).await;
            News::Ended(end)
        });
    }

    /// Completes the end of a run that was over before this worker began.
    pub async fn recover_last_words(&mut self, index: usize) {
        let (last_words, name) = (self.last_words(index), self.container(index).name.clone());
        if let Some(end) = self.state.record.run_mut(&name).and_then(|run| run.end.as_mut()) {
            last_words.add_to(end).await;
        }
    }

    fn last_words(&self, index: usize) -> LastWords {
        LastWords::new(self.options(), &self.state.record.pod, self.container(index), self.id(index))
    }

    pub fn ended(&mut self, index: usize, end: End) {
        self.cancel(index, |_| true);
        self.state.end_run(index, end, self.options().clock.now(), Instant::now());
        let (members, pod) = (self.state.members(), &self.state.record.pod);
        let member = members[index];
        if member.is_over() {
            // Stored before it is reported, since a power cut would otherwise turn a success into another run.
            self.save_at = Some(Instant::now());
        } else if member.slot.restart_at.is_some()
            && !self.state.is_cut_short()
            && self.state.halt_by.is_none()
            && !is_spent(&members)
        {
            let (container, name, namespace, uid) = (&member.container.name, pod.name(), pod.namespace(), pod.uid());
            let message = format!("Back-off restarting failed container {container} in pod {name}_{namespace}({uid})");
            self.event(index, Severity::Warning, "BackOff", message);
        }
    }
}
