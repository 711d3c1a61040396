mod answers;
mod garbage;
mod sockets;

use std::net::{Ipv4Addr, SocketAddrV4};

use super::wire::{Edns, INTERNET, Message, Name, Question, Record, flag, kind};
use crate::{ClusterMap, Endpoint, Host, Protocol, Service, ServicePort};

const AAAA: u16 = 28;

fn map() -> ClusterMap {
    let service = |name: &str| Service { namespace: "ns".into(), name: name.into(), ..Service::default() };
    let alias = |name, target: &str| Service { external_name: Some(target.into()), ..service(name) };
    let pod = |last| Ipv4Addr::new(10, 42, 0, last);
    let host = |last, name: Option<&str>| Host { address: pod(last), hostname: name.map(Into::into) };
    let port = |name: &str, protocol, port| {
        let endpoint =
            |last| Endpoint { target: SocketAddrV4::new(pod(last), 8080), is_local: true, is_ready: last < 4 };
        ServicePort { name: name.into(), protocol, port, node_port: None, endpoints: [2, 3, 4].map(endpoint).into() }
    };
    let ports = vec![port("http", Protocol::Tcp, 80), port("log", Protocol::Udp, 514)];
    let services = vec![
        alias("alias", "web.ns.svc.cluster.local."),
        alias("away", "Example.test"),
        Service { hosts: (10..110).map(|last| host(last, None)).collect(), ..service("big") },
        alias("broken", "gone.ns.svc.cluster.local"),
        alias("circle", "circle.ns.svc.cluster.local"),
        Service { hosts: vec![host(2, Some("db-0")), host(3, None)], ports: ports[..1].into(), ..service("db") },
        Service { ports: ports.clone(), ..service("empty") },
        alias("long", &"a".repeat(64)),
        Service { cluster_ip: Some(Ipv4Addr::new(10, 43, 0, 7)), ports, ..service("web") },
    ];
    let (pod_network, dns_address) = ("10.42.0.0/16".parse().ok(), Some(Ipv4Addr::new(10, 43, 0, 10)));
    ClusterMap { services, pod_network, dns_address, ..ClusterMap::default() }
}

/// `@` stands for the domain of the namespace's Services.
fn name(text: &str) -> Name {
    Name::new(&text.replace('@', "ns.svc.cluster.local")).unwrap()
}

fn query(text: &str, kind: u16) -> Message {
    let question = Some(Question { name: name(text), kind, class: INTERNET });
    Message { id: 7, flags: flag::RECURSION_DESIRED, question, ..Message::default() }
}

fn edns(size: u16) -> Option<Edns> {
    Some(Edns { size, version: 0, wants_signatures: false })
}

/// Another server's answer, with the addresses from 192.0.2.0 on.
fn answer_to(query: &[u8], count: u8) -> Message {
    let query = Message::parse(query).unwrap();
    let name = &query.question.as_ref().unwrap().name;
    let record = |last| Record { name: name.clone(), kind: kind::A, ttl: 70_000, data: vec![192, 0, 2, last] };
    Message { flags: flag::RESPONSE, answers: (0..count).map(record).collect(), ..query }
}
