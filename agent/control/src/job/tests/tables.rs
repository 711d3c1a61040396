//! The Job planner, case by case. Every plan is made at second 0.

use std::sync::Arc;

use coracle_client::Object;
use coracle_model::annotations::FailureRun;
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use serde_json::{Value, json};

use super::{indexed, job, on_exit};
use crate::{
    job::{
        TRACKING,
        indexes::INDEX,
        next_try,
        plan::{Plan, plan},
    },
    workload::{
        Stopwatch,
        builders::{PodBuilder, at, pod},
        template::set,
    },
};

const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";

fn tracked(name: &str) -> PodBuilder {
    pod(name).on("n1").with("metadata.finalizers", json!([TRACKING]))
}

fn live(name: &str) -> PodBuilder {
    tracked(name).ready(-50)
}

/// It ended long enough ago for any delay to have passed.
fn ended(name: &str, code: i32) -> PodBuilder {
    tracked(name).exited(code, -900)
}

fn nth(index: usize, pod: PodBuilder) -> PodBuilder {
    pod.annotation(INDEX, index)
}

fn with_status(job: Job, status: Value) -> Job {
    Job { status: serde_json::from_value(status).unwrap(), ..job }
}

fn with_run(mut job: Job, uid: &str, failures: u32, second: i64, ignored: &[&str]) -> Job {
    let ignored = ignored.iter().map(|uid| uid.to_string()).collect();
    let run = FailureRun { job: uid.into(), failures, finished_at: at(second), ignored };
    set(&mut job.metadata.annotations, FailureRun::KEY, run.to_annotation());
    job
}

fn planned(job: &Job, pods: Vec<PodBuilder>) -> Plan {
    let pods: Vec<_> = pods.into_iter().map(PodBuilder::build).collect();
    plan(job, &pods, &|_| false, &mut Stopwatch::at(at(0))).unwrap()
}

/// The steps, true conditions and timer of a plan. A new pod shows as its index, or as `+`.
fn summary(plan: &Plan) -> String {
    let names = |pods: &[Arc<Pod>]| pods.iter().map(|pod| pod.name().to_owned()).collect::<Vec<_>>();
    let conditions = plan.status.conditions.iter().flatten().filter(|condition| condition.status == "True");
    let parts = [
        ("create", plan.create.iter().map(|pod| pod.annotation(INDEX).unwrap_or("+").to_owned()).collect()),
        ("discard", names(&plan.discard)),
        ("release", names(&plan.release)),
        ("stop", names(&plan.stop)),
        ("is", conditions.clone().map(|condition| condition.type_.clone()).collect()),
        ("for", conditions.take(1).filter_map(|condition| condition.reason.clone()).collect()),
        ("wake", plan.wake_after.iter().map(|delay| delay.as_secs().to_string()).collect()),
    ];
    let parts =
        parts.iter().filter(|(_, items)| !items.is_empty()).map(|(verb, items)| format!("{verb} {}", items.join(",")));
    parts.collect::<Vec<_>>().join(" ")
}

fn check(cases: Vec<(&str, Job, Vec<PodBuilder>, &str)>) {
    for (case, job, pods, expected) in cases {
        assert_eq!(summary(&planned(&job, pods)), expected, "{case}");
    }
}

#[test]
#[rustfmt::skip]
fn a_job_runs_just_the_pods_that_it_still_needs() {
    let three = || job(json!({"completions": 3, "parallelism": 2}));
    let queue = || job(json!({"completions": null, "parallelism": 3}));
    let patient = || job(json!({"podReplacementPolicy": "Failed"}));
    check(vec![
        ("new", three(), vec![], "create +,+"),
        ("both slots busy", three(), vec![live("a"), tracked("b")], ""),
        ("one completion left", with_status(three(), json!({"succeeded": 1})), vec![ended("a", 0)], "create + release a"),
        ("scaled down", job(json!({})), vec![live("a"), tracked("b"), tracked("c").running()], "discard b,c"),
        ("a half-discarded pod goes first", job(json!({})), vec![tracked("a"), pod("b").on("n1").ready(-9)], "discard b"),
        ("a work queue starts full", queue(), vec![], "create +,+,+"),
        ("and only drains after a success", queue(), vec![ended("a", 0), live("b")], "release a"),
        ("suspended", job(json!({"suspend": true})), vec![live("a")], "discard a is Suspended for JobSuspended"),
        ("a deleted pod frees its slot", job(json!({})), vec![live("a").deleted(-20)], "create + release a"),
        ("unless it must end first", patient(), vec![live("a").deleted(-20)], ""),
        ("lowest free indexes", with_status(job(indexed(6, json!({"parallelism": 3}))), json!({"completedIndexes": "0,3"})), vec![nth(1, live("a"))], "create 2,4"),
        ("duplicate and invalid indexes", job(indexed(3, json!({}))), vec![nth(0, live("a")), nth(0, tracked("b")), nth(3, live("c"))], "discard c,b"),
        ("a vast Job", job(indexed(i32::MAX, json!({"parallelism": 2}))), vec![], "create 0,1"),
    ]);
    assert_eq!(planned(&job(json!({"completions": 900, "parallelism": 900})), vec![]).create.len(), 500);
}

