//! `coracle doctor`, on a server and on an agent, running or not.

use std::fs;

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use serde_json::Value;

use crate::harness::*;

/// The verdict and the message of one check. The exit code must follow the verdicts, whatever this machine is like.
fn check(site: &Site, flags: &[&str], name: &str) -> String {
    let output = site.command(&[&["doctor", "-o", "json"], flags].concat()).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let has_failed = checks.iter().any(|check| check["verdict"] == "failure");
    assert_eq!(output.status.code(), Some(has_failed.into()), "{report}");
    assert!(checks.iter().all(|check| (check["verdict"] == "ok") != check["remedy"].is_string()), "{report}");
    let found = checks.iter().find(|check| check["check"] == name).unwrap_or_else(|| panic!("no {name} in {report}"));
    format!("{}: {}", found["verdict"].as_str().unwrap(), found["message"].as_str().unwrap())
}

#[track_caller]
fn assert_says(found: String, verdict: &str, words: &str) {
    assert!(found.starts_with(verdict) && found.contains(words), "{found}");
}

#[tokio::test]
async fn doctor_follows_a_server_from_before_its_first_start_until_it_stops() {
    let site = Site::unprivileged();
    assert_says(check(&site, &[], "server"), "warning", "has not run");
    assert!(!site.path("data").exists());

    let mut server = Server::start(&site, &[]).await;
    assert_says(check(&site, &[], "server"), "ok", "ready");
    server.kill();
    assert_says(check(&site, &[], "server-tcp"), "failure", "refused");
    assert_says(check(&site, &["--data-dir=config.yaml/data"], "disk-write"), "failure", "config.yaml");
}

#[tokio::test]
async fn doctor_follows_an_agent_from_before_it_joins_until_it_is_revoked() {
    let site = Site::unprivileged();
    site.run(&[], async |server| {
        let (device, nodes) = (Site::unprivileged(), Api::<Node>::all(server.client.clone()));
        let url = format!("--server={}", server.config.cluster_url);
        let flags = [url.as_str(), "--token-file=token"];
        assert_says(check(&device, &flags, "node"), "failure", "token file");

        let token = fs::read_to_string(site.path("data/join-token")).unwrap();
        let authority = token.split(':').nth(1).unwrap();
        fs::write(device.path("token"), token.replace(authority, &"0".repeat(64))).unwrap();
        assert_says(check(&device, &flags, "server-tls"), "failure", "another cluster's CA");
        fs::write(device.path("token"), &token).unwrap();
        assert_says(check(&device, &flags, "node"), "warning", "not joined");
        assert!(!device.path("data").exists());

        let _agent = device.spawn(&[&["agent", "--node-name=scale"], &flags[..]].concat());
        eventually("it is Ready", async || (check(&device, &flags, "node") == "ok: scale is Ready").then_some(()))
            .await;
        assert_says(check(&device, &flags, "clock-skew"), "ok", "of the server");
        assert_says(check(&device, &[], "server"), "failure", "no server is named");
        nodes.delete("scale", &Default::default()).await.unwrap();
        assert_says(check(&device, &flags, "node"), "failure", "revoked");
    })
    .await;
}
