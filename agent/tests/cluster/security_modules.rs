//! AppArmor and SELinux. Each test asserts what is right for the machine that it finds, with the module or without.

use std::{fs, io::Write, path::Path, process::Command};

use coracle_testkit::{Registry, TestImage};
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use serde_json::{Value, json};

use crate::harness::*;

const LABEL: &str = "echo $(cat /proc/self/attr/current)";
const PARSER: &str = "/sbin/apparmor_parser";

fn has_apparmor() -> bool {
    Path::new("/sys/kernel/security/apparmor").exists()
}

fn has_selinux() -> bool {
    Path::new("/sys/fs/selinux/enforce").exists()
}

/// A container that runs the script as its main process and as a hook.
fn container(image: &str, name: &str, script: &str, security: Value) -> Value {
    let script = format!("({script}) 2>/dev/null");
    let main =
        format!("{script}; echo and; until [ -e /tmp/end ]; do sleep 1; done; cat /tmp/hook; echo done; sleep 900");
    let hook = json!({"exec": {"command": ["sh", "-c", format!("{script} > /tmp/hook; touch /tmp/end")]}});
    json!({
        "name": name, "image": image, "command": ["sh", "-c", main],
        "lifecycle": {"postStart": hook}, "securityContext": security,
    })
}

async fn create(server: &Server, name: &str, containers: &[Value]) {
    let spec = json!({"containers": containers, "volumes": [{"name": "empty", "emptyDir": {}}], "terminationGracePeriodSeconds": 1});
    let pod = object(json!({"metadata": {"name": name}, "spec": spec}));
    server.api::<Pod>().create(&Default::default(), &pod).await.unwrap();
}

/// What the script printed, which must be the same both times.
async fn said(server: &Server, pod: &str, container: &str) -> String {
    let which = LogParams { container: Some(container.to_owned()), ..Default::default() };
    let log = async || Some(server.api::<Pod>().logs(pod, &which).await.ok()?.strip_suffix("done\n")?.to_owned());
    let text = eventually(&format!("{container} is done"), log).await;
    let (main, command) = text.split_once("and\n").unwrap();
    assert_eq!(main, command, "{container}");
    main.trim_end().to_owned()
}

async fn why_waiting(server: &Server, pod: &str) -> String {
    let reason = "/status/containerStatuses/0/state/waiting/reason";
    let pod: Pod = until(&server.api(), pod, reason, "CreateContainerError").await;
    main_status(&pod).state.clone().unwrap().waiting.unwrap().message.unwrap()
}

/// A profile that is loaded until this is dropped.
struct Loaded(tempfile::NamedTempFile);

impl Loaded {
    fn new(text: &str) -> Self {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        assert!(Command::new(PARSER).arg("-Ka").arg(file.path()).status().unwrap().success());
        Self(file)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let _ = Command::new(PARSER).arg("-KR").arg(self.0.path()).status();
    }
}

#[tokio::test]
async fn the_default_apparmor_profile_holds_ordinary_containers_wherever_it_can_be_loaded() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    site.run(&[], async |server| {
        let hardened = json!({
            "runAsUser": 1000, "allowPrivilegeEscalation": false, "seccompProfile": {"type": "RuntimeDefault"},
        });
        let cases = [
            ("plain", json!({}), true),
            ("hardened", hardened, true),
            ("open", json!({"appArmorProfile": {"type": "Unconfined"}}), false),
            ("privileged", json!({"privileged": true}), false),
        ];
        let containers = cases.clone().map(|(name, security, _)| container(&image, name, LABEL, security));
        create(server, "app", &containers).await;
        for (name, _, is_confined) in cases {
            let label = said(server, "app", name).await;
            let expected = is_confined && has_apparmor() && Path::new(PARSER).exists();
            assert_eq!(label == "coracle-default (enforce)", expected, "{name}: {label}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_pod_that_names_an_apparmor_profile_never_runs_without_it() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    site.run(&[], async |server| {
        let name = format!("coracle-test-{}", std::process::id());
        let script = format!("{LABEL}; touch /tmp/free && echo free; touch /tmp/kept || echo kept");
        let local = json!({"appArmorProfile": {"type": "Localhost", "localhostProfile": name}});
        create(server, "local", &[container(&image, "main", &script, local)]).await;

        // A volume makes a place in /sys that nothing but a profile protects.
        let script = format!("{LABEL}; (: >> /proc/self/comm) && echo own; touch /sys/module/new || echo refused");
        let containers = [("main", "RuntimeDefault"), ("open", "Unconfined")].map(|(name, kind)| {
            let mut container = container(&image, name, &script, json!({"appArmorProfile": {"type": kind}}));
            container["volumeMounts"] = json!([{"name": "empty", "mountPath": "/sys/module"}]);
            container
        });
        create(server, "default", &containers).await;

        if !has_apparmor() {
            for pod in ["local", "default"] {
                let status = server.pod_in(pod, "Failed").await.status.unwrap();
                assert_eq!(status.reason.as_deref(), Some("AppArmor"));
                assert!(status.message.unwrap().ends_with("AppArmor is not enabled on the host"));
            }
            return;
        }
        assert!(why_waiting(server, "local").await.contains(&name));
        let _loaded = Loaded::new(&format!(
            "profile {name} flags=(attach_disconnected) {{\n file,\n signal,\n capability,\n deny /tmp/kept w,\n}}\n"
        ));
        assert_eq!(said(server, "local", "main").await, format!("{name} (enforce)\nfree\nkept"));
        assert_eq!(said(server, "default", "main").await, "coracle-default (enforce)\nown\nrefused");
        assert_eq!(said(server, "default", "open").await, "unconfined\nown");
    })
    .await;
}

#[tokio::test]
async fn selinux_options_label_a_container_or_stop_it_and_count_for_nothing_without_selinux() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    site.run(&[], async |server| {
        let level = json!({"seLinuxOptions": {"level": "s0:c1,c2"}, "allowPrivilegeEscalation": false});
        let containers = [("plain", json!({})), ("level", level)];
        create(server, "app", &containers.map(|(name, security)| container(&image, name, LABEL, security))).await;
        let unknown = json!({"seLinuxOptions": {"type": "no_such_t"}});
        create(server, "unknown", &[container(&image, "main", LABEL, unknown)]).await;

        let (plain, level) = (said(server, "app", "plain").await, said(server, "app", "level").await);
        if has_selinux() {
            assert_eq!(plain, fs::read_to_string("/proc/self/attr/current").unwrap().trim_end_matches(['\0', '\n']));
            assert_eq!(level, "system_u:system_r:container_t:s0:c1,c2");
            assert!(why_waiting(server, "unknown").await.contains("system_u:system_r:no_such_t:s0"));
        } else {
            assert_eq!((&level, &said(server, "unknown", "main").await), (&plain, &plain));
        }
    })
    .await;
}