#[test]
#[rustfmt::skip]
fn the_first_outcome_that_applies_wins_and_is_final_only_when_all_is_counted() {
    let limit = |limit: i32| job(json!({"backoffLimit": limit, "completions": 2, "parallelism": 2}));
    let in_place = |limit: i32| job(json!({"backoffLimit": limit, "template": {"spec": {"restartPolicy": "OnFailure", "containers": []}}}));
    let deadline = |changes, started| with_status(job(changes), json!({"startTime": at(started)}));
    let policy = |action| job(json!({"podFailurePolicy": on_exit(42, action), "backoffLimit": 0}));
    let rule = |rule: Value, done: &str| with_status(job(indexed(4, json!({"parallelism": 1, "successPolicy": {"rules": [rule]}}))), json!({"completedIndexes": done}));
    let decided = |kind: &str| with_status(limit(0), json!({"conditions": [{"type": kind, "status": "True", "reason": "Earlier"}]}));
    let per_index = |changes| job(indexed(2, changes));
    check(vec![
        ("last success", job(json!({})), vec![ended("a", 0)], "release a is SuccessCriteriaMet for CompletionsReached"),
        ("and counted", with_status(job(json!({})), json!({"uncountedTerminatedPods": {"succeeded": ["a"]}})), vec![], "is SuccessCriteriaMet,Complete for CompletionsReached"),
        ("nothing to do", job(json!({"completions": 0})), vec![], "is SuccessCriteriaMet,Complete for CompletionsReached"),
        ("at the limit", limit(1), vec![ended("a", 1), live("b")], "create + release a"),
        ("over it", limit(0), vec![ended("a", 1), live("b")], "release a,b stop b is FailureTarget for BackoffLimitExceeded"),
        ("failure beats success", job(json!({"backoffLimit": 0})), vec![ended("a", 0), ended("b", 1)], "release a,b is FailureTarget for BackoffLimitExceeded"),
        ("restarts below the limit", in_place(2), vec![live("a").restarts(1)], ""),
        ("restarts at it", in_place(2), vec![live("a").restarts(2)], "release a stop a is FailureTarget for BackoffLimitExceeded"),
        ("no restart, limit 0", in_place(0), vec![live("a").restarts(0)], ""),
        ("deadline ahead", deadline(json!({"activeDeadlineSeconds": 60}), -45), vec![live("a")], "wake 15"),
        ("deadline reached", deadline(json!({"activeDeadlineSeconds": 60}), -60), vec![], "is FailureTarget,Failed for DeadlineExceeded"),
        ("no deadline while suspended", deadline(json!({"activeDeadlineSeconds": 60, "suspend": true}), -99), vec![], "is Suspended for JobSuspended"),
        ("a fresh one on resuming", with_status(job(json!({"activeDeadlineSeconds": 60})), json!({"startTime": at(-99), "conditions": [{"type": "Suspended", "status": "True"}]})), vec![], "create + wake 60"),
        ("FailJob", policy("FailJob"), vec![ended("a", 42)], "release a is FailureTarget for PodFailurePolicy"),
        ("Ignore", policy("Ignore"), vec![ended("a", 42)], "create + release a"),
        ("no rule matches", policy("Ignore"), vec![ended("a", 41)], "release a is FailureTarget for BackoffLimitExceeded"),
        ("listed indexes done", rule(json!({"succeededIndexes": "0,2"}), "0,2"), vec![nth(1, live("a"))], "release a stop a is SuccessCriteriaMet for SuccessPolicy"),
        ("not all of them", rule(json!({"succeededIndexes": "0,2"}), "0,1"), vec![], "create 2"),
        ("enough of any", rule(json!({"succeededCount": 2}), "1,3"), vec![], "is SuccessCriteriaMet,Complete for SuccessPolicy"),
        ("too few of the listed", rule(json!({"succeededIndexes": "0-2", "succeededCount": 2}), "1,3"), vec![], "create 0"),
        ("a stored success stands", decided("SuccessCriteriaMet"), vec![ended("a", 1)], "release a is SuccessCriteriaMet for Earlier"),
        ("a straggler holds the end", decided("FailureTarget"), vec![pod("a").running().deleted(-1)], "is FailureTarget for Earlier"),
        ("all indexes ended", per_index(json!({"backoffLimitPerIndex": 0})), vec![nth(0, ended("a", 0)), nth(1, ended("b", 1))], "release a,b is FailureTarget for FailedIndexes"),
        ("too many failed", per_index(json!({"backoffLimitPerIndex": 5, "maxFailedIndexes": 0, "podFailurePolicy": on_exit(42, "FailIndex")})), vec![nth(1, ended("a", 42))], "release a is FailureTarget for MaxFailedIndexesExceeded"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_delay_follows_the_stored_run_and_new_failures() {
    let after = |failures, second| with_run(job(json!({"completions": 9})), "job-uid", failures, second, &[]);
    let exited = |name, code, second| tracked(name).exited(code, second);
    let ignoring = || job(json!({"podFailurePolicy": on_exit(42, "Ignore")}));
    let per_index = || job(indexed(2, json!({"backoffLimitPerIndex": 2})));
    let second_try = |pod: PodBuilder| nth(0, pod.annotation(INDEX_FAILURES, 1));
    check(vec![
        ("just failed", job(json!({})), vec![exited("a", 1, 0)], "release a wake 10"),
        ("from the end of its second", job(json!({})), vec![exited("a", 1, -4)], "release a wake 7"),
        ("a node in the future", job(json!({})), vec![exited("a", 1, 9000)], "release a wake 10"),
        ("a node in the past", job(json!({})), vec![exited("a", 1, -9000).created(-3)], "release a wake 8"),
        ("deleted", job(json!({})), vec![live("a").deleted(-3)], "release a wake 8"),
        ("third failure", after(2, -99), vec![exited("a", 1, 0)], "release a wake 40"),
        ("pods long gone", after(3, -15), vec![], "wake 25"),
        ("capped", after(99, 0), vec![], "wake 600"),
        ("waited out", after(3, -40), vec![], "create +"),
        ("stored in the future", after(1, 9000), vec![], "wake 10"),
        ("copied from another Job", with_run(job(json!({})), "other", 5, 0, &[]), vec![], "create +"),
        ("a success resets it", after(4, -5), vec![exited("a", 1, -3), exited("b", 0, -2)], "create + release b,a"),
        ("but a later failure counts", after(4, -5), vec![exited("a", 0, -3), exited("b", 1, -1)], "release a,b wake 10"),
        ("a listed failure counts once", with_status(after(1, 0), json!({"uncountedTerminatedPods": {"failed": ["a"]}})), vec![exited("a", 1, 0)], "release a wake 10"),
        ("an ignored failure delays", ignoring(), vec![exited("a", 42, 0)], "release a wake 10"),
        ("once", with_run(ignoring(), "job-uid", 1, 0, &["a"]), vec![exited("a", 42, 0)], "release a wake 10"),
        ("an index waits alone and keeps its pod", per_index(), vec![second_try(exited("a", 1, -1))], "create 1 wake 20"),
        ("until it is replaced", per_index(), vec![nth(0, ended("a", 1)), second_try(live("b")), nth(1, live("c"))], "release a"),
    ]);
    let retry = planned(&per_index(), vec![second_try(ended("a", 1))]);
    assert_eq!(retry.create.iter().map(|pod| pod.annotation(INDEX_FAILURES).unwrap()).collect::<Vec<_>>(), ["2", "0"]);
}

#[test]
fn a_waiting_job_reports_true_counts_and_its_next_try() {
    let job = with_status(job(json!({"completions": 2, "parallelism": 2})), json!({"failed": 1}));
    let pods = vec![tracked("a").exited(1, -1), live("b")];
    let status = planned(&job, pods.clone()).status;
    assert_eq!((status.active, status.ready, status.failed), (Some(1), Some(1), Some(1)));
    assert_eq!(status.uncounted_terminated_pods.unwrap().failed.unwrap(), ["a"]);
    let pods: Vec<_> = pods.into_iter().map(PodBuilder::build).collect();
    assert_eq!(next_try(&job, &pods, at(3)).unwrap().to_string(), "next try in 7s (2 of 7 tries used)");
    assert_eq!(next_try(&job, &pods, at(10)), None);
}

#[test]
fn no_more_than_500_uids_are_listed_and_only_those_pods_are_released() {
    let pods = (0..600).map(|number| ended(&format!("p{number}"), 0)).collect();
    let plan = planned(&job(json!({"completions": 600})), pods);
    assert_eq!(
        (plan.status.uncounted_terminated_pods.unwrap().succeeded.unwrap().len(), plan.release.len()),
        (500, 500)
    );
}

#[test]
fn a_name_is_stable_until_its_pod_exists_and_steps_around_a_stranger() {
    let job = job(json!({"completions": 3}));
    let name = |job: &Job, taken: &str| {
        plan(job, &[], &|name| name == taken, &mut Stopwatch::at(at(0))).unwrap().create[0].name().to_owned()
    };
    let first = name(&job, "");
    assert_eq!(name(&with_status(job.clone(), json!({"startTime": at(-5)})), ""), first);
    assert_ne!(name(&job, &first), first);
    assert_ne!(name(&with_status(job.clone(), json!({"succeeded": 1})), ""), first);
    assert_ne!(name(&with_run(job, "job-uid", 1, -99, &[]), ""), first, "after an ignored failure");
}

#[test]
fn an_indexed_pod_is_told_its_index_even_under_a_long_name() {
    let mut job = job(indexed(1, json!({})));
    job.metadata.name = Some("j".repeat(60));
    let pod = &planned(&job, vec![]).create[0];
    let spec = pod.spec.as_ref().unwrap();
    assert!(pod.name().starts_with(&format!("{}-0-", "j".repeat(55))) && pod.name().len() == 63);
    assert_eq!((pod.label(INDEX), spec.hostname.clone()), (Some("0"), Some(format!("{}-0", job.name()))));
    assert_eq!(spec.containers[0].env.as_ref().unwrap()[0].name, "JOB_COMPLETION_INDEX");
}
