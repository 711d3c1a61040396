//! Agents: joining, their link, and losing their place.

use std::fs;

use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Value, json};

use crate::harness::*;

const NAME: &str = "--node-name=scale";

/// A device with this token, and the flags that make it an agent of the server.
fn device(server: &Server, token: &str) -> (Site, [String; 4]) {
    let site = Site::unprivileged();
    fs::write(site.path("token"), token).unwrap();
    (
        site,
        ["agent".into(), format!("--server={}", server.config.cluster_url), "--token-file=token".into(), NAME.into()],
    )
}

fn refusal(server: &Server, token: &str) -> String {
    let (site, words) = device(server, token);
    let output = site.command(&words).output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), text.lines().count()), (Some(1), 1), "{text}");
    text
}

fn is_alive(pid: &str) -> bool {
    fs::exists(format!("/proc/{pid}")).unwrap()
}

#[tokio::test]
async fn an_agent_runs_pods_until_its_node_is_deleted_and_a_wiped_device_takes_its_name() {
    let site = Site::unprivileged();
    site.run(&[], async |server| {
        let (token, nodes) = (fs::read_to_string(site.path("data/join-token")).unwrap(), Api::<Node>::all(server.client.clone()));
        let (first, words) = device(server, &token);
        let agent = first.spawn(&words);
        let pod = json!({"metadata": {"name": "weigh"}, "spec": {
            "runtimeClassName": "host", "nodeSelector": {"kubernetes.io/hostname": "scale"},
            "containers": [{"name": "main", "image": "host", "command": ["/bin/sh", "-c", "echo $$$$; exec sleep 200"]}],
        }});
        server.api::<Pod>().create(&Default::default(), &object(pod)).await.unwrap();
        server.pod_in("weigh", "Running").await;
        let output = async || server.api::<Pod>().logs("weigh", &Default::default()).await.ok()?.strip_suffix('\n').map(str::to_owned);
        let pid = eventually("the log comes over the link", output).await;

        drop(agent);
        fs::remove_file(first.path("token")).unwrap();
        let _agent = first.spawn(&words);
        assert_eq!(eventually("the agent is back with no token", output).await, pid);
        let clash = refusal(server, &token);
        assert!(clash.contains("--node-name") && clash.contains("kubectl delete node scale"), "{clash}");

        assert!(is_alive(&pid));
        nodes.delete("scale", &Default::default()).await.unwrap();
        eventually("the revoked agent stops its pod", async || (!is_alive(&pid)).then_some(())).await;
        assert!(first.log().contains("revoked") && nodes.get_opt("scale").await.unwrap().is_none());

        let (second, words) = device(server, &token);
        let _successor = second.spawn(&words);
        until(&nodes, "scale", "/status/nodeInfo/operatingSystem", "linux").await;
        server.api::<Pod>().delete("weigh", &Default::default()).await.unwrap();
        eventually("the successor lets go of the pod", async || server.pods("").await.is_empty().then_some(())).await;
    })
    .await;
}

#[tokio::test]
async fn a_wrong_expired_revoked_or_foreign_token_is_refused_and_registers_nothing() {
    let (site, other_site) = (Site::unprivileged(), Site::unprivileged());
    let _other = Server::start(&other_site, &[]).await;
    site.run(&[], async |server| {
        let [good, expired, revoked] =
            ["good", "expired", "revoked"].map(|about| site.ask(&["token", "create", "--description", about]));
        let id = |token: &str| token.rsplit([':', '.']).nth(1).unwrap().to_owned();
        site.ask(&["token", "revoke", &id(&revoked)]);
        let secrets = Api::<Secret>::namespaced(server.client.clone(), "kube-system");
        let spent = Patch::Merge(json!({"stringData": {"lifetimeSeconds": "0"}}));
        secrets.patch(&format!("join-token-{}", id(&expired)), &Default::default(), &spent).await.unwrap();

        let listed: Vec<Value> = serde_json::from_str(&site.ask(&["token", "list", "-o", "json"])).unwrap();
        let mut listed: Vec<_> =
            listed.iter().map(|it| (it["description"].as_str().unwrap(), it["expires"].is_string())).collect();
        listed.sort();
        assert_eq!(listed, [("expired", true), ("good", true), ("the server's join-token file", false)]);

        for (token, complaint) in [
            (format!("{}.{}", good.split_once('.').unwrap().0, "0".repeat(32)), "is wrong"),
            (expired, "has expired"),
            (revoked, "was revoked"),
            (fs::read_to_string(other_site.path("data/join-token")).unwrap(), "another cluster's CA"),
            ("K10abc::server:def".into(), "not a join token"),
        ] {
            let text = refusal(server, &token);
            assert!(text.contains(complaint) && !text.contains(token.trim()), "{text}");
        }
        let nodes = Api::<Node>::all(server.client.clone()).list(&Default::default()).await.unwrap();
        assert!(nodes.iter().all(|node| node.name_any() != "scale"));
    })
    .await;
}
