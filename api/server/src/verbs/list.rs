//! Listing: one snapshot, streamed from the store a page at a time.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use coracle_client::transport::{full, streamed};
use coracle_model::FieldError;
use coracle_store::Revision;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde_json::json;

use super::{Call, Outcome, paced::Paced};
use crate::{
    Api, Failure,
    filter::Filter,
    objects::Pages,
    parameters::Parameters,
    present::{Form, ListWriter, response},
    traffic::tied,
};

pub(super) const OPTIONS: &str = "ListOptions";
/// A list with a limit ends early once it is this long, since its client holds a page in memory.
const MAX_PAGE_BYTES: usize = 16 << 20;
/// About what an object's resourceVersion takes.
const ADDED_ON_SENDING: usize = 48;

struct Listing {
    api: Api,
    filter: Filter,
    source: Paced,
    writer: ListWriter,
    limit: usize,
    /// The bytes that may yet be sent.
    room: usize,
    finished: bool,
}

pub(super) async fn serve(call: &Call<'_>, form: Form) -> Outcome {
    let (api, kind) = (call.api, call.resource.kind);
    let filter = Filter::new(&call.resource, &call.parameters)?;
    let limit = call
        .parameters
        .parsed::<i64>("limit")?
        .and_then(|limit| usize::try_from(limit).ok())
        .filter(|&limit| limit > 0);
    call.parameters.parsed::<i64>("timeoutSeconds")?;
    let version = call.parameters.resource_version()?;
    let (at, after) = starting_point(&call.parameters, version, limit.is_some())?;
    form.require_fit(true)?;
    api.require_revision(kind, version).await?;
    let source = Paced::new(call, api.objects.pages(kind, filter.range.clone(), after.clone(), at));
    let writer = ListWriter::new(form, kind, api.clock.now());
    let (limit, room) = limit.map_or((usize::MAX, usize::MAX), |limit| (limit, MAX_PAGE_BYTES));
    let mut listing = Listing { api: api.clone(), filter, source, writer, limit, room, finished: false };

    // The first page comes before the head, so that its failure gets a status code.
    let first = listing.next_chunk().await.map_err(|failure| match after {
        Some(name) if failure.code() == StatusCode::GONE => {
            let message = "the continue token is too old; list again without it, or go on with the token of this answer, \
                           which shows the remaining objects as they are now";
            Failure::new(StatusCode::GONE, message).continuing_at(token(Revision(0), &name))
        }
        _ => failure,
    })?;
    let body = if listing.finished {
        tied(full(first), listing.source.room)
    } else {
        let rest = stream::try_unfold(listing, |mut listing| async {
            Ok::<_, Failure>(if listing.finished { None } else { Some((listing.next_chunk().await?, listing)) })
        });
        streamed(stream::iter([Ok(first)]).chain(rest))
    };
    Ok(response(StatusCode::OK, form.content_type(), body))
}

impl Listing {
    async fn next_chunk(&mut self) -> Result<Bytes, Failure> {
        let wanted = if self.filter.is_open() { self.limit - self.writer.count } else { Pages::SIZE };
        let mut page = self.source.next(wanted).await?.into_iter();
        if self.filter.is_open() {
            // Growing would copy it, and leave it up to twice as large.
            self.writer
                .out
                .reserve(page.as_slice().iter().map(|(_, object)| object.bytes.len() + ADDED_ON_SENDING).sum());
        }
        let mut last = None;
        while self.writer.count < self.limit
            && let Some((name, object)) = page.next()
        {
            if self.filter.matches(&object, &self.api.recent_fields)? {
                self.writer.push(&object)?;
                last = Some(name);
            }
        }
        let more = page.len() > 0 || self.source.pages.has_more();
        self.room = self.room.saturating_sub(self.writer.out.len());
        self.finished = !more || self.writer.count == self.limit || self.room == 0;
        if self.finished {
            let revision = self.source.pages.revision();
            let mut metadata = json!({"resourceVersion": revision.to_string()});
            if let Some(last) = last.filter(|_| more) {
                metadata["continue"] = token(revision, &last).into();
                if self.filter.is_open() {
                    metadata["remainingItemCount"] = self.source.pages.remaining().await?.into();
                }
            }
            self.writer.finish(metadata);
        }
        Ok(std::mem::take(&mut self.writer.out).into())
    }
}

/// Revision zero stands for the present.
fn token(revision: Revision, last_name: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(format!("{revision}:{last_name}"))
}

/// A 422 for the rules about `resourceVersionMatch` that are broken, and for the `others`.
pub(super) fn check_matching(
    parameters: &Parameters,
    allowed: &[&str],
    rules: &[(bool, &str)],
    others: Option<FieldError>,
) -> Result<(), Failure> {
    const FIELD: &str = "resourceVersionMatch";
    let matching = parameters.text(FIELD);
    let continued = (
        matching.is_some() && parameters.text("continue").is_some(),
        "resourceVersionMatch is forbidden when continue is provided",
    );
    let broken = rules.iter().chain([&continued]).filter(|(broken, _)| *broken);
    let unknown = matching.filter(|value| !allowed.contains(value));
    let errors: Vec<_> = broken
        .map(|(_, why)| FieldError::forbidden(FIELD, *why))
        .chain(unknown.map(|value| FieldError::not_supported(FIELD, &value.into(), allowed)))
        .chain(others)
        .collect();
    Failure::check("meta.k8s.io", OPTIONS, "", &errors)
}

/// The snapshot to read, if not the present, and the name to start after.
fn starting_point(
    parameters: &Parameters,
    version: Option<Revision>,
    paged: bool,
) -> Result<(Option<Revision>, Option<String>), Failure> {
    let [matching, given, token] =
        ["resourceVersionMatch", "resourceVersion", "continue"].map(|it| parameters.text(it));
    let rules = [
        (matching.is_some() && given.is_none(), "resourceVersionMatch is forbidden unless resourceVersion is provided"),
        (
            matching == Some("Exact") && given == Some("0"),
            "resourceVersionMatch \"exact\" is forbidden for resourceVersion \"0\"",
        ),
    ];
    let streaming = parameters
        .flag("sendInitialEvents")
        .map(|_| FieldError::forbidden("sendInitialEvents", "sendInitialEvents is forbidden for list"));
    check_matching(parameters, &["Exact", "NotOlderThan", ""], &rules, streaming)?;
    let Some(token) = token else {
        let exact = matching.map_or(paged, |matching| matching == "Exact");
        return Ok((version.filter(|_| exact), None));
    };
    if version.is_some() {
        return Err(Failure::bad_request("specifying resource version is not allowed when using continue"));
    }
    let read = || {
        let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
        let (revision, name) = text.split_once(':')?;
        Some((Some(Revision(revision.parse().ok()?)).filter(|&at| at != Revision(0)), Some(name.to_owned())))
    };
    read().ok_or_else(|| Failure::bad_request("invalid continue token; list again without it"))
}
