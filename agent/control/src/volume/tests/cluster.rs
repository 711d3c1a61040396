use std::time::Duration;

use coracle_client::Object;
use serde_json::{Value, json};

use super::{Claim, Volume, claim, class, volume};
use crate::{
    testing::{Cluster, Fault, node},
    volume::{
        Binder,
        objects::{Side, selected_node},
    },
};

#[tokio::test(start_paused = true)]
async fn one_volume_goes_to_one_claim_despite_lost_replies_and_the_other_waits_in_silence() {
    let mut cluster = Cluster::start().await;
    cluster.create(volume("v", "2Gi", json!({}))).await;
    for name in ["a", "b"] {
        cluster.create(claim(name, json!({}))).await;
    }
    cluster.faults.always("PATCH", "persistentvolumes/v", Fault::LoseReply);
    cluster.drive(Binder::default());
    cluster.run_for(Duration::from_secs(60)).await;
    let mut claims = cluster.list::<Claim>().await;
    claims.sort_by_key(|claim| claim.phase().to_owned());
    assert_eq!([claims[0].phase(), claims[1].phase()], ["Bound", "Pending"]);
    assert_eq!(claims[0].status.clone().unwrap().capacity.unwrap()["storage"].0, "2Gi");
    assert_eq!(cluster.get::<Volume>("v").await.spec().claim_ref.as_ref().unwrap().uid, claims[0].metadata.uid);

    cluster.faults.forget_calls();
    cluster.run_for(Duration::from_secs(3600)).await;
    assert_eq!(cluster.faults.writes().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_the_cache_has_not_seen_keeps_its_volume() {
    let mut cluster = Cluster::start().await;
    cluster.drive(Binder::default());
    cluster.faults.hold_watches("persistentvolumeclaims");
    let claim = cluster.create(claim("c", json!({}))).await;
    let changes = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": "coracle/local-path"}},
        "spec": {
            "claimRef": {"namespace": "default", "name": "c", "uid": claim.uid()},
            "persistentVolumeReclaimPolicy": "Delete",
        },
    });
    cluster.create(volume("v", "1Gi", changes)).await;
    cluster.run_for(Duration::from_secs(5)).await;
    assert_eq!(cluster.get::<Volume>("v").await.phase(), "Pending");
    cluster.faults.heal();
    cluster.run_for(Duration::from_secs(5)).await;
    assert_eq!(cluster.get::<Claim>("c").await.phase(), "Bound");
}

fn selecting(name: &str, node: &str) -> Claim {
    claim(name, json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": node}}}))
}

fn held_by(claim: &Claim, annotations: Value, policy: &str) -> Value {
    let holder = json!({"namespace": "default", "name": claim.name(), "uid": claim.uid()});
    json!({"metadata": {"annotations": annotations}, "spec": {"claimRef": holder, "persistentVolumeReclaimPolicy": policy}})
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_gone_is_unselected_but_not_one_that_the_cache_has_yet_to_see() {
    let mut cluster = Cluster::start().await;
    cluster.create(class(json!({}))).await;
    cluster.drive(Binder::default());
    cluster.settle().await;
    cluster.faults.hold_watches("nodes");
    cluster.create(node("new").build()).await;
    for name in ["gone", "new"] {
        cluster.create(selecting(name, name)).await;
    }
    cluster.run_for(Duration::from_secs(5)).await;
    assert_eq!(selected_node(&cluster.get("gone").await), None);
    assert_eq!(selected_node(&cluster.get("new").await), Some("new"));
    assert!(cluster.list::<Volume>().await.is_empty());

    cluster.faults.heal();
    cluster.run_for(Duration::from_secs(5)).await;
    assert_eq!(cluster.get::<Claim>("new").await.phase(), "Bound");
}

#[tokio::test(start_paused = true)]
async fn a_claim_of_an_immediate_class_waits_for_the_node_that_it_names() {
    let mut cluster = Cluster::start().await;
    cluster.create(class(json!({"volumeBindingMode": "Immediate"}))).await;
    cluster.create(selecting("c", "late")).await;
    cluster.drive(Binder::default());
    cluster.run_for(Duration::from_secs(5)).await;
    let said = cluster.events("ProvisioningFailed").await;
    assert!(said.len() == 1 && said[0].contains("node \"late\" has not joined"), "{said:?}");

    cluster.create(node("late").build()).await;
    cluster.run_for(Duration::from_secs(5)).await;
    assert_eq!(cluster.get::<Claim>("c").await.phase(), "Bound");
}

#[tokio::test(start_paused = true)]
async fn half_a_binding_is_undone_and_frees_only_a_volume_that_the_binder_chose() {
    let mut cluster = Cluster::start().await;
    cluster.create(volume("wanted", "1Gi", json!({}))).await;
    let claim = cluster.create(claim("c", json!({"spec": {"volumeName": "wanted"}}))).await;
    let made = json!({"pv.kubernetes.io/provisioned-by": "coracle/local-path"});
    let cases = [
        ("chosen", json!({"pv.kubernetes.io/bound-by-controller": "yes"}), None),
        ("promised", json!({}), Some("c")),
        ("retained", made.clone(), Some("c")),
    ];
    for (name, annotations, _) in &cases {
        cluster.create(volume(name, "1Gi", held_by(&claim, annotations.clone(), "Retain"))).await;
    }
    cluster.create(volume("spare", "1Gi", held_by(&claim, made, "Delete"))).await;
    cluster.drive(Binder::default());
    cluster.run_for(Duration::from_secs(5)).await;
    for (name, _, kept_for) in cases {
        let volume: Volume = cluster.get(name).await;
        let holder = volume.spec().claim_ref.clone().unwrap_or_default();
        assert_eq!((volume.phase(), holder.name.as_deref(), holder.uid), ("Available", kept_for, None), "{name}");
    }
    assert!(cluster.get::<Volume>("spare").await.is_deleting());
    assert_eq!(cluster.get::<Claim>("c").await.phase(), "Bound");

    cluster.faults.forget_calls();
    cluster.run_for(Duration::from_secs(3600)).await;
    assert_eq!(cluster.faults.writes().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_binding_is_finished_if_its_volume_is_deleted_after_turning_bound() {
    let mut cluster = Cluster::start().await;
    let claim = cluster.create(claim("c", json!({}))).await;
    cluster.create(volume("v", "1Gi", held_by(&claim, json!({}), "Retain"))).await;
    cluster.patch_status::<Volume>("v", json!({"phase": "Bound"})).await;
    cluster.delete::<Volume>("v").await;
    cluster.drive(Binder::default());
    cluster.run_for(Duration::from_secs(5)).await;
    assert_eq!(cluster.get::<Claim>("c").await.phase(), "Bound");
}
