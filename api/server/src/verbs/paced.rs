//! Pages for a client, each read only when there is room to hold it.

use coracle_store::Revision;
use tokio::time::timeout;

use super::Call;
use crate::{
    Api, Failure,
    objects::{Pages, Stored},
    traffic::{Account, Room, limits::ROOM_TIMEOUT, no_room},
};

pub(super) struct Paced {
    pub pages: Pages,
    api: Api,
    account: Account,
    /// For the latest page.
    pub room: Room,
}

impl Paced {
    pub(super) fn new(call: &Call, pages: Pages) -> Self {
        Self { pages, api: call.api.clone(), account: call.account(), room: Room::default() }
    }

    /// The caller has sent the page before. Only the wait for the first can end in a refusal.
    pub(super) async fn next(&mut self, limit: usize) -> Result<Vec<(String, Stored)>, Failure> {
        let (traffic, is_first) = (&self.api.traffic, self.pages.revision() == Revision::default());
        self.room = Room::default();
        let mut probe = self.pages.clone();
        let page = probe.next(limit).await?.unwrap_or_default();
        let bytes = page.iter().map(|(_, object)| object.bytes.len()).sum();
        if let Ok(room) = traffic.room_now(&self.account, bytes) {
            (self.pages, self.room) = (probe, room);
            return Ok(page);
        }
        drop(page);
        let turn = traffic.room(&self.account, bytes);
        self.room = if is_first { timeout(ROOM_TIMEOUT, turn).await.map_err(|_| no_room())? } else { turn.await };
        Ok(self.pages.next(limit).await?.unwrap_or_default())
    }
}
