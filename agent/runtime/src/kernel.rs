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

/// Names the first feature that containers need and the machine lacks, with its remedy.
///
/// Without root there is nothing to check, as only host processes can run.
pub fn check_kernel() -> Result<(), Error> {
    if !unistd::geteuid().is_root() {
        return Ok(());
    }
    let missing = |message: &str| Err(Error::System(message.to_owned()));
    let Ok(file_systems) = fs::read_to_string("/proc/filesystems") else {
        return missing("/proc is not mounted; run `mount -t proc proc /proc`");
    };
    if !file_systems.split_whitespace().any(|name| name == "overlay") && !has_overlay_module() {
        return missing("the kernel lacks overlayfs; run `modprobe overlay`, or use a kernel with CONFIG_OVERLAY_FS");
    }
    for (file, name, option) in NAMESPACES {
        if !Path::new("/proc/self/ns").join(file).exists() {
            return missing(&format!("the kernel lacks {name} namespaces; use a kernel with {option}"));
        }
        if fs::read_to_string(format!("/proc/sys/user/max_{file}_namespaces")).is_ok_and(|most| most.trim() == "0") {
            return missing(&format!("{name} namespaces are turned off; raise the sysctl user.max_{file}_namespaces"));
        }
    }
    if cgroup::hierarchies().is_empty() {
        return missing("no cgroups are mounted at /sys/fs/cgroup; run `mount -t cgroup2 none /sys/fs/cgroup`");
    }
    let null = std::ptr::null::<u8>();
    // SAFETY: a size of zero is refused before the pointers are read.
    if Errno::result(unsafe { libc::syscall(libc::SYS_mount_setattr, -1, null, 0, null, 0_usize) })
        == Err(Errno::ENOSYS)
    {
        return missing("the kernel lacks mount_setattr; use Linux 5.12 or later");
    }
    Ok(())
}

/// The kernel loads the module by itself at the first mount.
fn has_overlay_module() -> bool {
    let Ok(system) = uname() else { return false };
    let index = Path::new("/lib/modules").join(system.release()).join("modules.dep");
    fs::read_to_string(index).is_ok_and(|modules| modules.contains("/overlay.ko"))
}
