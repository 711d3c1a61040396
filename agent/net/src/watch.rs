//! Hears from the kernel when coracle's rules, links or routes change, as when a firewall's reload flushes every rule.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use nix::{
    errno::Errno,
    libc,
    sys::socket::{AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket},
};
use tokio::io::{Interest, unix::AsyncFd};

use crate::{nftables::TABLE, overlay};

pub struct Changes {
    socket: AsyncFd<OwnedFd>,
    /// Is given a datagram of notices.
    matters: fn(&[u8]) -> bool,
}

impl Changes {
    /// A notice of anything in a table holds the table's name.
    pub fn of_rules() -> io::Result<Self> {
        let names_table = |notices: &[u8]| notices.windows(TABLE.len()).any(|word| word == TABLE.as_bytes());
        Self::subscribe(SockProtocol::NetlinkNetFilter, 1 << (libc::NFNLGRP_NFTABLES - 1), names_table)
    }

    /// Not of neighbours, whose notices would wake an idle node with every ARP exchange.
    pub fn of_overlay() -> io::Result<Self> {
        let groups = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV4_ROUTE;
        Self::subscribe(SockProtocol::NetlinkRoute, groups as u32, overlay::is_upset_by)
    }

    fn subscribe(protocol: SockProtocol, groups: u32, matters: fn(&[u8]) -> bool) -> io::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket = socket(AddressFamily::Netlink, SockType::Raw, flags, protocol)?;
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups))?;
        // SAFETY: an `OwnedFd` stays open and the same until it is dropped, and nothing replaces it.
        let socket = unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?;
        Ok(Self { socket, matters })
    }

    /// Returns when something may have changed since the last call, by coracle's hand or another's.
    pub async fn next(&self) -> io::Result<()> {
        loop {
            let mut ready = self.socket.readable().await?;
            let is_concerned = self.drain()?;
            ready.clear_ready();
            if is_concerned {
                return Ok(());
            }
        }
    }

    /// A notice that was lost or cut short may have mattered.
    fn drain(&self) -> nix::Result<bool> {
        let (mut buffer, mut is_concerned) = ([0; 8192], false);
        loop {
            match recv(self.socket.as_raw_fd(), &mut buffer, MsgFlags::MSG_TRUNC) {
                Ok(size) => is_concerned = is_concerned || buffer.get(..size).is_none_or(self.matters),
                Err(Errno::ENOBUFS) => is_concerned = true,
                Err(Errno::EAGAIN) => return Ok(is_concerned),
                Err(cause) => return Err(cause),
            }
        }
    }
}
