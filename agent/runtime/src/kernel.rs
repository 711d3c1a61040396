//! Whether this machine can run containers. Nothing here changes it.

use std::{fs, path::Path};

use nix::{errno::Errno, sys::utsname::uname, unistd};

use crate::{Error, cgroup};

const NAMESPACES: [(&str, &str, &str); 6] = [
    ("mnt", "mount", "CONFIG_NAMESPACES"),
    ("pid", "PID", "CONFIG_PID_NS"),
    ("net", "network", "CONFIG_NET_NS"),
    ("ipc", "IPC", "CONFIG_IPC_NS"),
    ("uts", "UTS", "CONFIG_UTS_NS"),
    ("cgroup", "cgroup", "CONFIG_CGROUPS"),
];

/// Something without which no container runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Proc,
    Overlays,
    Namespaces,
    Cgroups,
    Version,
}

/// How the machine falls short of a need.
pub struct Gap {
    pub need: Need,
    pub problem: String,
    pub remedy: String,
}

pub struct Cgroups {
    pub is_unified: bool,
    pub controllers: Vec<String>,
}

/// Names the first feature that containers need and the machine lacks, with its remedy.
///
/// Without root there is nothing to check, as only host processes can run.
pub fn check_kernel() -> Result<(), Error> {
    if !unistd::geteuid().is_root() {
        return Ok(());
    }
    gaps().first().map_or(Ok(()), |gap| Err(Error::System(format!("{}; {}", gap.problem, gap.remedy))))
}

pub fn gaps() -> Vec<Gap> {
    let gap = |need, problem: &str, remedy: &str| Gap { need, problem: problem.into(), remedy: remedy.into() };
    let Ok(file_systems) = fs::read_to_string("/proc/filesystems") else {
        return vec![gap(Need::Proc, "/proc is not mounted", "run `mount -t proc proc /proc`")];
    };
    let mut gaps = Vec::new();
    // The kernel loads the module by itself at the first mount.
    let has_module = || module_index("modules.dep").is_some_and(|modules| modules.contains("/overlay.ko"));
    if !file_systems.split_whitespace().any(|name| name == "overlay") && !has_module() {
        let remedy = "run `modprobe overlay`, or use a kernel with CONFIG_OVERLAY_FS";
        gaps.push(gap(Need::Overlays, "the kernel lacks overlayfs", remedy));
    }
    for (file, name, option) in NAMESPACES {
        let most = fs::read_to_string(format!("/proc/sys/user/max_{file}_namespaces"));
        if !Path::new("/proc/self/ns").join(file).exists() {
            let remedy = format!("use a kernel with {option}");
            gaps.push(gap(Need::Namespaces, &format!("the kernel lacks {name} namespaces"), &remedy));
        } else if most.is_ok_and(|most| most.trim() == "0") {
            let remedy = format!("raise the sysctl user.max_{file}_namespaces");
            gaps.push(gap(Need::Namespaces, &format!("{name} namespaces are turned off"), &remedy));
        }
    }
    if cgroup::hierarchies().is_empty() {
        let remedy = "run `mount -t cgroup2 none /sys/fs/cgroup`";
        gaps.push(gap(Need::Cgroups, "no cgroups are mounted at /sys/fs/cgroup", remedy));
    }
    let null = std::ptr::null::<u8>();
    // SAFETY: a size of zero is refused before the pointers are read.
    if Errno::result(unsafe { libc::syscall(libc::SYS_mount_setattr, -1, null, 0, null, 0_usize) })
        == Err(Errno::ENOSYS)
    {
        gaps.push(gap(Need::Version, "the kernel lacks mount_setattr", "use Linux 5.12 or later"));
    }
    gaps
}

/// Inside another runtime's container the module shows as enabled, but its folder is out of reach.
pub fn has_apparmor() -> bool {
    Path::new("/sys/kernel/security/apparmor").exists()
        && fs::read("/sys/module/apparmor/parameters/enabled").is_ok_and(|text| text.starts_with(b"Y"))
}

pub fn release() -> String {
    uname().map(|system| system.release().to_string_lossy().into_owned()).unwrap_or_default()
}

/// One of depmod's files for the running kernel.
pub fn module_index(name: &str) -> Option<String> {
    fs::read_to_string(Path::new("/lib/modules").join(release()).join(name)).ok()
}

pub fn cgroups() -> Cgroups {
    let root = Path::new(cgroup::ROOT);
    if let Ok(offered) = fs::read_to_string(root.join("cgroup.controllers")) {
        return Cgroups { is_unified: true, controllers: offered.split_whitespace().map(str::to_owned).collect() };
    }
    let names = cgroup::hierarchies().into_iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
    let controllers = names.flat_map(|name| name.split(',').map(str::to_owned).collect::<Vec<_>>()).collect();
    Cgroups { is_unified: false, controllers }
}
