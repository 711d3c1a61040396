//! Explains a Job: its outcome or what it waits for, its tries, and the pods that went wrong.

use std::sync::Arc;

use coracle_client::Object;
use coracle_control::job::{next_try, other_manager};
use coracle_model::pod::PodExt;
use k8s_openapi::api::{
    batch::v1::{Job, JobCondition, JobSpec, JobStatus},
    core::v1::Pod,
};

use crate::{
    explanation::{Completions, Explanation, Health, Share},
    history::{self, Loss},
    pod,
    snapshot::Snapshot,
    subject::Topic,
    text::{ago, count, span, warning_text},
    workload::{deletion, failed_create, inherit, starting, troubled},
};

pub fn explain(job: &Job, snapshot: &Snapshot) -> Explanation {
    let mut it = Explanation::of(Topic::Job, job);
    let Some(spec) = &job.spec else { return it };
    let (status, pods) = (job.status.clone().unwrap_or_default(), snapshot.pods_of(job));
    let holding = |kinds: &[&str]| {
        status.conditions.iter().flatten().find(|one| kinds.contains(&one.type_.as_str()) && one.status == "True")
    };
    let (done, wanted) = (status.succeeded.unwrap_or(0), spec.completions.unwrap_or(1));
    it.facts.completions = Some(Completions { done, wanted });
    it.facts.tries = tries(spec, &status);
    deletion(&mut it, job, snapshot);

    if let Some(success) = holding(&["Complete", "SuccessCriteriaMet"]) {
        it.find(Health::Ok, "Complete", format!("It finished successfully{}.", when(success, snapshot)));
        return it;
    }
    let mut shown = troubled(pods.iter().filter(|pod| !pod.is_finished()), snapshot);
    let losses = history::losses(job, &pods, snapshot);
    if let Some(failure) = holding(&["Failed", "FailureTarget"]) {
        failed(&mut it, spec, failure, &losses, snapshot);
        let anew = format!("To run it again, `kubectl delete {}` and apply it anew.", it.target());
        it.advise(mend_cron_job(job).unwrap_or(anew));
    } else if !job.is_deleting() {
        under_way(&mut it, job, spec, &pods, &losses, snapshot);
        inherit(&mut it, &shown);
        if shown.is_empty() {
            shown.extend(starting(&pods, snapshot));
        }
    }
    note_losses(&mut it, &losses);
    if wanted > 1 {
        it.note(format!("{done} of {wanted} pods have succeeded."));
    }
    if let Some(indexes) = status.failed_indexes.as_deref().filter(|indexes| !indexes.is_empty()) {
        it.note(format!("These indexes have failed for good: {indexes}."));
    }
    match pods.iter().filter(|pod| pod.phase() == "Failed").max_by_key(|pod| pod.created_at()) {
        Some(last) => shown.push(pod::explain(last, snapshot)),
        None if status.failed > Some(0) && !pods.iter().any(|pod| pod.is_deleting()) => it.note(
            "Its failed pods have been deleted, and their exit codes and output with them: Events record neither.",
        ),
        None => {}
    }
    it.include(shown);
    it
}

/// None where the limit is not on failed pods, but on restarts or for each index.
fn tries(spec: &JobSpec, status: &JobStatus) -> Option<Share> {
    let uncounted = status.uncounted_terminated_pods.iter().flat_map(|pods| &pods.failed).flatten().count();
    let used = i64::from(status.failed.unwrap_or(0)) + uncounted as i64;
    let allowed = i64::from(spec.backoff_limit?) + 1;
    (spec.backoff_limit_per_index.is_none() && !restarts_in_place(spec)).then_some(Share { used, allowed })
}

fn restarts_in_place(spec: &JobSpec) -> bool {
    spec.template.spec.as_ref().is_some_and(|pod| pod.restart_policy.as_deref() == Some("OnFailure"))
}

/// Pods that fail together can overshoot the limit.
fn tries_text(Share { used, allowed }: Share) -> String {
    format!("{} of {allowed} tries used", used.min(allowed))
}

fn when(condition: &JobCondition, snapshot: &Snapshot) -> String {
    ago(condition.last_transition_time.as_ref().map(|time| time.0), snapshot.now)
}

fn failed(it: &mut Explanation, spec: &JobSpec, failure: &JobCondition, losses: &[Loss], snapshot: &Snapshot) {
    let reason = failure.reason.as_deref().unwrap_or("Failed");
    // Restarts and failed pods each have the limit to themselves, and the condition does not say which passed it.
    let allowed = i64::from(spec.backoff_limit.unwrap_or(0)) + 1;
    let evicted = losses.iter().filter(|loss| loss.eviction.is_some()).count() as i64;
    if reason == "BackoffLimitExceeded" && restarts_in_place(spec) && evicted >= allowed {
        it.facts.tries = Some(Share { used: evicted, allowed });
    }
    let cause = match (reason, it.facts.tries, spec.active_deadline_seconds) {
        ("BackoffLimitExceeded", Some(tries), _) => match losses.last().and_then(|loss| loss.eviction) {
            Some(eviction) => format!("{}, and the last pod {eviction}", tries_text(tries)),
            None => tries_text(tries),
        },
        ("BackoffLimitExceeded", ..) if restarts_in_place(spec) => {
            let allowed = restart_limit(spec);
            it.facts.tries = Some(Share { used: allowed, allowed });
            it.note("With restartPolicy: OnFailure, a Job deletes its pods when it reaches its backoffLimit.");
            it.advise("With restartPolicy: Never, a Job keeps its failed pods, their exit codes and their output.");
            format!("its containers kept failing; {allowed} of {allowed} restarts used")
        }
        ("DeadlineExceeded", _, Some(limit)) => {
            it.advise("If it only needs longer, raise activeDeadlineSeconds.");
            format!("it ran past its time limit of {}", span(limit.unsigned_abs()))
        }
        ("PodFailurePolicy", ..) => {
            it.note(failure.message.as_deref().unwrap_or_default());
            "its podFailurePolicy allows no retry of this failure".to_owned()
        }
        _ => failure.message.as_deref().unwrap_or(reason).to_owned(),
    };
    it.find(Health::Failed, reason, format!("It failed for good{}: {cause}.", when(failure, snapshot)));
}

