use coracle_client::{ObjectKey, Write};
use coracle_clock::SignedDuration;
use coracle_model::kinds::{LEASE, NODE_LEASE_NAMESPACE};
use serde_json::Value;

use crate::tests::{Bench, TOKEN_REQUEST, one, pass};

#[tokio::test(start_paused = true)]
async fn a_step_of_the_clock_either_way_renews_a_pods_token_once() {
    let bench = Bench::new().await;
    bench.create("p", one("run", "Always")).await;
    pass(15.0).await;
    for (seconds, renewals) in [(0, 0), (5, 0), (100_000_000, 1), (-200_000, 1), (0, 0)] {
        bench.take_writes();
        bench.clock.step(SignedDuration::from_secs(seconds));
        pass(35.0).await;
        assert_eq!(bench.take_writes().iter().filter(|write| *write == TOKEN_REQUEST).count(), renewals, "{seconds}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_moves_the_time_and_a_deleted_lease_comes_back_whole() {
    let (bench, key) = (Bench::new().await, ObjectKey::new(NODE_LEASE_NAMESPACE, "n1"));
    let lease = async || bench.client.get_as::<Value>(&LEASE, &key).await.unwrap().unwrap();
    let first = lease().await;
    pass(11.0).await;
    assert!(lease().await["spec"]["renewTime"].as_str() > first["spec"]["renewTime"].as_str());
    bench.write(Write::delete_collection(&LEASE, NODE_LEASE_NAMESPACE)).await;
    pass(11.0).await;
    for kept in ["/spec/holderIdentity", "/spec/leaseDurationSeconds", "/metadata/ownerReferences"] {
        assert_eq!(lease().await.pointer(kept).unwrap(), first.pointer(kept).unwrap());
    }
}
