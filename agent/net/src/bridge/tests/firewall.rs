//! Another program's chains, put into the test's own namespace and read back.

use super::*;
use crate::{
    firewall::{
        Traffic::{Forwarded, ToNode, Tunnel},
        obstacles,
    },
    netlink::Message,
};

fn nested() -> Message {
    Message::new(&[])
}

fn in_table() -> Message {
    Message::new(&[libc::NFPROTO_INET as u8, 0, 0, 0]).with_text(1, "other")
}

fn create(verb: i32, request: Message) {
    let boundary = |kind: i32| Message::new(&[0, 0, 0, 10]).framed(kind as u16, 0);
    let request = request.framed((10 << 8 | verb) as u16, libc::NLM_F_CREATE);
    let batch = [boundary(libc::NFNL_MSG_BATCH_BEGIN), request, boundary(libc::NFNL_MSG_BATCH_END)];
    Socket::open_netfilter().unwrap().change_all(&batch.concat()).unwrap();
}

fn base_chain(name: &str, hook: i32, policy: i32) {
    let chain = in_table().with_text(3, name).with_nested(4, nested().with_be(1, hook).with_be(2, 0));
    create(libc::NFT_MSG_NEWCHAIN, chain.with_be(5, policy).with_text(7, "filter"));
}

/// Puts first a rule that gives `verdict` if what the expression loads starts with the bytes.
fn insert(chain: &str, condition: Option<(&str, Message, &[u8])>, verdict: Message) {
    let add = |list: Message, name, data| list.with_nested(1, nested().with_text(1, name).with_nested(2, data));
    let mut list = nested();
    if let Some((name, load, bytes)) = condition {
        list = add(list, name, load.with_be(1, 1));
        list = add(list, "cmp", nested().with_be(1, 1).with_be(2, 0).with_nested(3, nested().with(1, bytes)));
    }
    list = add(list, "immediate", nested().with_be(1, 0).with_nested(2, nested().with_nested(2, verdict)));
    create(libc::NFT_MSG_NEWRULE, in_table().with_text(2, chain).with_nested(4, list));
}

#[test]
fn a_chain_is_an_obstacle_until_it_admits_the_traffic() {
    let Some(_) = node() else { return };
    let found = || obstacles().unwrap().into_iter().flat_map(|it| it.drops).collect::<Vec<_>>();
    let verdict = |code| nested().with_be(1, code);
    let from_link = |start: &'static [u8]| Some(("meta", nested().with_be(2, libc::NFT_META_IIFNAME), start));
    assert_eq!(found(), []);

    create(libc::NFT_MSG_NEWTABLE, in_table());
    base_chain("forward", libc::NF_INET_FORWARD, libc::NF_DROP);
    base_chain("input", libc::NF_INET_LOCAL_IN, libc::NF_ACCEPT);
    assert_eq!(found(), [Forwarded]);
    assert_eq!(obstacles().unwrap()[0].chain, "inet other forward");
    insert("input", None, verdict(libc::NF_DROP));
    insert("forward", from_link(b"docker"), verdict(libc::NF_ACCEPT));
    assert_eq!(found(), [Forwarded, ToNode, Tunnel]);

    create(libc::NFT_MSG_NEWCHAIN, in_table().with_text(3, "user"));
    insert("user", from_link(b"coracle"), verdict(libc::NF_ACCEPT));
    for chain in ["forward", "input"] {
        insert(chain, None, verdict(libc::NFT_JUMP).with_text(2, "user"));
    }
    assert_eq!(found(), [Tunnel]);
    let port = nested().with_be(2, libc::NFT_PAYLOAD_TRANSPORT_HEADER).with_be(3, 2).with_be(4, 2);
    insert("user", Some(("payload", port, &8472_u16.to_be_bytes())), verdict(libc::NF_ACCEPT));
    assert_eq!(found(), []);
}
