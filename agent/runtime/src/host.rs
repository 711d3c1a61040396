//! Host processes: programs of the machine, each in a session of its own and, with root, in a cgroup.
//!
//! A living monitor finds the descendants as their subreaper. If it is killed, the cgroup says who they were. Without
//! a cgroup they are known by the main process's session, or by a variable that they inherit.

use std::{convert::Infallible, env, fs, path::PathBuf, thread, time::Duration};

use nix::{
    sys::prctl,
    unistd::{self, Gid, Pid, Uid},
};

use crate::{
    ContainerSpec, Error, Profile, Sandbox, SandboxSpec, SelinuxLabel,
    child::{self, Complaints},
    context::Context,
    layout::Layout,
    plan::{DEFAULT_PATH, Isolation, Plan},
    processes,
    stdio::Stdio,
    user::{Accounts, User},
};

const MARK: &str = "CORACLE_HOST_PROCESS";

/// Host processes share everything with the machine, so there is nothing to make.
pub fn sandbox(spec: &SandboxSpec) -> Result<Sandbox, Error> {
    match spec.sysctls.first() {
        Some((name, _)) => Err(Error::Config(format!(
            "a host process cannot have sysctls; set {name:?} on the machine, or run the program in a container"
        ))),
        None => Ok(Sandbox::default()),
    }
}

pub fn plan(spec: &ContainerSpec) -> Result<Plan, Error> {
    let (uid, gid, security) = (unistd::geteuid(), unistd::getegid(), &spec.security);
    let refuse = |what: &str, remedy: &str| Err(Error::Config(format!("a host process cannot have {what}; {remedy}")));
    let in_container = "remove it, or run the program in a container";
    if let Some(mount) = spec.mounts.first() {
        return refuse(&format!("a mount at {:?}", mount.target), in_container);
    }
    for (asked, what) in [
        (!security.add_capabilities.is_empty(), "capabilities.add"),
        (!security.drop_capabilities.is_empty(), "capabilities.drop"),
        (security.seccomp != Profile::Unconfined, "a seccompProfile"),
        (security.apparmor.as_ref().is_some_and(|profile| *profile != Profile::Unconfined), "an appArmorProfile"),
        (security.selinux.as_ref().is_some_and(|label| *label != SelinuxLabel::default()), "seLinuxOptions"),
        (security.read_only_root, "readOnlyRootFilesystem"),
    ] {
        if asked {
            return refuse(what, in_container);
        }
    }
    if !uid.is_root() {
        let mut held = unistd::getgroups().cannot("read coracle's groups")?;
        held.push(gid);
        for (asked, what) in [
            (security.user.is_some_and(|user| user != uid.as_raw()), "a runAsUser other than coracle's"),
            (security.group.is_some_and(|group| group != gid.as_raw()), "a runAsGroup other than coracle's"),
            (security.supplementary_groups.iter().any(|id| !held.contains(&Gid::from_raw(*id))), "supplementalGroups"),
            (spec.limits.memory_limit_bytes.is_some(), "a memory limit"),
            (spec.limits.cpu_limit_millis.is_some(), "a CPU limit"),
        ] {
            if asked {
                return refuse(what, "remove it, or run coracle as root");
            }
        }
    }

    let user = Accounts::load().resolve(&uid.to_string(), security)?;
    let home = env::var("HOME").ok().filter(|_| !uid.is_root()).unwrap_or_else(|| user.home.clone());
    let mut plan = Plan::new(spec, Isolation::Host(uid.is_root().then_some(user)))?;
    plan.program.fill_defaults(env::var("PATH").as_deref().unwrap_or(DEFAULT_PATH), &home);
    Ok(plan)
}

/// Starts the plan's program as a child of this process.
pub fn launch(layout: &Layout, plan: &Plan, user: Option<&User>, stdio: Stdio) -> Result<Pid, Error> {
    let (heard, complaints) = Complaints::new()?;
    let pid = child::fork(&[stdio.fds(), vec![complaints.fd()]].concat(), || {
        let Err(error) = become_program(layout, plan, user, &stdio);
        complaints.give_up(&error)
    })?;
    drop(complaints);
    Complaints::hear(heard).map(|()| pid)
}

fn become_program(layout: &Layout, plan: &Plan, user: Option<&User>, stdio: &Stdio) -> Result<Infallible, Error> {
    let mut program = plan.program.clone();
    unistd::setsid().cannot("start a session")?;
    child::reset_signals();
    child::adjust_oom_score(plan.limits.oom_score_adjustment);
    let cgroup = layout.cgroup();
    if cgroup.exists() {
        cgroup.join()?;
    } else {
        program.set(MARK, &layout.run.to_string_lossy());
        note_session(layout)?;
    }
    if let Some(user) = user {
        stdio.give_to(user)?;
        let groups: Vec<_> = user.groups.iter().copied().map(Gid::from_raw).collect();
        match unistd::setgroups(&groups) {
            // Root of a user namespace may be unable to change its groups, and was asked for none.
            Err(_) if user.uid == 0 && plan.security.supplementary_groups.is_empty() => {}
            result => result.cannot("set the supplementary groups")?,
        }
        unistd::setgid(Gid::from_raw(user.gid)).cannot("change the group")?;
        unistd::setuid(Uid::from_raw(user.uid)).cannot("change the user")?;
    }
    stdio.install()?;
    if plan.security.no_new_privileges {
        prctl::set_no_new_privs().cannot("forbid new privileges")?;
    }
    Err(child::execute(&program, || Ok(())))
}

/// The file holds the main process's [`processes::Stat::identity`].
fn session_file(layout: &Layout) -> PathBuf {
    layout.bundle().join("session")
}

/// The first process to come here is the main one.
fn note_session(layout: &Layout) -> Result<(), Error> {
    let path = session_file(layout);
    match processes::stat(unistd::getpid().as_raw()) {
        Some(me) if !path.exists() => fs::write(&path, me.identity()).cannot_at("write", &path),
        _ => Ok(()),
    }
}

/// Kills what a dead monitor left running outside any cgroup.
pub fn kill_strays(layout: &Layout) {
    let Ok(noted) = fs::read_to_string(session_file(layout)) else { return };
    let mut session = processes::identified_by(&noted).map(|leader| leader.pid);
    let mark = format!("{MARK}={}", layout.run.to_string_lossy());
    let is_marked = |pid: i32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| variable == mark.as_bytes())
    };

    for _ in 0..500 {
        let living = processes::all().filter(|process| !process.ended);
        let strays: Vec<_> =
            living.filter(|process| Some(process.session) == session || is_marked(process.pid)).collect();
        // A session's number is free again once its last member is gone.
        session = session.filter(|session| strays.iter().any(|stray| stray.session == *session));
        let mut dying = false;
        for stray in strays {
            let is_same = || processes::stat(stray.pid).is_some_and(|now| now.started == stray.started);
            dying |= processes::kill_if(stray.pid, is_same);
        }
        if !dying {
            return;
        }
        thread::sleep(Duration::from_millis(5));
    }
}
