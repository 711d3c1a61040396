use std::time::Duration;

use super::*;
use crate::{
    protection::{ClaimProtection, VolumeProtection},
    volume::{
        Binder,
        objects::{Claim, Side, Volume},
        tests::{claim, class, volume},
    },
};

fn mounting(name: &str, claim: &str) -> Builder<Pod> {
    pod(name).spec("volumes", json!([{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]))
}

async fn with_class(changes: Value) -> Cluster {
    let (mut cluster, _) = start(zones()).await;
    cluster.drive(Binder::default());
    cluster.drive(ClaimProtection);
    cluster.drive(VolumeProtection);
    cluster.create(class(changes)).await;
    cluster
}

async fn complaint(cluster: &Cluster, name: &str) -> String {
    scheduled(cluster, name).await.unwrap().message.unwrap()
}

#[tokio::test(start_paused = true)]
async fn pods_of_one_claim_share_a_node_whose_volume_is_reclaimed_after_them() {
    let topology = json!([{"matchLabelExpressions": [{"key": "zone", "values": ["a"]}]}]);
    let cluster = with_class(json!({"allowedTopologies": topology})).await;
    for name in ["p", "q"] {
        submit(&cluster, mounting(name, "c")).await;
    }
    assert!(
        complaint(&cluster, "p").await.starts_with("0/3 nodes are available: persistentvolumeclaim \"c\" not found.")
    );
    cluster.create(claim("c", json!({}))).await;
    cluster.run_for(Duration::from_secs(5)).await;
    let home = node_of(&cluster, "p").await.unwrap();
    assert!(home.starts_with('a'));
    assert_eq!(node_of(&cluster, "q").await.unwrap(), home);
    let [made] = &cluster.list::<Volume>().await[..] else { panic!("not one volume") };
    assert_eq!((made.phase(), made.label("coracle/node")), ("Bound", Some(home.as_str())));

    cluster.delete_now::<Pod>("p").await;
    cluster.delete_now::<Pod>("q").await;
    cluster.delete::<Claim>("c").await;
    cluster.run_for(Duration::from_secs(5)).await;
    let left: Volume = cluster.get(made.name()).await;
    assert!(left.is_deleting() && left.phase() == "Released");
    cluster.delete::<Node>(&home).await;
    cluster.run_for(Duration::from_secs(5)).await;
    assert!(cluster.list::<Volume>().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn two_pods_do_not_take_one_volume_and_the_loser_gets_the_next() {
    let cluster = with_class(json!({"provisioner": "kubernetes.io/no-provisioner"})).await;
    let term = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": ["b1"]}]});
    let on_b1 = json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}});
    for name in ["p", "q"] {
        cluster.create(claim(name, json!({}))).await;
        submit(&cluster, mounting(name, name)).await;
    }
    assert!(complaint(&cluster, "p").await.contains("3 node(s) didn't find available persistent volumes to bind"));
    for (name, placed) in [("v", 1), ("w", 2)] {
        cluster.create(volume(name, "1Gi", on_b1.clone())).await;
        cluster.run_for(Duration::from_secs(5)).await;
        let pods = cluster.list::<Pod>().await;
        assert_eq!(pods.iter().filter_map(|pod| pod.node_name()).collect::<Vec<_>>(), vec!["b1"; placed]);
    }
    assert!(cluster.events("FailedScheduling").await.iter().all(|message| !message.contains("PreBind")));
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_not_bound_before_an_external_provisioner_has_acted() {
    let cluster = with_class(json!({"provisioner": "example.com/csi"})).await;
    cluster.create(claim("c", json!({}))).await;
    submit(&cluster, mounting("p", "c")).await;
    cluster.run_for(Duration::from_secs(700)).await;
    assert!(complaint(&cluster, "p").await.contains("timed out"));
    assert_eq!(cluster.events("ExternalProvisioning").await.len(), 1);
    cluster.create(volume("v", "1Gi", json!({"spec": {"claimRef": {"namespace": "default", "name": "c"}}}))).await;
    cluster.settle().await;
    assert!(node_of(&cluster, "p").await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_single_pod_claim_passes_to_the_next_pod_when_the_first_has_gone() {
    let cluster = with_class(json!({})).await;
    cluster.create(claim("c", json!({"spec": {"accessModes": ["ReadWriteOncePod"]}}))).await;
    for name in ["p", "q"] {
        submit(&cluster, mounting(name, "c")).await;
    }
    assert!(complaint(&cluster, "q").await.contains("ReadWriteOncePod"));
    cluster.delete_now::<Pod>("p").await;
    cluster.run_for(Duration::from_secs(5)).await;
    assert!(node_of(&cluster, "q").await.is_some());
}
