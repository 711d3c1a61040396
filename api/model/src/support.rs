//! What coracle stores but does not act on.
//!
//! One table serves two readers: the API server warns about each gap when an object is written, and the node refuses to
//! start a pod for which running without the field would be wrong or unsafe.

use serde_json::Value;

use self::Effect::{Blocks, Ignored};
use crate::Kind;

/// The RuntimeClass, and its handler, that runs programs of the node.
pub const HOST_CLASS: &str = "host";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Ignored,
    Blocks,
}

struct Gap {
    /// Keys joined by dots. `key[]` is each item of a list, `a|b` either key, and `prefix*` any key that starts so.
    path: &'static str,
    /// Given the field's value and the pod's spec.
    applies: fn(&Value, &Value) -> bool,
    effect: Effect,
    why: &'static str,
}

const fn gap(path: &'static str, applies: fn(&Value, &Value) -> bool, effect: Effect, why: &'static str) -> Gap {
    Gap { path, applies, effect, why }
}

/// Paths start at a pod or a pod template.
#[rustfmt::skip]
const POD: &[Gap] = &[
    gap("metadata.annotations.container.apparmor.security.beta.kubernetes.io/*",
        |profile, spec| profile != "unconfined" && is_host_class(spec), Blocks, "a program of the host class gets no AppArmor profile"),
    gap("spec.runtimeClassName", |name, _| name != HOST_CLASS, Blocks, "the only RuntimeClass that coracle runs is \"host\""),
    gap("spec.volumes[].emptyDir.medium", |medium, _| medium != "Memory" && medium != "", Blocks, "coracle provides no huge pages"),
    gap("spec.volumes[].projected.sources[].clusterTrustBundle|podCertificate", always,
        Blocks, "coracle projects only tokens, ConfigMaps, Secrets and the downward API"),
    gap("spec.securityContext.seccompProfile", confines_host_class,
        Blocks, "a program of the host class runs without a filter"),
    gap("spec.securityContext.appArmorProfile", confines_host_class, Blocks, "a program of the host class gets no AppArmor profile"),
    gap("spec.securityContext.seLinuxOptions", |label, spec| is_set(label, spec) && is_host_class(spec),
        Blocks, "a program of the host class has coracle's own SELinux label"),
    gap("spec.securityContext.sysctls", |list, spec| is_set(list, spec) && is_host_class(spec),
        Blocks, "a program of the host class has the node's own kernel parameters"),
    gap("spec.ephemeralContainers[].image", |_, spec| is_host_class(spec),
        Ignored, "in a pod of the host class this runs as a program of the node, and its image is not used"),
    gap("spec.hostUsers", |shared, spec| shared == false && is_host_class(spec), Blocks, "a program of the host class has the node's own users"),
    gap("spec.resourceClaims", is_set, Blocks, "coracle allocates no devices"),
];

/// Paths start at a container.
#[rustfmt::skip]
const CONTAINER: &[Gap] = &[
    gap("env[].valueFrom.fileKeyRef", always, Blocks, "coracle does not read files of volumes into the environment"),
    gap("volumeMounts", |mounts, spec| is_set(mounts, spec) && is_host_class(spec),
        Blocks, "a program of the host class sees the node's own files, and gets no mounts"),
    gap("volumeDevices", is_set, Blocks, "coracle provides no block volumes"),
    gap("securityContext.capabilities.add|drop", |names, spec| is_set(names, spec) && is_host_class(spec),
        Blocks, "a program of the host class has the capabilities of its user"),
    gap("securityContext.readOnlyRootFilesystem", |on, spec| on == true && is_host_class(spec),
        Blocks, "a program of the host class has the node's own root"),
    gap("securityContext.seccompProfile", confines_host_class,
        Blocks, "a program of the host class runs without a filter"),
    gap("securityContext.appArmorProfile", confines_host_class, Blocks, "a program of the host class gets no AppArmor profile"),
    gap("securityContext.seLinuxOptions", |label, spec| is_set(label, spec) && is_host_class(spec),
        Blocks, "a program of the host class has coracle's own SELinux label"),
    gap("terminationMessagePath", |path, spec| path != "/dev/termination-log" && is_host_class(spec),
        Ignored, "a program of the host class has no termination file"),
    gap("resources.limits.hugepages-*", always, Blocks, "coracle provides no huge pages"),
];

const VOLUME_KEYS: [&str; 8] =
    ["name", "emptyDir", "hostPath", "configMap", "secret", "downwardAPI", "projected", "persistentVolumeClaim"];
