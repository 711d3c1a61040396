//! One promise at a time.

use std::time::Duration;

use coracle_store::{Error, Event, Guard, Revision, Scan, Write};
use tokio::task::JoinSet;

use super::Harness;
use crate::shorthand::*;

pub async fn a_write_happens_only_if_its_condition_holds<H: Harness>() {
    let harness = H::open().await;
    let store = &*harness.store();
    let stale = put(store, "c:a", "1").await;
    let current = put(store, "c:a", "").await;
    assert!(Revision(0) < stale && stale < current);
    for (name, expect) in [("c:a", stale), ("c:a", Revision(0)), ("c:absent", current), ("c:absent", Revision(0))] {
        let value = bytes::Bytes::from("x");
        let update = Write::Update { expect, value: value.clone() };
        for write in [update, Write::Touch { expect, value }, Write::Delete { expect }] {
            assert_eq!(store.write(&key(name), write).await, Err(Error::Conflict), "{name} at {expect}");
        }
    }
    assert_eq!(store.write(&key("c:a"), Write::Create("x".into())).await, Err(Error::Conflict));
    assert_eq!(store.get(&key("c:a")).await, Ok(Some(version("", current))));
    let deleted = delete(store, "c:a", current).await;
    assert_eq!(store.get(&key("c:a")).await, Ok(None));
    assert!(current < deleted && deleted < put(store, "c:a", "again").await);
}

pub async fn one_of_many_racing_writers_wins<H: Harness>() {
    let harness = H::open().await;
    let expect = put(&*harness.store(), "c:a", "").await;
    let mut writers = JoinSet::new();
    for _ in 0..600 {
        let store = harness.store();
        writers.spawn(async move { store.write(&key("c:a"), Write::Update { expect, value: "x".into() }).await });
    }
    let mut outcomes = writers.join_all().await;
    outcomes.retain(|outcome| *outcome != Err(Error::Conflict));
    assert!(matches!(outcomes[..], [Ok(_)]), "{outcomes:?}");
}

pub async fn names_are_plain_text_in_byte_order<H: Harness>() {
    let harness = H::open().await;
    let store = &*harness.store();
    let names = ["", "%", "'; --", "10", "9", "A", "_", "a", "a\0", "a\0b", "a/b", "a0", "a\u{10ffff}z", "b", "é"];
    for name in names.iter().rev() {
        put(store, &format!("c:{name}"), "").await;
        put(store, &format!("ca:{name}"), "").await;
    }
    for prefix in ["", "%", "_", "a", "a\0", "a/", "z"] {
        for after in [None, Some(""), Some("a"), Some("a."), Some("\u{10ffff}")] {
            let scan = Scan { after: after.map(String::from), limit: 2, ..all(&format!("c:{prefix}")) };
            let expected: Vec<_> = names.into_iter().filter(|n| n.starts_with(prefix) && Some(*n) > after).collect();
            assert_eq!(store.count(&scan).await, Ok(expected.len() as u64), "{scan:?}");
            let (_, entries) = pages(store, scan).await;
            assert_eq!(entries.iter().map(|(name, _)| name).collect::<Vec<_>>(), expected);
        }
    }
}

pub async fn later_pages_show_the_revision_of_the_first<H: Harness>() {
    let harness = H::open().await;
    let store = &*harness.store();
    for name in ["c:a", "c:b", "c:d", "c:f"] {
        put(store, name, "old").await;
    }
    let (revision, before) = pages(store, all("c:")).await;
    delete(store, "c:b", before[1].1.revision).await;
    delete(store, "c:f", before[3].1.revision).await;
    for name in ["c:b", "c:c", "c:d", "c:d", "c:e", "c:z"] {
        put(store, name, "new").await;
    }
    for limit in 1..6 {
        let scan = Scan { at: Some(revision), limit, ..all("c:") };
        assert_eq!(store.count(&scan).await, Ok(4));
        assert_eq!(pages(store, scan).await.1, before);
    }
}

