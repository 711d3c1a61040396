//! All entries out of a database that another process may be serving, and into a new one. Everything here blocks.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use rusqlite::{Connection, OpenFlags, Row, config::DbConfig};

use super::{
    OpenError,
    file::{DatabaseFile, beside},
    mark, schema, table,
};
use crate::{Key, Revision, Version};

/// A database as one commit left it, without its touches. Its log cannot be emptied for as long as this lives.
///
/// It does not take the writer's lock, so a store may start and stop meanwhile.
pub struct Export {
    path: PathBuf,
    connection: Connection,
    newest: Revision,
    /// How the files looked at first, if they are read without SQLite's locks.
    unlocked: Option<Stamps>,
}

type Stamps = [Option<(u64, SystemTime)>; 2];

impl Export {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        // First, since it never runs ahead of the database.
        let marked = mark::read(path).unwrap_or_default();
        // Readers share an index of the log. With no writer to have made it, a full or read-only disk refuses that.
        let export = Self::open_with(path, "", None).or_else(|error| Self::open_unlocked(path).map_err(|_| error))?;
        if marked.is_some_and(|marked| export.newest.0 < marked) {
            let (log, mark) = (beside(path, "-wal"), beside(path, mark::SUFFIX));
            return Err(OpenError::Behind { path: path.into(), log, mark });
        }
        Ok(export)
    }

    fn open_unlocked(path: &Path) -> Result<Self, OpenError> {
        let stamps @ [_, log] = stamps(path);
        Self::open_with(path, if log.is_some() { "vfs=unix-none" } else { "immutable=1" }, Some(stamps))
    }

    fn open_with(path: &Path, parameters: &str, unlocked: Option<Stamps>) -> Result<Self, OpenError> {
        let escaped: String = path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
        let begin = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let connection = Connection::open_with_flags(format!("file:{escaped}?{parameters}"), flags)?;
            connection.busy_timeout(Duration::from_secs(5))?;
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            if unlocked.is_some() {
                // This keeps the index in memory.
                connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
            }
            connection.execute_batch("PRAGMA trusted_schema = OFF; PRAGMA cache_size = -256; BEGIN")?;
            Ok((schema::version(&connection)?, connection))
        };
        let (version, connection) = begin().map_err(|error| sql_failure(path, &error))?;
        let known = schema::MIGRATIONS.len();
        match version {
            None => Err(OpenError::Foreign { path: path.into() }),
            Some(found) if found > known => Err(OpenError::Newer { path: path.into(), found, known }),
            Some(0) => Err(failure(path, "it is empty", "start the server, which says what to do")),
            Some(found) if found < known => {
                Err(failure(path, "it is from an older coracle", "use that one, or start this one's server first"))
            }
            Some(_) => {
                let newest = Revision(table::reserved(&connection).map_err(|error| sql_failure(path, &error))?);
                Ok(Self { path: path.into(), connection, newest, unlocked })
            }
        }
    }

    /// No revision above this one had been issued.
    pub fn newest(&self) -> Revision {
        self.newest
    }

    /// Gives `visit` each entry, in the order of the keys. What it was given counts only if this succeeds.
    pub fn read<E: From<OpenError>>(self, visit: &mut dyn FnMut(Key, Version) -> Result<(), E>) -> Result<(), E> {
        const ALL: &str = "SELECT collection, name, revision, value FROM entries ORDER BY collection, name";
        let failed = |error| sql_failure(&self.path, &error);
        let mut statement = self.connection.prepare(ALL).map_err(failed)?;
        for row in statement.query_map([], entry).map_err(failed)? {
            let (key, version) = row.map_err(failed)?;
            visit(key, version)?;
        }
        if self.unlocked.is_some_and(|before| before != stamps(&self.path)) {
            return Err(failure(&self.path, "it changed while it was read", "try again").into());
        }
        Ok(())
    }
}

/// A database in the making. It has no journal: unless [`Import::finish`] succeeds, its file is to be deleted.
pub struct Import {
    connection: Connection,
    file: DatabaseFile,
}

impl Import {
    /// There must be nothing at `path`.
    pub fn create(path: &Path) -> Result<Self, OpenError> {
        if path.exists() {
            return Err(failure(path, "it exists already", "move it away"));
        }
        let file = DatabaseFile::lock(path)?;
        let connection = file.open_for_writing()?;
        connection.execute_batch("PRAGMA journal_mode = OFF; BEGIN").map_err(|error| file.sql_failure(&error))?;
        Ok(Self { connection, file })
    }

    pub fn add(&self, key: &Key, version: &Version) -> Result<(), OpenError> {
        table::set(&self.connection, key, Some(version)).map_err(|error| self.file.sql_failure(&error))
    }

