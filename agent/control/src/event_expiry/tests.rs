use coracle_clock::SignedDuration;
use k8s_openapi::api::core::v1::Event;
use tokio::task::AbortHandle;

use super::*;
use crate::testing::{Cluster, Fault};

fn start(cluster: &mut Cluster, limit: usize) -> AbortHandle {
    cluster.spawn(run(cluster.context.client.clone(), cluster.context.clock.clone(), limit))
}

async fn create(cluster: &Cluster, name: &str) {
    let event = json!({
        "metadata": {"name": name, "namespace": "default"}, "involvedObject": {"namespace": "default"}, "count": 1,
    });
    cluster.create::<Event>(serde_json::from_value(event).unwrap()).await;
}

async fn left_after(cluster: &Cluster, minutes: u64) -> String {
    cluster.run_for(Duration::from_secs(minutes * 60) + Duration::from_millis(1)).await;
    Vec::from_iter(cluster.list::<Event>().await.iter().map(Object::name)).join(" ")
}

#[tokio::test(start_paused = true)]
async fn an_event_lasts_an_hour_from_its_last_write_across_restarts_and_clock_steps() {
    for (restarts, step_hours) in [(false, 0), (true, 0), (false, 100_000), (false, -100_000)] {
        let mut cluster = Cluster::start().await;
        let running = start(&mut cluster, 10);
        for name in ["held", "once", "twice"] {
            create(&cluster, name).await;
        }
        cluster.patch::<Event>("held", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
        left_after(&cluster, 30).await;
        cluster.patch::<Event>("twice", json!({"count": 2})).await;
        left_after(&cluster, 10).await;
        cluster.context.clock.step(SignedDuration::from_hours(step_hours));
        cluster.faults.cut_watches("events");
        if restarts {
            running.abort();
            start(&mut cluster, 10);
        }
        for (minutes, left) in [(19, "held once twice"), (3, "twice"), (27, "twice"), (3, "")] {
            assert_eq!(left_after(&cluster, minutes).await, left, "{restarts} {step_hours}");
        }
        cluster.faults.forget_calls();
        left_after(&cluster, 180).await;
        assert!(cluster.faults.calls("GET", "events").is_empty() && cluster.faults.writes().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_from_the_future_goes_an_hour_after_the_start_even_if_a_deletion_fails() {
    let mut cluster = Cluster::start().await;
    create(&cluster, "a").await;
    cluster.context.clock.step(SignedDuration::from_hours(-500_000));
    cluster.faults.once("DELETE", "events/a", Fault::Answer(507));
    start(&mut cluster, 10);
    assert_eq!(left_after(&cluster, 59).await, "a");
    assert_eq!(left_after(&cluster, 3).await, "");
    assert_eq!(cluster.faults.calls("DELETE", "events/a").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn beyond_the_limit_the_least_recently_written_go() {
    let mut cluster = Cluster::start().await;
    for name in ["e", "d", "c", "b"] {
        create(&cluster, name).await;
    }
    start(&mut cluster, 3);
    assert_eq!(left_after(&cluster, 0).await, "b c d");
    cluster.patch::<Event>("d", json!({"count": 2})).await;
    create(&cluster, "a").await;
    assert_eq!(left_after(&cluster, 0).await, "a b d");
}