pub async fn large_values_come_back_whole<H: Harness>() {
    let harness = H::open().await;
    let store = &*harness.store();
    let value: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(5000);
    for name in ["c:a", "c:b", "c:c"] {
        put(store, name, value.clone()).await;
    }
    let (_, entries) = pages(store, all("c:")).await;
    assert!(entries.len() == 3 && entries.iter().all(|(_, version)| version.value == value));
}

pub async fn a_touch_is_seen_like_any_update<H: Harness>() {
    let harness = H::open().await;
    let store = &*harness.store();
    let created = put(store, "c:a", "1").await;
    let first = touch(store, "c:a", created, "2").await;
    let second = touch(store, "c:a", first, "3").await;
    assert_eq!(store.get(&key("c:a")).await, Ok(Some(version("3", second))));
    assert_eq!(pages(store, all("c:")).await.1, [("a".into(), version("3", second))]);
    assert_eq!(pages(store, Scan { at: Some(first), ..all("c:") }).await.1, [("a".into(), version("2", first))]);
    assert_eq!(store.count(&all("c:")).await, Ok(1));
    assert_eq!(replay(store, "c:", created, second).await, Ok(vec![first, second]));
    assert_eq!(store.write(&key("c:a"), Write::Delete { expect: created }).await, Err(Error::Conflict));
    harness.compact().await;
    assert_eq!(store.get(&key("c:a")).await, Ok(Some(version("3", second))));
    delete(store, "c:a", second).await;
    assert_eq!(store.count(&all("c:")).await, Ok(0));
}

pub async fn a_watch_delivers_its_range_with_previous_values<H: Harness>() {
    let harness = H::open().await;
    let store = &*harness.store();
    put(store, "c:a/before", "").await;
    let mut watch = store.watch(&range("c:a/"), None).await.unwrap();
    let created = put(store, "c:a/x", "1").await;
    put(store, "c:b/x", "").await;
    put(store, "other:a/x", "").await;
    let updated = put(store, "c:a/x", "2").await;
    let deleted = delete(store, "c:a/x", updated).await;
    let expected = [
        (created, Some("1"), None),
        (updated, Some("2"), Some(version("1", created))),
        (deleted, None, Some(version("2", updated))),
    ]
    .map(|(revision, value, previous)| Event {
        name: "a/x".into(),
        revision,
        value: value.map(Into::into),
        previous,
    });
    assert_eq!(events_until(&mut *watch, deleted).await.unwrap(), expected.map(Into::into));
}

pub async fn progress_never_passes_an_undelivered_event<H: Harness>() {
    let harness = H::open().await;
    let store = &*harness.store();
    let mut watch = store.watch(&range("c:"), None).await.unwrap();
    let written = put(store, "c:a", "").await;
    put(store, "other:a", "").await;
    assert_eq!(replay(store, "c:", watch.progress(), written).await, Ok(vec![written]));
    events_until(&mut *watch, written).await.unwrap();
    let next = put(store, "c:a", "").await;
    assert_eq!(replay(store, "c:", watch.progress(), next).await, Ok(vec![next]));
}

pub async fn a_cancelled_wait_loses_nothing<H: Harness>() {
    let harness = H::open().await;
    let store = &*harness.store();
    let mut watch = store.watch(&range("c:"), None).await.unwrap();
    tokio::time::timeout(Duration::from_millis(5), watch.next()).await.unwrap_err();
    let written = put(store, "c:a", "").await;
    assert_eq!(events_until(&mut *watch, written).await.unwrap().len(), 1);
}

