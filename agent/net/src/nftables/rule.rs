//! A rule: tests of a packet, then what to do with it. Attribute numbers are those of linux/netfilter/nf_tables.h.

use std::net::SocketAddrV4;

use nix::libc::{self, NFT_CMP_EQ, NFT_CMP_NEQ, NFT_REG_1, NFT_REG_2};

use crate::{Subnet, netlink::Message};

const NFTA_LIST_ELEM: u16 = 1;
const NFT_FIB_RESULT_ADDRTYPE: i32 = 3;
const NFTA_FIB_F_SADDR: i32 = 1;
const NFTA_FIB_F_DADDR: i32 = 1 << 1;
const ICMP_PORT_UNREACHABLE: u8 = 3;
const IPS_DST_NAT: u32 = 1 << 5;
const NF_NAT_RANGE_PROTO_SPECIFIED: i32 = 1 << 1;
const NF_NAT_RANGE_PROTO_RANDOM_FULLY: i32 = 1 << 4;

/// Something known of a packet, as bytes. A value that is shorter than its field is compared as a prefix.
#[derive(Clone, Copy)]
pub enum Field {
    Source,
    Destination,
    Protocol,
    /// Only after a test of [`Field::Protocol`].
    DestinationPort,
    SourcePort,
    TcpFlags,
    /// The type and the code.
    IcmpKind,
    /// Of the packet that an ICMP error quotes.
    QuotedDestination,
    /// Likewise, if that packet has no IP options.
    QuotedDestinationPort,
    /// The link's name, padded with zeros.
    InLink,
    OutLink,
}

pub struct Rule(Message);

/// Attributes that are all numbers.
fn numbers(attributes: &[(u16, i32)]) -> Message {
    attributes.iter().fold(Message::new(&[]), |message, &(kind, value)| message.with_be(kind, value))
}

pub(super) fn data(value: &[u8]) -> Message {
    Message::new(&[]).with(1, value)
}

/// A verdict, as the value of a map's element.
pub(super) fn goto(chain: &str) -> Message {
    Message::new(&[]).with_nested(2, numbers(&[(1, libc::NFT_GOTO)]).with_text(2, chain))
}

impl Rule {
    pub fn new() -> Self {
        Self(Message::new(&[]))
    }

    pub(super) fn expressions(&self) -> &[u8] {
        self.0.bytes()
    }

    pub fn when(self, field: Field, value: &[u8]) -> Self {
        self.load(field).compare(NFT_CMP_EQ, value)
    }

    pub fn unless(self, field: Field, value: &[u8]) -> Self {
        self.load(field).compare(NFT_CMP_NEQ, value)
    }

    pub fn within(self, field: Field, subnet: Subnet) -> Self {
        self.load(field).mask(&(!subnet.host_mask()).to_be_bytes()).compare(NFT_CMP_EQ, &subnet.address.octets())
    }

    pub fn outside(self, field: Field, subnet: Subnet) -> Self {
        self.load(field).mask(&(!subnet.host_mask()).to_be_bytes()).compare(NFT_CMP_NEQ, &subnet.address.octets())
    }

    /// The destination is one of the node's addresses, whichever they are at that moment.
    pub fn bound_for_node(self) -> Self {
        self.local(NFTA_FIB_F_DADDR)
    }

    pub fn sent_by_node(self) -> Self {
        self.local(NFTA_FIB_F_SADDR)
    }

    fn local(self, end: i32) -> Self {
        self.then("fib", numbers(&[(1, NFT_REG_1), (2, NFT_FIB_RESULT_ADDRTYPE), (3, end)]))
            .compare(NFT_CMP_EQ, &u32::from(libc::RTN_LOCAL).to_ne_bytes())
    }

    /// The flow's destination has been translated.
    pub fn redirected(self) -> Self {
        self.then("ct", numbers(&[(1, NFT_REG_1), (2, libc::NFT_CT_STATUS)]))
            .mask(&IPS_DST_NAT.to_ne_bytes())
            .compare(NFT_CMP_NEQ, &[0; 4])
    }

    /// Only after a test for TCP.
    pub fn flagged(self, flag: u8) -> Self {
        self.load(Field::TcpFlags).mask(&[flag]).compare(NFT_CMP_NEQ, &[0])
    }

    /// Holds at random, for one packet in `count`.
    pub fn one_in(self, count: usize) -> Self {
        if count <= 1 {
            return self;
        }
        self.then("numgen", numbers(&[(1, NFT_REG_1), (2, count as i32), (3, libc::NFT_NG_RANDOM)]))
            .compare(NFT_CMP_EQ, &[0; 4])
    }

    pub fn among(self, key: &[Field], set: &str) -> Self {
        self.load_key(key).then("lookup", numbers(&[(2, NFT_REG_1)]).with_text(1, set))
    }

