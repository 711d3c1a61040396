//! What a pod's containers share with each other and the node, and what each may do.

use coracle_client::Object;
use coracle_runtime::{Profile, SandboxSpec, Security, SelinuxLabel};
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};

use super::{files, has_own_network, spec};

/// Kubernetes' safe set: each belongs to a namespace of the pod, and cannot harm other pods.
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

/// Why the pod's sysctls are not allowed, if they are not. The API refuses safe ones of a namespace of the node.
pub fn forbidden_sysctl(spec: &PodSpec) -> Option<String> {
    let (name, _) = sysctls(spec).find(|(name, _)| !SAFE_SYSCTLS.contains(&name.as_str()))?;
    Some(format!("forbidden sysctl: {name:?} not allowlisted"))
}

/// A name whose first separator is a slash has the roles of dots and slashes swapped.
fn sysctls(spec: &PodSpec) -> impl Iterator<Item = (String, String)> {
    let dotted = |name: &str| match name.matches(['.', '/']).next() {
        Some("/") => name.split('/').map(|part| part.replace('.', "/")).collect::<Vec<_>>().join("."),
        _ => name.to_owned(),
    };
    let listed = spec.security_context.iter().flat_map(|shared| shared.sysctls.iter().flatten());
    listed.map(move |sysctl| (dotted(&sysctl.name), sysctl.value.clone()))
}

pub fn sandbox(pod: &Pod) -> SandboxSpec {
    SandboxSpec {
        id: pod.uid().to_owned(),
        hostname: has_own_network(pod).then(|| files::kernel_hostname(pod)),
        host_network: !has_own_network(pod),
        host_ipc: spec(pod).host_ipc == Some(true),
        share_processes: spec(pod).share_process_namespace == Some(true),
        own_users: spec(pod).host_users == Some(false),
        sysctls: sysctls(spec(pod)).collect(),
    }
}

pub fn security(pod: &Pod, container: &Container) -> Security {
    let (shared, own) = (spec(pod).security_context.as_ref(), container.security_context.as_ref());
    let id = |id: i64| u32::try_from(id).ok();
    let groups =
        shared.into_iter().flat_map(|shared| shared.fs_group.iter().chain(shared.supplemental_groups.iter().flatten()));
    let capabilities = own.and_then(|own| own.capabilities.as_ref());
    let names = |list: Option<&Vec<String>>| {
        list.into_iter().flatten().map(|name| name.to_uppercase().trim_start_matches("CAP_").to_owned()).collect()
    };
    let seccomp =
        own.and_then(|own| own.seccomp_profile.as_ref()).or(shared.and_then(|shared| shared.seccomp_profile.as_ref()));
    let selinux = own
        .and_then(|own| own.se_linux_options.as_ref())
        .or(shared.and_then(|shared| shared.se_linux_options.as_ref()));
    Security {
        user: own.and_then(|own| own.run_as_user).or(shared.and_then(|shared| shared.run_as_user)).and_then(id),
        group: own.and_then(|own| own.run_as_group).or(shared.and_then(|shared| shared.run_as_group)).and_then(id),
        supplementary_groups: groups.copied().filter_map(id).collect(),
        strict_groups: shared.and_then(|shared| shared.supplemental_groups_policy.as_deref()) == Some("Strict"),
        seccomp: seccomp.map(|it| profile(&it.type_, it.localhost_profile.as_deref())).unwrap_or_default(),
        apparmor: apparmor(pod, container),
        selinux: selinux.cloned().map(|it| SelinuxLabel {
            user: it.user,
            role: it.role,
            kind: it.type_,
            level: it.level,
        }),
        unmasked: own.and_then(|own| own.proc_mount.as_deref()) == Some("Unmasked"),
        non_root: own.and_then(|own| own.run_as_non_root).or(shared.and_then(|shared| shared.run_as_non_root))
            == Some(true),
        add_capabilities: names(capabilities.and_then(|capabilities| capabilities.add.as_ref())),
        drop_capabilities: names(capabilities.and_then(|capabilities| capabilities.drop.as_ref())),
        no_new_privileges: own.and_then(|own| own.allow_privilege_escalation) == Some(false),
        read_only_root: own.and_then(|own| own.read_only_root_filesystem) == Some(true),
        host_pid: spec(pod).host_pid == Some(true),
        privileged: own.and_then(|own| own.privileged) == Some(true),
        pid_of: None,
    }
}

fn profile(kind: &str, name: Option<&str>) -> Profile {
    match kind {
        "Unconfined" => Profile::Unconfined,
        "Localhost" => Profile::Local(name.unwrap_or_default().to_owned()),
        _ => Profile::Default,
    }
}

/// The container's field counts first, then its deprecated annotation, then the pod's field.
fn apparmor(pod: &Pod, container: &Container) -> Option<Profile> {
    let own = container.security_context.as_ref().and_then(|own| own.app_armor_profile.as_ref());
    let shared = spec(pod).security_context.as_ref().and_then(|shared| shared.app_armor_profile.as_ref());
    let [own, shared] = [own, shared].map(|field| field.map(|it| profile(&it.type_, it.localhost_profile.as_deref())));
    let annotation = pod.annotation(&format!("container.apparmor.security.beta.kubernetes.io/{}", container.name));
    let annotated = annotation.filter(|text| !text.is_empty()).map(|text| match text.strip_prefix("localhost/") {
        Some(name) => Profile::Local(name.to_owned()),
        None if text == "unconfined" => Profile::Unconfined,
        None => Profile::Default,
    });
    own.or(annotated).or(shared)
}
