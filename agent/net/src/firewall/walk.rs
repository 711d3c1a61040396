//! What a chain would do with the first packet of a flow. It knows the conditions that firewalls commonly use, in
//! nftables' own form and in iptables-nft's; a rule with any other condition is taken not to match.

use std::net::Ipv4Addr;

use nix::libc;

use super::ruleset::{Chain, Ruleset, number, value};
use crate::{
    Protocol,
    netlink::{attributes, field, items, text},
};

const NFTA_DATA_VERDICT: u16 = 2;
/// The kernel's own limit for jumps.
const DEEPEST: usize = 16;
/// Connection tracking's bit for a new flow.
const NEW: u32 = 1 << 3;

#[derive(Clone)]
pub struct End {
    pub link: String,
    pub index: Option<u32>,
    pub address: Ipv4Addr,
}

pub struct Packet {
    pub from: End,
    pub to: End,
    pub protocol: Protocol,
    pub port: u16,
}

enum Verdict {
    Accept,
    Drop,
    Return,
    Jump(String),
    Goto(String),
}

pub fn is_dropped(rules: &Ruleset, chain: &Chain, packet: &Packet) -> bool {
    walk(rules, chain, packet, 0).unwrap_or(chain.drops_the_rest)
}

/// Whether it is dropped. None if the chain does not decide.
fn walk(rules: &Ruleset, chain: &Chain, packet: &Packet, depth: usize) -> Option<bool> {
    let enter = |name: String| {
        let next = rules.chains.iter().find(|it| it.name == name && it.table == chain.table && depth < DEEPEST)?;
        walk(rules, next, packet, depth + 1)
    };
    for rule in &chain.rules {
        match verdict_of(rule, rules, chain, packet) {
            Some(Verdict::Accept) => return Some(false),
            Some(Verdict::Drop) => return Some(true),
            Some(Verdict::Return) => return None,
            Some(Verdict::Goto(name)) => return enter(name),
            Some(Verdict::Jump(name)) => {
                if let Some(is_dropped) = enter(name) {
                    return Some(is_dropped);
                }
            }
            None => {}
        }
    }
    None
}

/// Four of 16 bytes, numbered from 1, which are also sixteen of 4 bytes, numbered from 8.
struct Registers([u8; 64]);

impl Registers {
    fn at(&mut self, register: Option<&[u8]>, length: usize) -> Option<&mut [u8]> {
        let start = match number(register)? as usize {
            wide @ 1..=4 => (wide - 1) * 16,
            narrow @ 8..=23 => (narrow - 8) * 4,
            _ => return None,
        };
        self.0.get_mut(start..)?.get_mut(..length)
    }

    fn store(&mut self, register: Option<&[u8]>, bytes: &[u8]) -> Option<()> {
        let room = self.at(register, bytes.len().next_multiple_of(4))?;
        room.fill(0);
        room[..bytes.len()].copy_from_slice(bytes);
        Some(())
    }
}

/// Each arm names its expression's attributes, which linux/netfilter/nf_tables.h numbers from 1.
fn verdict_of(rule: &[u8], rules: &Ruleset, chain: &Chain, packet: &Packet) -> Option<Verdict> {
    let mut registers = Registers([0; 64]);
    for expression in items(rule) {
        let [name, data] = attributes(expression, [1, 2]);
        match (&*text(name?), attributes(data.unwrap_or_default(), [1, 2, 3, 4, 5])) {
            ("counter" | "log" | "limit", _) => {}
            ("meta", [to, key, ..]) => registers.store(to, &packet.meta(number(key)?)?)?,
            ("ct", [to, key, ..]) if number(key)? == libc::NFT_CT_STATE as u32 => {
                registers.store(to, &NEW.to_ne_bytes())?
            }
            ("payload", [to, base, offset, length, _]) => {
                registers.store(to, &packet.payload(number(base)?, number(offset)?, number(length)?)?)?;
            }
            ("bitwise", [from, to, _, mask, flips]) => {
                let (mask, flips) = (value(mask)?, value(flips)?);
                let bytes = registers.at(from, mask.len())?.iter().zip(mask).zip(flips);
                let result: Vec<_> = bytes.map(|((byte, mask), flips)| byte & mask ^ flips).collect();
                registers.store(to, &result)?;
            }
            ("cmp", [from, operator, other, ..]) => {
                let it = (*registers.at(from, value(other)?.len())?).cmp(value(other)?);
                let outcomes = [it.is_eq(), it.is_ne(), it.is_lt(), it.is_le(), it.is_gt(), it.is_ge()];
                outcomes.get(number(operator)? as usize)?.then_some(())?;
            }
            ("range", [from, is_negated, first, last, _]) => {
                let it = &*registers.at(from, value(first)?.len())?;
                ((value(first)?..=value(last)?).contains(&it) == (number(is_negated)? == 0)).then_some(())?;
            }
            ("lookup", [set, from, to, _, flags]) => {
                let elements = rules.elements(&chain.table, &text(set?))?;
                let key = &*registers.at(from, elements.first().map_or(0, |it| it.key.len()))?;
                let has_intervals = elements.iter().any(|it| it.is_end);
                let below = elements.iter().filter(|it| *it.key == *key || has_intervals && *it.key < *key);
                let found = below.max_by_key(|it| (&it.key, !it.is_end)).filter(|it| !it.is_end);
                if to.is_some() {
                    return verdict_in(&found?.data);
                }
                (found.is_some() == (number(flags).unwrap_or(0) & libc::NFT_LOOKUP_F_INV as u32 == 0)).then_some(())?;
            }
            ("match", [name, _, settings, ..]) => packet.meets(&text(name?), settings?)?.then_some(())?,
            ("immediate", [_, data, ..]) => return verdict_in(data?),
            ("reject", _) => return Some(Verdict::Drop),
            ("target", [name, ..]) if text(name?) == "REJECT" => return Some(Verdict::Drop),
            _ => return None,
        }
    }
    None
}

