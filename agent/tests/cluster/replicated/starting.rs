//! Founding and joining a cluster in etcd, and starting while etcd is away.

use std::{fs, process::Command};

use coracle_server::pki::{Authority, Credential};
use coracle_testkit::Etcd;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use serde_json::json;

use crate::harness::*;

#[track_caller]
fn assert_ends_with(site: &Site, words: &[&str], cause: &str) {
    let output = site.command(&["server"]).args(words).output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && text.lines().last().unwrap().contains(cause), "{words:?}: {text}");
}

async fn until_logged(site: &Site, words: &str) {
    eventually(&format!("the log says {words:?}"), async || site.log().contains(words).then_some(())).await;
}

fn keep(site: &Site, name: &str, credential: &Credential) -> [String; 2] {
    [("crt", &credential.certificate), ("key", &credential.key)].map(|(ending, text)| {
        let path = site.path(&format!("{name}.{ending}"));
        fs::write(&path, text).unwrap();
        path.display().to_string()
    })
}

#[tokio::test]
async fn etcd_is_reached_over_tls_only_with_its_ca_and_a_certificate_that_it_trusts() {
    if !Etcd::is_available() {
        return;
    }
    let (site, now) = (Site::unprivileged(), Timestamp::now());
    let [authority, foreign] = [(); 2].map(|()| Authority::generate().unwrap());
    let ([ca, _], [foreign_ca, _]) =
        (keep(&site, "ca", authority.credential()), keep(&site, "foreign", foreign.credential()));
    let [cert, key] = keep(&site, "etcd", &authority.issue_server(vec!["127.0.0.1".into()], now).unwrap());
    let client = keep(&site, "client", &authority.issue_client("coracle", "servers", now).unwrap());
    let stranger = keep(&site, "stranger", &foreign.issue_client("coracle", "servers", now).unwrap());
    let etcd = Etcd::start(&[
        &format!("--cert-file={cert}"),
        &format!("--key-file={key}"),
        &format!("--trusted-ca-file={ca}"),
        "--client-cert-auth",
    ]);
    let flags = |ca: &str, [cert, key]: &[String; 2]| {
        [("", &*etcd.url()), ("-ca", ca), ("-cert", cert), ("-key", key)]
            .map(|(ending, value)| format!("--datastore{ending}={value}"))
    };

    for wrong in [flags(&foreign_ca, &client), flags(&ca, &stranger)] {
        let _waiting = site.spawn(&[&["server".to_owned()][..], &wrong].concat());
        until_logged(&site, "waiting for etcd").await;
        assert!(site.log().contains("certificate") && !site.path("data/kubeconfig").exists(), "{}", site.log());
    }
    let right = flags(&ca, &client);
    let right = right.each_ref().map(String::as_str);
    assert_ends_with(&site, &right[..1], "--datastore-ca");
    assert_ends_with(&site, &right[..3], "go together");
    assert_ends_with(&site, &[&right[..3], &[&format!("--datastore-key={}", stranger[1])]].concat(), "its own key");

    let server = Server::start(&site, &right).await;
    server.api::<ConfigMap>().create(&Default::default(), &object(json!({"metadata": {"name": "a"}}))).await.unwrap();
    assert!(!site.log().contains("without TLS"), "{}", site.log());
}

