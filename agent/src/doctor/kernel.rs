//! The kernel's features and cgroups. No module is loaded to find out: the kernel does that at first use.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
};

use coracle_runtime::kernel::{self, Cgroups, Gap, Need};

use super::finding::Finding;

const MAX_CONFIG: u64 = 4 << 20;
/// Where a Raspberry Pi has its kernel's command line, in newer systems and in older ones.
const CMDLINE_FILES: [&str; 2] = ["/boot/firmware/cmdline.txt", "/boot/cmdline.txt"];

struct Feature {
    check: &'static str,
    /// Each with the option that builds it.
    modules: &'static [(&'static str, &'static str)],
    loss: &'static str,
    is_vital: bool,
}

const FEATURES: [Feature; 6] = [
    Feature { check: "bridge", modules: &[("bridge", "BRIDGE")], loss: "pods get no network", is_vital: true },
    Feature { check: "veth", modules: &[("veth", "VETH")], loss: "pods get no network", is_vital: true },
    Feature {
        check: "nftables",
        modules: &[("nf_tables", "NF_TABLES"), ("nft_chain_nat", "NFT_NAT"), ("nft_masq", "NFT_MASQ")],
        loss: "pods cannot reach other machines",
        is_vital: true,
    },
    Feature {
        check: "host-ports",
        modules: &[
            ("nft_nat", "NFT_NAT"),
            ("nft_ct", "NFT_CT"),
            ("nft_fib_ipv4", "NFT_FIB_IPV4"),
            ("nf_conntrack_netlink", "NF_CT_NETLINK"),
        ],
        loss: "pods with a hostPort do not start",
        is_vital: false,
    },
    Feature {
        check: "services",
        modules: &[
            ("nft_nat", "NFT_NAT"),
            ("nft_ct", "NFT_CT"),
            ("nft_fib_ipv4", "NFT_FIB_IPV4"),
            ("nft_numgen", "NFT_NUMGEN"),
            ("nft_reject_ipv4", "NFT_REJECT_IPV4"),
        ],
        loss: "Services and cluster names do not work",
        is_vital: false,
    },
    Feature {
        check: "vxlan",
        modules: &[("vxlan", "VXLAN")],
        loss: "pods cannot reach other nodes' pods",
        is_vital: false,
    },
];

pub struct Facts {
    release: String,
    gaps: Vec<Gap>,
    /// Those of the modules above that /sys/module shows.
    loaded: Vec<&'static str>,
    /// The paths of the installed and the built-in modules.
    index: Option<String>,
    config: Option<String>,
    has_seccomp: bool,
    cgroups: Cgroups,
    cmdline_file: Option<&'static str>,
}

pub fn gather() -> Facts {
    let release = kernel::release();
    let modules = FEATURES.iter().flat_map(|feature| feature.modules).map(|(module, _)| *module);
    let packed = File::open("/proc/config.gz")
        .and_then(|file| std::io::read_to_string(flate2::read::GzDecoder::new(file).take(MAX_CONFIG)));
    Facts {
        gaps: kernel::gaps(),
        loaded: modules.filter(|module| Path::new("/sys/module").join(module).exists()).collect(),
        index: kernel::module_index("modules.dep").zip(kernel::module_index("modules.builtin")).map(|(a, b)| a + &b),
        config: packed.or_else(|_| fs::read_to_string(format!("/boot/config-{release}"))).ok(),
        // Linux has had that line since 5.9, if it has filters.
        has_seccomp: fs::read_to_string("/proc/self/status").is_ok_and(|status| status.contains("\nSeccomp_filters:")),
        cgroups: kernel::cgroups(),
        cmdline_file: CMDLINE_FILES.into_iter().find(|file| Path::new(file).exists()),
        release,
    }
}

