//! What a monitor is asked to run, checked as far as it can be without touching the machine.
//!
//! A monitor is of the build that wrote its plan, so the form has no version. But the image store of any later build
//! reads `isolation.Oci.layers` in `bundle/plan.json`, to keep the layers of running containers: that much must stay.

use std::{fs, path::PathBuf, str::FromStr};

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::{
    ContainerSpec, Error, Limits, Mount, Security,
    context::Context,
    layout::{Layout, write_json},
    oci::sandbox::Shared,
    user::User,
};

pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const FILE: &str = "plan.json";
const SMALLEST_MEMORY_LIMIT: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub sandbox: String,
    pub program: Program,
    pub limits: Limits,
    pub security: Security,
    pub console: crate::Console,
    pub stop_signal: i32,
    pub isolation: Isolation,
}

#[derive(Serialize, Deserialize)]
pub enum Isolation {
    /// None keeps coracle's own user and groups.
    Host(Option<User>),
    Oci(Enclosure),
}

#[derive(Serialize, Deserialize)]
pub struct Enclosure {
    pub layers: Vec<PathBuf>,
    pub image_user: String,
    pub mounts: Vec<Mount>,
    pub shared: Shared,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub argv: Vec<String>,
    /// No name occurs twice.
    pub env: Vec<(String, String)>,
    pub working_dir: String,
}

impl Plan {
    pub fn new(spec: &ContainerSpec, isolation: Isolation) -> Result<Self, Error> {
        let image = spec.image.as_ref().map(|image| &image.config);
        let folders = [spec.working_dir.as_deref(), image.map(|image| image.working_dir.as_str())];
        let working_dir = folders.into_iter().flatten().find(|folder| !folder.is_empty()).unwrap_or("/");
        if !working_dir.starts_with('/') || working_dir.contains('\0') {
            return Err(Error::Config(format!("the working directory {working_dir:?} must be an absolute path")));
        }
        check_argv(&spec.argv)?;
        if let Some(bytes @ 1..SMALLEST_MEMORY_LIMIT) = spec.limits.memory_limit_bytes {
            return Err(Error::Config(format!(
                "no program can start within a memory limit of {bytes} bytes; give at least 1Mi (\"m\" means thousandths)"
            )));
        }
        let mut program = Program { argv: spec.argv.clone(), env: Vec::new(), working_dir: working_dir.to_owned() };
        for (name, value) in &spec.env {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(Error::Config(format!(
                    "the environment variable {name:?} needs a name without '=', and must not hold a NUL byte"
                )));
            }
            program.set(name, value);
        }
        if spec.console.tty {
            program.name_terminal();
        }
        let stop_signal = match image.and_then(|image| image.stop_signal.as_deref()).filter(|name| !name.is_empty()) {
            Some(name) => signal_number(name)
                .ok_or_else(|| Error::Config(format!("the image's stop signal {name:?} is not a signal")))?,
            None => libc::SIGTERM,
        };
        let (limits, security) = (spec.limits.clone(), spec.security.clone());
        Ok(Self {
            sandbox: spec.sandbox.clone(),
            program,
            limits,
            security,
            console: spec.console,
            stop_signal,
            isolation,
        })
    }

    pub fn write(&self, layout: &Layout) -> Result<(), Error> {
        write_json(&layout.bundle().join(FILE), self)
    }

    pub fn read(layout: &Layout) -> Result<Self, Error> {
        let path = layout.bundle().join(FILE);
        serde_json::from_slice(&fs::read(&path).cannot_at("read", &path)?).cannot_at("decode", &path)
    }
}

impl Program {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.env.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn set(&mut self, name: &str, value: &str) {
        match self.env.iter_mut().find(|(known, _)| known == name) {
            Some((_, old)) => value.clone_into(old),
            None => self.env.push((name.to_owned(), value.to_owned())),
        }
    }

    pub fn name_terminal(&mut self) {
        if self.get("TERM").is_none() {
            self.set("TERM", "xterm");
        }
    }

    pub fn fill_defaults(&mut self, path: &str, home: &str) {
        if self.get("PATH").is_none() {
            self.set("PATH", path);
        }
        if self.get("HOME").is_none_or(str::is_empty) {
            self.set("HOME", home);
        }
    }
}

pub fn check_argv(argv: &[String]) -> Result<(), Error> {
    if argv.first().is_none_or(String::is_empty) {
        return Err(Error::Config("no command specified".to_owned()));
    }
    if argv.iter().any(|argument| argument.contains('\0')) {
        return Err(Error::Config("the command and its arguments must not hold a NUL byte".to_owned()));
    }
    Ok(())
}

fn signal_number(name: &str) -> Option<i32> {
    // Images count real-time signals as glibc does.
    const REAL_TIME: (i32, i32) = (34, 64);
    let name = name.to_ascii_uppercase();
    let name = name.strip_prefix("SIG").unwrap_or(&name);
    let from =
        |base: i32, offset: &str| if offset.is_empty() { Some(base) } else { base.checked_add(offset.parse().ok()?) };
    let number = if let Some(offset) = name.strip_prefix("RTMIN") {
        from(REAL_TIME.0, offset)?
    } else if let Some(offset) = name.strip_prefix("RTMAX") {
        from(REAL_TIME.1, offset)?
    } else {
        name.parse().ok().or_else(|| Some(Signal::from_str(&format!("SIG{name}")).ok()? as i32))?
    };
    (1..=REAL_TIME.1).contains(&number).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stop_signals_are_read_in_every_spelling() {
        for (name, number) in [
            ("SIGQUIT", Some(3)),
            ("quit", Some(3)),
            ("9", Some(9)),
            ("SIGRTMIN+3", Some(37)),
            ("RTMAX-1", Some(63)),
            ("RTMAX+1", None),
            ("RTMIN+2147483647", None),
            ("0", None),
            ("-1", None),
            ("SIGNAL", None),
        ] {
            assert_eq!(signal_number(name), number, "{name}");
        }
    }
}
