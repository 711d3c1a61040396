//! How long history lasts, and who loses it when there is too much.

use std::{sync::Arc, time::Duration};

use coracle_store::{Error, Revision, Scan, Sqlite, Store};
use tokio::time::sleep;

use crate::shorthand::*;

#[tokio::test(start_paused = true)]
async fn history_lasts_five_minutes_and_an_idle_store_frees_it() {
    let store = &Sqlite::inline_in_memory();
    for _ in 0..2 {
        let (first, second) = (put(store, "c:a", "1").await, put(store, "c:a", "2").await);
        sleep(Duration::from_secs(299)).await;
        let mut watch = store.watch(&range("c:"), Some(first)).await.unwrap();
        let event = Arc::downgrade(&events_until(&mut *watch, second).await.unwrap()[0]);
        assert!(event.upgrade().is_some());
        sleep(Duration::from_secs(62)).await;
        assert!(event.upgrade().is_none());
        assert_eq!(replay(store, "c:", first, second).await, Err(Error::Gone(first)));
        sleep(Duration::from_secs(3600)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_collection_can_be_followed_and_resumed_for_hours() {
    let store = &Sqlite::inline_in_memory();
    let old = put(store, "quiet:a", "").await;
    let mut watch = store.watch(&range("quiet:"), Some(old)).await.unwrap();
    let mut unread = store.watch(&range("busy:"), None).await.unwrap();
    let mut narrow = store.watch(&range("busy:rare"), None).await.unwrap();
    let narrow = tokio::spawn(async move { narrow.next().await });
    for _ in 0..30 {
        put(store, "busy:a", "").await;
        sleep(Duration::from_secs(600)).await;
    }
    let rare = put(store, "busy:rare", "").await;
    assert_eq!(narrow.await.unwrap().unwrap()[0].revision, rare);
    assert!(matches!(unread.next().await, Err(Error::Gone(_))));
    assert_eq!(watch.progress(), rare);
    let new = put(store, "quiet:a", "").await;
    assert_eq!(watch.next().await.unwrap()[0].revision, new);
    assert_eq!(replay(store, "quiet:", old, new).await, Ok(vec![new]));
}

#[tokio::test(start_paused = true)]
async fn a_busy_collection_pushes_out_only_its_own_history() {
    for (pause, limit) in [(Duration::from_secs(1), 8 << 20), (Duration::ZERO, 12 << 20)] {
        let store = &Sqlite::inline_in_memory();
        let (first, second) = (put(store, "quiet:a", "1").await, put(store, "quiet:a", "2").await);
        let mut watch = store.watch(&range("busy:"), None).await.unwrap();
        let mut events = Vec::new();
        for _ in 0..100 {
            put(store, "busy:a", vec![0; 128 << 10]).await;
            events.push(Arc::downgrade(&watch.next().await.unwrap()[0]));
            sleep(pause).await;
        }
        let held = events.iter().filter(|event| event.strong_count() > 0).count() * (256 << 10);
        assert!(held.abs_diff(limit) <= 256 << 10, "{held} bytes held");
        assert_eq!(replay(store, "busy:", second, second).await, Err(Error::Gone(second)));
        assert_eq!(replay(store, "quiet:", first, second).await, Ok(vec![second]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_larger_than_all_history_reaches_a_watcher_that_keeps_up() {
    let store = &Sqlite::inline_in_memory();
    let (first, second) = (put(store, "quiet:a", "1").await, put(store, "quiet:a", "2").await);
    let mut watch = store.watch(&range("c:"), None).await.unwrap();
    for _ in 0..3 {
        let written = put(store, "c:a", vec![0; 9 << 20]).await;
        assert_eq!(watch.next().await.unwrap()[0].revision, written);
    }
    assert_eq!(replay(store, "quiet:", first, second).await, Ok(vec![second]));
}

#[tokio::test(start_paused = true)]
async fn pages_and_deliveries_are_bounded_in_bytes() {
    let store = &Sqlite::inline_in_memory();
    let mut watch = store.watch(&range("c:"), None).await.unwrap();
    for index in 0..8 {
        put(store, &format!("c:{index}"), vec![0; 128 << 10]).await;
    }
    assert_eq!(store.scan(&all("c:")).await.unwrap().entries.len(), 2);
    assert_eq!(watch.next().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_restart_loses_touches_and_history_and_ends_watches() {
    let old = &Sqlite::inline_in_memory();
    let created = put(old, "c:a", "1").await;
    let touched = touch(old, "c:a", created, "2").await;
    let mut watch = old.watch(&range("c:"), None).await.unwrap();
    let waiting = tokio::spawn(async move { watch.next().await });
    tokio::task::yield_now().await;

    let store = &old.reopen();
    assert!(matches!(waiting.await.unwrap(), Err(Error::Unavailable(_))));
    assert!(matches!(old.get(&key("c:a")).await, Err(Error::Unavailable(_))));
    assert_eq!(store.get(&key("c:a")).await, Ok(Some(version("1", created))));
    for revision in [Revision(0), created, touched] {
        assert_eq!(store.scan(&Scan { at: Some(revision), ..all("c:") }).await, Err(Error::Gone(revision)));
        assert_eq!(replay(store, "other:", revision, revision).await, Err(Error::Gone(revision)));
    }
}
