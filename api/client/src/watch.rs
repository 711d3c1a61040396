//! One open watch: a body, cut into events.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use coracle_clock::Instant;
use coracle_model::Kind;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    Client, Error, Query,
    client::METADATA,
    transport::{Body, TransportError},
};

const MAX_EVENT: usize = 8 << 20;
/// How long after its agreed end a silent watch counts as a dead connection.
const OVERDUE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

pub(crate) struct Watch {
    body: Body,
    unread: BytesMut,
    deadline: Instant,
}

impl Watch {
    /// Asks for the changes after `revision`. The server ends the watch after `lifetime`.
    pub(crate) async fn open(
        client: &Client,
        kind: &Kind,
        query: &Query,
        revision: u64,
        lifetime: Duration,
    ) -> Result<Self, Error> {
        let parameters = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &revision.to_string()),
            ("timeoutSeconds", &lifetime.as_secs().to_string()),
        ];
        let body = client.open(query.request(kind, &parameters, METADATA)).await?.into_body();
        Ok(Self { body, unread: BytesMut::new(), deadline: Instant::now() + lifetime + OVERDUE })
    }

    /// The next event's type and the JSON of its object, or None at the end. An error event becomes an error.
    pub(crate) async fn next(&mut self) -> Result<Option<(EventType, Bytes)>, Error> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: EventType,
            #[serde(borrow)]
            object: &'a RawValue,
        }

        let Some(line) = self.line().await? else { return Ok(None) };
        let event: Event = serde_json::from_slice(&line)?;
        if event.r#type == EventType::Error {
            return Err(Error::Api(serde_json::from_str(event.object.get())?));
        }
        Ok(Some((event.r#type, line.slice_ref(event.object.get().as_bytes()))))
    }

    async fn line(&mut self) -> Result<Option<Bytes>, Error> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|&byte| byte == b'\n') {
                return Ok(Some(self.unread.split_to(searched + end + 1).freeze()));
            }
            searched = self.unread.len();
            if searched > MAX_EVENT {
                return Err(Error::Unreadable(format!("a watch event is larger than {} MiB", MAX_EVENT >> 20)));
            }
            if searched == 0 {
                // A burst's buffer would otherwise be held for as long as the watch is quiet.
                self.unread = BytesMut::new();
            }
            match tokio::time::timeout_at(self.deadline, self.body.frame())
                .await
                .map_err(|_| TransportError::TimedOut)?
            {
                Some(Ok(frame)) => self.unread.extend_from_slice(&frame.into_data().unwrap_or_default()),
                Some(Err(error)) => return Err(TransportError::Reset(format!("the watch broke off: {error}")).into()),
                None => return Ok(None),
            }
        }
    }
}
