//! The text of a pod's `/etc/resolv.conf`, by its `dnsPolicy` and `dnsConfig`.

use std::net::Ipv4Addr;

use coracle_client::Object;
use coracle_net::CLUSTER_DOMAIN;
use k8s_openapi::api::core::v1::{Pod, PodDNSConfig};

use crate::pod::spec;

/// As many as a resolver reads.
const MAX_NAMESERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;
const MAX_SEARCH_LINE: usize = 2048;
const MAX_DOMAIN: usize = 253;

#[derive(Default)]
pub struct Resolver {
    servers: Vec<String>,
    searches: Vec<String>,
    options: Vec<String>,
    /// The reason and the message of an Event for each way in which the pod gets less than it asked for.
    pub warnings: Vec<(&'static str, String)>,
}

impl Resolver {
    /// `of_node` is the text of the node's own file.
    pub fn new(pod: &Pod, of_node: &str, cluster_dns: Option<Ipv4Addr>) -> Self {
        let policy = spec(pod).dns_policy.as_deref().unwrap_or("ClusterFirst");
        let mut this = Self::parse(if policy == "None" { "" } else { of_node });
        if policy == "ClusterFirstWithHostNet" || policy == "ClusterFirst" && spec(pod).host_network != Some(true) {
            match cluster_dns {
                Some(address) => this.put_cluster_first(address, pod.namespace()),
                None => {
                    let message = format!(
                        "the node knows no address of the Service kube-system/kube-dns, so this pod has dnsPolicy \
                         Default in place of {policy}: recreate the pod once that Service exists"
                    );
                    this.warnings.push(("MissingClusterDNS", message));
                }
            }
        }
        if let Some(config) = &spec(pod).dns_config {
            this.add(config);
        }
        this.fit_limits();
        this
    }

    pub fn text(&self) -> String {
        let line = |keyword: &str, words: &[String]| match words {
            [] => String::new(),
            _ => format!("{keyword} {}\n", words.join(" ")),
        };
        let servers: String = self.servers.chunks(1).map(|server| line("nameserver", server)).collect();
        line("search", &self.searches) + &servers + &line("options", &self.options)
    }

    fn parse(text: &str) -> Self {
        let mut this = Self::default();
        for line in text.lines() {
            let mut words = line.split_whitespace().take_while(|word| !word.starts_with(['#', ';']));
            match words.next() {
                Some("nameserver") => add_new(&mut this.servers, words.take(1)),
                Some("search") => {
                    this.searches.clear();
                    add_new(&mut this.searches, words.map(|it| it.trim_end_matches('.')).filter(|it| !it.is_empty()));
                }
                Some("options") => words.for_each(|option| this.set_option(option.to_owned())),
                _ => {}
            }
        }
        this
    }

    fn put_cluster_first(&mut self, address: Ipv4Addr, namespace: &str) {
        let own = [&format!("{namespace}.svc."), "svc.", ""].map(|start| format!("{start}{CLUSTER_DOMAIN}"));
        let of_node = std::mem::replace(&mut self.searches, own.into());
        add_new(&mut self.searches, of_node.iter().map(String::as_str));
        (self.servers, self.options) = (vec![address.to_string()], vec!["ndots:5".into()]);
    }

    fn add(&mut self, config: &PodDNSConfig) {
        add_new(&mut self.servers, config.nameservers.iter().flatten().map(String::as_str));
        add_new(&mut self.searches, config.searches.iter().flatten().map(String::as_str));
        for option in config.options.iter().flatten() {
            let name = option.name.as_deref().unwrap_or_default();
            let value = option.value.as_deref().filter(|value| !value.is_empty());
            let text = value.map_or_else(|| name.to_owned(), |value| format!("{name}:{value}"));
            self.set_option(text.replace(char::is_whitespace, ""));
        }
    }

    fn set_option(&mut self, option: String) {
        self.options.retain(|held| held.split(':').next() != option.split(':').next());
        self.options.push(option);
    }

