//! The disk space that the database owns: held ahead of need, and given back when entries go.
//!
//! Space that is freed on a full disk goes to whatever filled it, so the reserve is never freed. It is the log, at its
//! full length from the start and overwritten in turns, and a tail of the database's file beyond the pages in use.
//! Nothing is committed unless the file already has room for it, so the log can always be emptied into the file.

use std::{ffi::c_int, fs::File, io, os::unix::fs::FileExt, sync::Arc};

use coracle_vitals::Gauge;
use nix::{errno::Errno, fcntl::posix_fallocate};
use parking_lot::Mutex;
use rusqlite::{Connection, ffi};

use super::file::DatabaseFile;
use crate::Error;

pub(super) const LOG_LENGTH: u64 = 3 << 20;
/// The log is emptied when it holds this much.
const LOG_TURN: u64 = 5 << 19;
const LOG_HEADER: usize = 32;
/// What growth must leave unused. A value is written before the one it replaces is freed, so this exceeds the largest.
pub(super) const RESERVE: u64 = 2 << 20;
/// The file's length is a multiple of this.
const STEP: u64 = 256 << 10;
/// The file shrinks when, besides the reserve, this much and a quarter of what is in use are free.
const SLACK: u64 = 1 << 20;
/// Writes wait meanwhile, so on a slow disk the rest is left for after the next commit.
const LONGEST_SHRINKING: std::time::Duration = std::time::Duration::from_secs(5);

static SIZES: Gauge<1> = Gauge::new(
    "coracle_store_size_bytes",
    "The database's file, the part of it that is in use, and the filled part of its log.",
    &["part"],
);
static FULL: Gauge<0> = Gauge::new("coracle_store_disk_full", "1 from a refusal of growth until room is found.", &[]);

pub(super) struct Room {
    /// Held for each read. Before `file`, since a connection must close before the lock is given up.
    pub reading: Arc<Mutex<Connection>>,
    pub file: Arc<DatabaseFile>,
    /// The length of the database's file, all of it allocated.
    length: u64,
    page_size: u64,
    has_log: bool,
    is_full: bool,
    /// As the last commit left them. Asking again would cost a tenth of a commit.
    pub committed: Option<Pages>,
}

/// In bytes.
#[derive(Clone, Copy)]
pub(super) struct Pages {
    all: u64,
    used: u64,
}

impl Room {
    /// Takes as much of the reserve as the disk has.
    pub fn take(file: Arc<DatabaseFile>, reader: Connection, writer: &Connection) -> Result<Self, Error> {
        let (reading, page_size) = (Arc::new(Mutex::new(reader)), number(writer, "PRAGMA page_size")?);
        let mut room = Self { reading, file, length: 0, page_size, has_log: false, is_full: false, committed: None };
        room.measure()?;
        // A copied file may have holes.
        let _ = allocate(room.file.contents().map_err(failure)?, room.length);
        let _ = room.admit(writer, false);
        FULL.set([], f64::from(u8::from(room.is_full)));
        Ok(room)
    }

    /// Decides whether the open transaction may be committed. One that `grows` must leave the reserve whole.
    pub fn admit(&mut self, connection: &Connection, grows: bool) -> Result<(), Error> {
        let pages = *self.committed.insert(self.pages(connection)?);
        let outcome = self.hold(pages.all.max(pages.used + RESERVE));
        match &outcome {
            Err(_) if !grows && pages.all <= self.length => return Ok(()),
            Err(error @ Error::Full(_)) if !self.is_full => {
                tracing::warn!("{error}");
                self.is_full = true;
            }
            Ok(()) if grows && self.is_full => {
                tracing::info!("the database has room to grow again");
                self.is_full = false;
            }
            _ => return outcome,
        }
        FULL.set([], f64::from(u8::from(self.is_full)));
        outcome
    }

    fn hold(&mut self, length: u64) -> Result<(), Error> {
        if !self.has_log {
            allocate(&self.file.log().map_err(failure)?, LOG_LENGTH)?;
            self.has_log = true;
        }
        if length > self.length {
            let outcome = allocate(self.file.contents().map_err(failure)?, length.next_multiple_of(STEP));
            self.measure()?;
            outcome?;
        }
        Ok(())
    }

    fn measure(&mut self) -> Result<(), Error> {
        self.length = self.file.contents().and_then(File::metadata).map_err(failure)?.len();
        Ok(())
    }

