//! Exchanging a data folder's state and keys for staged ones. Images, containers and the node's records stay.
//!
//! That takes several renames, so a note in the folder keeps coracle from starting until all are durable. It also tells
//! the next restore what it finds: the name of the folder into which the old state was being moved, or [`PLACING`].

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use coracle_files::{ensure_folder, remove_tree, replace, sync_parent};
use coracle_node::LinuxMachine;

use super::format::{FILES, FOLDERS};
use crate::data_dir::{DATABASE, DATASTORE_MARK, DataDir, KUBECONFIG, RESTORING};

const STAGING: &str = "restore.draft";
const KEPT: &str = "restore-replaced-";
/// The old state is whole in its folder, to which nothing more may be added.
const PLACING: &str = "placing";

pub struct Swap<'a> {
    data: &'a DataDir,
    /// Of a restore that was cut short.
    note: Option<String>,
    old: Vec<String>,
}

impl<'a> Swap<'a> {
    /// Changes nothing.
    pub fn plan(data: &'a DataDir) -> io::Result<Self> {
        let note = match fs::read(data.join(RESTORING)) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => Some(String::from_utf8_lossy(&read?).into_owned()),
        };
        let is_empty_folder =
            |path: &Path| !path.is_symlink() && fs::read_dir(path).is_ok_and(|mut it| it.next().is_none());
        let (mounts, mut old) = (LinuxMachine::mount_points()?, Vec::new());
        for path in data.own_entries()? {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let is_state = restored().chain([KUBECONFIG]).any(|known| known == name) || name.starts_with(DATABASE);
            if is_state && mounts.contains(&path) {
                return Err(io::Error::other(format!(
                    "{name} is a mount, which cannot be replaced until it is unmounted"
                )));
            }
            old.extend((is_state && !is_empty_folder(&path)).then_some(name));
        }
        old.sort();
        Ok(Self { data, note, old })
    }

    /// None as well if an earlier restore had leave to displace it.
    pub fn first_to_be_displaced(&self) -> Option<&str> {
        self.old.first().filter(|_| self.note.is_none()).map(String::as_str)
    }

    /// An empty folder, for the caller to fill and sync.
    pub fn stage(&self) -> io::Result<PathBuf> {
        let (note, staging) = (self.data.join(RESTORING), self.data.join(STAGING));
        // With no old state to fall back on, a server would found a new cluster after a power cut.
        if self.old.is_empty() && self.note.is_none() {
            fs::File::create(&note)?.sync_all()?;
            sync_parent(&note)?;
        }
        remove_tree(&staging)?;
        ensure_folder(&staging).map(|()| staging)
    }

    /// Returns where the old state is. `last` runs before coracle can start again.
    pub fn run(&self, last: &dyn Fn() -> io::Result<()>) -> io::Result<Option<PathBuf>> {
        self.run_with(&mut |from, to| fs::rename(from, to), last)
    }

    fn run_with(
        &self,
        rename: &mut dyn FnMut(&Path, &Path) -> io::Result<()>,
        last: &dyn Fn() -> io::Result<()>,
    ) -> io::Result<Option<PathBuf>> {
        let (note, staging) = (self.data.join(RESTORING), self.data.join(STAGING));
        // Looking into the old database may have left files beside it since the plan was made.
        let old = Self::plan(self.data)?.old;
        let kept = (!old.is_empty()).then(|| self.name_to_keep());
        if let Some(name) = &kept {
            let folder = self.data.join(name);
            replace(&note, name.as_bytes())?;
            ensure_folder(&folder)?;
            for name in &old {
                rename(&self.data.join(name), &folder.join(name))?;
            }
            fs::File::open(&folder)?.sync_all()?;
            sync_parent(&folder)?;
        }
        replace(&note, PLACING.as_bytes())?;
        for name in restored().filter(|name| staging.join(name).exists()) {
            rename(&staging.join(name), &self.data.join(name))?;
        }
        sync_parent(&note)?;
        remove_tree(&staging)?;
        last()?;
        fs::remove_file(&note)?;
        sync_parent(&note)?;
        Ok(kept.map(|name| self.data.join(&name)))
    }

    /// The one that was begun, or else a new one.
    fn name_to_keep(&self) -> String {
        let begun = self.note.as_deref().and_then(|note| note.strip_prefix(KEPT)?.parse().ok());
        let free =
            || (1..u32::MAX).find(|number| self.data.join(&format!("{KEPT}{number}")).symlink_metadata().is_err());
        format!("{KEPT}{}", begun.or_else(free).unwrap_or_default())
    }
}

