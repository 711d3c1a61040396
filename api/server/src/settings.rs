//! What the operator, or the data folder, decides about the API.

use std::net::Ipv4Addr;

pub struct Settings {
    /// The network that cluster IPs come from: an address and the length of its prefix.
    pub service_cidr: (Ipv4Addr, u8),
    /// Signs service account tokens. Without it, none is issued or accepted.
    pub token_key: Option<crate::pki::Key>,
    /// Those of the whole process, by which `/livez` answers.
    pub pulses: coracle_vitals::Pulses,
}

/// With a new key, so that no earlier token is accepted.
impl Default for Settings {
    fn default() -> Self {
        Self {
            service_cidr: (Ipv4Addr::new(10, 43, 0, 0), 16),
            token_key: crate::pki::Key::generate().ok(),
            pulses: Default::default(),
        }
    }
}
