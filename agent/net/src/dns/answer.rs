//! Decides what to do with a client's packet. It does no I/O: what needs another server comes back as an [`Errand`].

use std::collections::BTreeSet;

use coracle_clock::Random;

use super::{
    wire::{Edns, HEADER, INTERNET, Message, Name, Question, code, flag, kind},
    zone::{self, Data},
};
use crate::ClusterMap;

/// The largest query that is read, and the largest datagram that is sent.
pub const MAX_DATAGRAM: u16 = 4096;
/// What every client takes.
const PLAIN_DATAGRAM: u16 = 512;
/// Crosses nearly any path without fragments, so no more is asked of another server.
const UNFRAGMENTED_DATAGRAM: u16 = 1232;
const MAX_ALIASES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Transport {
    Udp,
    Tcp,
}

pub enum Step {
    Ignore,
    Reply(Vec<u8>),
    Ask(Box<Errand>),
}

/// A reply that waits for another server's.
pub struct Errand {
    /// What to ask, with id 0 and in lower case, so that equal questions are equal bytes.
    pub query: Vec<u8>,
    /// It holds the aliases that led out of the cluster, if any did.
    reply: Message,
    limit: u16,
    transport: Transport,
}

pub fn step(map: &ClusterMap, packet: &[u8], transport: Transport, random: &Random) -> Step {
    // To answer an answer could start an endless exchange.
    let Some(header) = Message::parse_header(packet).filter(|it| it.flags & flag::RESPONSE == 0) else {
        return Step::Ignore;
    };
    let query = Message::parse(packet).unwrap_or(header);
    let limit = match transport {
        Transport::Udp => query.edns.map_or(0, |edns| edns.size).clamp(PLAIN_DATAGRAM, MAX_DATAGRAM),
        Transport::Tcp => u16::MAX,
    };
    let echoed = query.flags & (flag::OPCODE | flag::RECURSION_DESIRED | flag::CHECKING_DISABLED);
    let mut reply = Message {
        id: query.id,
        flags: echoed | flag::RESPONSE | flag::RECURSION_AVAILABLE,
        question: query.question.clone(),
        edns: query.edns.map(|edns| Edns { size: MAX_DATAGRAM, version: 0, ..edns }),
        ..Message::default()
    };
    match &query.question {
        _ if query.flags & flag::OPCODE != 0 => reply.code = code::NOT_IMPLEMENTED,
        None => reply.code = code::FORMAT_ERROR,
        _ if query.edns.is_some_and(|edns| edns.version != 0) => reply.code = code::BAD_VERSION,
        Some(it) if it.class != INTERNET || matches!(it.kind, kind::AXFR | kind::IXFR) => reply.code = code::REFUSED,
        Some(question) => {
            if let Some(name) = resolve(map, question, &mut reply, random) {
                let question = Some(Question { name: name.to_lowercase(), ..*question });
                let mut onward = Message { flags: flag::RECURSION_DESIRED, question, ..Message::default() };
                if reply.answers.is_empty() {
                    onward.flags = query.flags & (flag::RECURSION_DESIRED | flag::AUTHENTIC | flag::CHECKING_DISABLED);
                    onward.edns = query.edns.map(|edns| Edns { size: limit.min(UNFRAGMENTED_DATAGRAM), ..edns });
                }
                return Step::Ask(Box::new(Errand { query: onward.encode(PLAIN_DATAGRAM), reply, limit, transport }));
            }
        }
    }
    Step::Reply(reply.encode(limit))
}

/// Adds what the cluster knows to `reply`. Returns the name outside it at which the search must go on.
fn resolve(map: &ClusterMap, question: &Question, reply: &mut Message, random: &Random) -> Option<Name> {
    let mut name = question.name.clone();
    for _ in 0..=MAX_ALIASES {
        let Some(entry) = zone::find(map, &name, question.kind) else { return Some(name) };
        reply.flags |= flag::AUTHORITATIVE;
        reply.code = if entry.data.is_some() { code::NO_ERROR } else { code::NO_SUCH_NAME };
        let mut data = entry.data.unwrap_or_default();
        let is_wanted = |data: &Data| question.kind == kind::ANY || question.kind == data.kind();
        if let [alias @ Data::Alias(target)] = &data[..] {
            let Some(target) = Name::new(target) else { break };
            reply.answers.extend(alias.record(std::mem::replace(&mut name, target)));
            if is_wanted(alias) {
                return None;
            }
            continue;
        }
        data.retain(is_wanted);
        if data.is_empty() {
            reply.authorities.extend(Name::new(entry.zone).and_then(|zone| Data::Authority.record(zone)));
        } else if data.len() > 1 && question.kind == kind::A {
            // Most clients take the first address.
            let first = random.below(data.len());
            data.rotate_left(first);
        }
        reply.answers.extend(data.iter().filter_map(|data| data.record(name.clone())));
        let mut seen = BTreeSet::new();
        let additions = data.iter().filter_map(Data::addition);
        reply.additions.extend(additions.filter(|it| seen.insert([it.name.bytes(), &it.data].concat())));
        return None;
    }
    reply.answers.clear();
    reply.code = code::SERVER_FAILURE;
    None
}

impl Errand {
    /// Whether a truncated answer must be fetched whole. Otherwise the client decides that.
    pub fn needs_whole(&self) -> bool {
        self.transport == Transport::Tcp || !self.reply.answers.is_empty()
    }

    pub fn fail(mut self, code: u16) -> Vec<u8> {
        self.reply.code = code;
        self.reply.encode(self.limit)
    }

    /// The client's reply, given the other server's.
    pub fn finish(mut self, answer: &[u8]) -> Vec<u8> {
        if self.reply.answers.is_empty() {
            return self.relay(answer);
        }
        let Some(answer) = Message::parse(answer).filter(|answer| answer.code <= flag::CODE) else {
            return self.fail(code::SERVER_FAILURE);
        };
        self.reply.flags |= answer.flags & flag::TRUNCATED;
        self.reply.code = answer.code;
        self.reply.answers.extend(answer.answers);
        self.reply.authorities.extend(answer.authorities.into_iter().filter(|record| record.kind == kind::SOA));
        self.reply.encode(self.limit)
    }

    /// The answer passes as it is, but for the client's id and its spelling of the name.
    fn relay(mut self, answer: &[u8]) -> Vec<u8> {
        if answer.len() > self.limit.into() {
            self.reply.flags |= flag::TRUNCATED;
            return self.reply.encode(self.limit);
        }
        let name = self.reply.question.as_ref().map_or(&[][..], |question| question.name.bytes());
        match (answer.get(2..HEADER), answer.get(HEADER + name.len()..)) {
            (Some(header), Some(rest)) => [&self.reply.id.to_be_bytes(), header, name, rest].concat(),
            _ => self.fail(code::SERVER_FAILURE),
        }
    }
}
