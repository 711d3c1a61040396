//! From SQLite to etcd and back, by `coracle backup` and `restore`.

use std::{fs, net::TcpListener};

use coracle_store::{
    Revision,
    etcd::{Charter, Datastore},
};
use coracle_testkit::Etcd;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use serde_json::json;

use crate::harness::*;

fn attempt(site: &Site, words: &[&str]) -> Result<String, String> {
    let output = site.command(words).output().unwrap();
    let [said, complaint] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    if output.status.success() { Ok(said) } else { Err(complaint) }
}

#[track_caller]
fn assert_refused(site: &Site, words: &[&str], cause: &str) {
    let complaint = attempt(site, words).unwrap_err();
    assert!(complaint.contains(cause), "{words:?}: {complaint}");
}

/// A killed server counts as living until its lease ends.
async fn restore_once_all_are_gone(site: &Site, words: &[&str]) -> String {
    let is_over = |outcome: &Result<_, String>| !outcome.as_ref().is_err_and(|why| why.contains("still use"));
    eventually("no server lives", async || Some(attempt(site, words)).filter(is_over)).await.unwrap()
}

/// Outgoing connections come from 127.0.0.1, so they cannot take this port while its server is down.
fn free_port(address: &str) -> u16 {
    TcpListener::bind((address, 0)).unwrap().local_addr().unwrap().port()
}

async fn create_map(server: &Server, name: &str) -> ConfigMap {
    server.api().create(&Default::default(), &object(json!({"metadata": {"name": name}}))).await.unwrap()
}

fn revision(object: &impl ResourceExt) -> u64 {
    object.resource_version().unwrap().parse().unwrap()
}

/// Its UID, and the process id that it printed. Only a node that is connected and has the pod can tell that.
async fn identity(server: &Server, name: &str) -> (String, String) {
    let pods = server.api::<Pod>();
    let log = async || pods.logs(name, &Default::default()).await.ok()?.strip_suffix('\n').map(str::to_owned);
    let pid = eventually("the pod's node answers", log).await;
    let pod = server.pod_in(name, "Running").await;
    assert!(main_status(&pod).restart_count == 0 && fs::exists(format!("/proc/{pid}")).unwrap(), "{name}: {pid}");
    (pod.uid().unwrap(), pid)
}