const OTHER_VOLUME: Gap = gap(
    "",
    always,
    Blocks,
    "coracle provides only emptyDir, hostPath, configMap, secret, downwardAPI, projected and persistentVolumeClaim volumes",
);

/// The group and name of each kind that is only stored, and what does not happen.
#[rustfmt::skip]
const IDLE_KINDS: &[(&str, &str, &str)] = &[
    ("", "ReplicationController", "it makes no pods for it"),
    ("networking.k8s.io", "Ingress", "it has no ingress controller, and routes no requests by these rules"),
    ("networking.k8s.io", "IngressClass", "it has no ingress controller"),
    ("networking.k8s.io", "NetworkPolicy", "it blocks no traffic, so the selected pods stay open to all others"),
];

const NAMESPACE: &[Gap] = &[gap(
    "metadata.labels.pod-security.kubernetes.io/*",
    |level, _| level == "baseline" || level == "restricted",
    Ignored,
    "coracle does not check pods against the Pod Security Standards",
)];

#[rustfmt::skip]
const SERVICE: &[Gap] = &[
    gap("spec.healthCheckNodePort", always,
        Ignored, "no node answers at this port; the Service's status lists the nodes that have ready endpoints"),
    gap("spec.loadBalancerIP", |address, spec| address != "" && spec["loadBalancerClass"].is_null(),
        Ignored, "coracle balances on the nodes' own addresses; put another address in spec.externalIPs"),
    gap("spec.trafficDistribution", always, Ignored, "coracle spreads connections over all ready endpoints"),
];

#[rustfmt::skip]
const PERSISTENT_VOLUME: &[Gap] = &[
    gap("spec.awsElasticBlockStore|azureDisk|azureFile|cephfs|cinder|csi|fc|flexVolume|flocker|gcePersistentDisk|glusterfs|\
        iscsi|nfs|photonPersistentDisk|portworxVolume|quobyte|rbd|scaleIO|storageos|vsphereVolume", always,
        Ignored, "coracle mounts only local and hostPath volumes, and starts no pod that mounts this one"),
    gap("spec.volumeMode", |mode, _| mode == "Block",
        Ignored, "coracle provides no block volumes, and starts no pod that uses this one"),
    gap("spec.mountOptions", is_set, Ignored, NO_MOUNT_OPTIONS),
];

const STORAGE_CLASS: &[Gap] = &[gap("mountOptions", is_set, Ignored, NO_MOUNT_OPTIONS)];
const NO_MOUNT_OPTIONS: &str = "coracle applies no mount options; set them where the node mounts the disk";

const RUNTIME_CLASS: &[Gap] = &[gap(
    "handler",
    |handler, _| handler != HOST_CLASS,
    Ignored,
    "coracle has no such handler, and starts no pod of this class",
)];

/// A warning if coracle only stores this kind, and one for each field of the object that it does not act on.
pub fn warnings(kind: &Kind, object: &Value) -> Vec<String> {
    let mut found = Vec::new();
    match (kind.group, kind.name) {
        ("", "Pod") => search_pod(object, "", &mut found),
        ("", "Namespace") => search(NAMESPACE, object, "", &Value::Null, &mut found),
        ("", "Service") => search(SERVICE, object, "", &object["spec"], &mut found),
        ("", "PersistentVolume") => search(PERSISTENT_VOLUME, object, "", &Value::Null, &mut found),
        ("storage.k8s.io", "StorageClass") => search(STORAGE_CLASS, object, "", &Value::Null, &mut found),
        ("node.k8s.io", "RuntimeClass") => search(RUNTIME_CLASS, object, "", &Value::Null, &mut found),
        ("batch", "CronJob") => {
            search_pod(&object["spec"]["jobTemplate"]["spec"]["template"], "spec.jobTemplate.spec.template", &mut found)
        }
        ("apps" | "batch", _) | ("", "ReplicationController") => {
            search_pod(&object["spec"]["template"], "spec.template", &mut found)
        }
        _ => {}
    }
    let describe = |(path, gap): (String, &Gap)| match gap.effect {
        Ignored => format!("{path}: {}", gap.why),
        Blocks => format!("{path}: {}, so the pod will not start", gap.why),
    };
    let idle = IDLE_KINDS.iter().filter(|(group, name, _)| (*group, *name) == (kind.group, kind.name));
    let idle = idle.map(|(_, name, outcome)| format!("coracle stores this {name} but does not act on it: {outcome}"));
    idle.chain(found.into_iter().map(describe)).collect()
}

