use std::time::Duration;

use coracle_client::{Object, ObjectKey, Propagation, Typed, Write};
use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{PersistentVolumeClaim as Claim, Pod},
};

use super::*;
use crate::{
    garbage::GarbageCollector,
    protection::ClaimProtection,
    statefulset::StatefulSetController,
    testing::{self, Cluster, Fault},
    workload::{builders::pod, history::HASH_LABEL},
};

async fn start() -> Cluster {
    let mut cluster = Cluster::start().await;
    cluster.drive(StatefulSetController::default());
    cluster.drive(GarbageCollector::default());
    cluster.drive(ClaimProtection);
    cluster
}

async fn names<K: Typed>(cluster: &Cluster) -> Vec<String> {
    cluster.run_for(Duration::from_secs(1)).await;
    cluster.list::<K>().await.iter().map(|object| object.name().to_owned()).collect()
}

/// Makes pods ready until no more come, and returns the name of the revision that they all have.
async fn roll_out(cluster: &Cluster) -> String {
    for _ in 0..4 {
        for name in names::<Pod>(cluster).await {
            pod(&name).ready(0).report(cluster).await;
        }
    }
    let status = cluster.get::<StatefulSet>("web").await.status.unwrap();
    assert_eq!((status.current_replicas, &status.current_revision), (Some(status.replicas), &status.update_revision));
    assert!(cluster.list::<Pod>().await.iter().all(|pod| pod.label(HASH_LABEL) == status.update_revision.as_deref()));
    status.update_revision.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_set_rolls_out_is_undone_by_its_revision_and_falls_silent() {
    let cluster = start().await;
    cluster.create(set(json!({}))).await;
    let first = roll_out(&cluster).await;
    cluster.patch::<StatefulSet>("web", json!({"spec": {"template": template("newer")}})).await;
    assert_ne!(roll_out(&cluster).await, first);

    let undo = cluster.get::<ControllerRevision>(&first).await.data.unwrap().0;
    cluster.user.write(&Write::strategic(StatefulSet::kind(), ObjectKey::new("default", "web"), &undo)).await.unwrap();
    assert_eq!(roll_out(&cluster).await, first);
    assert_eq!(cluster.get::<ControllerRevision>(&first).await.revision, 3);

    cluster.run_for(Duration::from_secs(600)).await;
    cluster.faults.forget_calls();
    cluster.patch::<StatefulSet>("web", json!({"metadata": {"labels": {"poke": "it"}}})).await;
    cluster.run_for(Duration::from_secs(3600)).await;
    assert!(cluster.faults.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_pod_comes_after_its_claim_and_has_its_identity() {
    let cluster = start().await;
    cluster.faults.always("POST", "persistentvolumeclaims", Fault::Answer(403));
    cluster.create(set_with_claims(1, "Retain", "Retain")).await;
    assert!(names::<Pod>(&cluster).await.is_empty());
    assert!(cluster.events("FailedCreate").await[0].contains("data-web-0"));
    cluster.faults.heal();
    cluster.run_for(Duration::from_secs(5)).await;

    assert_eq!(json!(cluster.get::<Claim>("data-web-0").await.labels()), json!({"app": "web", "tier": "disk"}));
    cluster.patch::<Pod>("web-0", json!({"metadata": {"labels": {"statefulset.kubernetes.io/pod-name": null}}})).await;
    cluster.settle().await;
    let pod = cluster.get::<Pod>("web-0").await;
    assert_eq!(pod.label("statefulset.kubernetes.io/pod-name"), Some("web-0"));
    assert_eq!(pod.label("apps.kubernetes.io/pod-index"), Some("0"));
    let spec = json!(pod.spec);
    assert_eq!([&spec["hostname"], &spec["subdomain"]], ["web-0", "peers"]);
    assert_eq!(spec["volumes"][0], json!({"name": "data", "persistentVolumeClaim": {"claimName": "data-web-0"}}));
}

#[tokio::test(start_paused = true)]
async fn claims_go_as_the_policy_says() {
    for (deleted, scaled, after_scaling, at_the_end) in
        [("Retain", "Retain", 2, 2), ("Retain", "Delete", 1, 1), ("Delete", "Retain", 2, 0), ("Delete", "Delete", 1, 0)]
    {
        let cluster = start().await;
        cluster.create(set_with_claims(2, deleted, scaled)).await;
        cluster.settle().await;
        cluster.delete::<Pod>("web-0").await;
        cluster.patch::<StatefulSet>("web", json!({"spec": {"replicas": 1}})).await;
        assert_eq!(names::<Claim>(&cluster).await, ["data-web-0", "data-web-1"][..after_scaling], "{deleted} {scaled}");
        cluster.delete::<StatefulSet>("web").await;
        assert_eq!(names::<Claim>(&cluster).await.len(), at_the_end, "{deleted} {scaled}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_the_cache_has_yet_to_show_saves_the_claim() {
    let mut cluster = Cluster::start().await;
    cluster.drive(GarbageCollector::default());
    let controller = cluster.drive(StatefulSetController::default());
    cluster.create(set_with_claims(1, "Retain", "Delete")).await;
    cluster.settle().await;
    controller.abort();
    cluster.patch::<StatefulSet>("web", json!({"spec": {"replicas": 0}})).await;
    cluster.settle().await;
    cluster.faults.hold_watches("statefulsets");
    let retain = json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Retain"}}});
    cluster.patch::<StatefulSet>("web", retain).await;
    cluster.drive(StatefulSetController::default());
    assert_eq!(names::<Pod>(&cluster).await, ["web-0"]);
    cluster.faults.heal();
    assert!(names::<Pod>(&cluster).await.is_empty());
    let claim = cluster.get::<Claim>("data-web-0").await;
    assert!(!claim.is_deleting() && claim.owners().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_set_made_anew_adopts_its_own_pods_and_waits_for_a_strangers_to_go() {
    let cluster = start().await;
    let old = cluster.create(set_with_claims(1, "Delete", "Delete")).await;
    let (revision, kept) = (roll_out(&cluster).await, cluster.get::<Pod>("web-0").await);
    cluster.user.write(&Write::delete_with(StatefulSet::kind(), &old, None, Some(Propagation::Orphan))).await.unwrap();
    cluster.create(testing::pod("web-1").build()).await;
    cluster.create(testing::pod("lookalike").label("app", "web").build()).await;
    cluster.settle().await;

    let new = cluster.create(set_with_claims(2, "Delete", "Delete")).await;
    assert_eq!(names::<ControllerRevision>(&cluster).await, [revision]);
    let adopted = cluster.get::<Pod>("web-0").await;
    assert_eq!((adopted.uid(), adopted.owners()), (kept.uid(), &[new.as_controller()][..]));
    assert_eq!(cluster.get::<Claim>("data-web-0").await.owners(), [new.as_controller()]);
    assert!(cluster.get::<Pod>("lookalike").await.owners().is_empty());
    assert!(cluster.events("FailedCreate").await[0].contains("web-1 exists"));
    cluster.delete::<Pod>("web-1").await;
    cluster.settle().await;
    assert_eq!(cluster.get::<Pod>("web-1").await.owners(), [new.as_controller()]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_always_fails_is_replaced_ever_more_slowly() {
    let cluster = start().await;
    cluster.create(set(json!({"replicas": 1}))).await;
    for _ in 0..100 {
        cluster.run_for(Duration::from_secs(1)).await;
        pod("web-0").exited(1, 0).report(&cluster).await;
    }
    // The first, and one each after 0, 1, 2, 4, 8, 16 and 32 s.
    assert_eq!(cluster.faults.calls("POST", "pods").len(), 8);
}

#[tokio::test(start_paused = true)]
async fn an_update_with_no_partition_replaces_each_pod_once_though_pods_go_at_once() {
    let cluster = start().await;
    cluster.create(set(json!({"updateStrategy": {"type": "RollingUpdate"}}))).await;
    let first = roll_out(&cluster).await;
    cluster.patch::<StatefulSet>("web", json!({"spec": {"template": template("newer")}})).await;
    assert_ne!(roll_out(&cluster).await, first);
    assert_eq!(cluster.faults.calls("POST", "pods").len(), 6);
}
