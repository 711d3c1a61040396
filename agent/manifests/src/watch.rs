//! Learns from inotify that the folder may have changed. What has changed is found by reading it.

use std::{
    collections::BTreeSet,
    io,
    os::fd::{AsFd, AsRawFd, RawFd},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use tokio::{
    io::{Interest, unix::AsyncFd},
    time::{sleep, timeout},
};

use crate::read::{self, MAX_FILES};

/// Files that are copied together are applied together, unless that takes longer than the second figure.
const QUIET: Duration = Duration::from_millis(100);
const LONGEST_BURST: Duration = Duration::from_secs(3);
/// How often a folder is read that cannot be watched.
const POLL: Duration = Duration::from_secs(15);

const NAMES: Flags = Flags::IN_CREATE.union(Flags::IN_DELETE).union(Flags::IN_MOVE);
const CONTENT: Flags = Flags::IN_CLOSE_WRITE.union(Flags::IN_MODIFY).union(Flags::IN_ATTRIB);
const ITSELF: Flags = Flags::IN_DELETE_SELF.union(Flags::IN_MOVE_SELF);

pub struct Watcher {
    folder: PathBuf,
    inotify: Option<AsyncFd<Descriptor>>,
    /// The watch on the folder above, which shows the folder being replaced.
    above: Option<WatchDescriptor>,
    is_watched: bool,
    /// Written to, and not closed since.
    open_files: BTreeSet<String>,
}

struct Descriptor(Arc<Inotify>);

impl AsRawFd for Descriptor {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl Watcher {
    pub fn new(folder: PathBuf) -> Self {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).map_err(io::Error::from);
        let inotify = inotify.and_then(|it| {
            // SAFETY: the value owns the descriptor, which never changes.
            Ok(unsafe { AsyncFd::register_with_interest(Descriptor(Arc::new(it)), Interest::READABLE) }?)
        });
        if let Err(error) = &inotify {
            let (folder, seconds) = (folder.display(), POLL.as_secs());
            tracing::warn!(
                "cannot watch {folder}, so it is read every {seconds} s: {error}; raise fs.inotify.max_user_instances"
            );
        }
        Self { folder, inotify: inotify.ok(), above: None, is_watched: false, open_files: BTreeSet::new() }
    }

    /// Watches what the path leads to now, and the files that are links. Call it before each reading.
    pub async fn renew(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let (inotify, folder) = (inotify.get_ref().0.clone(), self.folder.clone());
        let add = move || {
            let above = folder.parent().and_then(|above| inotify.add_watch(above, NAMES).ok());
            let own = inotify.add_watch(&folder, NAMES | CONTENT | ITSELF);
            for link in read::paths(&folder).into_iter().flatten().filter(|path| path.is_symlink()) {
                let _ = inotify.add_watch(&link, CONTENT | ITSELF);
            }
            (above, own.is_ok())
        };
        (self.above, self.is_watched) = tokio::task::spawn_blocking(add).await.unwrap_or_default();
    }

    pub fn open_files(&self) -> BTreeSet<String> {
        self.open_files.clone()
    }

    /// Safe to cancel.
    pub async fn changed(&mut self) {
        loop {
            let Some(inotify) = self.inotify.as_ref().filter(|_| self.is_watched) else { return sleep(POLL).await };
            let Ok(events) = inotify.async_io(Interest::READABLE, |it| Ok(it.0.read_events()?)).await else {
                self.is_watched = false;
                continue;
            };
            if events.into_iter().filter(|event| self.note(event)).count() > 0 {
                return;
            }
        }
    }

    /// Waits for the end of a burst of changes.
    pub async fn settle(&mut self) {
        let _ = timeout(LONGEST_BURST, async { while timeout(QUIET, self.changed()).await.is_ok() {} }).await;
    }

    /// Whether the event calls for a reading.
    fn note(&mut self, event: &InotifyEvent) -> bool {
        if Some(event.wd) == self.above {
            return event.name.as_deref() == self.folder.file_name();
        }
        let name = event.name.as_ref().map(|name| name.to_string_lossy().into_owned());
        match name {
            _ if event.mask.contains(Flags::IN_Q_OVERFLOW) => self.open_files.clear(),
            // Setting a file's times looks like a write, and no close follows. Reading sorts that out where it can.
            Some(name) if event.mask.contains(Flags::IN_MODIFY) => {
                return read::is_manifest(name.as_ref())
                    && self.open_files.len() < MAX_FILES
                    && self.open_files.insert(name);
            }
            Some(name) if !event.mask.contains(Flags::IN_ATTRIB) => drop(self.open_files.remove(&name)),
            _ => {}
        }
        true
    }
}
