//! coracle's own nftables table, `ip coracle`: transactions on it, and reading it back. No request names another.

mod rule;
mod set;

use nix::{errno::Errno, libc};
pub use rule::{Field, Rule};
pub use set::{Content, Part, Set, set_names, set_size};

use crate::netlink::{Message, Socket, attributes, text};

pub const TABLE: &str = "coracle";

// From linux/netfilter/nf_tables.h. Everything names its table in attribute 1.
pub const NFTA_TABLE: u16 = 1;
pub const NFTA_CHAIN_NAME: u16 = 3;
pub const NFTA_CHAIN_HOOK: u16 = 4;
pub const NFTA_CHAIN_POLICY: u16 = 5;
const NFTA_CHAIN_TYPE: u16 = 7;
pub const NFTA_HOOK_HOOKNUM: u16 = 1;
const NFTA_HOOK_PRIORITY: u16 = 2;
pub const NFTA_RULE_CHAIN: u16 = 2;
pub const NFTA_RULE_EXPRESSIONS: u16 = 4;
const NFTA_RULE_USERDATA: u16 = 7;

/// The kernel keeps 256 bytes for a rule. In `nft`'s format, a comment takes a tag, a length and a final 0.
pub const LONGEST_COMMENT: usize = 253;
const COMMENT_TAG: u8 = 0;

/// Where packets enter a chain.
#[derive(Clone, Copy)]
pub enum Hook {
    /// Packets that arrive, before any translation.
    Arrival,
    /// The first packet of a flow that arrives.
    ArrivingDestination,
    /// The first packet of a flow that the node itself starts.
    OwnDestination,
    /// The first packet of any flow, once it is routed.
    Source,
    /// What [`Hook::ArrivingDestination`] left untranslated.
    ArrivingService,
    /// What [`Hook::OwnDestination`] left untranslated.
    OwnService,
    /// Packets for the node itself, after translation.
    Delivery,
    /// Packets that the node itself sends, before any translation.
    Departure,
}

pub struct Chain {
    pub name: String,
    /// With none, the chain is reached only by jumps.
    pub hook: Option<Hook>,
    /// Each has a comment of at most [`LONGEST_COMMENT`] bytes, by which it is known when read back, or an empty one.
    pub rules: Vec<(String, Rule)>,
}

/// Changes that take effect together or not at all.
pub struct Batch(Vec<u8>);

/// The netlink message type of an nftables request.
pub fn kind(verb: i32) -> u16 {
    (libc::NFNL_SUBSYS_NFTABLES << 8 | verb) as u16
}

fn in_table() -> Message {
    Message::new(&[libc::NFPROTO_IPV4 as u8, 0, 0, 0]).with_text(NFTA_TABLE, TABLE)
}

fn boundary(kind: i32) -> Vec<u8> {
    Message::new(&[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]).framed(kind as u16, 0)
}

impl Batch {
    /// Begins by making the table, if it is missing.
    pub fn new() -> Self {
        let mut batch = Self(boundary(libc::NFNL_MSG_BATCH_BEGIN));
        batch.push(libc::NFT_MSG_NEWTABLE, libc::NLM_F_CREATE, &in_table());
        batch
    }

    fn push(&mut self, verb: i32, flags: i32, message: &Message) {
        self.0.extend(message.framed(kind(verb), flags));
    }

    /// Leaves these chains with exactly these rules. Other chains and sets stay, and no hook is ever absent.
    pub fn replace(&mut self, chains: &[Chain]) {
        // All chains first, since a jump needs its target.
        for chain in chains {
            self.ensure_chain(chain);
            self.empty_chain(&chain.name);
        }
        for chain in chains {
            for (comment, rule) in &chain.rules {
                let mut message =
                    in_table().with_text(NFTA_RULE_CHAIN, &chain.name).with(NFTA_RULE_EXPRESSIONS, rule.expressions());
                if !comment.is_empty() {
                    let comment = [&[COMMENT_TAG, (comment.len() + 1) as u8], comment.as_bytes(), &[0]].concat();
                    message = message.with(NFTA_RULE_USERDATA, &comment);
                }
                self.push(libc::NFT_MSG_NEWRULE, libc::NLM_F_CREATE | libc::NLM_F_APPEND, &message);
            }
        }
    }

