//! Starting: what a first start makes, who gets in, and how a start fails.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
};

use k8s_openapi::api::core::v1::{Node, ServiceAccount};
use kube::{Api, Client};

use crate::harness::*;

#[tokio::test]
async fn an_empty_folder_becomes_a_ready_node_that_only_its_admin_can_use() {
    let site = Site::unprivileged();
    site.run(&[], async |server| {
        let node: Node = until(&Api::all(server.client.clone()), "till", "/spec/podCIDR", "10.42.0.0/24").await;
        assert!(node.status.unwrap().conditions.unwrap().iter().any(|it| it.type_ == "Ready" && it.status == "True"));
        until::<ServiceAccount>(&server.api(), "default", "/metadata/namespace", "default").await;
        for secret in ["kubeconfig", "state.db", "pki/ca.pem", "pki/admin.pem", "join-token"] {
            assert_eq!(
                fs::metadata(site.path("data").join(secret)).unwrap().permissions().mode() & 0o777,
                0o600,
                "{secret}"
            );
        }

        let mut anonymous = server.config.clone();
        anonymous.auth_info = Default::default();
        let stranger = Client::try_from(anonymous).unwrap();
        assert_eq!(stranger.apiserver_version().await.unwrap().minor, "34");
        assert!(matches!(stranger.list_api_groups().await, Err(kube::Error::Api(status)) if status.code == 401));

        let other_site = Site::unprivileged();
        let mut foreign = server.config.clone();
        foreign.auth_info = Server::start(&other_site, &[]).await.config.auth_info.clone();
        assert!(Client::try_from(foreign).unwrap().list_api_groups().await.is_err(), "another cluster's admin got in");

        let (mut plain, mut answer) =
            (TcpStream::connect(server.config.cluster_url.authority().unwrap().as_str()).unwrap(), String::new());
        plain.write_all(b"GET /version HTTP/1.1\r\n\r\n").unwrap();
        plain.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.0 400"), "{answer}");
    })
    .await;
}

#[tokio::test]
async fn a_start_that_cannot_work_ends_in_one_line_with_the_cause_and_the_remedy() {
    let site = Site::unprivileged();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = format!("--listen={}", taken.local_addr().unwrap());
    let assert_refused = |flags: &[&str], cause: &str, remedy: &str| {
        let output = site.command(&["server"]).args(flags).output().unwrap();
        let text = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), text.lines().count()), (Some(1), 1), "{text}");
        assert!(text.contains(cause) && text.contains(remedy), "{text}");
    };
    site.run(&[], async |_| {
        for (flags, cause, remedy) in [
            (&[][..], "another coracle is using", "--data-dir"),
            (&["--data-dir=/usr/coracle-test"], "cannot write to the data folder /usr/coracle-test", "--data-dir"),
            (&["--data-dir=second", &listen], "Address already in use", "--listen"),
            (&["--data-dir=second", "--manifests=absent"], "cannot read the manifests folder absent", "--manifests"),
            (&["--pod-cidr=10.0.0.0/8"], "10.0.0.0/8 and 10.43.0.0/16 overlap", "--service-cidr"),
            (&["--config=absent.yaml"], "cannot read absent.yaml", "--config"),
        ] {
            assert_refused(flags, cause, remedy);
        }
    })
    .await;
    assert_refused(&["--node-name=other"], "this node is \"till\", not \"other\"", "--node-name");
}

#[test]
fn a_machine_without_cgroups_is_refused_in_one_line() {
    let Some(site) = Site::privileged() else { return };
    nix::mount::mount(Some("tmpfs"), "/sys/fs/cgroup", Some("tmpfs"), nix::mount::MsFlags::empty(), None::<&str>)
        .unwrap();
    let output = site.command(&["server"]).output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), text.lines().count()), (Some(1), 1), "{text}");
    assert!(text.contains("cgroup") && text.contains("mount"), "{text}");
}
