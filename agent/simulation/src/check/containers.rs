//! No container runs twice that must not.

use std::{collections::BTreeMap, time::Duration};

use super::{Fact, Fields, PODS, Start, Verdict, World, require};

#[derive(Default)]
pub struct Containers {
    /// By UID. A node may start a pod that the server has already forgotten.
    pods: BTreeMap<String, Pod>,
}

#[derive(Default)]
struct Pod {
    name: String,
    node: String,
    policy: String,
    /// The containers whose start the server knows of.
    reported: Vec<String>,
    /// The last run of each container, with the time of its success if it is heading for one.
    runs: BTreeMap<String, Option<Duration>>,
}

impl Containers {
    pub fn observe(&mut self, world: &World, fact: &Fact) -> Verdict {
        match fact {
            Fact::Write(change) if change.collection == PODS => {
                let stored = change.latest();
                let pod = self.pods.entry(stored.uid().into()).or_default();
                (pod.name, pod.node) = (stored.name().into(), stored.node().into());
                pod.policy = stored["spec"]["restartPolicy"].text().into();
                let statuses =
                    ["initContainerStatuses", "containerStatuses"].map(|list| stored["status"][list].items());
                let started = statuses.into_iter().flatten().filter(|status| status["containerID"].is_string());
                pod.reported = started.map(|status| status["name"].text().into()).collect();
            }
            Fact::Started(start) => return self.start(world, start),
            // A success may not have reached the disk, and init containers run again in a new sandbox.
            Fact::PowerCut(node) => {
                self.on(node).flat_map(|pod| pod.runs.values_mut()).for_each(|success| *success = None)
            }
            // Nothing is left that knows of a start which the server never heard of.
            Fact::Wiped(node) => self.on(node).for_each(|pod| pod.runs.retain(|name, _| pod.reported.contains(name))),
            _ => {}
        }
        Ok(())
    }

    fn on(&mut self, node: &str) -> impl Iterator<Item = &mut Pod> {
        self.pods.values_mut().filter(move |pod| pod.node == node)
    }

    fn start(&mut self, world: &World, start: &Start) -> Verdict {
        let Start { node, container, .. } = start;
        let Pod { name, node: bound, policy, runs, .. } = self.pods.entry(start.pod.clone()).or_default();
        require!(bound == node, "pod {name} runs on {node}, but is bound to {bound:?}");
        require!(!start.is_running_already, "container {container} of pod {name} runs twice at once");
        let success = start.exits.filter(|(_, code)| *code == 0).map(|(after, _)| world.now + after);
        let Some(earlier) = runs.insert(container.clone(), success) else { return Ok(()) };
        require!(policy != "Never", "container {container} of pod {name} runs twice, though it must never restart");
        require!(
            policy != "OnFailure" || earlier.is_none_or(|success| success > world.now),
            "container {container} of pod {name} runs twice, though it had succeeded"
        );
        Ok(())
    }
}
