//! Waiting until the cache shows what a write did, so that nobody plans twice from the same stale state.

use coracle_model::Kind;

use super::{Cache, Target, View};
use crate::{Client, Error, Object, Reply, Write, retry::Backoff};

const READ_BACKOFF: Backoff = Backoff::new(std::time::Duration::from_millis(50), std::time::Duration::from_secs(5));

/// The outcomes of some writes, to be waited for with [`Barrier::wait`]. The cache must follow whole kinds.
#[derive(Default)]
pub struct Barrier {
    marks: Vec<Mark>,
    /// Objects of which the server must be asked: the reply was lost, said that the cache is behind, or held no object.
    unsure: Vec<Target>,
}

enum Mark {
    Seen(&'static Kind, u64),
    /// The object with this UID is no longer cached.
    Gone(Target, String),
}

impl Barrier {
    pub fn record(&mut self, write: &Write, outcome: &Result<Reply, Error>) {
        let target = || Target { kind: write.kind, key: write.key.clone() };
        match outcome.as_ref().map(Reply::revision) {
            // A deletion's reply may show the object as it was before it went.
            Ok(Some(revision)) if !write.is_delete() => self.marks.push(Mark::Seen(write.kind, revision)),
            Ok(_) => self.unsure.push(target()),
            Err(error) if error.may_have_taken_effect() || error.is_stale() => self.unsure.push(target()),
            Err(_) => {}
        }
    }

    /// Returns once the cache is at least as new as the server was after each recorded write.
    pub async fn wait(mut self, cache: &Cache, client: &Client) {
        self.unsure.sort();
        self.unsure.dedup();
        self.unsure.retain(|target| cache.view().follows(target.kind));
        for target in self.unsure {
            self.marks.extend(ask(target, cache, client).await);
        }
        for mark in self.marks {
            cache.until(|view| mark.holds(view)).await;
        }
    }
}

async fn ask(target: Target, cache: &Cache, client: &Client) -> Option<Mark> {
    // Read before the server is asked: an object that is cached later may be a new one, which will not go.
    let cached = cache.view().object(target.kind, &target.key).map(|object| object.uid().to_owned());
    for failures in 1..=u32::MAX {
        match client.get_metadata(target.kind, &target.key).await {
            Ok(Some(object)) => return Some(Mark::Seen(target.kind, object.revision())),
            Ok(None) => break,
            Err(_) => tokio::time::sleep(READ_BACKOFF.after(failures)).await,
        }
    }
    Some(Mark::Gone(target, cached?))
}

impl Mark {
    fn holds(&self, view: &View) -> bool {
        match self {
            Self::Seen(kind, revision) => view.has_seen(kind, *revision),
            Self::Gone(target, uid) => view.object(target.kind, &target.key).is_none_or(|object| object.uid() != uid),
        }
    }
}