pub fn judge(facts: &Facts, is_root: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !is_root {
        let message = "without root only pods of the host class run, and this user's data folder is the default";
        findings.push(Finding::warning("user", message, "to check the system's coracle, run this with sudo"));
    }
    let lacks = |need| facts.gaps.iter().filter(move |gap| gap.need == need);
    let failure = |check, gap: &Gap| Finding::failure_for_root(is_root, check, &gap.problem, &gap.remedy);
    if let Some(gap) = lacks(Need::Proc).next() {
        findings.push(failure("kernel", gap));
        return findings;
    }
    for (check, need, message) in [
        ("kernel", Need::Version, format!("Linux {}", facts.release)),
        ("namespaces", Need::Namespaces, "mount, PID, network, IPC, UTS and cgroup".into()),
        ("overlayfs", Need::Overlays, "available".into()),
        ("cgroups", Need::Cgroups, format!("version {}", if facts.cgroups.is_unified { 2 } else { 1 })),
    ] {
        match lacks(need).next() {
            Some(_) => findings.extend(lacks(need).map(|gap| failure(check, gap))),
            None => findings.push(Finding::ok(check, &message)),
        }
    }
    if lacks(Need::Cgroups).next().is_none() {
        findings.extend(controllers(facts, is_root));
    }
    findings.extend(FEATURES.iter().map(|feature| feature.judge(facts, is_root)));
    findings.push(if facts.has_seccomp {
        Finding::ok("seccomp", "available")
    } else {
        let message = "the kernel lacks seccomp filters, so containers with a profile do not start";
        Finding::failure_for_root(is_root, "seccomp", message, "use a kernel with CONFIG_SECCOMP_FILTER")
    });
    findings
}

fn controllers(facts: &Facts, is_root: bool) -> Vec<Finding> {
    let judge = |(check, name, option, loss, is_vital): (&'static str, &str, &str, &str, bool)| {
        if facts.cgroups.controllers.iter().any(|offered| offered == name) {
            return Finding::ok(check, "available");
        }
        let remedy = match (name, facts.cmdline_file) {
            ("memory", Some(file)) => {
                format!("add `cgroup_enable=memory cgroup_memory=1` to the one line of {file}, and reboot")
            }
            _ => format!("boot with `cgroup_enable={name}`, or use a kernel with CONFIG_{option}"),
        };
        Finding::failure_for_root(
            is_root && is_vital,
            check,
            &format!("the {name} controller is off, so {loss}"),
            &remedy,
        )
    };
    // Version 2 filters devices with a program instead.
    let devices = ("cgroup-devices", "devices", "CGROUP_DEVICE", "only privileged containers start", true);
    let always = [
        ("cgroup-memory", "memory", "MEMCG", "pods with a memory limit do not start", true),
        ("cgroup-cpu", "cpu", "CGROUP_SCHED", "pods with a CPU limit do not start", false),
        ("cgroup-pids", "pids", "CGROUP_PIDS", "nothing limits a pod's processes", false),
    ];
    always.into_iter().chain((!facts.cgroups.is_unified).then_some(devices)).map(judge).collect()
}

impl Feature {
    fn judge(&self, facts: &Facts, is_root: bool) -> Finding {
        let with = |presence| self.modules.iter().filter(move |(module, option)| facts.has(module, option) == presence);
        let names = |presence| with(presence).map(|(module, _)| *module).collect::<Vec<_>>().join(" ");
        let (missing, unknown) = (names(Some(false)), names(None));
        if !missing.is_empty() {
            let options: Vec<_> = with(Some(false)).map(|(_, option)| format!("CONFIG_{option}")).collect();
            let remedy = format!("install this kernel's modules, or use a kernel with {}", options.join(", "));
            let message = format!("the kernel lacks {missing}, so {}", self.loss);
            Finding::failure_for_root(is_root && self.is_vital, self.check, &message, &remedy)
        } else if !unknown.is_empty() {
            let message = format!("/lib/modules has nothing for the running kernel, which may lack {unknown}");
            Finding::warning(self.check, &message, "install its modules; after an upgrade of the kernel, reboot")
        } else {
            Finding::ok(self.check, "available")
        }
    }
}

