//! Keeps the status of each PodDisruptionBudget, from which the server decides on evictions.
//!
//! The server charges an eviction to that same status, so it is only ever replaced at the version that was planned from.

mod plan;
mod scale;
mod stale;
#[cfg(test)]
mod tests;

use async_trait::async_trait;
use coracle_client::{
    Error, Object, Recorder, Write,
    cache::{Change, Target, View},
};
use coracle_model::{pod::PodExt, selector::LabelSelector};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};

use self::plan::{Plan, Trouble};
pub(crate) use self::stale::StaleDisruptions;
use crate::{
    driver::{Controller, Turn},
    workload::Memories,
};

#[derive(Default)]
pub(crate) struct BudgetController(Memories<()>);

/// An empty selector selects every pod of the namespace, and an absent one none.
fn selector(budget: &PodDisruptionBudget) -> Option<LabelSelector> {
    LabelSelector::from_typed(budget.spec.as_ref()?.selector.as_ref()?).ok()
}

fn counts_alike(old: &Pod, new: &Pod) -> bool {
    (old.is_ready(), old.is_terminating(), old.labels(), old.controller())
        == (new.is_ready(), new.is_terminating(), new.labels(), new.controller())
}

fn tell(recorder: &Recorder, budget: &PodDisruptionBudget, plan: &Plan) {
    for pod in &plan.survivors {
        let message = format!("Its eviction was charged to the budget {}, but it was not deleted", budget.key());
        recorder.warning(&**pod, "NotDeleted", message);
    }
    match &plan.trouble {
        None => {}
        Some(Trouble::NoPods) => recorder.normal(budget, "NoPods", "No matching pods found"),
        Some(Trouble::Unmanaged) => {
            let message =
                "Some of its pods have no controller to say how many there should be; set minAvailable to an integer";
            recorder.warning(budget, "UnmanagedPods", message);
        }
        Some(Trouble::Unscalable(why)) => {
            let message = format!("Failed to calculate the number of expected pods: {why}");
            recorder.warning(budget, "CalculateExpectedPodCountFailed", message);
        }
    }
}

#[async_trait]
impl Controller for BudgetController {
    fn name(&self) -> &'static str {
        "disruption-controller"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        if let Some(change) = change.of::<PodDisruptionBudget>() {
            change.sides().take(1).for_each(|budget| enqueue(Target::of::<PodDisruptionBudget>(budget.key())));
        }
        if let Some(owner) = change.latest().filter(|_| scale::is_moved_by(change)) {
            let budgets = view.in_namespace::<PodDisruptionBudget>(owner.namespace());
            budgets.for_each(|budget| enqueue(Target::of::<PodDisruptionBudget>(budget.key())));
        }
        let Some(change) = change.of::<Pod>() else { return };
        if change.old.as_ref().zip(change.new.as_ref()).is_some_and(|(old, new)| counts_alike(old, new)) {
            return;
        }
        for budget in change.sides().take(1).flat_map(|pod| view.in_namespace::<PodDisruptionBudget>(pod.namespace())) {
            if selector(&budget).is_some_and(|selector| change.sides().any(|pod| selector.matches(pod.labels()))) {
                enqueue(Target::of::<PodDisruptionBudget>(budget.key()));
            }
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let context = turn.context;
        let (budget, plan) = {
            let view = context.cache.view();
            let Some(budget) = view.get::<PodDisruptionBudget>(&target.key) else {
                self.0.forget(&target.key);
                return Ok(());
            };
            let selector = selector(&budget);
            let mut pods: Vec<_> = view.in_namespace::<Pod>(budget.namespace()).collect();
            pods.retain(|pod| selector.as_ref().is_some_and(|selector| selector.matches(pod.labels())));
            let scale = || scale::total(&pods, &view);
            let plan = self
                .0
                .plan(&*budget, context.clock.now(), |stopwatch, ()| plan::plan(&budget, &pods, &scale, stopwatch));
            (budget, plan)
        };
        plan.wake_after.inspect(|&wait| turn.wake_after(wait));
        if budget.status.as_ref() != Some(&plan.status) {
            let wanted = PodDisruptionBudget { status: Some(plan.status.clone()), ..(*budget).clone() };
            turn.write(&Write::update_status(&wanted)).await?;
            tell(&context.recorder, &budget, &plan);
        }
        Ok(())
    }
}
