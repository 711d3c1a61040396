//! Finding and killing processes without ever hitting one that merely inherited a number.

use std::{
    fs,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use nix::{
    errno::Errno,
    sys::{
        signal::{self, SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::{self, Pid},
};

use crate::{Error, context::Context};

pub struct Stat {
    pub pid: i32,
    pub parent: i32,
    pub session: i32,
    /// In clock ticks since boot. With the number, it names one process of this boot.
    pub started: u64,
    pub ended: bool,
}

impl Stat {
    /// Names the process for good, as `1 BOOT_ID PID START_TICKS`, where 1 is the version. Files hold this text.
    pub fn identity(&self) -> String {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        format!("1 {} {} {}", boot.trim(), self.pid, self.started)
    }
}

/// The process that has this [`Stat::identity`], until it has ended and been collected.
pub fn identified_by(identity: &str) -> Option<Stat> {
    stat(identity.split(' ').nth(2)?.parse().ok()?).filter(|process| process.identity() == identity)
}

pub fn stat(pid: i32) -> Option<Stat> {
    let text = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before these fields may hold anything, parentheses too.
    let fields = str::from_utf8(text.rsplit(|byte| *byte == b')').next()?).ok()?;
    let field = |index| fields.split_whitespace().nth(index);
    Some(Stat {
        pid,
        ended: matches!(field(0)?, "Z" | "X") && field(17)? == "1",
        parent: field(1)?.parse().ok()?,
        session: field(3)?.parse().ok()?,
        started: field(19)?.parse().ok()?,
    })
}

pub fn all() -> impl Iterator<Item = Stat> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| stat(entry.file_name().to_str()?.parse().ok()?))
}

/// Kills a process that is not our child. `still_ours` is asked once a descriptor has pinned its identity.
pub fn kill_if(pid: i32, still_ours: impl FnOnce() -> bool) -> bool {
    // SAFETY: the call takes no pointers.
    match Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) }) {
        Ok(fd) => {
            // SAFETY: the descriptor is new, and nothing else owns it.
            let process = unsafe { OwnedFd::from_raw_fd(fd as i32) };
            let (fd, no_info) = (process.as_raw_fd(), std::ptr::null::<u8>());
            // SAFETY: the only pointer is allowed to be null.
            still_ours() && unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, libc::SIGKILL, no_info, 0) } == 0
        }
        Err(Errno::ENOSYS) => pid > 0 && still_ours() && signal::kill(Pid::from_raw(pid), Signal::SIGKILL).is_ok(),
        Err(_) => false,
    }
}

/// Makes this process the heir of its descendants' orphans. The descriptor is readable when a child has ended.
pub fn adopt_descendants() -> Result<SignalFd, Error> {
    nix::sys::prctl::set_child_subreaper(true).cannot("become a subreaper")?;
    let signals = SigSet::from(Signal::SIGCHLD);
    signals.thread_block().cannot("block SIGCHLD")?;
    SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).cannot("watch child processes")
}

/// Collects the children that have ended, each with its exit code or 128 plus its signal.
pub fn reap() -> impl Iterator<Item = (Pid, i32)> {
    std::iter::from_fn(|| wait(libc::WNOHANG).ok().flatten())
}

fn wait(options: i32) -> Result<Option<(Pid, i32)>, Errno> {
    let mut status = 0;
    // SAFETY: `status` outlives the call. The wrapper in nix cannot report real-time signals.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &raw mut status, options | libc::__WALL) })?;
    let code = if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) };
    Ok((pid > 0).then(|| (Pid::from_raw(pid), code)))
}

/// Kills and collects every descendant, a generation at a time. A child keeps its number until we collect it.
pub fn kill_descendants() {
    let me = unistd::getpid().as_raw();
    loop {
        reap().for_each(drop);
        if wait(libc::WNOHANG) == Err(Errno::ECHILD) {
            return;
        }
        let mut dying = false;
        for child in all().filter(|process| process.parent == me) {
            let _ = signal::killpg(Pid::from_raw(child.pid), Signal::SIGKILL);
            dying |= signal::kill(Pid::from_raw(child.pid), Signal::SIGKILL).is_ok();
        }
        // What is left has changed to a user whom we may not signal.
        if !dying {
            return;
        }
        let _ = wait(0);
    }
}
