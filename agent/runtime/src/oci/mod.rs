//! OCI containers, through libcontainer.
//!
//! The work is done by a launcher, a short-lived fork of the monitor. The memory that it touches goes away with it,
//! and so does its mount namespace, the only one besides the container's in which the root is ever mounted.

mod capabilities;
mod config;
mod devices;
mod last_step;
mod mounts;
mod pid_namespace;
mod root;
pub mod sandbox;
mod seccomp;
mod users;

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::fd::{AsFd, AsRawFd},
    path::Path,
};

use libcontainer::{container::builder::ContainerBuilder, error::LibcontainerError, syscall::syscall::SyscallType};
use nix::{
    poll::{PollFd, PollFlags, poll},
    unistd::{self, Pid},
};

use self::last_step::{Identity, LastStep};
use crate::{
    ContainerSpec, Error, binary,
    child::{self, Complaints},
    context::Context,
    layout::{Layout, make_private_folder, remove_tree, write_json},
    plan::{Enclosure, Isolation, Plan},
    stdio::Stdio,
};

/// libcontainer's name for the container, and so for the folder of its state.
const STATE: &str = "state";
const IDENTITY: &str = "identity.json";
const LAUNCH_TIMEOUT_MILLIS: u16 = 60_000;

pub fn plan(spec: &ContainerSpec, sandboxes: &Path) -> Result<Plan, Error> {
    let Some(image) = &spec.image else {
        return Err(Error::Config(format!(
            "container {} has no image; give it one, or run it as a host process",
            spec.id
        )));
    };
    mounts::check(&spec.mounts)?;
    let enclosure = Enclosure {
        layers: image.layers.clone(),
        image_user: image.config.user.clone(),
        mounts: spec.mounts.clone(),
        shared: sandbox::find(sandboxes, &spec.sandbox)
            .ok_or_else(|| Error::Config(format!("sandbox {} does not exist; make it first", spec.sandbox)))?
            .with_processes()?,
    };
    if spec.security.unmasked && enclosure.shared.users().is_none() {
        return Err(Error::Config("procMount: Unmasked would open the machine to it; set hostUsers: false".to_owned()));
    }
    if enclosure.shared.users().is_some() && mounts::root_propagation(&spec.mounts).is_some() {
        return Err(Error::Config(
            "with hostUsers: false no mount can reach the node; remove Bidirectional".to_owned(),
        ));
    }
    Plan::new(spec, Isolation::Oci(enclosure))
}

/// Creates the container. Its first process becomes a child of this one.
pub fn launch(layout: &Layout, plan: &Plan, enclosure: &Enclosure, stdio: Stdio) -> Result<Pid, Error> {
    in_launcher(plan, &stdio, |complaints| {
        let bundle = layout.bundle();
        let users = enclosure.shared.users();
        mounts::enter_namespace(layout, &enclosure.mounts, users.as_ref())?;
        let root = root::mount(layout, &enclosure.layers, users.as_ref(), plan.security.file_label()?)?;
        let accounts = root::prepare(&root, &plan.program.working_dir)?;
        let identity = Identity::choose(plan, accounts.resolve(&enclosure.image_user, &plan.security)?, users)?;
        write_json(&bundle.join(IDENTITY), &identity)?;
        write_json(
            &bundle.join("config.json"),
            &config::container(layout, plan, enclosure, &identity, &root, mounts::given(layout, &enclosure.mounts)?)?,
        )?;

        let builder = builder(&bundle, plan, &identity, &stdio, complaints)?;
        let mut container = builder.as_init(&bundle).with_systemd(false).as_sibling(true).build().map_err(failed)?;
        let pid = container.pid().ok_or_else(|| Error::System("the container has no process".to_owned()))?;
        if let Some(users) = &identity.users {
            users.hand_over(&root::upper(layout), &root).cannot("give the container's root to its user")?;
        }
        mounts::attach_late(layout, &enclosure.mounts, identity.users.as_ref(), pid.as_raw())?;
        container.start().map_err(failed)?;
        Ok(pid.as_raw())
    })
}

/// Starts the plan's program in the running container, as a child of this process.
pub fn launch_beside(layout: &Layout, plan: &Plan, stdio: Stdio) -> Result<Pid, Error> {
    // libcontainer leaves a socket in the state folder for each command, so each gets a copy to throw away.
    let (bundle, folder) = (layout.bundle(), layout.bundle().join(format!("command-{}", unistd::getpid())));
    let launched = in_launcher(plan, &stdio, |complaints| {
        let path = bundle.join(IDENTITY);
        let identity = serde_json::from_slice(&fs::read(&path).cannot_at("read", &path)?).cannot_at("decode", &path)?;
        make_private_folder(&folder.join(STATE))?;
        let state = Path::new(STATE).join("state.json");
        fs::copy(bundle.join(&state), folder.join(&state)).cannot_at("copy the state in", &bundle)?;
        // Without a whole process description, the command would run as root with every capability.
        write_json(&folder.join("process.json"), &config::process(plan, &identity))?;

        let tenant = builder(&folder, plan, &identity, &stdio, complaints)?.as_tenant();
        let tenant = tenant.with_process(Some(folder.join("process.json"))).with_detach(true).as_sibling(true);
        Ok(tenant.build().map_err(failed)?.as_raw())
    });
    let _ = remove_tree(&folder);
    launched
}

fn in_launcher(plan: &Plan, stdio: &Stdio, work: impl FnOnce(Complaints) -> Result<i32, Error>) -> Result<Pid, Error> {
    binary::check_protected()?;
    let (outcome, mut into_outcome) = child::pipe()?;
    let parent = unistd::getpid();
    child::fork(&[stdio.fds(), vec![into_outcome.as_raw_fd()]].concat(), || {
        child::die_with(parent);
        child::adjust_oom_score(plan.limits.oom_score_adjustment);
        let result = Complaints::new().and_then(|(heard, complaints)| {
            let pid = work(complaints)?;
            Complaints::hear(heard).map(|()| pid)
        });
        let _ = writeln!(into_outcome, "{}", serde_json::to_string(&result).unwrap_or_default());
    })?;
    drop(into_outcome);

    // A half-made container holds the pipe open, so its end may never come: read a line, and not for ever.
    let mut line = String::new();
    if poll(&mut [PollFd::new(outcome.as_fd(), PollFlags::POLLIN)], LAUNCH_TIMEOUT_MILLIS) == Ok(1) {
        BufReader::new(outcome).read_line(&mut line).cannot("hear from the launcher")?;
    }
    let silent = |_| Error::System("the container's launcher was killed or hung; check the kernel's log".to_owned());
    serde_json::from_str::<Result<i32, Error>>(&line).map_err(silent)?.map(Pid::from_raw)
}

fn builder(
    folder: &Path,
    plan: &Plan,
    identity: &Identity,
    stdio: &Stdio,
    complaints: Complaints,
) -> Result<ContainerBuilder, Error> {
    stdio.give_to(&identity.user)?;
    let builder = ContainerBuilder::new(STATE.to_owned(), SyscallType::Linux).with_root_path(folder).map_err(failed)?;
    Ok(builder.with_executor(LastStep::new(plan, identity, stdio, complaints)?))
}

/// Adds the causes that libcontainer's own message leaves out.
fn failed(error: LibcontainerError) -> Error {
    let mut message = format!("cannot set up the container: {error}");
    for cause in std::iter::successors(std::error::Error::source(&error), |cause| cause.source()) {
        if !message.contains(&cause.to_string()) {
            message = format!("{message}: {cause}");
        }
    }
    Error::System(message)
}
