//! Files that were emptied, damaged or lost, and those that a power cut left of a first start.

use std::{fs, os::unix::fs::FileExt, path::Path};

use coracle_store::{OpenError, Sqlite, Store};
use tempfile::TempDir;

use crate::{
    on_disk::{place, refusal},
    shorthand::*,
};

/// The files of a store with `count` entries, as a crash or a clean stop leaves them.
async fn remains(count: u64, crashed: bool) -> TempDir {
    let ((folder, path), copy) = (place(), TempDir::new().unwrap());
    let store = Sqlite::open(&path).unwrap();
    let mut last = None;
    for index in 0..count {
        last = Some(put(&store, &format!("c:{index}"), vec![1; 100 << 10]).await);
    }
    // The writer answers this only after the tidying that followed the last commit.
    store.write(&key("c:none"), coracle_store::Write::Delete { expect: last.unwrap() }).await.unwrap_err();
    let _running = crashed.then_some(store);
    for file in fs::read_dir(&folder).unwrap().flatten() {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    copy
}

fn scribble(path: &Path, at: u64, length: usize) {
    fs::File::options().write(true).open(path).unwrap().write_all_at(&vec![0xa5; length], at).unwrap();
}

type Harm = fn(&Path);
const REMOVE: Harm = |path| fs::remove_file(path).unwrap();
const EMPTY: Harm = |path| fs::write(path, "").unwrap();
const GARBLE: Harm = |path| scribble(path, 0, 4096);

#[tokio::test]
async fn a_database_that_lost_anything_is_refused_with_the_remedy_and_left_alone() {
    let cases: [(&str, u64, bool, &str, Harm); _] = [
        ("missing", 3, false, "db", REMOVE),
        ("emptied", 3, false, "db", EMPTY),
        ("emptied, with a log", 3, true, "db", EMPTY),
        ("header", 3, false, "db", GARBLE),
        ("application's number", 3, false, "db", |path| scribble(path, 68, 4)),
        ("page", 3, false, "db", |path| scribble(path, 20 * 4096, 4096)),
        ("cut short", 3, false, "db", |path| {
            fs::File::options().write(true).open(path).unwrap().set_len(8192).unwrap()
        }),
        ("first log missing", 3, true, "db-wal", REMOVE),
        ("later log missing", 30, true, "db-wal", REMOVE),
        ("later log garbled", 30, true, "db-wal", GARBLE),
    ];
    for (case, count, crashed, name, harm) in cases {
        let folder = remains(count, crashed).await;
        harm(&folder.path().join(name));
        let contents = || ["db", "db-wal"].map(|name| fs::read(folder.path().join(name)).unwrap_or_default());
        let before = contents();
        for _ in 0..2 {
            let error = refusal(&folder.path().join("db"));
            assert!(matches!(error, OpenError::Damaged { .. } | OpenError::Behind { .. }), "{case}: {error}");
            assert!(error.to_string().contains("coracle restore"), "{case}");
        }
        assert!(contents() == before, "{case}");
    }
}

#[tokio::test]
async fn files_that_hold_nothing_of_their_own_are_rebuilt() {
    for (crashed, name) in [(false, "db-wal"), (true, "db-shm"), (true, "db-mark"), (true, "db-lock")] {
        for harm in [REMOVE, EMPTY, GARBLE] {
            let folder = remains(3, crashed).await;
            harm(&folder.path().join(name));
            assert_eq!(Sqlite::open(&folder.path().join("db")).unwrap().count(&all("c:")).await, Ok(3), "{name}");
        }
    }
}

#[tokio::test]
async fn what_is_left_without_the_log_opens_once_the_mark_is_removed() {
    let folder = remains(30, true).await;
    ["db-wal", "db-mark"].into_iter().for_each(|name| REMOVE(&folder.path().join(name)));
    let left = Sqlite::open(&folder.path().join("db")).unwrap().count(&all("c:")).await.unwrap();
    assert!((1..30).contains(&left), "{left}");
}

#[tokio::test]
async fn a_first_start_that_was_cut_short_is_made_again() {
    let (folder, path) = place();
    ["db", "db-lock", "db-shm"].into_iter().for_each(|name| EMPTY(&folder.path().join(name)));
    fs::write(folder.path().join("db-wal"), [0; 5000]).unwrap();
    put(&Sqlite::open(&path).unwrap(), "c:a", "").await;
}
