//! Opening the database's file: its lock, its permissions, its settings and its schema.

use std::{
    fs::{self, File, Permissions, TryLockError},
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, OpenFlags, config::DbConfig, ffi};

use super::{mark, room::LOG_LENGTH, schema, snapshot, table};
use crate::Error;

/// It is `room` that empties the log.
const SETTINGS: &str = "
    PRAGMA synchronous = FULL;
    PRAGMA wal_autocheckpoint = 0;
    PRAGMA cache_size = -256;
    PRAGMA mmap_size = 0;
    PRAGMA temp_store = MEMORY;
    PRAGMA trusted_schema = OFF;";
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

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
    #[error(
        "database {path:?} is damaged: {cause}; put a backup in its place with `coracle restore FILE --force`, \
        or give the cluster up with `coracle cleanup --purge`"
    )]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "database {path:?} has lost its latest writes: its log {log:?} is missing or damaged, or it is an older \
        copy; put a backup in its place with `coracle restore FILE --force`, or remove {mark:?} to go on without them"
    )]
    Behind { path: PathBuf, log: PathBuf, mark: PathBuf },
    #[error("cannot open database {path:?}: {cause}")]
    Unusable { path: PathBuf, cause: Error },
    #[error("cannot open database {path:?}: {cause}; {remedy}")]
    Failed { path: PathBuf, cause: String, remedy: &'static str },
}

/// The sole right to issue a database's revisions.
pub(super) struct DatabaseFile {
    pub path: PathBuf,
    /// Stays open for as long as the lock is held, for the reason below.
    contents: OnceLock<File>,
    /// Whether the log's index is in this process's memory, which shuts other programs out.
    is_private: AtomicBool,
    /// A file of its own: closing any descriptor of the database would drop the POSIX locks that SQLite holds on it.
    lock: File,
}

