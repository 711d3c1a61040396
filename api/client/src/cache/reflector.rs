//! Keeps one kind of the cache current: list, then watch, and list again only when the watch cannot be resumed.

use std::time::Duration;

use coracle_clock::{Instant, Random};

use super::{Cache, Source, replace, view::Objects};
use crate::{
    Client, Error, Metadata, Object, Reply,
    retry::Backoff,
    watch::{EventType, Watch},
};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(800), Duration::from_secs(30));
const BACKOFF_RESET: Duration = Duration::from_secs(120);
/// Stretched by up to its own length, so that watches do not all reopen at once.
const WATCH_LIFETIME: Duration = Duration::from_secs(300);
/// A watch that ends sooner than this counts as a failure, so that nothing can make the loop spin.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

pub(super) async fn run(cache: &Cache, source: &Source, client: &Client, random: &Random) {
    let mut resume_at = None;
    let (mut failures, mut last_failure) = (0u32, Instant::now());
    loop {
        let began = Instant::now();
        let outcome = match &mut resume_at {
            None => list(cache, source, client).await.map(|revision| resume_at = Some(revision)),
            Some(revision) => match watch(cache, source, client, revision, random.stretch(WATCH_LIFETIME, 1.0)).await {
                Ok(()) if began.elapsed() < SHORTEST_WATCH => Err(Error::Unreadable("the watch ended at once".into())),
                outcome => outcome,
            },
        };
        let Err(error) = outcome else { continue };
        if !matches!(error, Error::Transport(_)) && error.code() != Some(429) {
            resume_at = None;
        }
        failures = if last_failure.elapsed() > BACKOFF_RESET { 1 } else { failures.saturating_add(1) };
        last_failure = Instant::now();
        // The watches of a custom kind end whenever its definition changes or goes.
        let is_redefined = source.kind.is_custom() && (error.is_not_found() || matches!(error, Error::Unreadable(_)));
        // An outage is told once, by the store or the heartbeat, and not for each kind.
        if is_redefined || matches!(error, Error::Transport(_)) || matches!(error.code(), Some(410 | 503)) {
            tracing::debug!("following {}: {error}", source.kind.plural);
        } else {
            tracing::warn!("cannot follow {}, and will try again: {error}", source.kind.plural);
        }
        tokio::time::sleep(random.stretch(BACKOFF.after(failures), 1.0)).await;
    }
}

async fn list(cache: &Cache, source: &Source, client: &Client) -> Result<u64, Error> {
    let mut listed = Objects::new();
    let mut each = |json: &[u8]| {
        match (source.parse)(json) {
            Ok(object) if (source.keep)(&*object) => drop(listed.insert(object.key(), object)),
            Ok(_) => {}
            Err(error) => skip(source, &error),
        }
        Ok(())
    };
    let revision = client.list_each(source.kind, &source.query, &mut each).await?;
    cache.relist(source.kind, listed, revision);
    Ok(revision)
}

async fn watch(
    cache: &Cache,
    source: &Source,
    client: &Client,
    revision: &mut u64,
    lifetime: Duration,
) -> Result<(), Error> {
    let mut watch = Watch::open(client, source.kind, &source.query, *revision, lifetime).await?;
    while let Some((event, json)) = watch.next().await? {
        let parsed =
            (event != EventType::Bookmark).then(|| (source.parse)(&json).inspect_err(|error| skip(source, error)));
        let Some(Ok(object)) = parsed else {
            // An earlier state of an unreadable object may be cached, and must go when the object does.
            let gone = (event == EventType::Deleted).then(|| serde_json::from_slice::<Metadata>(&json).ok()).flatten();
            *revision = Reply(json).revision().unwrap_or(*revision);
            cache.edit(source.kind, *revision, |view, changes| {
                gone.inspect(|gone| replace(view, source.kind, gone.key(), None, changes));
            });
            continue;
        };
        *revision = object.revision();
        if event == EventType::Deleted { cache.delete(source.kind, object) } else { cache.put(source, object) }
    }
    Ok(())
}

/// One object that cannot be read must not stop the cache for all the others.
fn skip(source: &Source, error: &serde_json::Error) {
    tracing::error!("ignoring a {} that cannot be read: {error}", source.kind.name);
}