pub async fn revisions_outside_the_history_are_gone<H: Harness>() {
    let harness = H::open().await;
    let store = &*harness.store();
    let old = put(store, "c:a", "1").await;
    put(store, "c:a", "2").await;
    let newest = put(store, "c:a", "3").await;
    harness.compact().await;
    for revision in [old, Revision(newest.0 + 1000), Revision(u64::MAX)] {
        let scan = Scan { at: Some(revision), ..all("c:") };
        assert_eq!(store.scan(&scan).await, Err(Error::Gone(revision)));
        assert_eq!(store.count(&scan).await, Err(Error::Gone(revision)));
        assert_eq!(replay(store, "c:", revision, newest).await, Err(Error::Gone(revision)));
    }
    let next = put(store, "c:a", "4").await;
    assert_eq!(replay(store, "c:", newest, next).await, Ok(vec![next]));
}

pub async fn a_restart_keeps_writes_and_reuses_no_revision<H: Harness>() {
    let harness = H::open().await;
    let store = harness.store();
    let kept = put(&*store, "c:kept", "1").await;
    delete(&*store, "c:deleted", put(&*store, "c:deleted", "").await).await;
    let touched = touch(&*store, "c:kept", kept, "2").await;
    drop(store);

    let harness = harness.restart().await;
    let store = &*harness.store();
    let (revision, entries) = pages(store, all("c:")).await;
    assert!([version("1", kept), version("2", touched)].into_iter().any(|kept| entries == [("kept".into(), kept)]));
    let next = put(store, "c:kept", "3").await;
    assert!(touched <= revision && revision < next);
    assert_eq!(replay(store, "c:", revision, next).await, Ok(vec![next]));
    // History may be lost, but never silently.
    let replayed = replay(store, "c:", kept, next).await;
    assert!(replayed == Err(Error::Gone(kept)) || replayed.is_ok_and(|revisions| revisions.len() == 4));
}

pub async fn a_write_happens_only_while_its_guards_hold<H: Harness>() {
    let harness = H::open().await;
    let store = &*harness.store();
    let guard = |name, revision| Guard { key: key(name), revision };
    let (stale, gone) = (guard("p:a", put(store, "p:a", "1").await), guard("p:b", put(store, "p:b", "").await));
    let fresh = guard("p:a", put(store, "p:a", "2").await);
    delete(store, "p:b", gone.revision).await;
    let create = async |guards: &[Guard]| store.write_if(&key("c:a"), Write::Create("x".into()), guards).await;
    for failing in [stale, gone, guard("p:absent", Revision(0))] {
        assert_eq!(create(&[fresh.clone(), failing]).await, Err(Error::Conflict));
    }
    let created = create(&[fresh]).await.unwrap();
    assert_eq!(store.get(&key("c:a")).await, Ok(Some(version("x", created))));
}

pub async fn a_name_has_one_holder_and_a_cancelled_wait_blocks_nobody<H: Harness>() {
    let harness = H::open().await;
    let store = &*harness.store();
    let (first, _other) = (store.hold("a").await.unwrap(), store.hold("ab").await.unwrap());
    let moment = Duration::from_millis(100);
    assert!(tokio::time::timeout(moment, store.hold("a")).await.is_err());
    assert!(tokio::time::timeout(moment, first.lost()).await.is_err());
    drop(first);
    let second = store.hold("a").await.unwrap();
    let guard = &Vec::from_iter(second.guard());
    store.write_if(&key("c:a"), Write::Create("".into()), guard).await.unwrap();
    assert_eq!(store.write_if(&key("c:a"), Write::Create("".into()), guard).await, Err(Error::Conflict));
}

pub async fn after_catching_up_every_write_is_waiting<H: Harness>() {
    let harness = H::open().await;
    let store = &*harness.store();
    let mut watch = store.watch(&range("c:"), None).await.unwrap();
    for _ in 0..50 {
        let written = put(store, "c:a", "").await;
        store.catch_up().await.unwrap();
        assert_eq!(waiting(&mut *watch), [written]);
    }
}

pub async fn a_process_is_among_the_members<H: Harness>() {
    let harness = H::open().await;
    let store = &*harness.store();
    for card in ["1", "2"] {
        store.announce("a", card.into());
        assert_eq!(members_once(store, |members| members.get("a").is_some_and(|it| it == card)).await, ["a"]);
    }
}
