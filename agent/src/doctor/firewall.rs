//! Other software's firewall, which would drop the pod network's traffic whatever coracle's own rules say.

use std::path::Path;

use coracle_net::firewall::{self, Manager, Obstacle, Traffic};
use coracle_runtime::kernel;

use super::finding::Finding;

const CHECK: &str = "firewall";
const IPTABLES_RULES: [(Traffic, &str); 3] = [
    (Traffic::Forwarded, "-I FORWARD -i coracle+ -j ACCEPT"),
    (Traffic::ToNode, "-I INPUT -i coracle+ -j ACCEPT"),
    (Traffic::Tunnel, "-I INPUT -p udp --dport 8472 -j ACCEPT"),
];

pub struct Facts {
    obstacles: Result<Vec<Obstacle>, String>,
    has_legacy_filter: bool,
}

/// None without root, who alone may read the rules.
pub fn gather(is_root: bool) -> Option<Facts> {
    // A module that is not loaded has no rules, and asking would load it.
    let is_unloaded = !Path::new("/sys/module/nf_tables").exists()
        && kernel::module_index("modules.dep").is_some_and(|index| index.contains("/nf_tables.ko"));
    is_root.then(|| Facts {
        obstacles: if is_unloaded { Ok(Vec::new()) } else { firewall::obstacles().map_err(|error| error.0) },
        has_legacy_filter: firewall::has_legacy_filter(),
    })
}

pub fn judge(facts: Option<&Facts>) -> Vec<Finding> {
    let Some(facts) = facts else { return Vec::new() };
    let mut findings = match &facts.obstacles {
        Ok(obstacles) => obstacles.iter().map(describe).collect(),
        Err(why) => vec![Finding::warning(CHECK, why, "run this with CAP_NET_ADMIN")],
    };
    if facts.has_legacy_filter {
        let message = "iptables-legacy has a filter table, which coracle cannot read and which may drop pods' traffic";
        let rules = IPTABLES_RULES.map(|(_, rule)| format!("iptables-legacy {rule}")).join("; ");
        let remedy = format!("if `iptables-legacy -S` shows DROP or REJECT in INPUT or FORWARD, run `{rules}`");
        findings.push(Finding::warning(CHECK, message, &remedy));
    }
    if findings.is_empty() {
        findings.push(Finding::ok(CHECK, "nothing found that drops pods' traffic"));
    }
    findings
}

fn describe(Obstacle { chain, manager, drops }: &Obstacle) -> Finding {
    let loss = |traffic: &Traffic| match traffic {
        Traffic::Forwarded => "pods' traffic to other pods or machines",
        Traffic::ToNode => "pods' traffic to this node, such as DNS",
        Traffic::Tunnel => "UDP 8472 from other nodes, if there are any",
    };
    let message = format!("the chain {chain} would drop {}", drops.iter().map(loss).collect::<Vec<_>>().join(", and "));
    let mut commands: Vec<_> = drops.iter().map(|traffic| command(*manager, *traffic, chain)).collect();
    commands.dedup();
    let commands = commands.join("; ");
    let remedy = match manager {
        Manager::Ufw => format!("run `{commands}`"),
        Manager::Firewalld => format!("run `{commands}; firewall-cmd --reload`"),
        _ => format!("run `{commands}`, now and at every boot"),
    };
    Finding::warning(CHECK, &message, &remedy)
}

/// What comes from outside for a host port or a Service is forwarded too, hence the rules for the way to the pods.
fn command(manager: Manager, traffic: Traffic, chain: &str) -> String {
    let both_ways =
        |chain| format!("iptables -I {chain} -i coracle+ -j ACCEPT; iptables -I {chain} -o coracle+ -j ACCEPT");
    let nft = |condition| format!("nft insert rule {chain} {condition} accept");
    match (manager, traffic) {
        (Manager::Ufw, Traffic::Forwarded) => "ufw route allow in on coracle+; ufw route allow out on coracle+".into(),
        (Manager::Ufw, Traffic::ToNode) => "ufw allow in on coracle+".into(),
        (Manager::Ufw, Traffic::Tunnel) => "ufw allow 8472/udp".into(),
        (Manager::Firewalld, Traffic::Tunnel) => "firewall-cmd --permanent --add-port=8472/udp".into(),
        (Manager::Firewalld, _) => {
            "firewall-cmd --permanent --zone=trusted --add-interface=coracle0 --add-interface=coracle-vx".into()
        }
        (Manager::Docker, _) => both_ways("DOCKER-USER"),
        (Manager::Iptables, Traffic::Forwarded) => both_ways("FORWARD"),
        (Manager::Iptables, _) => {
            IPTABLES_RULES.iter().filter(|it| it.0 == traffic).map(|(_, rule)| format!("iptables {rule}")).collect()
        }
        (Manager::Nftables, Traffic::Forwarded) => [nft("iifname 'coracle*'"), nft("oifname 'coracle*'")].join("; "),
        (Manager::Nftables, Traffic::ToNode) => nft("iifname 'coracle*'"),
        (Manager::Nftables, Traffic::Tunnel) => nft("udp dport 8472"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::finding::{Verdict::Warning, assert_trouble};

    #[test]
    fn each_firewall_gets_a_remedy_in_its_own_words() {
        for (manager, traffic, words) in [
            (Manager::Ufw, Traffic::Tunnel, "`ufw allow 8472/udp`"),
            (Manager::Firewalld, Traffic::ToNode, "coracle-vx; firewall-cmd --reload"),
            (Manager::Docker, Traffic::Forwarded, "-I DOCKER-USER -o coracle+"),
            (Manager::Iptables, Traffic::ToNode, "`iptables -I INPUT -i coracle+ -j ACCEPT`"),
            (Manager::Nftables, Traffic::Tunnel, "nft insert rule inet t c udp dport 8472 accept"),
        ] {
            let obstacles = Ok(vec![Obstacle { chain: "inet t c".into(), manager, drops: vec![traffic] }]);
            assert_trouble(judge(Some(&Facts { obstacles, has_legacy_filter: false })), &[(CHECK, Warning, words)]);
        }
    }

    #[test]
    fn rules_that_cannot_be_read_are_not_called_harmless() {
        let judged = |obstacles, has_legacy_filter| judge(Some(&Facts { obstacles, has_legacy_filter }));
        assert_trouble(judged(Ok(Vec::new()), false), &[]);
        assert_trouble(judged(Ok(Vec::new()), true), &[(CHECK, Warning, "iptables-legacy -S")]);
        assert_trouble(judged(Err("denied".into()), false), &[(CHECK, Warning, "denied")]);
    }
}