impl DatabaseFile {
    pub fn lock(path: &Path) -> Result<Self, OpenError> {
        // Absolute, so that SQLite cannot take it for a URI.
        let path = std::path::absolute(path).map_err(|error| io_failure(path, &error))?;
        let lock = private().create(true).open(beside(&path, "-lock")).map_err(|error| io_failure(&path, &error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, lock, contents: OnceLock::new(), is_private: AtomicBool::new(false) }),
            Err(TryLockError::WouldBlock) => Err(OpenError::InUse { path }),
            Err(TryLockError::Error(error)) => Err(io_failure(&path, &error)),
        }
    }

    /// For a database that is about to move: when the connection closes, the file is whole without its log.
    pub fn open_for_writing(&self) -> Result<Connection, OpenError> {
        let connection = self.open_at(schema::MIGRATIONS, None)?;
        let whole = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false);
        whole.map(|_| connection).map_err(|error| self.sql_failure(&error))
    }

    /// Creates or migrates the database. One that is refused is left as it was.
    pub fn open_for_serving(&self) -> Result<Connection, OpenError> {
        let marked = mark::read(&self.path).map_err(|error| io_failure(&self.path, &error))?;
        let connection = self.open_at(schema::MIGRATIONS, marked)?;
        // Without its mark, nothing says that it has not lost writes, whose revisions must not be issued again.
        if marked.is_none() && table::reserved(&connection).is_ok_and(|reserved| reserved > 0) {
            table::jump(&connection).map_err(|error| self.sql_failure(&error))?;
        }
        Ok(connection)
    }

    /// `marked` is what the mark says, if there is one.
    pub fn open_at(&self, steps: &[&str], marked: Option<u64>) -> Result<Connection, OpenError> {
        // Before SQLite sees it, which would delete the log of an empty database.
        match fs::metadata(&self.path) {
            Ok(file) if marked.is_some() && file.len() == 0 => return Err(self.damaged("the file is empty")),
            Err(error) if marked.is_some() && error.kind() == io::ErrorKind::NotFound => {
                return Err(self.damaged("the file is missing"));
            }
            _ => {}
        }
        match private().create_new(true).open(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(io_failure(&self.path, &error)),
            _ => {}
        }
        let mut connection = self.connect()?;
        let (path, known) = (self.path.clone(), steps.len());
        let version = match schema::version(&connection).map_err(|error| self.sql_failure(&error))? {
            None if marked.is_some() => return Err(self.damaged("its header is not the one that coracle wrote")),
            None => return Err(OpenError::Foreign { path }),
            Some(found) if found > known => return Err(OpenError::Newer { path, found, known }),
            Some(version) => version,
        };
        if version > 0 {
            self.check(&connection, marked.unwrap_or(0))?;
        } else if marked.is_some() {
            return Err(self.damaged(&format!("it holds no tables, so its log {:?} was lost", beside(&path, "-wal"))));
        } else {
            connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL").map_err(|error| self.sql_failure(&error))?;
        }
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
        if (1..known).contains(&version) {
            snapshot::take(&connection, &path, version).map_err(|error| {
                let cause = format!("its schema is not upgraded without a copy, which failed: {error}");
                self.failure(&cause, "free as much space on its disk as it takes, or run the earlier coracle")
            })?;
        }
        schema::migrate(&mut connection, version, steps).map_err(|error| self.sql_failure(&error))?;
        Ok(connection)
    }

    /// Reads every page, so that damage is named now rather than served later as missing objects.
    fn check(&self, connection: &Connection, marked: u64) -> Result<(), OpenError> {
        let verdict = connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0));
        let verdict = verdict.map_err(|error| self.sql_failure(&error))?;
        if verdict != "ok" {
            return Err(self.damaged(verdict.lines().last().unwrap_or_default()));
        }
        if table::reserved(connection).map_err(|error| self.sql_failure(&error))? < marked {
            return Err(OpenError::Behind {
                path: self.path.clone(),
                log: beside(&self.path, "-wal"),
                mark: beside(&self.path, mark::SUFFIX),
            });
        }
        Ok(())
    }

    /// A connection that leaves the log in place when it closes.
    pub fn connect(&self) -> Result<Connection, OpenError> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connect = || {
            let system = if self.is_private.load(Relaxed) { c"unix-excl" } else { c"unix" };
            let connection = Connection::open_with_flags_and_vfs(&self.path, flags, system)?;
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.execute_batch(SETTINGS)?;
            connection.pragma_update(None, "journal_size_limit", LOG_LENGTH.cast_signed())?;
            Ok(connection)
        };
        let or_in_private = |error: rusqlite::Error| {
            // SQLite frees the index's file and makes it anew, and a full disk may not give the room back.
            if error.sqlite_error().is_none_or(|error| error.extended_code.get() != ffi::SQLITE_IOERR_SHMSIZE) {
                return Err(error);
            }
            tracing::warn!("the disk is too full to share the database, so `coracle backup` needs a restart first");
            self.is_private.store(true, Relaxed);
            connect()
        };
        connect().or_else(or_in_private).map_err(|error| self.sql_failure(&error))
    }

    pub fn contents(&self) -> io::Result<&File> {
        if let Some(file) = self.contents.get() {
            return Ok(file);
        }
        let file = private().read(true).open(&self.path)?;
        Ok(self.contents.get_or_init(|| file))
    }

    pub fn log(&self) -> io::Result<File> {
        private().read(true).open(beside(&self.path, "-wal"))
    }

    pub fn sql_failure(&self, error: &rusqlite::Error) -> OpenError {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => self.damaged(&error.to_string()),
            _ => self.failure(&error.to_string(), table::remedy(error)),
        }
    }

    pub fn store_failure(&self, cause: Error) -> OpenError {
        OpenError::Unusable { path: self.path.clone(), cause }
    }

    fn damaged(&self, cause: &str) -> OpenError {
        OpenError::Damaged { path: self.path.clone(), cause: cause.into() }
    }

    pub fn failure(&self, cause: &str, remedy: &'static str) -> OpenError {
        OpenError::Failed { path: self.path.clone(), cause: cause.into(), remedy }
    }
}

impl Drop for DatabaseFile {
    fn drop(&mut self) {
        self.contents.take();
        // Closing is not enough while a child between fork and exec shares the descriptor.
        let _ = self.lock.unlock();
    }
}

pub(super) fn private() -> fs::OpenOptions {
    let mut options = File::options();
    options.write(true).mode(0o600);
    options
}

pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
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
