use std::time::Duration;

use coracle_client::Object;
use serde_json::json;

use super::{Claim, Volume, claim, volume};
use crate::{
    testing::{Cluster, Fault},
    volume::{Binder, objects::Side},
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
