//! The Job controller against the real API server, on the paused clock. The tests play the node.

use std::time::Duration;

use coracle_client::{Object, Propagation, Write};
use coracle_clock::Instant;
use coracle_model::{kinds, pod::PodExt};
use jiff::SignedDuration;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Namespace, Pod},
};
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use super::{indexed, job, on_exit};
use crate::{
    job::{JobController, TRACKING, outcome::holding},
    testing::{self, Cluster, Fault},
    workload::builders::{pod, second},
};

const STATUS: &str = "/jobs/job/status";

async fn start(changes: Value) -> (Cluster, AbortHandle) {
    let mut cluster = Cluster::start().await;
    let controller = cluster.drive(JobController::default());
    cluster.create(job(changes)).await;
    cluster.settle().await;
    (cluster, controller)
}

async fn wait(cluster: &Cluster, seconds: u64) {
    cluster.run_for(Duration::from_secs(seconds)).await;
}

async fn active(cluster: &Cluster) -> Vec<String> {
    let pods = cluster.list::<Pod>().await;
    pods.iter().filter(|pod| !pod.is_finished() && !pod.is_deleting()).map(|pod| pod.name().to_owned()).collect()
}

/// Ends the only active pod, and returns its name.
async fn finish(cluster: &Cluster, code: i32) -> String {
    let [name] = active(cluster).await.try_into().unwrap();
    pod(&name).exited(code, second(cluster)).report(cluster).await;
    name
}

/// Waits for an active pod, and returns how long after `since` it was created.
async fn replaced_after(cluster: &Cluster, since: Instant) -> Duration {
    while active(cluster).await.is_empty() {
        assert!(since.elapsed().as_secs() < 700, "no replacement");
        wait(cluster, 1).await;
    }
    cluster.faults.calls("POST", "/pods").last().unwrap().at - since
}

/// The final condition and its reason, and the counts of successes and failures.
async fn outcome(cluster: &Cluster) -> String {
    let status = cluster.get::<Job>("job").await.status.unwrap();
    let end = holding(&status, "Complete").or(holding(&status, "Failed"));
    let end = end.map_or("running".to_owned(), |end| format!("{} {}", end.type_, end.reason.as_ref().unwrap()));
    format!("{end} {}/{}", status.succeeded.unwrap_or(0), status.failed.unwrap_or(0))
}

async fn tracked(cluster: &Cluster) -> usize {
    cluster.list::<Pod>().await.iter().filter(|pod| pod.has_finalizer(TRACKING)).count()
}

#[tokio::test(start_paused = true)]
async fn one_pod_takes_five_writes_and_no_timer() {
    let (cluster, _) = start(json!({})).await;
    let name = finish(&cluster, 0).await;
    assert_eq!(outcome(&cluster).await, "Complete CompletionsReached 1/0");
    wait(&cluster, 3600).await;
    let verbs: Vec<_> = cluster.faults.writes().into_iter().map(|call| call.verb).collect();
    assert_eq!(verbs, ["POST", "PUT", "PUT", "PATCH", "PUT"]);
    assert_eq!(cluster.events("SuccessfulCreate").await, [format!("Created pod: {name}")]);
    assert_eq!(cluster.events("Completed").await.len(), 1);
}

async fn fail_four_times_amid_noise(restart: bool) {
    let (mut cluster, controller) = start(json!({"backoffLimit": 3})).await;
    for (round, due) in [10, 20, 40].into_iter().enumerate() {
        // Pods finish late in a second, which their status does not show.
        cluster.run_for(Duration::from_millis(2700)).await;
        cluster.faults.once("PUT", STATUS, Fault::Answer(409));
        let finished = Instant::now();
        let name = finish(&cluster, 1).await;
        wait(&cluster, 2).await;
        let edit = json!({"metadata": {"annotations": {"edited": round.to_string()}}});
        cluster.patch::<Job>("job", edit.clone()).await;
        cluster.patch::<Pod>(&name, edit).await;
        if restart && round == 1 {
            controller.abort();
            cluster.delete::<Pod>(&name).await;
            cluster.drive(JobController::default());
        }
        let gap = replaced_after(&cluster, finished).await;
        assert!((due * 1000..due * 1000 + 1000).contains(&gap.as_millis()), "{gap:?} instead of {due} s");
    }
    finish(&cluster, 1).await;
    wait(&cluster, 3600).await;
    assert_eq!(outcome(&cluster).await, "Failed BackoffLimitExceeded 0/4");
    assert_eq!(cluster.faults.calls("POST", "/pods").len(), 4);
}

#[tokio::test(start_paused = true)]
async fn g3_edits_and_conflicts_change_neither_the_delays_nor_the_count() {
    fail_four_times_amid_noise(false).await;
}

#[tokio::test(start_paused = true)]
async fn g3_nor_do_a_restart_and_the_deletion_of_a_failed_pod() {
    fail_four_times_amid_noise(true).await;
}

