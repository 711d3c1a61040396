//! Restoring a backup. It is verified while nothing has changed, and then unpacked beside the old state.
//!
//! etcd has no place beside the old state. It is filled last, while the swap's note keeps this server from starting.

use std::{
    fs::File,
    io::{self, BufReader, Seek, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use coracle_clock::{Random, Timestamp};
use coracle_store::{Export, Import, Revision, Version};
use serde_json::Value;

use super::{
    AUTHORITY,
    format::{Item, MAX_REVISION, Reader, Unreadable},
    is_authority,
    swap::Swap,
};
use crate::{
    Fatal,
    data_dir::{self, DATABASE, DataDir, NODE_FOLDER, NODE_NAME},
    datastore::DatastoreOptions,
};

pub struct Restored {
    pub objects: usize,
    /// Where the old state is now, if there was any.
    pub kept: Option<PathBuf>,
    /// For the user, each after a line break.
    pub remarks: String,
}

/// A file that was found to be whole.
pub struct Backup<'a> {
    source: &'a Path,
    file: File,
    survey: Survey,
}

impl<'a> Backup<'a> {
    fn open(source: &'a Path) -> Result<Self, Fatal> {
        let file = File::open(source).map_err(|error| refusal(source, error.into()))?;
        let survey = Survey::of(&file).map_err(|error| refusal(source, error))?;
        Ok(Self { source, file, survey })
    }

    /// The items count only if this succeeds.
    pub fn read(&self, visit: &mut dyn FnMut(Item) -> Result<(), Fatal>) -> Result<(), Fatal> {
        let refuse = |error| refusal(self.source, error);
        let mut reader = read_from_start(&self.file).map_err(refuse)?;
        while let Some(item) = reader.next().map_err(refuse)? {
            visit(item)?;
        }
        if reader.checksum() != self.survey.checksum {
            return Err(refuse(Unreadable::Damaged("it changed while it was read")));
        }
        Ok(())
    }
}

pub fn run(source: &Path, folder: &Path, options: &DatastoreOptions, force: bool) -> Result<Restored, Fatal> {
    let backup = Backup::open(source)?;
    let (survey, objects) = (&backup.survey, backup.survey.revisions.len());
    #[cfg_attr(not(feature = "etcd"), expect(unused_variables, reason = "this build refuses every datastore"))]
    let datastore = options.connect()?;
    // The server could not read what another user restores.
    if data_dir::is_another_users(folder) {
        return Err(Fatal(format!("the data folder {} is another user's; run this as that user", folder.display())));
    }
    let data = DataDir::hold(folder)?;
    let unwritable = |error: io::Error| {
        Fatal(format!("cannot restore to {}: {error}; mend that, and run this again", folder.display()))
    };
    let swap = Swap::plan(&data).map_err(unwritable)?;
    if let Some(name) = swap.first_to_be_displaced().filter(|_| !force) {
        return Err(Fatal(format!(
            "{} has data already, such as {name}; to move it aside and restore anyway, give --force",
            folder.display()
        )));
    }
    let replaced = Export::open(&data.join(DATABASE)).map(|export| export.newest()).unwrap_or_default();
    let start = jump(survey.newest.max(replaced), Timestamp::now(), &Random::system());

    #[cfg(feature = "etcd")]
    if let Some(datastore) = datastore {
        let etcd = super::etcd::Destination::check(datastore, force)?;
        let staging = swap.stage().map_err(unwritable)?;
        let staged = unpack_files(&backup, &staging).and_then(|()| etcd.enrol(&staging, data.path(), options));
        let (charter, remarks) = staged.inspect_err(|_| drop(coracle_files::remove_tree(&staging)))?;
        let last = || {
            mark_as_begun(&data, &survey.once_only)?;
            etcd.fill(&backup, charter.clone(), start).map_err(|Fatal(why)| io::Error::other(why))
        };
        return Ok(Restored { objects, kept: swap.run(&last).map_err(unwritable)?, remarks });
    }
    let staging = swap.stage().map_err(unwritable)?;
    let staged = unpack_files(&backup, &staging).and_then(|()| unpack_entries(&backup, start, &staging));
    staged.inspect_err(|_| drop(coracle_files::remove_tree(&staging)))?;
    let kept = swap.run(&|| mark_as_begun(&data, &survey.once_only)).map_err(unwritable)?;
    Ok(Restored { objects, kept, remarks: String::new() })
}

fn refusal(source: &Path, error: Unreadable) -> Fatal {
    Fatal(format!("cannot restore {}: {error}", source.display()))
}

/// What is known of a backup that is whole.
#[derive(Default)]
struct Survey {
    checksum: Vec<u8>,
    newest: Revision,
    /// Of all entries, in order.
    revisions: Vec<Revision>,
    /// The UIDs of the server's own pods that had not finished and must not run twice.
    once_only: Vec<String>,
}

impl Survey {
    fn of(file: &File) -> Result<Self, Unreadable> {
        let (mut reader, mut survey) = (read_from_start(file)?, Self::default());
        let (mut node, mut has_authority) = (String::new(), false);
        while let Some(item) = reader.next()? {
            match item {
                Item::File { path, content } if path == AUTHORITY => has_authority = is_authority(&content),
                Item::File { path, content } if path == NODE_NAME => {
                    node = String::from_utf8_lossy(&content).trim().into()
                }
                Item::File { .. } => {}
                Item::Newest(revision) => survey.newest = survey.newest.max(revision),
                Item::Entry(key, Version { value, revision }) => {
                    survey.revisions.push(revision);
                    if &*key.collection == "pods" {
                        survey.once_only.extend(once_only(&value, &node));
                    }
                }
            }
        }
        if !has_authority {
            return Err(Unreadable::Damaged("it lacks the cluster's CA"));
        }
        survey.revisions.sort_unstable();
        Ok(Self { checksum: reader.checksum(), ..survey })
    }
}

fn read_from_start(mut file: &File) -> Result<Reader<BufReader<&File>>, Unreadable> {
    file.rewind()?;
    Reader::begin(BufReader::new(file))
}

fn once_only(pod: &[u8], node: &str) -> Option<String> {
    let pod: Value = serde_json::from_slice(pod).ok()?;
    let is_open = !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    let uid = pod["metadata"]["uid"].as_str()?;
    let is_file_name =
        (1..=64).contains(&uid.len()) && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    (is_open && is_file_name && pod["spec"]["nodeName"] == node && pod["spec"]["restartPolicy"] == "Never")
        .then(|| uid.to_owned())
}

/// These pods may have run after the backup. The node takes a record that it cannot read to mean just that.
fn mark_as_begun(data: &DataDir, uids: &[String]) -> io::Result<()> {
    let records = data.join(NODE_FOLDER).join("records");
    for path in uids.iter().map(|uid| records.join(uid)).filter(|path| !path.exists()) {
        coracle_files::ensure_folder(&records)?;
        coracle_files::replace(&path, b"")?;
    }
    Ok(())
}

/// A revision above all that clients may remember, which the lost server went on issuing after the backup.
///
/// The same backup may have been restored before. The date puts this restore above that one, and where the date is
/// wrong, chance keeps the two apart.
fn jump(newest: Revision, now: Timestamp, random: &Random) -> Revision {
    const START_OF_2026: i64 = 1_767_225_600;
    let seconds = (now.as_second() - START_OF_2026).clamp(0, 1 << 31).cast_unsigned();
    Revision(newest.0.min(MAX_REVISION) + (1 << 36) + (seconds << 22) + random.u64() % (1 << 32))
}

/// The entries keep their order but get revisions above `start`. To a client that remembers a later state of an object,
/// the restored one is thus news, and not a stale copy.
fn unpack_entries(backup: &Backup, start: Revision, staging: &Path) -> Result<(), Fatal> {
    let (import, revisions) = (Import::create(&staging.join(DATABASE))?, &backup.survey.revisions);
    backup.read(&mut |item| {
        let Item::Entry(key, Version { value, revision }) = item else { return Ok(()) };
        let rank = revisions.partition_point(|other| *other <= revision) as u64;
        Ok(import.add(&key, &Version { value, revision: Revision(start.0 + rank) })?)
    })?;
    Ok(import.finish(Revision(start.0 + revisions.len() as u64))?)
}

fn unpack_files(backup: &Backup, staging: &Path) -> Result<(), Fatal> {
    backup.read(&mut |item| match item {
        Item::File { path, content } => write(&staging.join(path), &content),
        _ => Ok(()),
    })
}

/// Nothing reads the staging folder before it is whole, so its files need no drafts, whose names could be too long.
fn write(path: &Path, content: &[u8]) -> Result<(), Fatal> {
    let write = || {
        path.parent().map_or(Ok(()), coracle_files::ensure_folder)?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(content)?;
        file.sync_all()?;
        coracle_files::sync_parent(path)
    };
    write().map_err(|error| Fatal(format!("cannot write {}: {error}; check that its disk has room", path.display())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_jump_is_far_and_random_whatever_the_date_and_a_later_one_goes_further() {
        let (newest, random) = (Revision(MAX_REVISION), Random::seeded(1));
        for date in [Timestamp::MIN, Timestamp::UNIX_EPOCH, Timestamp::MAX] {
            let [one, other] = [(); 2].map(|()| jump(newest, date, &random).0);
            assert!(one != other && (newest.0 + (1 << 36)..i64::MAX as u64).contains(&one), "{date}");
        }
        let [early, late] = ["2027-01-01T00:00:00Z", "2027-01-01T00:20:00Z"].map(|date| date.parse().unwrap());
        assert!((0..1000).all(|_| jump(newest, early, &random) < jump(newest, late, &random)));
    }

    #[test]
    fn only_the_servers_own_unfinished_pods_that_never_restart_are_marked() {
        for (uid, node, policy, phase, is_marked) in [
            ("a-1", "own", "Never", "Pending", true),
            ("a-1", "own", "Never", "Running", true),
            ("a-1", "own", "Never", "Succeeded", false),
            ("a-1", "own", "OnFailure", "Pending", false),
            ("a-1", "other", "Never", "Pending", false),
            ("../a", "own", "Never", "Pending", false),
        ] {
            let spec = json!({"nodeName": node, "restartPolicy": policy});
            let pod = json!({"metadata": {"uid": uid}, "spec": spec, "status": {"phase": phase}}).to_string();
            assert_eq!(once_only(pod.as_bytes(), "own").is_some(), is_marked, "{pod}");
        }
    }
}