    pub fn not_among(self, key: &[Field], set: &str) -> Self {
        self.load_key(key).then("lookup", numbers(&[(2, NFT_REG_1), (5, libc::NFT_LOOKUP_F_INV)]).with_text(1, set))
    }

    /// Goes to the chain that the map has for this key, if any.
    pub fn dispatch(self, key: &[Field], map: &str) -> Self {
        self.load_key(key).then("lookup", numbers(&[(2, NFT_REG_1), (3, libc::NFT_REG_VERDICT)]).with_text(1, map))
    }

    /// Adds the source to the set, or renews it there. The rule ends here if the set is full.
    pub fn remember_source(self, set: &str, seconds: u32) -> Self {
        let update = numbers(&[(3, libc::NFT_DYNSET_OP_UPDATE), (4, NFT_REG_1)]).with_text(1, set);
        self.load(Field::Source).then("dynset", update.with(6, &(u64::from(seconds) * 1000).to_be_bytes()))
    }

    /// Refuses TCP. Unlike ICMP errors, resets are not rationed.
    pub fn reset(self) -> Self {
        self.then("reject", numbers(&[(1, libc::NFT_REJECT_TCP_RST)]))
    }

    pub fn refuse(self) -> Self {
        self.then("reject", numbers(&[(1, libc::NFT_REJECT_ICMP_UNREACH)]).with(2, &[ICMP_PORT_UNREACHABLE]))
    }

    pub fn redirect(self, target: SocketAddrV4) -> Self {
        let (kind, family, flags) = (libc::NFT_NAT_DNAT, libc::NFPROTO_IPV4, NF_NAT_RANGE_PROTO_SPECIFIED);
        self.set(NFT_REG_1, data(&target.ip().octets()))
            .set(NFT_REG_2, data(&target.port().to_be_bytes()))
            .then("nat", numbers(&[(1, kind), (2, family), (3, NFT_REG_1), (5, NFT_REG_2), (7, flags)]))
    }

    /// With a random port: two flows that start at once could otherwise pick the same, and one lose its packet.
    pub fn masquerade(self) -> Self {
        self.then("masq", numbers(&[(1, NF_NAT_RANGE_PROTO_RANDOM_FULLY)]))
    }

    pub fn jump(self, chain: &str) -> Self {
        self.verdict(numbers(&[(1, libc::NFT_JUMP)]).with_text(2, chain))
    }

    pub fn discard(self) -> Self {
        self.verdict(numbers(&[(1, libc::NF_DROP)]))
    }

    fn then(self, name: &str, attributes: Message) -> Self {
        Self(self.0.with_nested(NFTA_LIST_ELEM, Message::new(&[]).with_text(1, name).with_nested(2, attributes)))
    }

    fn load(self, field: Field) -> Self {
        self.load_into(NFT_REG_1, field)
    }

    /// The first four small registers are the parts of the first large one.
    fn load_key(self, key: &[Field]) -> Self {
        key.iter().zip(libc::NFT_REG32_00..).fold(self, |rule, (&field, register)| rule.load_into(register, field))
    }

    fn load_into(self, register: i32, field: Field) -> Self {
        let meta = |key| ("meta", numbers(&[(1, register), (2, key)]));
        let payload = |base, offset, size| ("payload", numbers(&[(1, register), (2, base), (3, offset), (4, size)]));
        let (name, attributes) = match field {
            Field::Source => payload(libc::NFT_PAYLOAD_NETWORK_HEADER, 12, 4),
            Field::Destination => payload(libc::NFT_PAYLOAD_NETWORK_HEADER, 16, 4),
            Field::DestinationPort => payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2),
            Field::SourcePort | Field::IcmpKind => payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 0, 2),
            Field::TcpFlags => payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 13, 1),
            Field::QuotedDestination => payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 8 + 16, 4),
            Field::QuotedDestinationPort => payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 8 + 20 + 2, 2),
            Field::Protocol => meta(libc::NFT_META_L4PROTO),
            Field::InLink => meta(libc::NFT_META_IIFNAME),
            Field::OutLink => meta(libc::NFT_META_OIFNAME),
        };
        self.then(name, attributes)
    }

    fn mask(self, mask: &[u8]) -> Self {
        let registers_and_size = numbers(&[(1, NFT_REG_1), (2, NFT_REG_1), (3, mask.len() as i32)]);
        self.then("bitwise", registers_and_size.with_nested(4, data(mask)).with_nested(5, data(&vec![0; mask.len()])))
    }

    fn compare(self, operator: i32, value: &[u8]) -> Self {
        self.then("cmp", numbers(&[(1, NFT_REG_1), (2, operator)]).with_nested(3, data(value)))
    }

    fn set(self, register: i32, value: Message) -> Self {
        self.then("immediate", numbers(&[(1, register)]).with_nested(2, value))
    }

    fn verdict(self, verdict: Message) -> Self {
        self.set(libc::NFT_REG_VERDICT, Message::new(&[]).with_nested(2, verdict))
    }
}
