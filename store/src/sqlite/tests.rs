//! The moments that the trait cannot stop at: inside a batch, around a commit, and at a reservation's end.

use super::{
    file::DatabaseFile,
    write::{BLOCK, GAP},
    *,
};

fn key(name: &str) -> Key {
    Key { collection: "c".into(), name: name.into() }
}

fn create(name: &str, size: usize) -> write::Order {
    (key(name), Write::Create(vec![0; size].into()), Vec::new())
}

fn touch(name: &str, expect: Revision) -> write::Order {
    (key(name), Write::Touch { expect, value: "touched".into() }, Vec::new())
}

fn on_disk() -> (Writer, Arc<DatabaseFile>, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let writer = Writer::open(&folder.path().join("db")).unwrap();
    let file = writer.room.as_ref().unwrap().file.clone();
    (writer, file, folder)
}

fn one(writer: &mut Writer, write: write::Order) -> Revision {
    writer.apply(&[write]).remove(0).unwrap()
}

fn everything() -> Scan {
    Scan { range: Range { collection: "c".into(), prefix: String::new() }, after: None, at: None, limit: 100 }
}

fn contents(writer: &Writer) -> Vec<(String, Revision)> {
    let page = Reader { connection: &writer.connection, memory: &writer.memory }.scan(&everything()).unwrap();
    page.entries.into_iter().map(|(name, version)| (name, version.revision)).collect()
}

#[test]
fn every_commit_is_synced_and_nothing_is_mapped() {
    let (writer, ..) = &on_disk();
    let setting = |name| writer.connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0)).unwrap();
    assert_eq!((setting("synchronous"), setting("mmap_size")), (2, 0));
}

#[test]
fn a_batch_sees_its_own_writes_and_is_bounded_in_bytes() {
    let (writer, ..) = &mut on_disk();
    let at = |step: u64| Revision(1 + GAP + step);
    let delete = (key("a"), Write::Delete { expect: at(2) }, Vec::new());
    let outcomes = writer.apply(&[
        create("a", 1),
        create("a", 1),
        touch("a", at(1)),
        delete,
        create("a", 2 << 20),
        create("b", 1),
    ]);
    assert_eq!(outcomes, [Ok(at(1)), Err(Error::Conflict), Ok(at(2)), Ok(at(3)), Ok(at(4))]);
    assert_eq!(contents(writer), [("a".into(), at(4))]);
}

#[test]
fn a_full_disk_fails_only_the_writes_that_do_not_fit() {
    let (writer, ..) = &mut on_disk();
    let (lease, old) = (one(writer, create("lease", 1)), one(writer, create("old", 1)));
    writer.connection.pragma_update(None, "max_page_count", 10).unwrap();
    let delete = (key("old"), Write::Delete { expect: old }, Vec::new());
    let outcomes = writer.apply(&[touch("lease", lease), create("large", 100_000), delete]);
    let [Ok(touched), Err(Error::Full(_)), Ok(deleted)] = outcomes[..] else { panic!("{outcomes:?}") };
    assert_eq!(contents(writer), [("lease".into(), touched)]);
    let events: Vec<_> = writer.memory.state.lock().since("c", old).unwrap().map(|event| event.revision).collect();
    assert_eq!(events, [touched, deleted]);

    writer.connection.pragma_update(None, "max_page_count", 1000).unwrap();
    assert!(one(writer, create("large", 100_000)) > deleted);
}

#[test]
fn a_failure_of_the_commit_itself_leaves_no_trace() {
    let (writer, ..) = &mut on_disk();
    // A deferred constraint is checked by COMMIT, after the batch has been announced to readers.
    let trap = "PRAGMA foreign_keys = ON;
        CREATE TABLE trap (id INTEGER PRIMARY KEY, other REFERENCES trap DEFERRABLE INITIALLY DEFERRED);
        CREATE TRIGGER spring AFTER INSERT ON entries BEGIN INSERT INTO trap VALUES (1, 2); END";
    writer.connection.execute_batch(trap).unwrap();
    assert!(matches!(writer.apply(&[create("a", 1)])[..], [Err(Error::Unavailable(_))]));
    assert!(contents(writer).is_empty() && writer.memory.state.lock().committing.is_empty());
    writer.connection.execute_batch("DROP TRIGGER spring").unwrap();
    assert_eq!(one(writer, create("a", 1)), Revision(3 + 2 * GAP), "the failed write's revision is not used again");
}

