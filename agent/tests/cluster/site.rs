//! The example site, with its StatefulSet, volume, Deployment, Services, names and CronJob.

use std::{fs, process::Command};

use coracle_testkit::{Entry, Layer, Registry, TestImage};
use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::{CronJob, Job},
    core::v1::{PersistentVolumeClaim, Pod},
};
use kube::{ResourceExt, api::Patch};
use serde_json::json;

use crate::harness::*;

fn image(site: &Site) -> TestImage {
    let (source, program) = (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/site.c"), site.path("program"));
    assert!(Command::new("cc").args([source, "-o"]).arg(&program).status().unwrap().success());
    let entries = ["bin/httpd", "bin/wget"].map(|name| Entry::file(name, fs::read(&program).unwrap()).mode(0o755));
    TestImage::shell().layer(Layer::new(&entries))
}

#[tokio::test]
async fn the_example_site_serves_its_stored_prices_to_the_nightly_job() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let image = registry.push("tools", "1", &image(&site));
    site.add_examples("site", |text| text.replace("busybox:1.37", &image));
    site.run(&["--manifests=examples"], async |server| {
        until(&server.api::<Deployment>(), "front", "/status/availableReplicas", 2).await;

        // The prices change, and must outlast their pod.
        let claim = server.api::<PersistentVolumeClaim>().get("data-prices-0").await.unwrap();
        let volume = claim.spec.unwrap().volume_name.unwrap();
        let (pods, file) = (server.api::<Pod>(), site.path("data/volumes").join(volume).join("index.html"));
        let old = pods.delete("prices-0", &Default::default()).await.unwrap().unwrap_left().uid();
        fs::write(&file, "bread 2.60\n").unwrap();
        eventually("prices-0 is replaced", async || pods.get("prices-0").await.ok().filter(|pod| pod.uid() != old))
            .await;
        server.pod_in("prices-0", "Running").await;
        for pod in server.pods("app=front").await {
            let page = site.path("data/node/pods").join(pod.uid().unwrap()).join("volumes/pages/index.html");
            eventually("the front end has the new price", async || {
                fs::read_to_string(&page).ok().filter(|it| it.contains("2.60"))
            })
            .await;
        }

        let now = Patch::Merge(json!({"spec": {"schedule": "@every 1s"}}));
        server.api::<CronJob>().patch("report", &Default::default(), &now).await.unwrap();
        let is_done = |job: &Job| job.status.as_ref().is_some_and(|status| status.succeeded == Some(1));
        let jobs = server.api::<Job>();
        let job = eventually("the report has run", async || {
            jobs.list(&Default::default()).await.unwrap().into_iter().find(is_done)
        })
        .await;
        let pod = server.pods(&format!("job-name={}", job.name_any())).await.remove(0);
        assert_eq!(server.output(&pod.name_any()).await, "Today: bread 2.60\n");

        assert!(site.ask(&["why", "deploy/front"]).contains("2 of 2 pods have the latest version"));
        assert!(site.ask(&["status"]).contains("StatefulSets 1 rolled out"));
    })
    .await;
}
