//! A pod's names, and the text of its `/etc/hosts` and `/etc/resolv.conf`.

mod resolver;

use coracle_client::Object;
use coracle_net::CLUSTER_DOMAIN;
use k8s_openapi::api::core::v1::Pod;

use self::resolver::Resolver;
use super::{containers, ephemeral::ephemeral_containers, last_words, spec, state::Sources};
use crate::{HostFile, node::Context};

/// Writes the files that every container of the pod mounts. `address` is the pod's own, if it has one.
pub async fn provide(
    context: &Context,
    pod: &Pod,
    address: Option<&str>,
    sources: &mut Sources,
) -> std::io::Result<()> {
    let options = &context.options;
    let (uid, hostname) = (pod.uid(), address.map_or_else(|| options.name.clone(), |_| kernel_hostname(pod)));
    let machine = &options.machine;
    let (hosts, of_node) = match address {
        Some(address) => (own_hosts(pod, address), HostFile::UpstreamResolver),
        None => (machine.host_file(HostFile::Hosts).await, HostFile::Resolver),
    };
    let cluster_dns = context.cluster.borrow().as_ref().and_then(|map| map.dns_address);
    let resolver = Resolver::new(pod, &machine.host_file(of_node).await, cluster_dns);
    for (reason, message) in &resolver.warnings {
        options.recorder.warning(pod, reason, message);
    }
    for (target, text) in [
        ("/etc/hosts", with_aliases(hosts, pod)),
        ("/etc/hostname", format!("{hostname}\n")),
        ("/etc/resolv.conf", resolver.text()),
    ] {
        let source = machine.ensure_pod_file(uid, target.trim_start_matches("/etc/"), text).await;
        sources.files.push((target, source?));
    }
    let late = ephemeral_containers(pod).map(|container| &container.name);
    for name in containers(pod).map(|(_, container)| &container.name).chain(late) {
        let source = machine.ensure_writable_file(uid, &last_words::file_name(name)).await;
        sources.termination_logs.insert(name.clone(), source?);
    }
    Ok(())
}

fn hostname(pod: &Pod) -> &str {
    let name = spec(pod).hostname.as_deref().filter(|name| !name.is_empty()).unwrap_or(pod.name());
    name[..name.floor_char_boundary(63)].trim_end_matches(['-', '.'])
}

fn full_name(pod: &Pod) -> Option<String> {
    let subdomain = spec(pod).subdomain.as_deref().filter(|name| !name.is_empty())?;
    Some(format!("{}.{subdomain}.{}.svc.{CLUSTER_DOMAIN}", hostname(pod), pod.namespace()))
}

/// What `hostname` prints in a pod with its own network.
pub fn kernel_hostname(pod: &Pod) -> String {
    full_name(pod).filter(|_| spec(pod).set_hostname_as_fqdn == Some(true)).unwrap_or_else(|| hostname(pod).to_owned())
}

pub fn own_hosts(pod: &Pod, address: &str) -> String {
    let full_name = full_name(pod).map(|name| name + "\t").unwrap_or_default();
    format!(
        "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{address}\t{full_name}{}\n",
        hostname(pod)
    )
}

pub fn with_aliases(mut hosts: String, pod: &Pod) -> String {
    for alias in spec(pod).host_aliases.iter().flatten() {
        if !hosts.ends_with('\n') {
            hosts.push('\n');
        }
        hosts += &format!("{}\t{}\n", alias.ip, alias.hostnames.as_deref().unwrap_or_default().join("\t"));
    }
    hosts
}
