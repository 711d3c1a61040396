//! Kills a process that is writing. This shows atomicity and recovery; only the sync stands for a power cut.

use std::{
    collections::BTreeMap,
    env,
    io::{BufRead, BufReader},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use coracle_store::{Sqlite, Store};
use tempfile::TempDir;

use crate::shorthand::*;

/// Set in the child, which is this test run again.
const DATABASE: &str = "CORACLE_TEST_CRASH_DATABASE";

/// Writes values of one repeated byte, and prints `acked NAME DURABLE TOUCHED` for each.
async fn write_until_killed(path: &Path) {
    let store: Arc<dyn Store> = Arc::new(Sqlite::open(path).unwrap());
    for name in ["a", "b", "c", "d"] {
        let store = store.clone();
        tokio::spawn(async move {
            for byte in (0..=255).cycle() {
                let durable = put(&*store, &format!("c:{name}"), vec![byte; 20_000]).await;
                let touched = touch(&*store, &format!("c:{name}"), durable, "touched").await;
                println!("\nacked {name} {durable} {touched}");
            }
        });
    }
    tokio::time::sleep(Duration::from_secs(60)).await;
}

#[tokio::test]
async fn a_killed_process_loses_no_acknowledged_write_and_no_revision_returns() {
    if let Some(path) = env::var_os(DATABASE) {
        return write_until_killed(path.as_ref()).await;
    }
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("db");
    let mut newest = 0;
    for writes in [4, 17, 60, 250, 9] {
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["crash::a_killed_process", "--nocapture"])
            .env(DATABASE, &path)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut acknowledged, floor) = (BTreeMap::new(), newest);
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        for (count, line) in lines.filter(|line| line.starts_with("acked")).enumerate() {
            if count == writes {
                child.kill().unwrap();
            }
            let words: Vec<&str> = line.split(' ').collect();
            let durable: u64 = words[2].parse().unwrap();
            assert!(durable > floor, "revision {durable} belongs to an earlier run");
            acknowledged.insert(words[1].to_owned(), durable);
            newest = newest.max(words[3].parse().unwrap());
        }
        assert_eq!(child.wait().unwrap().signal(), Some(9));

        let store = Sqlite::open(&path).unwrap();
        for (name, revision) in acknowledged {
            let found = store.get(&key(&format!("c:{name}"))).await.unwrap().unwrap();
            assert!(found.revision.0 >= revision, "{name} lost revision {revision}");
            assert!(found.value == vec![found.value[0]; 20_000], "{name} is torn");
        }
        assert!(put(&store, "c:after", "").await.0 > newest);
        drop(store);
        let check =
            rusqlite::Connection::open(&path).unwrap().query_row("PRAGMA integrity_check", [], |row| row.get(0));
        assert_eq!(check, Ok("ok".to_owned()));
    }
}
