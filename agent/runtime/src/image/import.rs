//! Brings the images of an archive into the store. Everything here blocks.
//!
//! Entries come in any order, so the archive is read twice: for its documents, and then for those layers that are
//! both wanted and missing. No other layer is written to the disk. The records come last.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
};

use super::{
    Progress,
    archive::{Archive, Entry},
    contents::{Contents, Described},
    decompress::{decompress, is_packed},
    disk::{Disk, Record},
    failure::{Failure, Result},
};

/// Returns the keys of the records, each image's names before its id.
pub fn import(disk: &Disk, file: &File, name: Option<&str>, progress: &Progress) -> Result<Vec<String>> {
    disk.prepare()?;
    let copy =
        if file.metadata().map_err(Failure::unreadable)?.is_file() { None } else { Some(spool(disk, file, progress)?) };
    let file = copy.as_ref().unwrap_or(file);
    let mut contents = Contents::default();
    progress.begin("reading", file.metadata().map_err(Failure::unreadable)?.len());
    walk(file, Some(progress), &mut |entry, content| contents.add(entry, content).map(|()| true))?;
    let images = contents.images(name)?;
    drop(contents);

    let all: Vec<_> = images.iter().flat_map(|image| image.config.rootfs.diff_ids.clone()).collect();
    let _hold = disk.hold(&all)?;
    add_layers(disk, file, &images, progress)?;
    let mut keys = Vec::new();
    for Described { names, digest, config, layers, .. } in images {
        let size = layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size));
        let (layers, config) = (disk.visible_layers(&config.rootfs.diff_ids)?, config.config.unwrap_or_default());
        let record = Record { digest, size, layers, config, imported: true, hold: Default::default() };
        for name in names {
            let (key, id) = (name.key(), name.pinned(&record.digest));
            disk.ensure_record(&id, &record)?;
            disk.ensure_record(&key, &record)?;
            keys.extend([key, id]);
        }
    }
    // A record that was there already may be the work of a process that died before its sync.
    disk.sync_records()?;
    keys.dedup();
    Ok(keys)
}

fn add_layers(disk: &Disk, file: &File, images: &[Described], progress: &Progress) -> Result<()> {
    let layers = images.iter().flat_map(|image| image.layers.iter().zip(&image.config.rootfs.diff_ids));
    let by_id: BTreeMap<_, _> = layers.filter(|(_, id)| !disk.has_layer(id)).map(|(layer, id)| (id, layer)).collect();
    let mut missing: BTreeMap<_, _> = by_id.iter().map(|(id, layer)| (layer.place, (*id, *layer))).collect();
    if missing.len() < by_id.len() {
        return Err(Failure("it gives two digests for one layer; save it again".into()));
    }
    if missing.is_empty() {
        return Ok(());
    }
    progress.begin("unpacking", missing.values().fold(0, |sum, (_, layer)| sum.saturating_add(layer.size)));
    let mut place = 0;
    walk(file, None, &mut |_, content| {
        if let Some((id, layer)) = missing.remove(&place) {
            disk.add_layer(&mut Counted(content, Some(progress)), layer.digest.as_ref(), layer.size, id)
                .map_err(|cause| Failure(format!("layer {:.12}: {cause}", id.hex())))?;
        }
        place += 1;
        Ok(!missing.is_empty())
    })?;
    if missing.is_empty() { Ok(()) } else { Err(Failure("it changed while it was read; try again".into())) }
}

/// Shows `visit` each entry for as long as it returns true.
fn walk(
    mut file: &File,
    progress: Option<&Progress>,
    visit: &mut dyn FnMut(&Entry, &mut dyn Read) -> Result<bool>,
) -> Result<()> {
    let mut magic = [0; 4];
    file.read_at(&mut magic, 0).and_then(|_| file.rewind()).map_err(Failure::unreadable)?;
    let (is_plain, mut reader) = (!is_packed(&magic), file);
    let mut counted = Counted(&mut reader, progress);
    let mut tar = if is_plain { Box::new(counted) } else { decompress(&mut counted).map_err(Failure::unreadable)? };
    let mut archive = Archive::new(&mut tar);
    while let Some(entry) = archive.next_entry().map_err(Failure::unreadable)? {
        if !visit(&entry, &mut archive)? {
            return Ok(());
        }
        if is_plain {
            let rest = archive.give_up_content();
            let end = file.seek(SeekFrom::Current(rest.try_into().unwrap_or(i64::MAX))).map_err(Failure::unreadable)?;
            if end > file.metadata().map_err(Failure::unreadable)?.len() {
                return Err(Failure("it ends inside a file; copy it again".into()));
            }
            progress.inspect(|progress| progress.advance(rest));
        }
    }
    // A compressed stream's checksum is at its end, and is all that covers the names.
    io::copy(&mut tar, &mut io::sink()).map(drop).map_err(Failure::unreadable)
}

/// Copies a pipe to a file without a name, which no crash can leave behind.
fn spool(disk: &Disk, mut pipe: &File, progress: &Progress) -> Result<File> {
    let scratch = disk.scratch()?;
    let mut copy = File::create_new(&scratch.path).map_err(Failure::file(&scratch.path))?;
    drop(scratch);
    progress.begin("receiving", 0);
    io::copy(&mut Counted(&mut pipe, Some(progress)), &mut copy)
        .map_err(|cause| Failure::io("cannot copy it", &cause))?;
    Ok(copy)
}

struct Counted<'a>(&'a mut dyn Read, Option<&'a Progress>);

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.inspect(|progress| progress.advance(count as u64));
        Ok(count)
    }
}
