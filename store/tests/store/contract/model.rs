//! Writers, readers and watchers race over a few keys. The acknowledged writes, in revision order, then make a plain
//! map, which must explain everything that anybody saw.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use coracle_store::{Error, Event, Revision, Scan, Store, Version, Write};
use fastrand::Rng;
use tokio::task::{JoinSet, yield_now};

use super::Harness;
use crate::shorthand::*;

const NAMES: [&str; 8] = ["a/1", "a/2", "a/3", "a/4", "b/1", "b/2", "b/3", "b/4"];
const PREFIXES: [&str; 3] = ["", "a/", "b/"];

enum Seen {
    Wrote(Event),
    Scanned {
        prefix: &'static str,
        at: Revision,
        entries: Vec<(String, Version)>,
    },
    /// A get, made when `after` was known to somebody, and over by the time of `before`.
    Got {
        name: &'static str,
        after: Revision,
        before: Revision,
        version: Option<Version>,
    },
}

struct Client {
    store: Arc<dyn Store>,
    random: Rng,
    /// The newest revision that any client has learnt of.
    known: Arc<AtomicU64>,
}

impl Client {
    async fn run(mut self) -> Vec<Seen> {
        let mut seen = Vec::new();
        for _ in 0..120 {
            let name = NAMES[self.random.usize(..NAMES.len())];
            match self.random.u8(..5) {
                0 => seen.push(self.scan().await),
                1 => seen.push(self.get(name).await),
                _ => seen.extend(self.write(name).await),
            }
        }
        seen
    }

    async fn write(&mut self, name: &str) -> Option<Seen> {
        let key = key(&format!("c:{name}"));
        let previous = self.store.get(&key).await.unwrap();
        yield_now().await;
        let value = Bytes::from(self.random.u64(..).to_string());
        let write = match (previous.as_ref().map(|version| version.revision), self.random.u8(..3)) {
            (None, _) => Write::Create(value.clone()),
            (Some(expect), 0) => Write::Update { expect, value: value.clone() },
            (Some(expect), 1) => Write::Touch { expect, value: value.clone() },
            (Some(expect), _) => Write::Delete { expect },
        };
        let value = (!matches!(write, Write::Delete { .. })).then_some(value);
        let known = self.known.load(SeqCst);
        let revision = match self.store.write(&key, write).await {
            Err(Error::Conflict) => return None,
            outcome => outcome.unwrap(),
        };
        assert!(revision.0 > known);
        self.known.fetch_max(revision.0, SeqCst);
        Some(Seen::Wrote(Event { name: name.into(), revision, value, previous }))
    }

    async fn scan(&mut self) -> Seen {
        let prefix = PREFIXES[self.random.usize(..PREFIXES.len())];
        let scan = Scan { limit: self.random.usize(1..4), ..all(&format!("c:{prefix}")) };
        let known = self.known.load(SeqCst);
        let (at, entries) = pages(&*self.store, scan.clone()).await;
        assert!(at.0 >= known, "a scan missed an acknowledged write");
        self.known.fetch_max(at.0, SeqCst);
        yield_now().await;
        let scan = Scan { at: Some(at), ..scan };
        assert_eq!(self.store.count(&scan).await, Ok(entries.len() as u64));
        assert_eq!(pages(&*self.store, scan).await.1, entries);
        Seen::Scanned { prefix, at, entries }
    }

    async fn get(&mut self, name: &'static str) -> Seen {
        let after = Revision(self.known.load(SeqCst));
        let version = self.store.get(&key(&format!("c:{name}"))).await.unwrap();
        let before = self.store.scan(&all("c:none")).await.unwrap().revision;
        Seen::Got { name, after, before, version }
    }
}

/// Follows a prefix until its `end` key appears, now and then resuming with a new watch.
async fn follow(store: Arc<dyn Store>, prefix: &str, start: Revision, mut random: Rng) -> (&str, Vec<Event>) {
    let range = range(&format!("c:{prefix}"));
    let mut watch = store.watch(&range, Some(start)).await.unwrap();
    let mut events: Vec<Event> = Vec::new();
    while !events.iter().any(|event| event.name == format!("{prefix}end")) {
        events.extend(events_until(&mut *watch, start).await.unwrap().iter().map(|event| Event::clone(event)));
        if random.u8(..4) == 0 {
            yield_now().await;
            watch = store.watch(&range, Some(watch.progress())).await.unwrap();
        }
    }
    events.retain(|event| !event.name.ends_with("end"));
    (prefix, events)
}

pub async fn concurrent_clients_see_one_history<H: Harness>() {
    for seed in 0..3 {
        let (harness, mut random) = (H::open().await, Rng::with_seed(seed));
        let (start, _) = pages(&*harness.store(), all("c:")).await;
        let known = Arc::new(AtomicU64::new(start.0));
        let watchers = JoinSet::from_iter(PREFIXES.map(|prefix| follow(harness.store(), prefix, start, random.fork())));
        let clients = (0..6).map(|_| Client { store: harness.store(), random: random.fork(), known: known.clone() });
        let seen = JoinSet::from_iter(clients.map(Client::run)).join_all().await;
        for prefix in PREFIXES {
            put(&*harness.store(), &format!("c:{prefix}end"), "").await;
        }
        check(seed, start, seen.into_iter().flatten().collect(), watchers.join_all().await);
    }
}

fn check(seed: u64, start: Revision, seen: Vec<Seen>, watched: Vec<(&str, Vec<Event>)>) {
    let writes = seen.iter().filter_map(|seen| if let Seen::Wrote(event) = seen { Some(event) } else { None });
    let mut writes: Vec<&Event> = writes.collect();
    writes.sort_by_key(|event| event.revision);
    assert!(writes.len() > 50, "seed {seed}: too few writes to prove anything");

    let mut state = BTreeMap::new();
    let mut states = BTreeMap::from([(start, state.clone())]);
    for Event { name, revision, value, previous } in writes.iter().copied().cloned() {
        let replaced = match value {
            Some(value) => state.insert(name, Version { value, revision }),
            None => state.remove(&name),
        };
        assert_eq!(replaced, previous, "seed {seed}: the condition of {revision} did not hold");
        assert!(states.insert(revision, state.clone()).is_none(), "seed {seed}: {revision} was issued twice");
    }
    let state_at = |revision| states.range(..=revision).next_back().unwrap().1;

    for seen in &seen {
        match seen {
            Seen::Wrote(_) => {}
            Seen::Scanned { prefix, at, entries } => {
                let expected = state_at(*at).clone().into_iter().filter(|(name, _)| name.starts_with(prefix));
                assert_eq!(*entries, expected.collect::<Vec<_>>(), "seed {seed}: scan at {at}");
            }
            Seen::Got { name, after, before, version } => {
                let mut possible = states.range(after..=before).map(|(_, state)| state).chain([state_at(*after)]);
                assert!(possible.any(|state| state.get(*name) == version.as_ref()), "seed {seed}: get after {after}");
            }
        }
    }
    for (prefix, events) in watched {
        let expected = writes.iter().copied().filter(|event| event.name.starts_with(prefix));
        assert!(events.iter().eq(expected), "seed {seed}: watch of {prefix:?}");
    }
}
