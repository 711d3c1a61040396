//! Each node is reached through each server, and a server without its datastore turns no node out.

use std::{fs, sync::Arc, time::Duration};

use coracle_client::{
    Transport,
    remote::{Identity, Remote, Trust},
};
use coracle_testkit::Etcd;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{AttachParams, AttachedProcess};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    time::timeout,
};

use crate::harness::*;

/// The first server, the second, and an agent of the first. Each has a pod of the same name.
const NODES: [&str; 3] = ["till", "desk", "scale"];
const MAIN: &str = "echo \"on $0\"; while read line; do echo \"heard $line\"; done";

fn start_agent(device: &Site, site: &Site, server: &Server) -> Process {
    fs::write(device.path("token"), fs::read(site.path("data/join-token")).unwrap()).unwrap();
    let address = format!("--server={}", server.config.cluster_url);
    device.spawn(&["agent", &address, "--token-file=token", "--node-name=scale"])
}

async fn shell(server: &Server, pod: &str, script: &str) -> AttachedProcess {
    server.api::<Pod>().exec(pod, ["/bin/sh", "-c", script], &AttachParams::default().stdin(true)).await.unwrap()
}

async fn first_line(process: &mut AttachedProcess) -> String {
    BufReader::new(process.stdout().unwrap()).lines().next_line().await.unwrap().unwrap()
}

async fn echo_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (mut from, mut to) = socket.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from, &mut to).await });
        }
    });
    port
}

async fn use_every_stream(server: &Server, pod: &str, port: u16) {
    let has_spoken = async || server.output(pod).await.starts_with(&format!("on {pod}\n")).then_some(());
    eventually("the log is that of this pod", has_spoken).await;

    let sent: Vec<_> = (0..1 << 20).map(|index: usize| (index % 251) as u8).collect();
    let (mut process, mut echoed) = (shell(server, pod, "cat; exit 7").await, Vec::new());
    let (mut input, mut output) = (process.stdin().unwrap(), process.stdout().unwrap());
    let send = async {
        input.write_all(&sent).await?;
        input.shutdown().await
    };
    tokio::try_join!(send, output.read_to_end(&mut echoed)).unwrap();
    assert!(echoed == sent, "{pod}: {} bytes", echoed.len());
    let status = process.take_status().unwrap().await.unwrap();
    assert_eq!(status.details.unwrap().causes.unwrap()[0].message.as_deref(), Some("7"));

    let mut process = server.api::<Pod>().attach(pod, &AttachParams::default().stdin(true)).await.unwrap();
    let mut input = process.stdin().unwrap();
    input.write_all(b"this\n").await.unwrap();
    assert_eq!(first_line(&mut process).await, "heard this");
    process.abort();

    let mut forwarder = server.api::<Pod>().portforward(pod, &[port]).await.unwrap();
    let (mut from, mut to) = tokio::io::split(forwarder.take_stream(port).unwrap());
    echoed.fill(0);
    tokio::try_join!(to.write_all(&sent), from.read_exact(&mut echoed)).unwrap();
    assert!(echoed == sent, "{pod}");

    let request = http::Request::get(format!("/apis/metrics.k8s.io/v1beta1/nodes/{pod}")).body(Vec::new());
    assert!(server.client.request::<Value>(request.unwrap()).await.unwrap()["usage"]["memory"].is_string());

    let mut process = shell(server, pod, "echo $$; exec yes").await;
    let _input = process.stdin();
    let folder = format!("/proc/{}", first_line(&mut process).await);
    process.abort();
    eventually("the command is hung up on", async || (!fs::exists(&folder).unwrap()).then_some(())).await;
}

