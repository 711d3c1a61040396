//! Pod addresses and links, the tunnel, Service rules and the name server. This crate knows nothing of a pod's lifecycle.

mod attach;
mod bridge;
mod conntrack;
mod dns;
pub mod firewall;
mod interface;
mod links;
mod map;
mod nat;
mod netlink;
mod nftables;
mod overlay;
mod removal;
mod services;
mod subnet;
mod watch;

pub use attach::is_own_link;
pub use bridge::Bridge;
pub use dns::CLUSTER_DOMAIN;
pub use interface::*;
pub use map::*;
pub use removal::remove_if_unused;
