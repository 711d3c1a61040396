//! DNS messages as bytes (RFC 1035, and RFC 6891 for EDNS). Any bytes may be given to the parser.

use std::collections::BTreeMap;

pub mod kind {
    pub const A: u16 = 1;
    pub const NS: u16 = 2;
    pub const CNAME: u16 = 5;
    pub const SOA: u16 = 6;
    pub const PTR: u16 = 12;
    pub const MX: u16 = 15;
    pub const TXT: u16 = 16;
    pub const SRV: u16 = 33;
    pub const OPT: u16 = 41;
    pub const IXFR: u16 = 251;
    pub const AXFR: u16 = 252;
    pub const ANY: u16 = 255;
}

pub mod code {
    pub const NO_ERROR: u16 = 0;
    pub const FORMAT_ERROR: u16 = 1;
    pub const SERVER_FAILURE: u16 = 2;
    pub const NO_SUCH_NAME: u16 = 3;
    pub const NOT_IMPLEMENTED: u16 = 4;
    pub const REFUSED: u16 = 5;
    pub const BAD_VERSION: u16 = 16;
}

pub mod flag {
    pub const RESPONSE: u16 = 0x8000;
    pub const OPCODE: u16 = 0x7800;
    pub const AUTHORITATIVE: u16 = 0x0400;
    pub const TRUNCATED: u16 = 0x0200;
    pub const RECURSION_DESIRED: u16 = 0x0100;
    pub const RECURSION_AVAILABLE: u16 = 0x0080;
    pub const AUTHENTIC: u16 = 0x0020;
    pub const CHECKING_DISABLED: u16 = 0x0010;
    pub const CODE: u16 = 0x000f;
}

pub const HEADER: usize = 12;
pub const INTERNET: u16 = 1;
const MAX_LABEL: usize = 63;
const MAX_NAME: usize = 255;
const POINTER: u16 = 0xc000;
const OPT_LENGTH: usize = 11;
const DNSSEC_OK: u32 = 0x8000;
/// Compression lets a few bytes stand for hundreds, so the size of a message does not bound that of its records.
const MAX_RECORDS: usize = 1024;

/// A valid name as it is sent, uncompressed: each label after its length, and then a zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(Vec<u8>);

