//! An agent that was given one server, and loses whichever it uses.

use std::{
    fs, io,
    net::{Ipv4Addr, UdpSocket},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
};

use coracle_testkit::Etcd;
use k8s_openapi::api::{core::v1::Pod, discovery::v1::EndpointSlice};
use nix::sys::signal::{Signal, kill};
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::Instant,
};

use crate::harness::*;

const FIRST: &str = "192.0.2.1";
const SECOND: &str = "192.0.2.2";
/// Where the first server finds etcd.
const RELAY: &str = "127.0.0.1:2379";

/// Makes all of 192.0.2.0/24 local to this thread's network namespace. Loopback addresses would not be listed.
fn add_addresses() {
    let address = libc::sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: 0,
        sin_addr: libc::in_addr { s_addr: Ipv4Addr::new(192, 0, 2, 100).to_bits().to_be() },
        sin_zero: [0; 8],
    };
    // SAFETY: both are plain data of one size.
    let ifru_addr = unsafe { std::mem::transmute::<libc::sockaddr_in, libc::sockaddr>(address) };
    let mut request =
        libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_addr } };
    request.ifr_name[..4].copy_from_slice(&b"lo:1".map(|byte| byte as _));
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    // SAFETY: this request reads one `ifreq`, which outlives the call.
    let outcome = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR as _, &raw const request) };
    assert_eq!(outcome, 0, "{}", io::Error::last_os_error());
}

/// Passes connections on to etcd until the result is dropped.
async fn relay(etcd: &Etcd) -> JoinSet<()> {
    let (listener, port, mut task) = (TcpListener::bind(RELAY).await.unwrap(), etcd.port, JoinSet::new());
    task.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
            connections.spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    task
}

async fn start(site: &Site, name: &str, address: &str, flags: &[&str]) -> Server {
    fs::write(site.path("config.yaml"), format!("node-name: {name}\nlisten: {address}:6443\n")).unwrap();
    Server::start(site, flags).await
}

async fn until_listed(server: &Server, expected: &[&str]) {
    eventually(&format!("the Service lists {expected:?}"), async || {
        let slice = server.api::<EndpointSlice>().get("kubernetes").await.ok()?;
        slice.endpoints.iter().flat_map(|it| &it.addresses).eq(expected).then_some(())
    })
    .await;
}

/// The agent must hear of a new pod, report on it, and serve its log.
async fn run_pod(server: &Server, name: &str) {
    let (pods, began) = (server.api::<Pod>(), Instant::now());
    let pod = json!({"metadata": {"name": name}, "spec": {
        "runtimeClassName": "host", "nodeName": "scale", "restartPolicy": "Never",
        "containers": [{"name": "main", "image": "host", "command": ["/bin/echo", name]}],
    }});
    eventually("the pod is accepted", async || pods.create(&Default::default(), &object(pod.clone())).await.ok()).await;
    server.pod_in(name, "Succeeded").await;
    let output = eventually("its log comes", async || pods.logs(name, &Default::default()).await.ok()).await;
    assert_eq!(output.trim(), name);
    println!("{name}: {:.1?}", began.elapsed());
}

#[tokio::test]
async fn an_agent_leaves_a_server_that_is_without_etcd_paused_or_dead_and_remembers_the_other() {
    if !Etcd::is_available() || !coracle_testkit::isolate() {
        return;
    }
    add_addresses();
    let (etcd, [one, two, other, device]) = (Etcd::start(&[]), [(); 4].map(|()| Site::unprivileged()));
    let way = relay(&etcd).await;
    let mut first = start(&one, "first", FIRST, &[&format!("--datastore=http://{RELAY}")]).await;
    for (site, token) in [(&two, "data/server-token"), (&device, "data/join-token")] {
        let text = eventually("the token is written", async || fs::read(one.path(token)).ok()).await;
        fs::write(site.path("token"), text).unwrap();
    }
    let words = ["agent", &format!("--server=https://{FIRST}:6443"), "--token-file=token", "--node-name=scale"];
    let agent = device.spawn(&words);
    run_pod(&first, "alone").await;

    let second = start(&two, "second", SECOND, &[&format!("--datastore={}", etcd.url()), "--token-file=token"]).await;
    until_listed(&second, &[FIRST, SECOND]).await;
    let file = device.path("data/servers");
    eventually("the agent knows both", async || fs::read_to_string(&file).ok().filter(|it| it.contains(SECOND))).await;
    let stamp = || fs::metadata(&file).map(|it| (it.ino(), it.modified().unwrap())).unwrap();
    let written = stamp();

    drop(way);
    run_pod(&second, "without-etcd").await;
    until_listed(&second, &[SECOND]).await;
    let _way = relay(&etcd).await;
    until_listed(&second, &[FIRST, SECOND]).await;

    kill(second.pid(), Signal::SIGSTOP).unwrap();
    run_pod(&first, "paused").await;
    until_listed(&first, &[FIRST]).await;
    kill(second.pid(), Signal::SIGCONT).unwrap();
    until_listed(&first, &[FIRST, SECOND]).await;

    first.kill();
    run_pod(&second, "killed").await;
    until_listed(&second, &[SECOND]).await;
    let log = device.log();
    println!("{log}");
    assert_eq!(log.matches(" is used").count(), 3, "one move for each fault");
    assert!(!log.contains("pods are being stopped"));

    drop(agent);
    let _stranger = start(&other, "stranger", FIRST, &[]).await;
    let _agent = device.spawn(&words);
    run_pod(&second, "restarted").await;
    assert!(!device.log().contains("another cluster"), "{}", device.log());
    assert_eq!(stamp(), written);
}