#[tokio::test(start_paused = true)]
async fn g3_a_clock_step_leaves_the_delay_as_it_is() {
    for step in [-86_400, -3, 86_400] {
        let (cluster, _) = start(json!({})).await;
        let finished = Instant::now();
        finish(&cluster, 1).await;
        wait(&cluster, 4).await;
        cluster.context.clock.step(SignedDuration::from_secs(step));
        for edit in 0..4 {
            cluster.patch::<Job>("job", json!({"metadata": {"annotations": {"edited": edit.to_string()}}})).await;
            wait(&cluster, 1).await;
        }
        assert_eq!(replaced_after(&cluster, finished).await.as_secs(), 10, "{step}");
        finish(&cluster, 0).await;
        assert_eq!(outcome(&cluster).await, "Complete CompletionsReached 1/1", "{step}");
    }
}

#[tokio::test(start_paused = true)]
async fn whichever_write_is_lost_or_refused_each_pod_is_made_and_counted_once() {
    for fault in [Fault::LoseReply, Fault::Refuse] {
        for victim in 0..14 {
            let mut cluster = Cluster::start().await;
            cluster.drive(JobController::default());
            cluster.create(job(json!({"completions": 2, "podFailurePolicy": on_exit(42, "Ignore")}))).await;
            let (verb, path) = [("POST", "/pods"), ("PATCH", ""), ("PUT", STATUS)][victim.min(8) / 4];
            for _ in 0..if victim < 8 { victim % 4 } else { victim - 8 } {
                cluster.faults.once(verb, path, Fault::Delay(Duration::ZERO));
            }
            cluster.faults.once(verb, path, fault);
            for (code, due) in [(42, 10), (1, 20), (0, 0), (0, 0)] {
                wait(&cluster, 3).await;
                let finished = Instant::now();
                finish(&cluster, code).await;
                if due > 0 {
                    let gap = replaced_after(&cluster, finished).await.as_secs();
                    assert!((due..due + 3).contains(&gap), "{fault:?} {victim}: {gap} s");
                }
            }
            wait(&cluster, 3).await;
            assert_eq!(outcome(&cluster).await, "Complete CompletionsReached 2/1", "{fault:?} {victim}");
            assert_eq!((cluster.list::<Pod>().await.len(), tracked(&cluster).await), (4, 0), "{fault:?} {victim}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lagging_cache_makes_no_second_pod() {
    let mut cluster = Cluster::start().await;
    cluster.drive(JobController::default());
    cluster.faults.hold_watches("pods");
    cluster.create(job(json!({}))).await;
    wait(&cluster, 600).await;
    cluster.faults.heal();
    cluster.settle().await;
    assert_eq!(cluster.faults.calls("POST", "/pods").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_refused_template_costs_one_request_a_try_and_says_why() {
    let mut cluster = Cluster::start().await;
    cluster.drive(JobController::default());
    cluster.faults.always("POST", "/pods", Fault::Answer(403));
    cluster.create(job(json!({"completions": 50, "parallelism": 50}))).await;
    wait(&cluster, 60).await;
    assert_eq!(cluster.faults.calls("POST", "/pods").len(), 6);
    assert_eq!(cluster.events("FailedCreate").await, ["Error creating: injected Forbidden"]);
    cluster.faults.heal();
    wait(&cluster, 60).await;
    assert_eq!(active(&cluster).await.len(), 50);
}

#[tokio::test(start_paused = true)]
async fn a_terminating_namespace_is_no_error_to_retry() {
    let mut cluster = Cluster::start().await;
    cluster.create::<Namespace>(serde_json::from_value(json!({"metadata": {"name": "doomed"}})).unwrap()).await;
    let mut job = job(json!({}));
    job.metadata.namespace = Some("doomed".into());
    cluster.create(job).await;
    cluster.delete::<Namespace>("doomed").await;
    cluster.drive(JobController::default());
    wait(&cluster, 1).await;
    assert!(!cluster.faults.calls("POST", "/pods").is_empty());
    cluster.faults.forget_calls();
    wait(&cluster, 3600).await;
    assert_eq!((cluster.faults.writes().len(), cluster.list::<Pod>().await.len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn suspending_blames_no_pod_and_resuming_restarts_the_deadline() {
    let (cluster, _) = start(json!({"backoffLimit": 0, "activeDeadlineSeconds": 30})).await;
    wait(&cluster, 20).await;
    cluster.patch::<Job>("job", json!({"spec": {"suspend": true}})).await;
    wait(&cluster, 100).await;
    cluster.delete_now::<Pod>(cluster.list::<Pod>().await[0].name()).await;
    cluster.patch::<Job>("job", json!({"spec": {"suspend": false}})).await;
    wait(&cluster, 29).await;
    assert_eq!((outcome(&cluster).await, active(&cluster).await.len()), ("running 0/0".into(), 1));
    wait(&cluster, 2).await;
    assert_eq!((outcome(&cluster).await, active(&cluster).await.len()), ("running 0/1".into(), 0));
    cluster.delete_now::<Pod>(cluster.list::<Pod>().await[0].name()).await;
    cluster.settle().await;
    assert_eq!(outcome(&cluster).await, "Failed DeadlineExceeded 0/1");
}

#[tokio::test(start_paused = true)]
async fn an_index_is_retried_after_its_own_delay_until_its_limit() {
    let (cluster, _) = start(indexed(2, json!({"backoffLimitPerIndex": 1, "backoffLimit": null}))).await;
    pod(&active(&cluster).await[0]).exited(0, 0).report(&cluster).await;
    let finished = Instant::now();
    finish(&cluster, 1).await;
    assert_eq!(replaced_after(&cluster, finished).await.as_secs(), 10);
    finish(&cluster, 1).await;
    assert_eq!(outcome(&cluster).await, "Failed FailedIndexes 1/2");
    let status = cluster.get::<Job>("job").await.status.unwrap();
    assert_eq!([status.completed_indexes.unwrap(), status.failed_indexes.unwrap()], ["0", "1"]);
}

#[tokio::test(start_paused = true)]
async fn pods_that_a_success_stops_are_no_failures() {
    let (cluster, _) =
        start(indexed(2, json!({"backoffLimit": 0, "successPolicy": {"rules": [{"succeededCount": 1}]}}))).await;
    let [leader, straggler] = active(&cluster).await.try_into().unwrap();
    cluster.faults.once("PUT", STATUS, Fault::Refuse);
    pod(&leader).exited(0, 0).report(&cluster).await;
    wait(&cluster, 5).await;
    assert_eq!((outcome(&cluster).await, active(&cluster).await.len()), ("running 1/0".into(), 0));
    pod(&straggler).exited(143, 5).report(&cluster).await;
    assert_eq!(outcome(&cluster).await, "Complete SuccessPolicy 1/0");
}

#[tokio::test(start_paused = true)]
async fn pods_of_a_deleted_job_lose_the_finalizer_even_across_a_restart() {
    for (propagation, restart) in
        [(Propagation::Background, false), (Propagation::Background, true), (Propagation::Foreground, false)]
    {
        let (mut cluster, controller) = start(json!({"completions": 2, "parallelism": 2})).await;
        assert_eq!(tracked(&cluster).await, 2);
        if restart {
            controller.abort();
        }
        let job = cluster.get::<Job>("job").await;
        cluster.user.write(&Write::delete_with(&kinds::JOB, &job, None, Some(propagation))).await.unwrap();
        cluster.delete_now::<Pod>(&active(&cluster).await[0]).await;
        cluster.settle().await;
        if restart {
            cluster.drive(JobController::default());
        }
        wait(&cluster, 60).await;
        assert_eq!((tracked(&cluster).await, cluster.list::<Pod>().await.len()), (0, 1), "{propagation:?} {restart}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_matching_orphan_is_adopted_and_a_relabelled_pod_is_let_go() {
    let mut cluster = Cluster::start().await;
    cluster.drive(JobController::default());
    cluster.create(testing::pod("orphan").label("app", "a").build()).await;
    let mut job = job(json!({"manualSelector": true, "selector": {"matchLabels": {"app": "a"}}}));
    job.spec.as_mut().unwrap().template.metadata = serde_json::from_value(json!({"labels": {"app": "a"}})).unwrap();
    cluster.create(job).await;
    cluster.settle().await;
    assert_eq!((active(&cluster).await, tracked(&cluster).await), (vec!["orphan".to_owned()], 1));

    cluster.patch::<Pod>("orphan", json!({"metadata": {"labels": {"app": "b"}}})).await;
    cluster.settle().await;
    let orphan = cluster.get::<Pod>("orphan").await;
    assert!(orphan.controller().is_none() && orphan.finalizers().is_empty());
    assert_eq!((active(&cluster).await.len(), outcome(&cluster).await), (2, "running 0/0".into()));
}

#[tokio::test(start_paused = true)]
async fn a_job_with_another_manager_is_left_alone() {
    let (cluster, _) = start(json!({"managedBy": "example.com/queue"})).await;
    wait(&cluster, 60).await;
    assert!(cluster.faults.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_time_to_live_runs_from_the_end_and_can_be_extended_at_the_last_moment() {
    let (cluster, _) = start(json!({"ttlSecondsAfterFinished": 8})).await;
    wait(&cluster, 20).await;
    finish(&cluster, 0).await;
    cluster.faults.hold_watches("jobs");
    cluster.patch::<Job>("job", json!({"spec": {"ttlSecondsAfterFinished": 30}})).await;
    wait(&cluster, 15).await;
    cluster.faults.heal();
    wait(&cluster, 14).await;
    assert!(!cluster.get::<Job>("job").await.is_deleting());
    wait(&cluster, 2).await;
    assert_eq!(cluster.get::<Job>("job").await.finalizers(), ["foregroundDeletion"]);
}
