//! The `host` class, which needs no root.

use std::fs;

use k8s_openapi::api::{apps::v1::DaemonSet, batch::v1::Job, core::v1::ConfigMap};
use kube::ResourceExt;
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn the_examples_show_a_job_that_fails_and_then_succeeds_and_a_daemonset() {
    let site = Site::unprivileged();
    site.add_examples("host", |text| text);
    site.run(&["--manifests=examples"], async |server| {
        until::<DaemonSet>(&server.api(), "sensor", "/status/numberAvailable", 1).await;
        let job: Job = until(&server.api(), "upload", "/status/conditions/1/type", "Complete").await;
        assert_eq!(job.status.map(|status| (status.failed, status.succeeded)), Some((Some(1), Some(1))));

        let (mut outputs, mut why) = (Vec::new(), String::new());
        for pod in server.pods("job-name=upload").await {
            outputs.push(server.output(&pod.name_any()).await);
            why += &site.ask(&["why", &format!("pod/{}", pod.name_any())]);
        }
        outputs.sort();
        assert_eq!(outputs, ["the link is down\n", "uploaded\n"]);
        assert!(why.contains("exit code 1") && why.contains("the link is down"), "{why}");
        assert!(serde_json::from_str::<serde_json::Value>(&site.ask(&["status", "-o", "json"])).unwrap().is_object());
        assert!(site.log().contains("next try in 10s"));
    })
    .await;
}

#[tokio::test]
async fn a_changed_manifest_is_applied_at_the_next_start() {
    let site = Site::unprivileged();
    fs::create_dir(site.path("site")).unwrap();
    for data in [json!({"kept": "1", "dropped": "1"}), json!({"kept": "2"})] {
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": data});
        fs::write(site.path("site/map.json"), manifest.to_string()).unwrap();
        site.run(&["--manifests=site"], async |server| {
            drop(until::<ConfigMap>(&server.api(), "c", "/data", data).await)
        })
        .await;
    }
}

#[tokio::test]
async fn without_root_a_container_says_what_it_needs() {
    let site = Site::unprivileged();
    site.run(&[], async |server| {
        let pod = json!({"metadata": {"name": "box"}, "spec": {"containers": [{"name": "main", "image": "127.0.0.1:1/box:1"}]}});
        server.api::<k8s_openapi::api::core::v1::Pod>().create(&Default::default(), &object(pod)).await.unwrap();
        eventually("its status names root", async || {
            serde_json::to_string(&server.pods("").await[0].status).unwrap().contains("root").then_some(())
        })
        .await;
    })
    .await;
}
