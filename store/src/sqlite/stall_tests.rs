//! A disk whose every sync lasts until the test lets it end.

use std::{ffi::c_int, ptr, sync::OnceLock};

use rusqlite::ffi;
use tokio::sync::{mpsc, oneshot};

use super::*;

/// The database's and the log's own methods.
static REAL: [OnceLock<ffi::sqlite3_io_methods>; 2] = [const { OnceLock::new() }; 2];
/// Each sync sends which file it is of, and the means to end it.
static SYNCS: OnceLock<mpsc::UnboundedSender<(usize, oneshot::Sender<()>)>> = OnceLock::new();

unsafe extern "C" fn stalled<const FILE: usize>(file: *mut ffi::sqlite3_file, flags: c_int) -> c_int {
    let (end, ended) = oneshot::channel();
    let _ = SYNCS.get().unwrap().send((FILE, end));
    let _ = ended.blocking_recv();
    // SAFETY: this is the method that SQLite meant to call, with its arguments.
    unsafe { REAL[FILE].get().unwrap().xSync.unwrap()(file, flags) }
}

fn stall<const FILE: usize>(connection: &Connection, pointer_control: c_int) {
    let mut file: *mut ffi::sqlite3_file = ptr::null_mut();
    // SAFETY: the control stores a pointer to an open file, which no other thread uses yet. The methods are leaked.
    unsafe {
        ffi::sqlite3_file_control(connection.handle(), c"main".as_ptr(), pointer_control, (&raw mut file).cast());
        let real = *REAL[FILE].get_or_init(|| *(*file).pMethods);
        (*file).pMethods = Box::leak(Box::new(ffi::sqlite3_io_methods { xSync: Some(stalled::<FILE>), ..real }));
    }
}

#[tokio::test]
async fn a_sync_holds_up_no_touch_read_or_watch_and_revisions_stay_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let key = |name: &str| Key { collection: "c".into(), name: name.into() };
    let mut writer = Writer::open(&folder.path().join("db")).unwrap();
    let mut lease = writer.apply(&[(key("lease"), Write::Create("".into()), Vec::new())]).remove(0).unwrap();
    stall::<0>(&writer.connection, ffi::SQLITE_FCNTL_FILE_POINTER);
    stall::<1>(&writer.connection, ffi::SQLITE_FCNTL_JOURNAL_POINTER);
    let (threads, memory) = Threads::start(writer).unwrap();
    let store = Sqlite::new(Engine::Threads(threads), memory);
    // After the store, so that it is dropped first and lets the last syncs through.
    let (sender, mut syncs) = mpsc::unbounded_channel();
    SYNCS.set(sender).unwrap();

    let range = Range { collection: "c".into(), prefix: String::new() };
    let scan = Scan { range: range.clone(), after: None, at: None, limit: 1 };
    let (mut watch, mut seen, mut stalls) = (store.watch(&range, None).await.unwrap(), vec![lease], [0, 0]);
    // Enough for the log to be emptied into the database several times.
    for round in 0..10 {
        let name = key(&format!("value{round}"));
        let mut write = store.write(&name, Write::Create(vec![0; 1 << 20].into()));
        let written = loop {
            let (file, _end) = tokio::select! {
                biased;
                written = &mut write => break written.unwrap(),
                sync = syncs.recv() => sync.unwrap(),
            };
            stalls[file] += 1;
            let touch = Write::Touch { expect: lease, value: "beat".into() };
            lease = store.write(&key("lease"), touch.clone()).await.unwrap();
            assert_eq!(store.write(&key("lease"), touch).await, Err(Error::Conflict));
            assert_eq!(store.scan(&scan).await.unwrap().entries[0].1.revision, lease);
            while seen.last() != Some(&lease) {
                seen.extend(watch.next().await.unwrap().iter().map(|event| event.revision));
            }
            let shown = store.get(&name).await.unwrap();
            assert!(shown.is_none_or(|version| seen.contains(&version.revision)), "a write showed before its sync");
        };
        while !seen.contains(&written) {
            seen.extend(watch.next().await.unwrap().iter().map(|event| event.revision));
        }
    }
    assert!(stalls[0] >= 2 && stalls[1] >= 10, "{stalls:?}");
    assert!(seen.is_sorted_by(|earlier, later| earlier < later), "{seen:?}");

    // A touch of a key that is being written waits for that write, and so loses to it.
    let name = key("lease");
    let mut update = store.write(&name, Write::Update { expect: lease, value: "durable".into() });
    let end = loop {
        let sync = tokio::select! { _ = &mut update => unreachable!("it needs a sync"), sync = syncs.recv() => sync };
        if store.memory.state.lock().claimed.contains(&name) {
            break sync;
        }
    };
    let touch = store.write(&name, Write::Touch { expect: lease, value: "late".into() });
    let release = async {
        store.get(&name).await.unwrap();
        drop((end, syncs));
    };
    let (touched, (), updated) = tokio::join!(biased; touch, release, update);
    assert!(touched == Err(Error::Conflict) && updated.is_ok());
}
