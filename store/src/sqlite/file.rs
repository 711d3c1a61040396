//! Opening the database's file: its lock, its permissions, its settings and its schema.

use std::{
    fs::{self, File, Permissions, TryLockError},
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, OpenFlags};

use super::{schema, table};

/// SQLite empties the log into the database when it reaches 1000 pages, and reuses its space. The limit lies just
/// above that, because overwriting a file syncs faster than growing it.
const SETTINGS: &str = "
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 4325376;
    PRAGMA cache_size = -256;
    PRAGMA mmap_size = 0;
    PRAGMA temp_store = MEMORY;
    PRAGMA trusted_schema = OFF;";
/// The size at which the log is emptied by force: reads that follow each other closely keep SQLite from reusing it.
pub(super) const LOG_LIMIT: u64 = 8 << 20;
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// Leaves more revisions below `i64::MAX` than can ever be used.
const MAX_RESERVED: u64 = 1 << 62;

/// Why a database could not be opened, in one line with the remedy.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("database {path:?} is in use by another coracle; stop that one, or choose another data folder")]
    InUse { path: PathBuf },
    #[error(
        "database {path:?} has schema version {found}, but this coracle knows only up to {known}; \
        upgrade coracle, or restore a backup made by this version"
    )]
    Newer { path: PathBuf, found: usize, known: usize },
    #[error("database {path:?} belongs to another program; move it away, or choose another data folder")]
    Foreign { path: PathBuf },
    #[error("cannot open database {path:?}: {cause}; {remedy}")]
    Failed { path: PathBuf, cause: String, remedy: &'static str },
}

/// The sole right to issue a database's revisions.
pub(super) struct DatabaseFile {
    path: PathBuf,
    /// A file of its own: closing any descriptor of the database would drop the POSIX locks that SQLite holds on it.
    lock: File,
}

impl DatabaseFile {
    pub fn lock(path: &Path) -> Result<Self, OpenError> {
        // Absolute, so that SQLite cannot take it for a URI.
        let path = std::path::absolute(path).map_err(|error| io_failure(path, &error))?;
        let lock = private().create(true).open(beside(&path, "-lock")).map_err(|error| io_failure(&path, &error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, lock }),
            Err(TryLockError::WouldBlock) => Err(OpenError::InUse { path }),
            Err(TryLockError::Error(error)) => Err(io_failure(&path, &error)),
        }
    }

    /// Creates or migrates the database. One that is refused is left as it was.
    pub fn open_for_writing(&self) -> Result<Connection, OpenError> {
        match private().create_new(true).open(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(io_failure(&self.path, &error)),
            _ => {}
        }
        let mut connection = self.connect()?;
        let (path, known) = (self.path.clone(), schema::MIGRATIONS.len());
        let version = match schema::version(&connection).map_err(|error| self.sql_failure(&error))? {
            None => return Err(OpenError::Foreign { path }),
            Some(found) if found > known => return Err(OpenError::Newer { path, found, known }),
            Some(version) => version,
        };
        // A restored copy may have come with wider permissions.
        for suffix in ["", "-wal", "-shm"] {
            match fs::set_permissions(beside(&path, suffix), Permissions::from_mode(0o600)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(io_failure(&path, &error)),
                _ => {}
            }
        }
        let mode = connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get::<_, String>(0));
        if mode.map_err(|error| self.sql_failure(&error))? != "wal" {
            return Err(self.failure("its filesystem cannot hold a write-ahead log", "use a local filesystem"));
        }
        schema::migrate(&mut connection, version, schema::MIGRATIONS).map_err(|error| self.sql_failure(&error))?;
        Ok(connection)
    }

    pub fn connect(&self) -> Result<Connection, OpenError> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connect = || {
            let connection = Connection::open_with_flags(&self.path, flags)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.execute_batch(SETTINGS)?;
            Ok(connection)
        };
        connect().map_err(|error| self.sql_failure(&error))
    }

    pub fn jump_revisions(&self, by: u64) -> Result<(), OpenError> {
        fs::metadata(&self.path).map_err(|error| self.failure(&error.to_string(), "restore it first"))?;
        let connection = self.open_for_writing()?;
        let reserved = table::reserved(&connection).map_err(|error| self.sql_failure(&error))?.saturating_add(by);
        if reserved > MAX_RESERVED {
            return Err(self.failure("its revisions would run out", "jump by a smaller amount"));
        }
        table::reserve(&connection, reserved).map_err(|error| self.sql_failure(&error))
    }

    pub fn log_is_too_large(&self) -> bool {
        fs::metadata(beside(&self.path, "-wal")).is_ok_and(|log| log.len() > LOG_LIMIT)
    }

    pub fn sql_failure(&self, error: &rusqlite::Error) -> OpenError {
        self.failure(&error.to_string(), table::remedy(error))
    }

    pub fn failure(&self, cause: &str, remedy: &'static str) -> OpenError {
        OpenError::Failed { path: self.path.clone(), cause: cause.into(), remedy }
    }
}

impl Drop for DatabaseFile {
    fn drop(&mut self) {
        // Closing is not enough while a child between fork and exec shares the descriptor.
        let _ = self.lock.unlock();
    }
}

/// Empties the log, unless another program is reading it: writes do not wait for that.
pub(super) fn truncate_log(connection: &Connection) -> rusqlite::Result<()> {
    connection.busy_timeout(Duration::ZERO)?;
    let result = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
    connection.busy_timeout(BUSY_TIMEOUT).and(result)
}

fn private() -> fs::OpenOptions {
    let mut options = File::options();
    options.write(true).mode(0o600);
    options
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn io_failure(path: &Path, error: &io::Error) -> OpenError {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space on its disk",
        _ => "make sure that its folder exists, and that this user owns it and can write to it",
    };
    OpenError::Failed { path: path.into(), cause: error.to_string(), remedy }
}
