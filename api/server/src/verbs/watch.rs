//! Watching: the present state if it is asked for, then every change in order, until a deadline or an error.
//!
//! Events are read from the store's history only as fast as the client takes them, so a slow one holds no memory.

use std::{convert::Infallible, io::Write as _, time::Duration};

use bytes::Bytes;
use coracle_client::transport::streamed;
use coracle_clock::Instant;
use coracle_model::{FieldError, Kind};
use coracle_store::{Event, Revision, Watch};
use futures_util::stream;
use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::timeout_at;

use super::{Call, Outcome, list};
use crate::{
    Api, Failure,
    filter::Filter,
    objects::{Pages, Stored},
    parameters::Parameters,
    present::{Form, JSON, response},
};

/// Stretched by up to its own length.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(1800);
/// A node's rights follow its pods, and are checked again when it reopens its watch.
const NODE_LIFETIME: Duration = Duration::from_secs(600);
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

struct Watcher {
    api: Api,
    kind: &'static Kind,
    filter: Filter,
    form: Form,
    bookmarks: bool,
    deadline: Instant,
    /// Set while events have been filtered out since the last one sent, which leaves the client's revision behind.
    bookmark_at: Option<Instant>,
    sent_any: bool,
    out: Vec<u8>,
}

enum Stage {
    Present { pages: Pages, mark_end: bool },
    Changes(Box<dyn Watch>),
    Failed(Failure),
    Ended,
}

pub(super) async fn serve(call: &Call<'_>, form: Form) -> Outcome {
    let (api, kind, parameters) = (call.api, call.resource.kind, &call.parameters);
    if form.is_yaml() {
        return Err(Failure::new(StatusCode::NOT_ACCEPTABLE, format_args!("a watch is served only as {JSON}")));
    }
    let filter = Filter::new(&call.resource, parameters)?;
    let (version, initial) = (list::resource_version(parameters)?, send_initial_events(parameters)?);
    let bookmarks = parameters.flag("allowWatchBookmarks") == Some(true);
    let lifetime = match parameters.parsed::<i64>("timeoutSeconds")? {
        Some(seconds @ 1..) => Duration::from_secs(seconds.min(i32::MAX.into()).unsigned_abs()),
        _ => api.random.stretch(DEFAULT_LIFETIME, 1.0),
    };
    let lifetime = if call.user.node_name().is_some() { lifetime.min(NODE_LIFETIME) } else { lifetime };
    let stage = if initial.unwrap_or(version.is_none()) {
        Stage::Present {
            pages: api.objects.pages(kind, filter.range.clone(), None, None),
            mark_end: bookmarks && initial.is_some(),
        }
    } else {
        api.objects
            .0
            .watch(&filter.range, version)
            .await
            .map_or_else(|error| Stage::Failed(error.into()), Stage::Changes)
    };
    let deadline = Instant::now() + lifetime;
    let mut watcher = Watcher {
        api: api.clone(),
        kind,
        filter,
        form,
        bookmarks,
        deadline,
        bookmark_at: None,
        sent_any: false,
        out: Vec::new(),
    };
    // The snapshot is fixed before the head goes out, so that what the client does next comes as a change.
    let stage = if matches!(stage, Stage::Present { .. }) { watcher.step(stage).await } else { stage };
    let chunks = stream::unfold((watcher, stage), |(mut watcher, mut stage)| async {
        while watcher.out.is_empty() {
            if matches!(stage, Stage::Ended) {
                return None;
            }
            stage = watcher.step(stage).await;
        }
        Some((Ok::<_, Infallible>(Bytes::from(std::mem::take(&mut watcher.out))), (watcher, stage)))
    });
    Ok(response(StatusCode::OK, JSON, streamed(chunks)))
}

fn send_initial_events(parameters: &Parameters) -> Result<Option<bool>, Failure> {
    let initial = parameters.flag("sendInitialEvents");
    let misuse = match (initial, parameters.text("resourceVersionMatch")) {
        (None, None) | (Some(_), Some("NotOlderThan")) => None,
        (None, Some(_)) => Some("resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided"),
        (Some(_), _) => Some("sendInitialEvents requires setting resourceVersionMatch to NotOlderThan"),
    };
    Failure::check_options(list::OPTIONS, misuse.map(|why| FieldError::forbidden("resourceVersionMatch", why)))?;
    Ok(initial)
}