fn verdict_in(data: &[u8]) -> Option<Verdict> {
    let [code, chain] = attributes(attributes(data, [NFTA_DATA_VERDICT])[0]?, [1, 2]);
    match number(code)? as i32 {
        libc::NF_ACCEPT => Some(Verdict::Accept),
        libc::NF_DROP => Some(Verdict::Drop),
        libc::NFT_RETURN => Some(Verdict::Return),
        libc::NFT_JUMP => Some(Verdict::Jump(text(chain?))),
        libc::NFT_GOTO => Some(Verdict::Goto(text(chain?))),
        _ => None,
    }
}

impl Packet {
    fn meta(&self, key: u32) -> Option<Vec<u8>> {
        let name = |end: &End| end.link.bytes().chain([0; libc::IFNAMSIZ]).take(libc::IFNAMSIZ).collect();
        Some(match key as i32 {
            libc::NFT_META_IIFNAME => name(&self.from),
            libc::NFT_META_OIFNAME => name(&self.to),
            libc::NFT_META_IIF => self.from.index.unwrap_or(0).to_ne_bytes().into(),
            libc::NFT_META_OIF => self.to.index.unwrap_or(0).to_ne_bytes().into(),
            libc::NFT_META_PROTOCOL => (libc::ETH_P_IP as u16).to_be_bytes().into(),
            libc::NFT_META_NFPROTO => vec![libc::NFPROTO_IPV4 as u8],
            libc::NFT_META_L4PROTO => vec![self.protocol as u8],
            _ => return None,
        })
    }

    fn payload(&self, base: u32, offset: u32, length: u32) -> Option<Vec<u8>> {
        let (start, known) = match base as i32 {
            libc::NFT_PAYLOAD_NETWORK_HEADER => {
                (9, [&[self.protocol as u8, 0, 0][..], &self.from.address.octets(), &self.to.address.octets()].concat())
            }
            libc::NFT_PAYLOAD_TRANSPORT_HEADER => (2, self.port.to_be_bytes().into()),
            _ => return None,
        };
        Some(known.get(offset.checked_sub(start)? as usize..)?.get(..length as usize)?.into())
    }

    /// iptables' extensions, whose settings are the structs of linux/netfilter/xt_*.h. None if it cannot tell.
    fn meets(&self, extension: &str, settings: &[u8]) -> Option<bool> {
        let word = |offset| field(settings, offset).map(u16::from_ne_bytes);
        match extension {
            "comment" => Some(true),
            // For any source port, and with nothing negated.
            "udp" if (word(0)?, word(2)?, *settings.get(8)?) == (0, u16::MAX, 0) => {
                Some((word(4)?..=word(6)?).contains(&self.port))
            }
            // For destination ports. A flag marks a port that starts a range.
            "multiport" if *settings.first()? == 1 => {
                let is_listed = |n: usize| {
                    let last = if *settings.get(32 + n)? == 0 { n } else { n + 1 };
                    Some((word(2 + 2 * n)?..=word(2 + 2 * last)?).contains(&self.port))
                };
                let is_any = (0..usize::from(*settings.get(1)?)).any(|n| is_listed(n) == Some(true));
                Some(is_any == (*settings.get(47)? == 0))
            }
            // For the state alone.
            "conntrack" if word(146)? & 0xfff == 1 => Some((u32::from(word(150)?) & NEW != 0) == (word(148)? & 1 == 0)),
            _ => None,
        }
    }
}
