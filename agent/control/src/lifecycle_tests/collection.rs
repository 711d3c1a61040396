use super::*;
use crate::pod_gc::PodCollector;

fn held(name: &str) -> Builder<Pod> {
    pod(name).metadata("finalizers", json!(["example.com/hold"]))
}

async fn is_collected(site: &Site, name: &str) -> bool {
    let pod: Pod = site.get(name).await;
    pod.phase() == "Failed" && pod.metadata.deletion_grace_period_seconds == Some(0)
}

#[tokio::test(start_paused = true)]
async fn g4_a_pod_bound_to_a_node_deleted_after_it_was_chosen_is_failed_and_deleted() {
    let site = Site::with_nodes(&["a"]).await;
    site.faults.once("POST", "/binding", Fault::Delay(Duration::from_secs(2)));
    site.create(held("p").build()).await;
    site.until(1.0).await;
    site.delete::<Node>("a").await;
    assert_eq!(site.pods_at(41.9).await, "p");
    assert_eq!(site.get::<Pod>("p").await.node_name(), Some("a"));
    site.until(42.1).await;
    assert!(is_collected(&site, "p").await);
    assert_eq!(site.disruption("p").await.as_deref(), Some("DeletionByPodGC"));
    site.faults.forget_calls();
    site.patch::<Pod>("p", json!({"metadata": {"finalizers": null}})).await;
    site.until(1000.0).await;
    assert!(site.find::<Pod>("p").await.is_none() && site.faults.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_node_that_registers_anew_keeps_its_pods_and_its_next_absence_counts_from_zero() {
    let site = Site::with_nodes(&[]).await;
    site.run(pod("p").on("n")).await;
    site.until(39.0).await;
    site.create(node("n").build()).await;
    site.delete::<Node>("n").await;
    assert_eq!(site.pods_at(78.9).await, "p");
    site.until(79.1).await;
    assert!(site.find::<Pod>("p").await.is_none());
}

#[tokio::test(start_paused = true)]
async fn only_the_server_can_confirm_that_a_node_is_missing() {
    let site = Site::with_nodes(&[]).await;
    site.faults.hold_watches("nodes");
    site.faults.once("GET", "/nodes/n", Fault::Answer(500));
    site.create(node("n").build()).await;
    site.run(pod("p").on("n")).await;
    assert_eq!(site.pods_at(200.0).await, "p");
}

#[tokio::test(start_paused = true)]
async fn a_terminating_pod_is_collected_if_it_has_no_node_or_one_that_is_out_of_service() {
    let site = Site::with_nodes(&["n"]).await;
    site.run(held("stuck").on("n")).await;
    site.create(held("unbound").spec("schedulerName", "none").build()).await;
    for name in ["stuck", "unbound"] {
        site.delete::<Pod>(name).await;
    }
    let taints = json!([{"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}]);
    site.patch::<Node>("n", json!({"spec": {"taints": taints}})).await;
    site.until(49.9).await;
    assert!(is_collected(&site, "unbound").await && !is_collected(&site, "stuck").await);
    site.until(50.1).await;
    assert!(is_collected(&site, "stuck").await);
}

#[tokio::test(start_paused = true)]
async fn the_oldest_finished_pods_go_once_there_are_too_many() {
    let mut cluster = Cluster::start().await;
    cluster.drive(PodCollector::keeping(2));
    for (name, left) in [("d", "d"), ("c", "cd"), ("b", "bc"), ("a", "ab")] {
        cluster.create(pod(name).build()).await;
        cluster.patch_status::<Pod>(name, json!({"phase": "Succeeded"})).await;
        cluster.run_for(Duration::from_secs(2)).await;
        assert_eq!(String::from_iter(cluster.list::<Pod>().await.into_iter().filter_map(|it| it.metadata.name)), left);
    }
}
