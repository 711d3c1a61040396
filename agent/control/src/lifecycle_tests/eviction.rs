use super::*;

async fn taint(site: &Site, keys: &[&str]) {
    let taints = Vec::from_iter(keys.iter().map(|key| json!({"key": key, "effect": "NoExecute"})));
    site.patch::<Node>("n", json!({"spec": {"taints": taints}})).await;
}

/// The pod `p` tolerates for 100 s a taint that its node has from the start.
async fn counting_down() -> Site {
    let mut site = Site::with_nodes(&["n"]).await;
    site.beat("n");
    site.run(tolerating_for("p", "k", 100).on("n")).await;
    taint(&site, &["k"]).await;
    site
}

#[tokio::test(start_paused = true)]
async fn each_pod_stays_as_long_as_it_tolerates_whatever_the_clock_does() {
    let site = counting_down().await;
    site.run(pod("always").on("n").tolerating("k")).await;
    site.run(pod("never").on("n")).await;
    assert_eq!(site.pods_at(0.1).await, "always p");
    site.context.clock.step(SignedDuration::from_hours(48));
    site.until(20.0).await;
    site.run(tolerating_for("late", "k", 100).on("n")).await;
    assert_eq!(site.pods_at(99.9).await, "always late p");
    assert_eq!(site.pods_at(100.1).await, "always late");
    site.context.clock.step(SignedDuration::from_hours(-96));
    assert_eq!(site.pods_at(119.9).await, "always late");
    assert_eq!(site.pods_at(120.1).await, "always");
    assert_eq!(site.pods_at(1000.0).await, "always");
    assert_eq!(site.faults.calls("DELETE", "").len(), 3);
    assert!(site.events("TaintManagerEviction").await.contains(&"Marking for deletion Pod default/p".into()));
}

#[tokio::test(start_paused = true)]
async fn lifting_the_taint_cancels_the_eviction_and_a_new_taint_starts_over() {
    let site = counting_down().await;
    site.until(99.0).await;
    taint(&site, &[]).await;
    assert_eq!(site.pods_at(150.0).await, "p");
    assert_eq!(site.events("TaintManagerEviction").await, ["Cancelling deletion of Pod default/p"]);
    taint(&site, &["k"]).await;
    assert_eq!(site.pods_at(249.9).await, "p");
    assert_eq!(site.pods_at(250.1).await, "");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_goes_from_not_ready_to_unreachable_keeps_its_pods_no_longer() {
    let mut site = Site::with_nodes(&["n", "other"]).await;
    site.beat("other");
    site.run(pod("p").on("n")).await;
    site.report("n", "False").await;
    assert_eq!(site.pods_at(299.9).await, "p");
    assert!(taints(&site.get("n").await).iter().all(|taint| taint.key == UNREACHABLE));
    assert_eq!(site.pods_at(300.1).await, "");
}

#[tokio::test(start_paused = true)]
async fn a_restart_begins_a_toleration_afresh() {
    let mut site = counting_down().await;
    site.until(90.0).await;
    site.restart();
    assert_eq!(site.pods_at(189.9).await, "p");
    assert_eq!(site.pods_at(190.1).await, "");
}

#[tokio::test(start_paused = true)]
async fn a_toleration_that_ran_out_in_a_stall_leaves_the_node_time_to_return() {
    let site = counting_down().await;
    site.until(10.0).await;
    tokio::time::advance(Duration::from_secs(590)).await;
    assert_eq!(site.pods_at(649.9).await, "p");
    assert_eq!(site.pods_at(650.1).await, "");
}

#[tokio::test(start_paused = true)]
async fn a_taint_that_only_the_cache_still_shows_evicts_nothing() {
    let site = counting_down().await;
    site.until(10.0).await;
    site.faults.hold_watches("nodes");
    taint(&site, &[]).await;
    assert_eq!(site.pods_at(200.0).await, "p");
}

#[tokio::test(start_paused = true)]
async fn an_eviction_is_tried_five_times_10_ms_apart_and_is_not_given_up() {
    let site = counting_down().await;
    site.faults.always("DELETE", "/p", Fault::Answer(500));
    assert_eq!(site.pods_at(101.0).await, "p");
    let calls = site.faults.calls("DELETE", "/p");
    assert!(calls[..5].windows(2).all(|pair| (10..=12).contains(&(pair[1].at - pair[0].at).as_millis())));
    site.faults.heal();
    assert_eq!(site.pods_at(104.0).await, "");
}
