//! Word from the kernel that the machine has gained or lost an address.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use nix::sys::socket::{AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket};
use tokio::io::{Interest, unix::AsyncFd};

/// Where netlink is denied it tells of nothing, and a connection from a lost address is left to time out.
pub struct Addresses(Option<AsyncFd<OwnedFd>>);

impl Addresses {
    pub fn follow() -> Self {
        let open = || -> io::Result<_> {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let socket = socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute)?;
            let groups = libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
            bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups.unsigned_abs()))?;
            // SAFETY: an `OwnedFd` stays open and the same until it is dropped.
            Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?)
        };
        Self(open().inspect_err(|error| tracing::debug!("cannot follow the machine's addresses: {error}")).ok())
    }

    /// Waits for changes that it has not yet told of. Safe to cancel.
    pub async fn changed(&self) {
        if let Some(socket) = &self.0
            && let Ok(mut ready) = socket.readable().await
        {
            // What a message says does not matter, nor that some were lost.
            while let Ok(_) | Err(nix::Error::ENOBUFS) = recv(socket.as_raw_fd(), &mut [0], MsgFlags::empty()) {}
            return ready.clear_ready();
        }
        std::future::pending().await
    }
}
