//! The file `-mark` beside the database: proof that there was one, and of how far it had come.
//!
//! SQLite takes an empty file for a new database, and a lost log for an empty one. The mark holds a reservation of
//! revisions that has been committed, as `1 `, 20 digits and a newline. It is written after the first commit into
//! each turn of the log, so a database that shows less has lost acknowledged writes. It is overwritten in place, which
//! needs no room, and it never runs ahead of the database, so a power cut can only make it prove less.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::Path,
};

use super::file::{beside, private};

pub(super) const SUFFIX: &str = "-mark";

/// None if the database has never been in use.
pub(super) fn read(database: &Path) -> io::Result<Option<u64>> {
    let bytes = match fs::read(beside(database, SUFFIX)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    let number = || str::from_utf8(&bytes).ok()?.strip_prefix("1 ")?.strip_suffix('\n')?.parse().ok();
    // Even an empty one was made after a commit.
    Ok(Some(number().unwrap_or(0)))
}

pub(super) fn write(database: &Path, reserved: u64) -> io::Result<()> {
    let file = private().create(true).open(beside(database, SUFFIX))?;
    let (text, before) = (format!("1 {reserved:020}\n"), file.metadata()?.len());
    file.write_all_at(text.as_bytes(), 0)?;
    if before == text.len() as u64 {
        return file.sync_data();
    }
    file.set_len(text.len() as u64)?;
    file.sync_all()?;
    sync_folder(database)
}

pub(super) fn sync_folder(database: &Path) -> io::Result<()> {
    database.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}
