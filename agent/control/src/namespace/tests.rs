use coracle_client::Typed;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Pod, Secret};
use serde_json::{Value, json};

use super::*;
use crate::testing::{Cluster, Fault, pod};

const A_WHILE: Duration = Duration::from_secs(60);

async fn make<K: Typed>(cluster: &Cluster, object: Value) {
    cluster.create::<K>(serde_json::from_value(object).unwrap()).await;
}

/// The namespace `doomed`, with the ConfigMap `plain`.
async fn populate(cluster: &Cluster) {
    make::<Namespace>(cluster, json!({"metadata": {"name": "doomed"}})).await;
    make::<ConfigMap>(cluster, json!({"metadata": {"name": "plain", "namespace": "doomed"}})).await;
}

async fn start() -> Cluster {
    let mut cluster = Cluster::start().await;
    cluster.drive(NamespaceController);
    populate(&cluster).await;
    cluster
}

async fn delete(cluster: &Cluster) {
    cluster.delete::<Namespace>("doomed").await;
    cluster.run_for(A_WHILE).await;
}

/// The reasons of the conditions that are true.
async fn troubles(cluster: &Cluster) -> Vec<String> {
    let conditions = cluster.get::<Namespace>("doomed").await.status.unwrap().conditions.unwrap();
    conditions.into_iter().filter(|it| it.status == "True").filter_map(|it| it.reason).collect()
}

fn held() -> Value {
    json!({"name": "held", "namespace": "doomed", "finalizers": ["example.com/hold"]})
}

#[tokio::test(start_paused = true)]
async fn a_namespace_waits_in_silence_for_a_finalizer_and_then_goes_at_once() {
    let cluster = start().await;
    make::<Secret>(&cluster, json!({"metadata": held()})).await;
    make::<ConfigMap>(&cluster, json!({"metadata": {"name": "bystander", "namespace": "default"}})).await;
    delete(&cluster).await;
    assert!(cluster.find::<ConfigMap>("doomed/plain").await.is_none());
    assert_eq!(troubles(&cluster).await, ["SomeResourcesRemain", "SomeFinalizersRemain"]);

    cluster.faults.forget_calls();
    cluster.run_for(A_WHILE * 60).await;
    assert_eq!(cluster.faults.calls("GET", "").len() + cluster.faults.writes().len(), 0);

    cluster.patch::<Secret>("doomed/held", json!({"metadata": {"finalizers": null}})).await;
    cluster.settle().await;
    assert!(cluster.find::<Namespace>("doomed").await.is_none());
    assert!(cluster.find::<ConfigMap>("bystander").await.is_some());
}

#[tokio::test(start_paused = true)]
async fn nothing_else_is_deleted_until_the_pods_have_stopped() {
    let cluster = start().await;
    cluster.create(pod("p").metadata("namespace", "doomed").on("n").build()).await;
    delete(&cluster).await;
    assert!(cluster.get::<Pod>("doomed/p").await.is_deleting());
    assert!(cluster.find::<ConfigMap>("doomed/plain").await.is_some());
    assert_eq!(troubles(&cluster).await, ["SomeResourcesRemain"]);
    cluster.delete_now::<Pod>("doomed/p").await;
    cluster.settle().await;
    assert!(cluster.find::<Namespace>("doomed").await.is_none());
    assert!(cluster.find::<ConfigMap>("doomed/plain").await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_failed_deletion_is_reported_and_tried_again() {
    let cluster = start().await;
    cluster.faults.always("DELETE", "/configmaps", Fault::Answer(500));
    delete(&cluster).await;
    assert_eq!(troubles(&cluster).await, ["ContentDeletionFailed"]);
    cluster.faults.heal();
    cluster.run_for(A_WHILE * 20).await;
    assert!(cluster.find::<Namespace>("doomed").await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_held_event_is_waited_for_although_the_cache_does_not_follow_it() {
    let cluster = start().await;
    make::<Event>(&cluster, json!({"metadata": held(), "involvedObject": {"namespace": "doomed"}})).await;
    delete(&cluster).await;
    assert!(cluster.find::<Namespace>("doomed").await.is_some());
    cluster.patch::<Event>("doomed/held", json!({"metadata": {"finalizers": null}})).await;
    cluster.run_for(HELD_EVENT_INTERVAL * 2).await;
    assert!(cluster.find::<Namespace>("doomed").await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_new_namespace_of_the_same_name_is_left_alone() {
    let mut cluster = Cluster::start().await;
    make::<Namespace>(&cluster, json!({"metadata": {"name": "doomed"}})).await;
    delete(&cluster).await;
    cluster.faults.hold_watches("namespaces");
    let released = Namespace { spec: None, ..cluster.get("doomed").await };
    cluster.user.write(&Write::update(&released).through(Subresource::Finalize)).await.unwrap();
    populate(&cluster).await;
    cluster.drive(NamespaceController);
    cluster.run_for(A_WHILE).await;
    assert_eq!((cluster.faults.calls("GET", "/doomed").len(), cluster.faults.writes().len()), (1, 0));
}
