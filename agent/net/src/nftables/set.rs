//! Sets and verdict maps. Attribute numbers are those of linux/netfilter/nf_tables.h.

use nix::libc;

use super::{
    Batch, in_table, kind, names,
    rule::{data, goto},
};
use crate::netlink::{Message, Socket, attributes, items};

const NFTA_SET_NAME: u16 = 2;
const NFTA_SET_FLAGS: u16 = 3;
const NFTA_SET_KEY_TYPE: u16 = 4;
const NFTA_SET_KEY_LEN: u16 = 5;
const NFTA_SET_DATA_TYPE: u16 = 6;
const NFTA_SET_ID: u16 = 10;
const NFTA_ELEMENTS: u16 = 3;
const NFTA_LIST_ELEM: u16 = 1;
const NFTA_ELEM_KEY: u16 = 1;
const NFTA_ELEM_DATA: u16 = 2;
/// An attribute holds 64 KiB, and an element with the longest name of a chain takes 300 bytes.
const ELEMENTS_PER_REQUEST: usize = 128;

/// A part of a key, which takes four bytes. The kernel ignores the numbers; `nft` prints keys by them.
#[derive(Clone, Copy)]
pub enum Part {
    Address = 7,
    Protocol = 12,
    Port = 13,
}

pub enum Content {
    Keys(Vec<Vec<u8>>),
    /// Each key leads to a chain.
    Chains(Vec<(Vec<u8>, String)>),
    /// Rules add the keys, which expire. The kernel holds 65,535 at most.
    Learned,
}

pub struct Set {
    pub name: String,
    pub key: &'static [Part],
    pub content: Content,
}

impl Set {
    /// How many elements it is written with.
    pub fn size(&self) -> Option<usize> {
        match &self.content {
            Content::Keys(keys) => Some(keys.len()),
            Content::Chains(pairs) => Some(pairs.len()),
            Content::Learned => None,
        }
    }
}

fn in_set(name: &str) -> Message {
    in_table().with_text(NFTA_SET_NAME, name)
}

impl Batch {
    pub fn create_set(&mut self, set: &Set) {
        let mut message = in_set(&set.name)
            .with_be(NFTA_SET_KEY_TYPE, set.key.iter().fold(0, |all, &part| all << 6 | part as i32))
            .with_be(NFTA_SET_KEY_LEN, 4 * set.key.len() as i32)
            // Required, though rules find the set by its name.
            .with_be(NFTA_SET_ID, self.0.len() as i32);
        message = match set.content {
            Content::Keys(_) => message,
            Content::Chains(_) => message
                .with_be(NFTA_SET_FLAGS, libc::NFT_SET_MAP)
                .with_be(NFTA_SET_DATA_TYPE, libc::NFT_DATA_VERDICT as i32),
            Content::Learned => message.with_be(NFTA_SET_FLAGS, libc::NFT_SET_TIMEOUT | libc::NFT_SET_EVAL),
        };
        self.push(libc::NFT_MSG_NEWSET, libc::NLM_F_CREATE, &message);
    }

    /// Leaves the set with exactly its content, or with what it has learned. The chains that it names must exist.
    pub fn fill_set(&mut self, set: &Set) {
        let element = |key: &[u8]| Message::new(&[]).with_nested(NFTA_ELEM_KEY, data(key));
        let elements: Vec<_> = match &set.content {
            Content::Keys(keys) => keys.iter().map(|key| element(key)).collect(),
            Content::Chains(pairs) => {
                pairs.iter().map(|(key, chain)| element(key).with_nested(NFTA_ELEM_DATA, goto(chain))).collect()
            }
            Content::Learned => return,
        };
        self.push(libc::NFT_MSG_DELSETELEM, 0, &in_set(&set.name));
        for some in elements.chunks(ELEMENTS_PER_REQUEST) {
            let list = some.iter().fold(Message::new(&[]), |list, it| list.with(NFTA_LIST_ELEM, it.bytes()));
            self.push(
                libc::NFT_MSG_NEWSETELEM,
                libc::NLM_F_CREATE,
                &in_set(&set.name).with_nested(NFTA_ELEMENTS, list),
            );
        }
    }

    /// No rule may use it any longer.
    pub fn delete_set(&mut self, name: &str) {
        self.push(libc::NFT_MSG_DELSET, 0, &in_set(name));
    }
}

pub fn set_names(socket: &Socket) -> nix::Result<Vec<String>> {
    names(socket, libc::NFT_MSG_GETSET, NFTA_SET_NAME)
}

pub fn set_size(socket: &Socket, name: &str) -> nix::Result<usize> {
    let count = |row: &[u8]| attributes(row.get(4..)?, [NFTA_ELEMENTS])[0].map(|list| items(list).count());
    Ok(socket.dump(kind(libc::NFT_MSG_GETSETELEM), &in_set(name), count)?.iter().sum())
}
