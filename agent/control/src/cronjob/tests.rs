//! The clock starts at midnight of 1 January 2030, UTC.

use std::time::Duration;

use coracle_clock::SignedDuration;
use serde_json::{Value, json};

use super::*;
use crate::testing::{Cluster, START};

async fn start(spec: Value) -> Cluster {
    let mut cluster = Cluster::start().await;
    cluster.drive(CronJobController::default());
    add(&cluster, spec).await;
    cluster
}

async fn add(cluster: &Cluster, mut spec: Value) {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "app:1"}]});
    spec["jobTemplate"] = json!({"spec": {"template": {"spec": pod}}});
    cluster
        .create::<CronJob>(
            serde_json::from_value(json!({"metadata": {"name": "c", "namespace": "default"}, "spec": spec})).unwrap(),
        )
        .await;
}

async fn minutes_pass(cluster: &Cluster, minutes: u64) {
    cluster.run_for(Duration::from_secs(minutes * 60 + 1)).await;
}

/// The minute of each Job, counted from the start.
async fn runs(cluster: &Cluster) -> Vec<i64> {
    let minute = |job: &Job| job.name()[2..].parse::<i64>().unwrap() - START.as_second() / 60;
    cluster.list::<Job>().await.iter().map(minute).collect()
}

async fn complete(cluster: &Cluster, minute: i64) {
    let now = Time(cluster.context.clock.now());
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|name| json!({"type": name, "status": "True"}));
    let status = json!({"conditions": conditions, "startTime": now, "completionTime": now});
    cluster.patch_status::<Job>(&format!("c-{}", START.as_second() / 60 + minute), status).await;
    cluster.settle().await;
}

#[tokio::test(start_paused = true)]
async fn each_policy_treats_a_run_that_is_still_going_in_its_way() {
    for (policy, while_going, after_its_end) in [
        ("Allow", vec![10, 20, 30], vec![10, 20, 30]),
        ("Forbid", vec![10], vec![10, 30]),
        ("Replace", vec![30], vec![30]),
    ] {
        let cluster = start(json!({"schedule": "*/10 * * * *", "concurrencyPolicy": policy})).await;
        minutes_pass(&cluster, 35).await;
        assert_eq!(runs(&cluster).await, while_going, "{policy}");
        assert_eq!(cluster.get::<CronJob>("c").await.status.unwrap().active.unwrap().len(), while_going.len());
        complete(&cluster, while_going[0]).await;
        assert_eq!(runs(&cluster).await, after_its_end, "{policy}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_years_switched_off_there_is_one_run_unless_its_deadline_has_passed() {
    const YEARS: i64 = 3 * 365 * 24 * 60;
    for (spec, expected) in [
        (json!({"schedule": "* * * * *"}), vec![YEARS + 50]),
        (json!({"schedule": "15 * * * *"}), vec![YEARS + 15]),
        (json!({"schedule": "0 * * * *", "timeZone": "Asia/Kathmandu"}), vec![YEARS + 15]),
        (json!({"schedule": "@every 20m"}), vec![YEARS + 40]),
        (json!({"schedule": "15 * * * *", "startingDeadlineSeconds": 2200}), vec![YEARS + 15]),
        (json!({"schedule": "15 * * * *", "startingDeadlineSeconds": 2000}), vec![]),
        (json!({"schedule": "* * * * *", "suspend": true}), vec![]),
    ] {
        let mut cluster = Cluster::start().await;
        add(&cluster, spec.clone()).await;
        cluster.context.clock.step(SignedDuration::from_mins(YEARS + 50));
        cluster.drive(CronJobController::default());
        cluster.run_for(Duration::from_secs(30)).await;
        assert_eq!(runs(&cluster).await, expected, "{spec}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_is_never_repeated_when_its_job_is_gone_or_the_clock_steps_back() {
    let cluster = start(json!({"schedule": "*/10 * * * *", "successfulJobsHistoryLimit": 0})).await;
    minutes_pass(&cluster, 10).await;
    complete(&cluster, 10).await;
    cluster.context.clock.step(SignedDuration::from_mins(-60));
    minutes_pass(&cluster, 65).await;
    assert_eq!(runs(&cluster).await, [0; 0]);
    assert!(cluster.get::<CronJob>("c").await.status.unwrap().last_successful_time.is_some());
    minutes_pass(&cluster, 5).await;
    assert_eq!(runs(&cluster).await, [20]);
}

#[tokio::test(start_paused = true)]
async fn a_run_in_the_far_future_does_not_hold_up_those_before_it() {
    const CENTURY: i64 = 36_500 * 24 * 60;
    let cluster = start(json!({"schedule": "*/10 * * * *"})).await;
    cluster.context.clock.step(SignedDuration::from_mins(CENTURY));
    minutes_pass(&cluster, 1).await;
    cluster.context.clock.step(SignedDuration::from_mins(-CENTURY));
    minutes_pass(&cluster, 20).await;
    assert_eq!(runs(&cluster).await, [10, 20, CENTURY]);
}

#[tokio::test(start_paused = true)]
async fn only_the_newest_finished_jobs_are_kept_and_waiting_writes_nothing() {
    let cluster = start(json!({"schedule": "1-4 0 * * *", "successfulJobsHistoryLimit": 2})).await;
    for minute in 1..=4 {
        minutes_pass(&cluster, 1).await;
        complete(&cluster, minute).await;
    }
    assert_eq!(runs(&cluster).await, [3, 4]);
    cluster.faults.forget_calls();
    minutes_pass(&cluster, 600).await;
    assert_eq!(cluster.faults.writes().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_job_from_the_far_future_does_not_crowd_later_ones_out_of_the_history() {
    const YEAR: i64 = 365 * 24 * 60;
    let cluster = start(json!({"schedule": "*/10 * * * *", "successfulJobsHistoryLimit": 1})).await;
    cluster.context.clock.step(SignedDuration::from_mins(YEAR));
    minutes_pass(&cluster, 1).await;
    complete(&cluster, YEAR).await;
    cluster.context.clock.step(SignedDuration::from_mins(-YEAR));
    for minute in [10, 20] {
        minutes_pass(&cluster, 10).await;
        complete(&cluster, minute).await;
        assert_eq!(runs(&cluster).await, [minute, YEAR]);
    }
}
