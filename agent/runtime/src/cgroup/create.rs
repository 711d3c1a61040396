//! Making a container's cgroup, with its limits and its device filter, before any process is in it.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use super::{
    BEST_EFFORT, Cgroup, PARENT, SANDBOX_PREFIX, devices, hierarchies,
    limits::{self, Setting},
    make, members, write,
};
use crate::{
    Error, Group, Limits,
    context::Context,
    plan::{Isolation, Plan},
};

/// Where the processes of a cgroup namespace's root are moved to.
const EVACUATED: &str = "init";
/// For steps that another process can undo while they are taken.
const TRIES: usize = 20;

impl Cgroup {
    /// A host process may be left without one.
    pub fn prepare(&self, plan: &Plan) -> Result<(), Error> {
        let created = || self.create(&plan.limits, &plan.sandbox);
        match plan.isolation {
            Isolation::Oci(_) if plan.security.privileged => created(),
            Isolation::Oci(_) => created().and_then(|()| self.filter_devices()),
            Isolation::Host(None) => Ok(()),
            Isolation::Host(Some(_)) => match created() {
                // Root inside another container often has read-only cgroups.
                Err(_) if limits::are_only_weights(&plan.limits) => self.remove(),
                result => result,
            },
        }
    }

    fn create(&self, limits: &Limits, sandbox: &str) -> Result<(), Error> {
        let group = match limits.group {
            Group::None => None,
            Group::BestEffort => Some(BEST_EFFORT.to_owned()),
            Group::Sandbox { .. } => Some(format!("{SANDBOX_PREFIX}{sandbox}")),
        };
        // Those that set no limit too: where a container shared the monitors' cgroup, it could mount that and freeze them.
        for hierarchy in hierarchies() {
            let parent = hierarchy.join(PARENT);
            let home = group.as_ref().map_or(parent.clone(), |group| parent.join(group));
            let folder = home.join(&self.name);
            // Until it has a member, a sandbox's group can be deleted by the end of any container.
            let attempt = || [&parent, &home, &folder].into_iter().try_for_each(|step| make(step));
            (1..TRIES)
                .fold(attempt(), |result, _| result.or_else(|_| attempt()))
                .cannot_at("create the cgroup", &folder)?;
            if self.unified {
                [&hierarchy, &parent, &home].into_iter().for_each(|above| delegate(above));
            }
        }
        let of_group = limits::of_group(&limits.group, self.unified);
        apply(&of_group, |setting| self.folder(setting.controller()).with_file_name(setting.file))?;
        let own = limits::of_container(limits, self.unified);
        apply(&own, |setting| self.folder(setting.controller()).join(setting.file))
    }

    fn filter_devices(&self) -> Result<(), Error> {
        let folder = self.folder("devices");
        let result = if self.unified { devices::attach_program(&folder) } else { devices::write_rules(&folder) };
        result.map_err(|cause| {
            let option = if self.unified { "CONFIG_CGROUP_BPF" } else { "CONFIG_CGROUP_DEVICE" };
            let folder = folder.display();
            Error::System(format!("cannot restrict the devices of {folder}: {cause}; use a kernel with {option}"))
        })
    }
}

fn apply(settings: &[Setting], path_of: impl Fn(&Setting) -> PathBuf) -> Result<(), Error> {
    for setting in settings {
        let path = path_of(setting);
        match (write(&path, &setting.value), setting.needed_for) {
            (Ok(()), _) | (_, None) => {}
            (Err(error), Some(limit)) if error.kind() == ErrorKind::NotFound => {
                let controller = setting.controller();
                return Err(Error::System(format!(
                    "a {limit} needs the {controller} cgroup controller, which this machine does not offer; \
                     enable it (boot with cgroup_enable={controller}), or remove the limit"
                )));
            }
            (result, Some(limit)) => result.cannot_at(&format!("set the {limit} in"), &path)?,
        }
    }
    Ok(())
}

/// Offers the children of a version 2 cgroup the controllers that limits use, as far as it has them.
fn delegate(folder: &Path) {
    let path = folder.join("cgroup.subtree_control");
    let enabled = fs::read_to_string(&path).unwrap_or_default();
    for controller in ["memory", "cpu", "pids"] {
        if enabled.split_whitespace().any(|name| name == controller) {
            continue;
        }
        let is_busy = || write(&path, &format!("+{controller}")).is_err_and(|e| e.kind() == ErrorKind::ResourceBusy);
        for _ in 0..TRIES {
            if !is_busy() || evacuate(folder).is_err() {
                break;
            }
        }
    }
}

/// Only the machine's root cgroup may both hold processes and pass controllers on. When coracle itself runs in a
/// container, what looks like the root is an ordinary cgroup with that container's processes, so they go one level down.
fn evacuate(folder: &Path) -> io::Result<()> {
    let refuge = folder.join(EVACUATED);
    make(&refuge)?;
    for pid in members(folder) {
        // It may have ended.
        let _ = write(&refuge.join("cgroup.procs"), &pid.to_string());
    }
    Ok(())
}
