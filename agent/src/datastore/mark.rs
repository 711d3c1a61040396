//! `DATA/datastore.json`, which says that this folder's server belongs to a cluster in etcd, and to which.
//!
//! It is written last at the first start. From then on the server never founds a cluster, whatever etcd holds.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{DatastoreOptions, charter};
use crate::{
    Fatal,
    data_dir::{self, DATASTORE_MARK},
};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    version: u32,
    /// The fingerprint of the cluster's CA.
    pub cluster: String,
    /// Tells this server's holds from those of the others.
    pub holder: String,
    /// Those last used, for the commands that are given none.
    pub options: DatastoreOptions,
}

impl Mark {
    pub fn new(cluster: String, options: &DatastoreOptions) -> Result<Self, Fatal> {
        let holder = charter::random_text()?.chars().take(16).collect();
        Ok(Self { version: VERSION, cluster, holder, options: DatastoreOptions::default() }.with(options))
    }

    /// The same with other options, whose paths are made to hold in any working directory.
    pub fn with(&self, options: &DatastoreOptions) -> Self {
        let whole = |path: &Option<PathBuf>| path.clone().map(|path| std::path::absolute(&path).unwrap_or(path));
        let DatastoreOptions { endpoints, ca, cert, key } = options;
        let options =
            DatastoreOptions { endpoints: endpoints.clone(), ca: whole(ca), cert: whole(cert), key: whole(key) };
        Self { options, ..self.clone() }
    }

    /// None if the data folder has none.
    pub fn read(folder: &Path) -> Result<Option<Self>, Fatal> {
        let path = folder.join(DATASTORE_MARK);
        let why = match charter::read_small(&path).map(|text| serde_json::from_slice::<Self>(&text)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => error.to_string(),
            Ok(Err(error)) => error.to_string(),
            Ok(Ok(mark)) if mark.version != VERSION => "another version of coracle wrote it".into(),
            Ok(Ok(mark)) if mark.holder.is_empty() || mark.holder.contains('/') => "its holder is damaged".into(),
            Ok(Ok(mark)) => return Ok(Some(mark)),
        };
        Err(Fatal(format!(
            "cannot use {}: {why}; if etcd still holds the cluster, delete the file, and the server joins it again",
            path.display()
        )))
    }

    /// Durable, and it writes nothing if nothing has changed.
    pub fn write(&self, folder: &Path) -> Result<(), Fatal> {
        data_dir::write(&folder.join(DATASTORE_MARK), &(serde_json::to_string_pretty(self)? + "\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_read_back_with_whole_paths_and_a_damaged_one_is_not_taken_for_none() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(Mark::read(folder.path()).unwrap(), None);
        let options = DatastoreOptions { ca: Some("ca.pem".into()), ..DatastoreOptions::default() };
        let mark = Mark::new("c".into(), &options).unwrap();
        assert!(mark.options.ca.as_ref().unwrap().is_absolute());
        mark.write(folder.path()).unwrap();
        assert_eq!(Mark::read(folder.path()).unwrap(), Some(mark.clone()));
        for damaged in [Mark { version: 2, ..mark.clone() }, Mark { holder: "a/b".into(), ..mark }] {
            damaged.write(folder.path()).unwrap();
            assert!(Mark::read(folder.path()).is_err());
        }
        std::fs::write(folder.path().join(DATASTORE_MARK), "").unwrap();
        assert!(Mark::read(folder.path()).is_err());
    }
}
