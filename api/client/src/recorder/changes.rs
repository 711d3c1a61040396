//! Following the Events that are stored, for whoever expires them. The cache would keep far more of each than that needs.

use std::time::Duration;

use coracle_model::kinds::EVENT;

use crate::{
    Client, Error, Metadata, Query,
    watch::{EventType, Watch},
};

const LIFETIME: Duration = Duration::from_secs(6 * 3600);

pub struct EventChanges(Watch);

impl Client {
    /// Follows the writes to all Events after `revision`.
    pub async fn watch_events(&self, revision: u64) -> Result<EventChanges, Error> {
        let query = Query { metadata_only: true, ..Query::default() };
        Watch::open(self, &EVENT, &query, revision, LIFETIME).await.map(EventChanges)
    }
}

impl EventChanges {
    /// The next Event that was written, and whether it still exists. None at the end of the watch. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<(Metadata, bool)>, Error> {
        while let Some((change, json)) = self.0.next().await? {
            if change != EventType::Bookmark {
                return Ok(Some((serde_json::from_slice(&json)?, change != EventType::Deleted)));
            }
        }
        Ok(None)
    }
}
