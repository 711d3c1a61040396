//! Real containers, pulled from a registry on loopback.

use std::fs;

use coracle_testkit::{Registry, TestImage};
use futures_util::{StreamExt, TryStreamExt};
use k8s_openapi::api::{apps::v1::DaemonSet, batch::v1::Job, core::v1::Pod};
use kube::{
    ResourceExt,
    api::{Patch, WatchEvent, WatchParams},
};
use serde_json::{Value, json};

use crate::harness::*;

fn spec(image: &str, script: &str) -> Value {
    json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image, "command": ["sh", "-c", script]}]})
}

async fn create(server: &Server, name: &str, spec: Value) {
    server
        .api::<Pod>()
        .create(&Default::default(), &object(json!({"metadata": {"name": name}, "spec": spec})))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_job_runs_isolated_with_an_address_of_its_own() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    site.run(&[], async |server| {
        let bridge = || nix::net::if_::if_nametoindex("coracle0").is_ok();
        assert!(!bridge(), "the bridge came before any pod needed it");
        let jobs = server.api::<Job>();
        let script = "echo $$$$; uname -n; ls /proc/sys/net/ipv4/conf; grep CapEff /proc/self/status";
        let job = json!({"metadata": {"name": "look"}, "spec": {"completions": 3, "parallelism": 2, "template": {"spec": spec(&image, script)}}});
        let made = jobs.create(&Default::default(), &object(job)).await.unwrap();

        let mut events = jobs.watch(&WatchParams::default().timeout(90), &made.resource_version().unwrap()).await.unwrap().boxed();
        loop {
            let Some(WatchEvent::Modified(job)) = events.try_next().await.unwrap() else { panic!("the watch ended early") };
            let status = job.status.unwrap();
            assert!(status.active <= Some(2), "{status:?}");
            if status.completion_time.is_some() {
                break;
            }
        }
        let pods = server.pods("job-name=look").await;
        assert!(pods.len() == 3 && bridge());
        for pod in pods {
            let name = pod.name_any();
            assert_eq!(server.output(&name).await, format!("1\n{name}\nall\ndefault\neth0\nlo\nCapEff:\t00000000a80425fb\n"));
            assert!(pod.status.unwrap().pod_ip.unwrap().starts_with("10.42.0."));
        }
    })
    .await;
}

#[tokio::test]
async fn the_container_examples_run_and_the_daemonset_rolls_to_a_new_image() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let [first, second] = ["1", "2"].map(|tag| registry.push("shell", tag, &TestImage::shell()));
    site.add_examples("containers", |text| text.replace("busybox:1.37", &first).replace("rmdir", "rm -r"));
    site.run(&["--manifests=examples"], async |server| {
        let sets = server.api::<DaemonSet>();
        until(&sets, "sensor", "/status/numberAvailable", 1).await;
        let patch = json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": second}]}}}});
        sets.patch("sensor", &Default::default(), &Patch::Strategic(patch)).await.unwrap();
        eventually("one ready pod has the new image", async || match &server.pods("app=sensor").await[..] {
            [pod] => pod
                .status
                .as_ref()?
                .container_statuses
                .as_ref()?
                .first()
                .filter(|it| it.ready && it.image == second)
                .map(drop),
            _ => None,
        })
        .await;
        let job: Job = until(&server.api(), "upload", "/status/succeeded", 1).await;
        assert_eq!(job.status.unwrap().failed, Some(1));
    })
    .await;
}

#[tokio::test]
async fn containers_their_output_and_their_exit_codes_outlive_a_killed_server() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    let orders = site.path("orders");
    site.run(&[], async |server| {
        let script = "for try in 1 2 3 4 5 6 7 8 9; do for _ in 1 2 3 4 5 6 7 8 9; do [ -e /orders/go ] || sleep 1; done; done; \
                      echo last words; touch /orders/done; exit 3";
        let mut late = spec(&image, script);
        late["volumes"] = json!([{"name": "orders", "hostPath": {"path": orders, "type": "DirectoryOrCreate"}}]);
        late["containers"][0]["volumeMounts"] = json!([{"name": "orders", "mountPath": "/orders"}]);
        create(server, "late", late).await;
        let mut steady = spec(&image, "echo up > /dev/termination-log && sleep 200");
        steady["securityContext"] = json!({"runAsUser": 1000});
        create(server, "steady", steady).await;
        let before = server.pod_in("steady", "Running").await;
        server.pod_in("late", "Running").await;

        server.kill();
        fs::write(orders.join("go"), "").unwrap();
        eventually("it ends while nobody looks", async || orders.join("done").exists().then_some(())).await;
        *server = Server::start(&site, &[]).await;

        let ended = server.pod_in("late", "Failed").await;
        assert_eq!(main_status(&ended).state.clone().unwrap().terminated.unwrap().exit_code, 3);
        assert_eq!(server.output("late").await, "last words\n");
        assert_eq!(main_status(&server.pod_in("steady", "Running").await), main_status(&before));
    })
    .await;
}
