//! The layout of the database, and the way to it from every earlier layout.

use rusqlite::Connection;

/// "CRCL", in the file's header.
const APPLICATION_ID: i32 = 0x4352_434c;

/// Step `n` leads from version `n` to `n + 1`. A new database takes them all. Append only: a released step is history.
pub(super) const MIGRATIONS: &[&str] = &["
    -- With rowids: values are too large to sit well in the key's own tree, and an update leaves the index alone.
    CREATE TABLE entries (
        collection TEXT NOT NULL,
        name TEXT NOT NULL,
        revision INTEGER NOT NULL,
        value BLOB NOT NULL,
        UNIQUE (collection, name)
    ) STRICT;
    CREATE TABLE revisions (reserved INTEGER NOT NULL CHECK (reserved >= 0)) STRICT;
    INSERT INTO revisions VALUES (0);
"];

/// The schema's version: 0 for an empty database, and none for one that belongs to another program.
pub(super) fn version(connection: &Connection) -> rusqlite::Result<Option<usize>> {
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i32>(0));
    Ok(match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (APPLICATION_ID, version) => version.try_into().ok(),
        (0, 0) if number("SELECT count(*) FROM sqlite_schema")? == 0 => Some(0),
        _ => None,
    })
}

/// Takes the steps after `version`, all or none, so that a failed upgrade leaves what the old program can open.
pub(super) fn migrate(connection: &mut Connection, version: usize, steps: &[&str]) -> rusqlite::Result<()> {
    if version >= steps.len() {
        return Ok(());
    }
    let transaction = connection.transaction()?;
    for step in &steps[version..] {
        transaction.execute_batch(step)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", steps.len() as i32)?;
    transaction.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Version 1 as released. Editing a step, rather than adding one, makes this differ from a fresh database.
    const VERSION_1: &str = "
        PRAGMA application_id = 1129464652;
        PRAGMA user_version = 1;
        CREATE TABLE entries ( collection TEXT NOT NULL, name TEXT NOT NULL, revision INTEGER NOT NULL,
            value BLOB NOT NULL, UNIQUE (collection, name) ) STRICT;
        CREATE TABLE revisions (reserved INTEGER NOT NULL CHECK (reserved >= 0)) STRICT;
        INSERT INTO revisions VALUES (100);
        INSERT INTO entries VALUES ('c', 'n', 7, x'01');";

    fn database(sql: &str) -> Connection {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(sql).unwrap();
        connection
    }

    fn upgrade(connection: &mut Connection, steps: &[&str]) -> rusqlite::Result<()> {
        let version = version(connection).unwrap().unwrap();
        migrate(connection, version, steps)
    }

    fn layout(connection: &Connection) -> (Option<usize>, Vec<String>) {
        let sql = "SELECT group_concat(coalesce(sql, name), ' ' ORDER BY name) FROM sqlite_schema";
        let text: String = connection.query_row(sql, [], |row| row.get(0)).unwrap();
        (version(connection).unwrap(), text.split_whitespace().map(String::from).collect())
    }

    #[test]
    fn a_migrated_database_equals_a_fresh_one_and_keeps_its_data() {
        let future = [MIGRATIONS, &["ALTER TABLE entries ADD COLUMN extra TEXT"]].concat();
        for steps in [MIGRATIONS, &future] {
            let (mut old, mut fresh) = (database(VERSION_1), database(""));
            upgrade(&mut fresh, steps).unwrap();
            for _ in 0..2 {
                upgrade(&mut old, steps).unwrap();
                assert_eq!(layout(&old), layout(&fresh));
            }
            assert_eq!(layout(&old).0, Some(steps.len()));
            assert_eq!(old.query_row("SELECT revision FROM entries", [], |row| row.get(0)), Ok(7));
        }
    }

    #[test]
    fn a_failed_migration_changes_nothing() {
        let mut connection = database(VERSION_1);
        upgrade(&mut connection, &[MIGRATIONS, &["DROP TABLE entries", "DROP TABLE missing"]].concat()).unwrap_err();
        assert_eq!(layout(&connection), layout(&database(VERSION_1)));
    }
}
