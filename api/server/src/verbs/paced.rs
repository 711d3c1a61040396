//! Objects and pages for a client, which are kept only when there is room to hold them.
//!
//! A list keeps its room to its end. If lists took turns by the page, a crowd of them would all outlive their snapshots.

use coracle_store::Revision;
use http::StatusCode;
use tokio::task::JoinHandle;

use super::Call;
use crate::{
    Api, Failure,
    objects::{Pages, Stored},
    route::Resource,
    traffic::{Account, Room, limits::LONG_LIST},
};

type Page = Vec<(String, Stored)>;
/// A page, and those that follow it.
type Reading = Result<(Page, Pages), Failure>;

pub(super) struct Paced {
    pub pages: Pages,
    api: Api,
    account: Account,
    pub room: Room,
    /// The next page, which is read while the latest is sent.
    ahead: Option<JoinHandle<Reading>>,
}

/// The object of the URL.
pub(super) async fn object(call: &Call<'_>) -> Result<(Stored, Room), Failure> {
    let Resource { kind, key, .. } = &call.resource;
    with_room(call.api, &call.account(), || call.api.objects.get(kind, key), |object| object.bytes.len()).await
}

/// What has no room is dropped, and read again when it has.
async fn with_room<T, F: Future<Output = Result<T, Failure>>>(
    api: &Api,
    account: &Account,
    read: impl Fn() -> F,
    size: impl Fn(&T) -> usize,
) -> Result<(T, Room), Failure> {
    let bytes = {
        let found = read().await?;
        match api.traffic.room_now(account, size(&found)) {
            Some(room) => return Ok((found, room)),
            None => size(&found),
        }
    };
    let room = api.traffic.room_soon(account, bytes).await?;
    Ok((read().await?, room))
}

impl Paced {
    pub(super) fn new(call: &Call, pages: Pages) -> Self {
        Self { pages, api: call.api.clone(), account: call.account(), room: Room::default(), ahead: None }
    }

    /// The caller has sent the page before, and wants `limit` more objects at most.
    pub(super) async fn next(&mut self, limit: usize) -> Result<Page, Failure> {
        let page;
        (page, self.pages) = match self.ahead.take() {
            Some(task) => task.await.map_err(|error| Failure::new(StatusCode::SERVICE_UNAVAILABLE, error))??,
            None if self.pages.revision() != Revision(0) => read(self.pages.clone(), limit).await?,
            None => {
                let goes_on =
                    |page: &Page, pages: &Pages| pages.has_more() && (page.len() < limit || limit >= Pages::SIZE);
                let size =
                    |(page, pages): &(Page, Pages)| bytes(page).max(if goes_on(page, pages) { LONG_LIST } else { 0 });
                let (first, room) =
                    with_room(&self.api, &self.account, || read(self.pages.clone(), limit), size).await?;
                self.room = room;
                first
            }
        };
        if self.pages.has_more() && limit >= 2 * Pages::SIZE && bytes(&page) <= LONG_LIST / 2 {
            self.ahead = Some(tokio::spawn(read(self.pages.clone(), Pages::SIZE)));
        }
        Ok(page)
    }
}

async fn read(mut pages: Pages, limit: usize) -> Reading {
    Ok((pages.next(limit).await?.unwrap_or_default(), pages))
}

fn bytes(page: &Page) -> usize {
    page.iter().map(|(_, object)| object.bytes.len()).sum()
}
