//! Which /24 of the pod network a node gets. What is in use is read from the Nodes, so a restart loses nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    ops::Range,
    sync::Arc,
};

use coracle_client::Object;
use k8s_openapi::api::core::v1::Node;

const NODE_PREFIX: u8 = 24;

/// The number of a /24: its first address without the last byte.
type Block = u32;

pub(super) struct Allocator {
    network: (Ipv4Addr, u8),
    /// By the node's UID. A write may land at any time, even after it was given up, so its block stays reserved
    /// until the node is seen with a range or is gone.
    offers: BTreeMap<String, Block>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the pod network {0}/{1} has no free /24 for this node; delete an unused Node or use a larger network")]
pub(super) struct Exhausted(Ipv4Addr, u8);

impl Allocator {
    pub(super) fn new(network: (Ipv4Addr, u8)) -> Self {
        Self { network, offers: BTreeMap::new() }
    }

    /// The lowest free range, or the one that this node was offered before. `nodes` is all of them, and never older
    /// than in an earlier call.
    pub(super) fn offer(&mut self, node: &Node, nodes: &[Arc<Node>]) -> Result<String, Exhausted> {
        let without: BTreeSet<_> = nodes.iter().filter(|node| held(node).is_empty()).map(|node| node.uid()).collect();
        self.offers.retain(|uid, _| without.contains(uid.as_str()));
        let earlier = self.offers.remove(node.uid());

        let in_use = nodes.iter().flat_map(|node| held(node)).filter_map(|range| parse(range)).map(blocks);
        let mut taken: Vec<_> = in_use.chain(self.offers.values().map(|&block| block..block + 1)).collect();
        taken.sort_by_key(|range| range.start);
        let all = if self.network.1 <= NODE_PREFIX { blocks(self.network) } else { 0..0 };
        let lowest = taken.iter().fold(all.start, |next, range| if range.contains(&next) { range.end } else { next });

        let block = earlier.filter(|block| !taken.iter().any(|range| range.contains(block))).unwrap_or(lowest);
        if !all.contains(&block) {
            return Err(Exhausted(self.network.0, self.network.1));
        }
        self.offers.insert(node.uid().to_owned(), block);
        Ok(format!("{}/{NODE_PREFIX}", Ipv4Addr::from_bits(block << 8)))
    }
}

pub(super) fn held(node: &Node) -> &[String] {
    node.spec.as_ref().and_then(|spec| spec.pod_cidrs.as_deref()).unwrap_or_default()
}

pub(super) fn needs_one(node: &Node) -> bool {
    held(node).is_empty() && !node.is_deleting()
}

/// None for an IPv6 range.
fn parse(range: &str) -> Option<(Ipv4Addr, u8)> {
    let (address, prefix) = range.split_once('/')?;
    Some((address.parse().ok()?, prefix.parse().ok()?))
}

/// The blocks that a range touches.
fn blocks((address, prefix): (Ipv4Addr, u8)) -> Range<Block> {
    let count = 1 << NODE_PREFIX.saturating_sub(prefix);
    let first = (address.to_bits() >> 8) & !(count - 1);
    first..first + count
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::node;

    fn holding(name: &str, ranges: &[&str]) -> Arc<Node> {
        Arc::new(node(name).metadata("uid", name).spec("podCIDRs", ranges).build())
    }

    #[test]
    fn a_node_gets_the_lowest_range_that_overlaps_no_other() {
        for (network, in_use, expected) in [
            ("10.42.0.0/16", vec![], Some("10.42.0.0/24")),
            ("10.42.7.9/16", vec!["10.42.2.0/24", "10.42.0.0/24"], Some("10.42.1.0/24")),
            ("10.42.0.0/16", vec!["10.42.4.128/25", "10.42.1.0/24", "10.42.0.0/22"], Some("10.42.5.0/24")),
            ("10.42.0.0/16", vec!["fd00::/64", "10.41.0.0/16"], Some("10.42.0.0/24")),
            ("10.42.0.0/16", vec!["0.0.0.0/0"], None),
            ("255.255.255.0/24", vec!["255.255.255.0/24"], None),
            ("10.42.0.0/25", vec![], None),
        ] {
            let new = holding("new", &[]);
            let nodes: Vec<_> = in_use.iter().map(|&range| holding(range, &[range])).chain([new.clone()]).collect();
            let offer = Allocator::new(parse(network).unwrap()).offer(&new, &nodes);
            assert_eq!(offer.ok().as_deref(), expected, "{network} with {in_use:?}");
        }
    }

    #[test]
    fn an_offer_stands_until_its_node_is_gone() {
        let mut allocator = Allocator::new(parse("10.0.0.0/23").unwrap());
        let nodes = ["a", "b", "c"].map(|name| holding(name, &[]));
        let offers = [0, 1, 2, 0].map(|index| allocator.offer(&nodes[index], &nodes).unwrap_or_default());
        assert_eq!(offers, ["10.0.0.0/24", "10.0.1.0/24", "", "10.0.0.0/24"]);
        let offers = [1, 2].map(|index| allocator.offer(&nodes[index], &nodes[1..]).unwrap());
        assert_eq!(offers, ["10.0.1.0/24", "10.0.0.0/24"]);
    }
}
