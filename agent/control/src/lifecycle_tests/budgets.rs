use coracle_model::kinds::{POD, Subresource};
use k8s_openapi::{api::policy::v1::PodDisruptionBudget, apimachinery::pkg::apis::meta::v1::Time};

use super::*;

/// The pods `a`, `b` and `c`, of which two must stay.
async fn guarded() -> Site {
    let mut site = Site::with_nodes(&["n"]).await;
    site.beat("n");
    for name in ["a", "b", "c"] {
        site.run(pod(name).on("n").label("app", "web")).await;
    }
    let spec = json!({"minAvailable": 2, "selector": {"matchLabels": {"app": "web"}}});
    let budget = json!({"metadata": {"name": "web", "namespace": "default"}, "spec": spec});
    site.create::<PodDisruptionBudget>(serde_json::from_value(budget).unwrap()).await;
    site.settle().await;
    site
}

async fn evict(site: &Site, name: &str) -> bool {
    let eviction = Write::create_value(&POD, ObjectKey::new("default", name), &json!({"metadata": {"name": name}}));
    site.user.write(&eviction.through(Subresource::Eviction)).await.is_ok()
}

/// How many disruptions are allowed at that time, and how many are charged.
async fn budget_at(site: &Site, second: f64) -> (i32, usize) {
    site.until(second).await;
    let status = site.get::<PodDisruptionBudget>("web").await.status.unwrap();
    (status.disruptions_allowed, status.disrupted_pods.unwrap_or_default().len())
}

#[tokio::test(start_paused = true)]
async fn the_next_eviction_waits_for_a_replacement_even_if_the_cache_lags() {
    let site = guarded().await;
    site.faults.hold_watches("pods");
    assert!(evict(&site, "a").await);
    assert_eq!(budget_at(&site, 10.0).await, (0, 1));
    assert!(!evict(&site, "b").await);
    site.faults.heal();
    assert_eq!(budget_at(&site, 11.0).await, (0, 0));
    site.run(pod("d").on("n").label("app", "web")).await;
    assert_eq!(budget_at(&site, 12.0).await, (1, 0));
    site.patch::<Pod>("d", json!({"metadata": {"labels": null}})).await;
    assert_eq!(budget_at(&site, 13.0).await, (0, 0));
    site.faults.forget_calls();
    site.until(1000.0).await;
    assert!(site.faults.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_charge_and_a_mark_that_no_deletion_follows_lapse_after_two_minutes() {
    let site = guarded().await;
    let now = Time(site.context.clock.now());
    site.patch_status::<PodDisruptionBudget>("web", json!({"disruptedPods": {"a": now}})).await;
    let target = json!({"type": "DisruptionTarget", "status": "True", "reason": "Test", "lastTransitionTime": now});
    site.patch_status::<Pod>("b", json!({"conditions": [ready("True")[0], target]})).await;
    site.until(1.0).await;
    site.context.clock.step(SignedDuration::from_hours(-1));
    assert_eq!((budget_at(&site, 119.9).await, site.disruption("b").await), ((0, 1), Some("Test".into())));
    assert_eq!((budget_at(&site, 120.1).await, site.disruption("b").await), ((1, 0), None));
    assert_eq!(site.events("NotDeleted").await.len(), 1);
}
