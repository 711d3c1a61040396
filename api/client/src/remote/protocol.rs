//! Which agents and servers work together.
//!
//! Both state their version in [`HEADER`] when a node joins and when it opens its link. A release raises [`VERSION`]
//! by one at most, and must still understand the version before. Adding a field, a header or a route needs no new
//! version, since each end ignores what it does not know, and takes 404 for an older peer.

use http::{HeaderMap, HeaderValue};

pub const VERSION: u32 = 1;
pub const HEADER: &str = "coracle-protocol";
/// With this header, a node's update is answered by 204 and no object.
pub const BRIEF: (&str, HeaderValue) = ("prefer", HeaderValue::from_static("return=minimal"));
/// The status with which a server refuses an agent's version.
pub const REFUSED: http::StatusCode = http::StatusCode::UPGRADE_REQUIRED;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the agent speaks protocol {agent} and the server {server}, more than one apart; upgrade coracle on the {}",
    if .agent < .server { "agent" } else { "server" }
)]
pub struct Mismatch {
    agent: u32,
    server: u32,
}

pub fn agree(agent: u32, server: u32) -> Result<(), Mismatch> {
    if agent.abs_diff(server) <= 1 { Ok(()) } else { Err(Mismatch { agent, server }) }
}

/// The other end's version. One that states none speaks the first.
pub fn stated(headers: &HeaderMap) -> u32 {
    headers.get(HEADER).and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_agree_and_otherwise_the_older_is_to_be_upgraded() {
        for (agent, server, older) in [
            (1, 1, None),
            (1, 2, None),
            (2, 1, None),
            (1, 3, Some("agent")),
            (3, 1, Some("server")),
            (0, u32::MAX, Some("agent")),
            (u32::MAX, 1, Some("server")),
        ] {
            let advice = agree(agent, server).err().map(|mismatch| mismatch.to_string());
            assert_eq!(advice.as_ref().and_then(|text| text.rsplit(' ').next()), older, "{agent} and {server}");
        }
    }
}
