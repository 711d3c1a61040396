//! What the node asks of a pod for reasons of its own: to make room, or to stop because the machine is going down.

use coracle_client::Object;
use coracle_clock::Instant;
use coracle_runtime::Stop;

use super::{Role, spec, state::is_spent, worker::Worker};
use crate::{pressure::Pressure, record::Verdict};

pub const EVICTED: &str = "Evicted";

impl Worker {
    pub async fn heed_node(&mut self) {
        let eviction = self.context.evictions.borrow().get(self.state.record.pod.uid()).cloned();
        if let Some(message) = eviction.filter(|_| self.state.record.verdict.is_none()) {
            self.evict(message);
            // With no pressure, it has broken a limit of its own.
            self.state.record.is_disrupted =
                self.state.is_evicted() && *self.context.pressure.borrow() != Pressure::default();
        }
        let halt_by = *self.context.halt_by.borrow();
        if std::mem::replace(&mut self.state.halt_by, halt_by) != halt_by {
            self.halt().await;
        }
    }

    pub fn evict(&mut self, message: String) {
        // A pod that is ending anyway keeps its outcome and its grace period.
        if !self.state.is_cut_short() && !is_spent(&self.state.members()) {
            self.options().recorder.warning(&*self.state.record.pod, EVICTED, &message);
            self.state.record.verdict = Some(Verdict::failed(EVICTED, message));
            self.save_at = Some(Instant::now());
        }
    }

    /// A program may answer the stop signal with 0 although its work is not done. So before that signal, the record
    /// must say that the run is to be repeated, or that the pod has failed.
    async fn halt(&mut self) {
        let members = self.state.members();
        let working =
            members.iter().filter(|member| member.is_running() && matches!(member.role, Role::Init | Role::Main));
        let indexes: Vec<_> = working.clone().map(|member| member.index).collect();
        let working: Vec<_> =
            working.map(|member| (member.container.name.clone(), member.restarts_after_failure())).collect();
        if working.is_empty() || self.state.is_cut_short() || is_spent(&members) {
            return;
        }
        let record = &mut self.state.record;
        for (name, restarts) in working {
            if let Some(run) = record.run_mut(&name).filter(|_| restarts) {
                run.replaced = true;
            } else {
                let message = "Pod was terminated in response to imminent node shutdown.";
                (record.verdict, record.is_disrupted) = (Some(Verdict::failed("Terminated", message.into())), true);
            }
        }
        self.save_at = Some(Instant::now());
        self.catch_up().await;
        // If the disk will not take that, only the exit code can tell.
        if !self.is_saved() && spec(&self.state.record.pod).restart_policy.as_deref() != Some("Always") {
            for index in indexes {
                self.signal(index, Stop::Kill).await;
            }
        }
    }
}
