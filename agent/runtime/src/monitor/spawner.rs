//! The spawner: a second execution of coracle's binary, with one thread, from which every monitor is forked.
//!
//! libcontainer cannot be used from a process with threads, and forks of one small process share its relocated pages.
//! Each message on the spawner's standard input is a container's layout with two sockets: the monitor's own, and
//! one for the outcome of the start. The spawner ends when that input closes, and the monitors go on.

use std::{
    env,
    fs::File,
    io::{self, IoSlice, IoSliceMut},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::{
            net::{UnixListener, UnixStream},
            process::CommandExt,
        },
    },
    process::{Command, Stdio},
    thread,
};

use nix::{
    errno::Errno,
    sys::{
        prctl,
        socket::{self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType},
        stat::{Mode, umask},
    },
    unistd,
};
use parking_lot::Mutex;

use crate::{Error, binary, cgroup, child, context::Context, layout::Layout};

const ARGUMENT: &str = "internal-monitor";
/// A monitor frees next to nothing by dying, and takes its container with it.
const OOM_SCORE: i32 = -998;

/// Call this first in `main`, before any thread exists. It returns unless this process is one of the runtime's helpers.
pub fn run_helper_if_asked() {
    if env::args_os().nth(1).is_some_and(|argument| argument == ARGUMENT) {
        child::exit(i32::from(serve().is_err()));
    }
}

#[derive(Default)]
pub struct Spawner {
    socket: Mutex<Option<OwnedFd>>,
}

impl Spawner {
    /// Asks for a monitor, and returns the socket on which it will report the start. It may block.
    pub fn spawn_monitor(&self, layout: &Layout, listener: UnixListener) -> Result<UnixStream, Error> {
        let message = serde_json::to_vec(layout).cannot_at("encode", &layout.data)?;
        let (ours, theirs) = UnixStream::pair().cannot("create a socket")?;
        let send = |socket: &OwnedFd| loop {
            let sockets = [listener.as_raw_fd(), theirs.as_raw_fd()];
            let (text, rights) = ([IoSlice::new(&message)], [ControlMessage::ScmRights(&sockets)]);
            match socket::sendmsg::<()>(socket.as_raw_fd(), &text, &rights, MsgFlags::MSG_NOSIGNAL, None) {
                Err(Errno::EINTR) => {}
                result => break result,
            }
        };
        let mut socket = self.socket.lock();
        if socket.as_ref().is_none_or(|socket| send(socket).is_err()) {
            send(socket.insert(start().cannot("start the spawner of monitors")?))
                .cannot("reach the spawner of monitors")?;
        }
        Ok(ours)
    }
}

fn start() -> io::Result<OwnedFd> {
    let (ours, theirs) = socket::socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
    // Host processes do without the protection. Containers check for it.
    let binary = binary::read_only().ok();
    let path = binary.as_ref().map_or("/proc/self/exe".to_owned(), |fd| format!("/proc/self/fd/{}", fd.as_raw_fd()));
    let mut spawner = Command::new(path)
        .arg0("coracle")
        .arg(ARGUMENT)
        .env_clear()
        .envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
        .stdin(theirs)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    thread::Builder::new().name("spawner-wait".to_owned()).stack_size(64 << 10).spawn(move || spawner.wait())?;
    Ok(ours)
}

fn serve() -> io::Result<()> {
    child::close_all_but(&[])?;
    let requests = io::stdin().as_fd().try_clone_to_owned()?;
    unistd::dup2_stdin(File::open("/dev/null")?)?;
    unistd::setsid()?;
    unistd::chdir("/")?;
    umask(Mode::from_bits_truncate(0o022));
    prctl::set_name(c"coracle-spawner")?;
    child::reset_signals();
    // The kernel then collects the monitors that end.
    child::ignore_signals(&[libc::SIGCHLD, libc::SIGPIPE]);
    if unistd::geteuid().is_root() {
        cgroup::join_monitors();
        child::adjust_oom_score(OOM_SCORE);
    }

    let mut text = vec![0; 4 * libc::PATH_MAX as usize];
    while let Some((length, [listener, report])) = receive(&requests, &mut text)? {
        let mut report = UnixStream::from(report);
        let keep = [listener.as_raw_fd(), report.as_raw_fd()];
        let forked = child::fork(&keep, || {
            // SAFETY: in the child this is the only owner, as `fork` never returns there.
            let report = unsafe { UnixStream::from_raw_fd(keep[1]) };
            if let Ok(layout) = serde_json::from_slice(&text[..length]) {
                super::run(&layout, listener.into(), report);
            }
        });
        if let Err(error) = forked {
            super::report(&mut report, &Err(error));
        }
    }
    Ok(())
}

/// None once coracle has gone.
fn receive(requests: &OwnedFd, text: &mut [u8]) -> io::Result<Option<(usize, [OwnedFd; 2])>> {
    let (mut text, mut control) = ([IoSliceMut::new(text)], nix::cmsg_space!([RawFd; 2]));
    let message =
        socket::recvmsg::<()>(requests.as_raw_fd(), &mut text, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let Some(ControlMessageOwned::ScmRights(fds)) = message.cmsgs()?.next() else { return Ok(None) };
    // SAFETY: the descriptors have just arrived, and nothing else owns them.
    let fds: Vec<_> = fds.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect();
    Ok(fds.try_into().ok().map(|fds| (message.bytes, fds)))
}