#[tokio::test]
async fn logs_commands_ports_and_metrics_of_every_node_come_through_every_server() {
    if !Etcd::is_available() {
        return;
    }
    let (etcd, [site, second_site, device]) = (Etcd::start(&[]), [(); 3].map(|()| Site::unprivileged()));
    let (datastore, port) = (format!("--datastore={}", etcd.url()), echo_port().await);
    // They must outlive the pods.
    let (mut second, mut _agent) = (None, None);
    site.run(&[&datastore, "--listen=127.0.0.2:0"], async |first| {
        fs::write(second_site.path("token"), fs::read(site.path("data/server-token")).unwrap()).unwrap();
        let listen = format!("--listen=127.0.0.3:{}", first.config.cluster_url.port_u16().unwrap());
        let flags = [&datastore, &listen, "--token-file=token", "--node-name=desk"];
        let second = second.insert(Server::start(&second_site, &flags).await);
        _agent = Some(start_agent(&device, &site, first));
        for name in NODES {
            let pod = json!({"metadata": {"name": name}, "spec": {
                "runtimeClassName": "host", "nodeSelector": {"kubernetes.io/hostname": name},
                "containers": [{"name": "main", "image": "host", "stdin": true, "command": ["/bin/sh", "-c", MAIN, name]}],
            }});
            first.api::<Pod>().create(&Default::default(), &object(pod)).await.unwrap();
            first.pod_in(name, "Running").await;
        }
        for (server, pod) in [&*first, &*second].into_iter().flat_map(|server| NODES.map(|pod| (server, pod))) {
            timeout(Duration::from_secs(120), use_every_stream(server, pod, port)).await.expect("a stream is stuck");
        }

        // Sessions through a server that hangs come to an end. When it is back it is dialled again, and dials.
        let mut cut = shell(first, "desk", "echo through; exec cat").await;
        let (_input, _output) = (cut.stdin(), cut.stdout());
        kill(second.pid(), Signal::SIGSTOP).unwrap();
        assert!(cut.take_status().unwrap().await.unwrap().message.unwrap().contains("broke off"));
        second.kill();
        *second = Server::start(&second_site, &flags).await;
        for (server, pod) in [(&*first, "desk"), (&*second, "scale")] {
            let log = async || server.api::<Pod>().logs(pod, &Default::default()).await.ok();
            assert!(eventually("the log comes again", log).await.starts_with(&format!("on {pod}\n")));
        }
    })
    .await;
}

#[tokio::test]
async fn a_node_that_dials_a_server_without_its_datastore_is_told_to_retry_and_then_admitted() {
    if !Etcd::is_available() {
        return;
    }
    let (etcd, site, device) = (Etcd::start(&[]), Site::unprivileged(), Site::unprivileged());
    let server = Server::start(&site, &[&format!("--datastore={}", etcd.url())]).await;
    let agent = start_agent(&device, &site, &server);
    until(&kube::Api::<Node>::all(server.client.clone()), "scale", "/metadata/labels/kubernetes.io~1os", "linux").await;
    drop(agent);

    let stored: Value = serde_json::from_slice(&fs::read(device.path("data/pki/node.json")).unwrap()).unwrap();
    let [certificate, key, authority] = ["certificate", "key", "authority"].map(|it| stored[it].as_str().unwrap());
    #[allow(deprecated, reason = "the binary uses it too")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let identity = Identity { certificate: certificate.into(), key: key.into() };
    let url = server.config.cluster_url.to_string().parse().unwrap();
    let node = Arc::new(Remote::new(url, Trust::Pinned(authority.into()), Some(identity)).unwrap());
    let link = async || node.open_link(node.clone()).await.err().map(|error| error.code());
    let get = async || {
        let request = http::Request::get("/api/v1/nodes/scale").body(Default::default());
        node.send(request.unwrap()).await.unwrap().status().as_u16()
    };

    etcd.pause(true);
    let answers = timeout(Duration::from_secs(25), async { tokio::join!(link(), get()) }).await;
    assert_eq!(answers, Ok((Some(Some(503)), 503)));
    etcd.pause(false);
    eventually("the node is admitted", async || {
        let refusal = link().await;
        assert_ne!(refusal, Some(Some(401)));
        refusal.is_none().then_some(())
    })
    .await;
}
