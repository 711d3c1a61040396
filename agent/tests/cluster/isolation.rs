//! What containers may do and what they share, as seen from inside them.

use std::{fs, path::Path};

use coracle_testkit::{Registry, TestImage};
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::LogParams};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};

use crate::harness::*;

const STATUS: &str = "grep -E '^(Uid|Gid|Groups|Cap...|NoNewPrivs|Seccomp):' /proc/self/status";

pub fn container(image: &str, name: &str, script: &str, security: Value) -> Value {
    json!({"name": name, "image": image, "command": ["sh", "-c", script], "securityContext": security})
}

pub async fn create(server: &Server, name: &str, mut spec: Value) -> Pod {
    spec["terminationGracePeriodSeconds"] = json!(1);
    let pod = object(json!({"metadata": {"name": name}, "spec": spec}));
    server.api::<Pod>().create(&Default::default(), &pod).await.unwrap()
}

/// What a container of the pod `app` printed before the word `done`.
pub async fn said(server: &Server, container: &str) -> String {
    let which = LogParams { container: Some(container.to_owned()), ..Default::default() };
    let log = async || Some(server.api::<Pod>().logs("app", &which).await.ok()?.strip_suffix("done\n")?.to_owned());
    eventually(&format!("{container} is done"), log).await
}

#[tokio::test]
async fn a_command_in_a_container_has_exactly_its_user_capabilities_and_filter() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    site.run(&[], async |server| {
        let cases = [
            ("root", json!({}), "CapPrm: 00000000a80425fb", "NoNewPrivs: 0 Seccomp: 2"),
            ("user", json!({"runAsUser": 1000}), "CapPrm: 0000000000000000", "NoNewPrivs: 0 Seccomp: 2"),
            (
                "hardened",
                json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"], "add": ["KILL"]}}),
                "CapPrm: 0000000000000020",
                "NoNewPrivs: 1 Seccomp: 2",
            ),
            ("open", json!({"seccompProfile": {"type": "Unconfined"}}), "CapPrm: 00000000a80425fb", "Seccomp: 0"),
            ("privileged", json!({"privileged": true}), "ffff CapEff", "Seccomp: 0"),
        ];
        let script =
            format!("{STATUS}; echo; until [ -e /tmp/end ]; do sleep 0.1; done; cat /tmp/hook; echo done; sleep 200");
        let containers = cases.clone().map(|(name, security, ..)| {
            let mut container = container(&image, name, &script, security);
            let hook = format!("{STATUS} > /tmp/hook; touch /tmp/end");
            container["lifecycle"] = json!({"postStart": {"exec": {"command": ["sh", "-c", hook]}}});
            container
        });
        let shared = json!({"seccompProfile": {"type": "RuntimeDefault"}, "supplementalGroups": [7]});
        create(server, "app", json!({"containers": containers, "securityContext": shared})).await;
        for (name, _, capabilities, filter) in cases {
            let text = said(server, name).await;
            let (main, command) = text.split_once("\n\n").unwrap();
            assert_eq!(main, command.trim_end(), "{name}");
            let main = main.split_whitespace().collect::<Vec<_>>().join(" ");
            assert!(main.contains(capabilities) && main.ends_with(filter), "{name}: {main}");
        }
    })
    .await;
}

#[tokio::test]
async fn only_a_privileged_container_reaches_the_kernel_and_sysctls_stay_in_their_pod() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    site.run(&[], async |server| {
        let path = "/proc/sys/net/ipv4/tcp_keepalive_time";
        let before = fs::read_to_string(path).unwrap();
        let script = format!(
            "cat {path}; for check in '-f /proc/interrupts' '-w {path}' '-w /sys/class/net/lo/mtu' '-w /sys/fs/cgroup' \
             '-c /dev/kmsg'; do [ $check ] && echo -n y || echo -n n; done; echo done; sleep 200"
        );
        let containers = [false, true].map(|on| container(&image, &on.to_string(), &script, json!({"privileged": on})));
        let sysctls = json!({"sysctls": [{"name": "net/ipv4/tcp_keepalive_time", "value": "321"}]});
        create(server, "app", json!({"containers": containers, "securityContext": sysctls})).await;
        assert_eq!(said(server, "false").await, "321\nnnnnn");
        assert_eq!(said(server, "true").await, "321\nyyyyy");
        assert_eq!(fs::read_to_string(path).unwrap(), before);
    })
    .await;
}

#[tokio::test]
async fn a_privileged_container_that_sees_its_monitor_cannot_write_to_coracles_binary() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    site.run(&[], async |server| {
        // A change of date fails only on a read-only mount, whereas a write also fails while the binary runs.
        let script = "cd /proc/$PPID; grep -qx coracle-monitor comm && touch -c exe 2>&1; echo done; sleep 200";
        let main = container(&image, "main", script, json!({"privileged": true}));
        create(server, "app", json!({"hostPID": true, "containers": [main]})).await;
        let text = said(server, "main").await;
        assert!(text.contains("Read-only file system"), "{text}");
    })
    .await;
}

/// The first process of a sandbox, by the note beside its pinned namespaces.
fn pause_of(uid: &str) -> Option<i32> {
    let mounts = fs::read_to_string("/proc/thread-self/mounts").unwrap();
    let pin = mounts.split(' ').find(|word| word.ends_with(&format!("{uid}/net")));
    let noted = fs::read_to_string(Path::new(pin?).with_file_name("pause")).ok()?;
    noted.split(' ').nth(2)?.parse().ok()
}

fn lives(pid: i32) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| !words.is_empty())
}

#[tokio::test]
async fn a_shared_pid_namespace_shows_nothing_of_coracle_outlives_it_and_goes_with_its_pod() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    site.run(&[], async |server| {
        let look = "cd /proc/1; ls -A root/ cwd/ fd; cat environ; [ exe -ef root/pause ] && echo own; \
                    [ ns/net -ef /proc/self/ns/net ] && echo inside; (echo >> exe) 2>/dev/null || echo fixed; \
                    grep -E '^(CapPrm|Seccomp):' status; \
                    until [ $(grep -ls '(sleep) . 1 ' /proc/[0-9]*/stat | grep -c .) = 0 ]; do :; done; \
                    echo done; exec sleep 200";
        let spec = json!({
            "shareProcessNamespace": true,
            "initContainers": [container(&image, "leaver", "sleep 200 & sleep 200 &", json!({}))],
            "containers": [container(&image, "main", look, json!({"privileged": true}))],
        });
        let uid = create(server, "app", spec).await.uid().unwrap();
        // The last loop ends only when the init container's orphans have been both killed and collected.
        let seen = "cwd/:\npause\n\nfd:\n\nroot/:\npause\nown\ninside\nfixed\nCapPrm:\t0000000000000000\nSeccomp:\t2\n";
        assert_eq!(said(server, "main").await, seen);
        let first = pause_of(&uid).unwrap();
        assert!(fs::read_to_string(format!("/proc/{first}/cgroup")).unwrap().contains("/coracle/monitors"));

        server.kill();
        *server = Server::start(&site, &[]).await;
        assert!(lives(first));
        kill(Pid::from_raw(first), Signal::SIGKILL).unwrap();
        until(&server.api::<Pod>(), "app", "/status/containerStatuses/0/restartCount", 1).await;
        assert_eq!(said(server, "main").await, seen);
        let second = pause_of(&uid).filter(|pid| lives(*pid)).unwrap();

        server.api::<Pod>().delete("app", &Default::default()).await.unwrap();
        eventually("the first process is gone", async || (!lives(second)).then_some(())).await;
    })
    .await;
}
