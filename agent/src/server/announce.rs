//! Telling the local network where the server is.
//!
//! A device that replaces another, or that draws a new hardware address at each boot, is otherwise unreachable for
//! about half a minute: its neighbours send to the old one until their ARP entries run out.

use std::{net::IpAddr, os::fd::AsRawFd};

use nix::{
    ifaddrs::getifaddrs,
    net::if_::InterfaceFlags,
    sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, sendto, socket},
};

/// The EtherType of ARP, and the head of a request about IPv4 on Ethernet.
const ARP_REQUEST: [u8; 10] = [0x08, 0x06, 0, 1, 0x08, 0x00, 6, 4, 0, 1];

/// Broadcasts one gratuitous ARP request for each IPv4 address that is listened on. It blocks, and needs root.
pub fn addresses(listening: IpAddr) -> nix::Result<()> {
    let socket = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
    let uses_arp = InterfaceFlags::IFF_UP | InterfaceFlags::IFF_BROADCAST;
    let entries: Vec<_> = getifaddrs()?.filter(|entry| entry.flags.contains(uses_arp)).collect();
    for entry in &entries {
        let Some(link) = entry.address.as_ref().and_then(|address| address.as_link_addr()) else { continue };
        let Some(hardware) = link.addr().filter(|_| link.hatype() == libc::ARPHRD_ETHER) else { continue };
        let on_link = entries.iter().filter(|other| other.interface_name == entry.interface_name);
        let own = on_link.filter_map(|other| Some(other.address?.as_sockaddr_in()?.ip()));
        for ip in own.filter(|ip| listening.is_unspecified() || listening == *ip).map(|ip| ip.octets()) {
            let frame = [&[0xff; 6][..], &hardware, &ARP_REQUEST, &hardware, &ip, &[0; 6], &ip].concat();
            // A link that is not ready must not keep the others from being told.
            let _ = sendto(socket.as_raw_fd(), &frame, link, MsgFlags::MSG_DONTWAIT);
        }
    }
    Ok(())
}
