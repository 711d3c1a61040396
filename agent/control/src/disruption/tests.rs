use coracle_client::Typed;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use serde_json::{Value, from_value, json};

use super::*;
use crate::testing::{Cluster, pod};

async fn workload<K: Typed>(cluster: &Cluster, name: &str, replicas: i32, owners: Value) -> Value {
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "app"}]}});
    let object = json!({
        "metadata": {"name": name, "namespace": "default", "ownerReferences": owners},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    });
    json!([cluster.create::<K>(from_value(object).unwrap()).await.as_controller()])
}

/// How many pods are expected, and the message of the condition.
async fn verdict(cluster: &Cluster) -> (i32, String) {
    cluster.settle().await;
    let status = cluster.get::<PodDisruptionBudget>("web").await.status.unwrap();
    (status.expected_pods, status.conditions.unwrap().remove(0).message)
}

#[tokio::test(start_paused = true)]
async fn a_relative_budget_counts_each_controller_once_and_follows_its_scale() {
    let mut cluster = Cluster::start().await;
    cluster.drive(BudgetController::default());
    let deployment = workload::<Deployment>(&cluster, "front", 3, Value::Null).await;
    let owners = [
        workload::<ReplicaSet>(&cluster, "front-old", 2, deployment.clone()).await,
        workload::<ReplicaSet>(&cluster, "front-new", 2, deployment).await,
        workload::<ReplicaSet>(&cluster, "alone", 10, Value::Null).await,
        workload::<StatefulSet>(&cluster, "db", 100, Value::Null).await,
    ];
    for (index, owners) in owners.into_iter().enumerate() {
        cluster.create(pod(&format!("p{index}")).label("app", "web").metadata("ownerReferences", owners).build()).await;
    }
    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}});
    let budget = json!({"metadata": {"name": "web", "namespace": "default"}, "spec": spec});
    cluster.create::<PodDisruptionBudget>(from_value(budget).unwrap()).await;
    assert_eq!(verdict(&cluster).await, (113, String::new()));

    cluster.patch::<Deployment>("front", json!({"spec": {"replicas": 5}})).await;
    assert_eq!(verdict(&cluster).await.0, 115);
    cluster.delete::<StatefulSet>("db").await;
    assert_eq!(verdict(&cluster).await.1, r#"found no controllers for pod "p3""#);

    let job = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": true}]);
    cluster.patch::<Pod>("p3", json!({"metadata": {"ownerReferences": job}})).await;
    assert_eq!(verdict(&cluster).await.1, "jobs.batch does not implement the scale subresource");
}
