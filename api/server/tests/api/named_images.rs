//! What the server tells nodes about the images that workloads name.

use std::collections::BTreeSet;

use coracle_model::names::stable_hash;
use serde_json::{Value, json};

use crate::harness::*;

fn template(image: &str, policy: &str) -> Value {
    let spec = json!({"restartPolicy": policy, "containers": [{"name": "main", "image": image}]});
    json!({"metadata": {"labels": {"a": "b"}}, "spec": spec})
}

#[tokio::test]
async fn the_images_of_every_kind_of_workload_are_named_but_only_by_hash() {
    let server = Server::start().await;
    let selected =
        |image| json!({"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template(image, "Always")}});
    let job = |image| json!({"spec": {"template": template(image, "Never")}});
    let mut pod = template("pod:1", "Never");
    let digest = format!("sha256:{}", "a".repeat(64));
    pod["spec"]["initContainers"] = json!([{"name": "first", "image": format!("init:1@{digest}")}]);
    for (group, resource, mut object) in [
        ("api/v1", "pods", pod),
        ("api/v1", "replicationcontrollers", json!({"spec": {"template": template("rc:1", "Always")}})),
        ("apis/batch/v1", "jobs", job("job:1")),
        ("apis/batch/v1", "cronjobs", json!({"spec": {"schedule": "@daily", "jobTemplate": job("cron:1")}})),
        ("apis/apps/v1", "daemonsets", selected("daemon:1")),
        ("apis/apps/v1", "deployments", selected("deployment:1")),
        ("apis/apps/v1", "replicasets", selected("replicas:1")),
        ("apis/apps/v1", "statefulsets", selected("stateful:1")),
        ("apis/apps/v1", "controllerrevisions", json!({"revision": 1, "data": selected("revision:1")})),
    ] {
        object["metadata"] = json!({"name": "one"});
        server.ok("POST", &format!("/{group}/namespaces/default/{resource}"), object.clone()).await;
        let text = object.to_string();
        let images = text.split(r#""image":""#).skip(1).map(|rest| rest.split('"').next().unwrap());
        let answer = server.get("/coracle/v1/images").await;
        let hashes: BTreeSet<u64> = serde_json::from_str(&answer.text).unwrap();
        for image in images {
            let name = if image.contains('@') { &digest } else { image };
            assert!(hashes.contains(&stable_hash(&[name.as_bytes()])), "{image}");
        }
    }
}
