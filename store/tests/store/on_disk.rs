//! The files: who may open them, when they are written, and how large they grow.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use coracle_store::{Error, OpenError, Sqlite, Store, Write};
use rusqlite::Connection;
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::shorthand::*;

pub fn place() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("db");
    (folder, path)
}

pub fn refusal(path: &Path) -> OpenError {
    let error = Sqlite::open(path).err().expect("it must not open");
    let message = error.to_string();
    assert!(message.contains(path.to_str().unwrap()) && message.contains("; ") && !message.contains('\n'), "{message}");
    error
}

#[test]
fn only_the_owner_can_read_the_files_even_of_a_restored_copy() {
    let (folder, path) = place();
    for _ in 0..2 {
        let store = Sqlite::open(&path).unwrap();
        let files = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().metadata().unwrap());
        assert_eq!(files.map(|file| file.permissions().mode() & 0o777).collect::<Vec<_>>(), [0o600; 5]);
        drop(store);
        fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    }
}

#[test]
fn a_database_has_one_user_at_a_time() {
    let (_folder, path) = place();
    let store = Sqlite::open(&path).unwrap();
    assert!(matches!(refusal(&path), OpenError::InUse { .. }));
    drop(store);
    Sqlite::open(&path).unwrap();
}

#[test]
fn newer_foreign_and_damaged_files_are_refused_and_left_alone() {
    let (folder, newer) = place();
    let (foreign, damaged) = (folder.path().join("foreign"), folder.path().join("damaged"));
    drop(Sqlite::open(&newer).unwrap());
    Connection::open(&newer).unwrap().execute_batch("PRAGMA user_version = 999").unwrap();
    Connection::open(&foreign).unwrap().execute_batch("CREATE TABLE notes (text)").unwrap();
    fs::write(&damaged, [b'x'; 5000]).unwrap();
    for (path, cause) in [(newer, "schema version 999"), (foreign, "another program"), (damaged, "not a database")] {
        let before = fs::read(&path).unwrap();
        assert!(refusal(&path).to_string().contains(cause), "{cause}");
        assert!(fs::read(&path).unwrap() == before, "{cause}");
    }
    assert!(refusal(&folder.path().join("missing/db")).to_string().contains("folder exists"));
}

#[tokio::test]
async fn a_database_without_its_mark_leaves_every_remembered_revision_behind() {
    let (_folder, path) = place();
    let old = put(&Sqlite::open(&path).unwrap(), "c:a", "1").await;
    std::fs::remove_file(format!("{}-mark", path.display())).unwrap();
    let store = &Sqlite::open(&path).unwrap();
    assert_eq!(store.get(&key("c:a")).await, Ok(Some(version("1", old))));
    assert!(put(store, "c:a", "2").await.0 > old.0 + (1 << 40));
}

#[tokio::test]
async fn touches_reads_and_conflicts_write_nothing() {
    let (folder, path) = place();
    let store = &Sqlite::open(&path).unwrap();
    let mut revision = put(store, "c:a", "").await;
    let log = || fs::read(folder.path().join("db-wal")).unwrap();
    let before = log();
    for _ in 0..200 {
        revision = touch(store, "c:a", revision, "beat").await;
        assert_eq!(store.write(&key("c:a"), Write::Create("".into())).await, Err(Error::Conflict));
        pages(store, all("c:")).await;
    }
    assert!(log() == before);
    put(store, "c:a", "").await;
    assert!(log() != before);
}

#[tokio::test]
async fn dropping_the_store_finishes_abandoned_writes_and_needs_its_log_no_more() {
    let (folder, path) = place();
    let store = Sqlite::open(&path).unwrap();
    for index in 0..20 {
        let key = key(&format!("c:{index}"));
        let write = tokio::task::coop::unconstrained(store.write(&key, Write::Create("".into())));
        tokio::select! { biased; _ = write => {}, () = async {} => {} }
    }
    drop(store);
    fs::remove_file(folder.path().join("db-wal")).unwrap();
    assert_eq!(Sqlite::open(&path).unwrap().count(&all("c:")).await, Ok(20));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_log_stays_bounded_under_ceaseless_reads() {
    let (folder, path) = place();
    let store = Arc::new(Sqlite::open(&path).unwrap());
    let mut readers = JoinSet::new();
    for _ in 0..8 {
        let store = store.clone();
        readers.spawn(async move { while store.scan(&all("c:")).await.is_ok() {} });
    }
    for round in 0..80 {
        put(&*store, &format!("c:{}", round % 4), vec![round; 512 << 10]).await;
        assert!(fs::metadata(folder.path().join("db-wal")).unwrap().len() < 10 << 20);
    }
    assert!(readers.try_join_next().is_none(), "a read failed");
}

#[tokio::test]
async fn a_log_that_an_outside_reader_held_back_shrinks_afterwards() {
    let (folder, path) = place();
    let store = &Sqlite::open(&path).unwrap();
    let log = || fs::metadata(folder.path().join("db-wal")).unwrap().len();
    let outsider = Connection::open(&path).unwrap();
    outsider.execute_batch("BEGIN; SELECT count(*) FROM entries").unwrap();
    for round in 0..10 {
        put(store, "c:a", vec![round; 1 << 20]).await;
    }
    assert!(log() > 10 << 20);
    drop(outsider);
    put(store, "c:a", "1").await;
    put(store, "c:a", "2").await;
    assert!(log() < 5 << 20);
}

#[tokio::test]
async fn the_files_shrink_to_their_reserve_after_mass_deletion_whatever_a_watcher_does() {
    let (folder, path) = place();
    let size = || fs::read_dir(&folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>();
    let store = Sqlite::open(&path).unwrap();
    let (empty, _unread) = (size(), store.watch(&range("c:"), None).await.unwrap());
    assert!((5 << 20..6 << 20).contains(&empty), "{empty}");
    let mut revisions = Vec::new();
    for index in 0..200 {
        revisions.push(put(&store, &format!("c:{index}"), vec![index; 100 << 10]).await);
    }
    assert!((empty + (19 << 20)..empty + (21 << 20)).contains(&size()), "{}", size());
    for (index, revision) in revisions.into_iter().enumerate().take(199) {
        delete(&store, &format!("c:{index}"), revision).await;
    }
    drop(store);
    assert!((empty..empty + (3 << 19)).contains(&size()), "{}", size());
    let last = Sqlite::open(&path).unwrap().get(&key("c:199")).await.unwrap().unwrap();
    assert!(last.value == vec![199; 100 << 10]);
}

#[tokio::test]
async fn a_store_that_is_still_shared_can_be_made_whole_without_its_log() {
    let (folder, path) = place();
    let store = Arc::new(Sqlite::open(&path).unwrap());
    let revision = put(&*store, "c:a", "1").await;
    drop(store.closing());
    assert!(matches!(store.write(&key("c:b"), Write::Create("".into())).await, Err(Error::Unavailable(_))));
    let copy = folder.path().join("copy");
    fs::copy(&path, &copy).unwrap();
    for store in [&*store, &Sqlite::open(&copy).unwrap()] {
        assert_eq!(store.get(&key("c:a")).await, Ok(Some(version("1", revision))));
    }
}
