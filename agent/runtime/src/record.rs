//! A container's record, version 1: one JSON object.
//!
//! ```text
//! {"version":1,"sandbox":"s","started_at":TIME,"exit":null}
//! {"version":1,"sandbox":"s","started_at":TIME,"exit":{"code":0,"finished_at":TIME,"cause":"exited"}}
//! ```
//!
//! Times are RFC 3339, and the cause is `exited`, `out-of-memory` or `lost`. Readers ignore unknown fields. The first
//! form is written before the program runs and is not synced: after a power cut it may be torn, and then reads as
//! absent. The second replaces it atomically, and is synced before anybody hears of the exit, unless it says `lost`.

use std::{fs, path::Path};

use coracle_files::{DRAFT_SUFFIX, sync_parent};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Container, Error, Exit, ExitCause,
    context::Context,
    layout::{Layout, create_private_file, if_present, make_private_folder, write_json},
};

const VERSION: u32 = 1;
const FILE: &str = "record.json";

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    sandbox: String,
    started_at: Timestamp,
    exit: Option<Ending>,
}

#[derive(Serialize, Deserialize)]
struct Ending {
    code: i32,
    finished_at: Timestamp,
    #[serde(with = "Cause")]
    cause: ExitCause,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ExitCause", rename_all = "kebab-case")]
enum Cause {
    Exited,
    OutOfMemory,
    Lost,
}

impl From<&Container> for Record {
    fn from(container: &Container) -> Self {
        let exit = container.exit.clone().map(|Exit { code, finished_at, cause }| Ending { code, finished_at, cause });
        Self { version: VERSION, sandbox: container.sandbox.clone(), started_at: container.started_at, exit }
    }
}

pub fn write_start(layout: &Layout, container: &Container) -> Result<(), Error> {
    write_json(&layout.data.join(FILE), &Record::from(container))
}

/// If the disk refuses, the exit is kept in the run folder, and `read` moves it to the disk when it can.
pub fn write_exit(layout: &Layout, container: &Container) -> Result<(), Error> {
    let _ = create_private_file(&layout.ending());
    replace(&layout.data, container).or_else(|_| {
        make_private_folder(&layout.run)?;
        replace(&layout.run, container)
    })?;
    let _ = fs::remove_file(layout.ending());
    Ok(())
}

/// Like a start, a loss is not synced: whatever a power cut leaves of it, the container is still known not to run. So a
/// node that comes back from one need not first wait for its disk once for every container.
pub fn write_loss(layout: &Layout, container: &Container) -> Result<(), Error> {
    let (draft, path) = (layout.data.join([FILE, DRAFT_SUFFIX].concat()), layout.data.join(FILE));
    write_json(&draft, &Record::from(container))
        .and_then(|()| fs::rename(&draft, &path).cannot_at("write", &path))
        .or_else(|_| write_exit(layout, container))
}

/// Whether the container has ended, or None if it has no record. Unlike [`read`] it waits for no sync, and so tells
/// nothing of an exit that a power cut could still undo.
pub fn has_ended(layout: &Layout) -> Result<Option<bool>, Error> {
    if layout.ending().exists() || layout.run.join(FILE).exists() {
        return Ok(Some(true));
    }
    Ok(read_in(&layout.data, &layout.id)?.map(|container| container.exit.is_some()))
}

pub fn erase(layout: &Layout) -> Result<(), Error> {
    for path in [layout.run.join(FILE), layout.data.join(FILE)] {
        if_present(fs::remove_file(&path)).cannot_at("delete", &path)?;
    }
    Ok(())
}

pub fn read(layout: &Layout) -> Result<Option<Container>, Error> {
    let stored = read_in(&layout.data, &layout.id)?;
    if stored.as_ref().is_none_or(|container| container.exit.is_none())
        && let Some(ended) = read_in(&layout.run, &layout.id)?
    {
        let _ = replace(&layout.data, &ended);
        return Ok(Some(ended));
    }
    // Until the monitor's syncs are over, its rename may be visible and yet not durable.
    if stored.as_ref().is_some_and(|container| container.exit.is_some()) && layout.ending().exists() {
        let _ = sync_parent(&layout.data.join(FILE)).and_then(|()| sync_parent(&layout.data));
    }
    Ok(stored)
}

fn read_in(folder: &Path, id: &str) -> Result<Option<Container>, Error> {
    let path = folder.join(FILE);
    let Some(text) = if_present(fs::read(&path)).cannot_at("read", &path)? else { return Ok(None) };
    if let Ok(Versioned { version }) = serde_json::from_slice(&text)
        && version > VERSION
    {
        let path = path.display();
        return Err(Error::System(format!("{path} has format {version}, from a newer coracle; run that version")));
    }
    Ok(serde_json::from_slice(&text).ok().map(|record: Record| Container {
        id: id.to_owned(),
        sandbox: record.sandbox,
        started_at: record.started_at,
        exit: record.exit.map(|Ending { code, finished_at, cause }| Exit { code, finished_at, cause }),
    }))
}

fn replace(folder: &Path, container: &Container) -> Result<(), Error> {
    let path = folder.join(FILE);
    let text = serde_json::to_vec(&Record::from(container)).cannot_at("encode", &path)?;
    // A container's folder is not synced when it is made.
    coracle_files::replace(&path, &text).and_then(|()| sync_parent(folder)).cannot_at("write", &path)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDED: &str = r#"{"version":1,"sandbox":"s","started_at":"2026-01-02T03:04:05Z","exit":{"code":137,"finished_at":"2026-01-02T03:04:06.5Z","cause":"out-of-memory"}}"#;

    fn read_text(text: &str) -> Result<Option<Container>, Error> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE), text).unwrap();
        read_in(folder.path(), "c")
    }

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        let container = read_text(ENDED).unwrap().unwrap();
        assert_eq!(container.exit.as_ref().unwrap().cause, ExitCause::OutOfMemory);
        assert_eq!(serde_json::to_string(&Record::from(&container)).unwrap(), ENDED);
    }

    #[test]
    fn a_torn_record_is_absent() {
        for length in 0..ENDED.len() {
            assert_eq!(read_text(&ENDED[..length]), Ok(None));
        }
        assert_eq!(read_text("\0\0\0\0"), Ok(None));
    }

    #[test]
    fn a_newer_record_is_refused_by_name() {
        assert!(read_text(r#"{"version":2}"#).unwrap_err().to_string().contains("format 2"));
    }
}
