//! Leaves the name server's sockets in systemd's descriptor store, which hands them to the next run. Queries then
//! queue in the kernel while coracle restarts. systemd closes the sockets when the unit is stopped.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, IoSlice},
    net::{SocketAddr, TcpListener, UdpSocket},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::{ffi::OsStrExt, net::UnixDatagram},
    },
    sync::Once,
};

use nix::{
    libc,
    sys::socket::{self, ControlMessage, MsgFlags, SockType, UnixAddr, sockopt},
};

const FIRST_PASSED: RawFd = 3;

pub struct Sockets {
    pub datagrams: UdpSocket,
    pub connections: TcpListener,
    /// They were open while nobody served them.
    pub are_inherited: bool,
}

/// Without systemd, it only binds.
#[derive(Default)]
pub struct Store {
    /// The address of systemd's socket for notifications.
    pub manager: Option<OsString>,
    pub inherited: Vec<OwnedFd>,
}

impl Store {
    /// Only the first of a process inherits.
    pub fn from_environment() -> Self {
        static CLAIM: Once = Once::new();
        let number = |name| env::var(name).ok()?.parse::<u32>().ok();
        let mut inherited = Vec::new();
        if number("LISTEN_PID") == Some(std::process::id()) && number("LISTEN_FDS") == Some(2) {
            CLAIM.call_once(|| inherited.extend([FIRST_PASSED, FIRST_PASSED + 1].into_iter().filter_map(claim)));
        }
        Self { manager: env::var_os("NOTIFY_SOCKET"), inherited }
    }

    /// The inherited sockets if they have this address, and otherwise new ones, which take their place in the store.
    pub fn open(&mut self, address: SocketAddr) -> io::Result<Sockets> {
        if let Some(sockets) = self.take_inherited(address) {
            return Ok(sockets);
        }
        self.notify("FDSTOREREMOVE=1\nFDNAME=dns\n", &[]);
        // The listener has SO_REUSEADDR, so the connections of an earlier run are not in its way.
        let (datagrams, connections) = (UdpSocket::bind(address)?, TcpListener::bind(address)?);
        self.notify("FDSTORE=1\nFDNAME=dns\n", &[datagrams.as_raw_fd(), connections.as_raw_fd()]);
        Ok(Sockets { datagrams, connections, are_inherited: false })
    }

    fn take_inherited(&mut self, address: SocketAddr) -> Option<Sockets> {
        let [first, second] = std::mem::take(&mut self.inherited).try_into().ok()?;
        let kind = |fd: &OwnedFd| socket::getsockopt(fd, sockopt::SockType).ok();
        // systemd promises no order.
        let (datagrams, connections) = match (kind(&first)?, kind(&second)?) {
            (SockType::Datagram, SockType::Stream) => (UdpSocket::from(first), TcpListener::from(second)),
            (SockType::Stream, SockType::Datagram) => (UdpSocket::from(second), TcpListener::from(first)),
            _ => return None,
        };
        let fit = datagrams.local_addr().ok()? == address && connections.local_addr().ok()? == address;
        fit.then_some(Sockets { datagrams, connections, are_inherited: true })
    }

    fn notify(&self, message: &str, fds: &[RawFd]) {
        if let Some(Err(cause)) = self.manager.as_ref().map(|manager| send(manager, message, fds)) {
            tracing::warn!("cannot reach systemd at NOTIFY_SOCKET, so a restart may drop DNS queries: {cause}");
        }
    }
}

fn claim(fd: RawFd) -> Option<OwnedFd> {
    // SAFETY: fcntl takes no pointer here, and fails unless the descriptor is open. It was passed to this very
    // process, and is claimed once, so nothing else owns it.
    unsafe { (libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) == 0).then(|| OwnedFd::from_raw_fd(fd)) }
}

fn send(manager: &OsStr, message: &str, fds: &[RawFd]) -> io::Result<()> {
    let address =
        manager.as_bytes().strip_prefix(b"@").map_or_else(|| UnixAddr::new(manager), UnixAddr::new_abstract)?;
    let (sender, text) = (UnixDatagram::unbound()?, [IoSlice::new(message.as_bytes())]);
    let rights = (!fds.is_empty()).then_some(ControlMessage::ScmRights(fds));
    socket::sendmsg(sender.as_raw_fd(), &text, rights.as_slice(), MsgFlags::MSG_DONTWAIT, Some(&address))?;
    Ok(())
}