    /// To be called between commits. Returns whether the log was emptied.
    pub fn tidy(&mut self, connection: &Connection) -> Result<bool, Error> {
        let mut pages = self.committed.take().map_or_else(|| self.pages(connection), Ok)?;
        let shrinks = pages.all - pages.used > RESERVE + SLACK + pages.used / 4;
        let began = std::time::Instant::now();
        while shrinks && pages.all - pages.used > RESERVE && began.elapsed() < LONGEST_SHRINKING {
            if self.unmoved(connection)? > LOG_TURN / 2 {
                self.empty_log(connection)?;
            }
            // In steps that fit in the log. Each page is a row of the answer.
            let mut step = connection.prepare("PRAGMA incremental_vacuum(64)")?;
            step.query_map([], |_| Ok(()))?.collect::<Result<(), _>>()?;
            let before = std::mem::replace(&mut pages, self.pages(connection)?);
            if pages.all >= before.all {
                return Ok(false);
            }
        }
        let unmoved = self.unmoved(connection)?;
        let empties = shrinks || unmoved > LOG_TURN;
        if empties {
            let length = if shrinks { pages.all.max(pages.used + RESERVE).next_multiple_of(STEP) } else { self.length };
            self.checkpoint(connection, "PRAGMA wal_checkpoint(PASSIVE)", length)?;
        }
        SIZES.set(["file"], self.length as f64);
        SIZES.set(["used"], pages.used as f64);
        SIZES.set(["log"], if empties { 0.0 } else { unmoved as f64 });
        Ok(empties)
    }

    /// Whether the log holds enough for a commit to have run past its end. A refusal is no reason to write otherwise.
    pub fn log_may_be_in_the_way(&self, connection: &Connection) -> bool {
        self.unmoved(connection).is_ok_and(|bytes| bytes > LOG_LENGTH / 4 || (bytes > 0 && !self.has_log))
    }

    /// Makes the next commit start at the head of the log, unless another program is reading it.
    pub fn empty_log(&mut self, connection: &Connection) -> Result<(), Error> {
        self.checkpoint(connection, "PRAGMA wal_checkpoint(PASSIVE)", self.length).map(drop)
    }

    /// Leaves the database whole in its own file, and the log void but still allocated.
    pub fn close(&mut self, connection: &Connection) -> Result<(), Error> {
        connection.busy_timeout(std::time::Duration::ZERO)?;
        if self.checkpoint(connection, "PRAGMA wal_checkpoint(RESTART)", self.length)? {
            let log = self.file.log().map_err(failure)?;
            log.write_all_at(&[0; LOG_HEADER], 0).and_then(|()| log.sync_data()).map_err(failure)?;
        }
        Ok(())
    }

    /// Moves the log into the file, which is left `length` long. Returns false if another program was in the way.
    fn checkpoint(&mut self, connection: &Connection, sql: &str, length: u64) -> Result<bool, Error> {
        // SQLite cuts the file after its last page, rounded up to a whole chunk.
        let mut chunk = c_int::try_from(length).unwrap_or(1 << 30);
        // SAFETY: the connection is open and used by this thread alone, and this control reads one `int`.
        unsafe {
            let (handle, chunk) = (connection.handle(), (&raw mut chunk).cast());
            ffi::sqlite3_file_control(handle, c"main".as_ptr(), ffi::SQLITE_FCNTL_CHUNK_SIZE, chunk)
        };
        // A read from before the last commit would hold the move back, and one from before its end the reuse of the
        // log. Waiting each out is enough, so no read waits for a sync.
        drop(self.reading.lock());
        let is_busy: bool = connection.query_row(sql, [], |row| row.get(0))?;
        drop(self.reading.lock());
        self.measure()?;
        Ok(!is_busy)
    }

    /// The bytes in the log, unless all of them are in the file too.
    fn unmoved(&self, connection: &Connection) -> rusqlite::Result<u64> {
        let (frames, moved): (i64, i64) = connection
            .prepare_cached("PRAGMA wal_checkpoint(NOOP)")?
            .query_row([], |row| Ok((row.get(1)?, row.get(2)?)))?;
        Ok(if frames > moved { frames.unsigned_abs() * self.page_size } else { 0 })
    }

    fn pages(&self, connection: &Connection) -> rusqlite::Result<Pages> {
        let (all, free) = (number(connection, "PRAGMA page_count")?, number(connection, "PRAGMA freelist_count")?);
        Ok(Pages { all: all * self.page_size, used: all.saturating_sub(free) * self.page_size })
    }
}

fn number(connection: &Connection, sql: &str) -> rusqlite::Result<u64> {
    connection.prepare_cached(sql)?.query_row([], |row| row.get::<_, u32>(0)).map(u64::from)
}

fn allocate(file: &File, length: u64) -> Result<(), Error> {
    loop {
        match posix_fallocate(file, 0, length.cast_signed()) {
            Ok(()) => return Ok(()),
            Err(Errno::EINTR) => {}
            Err(errno) => return Err(failure(errno.into())),
        }
    }
}

fn failure(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => full(),
        _ => Error::Unavailable(format!("the database failed: {error}; check its disk for faults")),
    }
}

pub(super) fn full() -> Error {
    Error::Full(
        "the server's disk is full, so the database cannot grow; free some space there, or delete objects".into(),
    )
}
