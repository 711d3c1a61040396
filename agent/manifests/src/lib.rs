//! The manifests folder: what its files hold is applied server-side, and what they no longer hold is pruned.
//!
//! In doubt nothing is deleted. A file that is being written, is empty or does not parse changes nothing, and neither
//! does a folder that cannot be read. Each server follows its own folder, and an object stays while any of them lists it.

mod parse;
mod pass;
mod prune;
mod read;
mod record;
mod survey;
#[cfg(test)]
mod tests;
mod watch;

use std::{convert::Infallible, path::PathBuf, time::Duration};

use coracle_client::{Client, retry::Backoff};
use tokio::time::timeout;

use self::{pass::Keeper, survey::Next, watch::Watcher};

/// The field manager of everything that is applied.
const MANAGER: &str = "coracle-manifests";
const RETRY: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(300));

/// Applies every file now, and then each one that changes. `node` is this server's name, which its records bear.
pub async fn keep(folder: PathBuf, node: String, client: Client) -> Infallible {
    let (mut watcher, mut keeper, mut failures) =
        (Watcher::new(folder.clone()), Keeper::new(folder, node, client), 0u32);
    loop {
        watcher.renew().await;
        let next = keeper.pass(watcher.open_files()).await;
        failures = if next.must_retry { failures.saturating_add(1) } else { 0 };
        let Next { must_retry, look_again_in } = next;
        let wait = must_retry.then(|| RETRY.after(failures)).into_iter().chain(look_again_in).min();
        if timeout(wait.unwrap_or(Duration::MAX), watcher.changed()).await.is_ok() {
            failures = 0;
            watcher.settle().await;
        }
    }
}