    /// Leaves all of the database in its one file, synced. It will issue only revisions above `newest`.
    pub fn finish(self, newest: Revision) -> Result<(), OpenError> {
        table::reserve(&self.connection, newest.0)
            .and_then(|()| self.connection.execute_batch("COMMIT"))
            .map_err(|error| self.file.sql_failure(&error))
    }
}

fn entry(row: &Row) -> rusqlite::Result<(Key, Version)> {
    let key = Key { collection: row.get::<_, String>(0)?.into(), name: row.get(1)? };
    let revision = Revision(row.get::<_, i64>(2)?.cast_unsigned());
    Ok((key, Version { revision, value: row.get::<_, Vec<u8>>(3)?.into() }))
}

/// Of the database and of its log.
fn stamps(path: &Path) -> Stamps {
    ["", "-wal"].map(|suffix| {
        let metadata = fs::metadata(beside(path, suffix)).ok()?;
        Some((metadata.len(), metadata.modified().ok()?))
    })
}

fn sql_failure(path: &Path, error: &rusqlite::Error) -> OpenError {
    failure(path, &error.to_string(), table::remedy(error))
}

fn failure(path: &Path, cause: &str, remedy: &'static str) -> OpenError {
    OpenError::Failed { path: path.into(), cause: cause.into(), remedy }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Sqlite, Store, Write};

    fn key(name: &str) -> Key {
        Key { collection: "c".into(), name: name.into() }
    }

    async fn create(store: &Sqlite, name: &str) -> Revision {
        store.write(&key(name), Write::Create("value".into())).await.unwrap()
    }

    fn names(export: Export) -> Result<Vec<String>, OpenError> {
        let mut names = Vec::new();
        export.read::<OpenError>(&mut |key, _| {
            names.push(key.name);
            Ok(())
        })?;
        Ok(names)
    }

    #[tokio::test]
    async fn an_export_shows_one_moment_and_holds_up_neither_a_start_nor_a_write() {
        let folder = tempfile::Builder::new().prefix("odd ?#%").tempdir().unwrap();
        let path = folder.path().join("db");
        create(&Sqlite::open(&path).unwrap(), "b").await;
        let while_stopped = Export::open(&path).unwrap();
        let store = Sqlite::open(&path).unwrap();
        let revision = create(&store, "a").await;
        let while_running = Export::open(&path).unwrap();
        create(&store, "c").await;

        assert!(while_running.newest() >= revision);
        assert_eq!(names(while_stopped).unwrap(), ["b"]);
        assert_eq!(names(while_running).unwrap(), ["a", "b"]);
    }

    #[tokio::test]
    async fn an_unlocked_export_reads_the_log_makes_no_file_and_notices_a_writer() {
        let [live, crashed] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let store = Sqlite::open(&live.path().join("db")).unwrap();
        create(&store, "a").await;
        for name in ["db", "db-wal"] {
            fs::copy(live.path().join(name), crashed.path().join(name)).unwrap();
        }
        let path = crashed.path().join("db");
        assert_eq!(names(Export::open_unlocked(&path).unwrap()).unwrap(), ["a"]);
        assert_eq!(fs::read_dir(&crashed).unwrap().count(), 2);

        let overtaken = Export::open_unlocked(&path).unwrap();
        create(&Sqlite::open(&path).unwrap(), "b").await;
        names(overtaken).unwrap_err();
        assert_eq!(names(Export::open_unlocked(&path).unwrap()).unwrap(), ["a", "b"]);
    }

    #[tokio::test]
    async fn a_database_that_has_lost_writes_is_not_exported() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        create(&Sqlite::open(&path).unwrap(), "a").await;
        mark::write(&path, Export::open(&path).unwrap().newest().0 + 1).unwrap();
        assert!(matches!(Export::open(&path), Err(OpenError::Behind { .. })));
    }

    #[tokio::test]
    async fn an_import_is_whole_in_one_file_and_goes_on_from_its_revision() {
        let folder = tempfile::tempdir().unwrap();
        let (draft, path) = (folder.path().join("draft"), folder.path().join("db"));
        let version = Version { value: "value".into(), revision: Revision(7) };
        let import = Import::create(&draft).unwrap();
        import.add(&key("a"), &version).unwrap();
        import.finish(Revision(1 << 40)).unwrap();
        fs::rename(draft, &path).unwrap();

        assert!(Import::create(&path).is_err());
        let store = Sqlite::open(&path).unwrap();
        assert_eq!(store.get(&key("a")).await.unwrap(), Some(version));
        assert!(create(&store, "b").await > Revision(1 << 40));
    }
}
