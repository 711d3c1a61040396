use std::time::Duration;

use k8s_openapi::api::scheduling::v1::PriorityClass;

use super::*;
use crate::{scheduler::pod_info::nominated_node, testing::Fault};

fn whole_node(name: &str) -> Builder<Pod> {
    pod(name).requests("cpu", "4")
}

/// A cluster whose one node is filled by `victim`, and a pod that may push it out.
async fn crowded() -> (Cluster, Builder<Pod>) {
    let (cluster, _) = start([node("n")]).await;
    let class = json!({"metadata": {"name": "high"}, "value": 9});
    cluster.create::<PriorityClass>(serde_json::from_value(class).unwrap()).await;
    submit(&cluster, whole_node("victim")).await;
    (cluster, whole_node("urgent").spec("priorityClassName", "high"))
}

#[tokio::test(start_paused = true)]
async fn only_ungated_pods_of_this_scheduler_are_bound() {
    let (cluster, scheduler) = start([node("n")]).await;
    submit(&cluster, pod("theirs").spec("schedulerName", "custom")).await;
    submit(&cluster, pod("gated").spec("schedulingGates", json!([{"name": "example.com/gate"}]))).await;
    assert!(cluster.faults.writes().is_empty());
    assert_eq!(scheduler.check_invariant(), Ok(()));

    let freed: Pod = cluster.patch("gated", json!({"spec": {"schedulingGates": null}})).await;
    cluster.settle().await;
    let [bind] = &cluster.faults.writes()[..] else { panic!("not one write") };
    assert_eq!(bind.body["metadata"]["uid"], freed.uid());
    assert_eq!(cluster.events("Scheduled").await, ["Successfully assigned default/gated to n"]);
}

#[tokio::test(start_paused = true)]
async fn a_rejected_pod_is_written_to_once_however_long_it_waits() {
    let (cluster, _) = start([node("n")]).await;
    submit(&cluster, pod("big").requests("cpu", "8")).await;
    cluster.run_for(Duration::from_secs(1000)).await;
    assert_eq!(cluster.faults.writes().len(), 1);
    let message = scheduled(&cluster, "big").await.unwrap().message.unwrap();
    assert_eq!(cluster.events("FailedScheduling").await, [message]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_bind_gives_its_room_to_a_waiting_pod() {
    let (cluster, _) = start([node("n")]).await;
    cluster.faults.hold_watches("pods");
    for name in ["first", "second"] {
        submit(&cluster, whole_node(name)).await;
    }
    cluster.faults.heal();
    cluster.faults.once("POST", "/first/binding", Fault::Refuse);
    cluster.settle().await;
    assert_eq!(node_of(&cluster, "second").await.as_deref(), Some("n"));
}

#[tokio::test(start_paused = true)]
async fn a_bind_whose_reply_is_lost_keeps_its_room_while_the_cache_lags() {
    let (cluster, _) = start([node("n")]).await;
    cluster.faults.once("POST", "/first/binding", Fault::Refuse);
    cluster.faults.once("POST", "/first/binding", Fault::LoseReply);
    submit(&cluster, whole_node("first")).await;
    submit(&cluster, whole_node("second").spec("nodeSelector", json!({"open": "yes"}))).await;
    cluster.faults.hold_watches("pods");
    cluster.run_for(Duration::from_secs(3)).await;
    cluster.patch::<Node>("n", json!({"metadata": {"labels": {"open": "yes"}}})).await;
    cluster.run_for(Duration::from_secs(20)).await;
    assert_eq!(scheduled(&cluster, "first").await.unwrap().status, "True");
    assert_eq!(node_of(&cluster, "second").await, None);
}

#[tokio::test(start_paused = true)]
async fn binds_are_bounded_and_end_with_the_scheduler_and_a_new_run_takes_over() {
    let mut cluster = Cluster::start().await;
    cluster.create(node("n").build()).await;
    for number in 0..70 {
        submit(&cluster, pod(&format!("p{number}"))).await;
    }
    let scheduler = Scheduler::new(cluster.context.clone());
    cluster.faults.always("POST", "/binding", Fault::Delay(Duration::from_secs(5)));
    assert!(tokio::time::timeout(Duration::from_secs(1), scheduler.run()).await.is_err());
    cluster.run_for(Duration::from_secs(10)).await;
    assert_eq!(cluster.faults.writes().len(), crate::scheduler::BACKGROUND);
    assert!(cluster.list::<Pod>().await.iter().all(|pod| pod.node_name().is_none()));

    cluster.faults.heal();
    cluster.spawn(async move { scheduler.run().await });
    cluster.settle().await;
    assert!(cluster.list::<Pod>().await.iter().all(|pod| pod.node_name().is_some()));
}

#[tokio::test(start_paused = true)]
async fn a_preemptor_is_nominated_and_gets_the_room_once_its_victim_is_gone() {
    let (cluster, urgent) = crowded().await;
    submit(&cluster, whole_node("bystander")).await;
    submit(&cluster, urgent).await;
    let victim: Pod = cluster.get("victim").await;
    assert!(victim.is_terminating());
    assert_eq!(victim.condition("DisruptionTarget").unwrap().reason.as_deref(), Some("PreemptionByScheduler"));
    assert_eq!(nominated_node(&cluster.get("urgent").await), Some("n"));
    assert_eq!(cluster.events("Preempted").await.len(), 1);

    cluster.delete_now::<Pod>("victim").await;
    cluster.settle().await;
    assert_eq!(node_of(&cluster, "urgent").await.as_deref(), Some("n"));
    assert_eq!(node_of(&cluster, "bystander").await, None);
}

#[tokio::test(start_paused = true)]
async fn a_preemption_that_fails_is_tried_again_after_a_backoff() {
    let (cluster, urgent) = crowded().await;
    cluster.faults.once("DELETE", "/victim", Fault::Answer(500));
    submit(&cluster, urgent).await;
    assert!(!cluster.get::<Pod>("victim").await.is_terminating());
    cluster.run_for(Duration::from_secs(2)).await;
    assert!(cluster.get::<Pod>("victim").await.is_terminating());
}
