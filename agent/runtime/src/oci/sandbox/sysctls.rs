//! The kernel parameters of a sandbox.

use std::{fs::File, io::Write, path::Path};

use crate::{Error, SandboxSpec};

/// As under containerd 2 and k3s, low ports and ping need no capability.
const NETWORK_DEFAULTS: [(&str, &str); 2] =
    [("net.ipv4.ip_unprivileged_port_start", "0"), ("net.ipv4.ping_group_range", "0 2147483647")];
const OF_IPC: [&str; 4] = ["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."];

/// The calling thread must be in the sandbox's namespaces. `first_id` is that of a sandbox with users of its own.
pub fn apply(spec: &SandboxSpec, first_id: Option<u32>) -> Result<(), Error> {
    let write = |name: &str, value: &str| match first_id {
        Some(first) => write_for(first, name, value),
        None => write(name, value),
    };
    for (name, value) in NETWORK_DEFAULTS.into_iter().filter(|_| !spec.host_network) {
        let _ = write(name, value);
    }
    for (name, value) in &spec.sysctls {
        if !is_own(spec, name) {
            return Err(Error::Config(format!("the sysctl {name:?} would change the whole machine; remove it")));
        }
        write(name, value).map_err(|cause| {
            Error::Config(format!("cannot set the sysctl {name:?} to {value:?}: {cause}; correct or remove it"))
        })?;
    }
    Ok(())
}

fn is_own(spec: &SandboxSpec, name: &str) -> bool {
    let of_ipc = OF_IPC.iter().any(|prefix| name.starts_with(prefix));
    (name.starts_with("net.") && !spec.host_network) || (of_ipc && !spec.host_ipc)
}

/// Groups are named by the machine's ids here, and the parameters of IPC belong to the sandbox's root alone.
fn write_for(first_id: u32, name: &str, value: &str) -> std::io::Result<()> {
    if name == "net.ipv4.ping_group_range" {
        let shift = |id: &str| id.parse::<u32>().map_or(id.to_owned(), |id| (first_id + id.min(0xffff)).to_string());
        return write(name, &value.split_whitespace().map(shift).collect::<Vec<_>>().join(" "));
    }
    // SAFETY: the call takes no pointers. Unlike the C library's, it changes this thread alone.
    let act_as = |uid: u32| unsafe { libc::syscall(libc::SYS_setresuid, u32::MAX, uid, u32::MAX) };
    write(name, value).or_else(|error| {
        if error.kind() != std::io::ErrorKind::PermissionDenied {
            return Err(error);
        }
        act_as(first_id);
        let outcome = write(name, value);
        act_as(0);
        outcome
    })
}

/// With no dot left in it, the path cannot lead upwards.
fn write(name: &str, value: &str) -> std::io::Result<()> {
    File::options().write(true).open(Path::new("/proc/sys").join(name.replace('.', "/")))?.write_all(value.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_parameters_of_the_sandboxs_own_namespaces_can_be_set() {
        for (name, host_network, host_ipc, own) in [
            ("net.ipv4.tcp_rmem", false, true, true),
            ("net.ipv4.tcp_rmem", true, false, false),
            ("kernel.shm_rmid_forced", true, false, true),
            ("kernel.shm_rmid_forced", false, true, false),
            ("kernel.panic", false, false, false),
            ("/net.x", false, false, false),
        ] {
            assert_eq!(is_own(&SandboxSpec { host_network, host_ipc, ..SandboxSpec::default() }, name), own, "{name}");
        }
    }
}