/// Nobody applies the Job of a CronJob.
fn mend_cron_job(job: &Job) -> Option<String> {
    let cron = &job.controller().filter(|owner| owner.kind == "CronJob")?.name;
    Some(format!("If the cause will not pass, mend the jobTemplate of cronjob/{cron}. That applies from its next run."))
}

fn under_way(it: &mut Explanation, job: &Job, spec: &JobSpec, pods: &[Arc<Pod>], losses: &[Loss], snapshot: &Snapshot) {
    let active = pods.iter().filter(|pod| !pod.is_finished() && !pod.is_deleting()).count();
    if let Some(manager) = other_manager(job) {
        it.find(Health::Paused, "ManagedElsewhere", format!("coracle leaves it to {manager}, as managedBy asks."));
    } else if spec.suspend == Some(true) {
        it.find(Health::Paused, "Suspended", "It is suspended, and runs no pods.");
        it.advise(format!(r#"Resume it with `kubectl patch {} -p '{{"spec":{{"suspend":false}}}}'`."#, it.target()));
    } else if spec.parallelism == Some(0) {
        it.find(Health::Paused, "NoParallelism", "Its parallelism is 0, so it runs no pods.");
        it.advise(format!("Raise spec.parallelism with `kubectl edit {}`.", it.target()));
    } else if let Some(next) = next_try(job, pods, snapshot.now) {
        let tries = Share { used: next.tries_used as i64, allowed: next.tries_allowed as i64 };
        let what = next.index.map_or("A pod".to_owned(), |index| format!("The pod of index {index}"));
        // The last loss may be that of another index.
        let eviction = losses.last().and_then(|loss| loss.eviction).filter(|_| next.index.is_none());
        let text =
            format!("{what} {}; {}; {}.", eviction.unwrap_or("failed"), tries_text(tries), it.next_try(next.wait));
        it.facts.tries = Some(tries);
        it.find(Health::Failing, "RetryDelay", text);
        it.advise(match (eviction, mend_cron_job(job).as_deref()) {
            (Some(_), _) => "Just wait: the pod is replaced by itself.",
            (None, Some(advice)) => advice,
            (None, None) => {
                "If the cause will pass, just wait. A Job's template cannot be changed: delete it and apply it anew."
            }
        });
    } else {
        if active < spec.parallelism.unwrap_or(1).try_into().unwrap_or(0) {
            failed_create(it, job, pods, snapshot);
        }
        if active > 0 {
            it.find(Health::Progressing, "Running", format!("It is under way, with {}.", count(active, "pod")));
        } else if it.summary.is_empty() {
            let is_stopping = pods.iter().any(|pod| !pod.is_finished());
            let text = if is_stopping { "It waits for a deleted pod to stop." } else { "It is about to create a pod." };
            it.find(Health::Progressing, "Starting", text);
        }
        if let Some(tries) = it.facts.tries.filter(|tries| tries.used > 0) {
            it.note(format!("So far {}.", tries_text(tries)));
        }
        note_restarts(it, spec, pods);
    }
}

fn note_losses(it: &mut Explanation, losses: &[Loss]) {
    let evicted = losses.iter().rev().filter_map(|loss| Some((&loss.pod, loss.eviction?)));
    for (pod, eviction) in evicted.take(3) {
        it.note(format!("Pod {pod} {eviction}."));
        it.advise(
            "An eviction uses up a try, unless a podFailurePolicy rule ignores the condition DisruptionTarget, \
             which needs restartPolicy: Never.",
        );
    }
    if let Some(Loss { pod, warning: Some(warning), .. }) = losses.last() {
        it.note(format!("The last warning about pod {pod}: {}", warning_text(warning)));
    }
}

fn restart_limit(spec: &JobSpec) -> i64 {
    spec.backoff_limit.unwrap_or(0).max(1).into()
}

fn note_restarts(it: &mut Explanation, spec: &JobSpec, pods: &[Arc<Pod>]) {
    let live = pods.iter().filter(|pod| !pod.is_finished()).flat_map(|pod| &pod.status);
    let containers = live.flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses));
    let used: i64 = containers.flatten().map(|container| i64::from(container.restart_count)).sum();
    if restarts_in_place(spec) && used > 0 {
        let allowed = restart_limit(spec);
        it.note(format!("{used} of {allowed} restarts used. The Job fails when the last one is made."));
        it.facts.tries = Some(Share { used, allowed });
    }
}
