//! A pod's host port, from its manifest to real traffic.

use std::{
    fs::File,
    io::ErrorKind,
    net::{Ipv4Addr, TcpListener, TcpStream},
    thread,
};

use coracle_testkit::{Registry, TestImage};
use k8s_openapi::api::core::v1::Pod;
use nix::sched::{CloneFlags, setns};
use serde_json::json;

use crate::harness::*;

/// Listens on port 80 in the network namespace that the pod's container named in its log.
pub async fn listen_in(server: &Server, pod: &str) -> TcpListener {
    let pid = eventually("the pod names its process", async || server.output(pod).await.trim().parse::<u32>().ok());
    let namespace = File::open(format!("/proc/{}/ns/net", pid.await)).unwrap();
    let listen = move || {
        setns(namespace, CloneFlags::CLONE_NEWNET).unwrap();
        TcpListener::bind("0.0.0.0:80").unwrap()
    };
    thread::spawn(listen).join().unwrap()
}

#[tokio::test]
async fn a_host_port_serves_while_coracle_is_down_and_closes_with_its_pod() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    site.run(&[], async |server| {
        let ports = json!([{"containerPort": 80, "hostPort": 8080}]);
        let main =
            json!({"name": "main", "image": image, "command": ["sh", "-c", "echo $$$$; sleep 600"], "ports": ports});
        let spec = json!({"hostPID": true, "terminationGracePeriodSeconds": 1, "containers": [main]});
        let pod = object(json!({"metadata": {"name": "p"}, "spec": spec}));
        server.api::<Pod>().create(&Default::default(), &pod).await.unwrap();
        server.pod_in("p", "Running").await;
        let _listener = listen_in(server, "p").await;
        let dial = || TcpStream::connect((Ipv4Addr::LOCALHOST, 8080)).map(drop).map_err(|error| error.kind());
        assert_eq!(dial(), Ok(()));

        server.kill();
        let while_down = dial();
        *server = Server::start(&site, &[]).await;
        assert_eq!((while_down, dial()), (Ok(()), Ok(())));

        server.api::<Pod>().delete("p", &Default::default()).await.unwrap();
        eventually("the pod is gone", async || server.pods("").await.is_empty().then_some(())).await;
        assert_eq!(dial(), Err(ErrorKind::ConnectionRefused));
    })
    .await;
}