#[tokio::test]
async fn a_server_joins_only_with_the_token_and_the_same_networks_and_then_has_the_same_keys() {
    if !Etcd::is_available() {
        return;
    }
    let (etcd, site, other) = (Etcd::start(&[]), Site::unprivileged(), Site::unprivileged());
    let datastore = format!("--datastore={}", etcd.url());
    let first = Server::start(&site, &[&datastore, "--listen=127.0.9.1:0"]).await;
    assert!(site.log().contains("without TLS"), "{}", site.log());
    let listen = format!("--listen=127.0.9.2:{}", first.config.cluster_url.port_u16().unwrap());
    for token in ["server-token", "join-token"] {
        fs::write(other.path(token), fs::read(site.path("data").join(token)).unwrap()).unwrap();
    }
    fs::write(other.path("guess"), "a".repeat(64)).unwrap();

    let (name, token) = ("--node-name=desk", "--token-file=server-token");
    for (flags, cause) in [
        (&[name][..], "need the server token"),
        (&[name, "--token-file=guess"], "not that of the cluster"),
        (&[name, "--token-file=join-token"], "for agents"),
        (&[token], "a server that is running"),
        (&[name, token, "--data-dir=second", "--service-cidr=10.44.0.0/16"], "all servers must agree"),
    ] {
        assert_ends_with(&other, &[&[&*datastore, &listen], flags].concat(), cause);
    }
    let second = Server::start(&other, &[&datastore, &listen, name, token]).await;
    let map = object(json!({"metadata": {"name": "shared"}}));
    let map: ConfigMap = first.api().create(&Default::default(), &map).await.unwrap();
    assert_eq!(second.api::<ConfigMap>().get("shared").await.unwrap().uid(), map.uid());

    for file in ["data/pki/ca.pem", "data/pki/tokens.pem", "data/server-token"] {
        let text = fs::read_to_string(site.path(file)).unwrap();
        assert!(text == fs::read_to_string(other.path(file)).unwrap(), "{file}");
        let secret = text.lines().skip_while(|line| file.ends_with("pem") && !line.contains("PRIVATE KEY"));
        let secret = secret.max_by_key(|line| line.len()).unwrap();
        let search = |text| Command::new("grep").args(["-rqF", "-e", text]).arg(etcd.folder()).status().unwrap().code();
        assert_eq!((search("/coracle/keys"), search(secret)), (Some(0), Some(1)), "{file} is readable in etcd");
        assert!(!site.log().contains(secret) && !other.log().contains(secret));
    }
    drop(second);
    assert_ends_with(&other, &[name], "is in etcd; give --datastore");
}

#[tokio::test]
async fn a_first_start_waits_for_etcd_and_a_later_one_runs_its_pods_without_it() {
    if !Etcd::is_available() {
        return;
    }
    let (mut etcd, site) = (Etcd::start(&[]), Site::unprivileged());
    let datastore = format!("--datastore={}", etcd.url());
    etcd.kill();
    let waiting = site.spawn(&["server", &datastore]);
    until_logged(&site, "coracle keeps trying").await;
    assert!(site.log().contains(&format!("127.0.0.1:{}", etcd.port)), "{}", site.log());
    etcd.restart(true);
    until_logged(&site, "KUBECONFIG=").await;
    drop(waiting);

    site.run(&[&datastore], async |server| {
        let runs = site.path("runs");
        let script = format!("echo $$$$ >> {}; exec sleep 300", runs.display());
        let main = json!({"name": "main", "image": "host", "command": ["/bin/sh", "-c", script]});
        let spec = json!({"runtimeClassName": "host", "nodeName": "till", "containers": [main]});
        let pod: Pod = object(json!({"metadata": {"name": "kept"}, "spec": spec}));
        eventually("the pod is accepted", async || server.api().create(&Default::default(), &pod).await.ok()).await;
        server.pod_in("kept", "Running").await;
        let nth_run = async |place| fs::read_to_string(&runs).ok()?.lines().nth(place)?.parse().ok();
        let pid = nix::unistd::Pid::from_raw(eventually("the pod runs", async || nth_run(0).await).await);

        server.kill();
        etcd.kill();
        nix::sys::signal::kill(pid, nix::sys::signal::Signal::SIGKILL).unwrap();
        *server = Server::start(&site, &[&datastore]).await;
        eventually("the pod runs again", async || nth_run(1).await).await;
        etcd.restart(true);
        let restarts = async || Some(main_status(&server.api::<Pod>().get("kept").await.ok()?).restart_count);
        eventually("the restart is reported", async || restarts().await.filter(|count| *count == 1)).await;
    })
    .await;
}
