//! Seccomp profiles that lie on the node.

use std::fs;

use coracle_testkit::{Registry, TestImage};
use k8s_openapi::api::core::v1::Pod;
use nix::mount::{MsFlags, mount};
use serde_json::json;

use crate::{
    harness::*,
    isolation::{container, create, said},
};

#[tokio::test]
async fn a_pod_waits_for_its_profile_and_keeps_it_when_the_file_goes() {
    let Some(site) = Site::privileged() else { return };
    mount(Some("tmpfs"), "/var/lib", Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    site.run(&[], async |server| {
        let (attempt, file) = ("mkdir /tmp/a 2>&1 | grep -o 'No space'", "/var/lib/kubelet/seccomp/site/a.json");
        let script = format!(
            "{attempt}; rm /node/a.json; until [ -s /tmp/b ]; do sleep 0.1; done; cat /tmp/b; echo done; sleep 200"
        );
        let profile = json!({"seccompProfile": {"type": "Localhost", "localhostProfile": "site/a.json"}});
        let mut main = container(&image, "main", &script, profile);
        main["volumeMounts"] = json!([{"name": "node", "mountPath": "/node"}]);
        let probe = format!("[ ! -e /node/a.json ] && {attempt} > /tmp/b");
        main["startupProbe"] =
            json!({"exec": {"command": ["sh", "-c", probe]}, "periodSeconds": 1, "failureThreshold": 99});
        let folder = json!({"path": "/var/lib/kubelet/seccomp/site", "type": "DirectoryOrCreate"});
        create(server, "app", json!({"containers": [main], "volumes": [{"name": "node", "hostPath": folder}]})).await;
        let reason = "/status/containerStatuses/0/state/waiting/reason";
        let pod: Pod = until(&server.api(), "app", reason, "CreateContainerError").await;
        let message = main_status(&pod).state.clone().unwrap().waiting.unwrap().message.unwrap();
        assert!(message.contains(&format!("cannot load seccomp profile {file:?}")), "{message}");

        let rule = json!({"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": libc::ENOSPC});
        fs::write(file, json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}).to_string()).unwrap();
        assert_eq!(said(server, "main").await, "No space\nNo space\n");
    })
    .await;
}
