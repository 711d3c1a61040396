//! The failures from Kubernetes' history that this scheduler must not repeat.

use std::time::Duration;

use super::*;
use crate::testing::Fault;

const STATUS: &str = "/pods/big/status";

fn big() -> Builder<Pod> {
    pod("big").requests("cpu", "8")
}

fn roomy() -> Node {
    node("roomy").offers("cpu", "8").build()
}

/// Node a is larger, and so scores higher.
fn a_and_b() -> [Builder<Node>; 2] {
    [node("a"), node("b").offers("cpu", "200m").offers("memory", "400Mi")]
}

#[tokio::test(start_paused = true)]
async fn g1_the_reason_is_stored_despite_three_retriable_errors() {
    let (cluster, _) = start([node("n")]).await;
    for fault in [Fault::Refuse, Fault::Answer(500), Fault::Answer(503)] {
        cluster.faults.once("PATCH", STATUS, fault);
    }
    submit(&cluster, big()).await;
    cluster.run_for(Duration::from_secs(5)).await;

    let calls = cluster.faults.calls("PATCH", STATUS);
    let gaps: Vec<_> = calls.windows(2).map(|pair| (pair[1].at - pair[0].at).as_millis()).collect();
    assert!(matches!(gaps[..], [10..=11, 50..=55, 250..=275]), "{gaps:?}");
    let condition = scheduled(&cluster, "big").await.unwrap();
    assert_eq!((&*condition.status, condition.reason.as_deref()), ("False", Some("Unschedulable")));
}

#[tokio::test(start_paused = true)]
async fn g1_the_pod_stays_queued_when_the_write_is_given_up() {
    for (fault, calls) in [(Fault::Refuse, 4), (Fault::Answer(404), 1), (Fault::Answer(409), 1)] {
        let (cluster, scheduler) = start([node("n")]).await;
        cluster.faults.always("PATCH", STATUS, fault);
        submit(&cluster, big()).await;
        cluster.run_for(Duration::from_secs(60)).await;
        assert_eq!(cluster.faults.calls("PATCH", STATUS).len(), calls, "{fault:?}");
        assert_eq!(scheduler.check_invariant(), Ok(()));

        cluster.create(roomy()).await;
        cluster.settle().await;
        assert_eq!(node_of(&cluster, "big").await.as_deref(), Some("roomy"));
    }
}

#[tokio::test(start_paused = true)]
async fn g1_no_bind_overtakes_a_write_that_is_being_retried() {
    let (cluster, _) = start([node("n")]).await;
    (0..3).for_each(|_| cluster.faults.once("PATCH", STATUS, Fault::Answer(503)));
    submit(&cluster, big()).await;
    cluster.run_for(Duration::from_millis(100)).await;
    cluster.create(roomy()).await;
    cluster.run_for(Duration::from_secs(1)).await;

    let verbs: Vec<_> = cluster.faults.writes().into_iter().map(|call| call.verb).collect();
    assert_eq!(verbs, ["PATCH", "PATCH", "PATCH", "PATCH", "POST"]);
    assert_eq!(scheduled(&cluster, "big").await.unwrap().status, "True");
}

#[tokio::test(start_paused = true)]
async fn g4_a_node_whose_deletion_was_missed_goes_with_the_relist() {
    let (cluster, _) = start(a_and_b()).await;
    submit(&cluster, pod("before")).await;
    assert_eq!(node_of(&cluster, "before").await.as_deref(), Some("a"));

    cluster.faults.once("WATCH", "/nodes", Fault::Answer(410));
    cluster.faults.cut_watches("nodes");
    cluster.settle().await;
    cluster.delete::<Node>("a").await;
    cluster.run_for(Duration::from_secs(10)).await;
    assert_eq!(cluster.faults.calls("GET", "/nodes").len(), 2, "the first list, and one more");

    submit(&cluster, pod("after")).await;
    submit(&cluster, big()).await;
    assert_eq!(node_of(&cluster, "after").await.as_deref(), Some("b"));
    assert!(scheduled(&cluster, "big").await.unwrap().message.unwrap().starts_with("0/1 nodes"));
}