fn restored() -> impl Iterator<Item = &'static str> {
    FILES.into_iter().chain(FOLDERS).chain([DATABASE, DATASTORE_MARK])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data_dir::refuse_half_restored;

    const OLD: [&str; 6] = ["join-token", "kubeconfig", "manifests/old.yaml", "pki/ca.pem", "state.db", "state.db-wal"];
    const NEW: [&str; 3] = ["node-name", "pki/ca.pem", "state.db"];
    const UNTOUCHED: [&str; 3] = ["image-store/layer", "node/records/node", "notes.txt"];

    fn fill(folder: &Path, names: &[&str], content: &str) {
        for path in names.iter().map(|name| folder.join(name)) {
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
        }
    }

    fn holds(folder: &Path, names: &[&str], content: &str) -> bool {
        names.iter().all(|name| fs::read_to_string(folder.join(name)).is_ok_and(|found| found == content))
    }

    /// Whether it finished with no more than this many renames.
    fn swap(data: &DataDir, content: &str, mut renames: usize) -> bool {
        let swap = Swap::plan(data).unwrap();
        fill(&swap.stage().unwrap(), &NEW, content);
        let mut rename = |from: &Path, to: &Path| {
            renames = renames.checked_sub(1).ok_or(ErrorKind::Interrupted)?;
            fs::rename(from, to)
        };
        swap.run_with(&mut rename, &|| Ok(())).is_ok()
    }

    #[test]
    fn a_swap_that_stops_anywhere_cannot_start_and_the_next_keeps_the_old_state_whole() {
        for renames in 0..OLD.len() + NEW.len() {
            let root = tempfile::tempdir().unwrap();
            let (folder, data) = (root.path(), DataDir::hold(root.path()).unwrap());
            fill(folder, &[&OLD[..], &UNTOUCHED].concat(), "old");
            assert_eq!(Swap::plan(&data).unwrap().first_to_be_displaced(), Some("join-token"));

            assert!(!swap(&data, "first", renames));
            refuse_half_restored(folder).unwrap_err();
            assert_eq!(Swap::plan(&data).unwrap().first_to_be_displaced(), None);

            assert!(swap(&data, "second", usize::MAX));
            refuse_half_restored(folder).unwrap();
            assert!(holds(folder, &NEW, "second") && holds(folder, &UNTOUCHED, "old"), "{renames}");
            assert!(holds(&folder.join("restore-replaced-1"), &OLD, "old"), "{renames}");
            assert!(["state.db-wal", "manifests", STAGING].iter().all(|name| !folder.join(name).exists()));

            assert!(swap(&data, "third", usize::MAX));
            let last = if renames > OLD.len() { "restore-replaced-3" } else { "restore-replaced-2" };
            assert!(holds(&folder.join(last), &NEW, "second"), "{renames}");
        }
    }

    #[test]
    fn staging_bars_a_start_only_where_there_is_no_old_state_to_serve() {
        for old in [&OLD[..], &[]] {
            let root = tempfile::tempdir().unwrap();
            fill(root.path(), old, "old");
            Swap::plan(&DataDir::hold(root.path()).unwrap()).unwrap().stage().unwrap();
            assert_eq!(refuse_half_restored(root.path()).is_err(), old.is_empty());
        }
    }
}