    pub fn empty_chain(&mut self, name: &str) {
        self.push(libc::NFT_MSG_DELRULE, 0, &in_table().with_text(NFTA_RULE_CHAIN, name));
    }

    /// Nothing may lead to it any longer.
    pub fn delete_chain(&mut self, name: &str) {
        self.push(libc::NFT_MSG_DELCHAIN, 0, &in_table().with_text(NFTA_CHAIN_NAME, name));
    }

    fn ensure_chain(&mut self, chain: &Chain) {
        let mut message = in_table().with_text(NFTA_CHAIN_NAME, &chain.name);
        if let Some(hook) = chain.hook {
            let (kind, number, priority) = match hook {
                Hook::Arrival => ("filter", libc::NF_INET_PRE_ROUTING, libc::NF_IP_PRI_RAW),
                Hook::ArrivingDestination => ("nat", libc::NF_INET_PRE_ROUTING, libc::NF_IP_PRI_NAT_DST),
                Hook::OwnDestination => ("nat", libc::NF_INET_LOCAL_OUT, libc::NF_IP_PRI_NAT_DST),
                Hook::Source => ("nat", libc::NF_INET_POST_ROUTING, libc::NF_IP_PRI_NAT_SRC),
                Hook::ArrivingService => ("nat", libc::NF_INET_PRE_ROUTING, libc::NF_IP_PRI_NAT_DST + 1),
                Hook::OwnService => ("nat", libc::NF_INET_LOCAL_OUT, libc::NF_IP_PRI_NAT_DST + 1),
                Hook::Delivery => ("filter", libc::NF_INET_LOCAL_IN, libc::NF_IP_PRI_FILTER),
                Hook::Departure => ("filter", libc::NF_INET_LOCAL_OUT, libc::NF_IP_PRI_RAW),
            };
            let hook = Message::new(&[]).with_be(NFTA_HOOK_HOOKNUM, number).with_be(NFTA_HOOK_PRIORITY, priority);
            message = message
                .with_nested(NFTA_CHAIN_HOOK, hook)
                .with_be(NFTA_CHAIN_POLICY, libc::NF_ACCEPT)
                .with_text(NFTA_CHAIN_TYPE, kind);
        }
        self.push(libc::NFT_MSG_NEWCHAIN, libc::NLM_F_CREATE, &message);
    }

    pub fn delete_table(mut self) -> Self {
        self.push(libc::NFT_MSG_DELTABLE, 0, &in_table());
        self
    }

    pub fn commit(mut self, socket: &Socket) -> nix::Result<()> {
        self.0.extend(boundary(libc::NFNL_MSG_BATCH_END));
        socket.change_all(&self.0)
    }
}

/// Empty if there is no table.
fn names(socket: &Socket, verb: i32, attribute: u16) -> nix::Result<Vec<String>> {
    let listed = socket.dump(kind(verb), &in_table(), |row| {
        // The kernel lists the chains of every table.
        let [table, name] = attributes(row.get(4..)?, [NFTA_TABLE, attribute]);
        name.filter(|_| table.is_some_and(|table| text(table) == TABLE)).map(text)
    });
    if listed == Err(Errno::ENOENT) { Ok(vec![]) } else { listed }
}

pub fn chain_names(socket: &Socket) -> nix::Result<Vec<String>> {
    names(socket, libc::NFT_MSG_GETCHAIN, NFTA_CHAIN_NAME)
}

/// The chain and the comment of each rule, in one chain or all, in order within a chain. Empty if there is no table.
pub fn comments(socket: &Socket, chain: Option<&str>) -> nix::Result<Vec<(String, String)>> {
    let request = chain.into_iter().fold(in_table(), |request, name| request.with_text(NFTA_RULE_CHAIN, name));
    socket.dump(kind(libc::NFT_MSG_GETRULE), &request, |row| {
        let [chain, data] = attributes(row.get(4..)?, [NFTA_RULE_CHAIN, NFTA_RULE_USERDATA]);
        let comment = match data {
            Some([COMMENT_TAG, length, rest @ ..]) => rest.get(..usize::from(*length)).unwrap_or_default(),
            _ => &[],
        };
        Some((text(chain?), text(comment)))
    })
}