#[tokio::test]
async fn a_cluster_moves_to_etcd_and_back_with_its_uids_and_restarts_no_pod() {
    if !Etcd::is_available() {
        return;
    }
    let (etcd, site, device) = (Etcd::start(&[]), Site::unprivileged(), Site::unprivileged());
    let (datastore, address) = (format!("--datastore={}", etcd.url()), format!("127.0.8.1:{}", free_port("127.0.8.1")));
    let (listen, mut agent) = (format!("--listen={address}"), None);
    site.run(&[&listen], async |server| {
        fs::write(device.path("token"), fs::read(site.path("data/join-token")).unwrap()).unwrap();
        let url = format!("--server=https://{address}");
        agent = Some(device.spawn(&["agent", &url, "--token-file=token", "--node-name=scale"]));
        for node in ["till", "scale"] {
            let main = json!({"name": "main", "image": "host", "command": ["/bin/sh", "-c", "echo $$$$; exec sleep 300"]});
            let selector = json!({"kubernetes.io/hostname": node});
            let spec = json!({"runtimeClassName": "host", "nodeSelector": selector, "containers": [main]});
            let pod = object(json!({"metadata": {"name": node}, "spec": spec}));
            server.api::<Pod>().create(&Default::default(), &pod).await.unwrap();
        }
        let pods = [identity(server, "till").await, identity(server, "scale").await];

        for (step, flags) in [&[&*datastore][..], &[]].into_iter().enumerate() {
            let kept = create_map(server, &format!("kept-{step}")).await;
            site.ask(&["backup", "move.backup"]);
            let lost = create_map(server, "lost").await;
            server.kill();
            site.ask(&[&["restore", "move.backup", "--force"], flags].concat());
            let has = |name: &str| site.path("data").join(name).exists();
            assert_eq!((has("state.db"), has("datastore.json")), (flags.is_empty(), !flags.is_empty()));
            *server = Server::start(&site, &[&[&*listen], flags].concat()).await;

            let maps = server.api::<ConfigMap>();
            let restored = maps.get(&kept.name_any()).await.unwrap();
            assert_eq!(restored.uid(), kept.uid());
            assert!(revision(&restored) > revision(&lost) && maps.get_opt("lost").await.unwrap().is_none());
            assert!(revision(&create_map(server, &format!("new-{step}")).await) > revision(&restored));

            // A node that has run a later pod has also seen what became of the earlier one.
            for node in ["till", "scale"] {
                let (name, main) = (format!("{node}-{step}"), json!({"name": "main", "image": "host", "command": ["/bin/true"]}));
                let spec = json!({"runtimeClassName": "host", "nodeName": node, "restartPolicy": "Never", "containers": [main]});
                let pod = object(json!({"metadata": {"name": name}, "spec": spec}));
                server.api::<Pod>().create(&Default::default(), &pod).await.unwrap();
                server.pod_in(&name, "Succeeded").await;
            }
            assert_eq!([identity(server, "till").await, identity(server, "scale").await], pods, "step {step}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_restore_to_etcd_is_refused_until_it_is_safe_and_then_the_others_come_back() {
    if !Etcd::is_available() {
        return;
    }
    let (mut etcd, site, other) = (Etcd::start(&[]), Site::unprivileged(), Site::unprivileged());
    let (datastore, port) = (format!("--datastore={}", etcd.url()), free_port("127.0.8.2"));
    let [listen, other_listen] = [2, 3].map(|host| format!("--listen=127.0.8.{host}:{port}"));
    drop(Server::start(&site, &[&listen]).await);
    site.ask(&["backup", "tokenless"]);
    site.ask(&["restore", "tokenless", "--force", &datastore]);

    let first = Server::start(&site, &[&datastore, &listen]).await;
    let token = fs::read(site.path("data/server-token")).unwrap();
    fs::write(other.path("token"), &token).unwrap();
    let other_flags = [&*datastore, &other_listen, "--node-name=scale"];
    let second = Server::start(&other, &[&other_flags[..], &["--token-file=token"]].concat()).await;
    let kept = create_map(&second, "kept").await;

    let good = fs::read(site.path("tokenless")).unwrap();
    fs::write(site.path("bad"), &good[..good.len() - 1]).unwrap();
    assert_refused(&site, &["restore", "bad", "--data-dir=blank", "--force", &datastore], "ends early");
    assert_refused(&site, &["restore", "tokenless", "--data-dir=blank", &datastore], "--force");
    assert_refused(&site, &["restore", "tokenless", "--data-dir=blank", "--force", &datastore], "till");
    assert!(!site.path("blank/restore.unfinished").exists());
    first.api::<ConfigMap>().get("kept").await.unwrap();
    drop((first, second));
    site.ask(&["backup", "stopped"]);

    // The backup has no token, and the one that the folder has must stay in use.
    restore_once_all_are_gone(&site, &["restore", "tokenless", "--force", &datastore]).await;
    assert!(fs::read(site.path("data/server-token")).unwrap() == token);
    let second = Server::start(&other, &other_flags).await;
    assert!(second.api::<ConfigMap>().get_opt("kept").await.unwrap().is_none());
    drop(second);

    // Nothing here has the token, so there is a new one, and both ends say so.
    let words = ["restore", "tokenless", "--data-dir=blank", "--force", &datastore];
    assert!(restore_once_all_are_gone(&site, &words).await.contains("new server token"));
    let second = Server::start(&other, &other_flags).await;
    create_map(&second, "served").await;
    drop(second);
    let warnings = String::from_utf8(other.command(&["backup", "stale"]).output().unwrap().stderr).unwrap();
    assert!(warnings.contains("not the cluster's server token") && other.path("stale").exists(), "{warnings}");

    etcd.restart(false);
    assert_refused(&site, &["backup", "stopped"], "nothing to back up");
    fs::write(site.path("config.yaml"), format!("datastore: {}\n", etcd.url())).unwrap();
    site.ask(&["restore", "stopped", "--data-dir=fresh"]);
    let second = Server::start(&other, &other_flags).await;
    assert_eq!(second.api::<ConfigMap>().get("kept").await.unwrap().uid(), kept.uid());
}

#[tokio::test]
async fn a_restore_that_etcd_cuts_short_leaves_nothing_that_can_start_and_can_be_run_again() {
    if !Etcd::is_available() {
        return;
    }
    let (small, etcd, site) = (Etcd::start(&["--max-request-bytes=50000"]), Etcd::start(&[]), Site::unprivileged());
    let [too_small, datastore] = [&small, &etcd].map(|etcd| format!("--datastore={}", etcd.url()));
    let server = Server::start(&site, &[]).await;
    let large = object(json!({"metadata": {"name": "large"}, "data": {"text": "x".repeat(100_000)}}));
    let large: ConfigMap = server.api().create(&Default::default(), &large).await.unwrap();
    drop(server);
    site.ask(&["backup", "good"]);

    assert_refused(&site, &["restore", "good", "--force", &too_small], "run this again");
    for words in [&["server"][..], &["server", &too_small], &["backup", "good"]] {
        assert_refused(&site, words, "run `coracle restore` again");
    }
    assert!(site.path("data/restore-replaced-1/state.db").exists());

    let charter = Charter { cluster: "unfinished".into(), sealed: Default::default() };
    drop(Datastore::new(vec![etcd.url().parse().unwrap()], None).replace(charter, Revision(1)).await.unwrap());
    assert_refused(&site, &["restore", "good", &datastore], "a restore has not finished");
    site.ask(&["restore", "good", "--force", &datastore]);
    let server = Server::start(&site, &[&datastore]).await;
    assert_eq!(server.api::<ConfigMap>().get("large").await.unwrap().uid(), large.uid());
}
