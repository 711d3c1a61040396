//! `coracle backup` and `coracle restore`.

use std::{fs, os::unix::fs::MetadataExt};

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::harness::*;

const MANIFEST: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: from-file, namespace: default}}";

fn refusal(site: &Site, words: &[&str]) -> String {
    let output = site.command(words).output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), text.lines().count()), (Some(1), 1), "{words:?}: {text}");
    text
}

async fn create_map(server: &Server, name: &str) -> ConfigMap {
    server.api().create(&Default::default(), &object(json!({"metadata": {"name": name}}))).await.unwrap()
}

fn revision(map: &ConfigMap) -> u64 {
    map.resource_version().unwrap().parse().unwrap()
}

/// Each run adds a line to the file of its name. It starts only once the ConfigMap `needs` exists.
fn pod(site: &Site, name: &str, policy: &str, needs: &str, then: &str) -> Pod {
    let script = format!("echo run >> {}; {then}", site.path(name).display());
    let main = json!({"name": "main", "image": "host", "command": ["/bin/sh", "-c", script], "envFrom": [{"configMapRef": {"name": needs}}]});
    let spec = json!({"runtimeClassName": "host", "nodeName": "till", "restartPolicy": policy, "containers": [main]});
    object(json!({"metadata": {"name": name}, "spec": spec}))
}

fn runs(site: &Site, name: &str) -> usize {
    fs::read_to_string(site.path(name)).unwrap_or_default().lines().count()
}

#[tokio::test]
async fn a_live_backup_brings_the_cluster_back_on_a_blank_device_and_no_pod_runs_twice_that_must_not() {
    let (site, mut before) = (Site::unprivileged(), None);
    site.run(&[], async |server| {
        fs::write(site.path("data/manifests/map.yaml"), MANIFEST).unwrap();
        until(&server.api::<ConfigMap>(), "from-file", "/metadata/name", "from-file").await;
        let kept = create_map(server, "kept").await;
        for (name, policy, needs, then) in [
            ("steady", "Always", "kept", "exec sleep 200"),
            ("begun", "Never", "kept", "exec sleep 200"),
            ("waiting", "Never", "later", "true"),
        ] {
            server.api().create(&Default::default(), &pod(&site, name, policy, needs, then)).await.unwrap();
        }
        server.pod_in("steady", "Running").await;
        server.pod_in("begun", "Running").await;
        site.ask(&["backup", "site.backup"]);
        let later = create_map(server, "later").await;
        server.pod_in("waiting", "Succeeded").await;
        before = Some((kept, later));
    })
    .await;
    let (kept, later) = before.unwrap();
    assert_eq!(fs::metadata(site.path("site.backup")).unwrap().mode() & 0o777, 0o600);
    fs::rename(site.path("data"), site.path("lost")).unwrap();
    site.ask(&["restore", "site.backup"]);

    site.run(&[], async |server| {
        for name in ["pki/ca.pem", "pki/tokens.pem", "join-token", "node-name", "manifests/map.yaml"] {
            let [old, new] = ["lost", "data"].map(|folder| fs::read(site.path(folder).join(name)).unwrap());
            assert!(old == new, "{name}");
        }
        let maps = server.api::<ConfigMap>();
        let restored = maps.get("kept").await.unwrap();
        assert_eq!(restored.uid(), kept.uid());
        assert!(revision(&restored) > revision(&later) + (1 << 32));
        assert!(revision(&create_map(server, "later").await) > revision(&restored));

        server.pod_in("begun", "Failed").await;
        server.pod_in("waiting", "Failed").await;
        eventually("the pod that may restart does", async || (runs(&site, "steady") == 2).then_some(())).await;
        assert_eq!((runs(&site, "begun"), runs(&site, "waiting")), (1, 1));
        assert_eq!(Api::<Node>::all(server.client.clone()).list(&Default::default()).await.unwrap().items.len(), 1);
        maps.get("from-file").await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_forced_restore_keeps_the_old_state_aside_and_running_pods_running() {
    let site = Site::unprivileged();
    site.run(&[], async |server| {
        create_map(server, "kept").await;
        let steady = pod(&site, "steady", "Never", "kept", "exec sleep 200");
        server.api().create(&Default::default(), &steady).await.unwrap();
        server.pod_in("steady", "Running").await;
        site.ask(&["backup", "site.backup"]);
        create_map(server, "later").await;
        assert!(refusal(&site, &["restore", "site.backup", "--force"]).contains("another coracle"));
        server.kill();
        assert!(refusal(&site, &["restore", "site.backup"]).contains("--force"));

        assert!(site.ask(&["restore", "site.backup", "--force"]).contains("restore-replaced-1"));
        *server = Server::start(&site, &[]).await;
        assert!(server.api::<ConfigMap>().get_opt("later").await.unwrap().is_none());
        eventually("the node has the pod", async || server.api::<Pod>().logs("steady", &Default::default()).await.ok())
            .await;
        server.pod_in("steady", "Running").await;

        // What was set aside is a stopped server's folder, with a log that its crash left.
        site.ask(&["backup", "undo.backup", "--data-dir=data/restore-replaced-1"]);
        server.kill();
        site.ask(&["restore", "undo.backup", "--force"]);
        *server = Server::start(&site, &[]).await;
        server.api::<ConfigMap>().get("later").await.unwrap();
        assert_eq!(runs(&site, "steady"), 1);
    })
    .await;
}

#[tokio::test]
async fn what_is_refused_changes_nothing() {
    let site = Site::unprivileged();
    assert!(refusal(&site, &["backup", "good"]).contains("nothing to back up"));
    drop(Server::start(&site, &[]).await);
    site.ask(&["backup", "good"]);
    site.ask(&["backup", "good"]);
    assert!(refusal(&site, &["backup", "data/state.db"]).contains("not a backup"));

    let good = fs::read(site.path("good")).unwrap();
    let changed = |at: usize| [&good[..at], &[good[at] ^ 2], &good[at + 1..]].concat();
    for (bad, complaint) in [
        (good[..good.len() - 1].to_vec(), "ends early"),
        (changed(good.len() - 40), "checksum"),
        (changed(22), "upgrade coracle"),
        (fs::read(site.path("data/state.db")).unwrap(), "not a backup"),
    ] {
        fs::write(site.path("bad"), bad).unwrap();
        assert!(refusal(&site, &["restore", "bad", "--data-dir=blank"]).contains(complaint), "{complaint}");
        assert!(!site.path("blank").exists());
    }

    fs::write(site.path("data/restore.unfinished"), "placing").unwrap();
    for words in [&["server"][..], &["backup", "good"]] {
        assert!(refusal(&site, words).contains("run `coracle restore` again"));
    }
    site.ask(&["restore", "good"]);
    fs::write(site.path("data/pki/ca.pem"), "").unwrap();
    assert!(refusal(&site, &["backup", "good"]).contains("ca.pem is damaged"));
    assert!(fs::read(site.path("good")).unwrap() == good && !site.path("good.draft").exists());

    fs::remove_file(site.path("data/state.db")).unwrap();
    fs::write(site.path("data/pki/node.json"), "{}").unwrap();
    assert!(refusal(&site, &["backup", "good"]).contains("an agent's, so there is nothing to back up"));
}