#[tokio::test(start_paused = true)]
async fn g4_a_not_found_from_a_bind_does_not_remove_a_living_node() {
    let (cluster, scheduler) = start(a_and_b()).await;
    cluster.faults.once("POST", "/binding", Fault::Answer(404));
    submit(&cluster, pod("p")).await;
    assert_eq!(scheduled(&cluster, "p").await.unwrap().reason.as_deref(), Some("SchedulerError"));
    assert_eq!(scheduler.check_invariant(), Ok(()));
    cluster.run_for(Duration::from_secs(3)).await;

    assert_eq!(node_of(&cluster, "p").await.as_deref(), Some("a"));
    let [first, second] = &cluster.faults.calls("POST", "/binding")[..] else { panic!("not two binds") };
    assert!((1000..=2000).contains(&(second.at - first.at).as_millis()));
}

/// The cache tells all its subscribers under one lock, so there is no second view to hold back. What can lag is the
/// cache as a whole, from the moment that the pod was queued.
#[tokio::test(start_paused = true)]
async fn g5_a_pod_that_fails_while_events_are_held_back_is_not_forgotten() {
    let (cluster, scheduler) = start([node("n")]).await;
    cluster.faults.once("PATCH", STATUS, Fault::Delay(Duration::from_millis(100)));
    submit(&cluster, big()).await;
    cluster.faults.hold_watches("pods");
    assert_eq!(scheduler.check_invariant(), Ok(()));

    cluster.run_for(Duration::from_secs(1)).await;
    assert_eq!(scheduled(&cluster, "big").await.unwrap().status, "False");
    assert_eq!(scheduler.check_invariant(), Ok(()));

    cluster.faults.heal();
    cluster.settle().await;
    assert_eq!(scheduler.check_invariant(), Ok(()));

    cluster.create(roomy()).await;
    cluster.run_for(Duration::from_secs(2)).await;
    assert_eq!(node_of(&cluster, "big").await.as_deref(), Some("roomy"));
    assert_eq!(scheduler.check_invariant(), Ok(()));
}

/// The cache already has its watch, so only a view that the scheduler opened for itself would be held back.
#[tokio::test(start_paused = true)]
async fn g5_a_failed_pod_is_not_looked_for_in_any_other_view() {
    let mut cluster = Cluster::start().await;
    cluster.create(node("n").build()).await;
    for (verb, path) in [("WATCH", "/pods"), ("GET", "/pods")] {
        cluster.faults.always(verb, path, Fault::Delay(Duration::from_secs(1)));
    }
    let scheduler = Scheduler::new(cluster.context.clone());
    let running = scheduler.clone();
    cluster.spawn(async move { running.run().await });
    submit(&cluster, big()).await;
    assert_eq!(scheduler.check_invariant(), Ok(()));

    cluster.faults.heal();
    cluster.run_for(Duration::from_secs(2)).await;
    assert_eq!(scheduler.check_invariant(), Ok(()));
    cluster.create(roomy()).await;
    cluster.run_for(Duration::from_secs(2)).await;
    assert_eq!(node_of(&cluster, "big").await.as_deref(), Some("roomy"));
}

#[tokio::test(start_paused = true)]
async fn g5_under_random_faults_no_pod_is_lost_and_no_node_is_overfilled() {
    for seed in 0..8 {
        let random = Random::seeded(seed);
        let (cluster, scheduler) = start([node("small")]).await;
        let faults = [Fault::Refuse, Fault::Answer(500), Fault::LoseReply, Fault::Delay(Duration::from_secs(2))];
        for step in 0..60 {
            match random.below(8) {
                0 => cluster.faults.hold_watches("pods"),
                1 => cluster.faults.cut_watches("pods"),
                2 => cluster.faults.heal(),
                3 | 4 => cluster.faults.once("POST", "/binding", faults[random.below(4)]),
                5 => cluster.faults.once("PATCH", "/status", faults[random.below(4)]),
                _ => submit(&cluster, pod(&format!("p{step}")).requests("cpu", "1")).await,
            }
            cluster.run_for(Duration::from_millis(random.below(500) as u64)).await;
            assert_eq!(scheduler.check_invariant(), Ok(()), "seed {seed}");
        }
        cluster.faults.heal();
        cluster.create(node("large").offers("cpu", "60").build()).await;
        cluster.run_for(Duration::from_secs(90)).await;
        let pods = cluster.list::<Pod>().await;
        assert!(pods.iter().all(|pod| pod.condition("PodScheduled").unwrap().status == "True"), "seed {seed}");
        assert!(pods.iter().filter(|pod| pod.node_name() == Some("small")).count() <= 4, "seed {seed}");
    }
}
