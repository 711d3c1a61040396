//! The SQL that reads and writes entries, and what its failures mean. Callers own the transactions.

use bytes::Bytes;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Result, Row, params};

use crate::{Error, Key, Revision, Scan, Version};

/// Runs a statement that has no parameters and no result.
pub(super) fn run(connection: &Connection, sql: &str) -> Result<()> {
    connection.prepare_cached(sql)?.execute([]).map(drop)
}

/// Runs `work` in a transaction, which is committed if it succeeds and is over either way.
pub(super) fn transaction<T>(connection: &Connection, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let result = run(connection, "BEGIN").map_err(Error::from).and_then(|()| {
        let outcome = work()?;
        run(connection, "COMMIT")?;
        Ok(outcome)
    });
    // SQLite rolls back by itself after some failures. If this fails too, so does the next BEGIN, which comes here.
    if !connection.is_autocommit() {
        run(connection, "ROLLBACK")?;
    }
    result
}

/// No revision above this one has ever been issued.
pub(super) fn reserved(connection: &Connection) -> Result<u64> {
    connection.prepare_cached("SELECT reserved FROM revisions")?.query_row([], |row| row.get(0)).map(i64::cast_unsigned)
}

pub(super) fn reserve(connection: &Connection, up_to: u64) -> Result<()> {
    connection.prepare_cached("UPDATE revisions SET reserved = ?1")?.execute([up_to.cast_signed()]).map(drop)
}

/// Skips more revisions than another copy of this database can have issued.
pub(super) fn jump(connection: &Connection) -> Result<()> {
    reserve(connection, reserved(connection)?.saturating_add(1 << 40))
}

pub(super) fn get(connection: &Connection, key: &Key) -> Result<Option<Version>> {
    connection
        .prepare_cached("SELECT revision, value FROM entries WHERE collection = ?1 AND name = ?2")?
        .query_row(params![&*key.collection, key.name], version)
        .optional()
}

pub(super) fn contains(connection: &Connection, collection: &str, name: &str) -> Result<bool> {
    connection.prepare_cached("SELECT 1 FROM entries WHERE collection = ?1 AND name = ?2")?.exists([collection, name])
}

/// Stores a version, or removes the row.
pub(super) fn set(connection: &Connection, key: &Key, version: Option<&Version>) -> Result<()> {
    const PUT: &str = "INSERT INTO entries (collection, name, revision, value) VALUES (?1, ?2, ?3, ?4) \
        ON CONFLICT (collection, name) DO UPDATE SET revision = ?3, value = ?4";
    const DELETE: &str = "DELETE FROM entries WHERE collection = ?1 AND name = ?2";
    let (collection, name) = (&*key.collection, key.name.as_str());
    match version {
        Some(Version { value, revision }) => {
            connection.prepare_cached(PUT)?.execute(params![collection, name, revision.0.cast_signed(), &value[..]])?
        }
        None => connection.prepare_cached(DELETE)?.execute([collection, name])?,
    };
    Ok(())
}

/// Gives `visit` the rows that a scan reaches, in order, until it returns false.
pub(super) fn walk(connection: &Connection, scan: &Scan, visit: &mut dyn FnMut(String, Version) -> bool) -> Result<()> {
    let mut statement = connection.prepare_cached(
        "SELECT revision, value, name FROM entries \
        WHERE collection = ?1 AND name >= ?2 AND name < CAST(?3 AS TEXT) ORDER BY name",
    )?;
    let (from, to) = bounds(scan);
    let mut rows = statement.query(params![&*scan.range.collection, from, to])?;
    while let Some(row) = rows.next()?
        && visit(row.get(2)?, version(row)?)
    {}
    Ok(())
}

pub(super) fn count(connection: &Connection, scan: &Scan) -> Result<u64> {
    let (from, to) = bounds(scan);
    connection
        .prepare_cached(
            "SELECT count(*) FROM entries WHERE collection = ?1 AND name >= ?2 AND name < CAST(?3 AS TEXT)",
        )?
        .query_row(params![&*scan.range.collection, from, to], |row| row.get(0))
        .map(i64::cast_unsigned)
}

/// The first name that a scan may reach, and a bound above all of them: no UTF-8 text holds the byte 0xff.
fn bounds(scan: &Scan) -> (String, Vec<u8>) {
    let prefix = &scan.range.prefix;
    let next = scan.after.as_ref().map(|after| format!("{after}\0")).unwrap_or_default();
    (next.max(prefix.clone()), [prefix.as_bytes(), &[0xff]].concat())
}

fn version(row: &Row) -> Result<Version> {
    let revision = Revision(row.get::<_, i64>(0)?.cast_unsigned());
    Ok(Version { revision, value: Bytes::from(row.get::<_, Vec<u8>>(1)?) })
}

pub(super) fn remedy(error: &rusqlite::Error) -> &'static str {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => "free some space on its disk",
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => "stop the other program that is using it",
        Some(ErrorCode::CannotOpen | ErrorCode::PermissionDenied | ErrorCode::ReadOnly) => {
            "make the file and its folder writable for this user"
        }
        Some(ErrorCode::SystemIoFailure) => "check its disk for faults and free space",
        Some(ErrorCode::OutOfMemory) => "free some memory",
        Some(ErrorCode::TooBig) => "store a smaller value",
        _ => "put a backup in its place with `coracle restore FILE --force`",
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => super::room::full(),
            _ => Self::Unavailable(format!("the database failed: {error}; {}", remedy(&error))),
        }
    }
}
