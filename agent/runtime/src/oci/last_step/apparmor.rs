//! Which AppArmor profile a container enters, and the loading of the default one.

use std::{
    env, fs,
    io::{self, ErrorKind, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use super::labels::{open_attribute, tell};
use crate::{Error, Profile, Security, child, context::Context, kernel::has_apparmor};

const DEFAULT: &str = "coracle-default";
const RULES: &str = include_str!("default.apparmor");
/// Without this line, a parser of version 3 or later may leave newer kinds of rule unenforced. Older ones lack the file.
const ABI: (&str, &str) = ("/etc/apparmor.d/abi/3.0", "abi <abi/3.0>,\n");
const PARSER: &str = "apparmor_parser";
/// Well within the time that a launcher has.
const PARSER_SECONDS: u32 = 30;

/// None leaves the container unconfined.
pub fn choose(security: &Security) -> Result<Option<String>, Error> {
    let name = match &security.apparmor {
        Some(Profile::Unconfined) => return Ok(None),
        None | Some(Profile::Default) if security.privileged => return Ok(None),
        None if !has_apparmor() || (probe(DEFAULT).is_err() && find_parser().is_none()) => return Ok(None),
        None | Some(Profile::Default) => DEFAULT,
        Some(Profile::Local(name)) => name,
    };
    if !has_apparmor() {
        return Err(Error::System(format!(
            "cannot enforce the AppArmor profile {name:?}: AppArmor is not enabled on this machine; enable it, or \
             remove the appArmorProfile"
        )));
    }
    if name == DEFAULT {
        ensure_default()?;
    }
    probe(name).map_err(|cause| refused(name, &cause))?;
    Ok(Some(name.to_owned()))
}

pub fn request(name: &str) -> Result<(), Error> {
    command("exec", &format!("exec {name}")).map_err(|cause| refused(name, &cause))
}

/// Asks whether this process could enter the profile, which is quicker than reading the list of all.
fn probe(name: &str) -> io::Result<()> {
    // The kernel would take these for no profile, or for another one.
    if name == "unconfined" || name.starts_with(['&', ':']) || name.contains('\0') {
        return Err(ErrorKind::NotFound.into());
    }
    command("current", &format!("permprofile {name}"))
}

/// AppArmor has had a folder of its own in `attr` since Linux 5.8, and the runtime needs a later one anyway.
fn command(attribute: &str, text: &str) -> io::Result<()> {
    let file = open_attribute(&format!("apparmor/{attribute}"));
    tell(file.map_err(|cause| io::Error::other(format!("/proc is missing or covered ({})", cause.desc())))?, text)
}

fn refused(name: &str, cause: &io::Error) -> Error {
    Error::System(match cause.kind() {
        ErrorKind::NotFound => format!("apparmor profile not found {name:?}; load it on this node with {PARSER}"),
        _ => format!("cannot enter the AppArmor profile {name:?}: {cause}"),
    })
}

/// Launchers may race here, as replacing a profile by its equal changes nothing.
fn ensure_default() -> Result<(), Error> {
    match probe(DEFAULT) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => load_default().and_then(|()| {
            // Loading a profile does not give a confined coracle the right to enter it.
            probe(DEFAULT).map_err(|cause| refused(DEFAULT, &cause))
        }),
        other => other.map_err(|cause| refused(DEFAULT, &cause)),
    }
}

fn load_default() -> Result<(), Error> {
    let failed = |why: &str| Error::System(format!("cannot load the AppArmor profile {DEFAULT:?}: {why}"));
    let parser = find_parser().ok_or_else(|| failed("apparmor_parser is missing; install it"))?;
    let abi = if Path::new(ABI.0).exists() { ABI.1 } else { "" };
    let own = fs::read_to_string("/proc/self/attr/apparmor/current").cannot("read coracle's own AppArmor label")?;
    let own = own.rsplit_once(" (").map_or(own.trim_end(), |(label, _mode)| label);
    let (rules, mut into_rules) = child::pipe()?;
    write!(into_rules, "{abi}@{{runtime}}={own:?}\n{RULES}").cannot("pass on the default AppArmor profile")?;
    drop(into_rules);

    let mut command = Command::new(&parser);
    command.args(["--replace", "--skip-cache"]).stdin(rules);
    // SAFETY: this process has one thread, and `alarm` has no preconditions.
    unsafe {
        command.pre_exec(|| {
            child::reset_signals();
            libc::alarm(PARSER_SECONDS);
            Ok(())
        })
    };
    let output = command.output().cannot_at("run", &parser)?;
    if output.status.success() {
        return Ok(());
    }
    let said: String = String::from_utf8_lossy(&output.stderr).trim().chars().take(500).collect();
    Err(failed(&format!("{PARSER} ended with {} and said {said:?}", output.status)))
}

fn find_parser() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = ["/sbin", "/usr/sbin"].into_iter().map(PathBuf::from).chain(env::split_paths(&path));
    folders.map(|folder| folder.join(PARSER)).find(|file| file.is_absolute() && file.is_file())
}
