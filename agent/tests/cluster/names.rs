//! Cluster DNS, from a Service's manifest to an answer in a pod's network.

use std::{
    fs::File,
    net::{Ipv4Addr, UdpSocket},
    thread,
    time::Duration,
};

use coracle_testkit::{Registry, TestImage};
use k8s_openapi::api::core::v1::{Pod, Service};
use nix::sched::{CloneFlags, setns};
use serde_json::json;

use crate::harness::*;

/// For the A records of web.default.svc.cluster.local.
const QUERY: &[u8] = b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x03web\x07default\x03svc\x07cluster\x05local\0\0\x01\0\x01";

fn socket_in_network_of(pid: &str) -> UdpSocket {
    let namespace = File::open(format!("/proc/{pid}/ns/net")).unwrap();
    let open = move || {
        setns(namespace, CloneFlags::CLONE_NEWNET).unwrap();
        UdpSocket::bind("0.0.0.0:0").unwrap()
    };
    thread::spawn(open).join().unwrap()
}

/// None if the query gets no answer, and Some(None) if the name has no address. A refusal fails the test.
fn look_up(socket: &UdpSocket) -> Option<Option<Ipv4Addr>> {
    let mut reply = [0; 512];
    socket.send(QUERY).unwrap();
    let length = match socket.recv(&mut reply) {
        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return None,
        outcome => outcome.unwrap(),
    };
    Some((reply[7] == 1).then(|| Ipv4Addr::from(*reply[..length].last_chunk::<4>().unwrap())))
}

#[tokio::test]
async fn a_pod_finds_a_service_by_name_and_only_waits_while_coracle_is_down() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    site.run(&[], async |server| {
        let script = "while read -r line; do echo $line; done < /etc/resolv.conf; echo pid $$$$; sleep 600";
        let main = json!({"name": "main", "image": image, "command": ["sh", "-c", script]});
        let spec = json!({"hostPID": true, "terminationGracePeriodSeconds": 1, "containers": [main]});
        let pod = object(json!({"metadata": {"name": "p"}, "spec": spec}));
        server.api::<Pod>().create(&Default::default(), &pod).await.unwrap();
        server.pod_in("p", "Running").await;
        let has_all = |output: &String| output.contains("pid ");
        let output = eventually("the pod has printed", async || Some(server.output("p").await).filter(has_all)).await;
        let value = |keyword: &str| output.lines().find_map(|line| line.strip_prefix(keyword)).unwrap();
        assert!(value("search ").starts_with("default.svc.cluster.local svc.cluster.local cluster.local"), "{output}");
        assert_eq!(value("options "), "ndots:5");

        let socket = socket_in_network_of(value("pid "));
        socket.connect((value("nameserver "), 53)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        assert_eq!(look_up(&socket), Some(None), "the first pod's first query is answered");

        let service = object(json!({"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}}));
        let service = server.api::<Service>().create(&Default::default(), &service).await.unwrap();
        let address = eventually("the name has an address", async || look_up(&socket)?).await;
        assert_eq!(Some(address.to_string()), service.spec.unwrap().cluster_ip);

        server.kill();
        socket.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
        let while_down = std::panic::catch_unwind(|| look_up(&socket)).ok();
        *server = Server::start(&site, &[]).await;
        assert_eq!(while_down, Some(None));
        assert_eq!(eventually("the name is back", async || look_up(&socket)?).await, address);
    })
    .await;
}