impl Name {
    /// None if a label is empty, or it or the whole is too long.
    pub fn new(text: &str) -> Option<Self> {
        let mut bytes = Vec::with_capacity(text.len() + 2);
        for label in text.strip_suffix('.').unwrap_or(text).split('.') {
            bytes.push((1..=MAX_LABEL).contains(&label.len()).then_some(label.len() as u8)?);
            bytes.extend(label.as_bytes());
        }
        bytes.push(0);
        (bytes.len() <= MAX_NAME).then_some(Self(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// No length is as great as the code of a letter.
    pub fn to_lowercase(&self) -> Self {
        Self(self.0.to_ascii_lowercase())
    }

    /// A label that is not text comes as one that no name in a cluster has.
    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.suffixes().map(|suffix| str::from_utf8(first_label(suffix)).unwrap_or("?"))
    }

    /// From the whole name to its last label.
    fn suffixes(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::successors(Some(&self.0[..]), |rest| rest.get(1 + usize::from(*rest.first()?)..))
            .take_while(|rest| rest.len() > 1)
    }
}

fn first_label(name: &[u8]) -> &[u8] {
    &name[1..=usize::from(name[0])]
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub name: Name,
    pub kind: u16,
    pub class: u16,
}

/// Of the class Internet. Names in its data are not compressed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub name: Name,
    pub kind: u16,
    pub ttl: u32,
    pub data: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edns {
    /// The largest datagram that the sender takes.
    pub size: u16,
    pub version: u8,
    pub wants_signatures: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub id: u16,
    /// Without the code.
    pub flags: u16,
    /// Above 15 only with `edns`.
    pub code: u16,
    pub question: Option<Question>,
    pub answers: Vec<Record>,
    pub authorities: Vec<Record>,
    pub additions: Vec<Record>,
    pub edns: Option<Edns>,
}

impl Message {
    /// Only the id, the flags and the code.
    pub fn parse_header(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader { bytes: bytes.get(..HEADER)?, at: 0 };
        let (id, flags) = (reader.u16()?, reader.u16()?);
        Some(Self { id, flags: flags & !flag::CODE, code: flags & flag::CODE, ..Self::default() })
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (mut this, mut reader) = (Self::parse_header(bytes)?, Reader { bytes, at: 4 });
        let (questions, counts) = (reader.u16()?, [reader.u16()?, reader.u16()?, reader.u16()?].map(usize::from));
        if questions > 1 || counts.iter().sum::<usize>() > MAX_RECORDS {
            return None;
        }
        if questions == 1 {
            this.question = Some(Question { name: reader.name()?, kind: reader.u16()?, class: reader.u16()? });
        }
        for (section, count) in [&mut this.answers, &mut this.authorities, &mut this.additions].into_iter().zip(counts)
        {
            for _ in 0..count {
                let (record, class) = reader.record()?;
                if record.kind == kind::OPT {
                    let [high_code, version, ..] = record.ttl.to_be_bytes();
                    let edns = Edns { size: class, version, wants_signatures: record.ttl & DNSSEC_OK != 0 };
                    if this.edns.replace(edns).is_some() {
                        return None;
                    }
                    this.code |= u16::from(high_code) << 4;
                } else if class == INTERNET {
                    section.push(record);
                }
            }
        }
        Some(this)
    }

    /// With as many records as fit in `limit` bytes, which is at least 512. It is marked as truncated if more than
    /// additions are left out.
    pub fn encode(&self, limit: u16) -> Vec<u8> {
        let mut writer = Writer { bytes: vec![0; HEADER], names: BTreeMap::new() };
        if let Some(question) = &self.question {
            writer.name(&question.name);
            writer.numbers(&[question.kind, question.class]);
        }
        let room = usize::from(limit).saturating_sub(self.edns.map_or(0, |_| OPT_LENGTH));
        let (mut flags, mut counts) = (self.flags | self.code & flag::CODE, [0; 3]);
        let sections = [(&self.answers, flag::TRUNCATED), (&self.authorities, flag::TRUNCATED), (&self.additions, 0)];
        'full: for ((records, mark), count) in sections.into_iter().zip(&mut counts) {
            for record in records {
                let start = writer.bytes.len();
                writer.record(record);
                if writer.bytes.len() > room {
                    writer.bytes.truncate(start);
                    flags |= mark;
                    break 'full;
                }
                *count += 1;
            }
        }
        if let Some(edns) = self.edns {
            let signatures = if edns.wants_signatures { DNSSEC_OK as u16 } else { 0 };
            writer.bytes.push(0);
            writer.numbers(&[kind::OPT, edns.size, self.code >> 4 << 8 | u16::from(edns.version), signatures, 0]);
            counts[2] += 1;
        }
        let header = [self.id, flags, self.question.is_some().into(), counts[0], counts[1], counts[2]];
        writer.bytes[..HEADER].copy_from_slice(header.map(u16::to_be_bytes).as_flattened());
        writer.bytes
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        let taken = self.bytes.get(self.at..self.at + count)?;
        self.at += count;
        Some(taken)
    }

    fn u16(&mut self) -> Option<u16> {
        self.take(2)?.try_into().ok().map(u16::from_be_bytes)
    }

    fn name(&mut self) -> Option<Name> {
        let (mut name, mut cursor, mut end) = (Vec::new(), Reader { ..*self }, None);
        // The longest name has 128 labels, and each may be reached by a pointer. Pointers in a circle end here too.
        for _ in 0..=MAX_NAME {
            let length = usize::from(*cursor.bytes.get(cursor.at)?);
            if length > MAX_LABEL {
                let (here, target) = (cursor.at, usize::from(cursor.u16()?.checked_sub(POINTER)?));
                end.get_or_insert(cursor.at);
                cursor.at = (HEADER..here).contains(&target).then_some(target)?;
                continue;
            }
            name.extend(cursor.take(1 + length)?);
            if name.len() > MAX_NAME {
                return None;
            }
            if length == 0 {
                self.at = end.unwrap_or(cursor.at);
                return Some(Name(name));
            }
        }
        None
    }

    /// And its class.
    fn record(&mut self) -> Option<(Record, u16)> {
        let (name, kind, class) = (self.name()?, self.u16()?, self.u16()?);
        let ttl = u32::from(self.u16()?) << 16 | u32::from(self.u16()?);
        let end = usize::from(self.u16()?) + self.at;
        // Where the data may hold compressed names. The numbers are the obsolete types for mail.
        let (before, names) = match kind {
            kind::NS | kind::CNAME | kind::PTR | 3 | 4 | 7..=9 => (0, 1),
            kind::SOA | 14 => (0, 2),
            kind::MX => (2, 1),
            kind::SRV => (6, 1),
            _ => (0, 0),
        };
        let mut data = self.take(before)?.to_vec();
        for _ in 0..names {
            data.extend(self.name()?.0);
        }
        data.extend(self.take(end.checked_sub(self.at)?)?);
        Some((Record { name, kind, ttl, data }, class))
    }
}

struct Writer<'a> {
    bytes: Vec<u8>,
    /// Where each name, and each end of one, was first written.
    names: BTreeMap<&'a [u8], u16>,
}

impl<'a> Writer<'a> {
    fn numbers(&mut self, numbers: &[u16]) {
        self.bytes.extend(numbers.iter().flat_map(|number| number.to_be_bytes()));
    }

    fn name(&mut self, name: &'a Name) {
        for suffix in name.suffixes() {
            if let Some(&at) = self.names.get(suffix) {
                return self.numbers(&[POINTER | at]);
            }
            if self.bytes.len() <= usize::from(!POINTER) {
                self.names.insert(suffix, self.bytes.len() as u16);
            }
            self.bytes.push(suffix[0]);
            self.bytes.extend(first_label(suffix));
        }
        self.bytes.push(0);
    }

    /// Data too long for its length field is too long for any message, so the caller takes it back.
    fn record(&mut self, record: &'a Record) {
        self.name(&record.name);
        self.numbers(&[record.kind, INTERNET, (record.ttl >> 16) as u16, record.ttl as u16, record.data.len() as u16]);
        self.bytes.extend(&record.data);
    }
}