impl Facts {
    /// None if nothing tells.
    fn has(&self, module: &str, option: &str) -> Option<bool> {
        let is_set =
            |value| self.config.as_ref().map(|config| config.contains(&format!("\nCONFIG_{option}={value}\n")));
        if self.loaded.contains(&module) || is_set('y') == Some(true) {
            return Some(true);
        }
        let listed = self.index.as_ref().map(|index| index.contains(&format!("/{module}.ko")));
        listed.or(is_set('m').filter(|is_module| !is_module))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::finding::{
        Verdict::{self, Failure, Warning},
        assert_trouble,
    };

    type Case = (fn(&mut Facts), &'static [(&'static str, Verdict, &'static str)]);

    fn sound() -> Facts {
        let modules = FEATURES.iter().flat_map(|feature| feature.modules);
        Facts {
            release: "6.6.0".into(),
            gaps: Vec::new(),
            loaded: Vec::new(),
            index: Some(modules.map(|(module, _)| format!("kernel/net/{module}.ko.xz:\n")).collect()),
            config: None,
            has_seccomp: true,
            cgroups: Cgroups { is_unified: true, controllers: ["cpu", "pids", "memory"].map(String::from).into() },
            cmdline_file: None,
        }
    }

    fn lack(facts: &mut Facts, need: Need, problem: &str) {
        facts.gaps.push(Gap { need, problem: problem.into(), remedy: "mend it".into() });
    }

    fn unlist(facts: &mut Facts, module: &str) {
        facts.index = facts.index.as_ref().map(|index| index.replace(&format!("/{module}.ko"), "/other.ko"));
    }

    #[test]
    fn each_lack_is_named_with_its_remedy() {
        let cases: [Case; 11] = [
            (|_| {}, &[]),
            (|facts| lack(facts, Need::Version, "old"), &[("kernel", Failure, "old")]),
            (
                |facts| ["a", "b"].into_iter().for_each(|it| lack(facts, Need::Namespaces, it)),
                &[("namespaces", Failure, "a"), ("namespaces", Failure, "b")],
            ),
            (
                |facts| (facts.cgroups.controllers.clear(), lack(facts, Need::Cgroups, "none")).1,
                &[("cgroups", Failure, "none")],
            ),
            (|facts| facts.cgroups.controllers.truncate(2), &[("cgroup-memory", Failure, "CONFIG_MEMCG")]),
            (
                |facts| (facts.cmdline_file, _) = (Some(CMDLINE_FILES[0]), facts.cgroups.controllers.pop()),
                &[("cgroup-memory", Failure, "/boot/firmware/cmdline.txt")],
            ),
            (|facts| facts.cgroups.is_unified = false, &[("cgroup-devices", Failure, "CONFIG_CGROUP_DEVICE")]),
            (|facts| unlist(facts, "nft_masq"), &[("nftables", Failure, "CONFIG_NFT_MASQ")]),
            (
                |facts| unlist(facts, "nft_ct"),
                &[("host-ports", Warning, "lacks nft_ct,"), ("services", Warning, "NFT_CT")],
            ),
            (|facts| unlist(facts, "vxlan"), &[("vxlan", Warning, "CONFIG_VXLAN")]),
            (|facts| facts.has_seccomp = false, &[("seccomp", Failure, "CONFIG_SECCOMP_FILTER")]),
        ];
        for (change, expected) in cases {
            let mut facts = sound();
            change(&mut facts);
            assert_trouble(judge(&facts, true), expected);
        }
    }

    #[test]
    fn what_only_containers_need_fails_nothing_without_root() {
        let mut facts = sound();
        lack(&mut facts, Need::Overlays, "no overlayfs");
        assert_trouble(judge(&facts, false), &[("user", Warning, "sudo"), ("overlayfs", Warning, "no overlayfs")]);
    }

    #[test]
    fn a_module_is_called_missing_only_on_evidence() {
        for (loaded, index, config, expected) in [
            (vec!["veth"], Some(""), None, Some(true)),
            (vec![], None, Some("\nCONFIG_VETH=y\n"), Some(true)),
            (vec![], Some("net/veth.ko.zst:"), Some("\nCONFIG_VETH=m\n"), Some(true)),
            (vec![], Some("net/ibmveth.ko:"), Some("\nCONFIG_VETH=m\n"), Some(false)),
            (vec![], None, Some("\n# CONFIG_VETH is not set\n"), Some(false)),
            (vec![], None, Some("\nCONFIG_VETH=m\n"), None),
            (vec![], None, None, None),
        ] {
            let facts = Facts { loaded, index: index.map(Into::into), config: config.map(Into::into), ..sound() };
            assert_eq!(facts.has("veth", "VETH"), expected, "{index:?} {config:?}");
        }
    }
}
