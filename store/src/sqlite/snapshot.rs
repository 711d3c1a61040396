//! The copy that precedes a migration: `DATABASE.schema-N`, a whole database of the schema version `N`.

use std::{error::Error, fs, os::unix::ffi::OsStrExt, path::Path};

use rusqlite::Connection;

use super::{
    file::{beside, private},
    mark, table,
};

const KEPT: usize = 2;

/// Returns once the copy survives a power cut. A failure leaves the earlier copies, and no part of this one.
pub(super) fn take(connection: &Connection, database: &Path, version: usize) -> Result<(), Box<dyn Error>> {
    let named = |version| beside(database, &format!(".schema-{version}"));
    let draft = beside(database, ".schema-draft");
    let copy = || -> Result<(), Box<dyn Error>> {
        let file = private().create(true).truncate(true).open(&draft)?;
        connection.execute("VACUUM INTO CAST(?1 AS TEXT)", [draft.as_os_str().as_bytes()])?;
        let copy = Connection::open(&draft)?;
        copy.execute_batch("PRAGMA journal_mode = OFF")?;
        // If it is put back, the migrated database has issued revisions meanwhile.
        table::jump(&copy)?;
        drop(copy);
        file.sync_all()?;
        fs::rename(&draft, named(version))?;
        Ok(mark::sync_folder(database)?)
    };
    copy().inspect_err(|_| drop(fs::remove_file(&draft)))?;
    for old in (1..=version).rev().map(named).filter(|path| path.exists()).skip(KEPT) {
        fs::remove_file(old)?;
    }
    Ok(())
}
