//! The server's date, as its answers tell it.

use coracle_clock::{Timestamp, from_http_date};

use super::protocol;
use crate::{Client, Error, Write, client::collect};

impl Client {
    /// Makes a write, and returns the server's date. Only answers that came over a connection have one.
    pub async fn write_for_date(&self, write: &Write) -> Result<Option<Timestamp>, Error> {
        let mut request = write.request("");
        request.headers_mut().insert(protocol::BRIEF.0, protocol::BRIEF.1);
        let (head, body) = self.open(request).await?.into_parts();
        collect(body).await?;
        Ok(head.headers.get(http::header::DATE).and_then(|date| from_http_date(date.as_bytes())))
    }
}
