//! The client's cache, barrier and recorder, against the real server.

use std::{sync::Arc, time::Duration};

use coracle_client::{
    Client, Object, ObjectKey, Query, Recorder, Write,
    cache::{Barrier, Cache, Source},
};
use coracle_clock::{Clock, Random};
use coracle_model::kinds::CONFIG_MAP;
use coracle_store::{Key, Revision, Store};
use k8s_openapi::api::core::v1::{ConfigMap, Event};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::harness::*;

/// A cache of ConfigMaps that runs only when told to, so that a test can make it fall behind.
struct Follower {
    server: Server,
    client: Client,
    cache: Cache,
    running: std::pin::Pin<Box<dyn Future<Output = ()>>>,
    heard: Arc<Mutex<Vec<String>>>,
}

impl Follower {
    async fn of(names: &[&str]) -> Self {
        let server = Server::start().await;
        for name in names {
            server.ok("POST", MAPS, named(name)).await;
        }
        let (client, cache) = (Client::new(server.transport.clone()), Cache::new(vec![Source::all::<ConfigMap>()]));
        let heard = Arc::<Mutex<Vec<String>>>::default();
        let (own_cache, own_client, log) = (cache.clone(), client.clone(), heard.clone());
        cache.subscribe(move |change, _| match (&change.old, &change.new) {
            (None, None) => log.lock().push("listed".into()),
            (None, Some(new)) => log.lock().push(format!("+{}", new.name())),
            (Some(old), None) => log.lock().push(format!("-{}", old.name())),
            (Some(_), Some(new)) => log.lock().push(format!("~{}", new.name())),
        });
        let running = Box::pin(async move { own_cache.run(&own_client, &Random::seeded(1)).await });
        let mut follower = Self { server, client, cache, running, heard };
        follower.run_for(5).await;
        follower
    }

    /// Returns what subscribers heard meanwhile.
    async fn run_for(&mut self, seconds: u64) -> String {
        timeout(Duration::from_secs(seconds), &mut self.running).await.unwrap_err();
        std::mem::take(&mut *self.heard.lock()).join(" ")
    }

    async fn stored(&self, name: &str) -> ConfigMap {
        self.client.get(&key(name)).await.unwrap().unwrap()
    }
}

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("default", name)
}

fn edit(name: &str) -> Write {
    Write::merge(&CONFIG_MAP, key(name), &json!({"data": {"a": "1"}}))
}

#[tokio::test(start_paused = true)]
async fn a_quiet_cache_renews_its_watch_without_listing_again() {
    let mut follower = Follower::of(&["a"]).await;
    for _ in 0..3 {
        follower
            .server
            .ok("POST", PODS, json!({"metadata": {"generateName": "p"}, "spec": pod("", json!({}))["spec"]}))
            .await;
        assert_eq!(follower.run_for(1200).await, "");
    }
    follower.client.write(&edit("a")).await.unwrap();
    assert_eq!(follower.run_for(1).await, "~a");
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_fell_out_of_the_history_reports_exactly_what_it_missed() {
    let mut follower = Follower::of(&["changed", "gone", "replaced", "same"]).await;
    follower.client.write(&edit("changed")).await.unwrap();
    for name in ["gone", "replaced"] {
        follower.server.ok("DELETE", &format!("{MAPS}/{name}"), Value::Null).await;
    }
    for name in ["new", "replaced"] {
        follower.server.ok("POST", MAPS, named(name)).await;
    }
    follower.server.store.expire_history();
    assert_eq!(follower.run_for(5).await, "~changed -gone -replaced +replaced +new listed");
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_object_stops_nothing_and_leaves_the_cache_when_deleted() {
    let mut follower = Follower::of(&["a", "b"]).await;
    let expect = Revision(follower.stored("a").await.revision());
    let value = r#"{"metadata":{"name":"a","namespace":"default"},"data":5}"#.into();
    let stored = Key { collection: "configmaps".into(), name: "default/a".into() };
    follower.server.store.write(&stored, coracle_store::Write::Update { expect, value }).await.unwrap();
    follower.client.write(&edit("b")).await.unwrap();
    follower.server.ok("DELETE", &format!("{MAPS}/a"), Value::Null).await;
    assert_eq!(follower.run_for(1).await, "~b -a");
}

#[tokio::test(start_paused = true)]
async fn a_barrier_holds_until_the_cache_shows_a_write_a_deletion_or_what_caused_a_conflict() {
    let mut follower = Follower::of(&["a", "b"]).await;
    let (outdated, doomed) = (follower.stored("a").await, follower.stored("b").await);
    let (client, cache) = (follower.client.clone(), follower.cache.clone());
    for (by_another, write, heard) in [
        (Some(edit("a")), Write::update(&outdated), "~a"),
        (None, edit("b"), "~b"),
        (None, Write::delete(&doomed), "-b"),
    ] {
        if let Some(write) = by_another {
            client.write(&write).await.unwrap();
        }
        let mut barrier = Barrier::default();
        barrier.record(&write, &client.write(&write).await);
        let mut waiting = Box::pin(barrier.wait(&cache, &client));
        assert!(timeout(Duration::from_secs(1), &mut waiting).await.is_err(), "{heard}");
        assert_eq!(follower.run_for(1).await, heard);
        assert!(timeout(Duration::from_secs(1), waiting).await.is_ok(), "{heard}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_of_large_objects_ends_early_and_the_next_has_the_rest() {
    let server = Server::start().await;
    for name in 'a'..='s' {
        server.ok("POST", MAPS, json!({"metadata": {"name": name}, "data": {"a": "x".repeat(1 << 20)}})).await;
    }
    assert_eq!(names(&server.get(&format!("{MAPS}?limit=500")).await.json), "abcdefghijklmnop");
    let all = Client::new(server.transport.clone()).list::<ConfigMap>(&Query::default()).await.unwrap();
    assert_eq!(all.items.iter().map(Object::name).collect::<String>(), "abcdefghijklmnopqrs");
}

#[tokio::test(start_paused = true)]
async fn repeated_events_are_one_with_a_count_and_a_flood_is_held_back_but_counted() {
    let Follower { server, client, .. } = Follower::of(&["a"]).await;
    let object: ConfigMap = client.get(&key("a")).await.unwrap().unwrap();
    let (recorder, delivery) = Recorder::new(Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap()));
    tokio::spawn(delivery.run(client.clone()));
    let counts_after = async |repeats| {
        (0..repeats).for_each(|_| recorder.warning(&object, "Failed", "again"));
        sleep(Duration::from_secs(301)).await;
        let events = client.list::<Event>(&Query::default()).await.unwrap().items;
        events.iter().map(|event| event.count.unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(counts_after(40).await, [25]);
    server.ok("DELETE", "/api/v1/namespaces/default/events", Value::Null).await;
    assert_eq!(counts_after(1).await, [41]);
}
