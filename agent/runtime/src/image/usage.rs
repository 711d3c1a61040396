//! What the store holds, and taking things out of it. Everything here blocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use coracle_files::sync_parent;
use serde_json::Value;

use super::{
    Space, StoredImage,
    digest::Digest,
    disk::{Disk, entries},
    failure::{Failure, Result},
    hold::Part,
};

impl Disk {
    pub fn space(&self) -> Result<Space> {
        let disk = nix::sys::statvfs::statvfs(&self.folder).map_err(io::Error::from);
        let disk = disk.map_err(Failure::file(&self.folder))?;
        #[allow(clippy::unnecessary_cast, reason = "these are narrower on 32-bit machines")]
        let bytes = |blocks| (blocks as u64).saturating_mul(disk.fragment_size() as u64);
        Ok(Space { capacity: bytes(disk.blocks()), available: bytes(disk.blocks_available()) })
    }

    /// The whole images, in the order of their ids.
    pub fn list(&self) -> Result<Vec<StoredImage>> {
        let mut images = BTreeMap::new();
        for (path, key, record) in self.records()? {
            if !record.layers.iter().all(|layer| self.has_layer(layer)) {
                continue;
            }
            let id = record.id(&key);
            // A date in the future tells only that the clock was stepped.
            let written = fs::metadata(path).and_then(|file| file.modified()).ok();
            let age = written.map(|date| date.elapsed().unwrap_or_else(|ahead| ahead.duration())).unwrap_or_default();
            let blank = || StoredImage { id: id.clone(), size: record.size, age, ..StoredImage::default() };
            let image = images.entry(id.clone()).or_insert_with(blank);
            image.is_imported |= record.imported;
            image.age = image.age.min(age);
            image.tags.extend((key != id).then_some(key));
            image.tags.sort();
        }
        Ok(images.into_values().collect())
    }

    /// Removes a tag, and its image with the last one, or by its id an image and all its tags. Layers stay.
    /// Returns the names that went.
    pub fn forget(&self, key: &str, spares_imported: bool) -> Result<Vec<String>> {
        let _writing = self.lock_records()?;
        let records = self.records()?;
        let id = records.iter().find(|(_, name, _)| name == key).map_or(key.into(), |(.., record)| record.id(key));
        let family: Vec<_> = records.iter().filter(|(_, name, record)| record.id(name) == id).collect();
        if spares_imported && family.iter().any(|(.., record)| record.imported) {
            return Ok(Vec::new());
        }
        let mut names: Vec<_> = family.iter().map(|(_, name, _)| name.clone()).collect();
        if key != id && names.iter().any(|name| name != key && *name != id) {
            names = vec![key.into()];
        }
        // The tags go first, so that a power cut leaves at worst an image without any.
        names.sort_by_key(|name| (*name == id, name.clone()));
        self.amend_receipts(&names)?;
        for path in names.iter().map(|name| self.record_path(name)) {
            fs::remove_file(&path).and_then(|()| sync_parent(&path)).map_err(Failure::file(&path))?;
        }
        Ok(names)
    }

    /// Removes the layers that no image has, nobody holds and no container under `containers` runs on.
    pub fn sweep(&self, containers: Option<&Path>) -> Result<()> {
        let folder = self.folder.join("layers");
        let stored = entries(&folder).map_err(Failure::file(&folder))?;
        let needed = self.needed_layers(containers)?;
        let spare = stored.iter().filter_map(|path| Digest::from_hex(path.file_name()?.to_str()?));
        let (locks, mut taken) = (self.locks()?, Vec::new());
        for layer in spare.filter(|layer| !needed.contains(layer.hex())) {
            if locks.try_take(Part::Layer(&layer)).map_err(Failure::file(&folder))? {
                taken.push(layer);
            }
        }
        // Whoever held one a moment ago has since written a record or started a container.
        let needed = if taken.is_empty() { needed } else { self.needed_layers(containers)? };
        let mut doomed = Vec::new();
        for layer in taken.iter().filter(|layer| !needed.contains(layer.hex()) && self.has_layer(layer)) {
            let (path, scratch) = (self.layer_path(layer), self.scratch()?);
            // It must have lost its name for good before it loses a file.
            fs::rename(&path, &scratch.path).and_then(|()| sync_parent(&path)).map_err(Failure::file(&path))?;
            doomed.push(scratch);
            if doomed.len() == MOST_DOOMED {
                doomed.clear();
            }
        }
        drop((locks, doomed));
        self.clear_leftovers().map_err(Failure::file(&self.folder))
    }

    fn needed_layers(&self, containers: Option<&Path>) -> Result<BTreeSet<String>> {
        let mut needed = BTreeSet::new();
        for (.., record) in self.records()? {
            needed.extend(record.layers.iter().map(|layer| layer.hex().to_owned()));
        }
        if let Some(folder) = containers {
            needed.extend(mounted_layers(folder).map_err(Failure::file(folder))?);
        }
        Ok(needed)
    }
}

/// Layers are deleted once their locks are released, as far as this bound on open files allows.
const MOST_DOOMED: usize = 64;

/// By the plans of the containers that run, which outlast both coracle and damage to an image's record.
fn mounted_layers(run: &Path) -> io::Result<Vec<String>> {
    let mut layers = Vec::new();
    for kind in entries(run)? {
        for container in entries(&kind)? {
            let plan = match fs::read(container.join("bundle/plan.json")) {
                Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                    continue;
                }
                plan => plan?,
            };
            // One that is half written belongs to a start, which holds its image.
            let plan: Value = serde_json::from_slice(&plan).unwrap_or_default();
            let paths = plan["isolation"]["Oci"]["layers"].as_array().into_iter().flatten().filter_map(Value::as_str);
            layers.extend(paths.filter_map(|path| Some(PathBuf::from(path).file_name()?.to_str()?.to_owned())));
        }
    }
    Ok(layers)
}