    fn fit_limits(&mut self) {
        let asked = (self.servers.len(), self.searches.len());
        self.servers.truncate(MAX_NAMESERVERS);
        self.searches.truncate(MAX_SEARCHES);
        self.searches.retain(|domain| domain.len() <= MAX_DOMAIN);
        while self.searches.iter().map(|domain| domain.len() + 1).sum::<usize>() > MAX_SEARCH_LINE + 1 {
            self.searches.pop();
        }
        for (what, asked, kept) in
            [("name servers", asked.0, &self.servers), ("search domains", asked.1, &self.searches)]
        {
            if kept.len() < asked {
                let message = format!("a resolver cannot take all {asked} {what}, so the pod has: {}", kept.join(" "));
                self.warnings.push(("DNSConfigForming", message));
            }
        }
    }
}

fn add_new<'a>(list: &mut Vec<String>, more: impl Iterator<Item = &'a str>) {
    for item in more {
        if !list.iter().any(|held| held == item) {
            list.push(item.to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NODE: &str = "# note\nnameserver 192.0.2.1\nsearch old\nsearch lan. . cluster.local\noptions ndots:1 edns0\n";
    const DEFAULT: &str = "search lan cluster.local\nnameserver 192.0.2.1\noptions ndots:1 edns0\n";
    const CLUSTER: &str =
        "search ns.svc.cluster.local svc.cluster.local cluster.local lan\nnameserver 10.43.0.10\noptions ndots:5\n";
    const ADDRESS: Option<Ipv4Addr> = Some(Ipv4Addr::new(10, 43, 0, 10));

    fn resolver(spec: &Value, address: Option<Ipv4Addr>) -> Resolver {
        let pod = serde_json::from_value(json!({"metadata": {"namespace": "ns"}, "spec": spec})).unwrap();
        Resolver::new(&pod, NODE, address)
    }

    fn reasons(resolver: &Resolver) -> Vec<&str> {
        resolver.warnings.iter().map(|warning| warning.0).collect()
    }

    #[test]
    fn the_policy_chooses_between_the_cluster_and_the_node() {
        for (policy, host_network, address, text, warnings) in [
            ("ClusterFirst", false, ADDRESS, CLUSTER, vec![]),
            ("ClusterFirst", true, ADDRESS, DEFAULT, vec![]),
            ("ClusterFirst", true, None, DEFAULT, vec![]),
            ("ClusterFirst", false, None, DEFAULT, vec!["MissingClusterDNS"]),
            ("ClusterFirstWithHostNet", true, ADDRESS, CLUSTER, vec![]),
            ("ClusterFirstWithHostNet", false, ADDRESS, CLUSTER, vec![]),
            ("ClusterFirstWithHostNet", true, None, DEFAULT, vec!["MissingClusterDNS"]),
            ("Default", false, ADDRESS, DEFAULT, vec![]),
            ("None", false, ADDRESS, "", vec![]),
        ] {
            let spec = json!({"dnsPolicy": policy, "hostNetwork": host_network});
            let found = resolver(&spec, address);
            assert_eq!((&*found.text(), reasons(&found)), (text, warnings), "{spec} {address:?}");
        }
    }

    #[test]
    fn the_pods_own_settings_go_on_top_without_repeats() {
        let options = json!([{"name": "ndots", "value": "2"}, {"name": "rotate", "value": ""}, {"name": "a\nb"}]);
        let servers = ["192.0.2.2", "192.0.2.1", "192.0.2.2"];
        let config = json!({"nameservers": servers, "searches": ["lan", "shop."], "options": options});
        assert_eq!(
            resolver(&json!({"dnsPolicy": "Default", "dnsConfig": config}), ADDRESS).text(),
            "search lan cluster.local shop.\nnameserver 192.0.2.1\nnameserver 192.0.2.2\noptions edns0 ndots:2 rotate ab\n"
        );
    }

    #[test]
    fn what_exceeds_a_resolvers_limits_is_left_out_and_reported() {
        let domains = |count, width| (0..count).map(|n: u8| format!("{n:0width$}")).collect::<Vec<_>>();
        for (config, servers, searches) in [
            (json!({"nameservers": ["192.0.2.2", "192.0.2.3", "192.0.2.4"]}), 3, 4),
            (json!({"searches": domains(32, 2)}), 1, 32),
            (json!({"searches": domains(8, 253)}), 1, 11),
            (json!({"searches": domains(1, 254)}), 1, 4),
        ] {
            let found = resolver(&json!({"dnsConfig": config}), ADDRESS);
            assert_eq!((found.servers.len(), found.searches.len()), (servers, searches), "{config}");
            assert_eq!(reasons(&found), ["DNSConfigForming"], "{config}");
        }
    }
}
