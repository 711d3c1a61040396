//! Runs of seeds. `checks` shows that each invariant can fail.

mod checks;

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;

use crate::run;

const DEFAULT_SEEDS: Range<u64> = 0..200;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("CORACLE_SEEDS").ok()?;
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    Some(range.filter(|range| !range.is_empty()).expect("CORACLE_SEEDS must be FROM..TO, with FROM below TO"))
}

/// Runs the seeds on all cores, and returns all that occurred in them.
fn run_all(seeds: Range<u64>) -> BTreeSet<&'static str> {
    let (next, occurred, failures) = (AtomicU64::new(seeds.start), Mutex::new(BTreeSet::new()), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                for seed in
                    std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < seeds.end)
                {
                    match run(seed) {
                        Ok(report) => occurred.lock().extend(report.occurred),
                        Err(failure) => failures.lock().push(failure),
                    }
                }
            });
        }
    });
    let mut failures = failures.into_inner();
    failures.sort_by_key(|failure| failure.seed);
    let Some(first) = failures.first() else { return occurred.into_inner() };
    let headlines: Vec<_> =
        failures.iter().filter_map(|failure| Some(failure.to_string().lines().next()?.to_owned())).collect();
    panic!("{first}\n\n{} of the seeds {seeds:?} failed:\n{}", failures.len(), headlines.join("\n"));
}

#[test]
fn every_seed_holds_the_invariants_and_the_default_ones_reach_every_fault_and_workload() {
    if let Some(seeds) = chosen_seeds() {
        run_all(seeds);
        return;
    }
    let occurred = run_all(DEFAULT_SEEDS);
    let expected = [
        "refused connection, lost reply, conflict, unavailable, slow request, late event, cut watch, expired watch",
        "server crash, server crash between writes, server power cut, server clock ahead, server clock back",
        "node crash, node power cut, partition, node loss, node clock ahead, node clock back",
        "deletion of a live node, deletion of a dead node, rejoining",
        "plain Job, work queue, Indexed Job, limit per index, OnFailure Job, success policy, failure policy",
        "replacement once failed, deadline, time to live, suspension, scaling, Job deletion",
        "maxUnavailable, maxSurge, coracle/offline-nodes, coracle/rollback-after, DaemonSet deletion",
        "update, update to a missing image, update that crashes, update to the first template, rollback",
        "bare pod, pod deletion, forced pod deletion, eviction, disruption budget, cordon",
        "BackoffLimitExceeded, CompletionsReached, DeadlineExceeded, FailedIndexes, PodFailurePolicy, SuccessPolicy",
        "DeletionByPodGC, DeletionByTaintManager, EvictionByEvictionAPI, PreemptionByScheduler",
        "NodeStatusUnknown, Unschedulable",
        "Recreate, rolling Deployment, stuck Deployment, paused Deployment, OrderedReady, Parallel, claim template",
        "Service, application update, application scaling, application deletion, Allow, Forbid, Replace",
    ];
    let missing: Vec<_> =
        expected.iter().flat_map(|line| line.split(", ")).filter(|kind| !occurred.contains(kind)).collect();
    assert!(missing.is_empty(), "no seed reaches {missing:?}");
}

#[test]
fn a_seed_gives_the_same_history_twice_and_no_other_seed_does() {
    let history = |seed| run(seed).unwrap_or_else(|failure| panic!("{failure}"));
    let mut digests = BTreeSet::new();
    for seed in 0..8 {
        let first = history(seed);
        assert_eq!(first, history(seed), "seed {seed}");
        assert!(digests.insert(first.digest), "seed {seed}");
    }
}

#[test]
fn a_node_deletes_a_stopped_pod_even_after_a_conflict() {
    [25, 70, 140].into_iter().for_each(|seed| _ = run_all(seed..seed + 1));
}

#[test]
fn a_surge_on_top_of_a_stalled_one_keeps_the_pod_that_serves() {
    [251, 404, 1358].into_iter().for_each(|seed| _ = run_all(seed..seed + 1));
}

#[test]
fn two_nominees_do_not_void_each_others_claims_for_ever() {
    run_all(3350..3351);
}
