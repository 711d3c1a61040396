//! Reads the nftables chains that see IPv4 packets, but for coracle's own.

use nix::libc;

use crate::{
    netlink::{Message, Socket, attributes, field, items, text},
    nftables::{
        NFTA_CHAIN_HOOK, NFTA_CHAIN_NAME, NFTA_CHAIN_POLICY, NFTA_HOOK_HOOKNUM, NFTA_RULE_CHAIN, NFTA_RULE_EXPRESSIONS,
        NFTA_TABLE, TABLE, kind,
    },
};

// From linux/netfilter/nf_tables.h.
const NFTA_TABLE_FLAGS: u16 = 2;
const NFT_TABLE_F_DORMANT: u32 = 1;
const NFTA_SET_ELEM_LIST_SET: u16 = 2;
const NFTA_SET_ELEM_LIST_ELEMENTS: u16 = 3;
const NFTA_SET_ELEM_KEY: u16 = 1;
const NFTA_SET_ELEM_DATA: u16 = 2;
const NFTA_SET_ELEM_FLAGS: u16 = 3;
const NFTA_DATA_VALUE: u16 = 1;

/// A family and a name.
pub type Table = (u8, String);

pub struct Chain {
    pub table: Table,
    pub name: String,
    pub hook: Option<u32>,
    pub drops_the_rest: bool,
    /// The list of expressions of each.
    pub rules: Vec<Vec<u8>>,
}

pub struct Element {
    pub key: Vec<u8>,
    /// It is the first value after an interval.
    pub is_end: bool,
    /// What a map has for the key.
    pub data: Vec<u8>,
}

pub struct Ruleset {
    socket: Socket,
    pub chains: Vec<Chain>,
}

pub fn number(value: Option<&[u8]>) -> Option<u32> {
    field(value?, 0).map(u32::from_be_bytes)
}

/// The bytes in a data attribute.
pub fn value(data: Option<&[u8]>) -> Option<&[u8]> {
    attributes(data?, [NFTA_DATA_VALUE])[0]
}

fn table_of(row: &[u8]) -> Option<Table> {
    Some((*row.first()?, text(attributes(row.get(4..)?, [NFTA_TABLE])[0]?)))
}

impl Ruleset {
    pub fn read(socket: Socket) -> nix::Result<Self> {
        let everything = Message::new(&[0; 4]);
        let tables = socket.dump(kind(libc::NFT_MSG_GETTABLE), &everything, |row| {
            let flags = number(attributes(row.get(4..)?, [NFTA_TABLE_FLAGS])[0])?;
            let table = table_of(row).filter(|_| flags & NFT_TABLE_F_DORMANT == 0)?;
            let family = i32::from(table.0);
            (family == libc::NFPROTO_INET || family == libc::NFPROTO_IPV4 && table.1 != TABLE).then_some(table)
        })?;
        let mut chains = socket.dump(kind(libc::NFT_MSG_GETCHAIN), &everything, |row| {
            let [name, hook, policy] = attributes(row.get(4..)?, [NFTA_CHAIN_NAME, NFTA_CHAIN_HOOK, NFTA_CHAIN_POLICY]);
            Some(Chain {
                table: table_of(row).filter(|table| tables.contains(table))?,
                name: text(name?),
                hook: hook.and_then(|hook| number(attributes(hook, [NFTA_HOOK_HOOKNUM])[0])),
                drops_the_rest: number(policy) == Some(libc::NF_DROP as u32),
                rules: Vec::new(),
            })
        })?;
        let rules = socket.dump(kind(libc::NFT_MSG_GETRULE), &everything, |row| {
            let [chain, expressions] = attributes(row.get(4..)?, [NFTA_RULE_CHAIN, NFTA_RULE_EXPRESSIONS]);
            Some((table_of(row).filter(|table| tables.contains(table))?, text(chain?), expressions?.to_vec()))
        })?;
        for (table, name, rule) in rules {
            if let Some(chain) = chains.iter_mut().find(|chain| chain.name == name && chain.table == table) {
                chain.rules.push(rule);
            }
        }
        Ok(Self { socket, chains })
    }

    pub fn elements(&self, table: &Table, set: &str) -> Option<Vec<Element>> {
        let request = Message::new(&[table.0, 0, 0, 0]).with_text(NFTA_TABLE, &table.1);
        let element = |item: &[u8]| {
            let [key, data, flags] = attributes(item, [NFTA_SET_ELEM_KEY, NFTA_SET_ELEM_DATA, NFTA_SET_ELEM_FLAGS]);
            let is_end = number(flags).unwrap_or(0) & libc::NFT_SET_ELEM_INTERVAL_END as u32 != 0;
            Some(Element { key: value(key)?.to_vec(), is_end, data: data.unwrap_or_default().to_vec() })
        };
        let rows =
            self.socket.dump(kind(libc::NFT_MSG_GETSETELEM), &request.with_text(NFTA_SET_ELEM_LIST_SET, set), |row| {
                Some(
                    items(attributes(row.get(4..)?, [NFTA_SET_ELEM_LIST_ELEMENTS])[0]?)
                        .filter_map(element)
                        .collect::<Vec<_>>(),
                )
            });
        Some(rows.ok()?.into_iter().flatten().collect())
    }
}
