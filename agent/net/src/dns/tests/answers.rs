use coracle_clock::Random;

use super::*;
use crate::dns::{
    answer::{Errand, Step, Transport, step},
    upstream::{answers, parse_servers},
    wire::code::*,
};

fn reply_by(transport: Transport, query: &Message) -> (Message, usize) {
    let Step::Reply(bytes) = step(&map(), &query.encode(512), transport, &Random::seeded(1)) else {
        panic!("{query:?}")
    };
    let reply = Message::parse(&bytes).unwrap();
    assert_eq!((reply.id, &reply.question), (query.id, &query.question));
    (reply, bytes.len())
}

fn reply(query: &Message) -> Message {
    reply_by(Transport::Udp, query).0
}

fn errand(query: &Message) -> Box<Errand> {
    let Step::Ask(errand) = step(&map(), &query.encode(512), Transport::Udp, &Random::seeded(1)) else {
        panic!("{query:?}")
    };
    errand
}

/// The records' data, sorted.
fn shown(records: &[Record]) -> String {
    let text = |mut bytes: &[u8]| {
        let mut labels = Vec::new();
        while let [length @ 1..=63, rest @ ..] = bytes {
            labels.push(str::from_utf8(&rest[..usize::from(*length)]).unwrap().to_owned());
            bytes = &rest[usize::from(*length)..];
        }
        labels.join(if bytes.is_empty() { "" } else { "." }).replace("ns.svc.cluster.local", "@")
    };
    let show = |record: &Record| match (record.kind, &record.data[..]) {
        (kind::A, &[a, b, c, d]) => Ipv4Addr::new(a, b, c, d).to_string(),
        (kind::SRV, [0, 0, 0, weight, high, low, target @ ..]) => {
            format!("{weight} {} {}", u16::from_be_bytes([*high, *low]), text(target))
        }
        (_, data) => text(data),
    };
    let mut all: Vec<_> = records.iter().map(show).collect();
    all.sort();
    all.join(", ")
}

#[test]
fn each_form_of_name_has_its_records() {
    for (name, kind, answers, additions) in [
        ("web.@", kind::A, "10.43.0.7", ""),
        ("WEB.Ns.SVC.cluster.LOCAL", kind::A, "10.43.0.7", ""),
        ("10-42-0-2.web.@", kind::A, "10.42.0.2", ""),
        ("db.@", kind::A, "10.42.0.2, 10.42.0.3", ""),
        ("db-0.db.@", kind::A, "10.42.0.2", ""),
        ("10-42-0-3.db.@", kind::A, "10.42.0.3", ""),
        ("1-2-3-4.any.pod.cluster.local", kind::A, "1.2.3.4", ""),
        ("_http._tcp.web.@", kind::SRV, "100 80 web.@", "10.43.0.7"),
        ("_LOG._udp.web.@", kind::SRV, "100 514 web.@", "10.43.0.7"),
        ("web.@", kind::SRV, "50 514 web.@, 50 80 web.@", "10.43.0.7"),
        ("_http._tcp.db.@", kind::SRV, "50 8080 10-42-0-3.db.@, 50 8080 db-0.db.@", "10.42.0.2, 10.42.0.3"),
        ("db-0.db.@", kind::ANY, "10.42.0.2, 100 8080 db-0.db.@", "10.42.0.2"),
        ("7.0.43.10.in-addr.arpa", kind::PTR, "web.@", ""),
        ("2.0.42.10.IN-ADDR.arpa", kind::PTR, "db-0.db.@", ""),
        ("alias.@", kind::CNAME, "web.@", ""),
        ("alias.@", kind::A, "10.43.0.7, web.@", ""),
        ("away.@", kind::CNAME, "Example.test", ""),
        ("dns-version.cluster.local", kind::TXT, "1.1.0", ""),
        ("cluster.local", kind::SOA, "ns.dns.cluster.local", ""),
        ("cluster.local", kind::NS, "ns.dns.cluster.local", "10.43.0.10"),
    ] {
        let reply = reply(&query(name, kind));
        assert_eq!((reply.code, &*shown(&reply.answers), &*shown(&reply.additions)), (0, answers, additions), "{name}");
        assert_eq!(reply.answers[0].name, super::name(name));
        assert!(reply.flags == 0x8580 && reply.answers.iter().all(|record| record.ttl == 5), "{name}");
    }
}

#[test]
fn a_denial_tells_whether_the_name_exists_and_for_how_long_it_holds() {
    let existing = "web.@ db-0.db.@ _tcp.web.@ _http._tcp.db.@ alias.@ @ svc.cluster.local cluster.local \
                    pod.cluster.local ns.pod.cluster.local 7.0.43.10.in-addr.arpa";
    let missing = "no.@ empty.@ _tcp.empty.@ db-1.db.@ 10-42-0-4.db.@ _http._udp.web.@ _sctp.web.@ a.b.c.web.@ \
                   a.alias.@ broken.@ no.svc.cluster.local no.cluster.local 1-2-3.ns.pod.cluster.local \
                   3.0.42.10.in-addr.arpa";
    for (names, code) in [(existing, NO_ERROR), (missing, NO_SUCH_NAME)] {
        for text in names.split(' ') {
            let reply = reply(&query(text, AAAA));
            assert!(reply.code == code && reply.answers.iter().all(|it| it.kind == kind::CNAME), "{text}");
            let [soa] = &reply.authorities[..] else { panic!("{text}") };
            assert_eq!(soa.name, name(if text.ends_with("arpa") { "in-addr.arpa" } else { "cluster.local" }));
            assert!(soa.kind == kind::SOA && soa.data.ends_with(&[0, 0, 0, 5]), "{text}");
        }
    }
}

