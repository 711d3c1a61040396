//! Forking, and the steps between a fork and a workload's first instruction.
//!
//! Only the spawner and its descendants come here, and they all have a single thread.

use std::{
    ffi::CString,
    fs::{self, File},
    io::Read,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    panic::{AssertUnwindSafe, catch_unwind},
};

use nix::{
    errno::Errno,
    fcntl::OFlag,
    sys::{
        prctl,
        signal::{SigSet, Signal},
    },
    unistd::{self, ForkResult, Pid},
};

use crate::{Error, context::Context, plan::Program};

/// Runs `work` in a new process that has only the standard descriptors and those in `keep`.
///
/// `work` must not use or drop any other descriptor.
pub fn fork(keep: &[RawFd], work: impl FnOnce()) -> Result<Pid, Error> {
    // SAFETY: this process has one thread, so the child inherits no lock that is held.
    match unsafe { unistd::fork() }.cannot("create a process")? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            let closed = close_all_but(keep).is_ok();
            exit(i32::from(!closed || catch_unwind(AssertUnwindSafe(work)).is_err()))
        }
    }
}

/// Ends the process without running the destructors of what it inherited.
pub fn exit(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

pub fn close_all_but(keep: &[RawFd]) -> std::io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| *fd > 2 && !keep.contains(fd)) {
        // SAFETY: the callers never return to the owners of these descriptors.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

pub fn die_with(parent: Pid) {
    if prctl::set_pdeathsig(Signal::SIGKILL).is_err() || unistd::getppid() != parent {
        exit(1);
    }
}

/// Ignored and blocked signals survive both fork and exec.
pub fn reset_signals() {
    // The kernel's `sigaction`, all zero, means the default action on every architecture. The C library's wrapper
    // would skip the signals that it reserves, which it leaves ignored in the processes that it spawns.
    let default = [0_u64; 4];
    for signal in 1..=64 {
        // SAFETY: `default` is as large as the kernel's structure, and no handler is installed.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), std::ptr::null::<u8>(), 8_usize) };
    }
    let _ = SigSet::empty().thread_set_mask();
}

pub fn ignore_signals(signals: &[i32]) {
    for signal in signals {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(*signal, libc::SIG_IGN) };
    }
}

/// Going below the inherited score takes `CAP_SYS_RESOURCE`. Without it the score stays.
pub fn adjust_oom_score(score: i32) {
    let _ = fs::write("/proc/self/oom_score_adj", score.clamp(-1000, 1000).to_string());
}

/// The reading and the writing end.
pub fn pipe() -> Result<(File, File), Error> {
    let (read, write) = unistd::pipe2(OFlag::O_CLOEXEC).cannot("create a pipe")?;
    Ok((read.into(), write.into()))
}

/// The end of a pipe on which a child says why it could not become the workload. A successful exec closes it.
pub struct Complaints(OwnedFd);

impl Complaints {
    pub fn new() -> Result<(File, Self), Error> {
        pipe().map(|(read, write)| (read, Self(write.into())))
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub fn give_up(&self, error: &Error) -> ! {
        // With no call but `write`, since a filter may be in place already.
        let text = serde_json::to_vec(error).unwrap_or_default();
        let mut rest = text.as_slice();
        while let Ok(written @ 1..) = unistd::write(&self.0, rest) {
            rest = &rest[written..];
        }
        exit(127)
    }

    /// Waits until every copy of the writing end is closed.
    pub fn hear(mut pipe: File) -> Result<(), Error> {
        let mut text = Vec::new();
        pipe.read_to_end(&mut text).cannot("hear from the new process")?;
        if text.is_empty() { Ok(()) } else { Err(serde_json::from_slice(&text).cannot("understand the new process")?) }
    }
}

/// Becomes the program, or returns why not. Unlike `execvp`, it never hands a file of unknown format to a shell.
/// After `last` it makes no call but `execve`.
pub fn execute(program: &Program, last: impl FnOnce() -> Result<(), Error>) -> Error {
    let folder = &program.working_dir;
    // Asking for the folder back fails if it lies outside the root, as one reached through /proc/self/fd can.
    if let Err(cause) = std::env::set_current_dir(folder).and_then(|()| std::env::current_dir()) {
        return Error::Start(format!("cannot enter the working directory {folder:?}: {cause}"));
    }
    // Plans hold no NUL bytes.
    let text = |text: String| CString::new(text).unwrap_or_default();
    let argv: Vec<_> = program.argv.iter().cloned().map(text).collect();
    let env: Vec<_> = program.env.iter().map(|(name, value)| text(format!("{name}={value}"))).collect();
    let name = program.argv.first().map_or("", String::as_str);
    let is_path = name.contains('/');
    let within = |folder: &str| text(format!("{}/{name}", if folder.is_empty() { "." } else { folder }));
    let paths = match is_path {
        true => vec![text(name.to_owned())],
        false => program.get("PATH").unwrap_or_default().split(':').map(within).collect(),
    };
    let pointers = |list: &[CString]| list.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect::<Vec<_>>();
    let (argv, env) = (pointers(&argv), pointers(&env));
    if let Err(error) = last() {
        return error;
    }

    let mut cause = None;
    for path in &paths {
        // SAFETY: both lists end with a null pointer, and the strings that they point to are still there.
        unsafe { libc::execve(path.as_ptr(), argv.as_ptr(), env.as_ptr()) };
        match Errno::last() {
            Errno::ENOENT | Errno::ENOTDIR if !is_path => {}
            Errno::EACCES => cause = Some(Errno::EACCES),
            other => {
                cause = Some(other);
                break;
            }
        }
    }
    let cause = cause.map_or("executable file not found in $PATH".to_owned(), |cause| cause.desc().to_lowercase());
    Error::Start(format!("exec: {name:?}: {cause}"))
}
