//! Short ways to say the usual requests. Keys and ranges are written `collection:name`.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use coracle_store::{Error, Event, Key, Members, Range, Revision, Scan, Store, Version, Watch, Write};

pub fn key(text: &str) -> Key {
    let (collection, name) = text.split_once(':').unwrap();
    Key { collection: collection.into(), name: name.into() }
}

pub fn range(text: &str) -> Range {
    let Key { collection, name } = key(text);
    Range { collection, prefix: name }
}

pub fn all(text: &str) -> Scan {
    Scan { range: range(text), after: None, at: None, limit: usize::MAX }
}

pub fn version(value: &'static str, revision: Revision) -> Version {
    Version { value: value.into(), revision }
}

/// Creates or updates.
pub async fn put(store: &dyn Store, name: &str, value: impl Into<Bytes>) -> Revision {
    let (key, value) = (key(name), value.into());
    let write = match store.get(&key).await.unwrap() {
        Some(current) => Write::Update { expect: current.revision, value },
        None => Write::Create(value),
    };
    store.write(&key, write).await.unwrap()
}

pub async fn touch(store: &dyn Store, name: &str, expect: Revision, value: &'static str) -> Revision {
    store.write(&key(name), Write::Touch { expect, value: value.into() }).await.unwrap()
}

pub async fn delete(store: &dyn Store, name: &str, expect: Revision) -> Revision {
    store.write(&key(name), Write::Delete { expect }).await.unwrap()
}

/// Reads every page, and returns the revision that they show.
pub async fn pages(store: &dyn Store, mut scan: Scan) -> (Revision, Vec<(String, Version)>) {
    let mut entries = Vec::new();
    loop {
        let page = store.scan(&scan).await.unwrap();
        assert!(page.entries.len() <= scan.limit && scan.at.is_none_or(|at| at == page.revision));
        assert!(!page.entries.is_empty() || (entries.is_empty() && !page.more), "`more` promised an entry");
        entries.extend(page.entries);
        if !page.more {
            return (page.revision, entries);
        }
        (scan.at, scan.after) = (Some(page.revision), entries.last().map(|(name, _)| name.clone()));
    }
}

/// Reads events up to and including the one at `last`.
pub async fn events_until(watch: &mut dyn Watch, last: Revision) -> Result<Vec<Arc<Event>>, Error> {
    let mut events: Vec<Arc<Event>> = Vec::new();
    while events.last().is_none_or(|event| event.revision < last) {
        let next = tokio::time::timeout(Duration::from_secs(60), watch.next()).await.expect("an event is due")?;
        assert!(!next.is_empty());
        events.extend(next);
    }
    Ok(events)
}

/// The revisions that a new watch delivers after `after`, up to `last`.
pub async fn replay(store: &dyn Store, text: &str, after: Revision, last: Revision) -> Result<Vec<Revision>, Error> {
    let events = events_until(&mut *store.watch(&range(text), Some(after)).await?, last).await?;
    Ok(events.iter().map(|event| event.revision).collect())
}

/// The revisions that a watch has without waiting.
pub fn waiting(watch: &mut dyn Watch) -> Vec<Revision> {
    let next = std::pin::pin!(tokio::task::unconstrained(watch.next()));
    match next.poll(&mut std::task::Context::from_waker(std::task::Waker::noop())) {
        std::task::Poll::Ready(events) => events.unwrap().iter().map(|event| event.revision).collect(),
        std::task::Poll::Pending => Vec::new(),
    }
}

/// The names of the members, once they are as wanted.
pub async fn members_once(store: &dyn Store, is_wanted: impl FnMut(&Members) -> bool) -> Vec<String> {
    let mut members = store.members();
    let found = tokio::time::timeout(Duration::from_secs(60), members.wait_for(is_wanted)).await;
    found.expect("the members change").unwrap().keys().cloned().collect()
}
