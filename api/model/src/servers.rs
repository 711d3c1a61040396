//! What the servers of one cluster tell each other.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};

/// A server announces this in the store, in JSON, under the name of its node. Later versions may add fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Card {
    /// If the address is unspecified, the server is reached at its Node's InternalIP.
    pub listen: SocketAddr,
    /// All servers must agree on these two.
    pub pod_network: String,
    pub service_network: String,
}

impl Card {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// The cards that can be read, by node.
    pub fn read_all(members: &BTreeMap<String, impl AsRef<[u8]>>) -> BTreeMap<String, Self> {
        let read = |(name, card): (&String, &[u8])| Some((name.clone(), serde_json::from_slice(card).ok()?));
        members.iter().filter_map(|(name, card)| read((name, card.as_ref()))).collect()
    }
}
