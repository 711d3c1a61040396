//! Cluster DNS, from a Service's manifest to an answer in a pod's network.

use std::{
    fs::File,
    io::IoSliceMut,
    net::{Ipv4Addr, UdpSocket},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::net::UnixDatagram,
    },
    process::Command,
    thread,
    time::Duration,
};

use coracle_testkit::{Registry, TestImage};
use k8s_openapi::api::core::v1::{Pod, Service};
use nix::{
    sched::{CloneFlags, setns},
    sys::socket::{ControlMessageOwned, MsgFlags, recvmsg},
};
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
    socket.send(QUERY).unwrap();
    answer(socket)
}

fn answer(socket: &UdpSocket) -> Option<Option<Ipv4Addr>> {
    let mut reply = [0; 512];
    let length = match socket.recv(&mut reply) {
        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return None,
        outcome => outcome.unwrap(),
    };
    Some((reply[7] == 1).then(|| Ipv4Addr::from(*reply[..length].last_chunk::<4>().unwrap())))
}

/// Plays systemd's part: starts coracle, kills it once it has stored its sockets, and returns those.
fn store_sockets(site: &Site) -> [OwnedFd; 2] {
    let manager = UnixDatagram::bind(site.path("notify")).unwrap();
    manager.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    let mut command = site.command(&["server"]);
    command.env("NOTIFY_SOCKET", site.path("notify"));
    let _process = site.start(command);
    loop {
        let (mut text, mut control) = ([0; 512], nix::cmsg_space!([RawFd; 2]));
        let mut parts = [IoSliceMut::new(&mut text)];
        let message =
            recvmsg::<()>(manager.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC).unwrap();
        if let Some(ControlMessageOwned::ScmRights(fds)) = message.cmsgs().unwrap().next() {
            assert!(text.starts_with(b"FDSTORE=1\n"));
            // SAFETY: the descriptors have just arrived, and nothing else owns them.
            return [fds[0], fds[1]].map(|fd| unsafe { OwnedFd::from_raw_fd(fd) });
        }
    }
}

fn start_with_sockets(site: &Site, [first, second]: [OwnedFd; 2]) -> Process {
    let (plain, mut shell) = (site.command(&["server"]), Command::new("/bin/sh"));
    let script = r#"LISTEN_PID=$$ LISTEN_FDS=2 exec "$0" server 3<&0 4>&1 </dev/null >/dev/null"#;
    shell.args(["-c", script]).arg(plain.get_program()).stdin(first).stdout(second);
    shell.env_clear().envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    site.start(shell)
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

        // The name must be in the stored map, which answers first.
        let is_stored =
            || std::fs::read(site.path("data/node/records/node")).unwrap().windows(3).any(|it| it == b"web");
        eventually("the map is stored", async || is_stored().then_some(())).await;
        server.kill();
        let queued = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let (stored, client) = (store_sockets(&site), socket_in_network_of(value("pid ")));
            client.connect((value("nameserver "), 53)).unwrap();
            client.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
            client.send(QUERY).unwrap();
            let _process = start_with_sockets(&site, stored);
            answer(&client)
        }));
        *server = Server::start(&site, &[]).await;
        assert_eq!(queued.ok(), Some(Some(Some(address))), "a query that is sent once, during a restart, is answered");
    })
    .await;
}
