//! Imports the archives that are put in a folder, and notices images that other processes add to the store.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, RawFd},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify};
use tokio::{
    io::{Interest, unix::AsyncFd},
    time::{sleep, timeout},
};

use super::{ImageStore, blocking, disk::entries, failure::printable, receipt::Stamp};

/// The kernel tells of a close a moment before the file stops counting as open.
const SETTLING: Duration = Duration::from_millis(200);
/// How soon an archive is looked at again that was open, did not fit, or is in a folder that cannot be watched.
const RETRY: Duration = Duration::from_secs(300);
/// The endings under which programs write a file that they will rename.
const UNFINISHED: [&str; 5] = [".tmp", ".part", ".partial", ".crdownload", "~"];

/// The archives that failed, each with the free space that it needs more of, if space was the cause.
type Failed = BTreeMap<PathBuf, (Stamp, Option<u64>)>;

struct Watch(Arc<Inotify>);

impl AsRawFd for Watch {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl ImageStore {
    /// Imports each archive in `folder` once, now or when it appears. The folder need not exist.
    pub async fn tend(self: &Arc<Self>, folder: PathBuf) -> Infallible {
        let watch = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).map_err(io::Error::from);
        // SAFETY: the value owns the descriptor, which never changes.
        let watch =
            watch.and_then(|it| Ok(unsafe { AsyncFd::register_with_interest(Watch(it.into()), Interest::READABLE) }?));
        let watch = watch.inspect_err(|cause| {
            tracing::warn!("cannot watch {}: {cause}; raise fs.inotify.max_user_instances", folder.display())
        });
        let (watch, stirred) = (watch.ok(), &self.stirred);
        let listen = async {
            while let Some(watch) = &watch
                && let Ok(events) = watch.async_io(Interest::READABLE, |it| Ok(it.0.read_events()?)).await
            {
                self.changes.send_replace(());
                // Records are named by digests, and say nothing about archives.
                let is_record = |name: &std::ffi::OsStr| name.len() == 64 && !name.as_encoded_bytes().contains(&b'.');
                if !events.iter().all(|event| event.name.as_deref().is_some_and(is_record)) {
                    stirred.notify_one();
                }
            }
        };
        let work = async {
            let mut failed = Failed::new();
            loop {
                let (store, folder) = (self.clone(), folder.clone());
                let inotify = watch.as_ref().map(|watch| watch.get_ref().0.clone());
                let pass = blocking(move || {
                    let is_watched = inotify.is_some_and(|inotify| store.watch(&inotify, &folder));
                    Ok((store.import_folder(&folder, &mut failed) && is_watched, failed))
                });
                let is_settled;
                (is_settled, failed) = pass.await.unwrap_or_default();
                self.changes.send_replace(());
                if is_settled {
                    stirred.notified().await
                } else {
                    drop(timeout(RETRY, stirred.notified()).await)
                }
                sleep(SETTLING).await;
            }
        };
        let ((), never): ((), Infallible) = tokio::join!(biased; listen, work);
        never
    }

    fn watch(&self, inotify: &Inotify, folder: &Path) -> bool {
        let named = Flags::IN_CREATE | Flags::IN_MOVED_TO;
        let above = folder.parent().is_some_and(|above| inotify.add_watch(above, named).is_ok());
        let own = inotify.add_watch(folder, named | Flags::IN_CLOSE_WRITE).is_ok() || !folder.exists();
        inotify.add_watch(&self.disk.folder.join("images"), Flags::IN_MOVED_TO).is_ok() && above && own
    }

    /// Returns whether nothing is left that time alone could mend.
    fn import_folder(&self, folder: &Path, failed: &mut Failed) -> bool {
        let Ok(paths) =
            entries(folder).inspect_err(|cause| tracing::warn!("cannot list {}: {cause}", folder.display()))
        else {
            return true;
        };
        failed.retain(|path, _| paths.contains(path));
        let mut is_settled = true;
        for path in paths.into_iter().filter(|path| is_archive(path)) {
            let shown = printable(&path.to_string_lossy());
            let (stamp, file) = match File::open(&path).and_then(|file| Ok((Stamp::of(&file.metadata()?), file))) {
                Ok(opened) => opened,
                Err(cause) => {
                    tracing::warn!("cannot import {shown}: {cause}");
                    continue;
                }
            };
            let room = || self.disk.space().map_or(0, |space| space.available);
            // Each try wears the flash, so one that did not fit waits for clearly more room.
            if let Some((_, lacked)) = failed.get(&path).filter(|(known, _)| *known == stamp)
                && lacked.is_none_or(|had| room() <= had.saturating_add(had / 8))
            {
                is_settled &= lacked.is_none();
                continue;
            }
            if self.disk.has_receipt(&path, stamp) {
                continue;
            }
            if is_being_written(&path) {
                is_settled = false;
                continue;
            }
            let outcome = self.import_file(&file, None).and_then(|keys| {
                let tags: Vec<_> = keys.iter().map(String::as_str).filter(|key| !key.contains('@')).collect();
                tracing::info!("imported {shown}: {}", tags.join(", "));
                self.disk.write_receipt(&path, stamp, keys)
            });
            if let Err(cause) = outcome {
                tracing::warn!("cannot import {shown}: {cause}");
                is_settled &= !cause.is_for_space();
                failed.insert(path, (stamp, cause.is_for_space().then(room)));
            }
        }
        is_settled
    }
}

fn is_archive(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    !name.starts_with('.') && !UNFINISHED.iter().any(|ending| name.ends_with(ending)) && path.is_file()
}

/// Where that cannot be told, a part of an archive fails its checks instead, and is tried again when it has changed.
fn is_being_written(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| coracle_files::exclude_writers(&file) == Some(false))
}
