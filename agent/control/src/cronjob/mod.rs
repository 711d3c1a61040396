//! The CronJob controller: one Job for each time of a schedule, and of those that were missed only the last.

mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use coracle_client::{
    Error, Object, ObjectKey, Write,
    cache::{Change, Target, View},
};
use coracle_model::kinds::{CRON_JOB, JOB};
use k8s_openapi::{
    api::batch::v1::{CronJob, Job},
    apimachinery::pkg::apis::meta::v1::Time,
};

pub use self::plan::AHEAD;
use self::plan::{Memory, Plan, Snapshot};
use crate::{
    driver::{Controller, Turn},
    workload::{Memories, claim::controller_key},
};

#[derive(Default)]
pub(crate) struct CronJobController {
    memories: Memories<Memory>,
}

#[async_trait]
impl Controller for CronJobController {
    fn name(&self) -> &'static str {
        "cronjob-controller"
    }

    fn observe(&self, change: &Change, _: &View, enqueue: &mut dyn FnMut(Target)) {
        let keys = change.sides().filter_map(|side| match change.kind {
            kind if *kind == CRON_JOB => Some(side.key()),
            kind if *kind == JOB => controller_key(side, &CRON_JOB),
            _ => None,
        });
        keys.for_each(|key| enqueue(Target::of::<CronJob>(key)));
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let Some((cron, plan)) = self.decide(&target.key, turn) else { return Ok(()) };
        let (Plan { delete, create, mut status, events, wake_after }, recorder) = (plan, &turn.context.recorder);
        wake_after.into_iter().for_each(|delay| turn.wake_after(delay));
        for job in &delete {
            turn.write_if_present(&Write::delete(&**job)).await?;
            recorder.normal(&*cron, "SuccessfulDelete", format!("Deleted job {}", job.name()));
            status.active.iter_mut().for_each(|active| active.retain(|it| it.uid.as_deref() != Some(job.uid())));
        }
        let mut created = Ok(());
        if let Some((job, due)) = create {
            match turn.write(&Write::create(&job)).await {
                Ok(_) => {
                    recorder.normal(&*cron, "SuccessfulCreate", format!("Created job {}", job.name()));
                    status.last_schedule_time = Some(Time(due));
                }
                Err(error) if error.is_namespace_terminating() => {}
                Err(error) => {
                    if !error.is_already_exists() {
                        recorder.warning(&*cron, "FailedCreate", format!("Error creating job: {error}"));
                    }
                    created = Err(error);
                }
            }
        }
        status.active.take_if(|active| active.is_empty());
        if cron.status.clone().unwrap_or_default() != status {
            turn.write_if_present(&Write::update_status(&CronJob { status: Some(status), ..(*cron).clone() })).await?;
        }
        for (severity, reason, message) in events {
            recorder.record(&CRON_JOB, &*cron, None, severity, reason, message);
        }
        created
    }
}

impl CronJobController {
    fn decide(&self, key: &ObjectKey, turn: &Turn<'_>) -> Option<(Arc<CronJob>, Plan)> {
        let view = turn.context.cache.view();
        let Some(cron) = view.get::<CronJob>(key).filter(|cron| !cron.is_deleting()) else {
            self.memories.forget(key);
            return None;
        };
        let snapshot = Snapshot {
            cron: &cron,
            jobs: &view.controlled_by::<Job>(&*cron).collect::<Vec<_>>(),
            taken: &|name| view.object(&JOB, &ObjectKey::new(&key.namespace, name)).is_some(),
            now: turn.context.clock.now(),
        };
        let plan = self.memories.edit(&*cron, |memory| plan::plan(&snapshot, memory));
        Some((cron.clone(), plan))
    }
}
