//! Pods with users of their own. They need Linux 6.3.

use std::{fs, io::Write, os::unix::fs::MetadataExt};

use coracle_testkit::{Registry, TestImage};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::{
    harness::*,
    isolation::{container, create, said},
};

fn site() -> Option<Site> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    if version < vec![6, 3] {
        let _ = writeln!(std::io::stderr(), "SKIPPED (needs Linux 6.3): {}", std::thread::current().name().unwrap());
        return None;
    }
    Site::privileged()
}

#[tokio::test]
async fn root_in_such_a_pod_owns_its_files_and_nothing_of_the_machine() {
    let Some(site) = site() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    fs::create_dir(site.path("volume")).unwrap();
    site.run(&[], async |server| {
        let who = "echo $(grep -E '^(Uid|CapPrm|CapBnd):' /proc/self/status) $(cat /proc/self/uid_map)";
        let finish = "until [ -s /tmp/hook ]; do sleep 0.1; done; cat /tmp/hook; echo done; sleep 200";
        let root = format!(
            "touch /new /made/file /made/volume/file /made/volume/inner/file /dev/new /dev/shm/new /bin/sh /etc/hosts 2>&1; \
             cat /proc/sys/kernel/shm_rmid_forced; echo $(cat /proc/sys/net/ipv4/ping_group_range); \
             cat /var/run/secrets/kubernetes.io/serviceaccount/namespace; echo; \
             (echo 1 > /proc/sys/kernel/panic) 2>/dev/null || echo refused; \
             grep -c ' /proc/' /proc/self/mountinfo; {who}; {finish}"
        );
        let filtered = json!({"runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}});
        let user = format!("grep -q ' /proc/sys ' /proc/self/mountinfo && echo masked; {who}; {finish}");
        let mut containers =
            [container(&image, "root", &root, json!({"procMount": "Unmasked"})), container(&image, "user", &user, filtered)];
        for container in &mut containers {
            container["lifecycle"] = json!({"postStart": {"exec": {"command": ["sh", "-c", format!("{who} > /tmp/hook")]}}});
        }
        containers[0]["volumeMounts"] =
            json!([{"name": "node", "mountPath": "/made/volume"}, {"name": "empty", "mountPath": "/made/volume/inner"}]);
        let volumes = json!([{"name": "node", "hostPath": {"path": site.path("volume")}}, {"name": "empty", "emptyDir": {}}]);
        let sysctls = json!([{"name": "kernel.shm_rmid_forced", "value": "1"}, {"name": "net.ipv4.ping_group_range", "value": "0 7"}]);

        let other = container(&image, "main", "sleep 200", json!({}));
        create(server, "other", json!({"hostUsers": false, "shareProcessNamespace": true, "containers": [other]})).await;
        server.pod_in("other", "Running").await;
        let spec = json!({"hostUsers": false, "containers": containers, "volumes": volumes, "securityContext": {"sysctls": sysctls}});
        create(server, "app", spec).await;

        // The first range is the other pod's.
        let identity = |id, held| format!("Uid: {id} {id} {id} {id} CapPrm: {held:016x} CapBnd: 00000000a80425fb 0 1879113728 65536\n");
        let expected = format!("1\n0 7\ndefault\nrefused\n0\n{}", identity(0, 0xa804_25fb_u64).repeat(2));
        assert_eq!(said(server, "root").await, expected);
        assert_eq!(said(server, "user").await, format!("masked\n{}", identity(1000, 0).repeat(2)));
        assert_eq!(fs::metadata(site.path("volume/file")).unwrap().uid(), 0);
    })
    .await;
    let has_none =
        async || (!fs::read_to_string("/proc/thread-self/mountinfo").unwrap().contains("/user ")).then_some(());
    eventually("no user namespace is pinned", has_none).await;
}

#[tokio::test]
async fn what_cannot_be_mapped_keeps_the_pod_from_starting_and_is_named() {
    let Some(site) = site() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    site.run(&[], async |server| {
        let mut mounting = container(&image, "main", "true", json!({}));
        mounting["volumeMounts"] = json!([{"name": "node", "mountPath": "/node"}]);
        let high = container(&image, "main", "true", json!({"runAsUser": 70_000}));
        for (name, main, complaint) in [("volume", mounting, "the volume at \"/node\""), ("id", high, "the id 70000")] {
            let volumes = json!([{"name": "node", "hostPath": {"path": "/proc"}}]);
            create(server, name, json!({"hostUsers": false, "containers": [main], "volumes": volumes})).await;
            eventually(complaint, async || {
                let status = server.api::<Pod>().get(name).await.unwrap().status?.container_statuses?.pop()?;
                status.state?.waiting?.message.filter(|message| message.contains(complaint))
            })
            .await;
        }
    })
    .await;
}
