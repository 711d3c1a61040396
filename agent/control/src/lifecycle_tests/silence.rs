use super::*;

#[tokio::test(start_paused = true)]
async fn a_node_is_given_up_on_50_seconds_after_its_last_heartbeat_and_its_pods_300_later() {
    let mut site = Site::with_nodes(&["a", "b"]).await;
    let (_, b) = (site.beat("a"), site.beat("b"));
    site.run(pod("on-a").on("a")).await;
    site.run(pod("on-b").on("b")).await;
    site.until(25.0).await;
    b.abort();
    assert_eq!(site.nodes_at(69.9).await, "True True");
    assert!(site.get::<Pod>("on-b").await.is_ready());
    assert_eq!(site.nodes_at(70.1).await, "True Unknown!");
    assert!(site.get::<Pod>("on-a").await.is_ready() && !site.get::<Pod>("on-b").await.is_ready());
    let mut events = site.events("NodeNotReady").await;
    events.sort();
    assert_eq!(events, ["Node b status is now: NodeNotReady", "Node is not ready"]);
    assert_eq!(site.pods_at(369.9).await, "on-a on-b");
    assert_eq!(site.pods_at(370.1).await, "on-a");
    assert_eq!(site.disruption("on-b").await.as_deref(), Some("DeletionByTaintManager"));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_never_reported_gets_60_seconds_and_a_report_counts_as_a_heartbeat() {
    let site = Site::with_nodes(&["a"]).await;
    site.create(node("mute").status("conditions", json!([])).build()).await;
    site.until(30.0).await;
    let conditions = json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": "1999-01-01T00:00:00Z"}]);
    site.patch_status::<Node>("a", json!({"conditions": conditions})).await;
    site.until(40.0).await;
    site.patch::<Node>("a", json!({"metadata": {"labels": {"no": "heartbeat"}}})).await;
    assert_eq!(site.nodes_at(59.9).await, "True -");
    assert_eq!(site.nodes_at(60.1).await, "True Unknown!");
    assert_eq!(site.nodes_at(79.9).await, "True Unknown!");
    assert_eq!(site.nodes_at(80.1).await, "Unknown Unknown", "with no Ready node the taint is lifted");
}

#[tokio::test(start_paused = true)]
async fn heartbeats_cause_no_request_whatever_the_clock_does() {
    let mut site = Site::with_nodes(&["a"]).await;
    site.beat("a");
    site.until(1.0).await;
    site.faults.forget_calls();
    for (hours, second) in [(9000, 1000.0), (-20_000, 2000.0)] {
        site.context.clock.step(SignedDuration::from_hours(hours));
        assert_eq!(site.nodes_at(second).await, "True");
    }
    assert!(site.faults.calls("", "").iter().all(|call| call.verb == "WATCH"));
}

#[tokio::test(start_paused = true)]
async fn a_restart_begins_the_grace_afresh() {
    let mut site = Site::with_nodes(&["a"]).await;
    site.until(45.0).await;
    site.restart();
    assert_eq!(site.nodes_at(94.9).await, "True");
    assert_eq!(site.nodes_at(95.1).await, "Unknown");
}

#[tokio::test(start_paused = true)]
async fn after_a_stall_every_node_has_its_whole_grace() {
    for stall in [45.0, 600.0] {
        let mut site = Site::with_nodes(&["back", "dead"]).await;
        site.until(5.0).await;
        tokio::time::advance(Duration::from_secs_f64(stall)).await;
        assert_eq!(site.nodes_at(stall + 25.0).await, "True True");
        site.beat("back");
        assert_eq!(site.nodes_at(stall + 54.9).await, "True True");
        assert_eq!(site.nodes_at(stall + 55.1).await, "True Unknown!");
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_lagging_cache_nor_a_server_that_takes_no_requests_condemns_a_node() {
    let mut site = Site::with_nodes(&["a"]).await;
    let a = site.beat("a");
    site.faults.hold_watches("leases");
    assert_eq!(site.nodes_at(305.0).await, "True");
    a.abort();
    site.faults.always("", "", Fault::Refuse);
    site.until(600.0).await;
    site.faults.heal();
    assert_eq!(site.nodes_at(640.0).await, "True");
    assert_eq!(site.nodes_at(656.0).await, "Unknown");
}

#[tokio::test(start_paused = true)]
async fn the_pods_of_a_node_that_is_not_ready_are_marked_once_despite_faults() {
    let mut site = Site::with_nodes(&["a"]).await;
    site.beat("a");
    site.run(pod("p").on("a")).await;
    site.faults.once("PATCH", "/p/status", Fault::Answer(500));
    site.report("a", "False").await;
    site.until(1.0).await;
    assert!(!site.get::<Pod>("p").await.is_ready());
    site.patch_status::<Pod>("p", json!({"conditions": ready("True")})).await;
    site.until(100.0).await;
    assert!(site.get::<Pod>("p").await.is_ready(), "its node has the last word");
}

#[tokio::test(start_paused = true)]
async fn nodes_are_tainted_ten_seconds_apart_until_most_of_the_zone_is_down() {
    let mut site = Site::with_nodes(&["a", "b", "c", "d", "e"]).await;
    for name in ["a", "b", "e"] {
        site.beat(name);
    }
    assert_eq!(site.nodes_at(59.9).await, "True True Unknown! Unknown True");
    assert_eq!(site.nodes_at(60.1).await, "True True Unknown! Unknown! True");
    site.report("e", "False").await;
    assert_eq!(site.nodes_at(500.0).await, "True True Unknown! Unknown! False");
    site.report("c", "True").await;
    assert_eq!(site.nodes_at(500.1).await, "True True True Unknown! False!");
}
