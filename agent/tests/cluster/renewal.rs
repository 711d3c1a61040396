//! Keys and certificates that are damaged, and nodes that their server forgets and remembers.

use std::{fs, process::Command};

use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};

use crate::harness::*;

async fn logged(site: &Site, words: &str) {
    eventually(words, async || site.log().contains(words).then_some(())).await;
}

#[tokio::test]
async fn a_servers_damaged_files_are_rebuilt_but_its_ca_is_never_replaced() {
    let site = Site::unprivileged();
    let server = Server::start(&site, &[]).await;
    until(&Api::<Node>::all(server.client.clone()), "till", "/status/nodeInfo/operatingSystem", "linux").await;
    drop(server);
    fs::write(site.path("config.yaml"), "listen: 127.0.0.1:0\n").unwrap();
    for content in [&b""[..], b"\xff\0garbage"] {
        for file in ["pki/admin.pem", "pki/tokens.pem", "kubeconfig", "node-name"] {
            fs::write(site.path("data").join(file), content).unwrap();
        }
        let server = Server::start(&site, &[]).await;
        let nodes = Api::<Node>::all(server.client.clone()).list(&Default::default()).await.unwrap();
        assert_eq!(nodes.iter().map(ResourceExt::name_any).collect::<Vec<_>>(), ["till"]);
        assert_eq!(fs::read_to_string(site.path("data/node-name")).unwrap(), "till\n");
    }
    let authority = site.path("data/pki/ca.pem");
    fs::write(&authority, "").unwrap();
    for _ in ["emptied", "missing"] {
        let complaint = String::from_utf8(site.command(&["server"]).output().unwrap().stderr).unwrap();
        assert!(complaint.contains("pki/ca.pem") && complaint.contains("coracle restore"), "{complaint}");
        assert!(fs::read(&authority).unwrap_or_default().is_empty());
        let _ = fs::remove_file(&authority);
    }
}

#[tokio::test]
async fn a_node_outlasts_a_damaged_identity_a_blank_server_and_one_that_had_forgotten_it() {
    let (site, device) = (Site::unprivileged(), Site::unprivileged());
    let server = Server::start(&site, &[]).await;
    let listen = format!("--listen=127.0.0.1:{}", server.config.cluster_url.port_u16().unwrap());
    let words =
        ["agent", &format!("--server={}", server.config.cluster_url), "--token-file=token", "--node-name=scale"];
    fs::write(device.path("token"), fs::read(site.path("data/join-token")).unwrap()).unwrap();
    let agent = device.spawn(&words);
    until(&Api::<Node>::all(server.client.clone()), "scale", "/status/nodeInfo/operatingSystem", "linux").await;
    drop((agent, server));

    fs::remove_file(device.path("token")).unwrap();
    let identity = device.path("data/pki/node.json");
    let whole = fs::read(&identity).unwrap();
    fs::write(&identity, "").unwrap();
    let _agent = device.spawn(&words);
    eventually("the identity is mended", async || (fs::read(&identity).unwrap() == whole).then_some(())).await;

    fs::rename(site.path("data"), site.path("kept")).unwrap();
    let blank = Server::start(&site, &[&listen]).await;
    logged(&device, "another cluster's CA; pods keep running").await;
    drop(blank);

    assert!(
        Command::new("cp")
            .args(["-p", "kept/pki/ca.pem", "data/pki"])
            .current_dir(site.path(""))
            .status()
            .unwrap()
            .success()
    );
    let forgetful = Server::start(&site, &[&listen]).await;
    logged(&device, "To join again, delete").await;
    drop(forgetful);

    fs::rename(site.path("data"), site.path("blank")).unwrap();
    fs::rename(site.path("kept"), site.path("data")).unwrap();
    site.run(&[&listen], async |server| {
        let pod = serde_json::json!({"metadata": {"name": "weigh"}, "spec": {
            "runtimeClassName": "host", "nodeName": "scale", "restartPolicy": "Never",
            "containers": [{"name": "main", "image": "host", "command": ["/bin/echo", "back"]}],
        }});
        server.api::<k8s_openapi::api::core::v1::Pod>().create(&Default::default(), &object(pod)).await.unwrap();
        server.pod_in("weigh", "Succeeded").await;
        assert_eq!(server.output("weigh").await, "back\n");
    })
    .await;
}

#[tokio::test]
async fn the_commands_take_a_kubeconfig_that_holds_a_token() {
    let site = Site::unprivileged();
    let _server = Server::start(&site, &[]).await;
    fs::write(site.path("tool"), site.ask(&["kubeconfig", "tool", "--role=cluster-admin"])).unwrap();
    eventually("the status counts the node", async || {
        let output = site.command(&["status"]).env("KUBECONFIG", site.path("tool")).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        String::from_utf8_lossy(&output.stdout).contains("1 ready").then_some(())
    })
    .await;
}