#[test]
fn a_committed_write_is_hidden_until_it_is_published() {
    let (writer, file, _) = &mut on_disk();
    let created = one(writer, create("a", 1));
    let event = crate::Event { name: "b".into(), revision: Revision(9999), value: Some("".into()), previous: None };
    table::set(&writer.connection, &key("b"), event.version().as_ref()).unwrap();
    writer.memory.state.lock().committing.push(memory::Change { collection: "c".into(), event, durable: true });

    let reader = Reader { connection: &file.connect().unwrap(), memory: &writer.memory };
    assert_eq!((reader.get(&key("b")), reader.count(&everything())), (Ok(None), Ok(1)));
    assert_eq!(contents(writer), [("a".into(), created)]);
    writer.memory.publish(9999, BLOCK, Instant::now());
    assert_eq!(contents(writer), [("a".into(), created), ("b".into(), Revision(9999))]);
}

#[test]
fn no_revision_is_issued_beyond_the_reservation_on_disk() {
    let (writer, ..) = &mut on_disk();
    let mut revision = one(writer, create("a", 1));
    writer.memory.state.lock().issued = BLOCK - 1 - GAP;
    for reserved in [BLOCK, 2 * BLOCK + GAP + 1, 2 * BLOCK + GAP + 1] {
        revision = one(writer, touch("a", revision));
        assert_eq!(table::reserved(&writer.connection), Ok(reserved), "at {revision}");
    }
    writer.memory.state.lock().issued = 2 * BLOCK - 10;
    revision = one(writer, create("b", 1));
    assert_eq!(table::reserved(&writer.connection), Ok(revision.0 + BLOCK), "a durable write tops up early");
}

#[test]
fn a_copy_precedes_each_migration_and_only_the_last_two_stay() {
    use std::{fs, os::unix::fs::PermissionsExt};

    let (mut writer, file, folder) = on_disk();
    one(&mut writer, create("a", 1));
    drop(writer);
    let later = ["CREATE TABLE two (a)", "CREATE TABLE three (a)", "DELETE FROM entries"];
    let steps = [schema::MIGRATIONS, &later].concat();
    let (first, copy) = (schema::MIGRATIONS.len(), |version| folder.path().join(format!("db.schema-{version}")));
    assert!(!copy(0).exists() && !copy(first).exists());

    let obstacle = folder.path().join("db.schema-draft");
    fs::create_dir(&obstacle).unwrap();
    let refusal = file.open_at(&steps, None).unwrap_err().to_string();
    assert!(refusal.contains("not upgraded") && refusal.contains("run the earlier coracle"), "{refusal}");
    assert_eq!(schema::version(&file.connect().unwrap()), Ok(Some(first)));
    fs::remove_dir(&obstacle).unwrap();
    fs::write(&obstacle, "what a power cut left").unwrap();
    fs::set_permissions(&obstacle, fs::Permissions::from_mode(0o600)).unwrap();

    for known in first + 1..=steps.len() {
        file.open_at(&steps[..known], None).unwrap();
        let old = Connection::open(copy(known - 1)).unwrap();
        assert_eq!((schema::version(&old), table::contains(&old, "c", "a")), (Ok(Some(known - 1)), Ok(true)));
        assert!(table::reserved(&old).unwrap() > 1000 * BLOCK);
        assert_eq!(fs::metadata(copy(known - 1)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!([0, 1, 2].map(|step| copy(first + step).exists()), [false, true, true]);
}
