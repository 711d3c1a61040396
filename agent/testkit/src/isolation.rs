//! Namespaces for a test that needs root.

use std::{
    io::{self, Write},
    net::UdpSocket,
    os::fd::AsRawFd,
    ptr::null,
    thread,
};

/// Moves this thread, and the threads and processes that it starts later, into new mount and network namespaces
/// with `lo` up. Without root it reports the test as skipped, and returns false.
#[must_use]
pub fn isolate() -> bool {
    // SAFETY: the call takes no pointers.
    if unsafe { libc::unshare(libc::CLONE_NEWNS | libc::CLONE_NEWNET) } != 0 {
        let _ = writeln!(io::stderr(), "SKIPPED (needs root): {}", thread::current().name().unwrap_or("a test"));
        return false;
    }
    // SAFETY: the target ends in NUL, and a change of propagation reads no other pointer.
    let private = unsafe { libc::mount(null(), c"/".as_ptr(), null(), libc::MS_REC | libc::MS_PRIVATE, null()) };
    assert_eq!(private, 0, "cannot make mounts private: {}", io::Error::last_os_error());

    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ },
    };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    // SAFETY: this request reads one `ifreq`, which outlives the call.
    let up = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) };
    assert_eq!(up, 0, "cannot bring lo up: {}", io::Error::last_os_error());
    true
}
