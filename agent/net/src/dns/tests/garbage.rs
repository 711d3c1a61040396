//! Seeded damage to packets, from clients and from other servers.

use coracle_clock::Random;

use super::*;
use crate::dns::{
    answer::{Step, Transport, step},
    upstream::answers,
};

const NAMES: [&str; 7] =
    ["big.@", "_http._tcp.db.@", "away.@", "circle.@", "alias.@", "a.test", "2.0.42.10.in-addr.arpa"];
const KINDS: [u16; 7] = [kind::A, kind::SRV, kind::PTR, kind::CNAME, kind::SOA, kind::MX, kind::ANY];

fn any_query(random: &Random) -> Vec<u8> {
    let edns = edns(random.u64() as u16).filter(|_| random.below(2) == 0);
    Message { edns, ..query(NAMES[random.below(NAMES.len())], KINDS[random.below(KINDS.len())]) }.encode(512)
}

fn damaged(mut bytes: Vec<u8>, random: &Random) -> Vec<u8> {
    for _ in 0..random.below(4) {
        let at = random.below(bytes.len());
        let end = bytes.len().min(at + random.below(3));
        match random.below(8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.splice(at..end, (0..random.below(300)).map(|_| random.u64() as u8))),
            2 | 3 => drop(bytes.splice(at..end, [0xc0, random.below(at + 4) as u8])),
            _ => drop(bytes.splice(at..end, [random.u64() as u8 >> random.below(8)])),
        }
    }
    bytes
}

#[test]
fn any_packet_from_a_client_gets_a_well_formed_reply_or_none() {
    let (map, mut outcomes) = (map(), [0; 3]);
    for seed in 0..20_000 {
        let random = Random::seeded(seed);
        let packet = damaged(any_query(&random), &random);
        let (outcome, reply) = match step(&map, &packet, Transport::Udp, &random) {
            Step::Ignore => (0, None),
            Step::Reply(reply) => (1, Some(reply)),
            Step::Ask(errand) => {
                let answer = answer_to(&errand.query, 1).encode(512);
                (2, Some(errand.finish(&answer)))
            }
        };
        outcomes[outcome] += 1;
        let Some(reply) = reply else { continue };
        assert!(Message::parse(&reply).is_some() && reply[..2] == packet[..2] && reply.len() <= 4096, "seed {seed}");
        assert!(
            matches!(step(&map, &reply, Transport::Udp, &random), Step::Ignore),
            "seed {seed}: a reply is answered"
        );
    }
    assert!(outcomes.iter().all(|count| *count > 100), "{outcomes:?}");
}

#[test]
fn any_packet_from_another_server_gives_a_reply_to_the_clients_question() {
    let map = map();
    for seed in 0..10_000 {
        let random = Random::seeded(seed);
        let packet = query(["away.@", "a.test"][random.below(2)], kind::A).encode(512);
        let Step::Ask(errand) = step(&map, &packet, Transport::Udp, &random) else { panic!("seed {seed}") };
        let mut answer = answer_to(&errand.query, random.below(40) as u8);
        for record in answer.answers.iter_mut().take(3) {
            record.kind = KINDS[random.below(KINDS.len())];
            record.data = b"\x01a\xc0\x0c\x01b\xc0\x0c\x00".into();
        }
        let answer = damaged(answer.encode(4096), &random);
        let is_taken = answers(&answer, &errand.query);
        let reply = errand.finish(&answer);
        assert!(reply.len() <= 512 && (!is_taken || answers(&reply, &packet)), "seed {seed}");
    }
}

#[test]
fn names_that_go_in_circles_or_on_too_long_are_refused() {
    let too_long = [b"\x01a".repeat(128), vec![0]].concat();
    for name in [&b"\xc0\x0c"[..], b"\x01a\xc0\x0c", b"\xc0\x0e\xc0\x0c", b"\xc0\x02", b"\x40a\0", &too_long] {
        assert_eq!(Message::parse(&[b"\0\0\0\0\0\x01\0\0\0\0\0\0", name, b"\0\x01\0\x01"].concat()), None, "{name:?}");
    }
}