impl Watcher {
    async fn step(&mut self, stage: Stage) -> Stage {
        let next = match stage {
            Stage::Present { pages, mark_end } => self.present(pages, mark_end).await,
            Stage::Changes(watch) => self.changes(watch).await,
            Stage::Failed(failure) => {
                self.send_value("ERROR", &failure.status());
                Ok(Stage::Ended)
            }
            Stage::Ended => Ok(Stage::Ended),
        };
        next.unwrap_or_else(Stage::Failed)
    }

    async fn present(&mut self, mut pages: Pages, mark_end: bool) -> Result<Stage, Failure> {
        for (_, object) in pages.next(Pages::SIZE).await?.unwrap_or_default() {
            if self.filter.matches(&object, &self.api.recent_fields)? {
                self.send("ADDED", &object)?;
            }
        }
        if pages.has_more() {
            return Ok(Stage::Present { pages, mark_end });
        }
        if mark_end {
            self.bookmark(json!({"resourceVersion": pages.revision().to_string(), "annotations": {"k8s.io/initial-events-end": "true"}}));
        }
        Ok(Stage::Changes(self.api.objects.0.watch(&self.filter.range, Some(pages.revision())).await?))
    }

    async fn changes(&mut self, mut watch: Box<dyn Watch>) -> Result<Stage, Failure> {
        let pause_at = self.bookmark_at.map_or(self.deadline, |at| at.min(self.deadline));
        if let Ok(events) = timeout_at(pause_at, watch.next()).await {
            events?.iter().try_for_each(|event| self.change(event))?;
        }
        let now = Instant::now();
        if self.bookmarks && (now >= self.deadline || self.bookmark_at.is_some_and(|at| now >= at)) {
            self.bookmark(json!({"resourceVersion": watch.progress().to_string()}));
        }
        Ok(if now >= self.deadline { Stage::Ended } else { Stage::Changes(watch) })
    }

    /// An object that enters the selection is added, and one that leaves it is deleted, as it last was inside.
    fn change(&mut self, event: &Event) -> Result<(), Failure> {
        let selected = |bytes: Option<&Bytes>, revision: Revision| -> Result<_, Failure> {
            let Some(bytes) = bytes else { return Ok(None) };
            let object = Stored { kind: self.kind, bytes: bytes.clone(), revision };
            Ok(self.filter.matches(&object, &self.api.recent_fields)?.then_some(object))
        };
        let previous = event.previous.as_ref();
        let old = selected(previous.map(|old| &old.value), previous.map(|old| old.revision).unwrap_or_default())?;
        match (old, selected(event.value.as_ref(), event.revision)?) {
            (None, Some(new)) => self.send("ADDED", &new),
            (Some(_), Some(new)) => self.send("MODIFIED", &new),
            (Some(old), None) => self.send("DELETED", &old.at(event.revision)),
            (None, None) => {
                self.bookmark_at = self.bookmark_at.or(self.bookmarks.then(|| Instant::now() + BOOKMARK_INTERVAL));
                Ok(())
            }
        }
    }

    fn send(&mut self, event: &str, object: &Stored) -> Result<(), Failure> {
        let start = self.out.len();
        let _ = write!(self.out, r#"{{"type":"{event}","object":"#);
        self.form
            .write_object(object, !self.sent_any, self.api.clock.now(), &mut self.out)
            .inspect_err(|_| self.out.truncate(start))?;
        self.out.extend_from_slice(b"}\n");
        (self.sent_any, self.bookmark_at) = (true, None);
        Ok(())
    }

    fn bookmark(&mut self, metadata: Value) {
        self.bookmark_at = None;
        self.send_value("BOOKMARK", &self.form.bookmark(self.kind, metadata));
    }

    fn send_value(&mut self, event: &str, object: &Value) {
        let _ = writeln!(self.out, r#"{{"type":"{event}","object":{object}}}"#);
    }
}