/// Why the pod must not start, by field name, if it must not.
pub fn obstacle(pod: &Value) -> Option<String> {
    let mut found = Vec::new();
    search_pod(pod, "", &mut found);
    first_obstacle(found)
}

/// As [`obstacle`], for one container of a pod with this spec.
pub(crate) fn container_obstacle(container: &Value, spec: &Value) -> Option<String> {
    let mut found = Vec::new();
    search(CONTAINER, container, "", spec, &mut found);
    first_obstacle(found)
}

fn first_obstacle(found: Found) -> Option<String> {
    let (path, gap) = found.into_iter().find(|(_, gap)| gap.effect == Blocks)?;
    Some(format!("{path} is not supported: {}", gap.why))
}

type Found = Vec<(String, &'static Gap)>;

fn search_pod(pod: &Value, at: &str, found: &mut Found) {
    let spec = &pod["spec"];
    search(POD, pod, at, spec, found);
    visit(pod, "spec.volumes[]", at, &mut |volume, at| {
        let others = volume.as_object().into_iter().flatten().filter(|(key, _)| !VOLUME_KEYS.contains(&key.as_str()));
        found.extend(others.map(|(key, _)| (format!("{at}.{key}"), &OTHER_VOLUME)));
    });
    for list in ["spec.initContainers[]", "spec.containers[]"] {
        visit(pod, list, at, &mut |container, at| search(CONTAINER, container, at, spec, found));
    }
}

fn search(gaps: &'static [Gap], root: &Value, at: &str, spec: &Value, found: &mut Found) {
    for gap in gaps {
        visit(root, gap.path, at, &mut |value, at| {
            if (gap.applies)(value, spec) {
                found.push((at.to_owned(), gap));
            }
        });
    }
}

/// Calls `each` with every value that `path` names below `value`, and its place.
fn visit(value: &Value, path: &str, at: &str, each: &mut dyn FnMut(&Value, &str)) {
    if path.is_empty() {
        return each(value, at);
    }
    if let Some(prefix) = path.strip_suffix('*') {
        let entries = value.as_object().into_iter().flatten().filter(|(key, _)| key.starts_with(prefix));
        entries.for_each(|(key, entry)| each(entry, &format!("{at}[{key}]")));
    }
    let (step, rest) = path.split_once('.').unwrap_or((path, ""));
    for key in step.trim_end_matches("[]").split('|') {
        let Some(child) = value.get(key).filter(|child| !child.is_null()) else { continue };
        let at = if at.is_empty() { key.to_owned() } else { format!("{at}.{key}") };
        match child.as_array().filter(|_| step.ends_with("[]")) {
            Some(items) => {
                items.iter().enumerate().for_each(|(index, item)| visit(item, rest, &format!("{at}[{index}]"), each))
            }
            None => visit(child, rest, &at, each),
        }
    }
}

fn always(_: &Value, _: &Value) -> bool {
    true
}

fn is_set(value: &Value, _: &Value) -> bool {
    match value {
        Value::Bool(on) => *on,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
        Value::Null | Value::Number(_) => !value.is_null(),
    }
}

fn confines_host_class(profile: &Value, spec: &Value) -> bool {
    profile["type"] != "Unconfined" && is_host_class(spec)
}

fn is_host_class(spec: &Value) -> bool {
    spec["runtimeClassName"] == HOST_CLASS
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kinds;

    #[test]
    fn defaults_and_ordinary_fields_cause_no_warning() {
        let container = json!({
            "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File", "resources": {},
            "ports": [{"containerPort": 80, "hostPort": 80}], "volumeMounts": [{"name": "a", "mountPropagation": "None"}],
            "env": [{"valueFrom": {"fieldRef": {}}}], "readinessProbe": {"httpGet": {"scheme": "HTTP"}},
            "securityContext": {"privileged": false, "seccompProfile": {"type": "Unconfined"}},
        });
        let pod = json!({"spec": {
            "containers": [container], "hostNetwork": true, "securityContext": {}, "automountServiceAccountToken": true,
            "volumes": [{"name": "a", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}, {"name": "b", "hostPath": {}}],
        }});
        assert_eq!(warnings(&kinds::POD, &pod), [""; 0]);
    }

    #[test]
    fn a_gap_is_named_by_its_path_and_only_some_hold_the_pod_back() {
        let with = |container: Value| json!({"containers": [{}, container]});
        for (spec, path, blocks) in [
            (json!({"volumes": [{"name": "a", "csi": {}}]}), "spec.volumes[0].csi", true),
            (
                json!({"volumes": [{"projected": {"sources": [{"secret": {}}, {"podCertificate": {}}]}}]}),
                "spec.volumes[0].projected.sources[1].podCertificate",
                true,
            ),
            (json!({"runtimeClassName": "host", "hostUsers": false}), "spec.hostUsers", true),
            (
                json!({"runtimeClassName": "host", "securityContext": {"sysctls": [{}]}}),
                "spec.securityContext.sysctls",
                true,
            ),
            (json!({"runtimeClassName": "gvisor"}), "spec.runtimeClassName", true),
            (
                json!({"runtimeClassName": "host", "containers": [{"volumeMounts": [{}]}]}),
                "spec.containers[0].volumeMounts",
                true,
            ),
            (
                json!({"runtimeClassName": "host", "initContainers": [{"securityContext": {"seccompProfile": {"type": "Localhost"}}}]}),
                "spec.initContainers[0].securityContext.seccompProfile",
                true,
            ),
            (
                with(json!({"resources": {"limits": {"hugepages-2Mi": "2Mi"}}})),
                "spec.containers[1].resources.limits[hugepages-2Mi]",
                true,
            ),
            (
                json!({"runtimeClassName": "host", "containers": [{"terminationMessagePath": "/last"}]}),
                "spec.containers[0].terminationMessagePath",
                false,
            ),
        ] {
            let pod = json!({"spec": spec});
            let said = warnings(&kinds::JOB, &json!({"spec": {"template": pod}}));
            assert!(said.len() == 1 && said[0].starts_with(&format!("spec.template.{path}: ")), "{path}: {said:?}");
            assert_eq!(obstacle(&pod).map(|why| why.starts_with(path)), blocks.then_some(true), "{path}");
        }
    }

    #[test]
    fn each_kind_that_is_only_stored_says_so_and_no_other_does() {
        let idle = kinds::KINDS.iter().filter(|kind| !warnings(kind, &json!({})).is_empty());
        assert_eq!(idle.count(), IDLE_KINDS.len());
        let cron_job = kinds::KINDS.iter().find(|kind| kind.name == "CronJob").unwrap();
        let job = json!({"spec": {"template": {"spec": {"resourceClaims": [{}]}}}});
        let said = warnings(cron_job, &json!({"spec": {"jobTemplate": job}}));
        let idle = warnings(&kinds::REPLICATION_CONTROLLER, &json!({}));
        assert_eq!(idle, ["coracle stores this ReplicationController but does not act on it: it makes no pods for it"]);
        assert!(said[0].starts_with("spec.jobTemplate.spec.template.spec.resourceClaims: "), "{said:?}");
    }

    #[test]
    fn a_volume_is_warned_about_if_it_cannot_be_mounted_as_it_asks() {
        let fields = |kind, object: Value| -> Vec<String> {
            warnings(kind, &object).iter().map(|said| said.split_once(": ").unwrap().0.to_owned()).collect()
        };
        for (spec, expected) in [
            (json!({"local": {}, "volumeMode": "Filesystem", "mountOptions": []}), &[][..]),
            (json!({"hostPath": {}, "mountOptions": ["noexec"]}), &["spec.mountOptions"]),
            (json!({"local": {}, "volumeMode": "Block"}), &["spec.volumeMode"]),
            (json!({"csi": {}}), &["spec.csi"]),
            (json!({"iscsi": {}}), &["spec.iscsi"]),
            (json!({"nfs": {}, "mountOptions": ["hard"]}), &["spec.nfs", "spec.mountOptions"]),
        ] {
            assert_eq!(fields(&kinds::PERSISTENT_VOLUME, json!({"spec": spec})), expected);
        }
        assert_eq!(fields(&kinds::STORAGE_CLASS, json!({"mountOptions": ["noexec"]})), ["mountOptions"]);
    }

    #[test]
    fn pod_security_labels_and_foreign_handlers_are_warned_about() {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "privileged"});
        assert_eq!(warnings(&kinds::NAMESPACE, &json!({"metadata": {"labels": labels}})).len(), 1);
        assert_eq!(
            ["host", "runsc"].map(|handler| warnings(&kinds::RUNTIME_CLASS, &json!({"handler": handler})).len()),
            [0, 1]
        );
    }
}