#[test]
fn what_cannot_be_answered_gets_the_code_that_says_why() {
    let web = || query("web.@", kind::A);
    for (query, code) in [
        (query("circle.@", kind::A), SERVER_FAILURE),
        (query("long.@", kind::A), SERVER_FAILURE),
        (query("cluster.local", kind::AXFR), REFUSED),
        (Message { question: Some(Question { class: 3, ..web().question.unwrap() }), ..web() }, REFUSED),
        (Message { question: None, ..web() }, FORMAT_ERROR),
        (Message { flags: 5 << 11, ..web() }, NOT_IMPLEMENTED),
        (Message { edns: edns(512).map(|it| Edns { version: 1, ..it }), ..web() }, BAD_VERSION),
    ] {
        let reply = reply(&query);
        assert_eq!((reply.code, reply.answers.len()), (code, 0), "{query:?}");
    }
}

#[test]
fn a_reply_holds_as_much_as_the_client_takes() {
    for (transport, edns, count, length) in [
        (Transport::Udp, None, 29, 506),
        (Transport::Udp, edns(0), 28, 501),
        (Transport::Udp, edns(1232), 73, 1221),
        (Transport::Udp, edns(4096), 100, 1653),
        (Transport::Tcp, None, 100, 1642),
    ] {
        let (reply, found) = reply_by(transport, &Message { edns, ..query("big.@", kind::A) });
        assert_eq!((reply.answers.len(), found, reply.edns.is_some()), (count, length, edns.is_some()));
        assert_eq!(reply.flags & flag::TRUNCATED != 0, count < 100);
    }
}

#[test]
fn the_first_address_of_a_headless_service_varies() {
    let (map, random, packet) = (map(), Random::seeded(1), query("db.@", kind::A).encode(512));
    let first = |_| match step(&map, &packet, Transport::Udp, &random) {
        Step::Reply(bytes) => Message::parse(&bytes).unwrap().answers[0].data[3],
        _ => 0,
    };
    assert_eq!((0..20).map(first).collect::<std::collections::BTreeSet<_>>(), [2, 3].into());
}

#[test]
fn other_names_are_relayed_under_the_clients_id_and_spelling() {
    for text in ["Example.TEST", "local", "xcluster.local", "1.2.0.192.in-addr.arpa"] {
        let errand = errand(&query(text, kind::A));
        let answer = answer_to(&errand.query, 2).encode(512);
        assert_eq!(errand.finish(&answer), answer_to(&query(text, kind::A).encode(512), 2).encode(512));
    }
    let errand = errand(&query("a.test", kind::A));
    let too_long = answer_to(&errand.query, 100).encode(4096);
    assert_ne!(Message::parse(&errand.finish(&too_long)).unwrap().flags & flag::TRUNCATED, 0);
}

#[test]
fn an_alias_is_followed_out_of_the_cluster() {
    let errand = errand(&query("away.@", kind::A));
    assert_eq!(Message::parse(&errand.query).unwrap().question, query("example.test", kind::A).question);
    // An alias whose data points into the question, and an address whose name points into that data.
    let mut answer = answer_to(&errand.query, 0).encode(512);
    answer[7] = 2;
    answer.extend(
        b"\xc0\x0c\0\x05\0\x01\0\0\0\x09\0\x06\x03cdn\xc0\x14\xc0\x2a\0\x01\0\x01\0\0\0\x09\0\x04\xc0\0\x02\x01",
    );
    let reply = Message::parse(&errand.finish(&answer)).unwrap();
    let owners: Vec<_> = reply.answers.iter().map(|record| record.name.clone()).collect();
    assert_eq!(owners, ["away.@", "example.test", "cdn.test"].map(name));
    assert_eq!(shown(&reply.answers), "192.0.2.1, Example.test, cdn.test");
}

#[test]
fn only_a_response_with_the_same_id_and_question_is_an_answer() {
    let asked = query("a.test", kind::A).encode(512);
    let answer = |text, kind| answer_to(&query(text, kind).encode(512), 1);
    for (answer, expected) in [
        (answer("A.test", kind::A), true),
        (answer("b.test", kind::A), false),
        (answer("a.test", AAAA), false),
        (Message { id: 8, ..answer("a.test", kind::A) }, false),
        (Message { flags: 0, ..answer("a.test", kind::A) }, false),
        (Message { question: None, ..answer("a.test", kind::A) }, false),
    ] {
        assert_eq!(answers(&answer.encode(512), &asked), expected, "{answer:?}");
    }
}

#[test]
fn the_first_three_usable_servers_of_the_file_count() {
    let text = "# nameserver 192.0.2.9\nnameserver\nnameserver x\nsortlist 192.0.2.8\nnameserver\t127.0.0.53#stub\n\
                nameserver fe80::1%lo\nnameserver ::1\nnameserver 192.0.2.1\n";
    assert_eq!(parse_servers(text, 53), ["127.0.0.53:53", "[fe80::1%1]:53", "[::1]:53"].map(|it| it.parse().unwrap()));
}
