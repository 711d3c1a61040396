//! Objects and pages for a client, each kept only when there is room to hold it.

use coracle_store::Revision;
use tokio::task::JoinHandle;

use super::Call;
use crate::{
    Api, Failure,
    objects::{Pages, Stored},
    route::Resource,
    traffic::{Account, Room},
};

type Page = Vec<(String, Stored)>;

pub(super) struct Paced {
    pub pages: Pages,
    api: Api,
    account: Account,
    /// For the latest page.
    pub room: Room,
    /// The next page, which is read while the latest is sent.
    ahead: Option<JoinHandle<Result<Attempt, Failure>>>,
}

enum Attempt {
    /// With the pages that follow it.
    Kept(Page, Room, Pages),
    /// There was no room for its bytes.
    Dropped(usize),
}

/// The object of the URL.
pub(super) async fn object(call: &Call<'_>) -> Result<(Stored, Room), Failure> {
    let (Resource { kind, key, .. }, api, account) = (&call.resource, call.api, call.account());
    let bytes = {
        let object = api.objects.get(kind, key).await?;
        match api.traffic.room_now(&account, object.bytes.len()) {
            Some(room) => return Ok((object, room)),
            None => object.bytes.len(),
        }
    };
    let room = api.traffic.room_soon(&account, bytes).await?;
    Ok((api.objects.get(kind, key).await?, room))
}

impl Paced {
    pub(super) fn new(call: &Call, pages: Pages) -> Self {
        Self { pages, api: call.api.clone(), account: call.account(), room: Room::default(), ahead: None }
    }

    /// The caller has sent the page before, and wants `limit` more objects at most. Only the wait for the first page
    /// can end in a refusal.
    pub(super) async fn next(&mut self, limit: usize) -> Result<Page, Failure> {
        self.room = Room::default();
        let attempt = match self.ahead.take() {
            Some(task) => task.await.map_err(|error| Failure::new(http::StatusCode::SERVICE_UNAVAILABLE, error))?,
            None => self.attempt(limit).await,
        };
        match attempt? {
            Attempt::Kept(page, room, pages) => {
                (self.room, self.pages) = (room, pages);
                if self.pages.has_more() && limit >= 2 * Pages::SIZE {
                    self.ahead = Some(tokio::spawn(self.attempt(Pages::SIZE)));
                }
                Ok(page)
            }
            Attempt::Dropped(bytes) => {
                let (traffic, account) = (&self.api.traffic, &self.account);
                self.room = match self.pages.revision() {
                    Revision(0) => traffic.room_soon(account, bytes).await?,
                    _ => traffic.room(account, bytes).await,
                };
                Ok(self.pages.next(limit).await?.unwrap_or_default())
            }
        }
    }

    fn attempt(&self, limit: usize) -> impl Future<Output = Result<Attempt, Failure>> + use<> {
        let (api, account, mut pages) = (self.api.clone(), self.account.clone(), self.pages.clone());
        async move {
            let page = pages.next(limit).await?.unwrap_or_default();
            let bytes = page.iter().map(|(_, object)| object.bytes.len()).sum();
            let room = api.traffic.room_now(&account, bytes);
            Ok(room.map_or(Attempt::Dropped(bytes), |room| Attempt::Kept(page, room, pages)))
        }
    }
}
