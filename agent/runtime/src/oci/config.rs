//! A container's `config.json`, in the form of the OCI runtime specification.
//!
//! Limits and the device filter are absent, as the cgroup is ready before libcontainer joins it. So are the
//! environment and the working directory, which the last step applies.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::{
    Identity, devices,
    mounts::{bind, root_propagation},
    pid_namespace,
    users::Users,
};
use crate::{
    Error, Security,
    cgroup::{self, Cgroup},
    layout::Layout,
    plan::{Enclosure, Plan},
};

const TERMINAL_GROUP: u32 = 5;
const MASKED: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY: [&str; 6] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger", cgroup::ROOT];

pub fn process(plan: &Plan, identity: &Identity) -> Value {
    let Identity { user, capabilities, users, .. } = identity;
    let held = identity.held(plan.security.filter_needs_admin() || users.is_some());
    json!({
        "user": { "uid": user.uid, "gid": user.gid, "additionalGids": user.groups },
        "args": plan.program.argv.first().as_slice(),
        // Without HOME, libcontainer would ask the C library, which would load name services from the image.
        "env": ["HOME=/"],
        "cwd": "/",
        "capabilities": {
            "bounding": capabilities, "effective": held, "permitted": held,
            "inheritable": [], "ambient": [],
        },
        "noNewPrivileges": plan.security.no_new_privileges,
    })
}

pub fn container(
    layout: &Layout,
    plan: &Plan,
    enclosure: &Enclosure,
    identity: &Identity,
    root: &Path,
    given: Vec<Value>,
) -> Result<Value, Error> {
    let cgroup = &layout.cgroup();
    let privileged = plan.security.privileged;
    let own = ["mount"].into_iter().chain((!privileged).then_some("cgroup"));
    let pid = pid_namespace::choose(layout, &plan.security, &enclosure.shared)?;
    let joined = enclosure.shared.namespaces().map(|(kind, path)| json!({ "type": kind, "path": path }));
    let namespaces: Vec<_> = own.map(|kind| json!({ "type": kind })).chain(joined).chain(pid).collect();
    let mounts = mounts(enclosure, cgroup, &plan.security, given)?;
    let is_masked = !privileged && !plan.security.unmasked;
    Ok(json!({
        "ociVersion": "1.0.2",
        "root": { "path": root, "readonly": plan.security.read_only_root },
        "process": process(plan, identity),
        "mounts": mounts,
        "linux": {
            "cgroupsPath": cgroup.path(),
            "namespaces": namespaces,
            "rootfsPropagation": root_propagation(&enclosure.mounts),
            "devices": privileged.then(|| devices::of_machine(&mounts)),
            "maskedPaths": is_masked.then(masked),
            "readonlyPaths": is_masked.then_some(READ_ONLY),
        },
    }))
}

fn masked() -> Vec<PathBuf> {
    let processors = fs::read_dir("/sys/devices/system/cpu").into_iter().flatten().flatten();
    let throttling = processors.map(|entry| entry.path().join("thermal_throttle")).filter(|path| path.exists());
    MASKED.into_iter().map(PathBuf::from).chain(throttling).collect()
}

fn mounts(enclosure: &Enclosure, cgroup: &Cgroup, security: &Security, given: Vec<Value>) -> Result<Vec<Value>, Error> {
    let (privileged, label, users) = (security.privileged, security.file_label()?, enclosure.shared.users());
    // libcontainer passes options one by one, so the label takes no quotes, even with a comma in it.
    let label = label.map(|label| format!("context={label}"));
    let owner = users.as_ref().map(Users::owner_options).unwrap_or_default();
    let terminals = users.map_or(0, |users| users.first) + TERMINAL_GROUP;
    let fresh = |kind: &str, target: &str, options: &str| json!({ "type": kind, "source": kind, "destination": target, "options": options.split(',').collect::<Vec<_>>() });
    let labelled = |mut entry: Value| {
        entry["options"].as_array_mut().into_iter().for_each(|options| options.extend(label.clone().map(Value::from)));
        entry
    };
    let mut mounts = vec![
        fresh("proc", "/proc", "nosuid,noexec,nodev"),
        labelled(fresh("tmpfs", "/dev", &format!("nosuid,strictatime,mode=755,size=65536k{owner}"))),
        labelled(fresh(
            "devpts",
            "/dev/pts",
            &format!("nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid={terminals}"),
        )),
        fresh("mqueue", "/dev/mqueue", "nosuid,noexec,nodev"),
        fresh("sysfs", "/sys", if privileged { "nosuid,noexec,nodev" } else { "nosuid,noexec,nodev,ro" }),
        bind(&enclosure.shared.shared_memory(), Path::new("/dev/shm"), false),
    ];
    // libcontainer's own version 1 mounts are writable, which would let a container raise its limits.
    if !cgroup.is_unified() {
        mounts.push(fresh("tmpfs", cgroup::ROOT, "nosuid,noexec,nodev,mode=755"));
    }
    // As under containerd, a privileged container sees the whole of version 2, and its own folders of version 1.
    let whole = privileged && cgroup.is_unified();
    let folders = cgroup.folders();
    mounts.extend(folders.iter().map(|(folder, place)| bind(if whole { place } else { folder }, place, !privileged)));
    mounts.extend(given);
    Ok(mounts)
}
