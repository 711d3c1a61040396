//! The framing of netlink, over a blocking socket.
//!
//! The kernel does a request's work inside `send`, so an asynchronous socket would block all the same.

use std::os::fd::{AsRawFd, OwnedFd};

use nix::{
    errno::Errno,
    libc,
    sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, setsockopt, socket, sockopt},
};

const HEADER_SIZE: usize = 16;
/// The kernel fills no datagram of a dump beyond this.
const DATAGRAM_SIZE: usize = 32 * 1024;
/// A socket takes a request of this size as it is.
const SMALL_REQUEST: usize = 64 * 1024;
const DUMP_ATTEMPTS: usize = 100;

/// The body of a request: a fixed header, then attributes.
pub struct Message(Vec<u8>);

impl Message {
    pub fn new(header: &[u8]) -> Self {
        Self(header.to_vec())
    }

    /// `value` is far below 64 KiB: the longest is a list of a set's elements.
    pub fn with(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((value.len() as u16 + 4).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn with_number(self, kind: u16, value: u32) -> Self {
        self.with(kind, &value.to_ne_bytes())
    }

    /// Netfilter's numbers are big-endian.
    pub fn with_be(self, kind: u16, value: i32) -> Self {
        self.with(kind, &value.to_be_bytes())
    }

    pub fn with_text(self, kind: u16, value: &str) -> Self {
        self.with(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub fn with_nested(self, kind: u16, value: Message) -> Self {
        self.with(kind, &value.0)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The whole request.
    pub fn framed(&self, kind: u16, flags: i32) -> Vec<u8> {
        let length = ((HEADER_SIZE + self.0.len()) as u32).to_ne_bytes();
        let flags = ((flags | libc::NLM_F_REQUEST) as u16).to_ne_bytes();
        [&length[..], &kind.to_ne_bytes(), &flags, &[0; 8], &self.0].concat()
    }
}

pub fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value.strip_suffix(&[0]).unwrap_or(value)).into_owned()
}

/// The `N` bytes at `offset`, if they are there.
pub fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// For each of `kinds`, the value of the attribute of that kind. One pass, since a link has dozens of them.
pub fn attributes<const N: usize>(mut rest: &[u8], kinds: [u16; N]) -> [Option<&[u8]>; N] {
    let mut values = [None; N];
    while let [a, b, c, d, ..] = *rest {
        let (length, kind) = (usize::from(u16::from_ne_bytes([a, b])), u16::from_ne_bytes([c, d]));
        let Some(value) = rest.get(4..length) else { break };
        if let Some(position) = kinds.iter().position(|&wanted| wanted == kind & libc::NLA_TYPE_MASK as u16) {
            values[position] = Some(value);
        }
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    values
}

/// The values of a list's attributes, in order.
pub fn items(mut list: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = usize::from(u16::from_ne_bytes(field(list, 0)?));
        let item = list.get(4..length)?;
        list = list.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(item)
    })
}

/// Speaks for the network namespace in which it was opened, wherever its thread goes later.
pub struct Socket(OwnedFd);

impl Socket {
    pub fn open() -> nix::Result<Self> {
        socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute).map(Self)
    }

    pub fn open_netfilter() -> nix::Result<Self> {
        socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkNetFilter).map(Self)
    }

    /// Sends framed requests that ask for no acknowledgement, and returns the first refusal. All refusals are
    /// queued by the time `send` returns.
    pub fn change_all(&self, requests: &[u8]) -> nix::Result<()> {
        if requests.len() > SMALL_REQUEST {
            // Root of a user namespace may not force it, and gets as much as the machine's limit allows.
            setsockopt(&self.0, sockopt::SndBufForce, &requests.len())
                .or_else(|_| setsockopt(&self.0, sockopt::SndBuf, &requests.len()))?;
        }
        send(self.0.as_raw_fd(), requests, MsgFlags::empty())?;
        let (mut start, mut refusal, mut overflow) = ([0; HEADER_SIZE + 4], None, None);
        loop {
            match recv(self.0.as_raw_fd(), &mut start, MsgFlags::MSG_DONTWAIT) {
                Ok(_) => refusal = refusal.or(error_in(&start[HEADER_SIZE..])),
                Err(Errno::ENOBUFS) => overflow = Some(Errno::ENOBUFS),
                Err(Errno::EAGAIN) => return refusal.or(overflow).map_or(Ok(()), Err),
                Err(cause) => return Err(cause),
            }
        }
    }

    /// Makes one change, and waits for the kernel's verdict.
    pub fn change(&self, kind: u16, flags: i32, message: &Message) -> nix::Result<()> {
        self.exchange(kind, flags | libc::NLM_F_ACK, message, &mut |_| ()).map(drop)
    }

    /// Asks for one row.
    pub fn get<T>(&self, kind: u16, message: &Message, parse: fn(&[u8]) -> Option<T>) -> nix::Result<T> {
        let mut found = None;
        self.exchange(kind, libc::NLM_F_ACK, message, &mut |row| found = parse(row))?;
        found.ok_or(Errno::EBADMSG)
    }

    /// Lists a table, again if it changed meanwhile.
    pub fn dump<T>(&self, kind: u16, message: &Message, parse: impl Fn(&[u8]) -> Option<T>) -> nix::Result<Vec<T>> {
        for _ in 0..DUMP_ATTEMPTS {
            let mut rows = Vec::new();
            let flags = self.exchange(kind, libc::NLM_F_DUMP, message, &mut |row| rows.extend(parse(row)))?;
            if flags & libc::NLM_F_DUMP_INTR == 0 {
                return Ok(rows);
            }
        }
        Err(Errno::EBUSY)
    }

    /// Reads the answer to its end, and returns the union of its parts' flags.
    fn exchange(&self, kind: u16, flags: i32, message: &Message, on_row: &mut dyn FnMut(&[u8])) -> nix::Result<i32> {
        send(self.0.as_raw_fd(), &message.framed(kind, flags), MsgFlags::empty())?;

        let mut buffer = vec![0; DATAGRAM_SIZE];
        let mut seen_flags = 0;
        loop {
            let size = match recv(self.0.as_raw_fd(), &mut buffer, MsgFlags::MSG_TRUNC) {
                Err(Errno::EINTR) => continue,
                size => size?,
            };
            let mut rest = buffer.get(..size).ok_or(Errno::EMSGSIZE)?;
            while !rest.is_empty() {
                let (kind, flags, body) = take_part(&mut rest).ok_or(Errno::EBADMSG)?;
                seen_flags |= flags;
                if kind == libc::NLMSG_ERROR || kind == libc::NLMSG_DONE {
                    return error_in(body).map_or(Ok(seen_flags), Err);
                }
                on_row(body);
            }
        }
    }
}

fn error_in(verdict: &[u8]) -> Option<Errno> {
    let code = i32::from_ne_bytes(field(verdict, 0)?);
    (code < 0).then(|| Errno::from_raw(code.saturating_neg()))
}

/// Takes the kind, flags and body of the next message off a datagram.
pub fn take_part<'a>(rest: &mut &'a [u8]) -> Option<(i32, i32, &'a [u8])> {
    let length = u32::from_ne_bytes(field(rest, 0)?) as usize;
    let (kind, flags) = (u16::from_ne_bytes(field(rest, 4)?), u16::from_ne_bytes(field(rest, 6)?));
    let body = rest.get(HEADER_SIZE..length)?;
    *rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some((kind.into(), flags.into(), body))
}
