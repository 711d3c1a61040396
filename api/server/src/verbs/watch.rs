//! Watching: the present state if it is asked for, then every change in order, until a deadline or an error.
//!
//! Events are read from the store's history only as fast as the client takes them, so a slow one holds no queue.

use std::{collections::VecDeque, convert::Infallible, io::Write as _, mem::take, time::Duration};

use bytes::Bytes;
use coracle_client::transport::streamed;
use coracle_clock::Instant;
use coracle_model::Kind;
use coracle_store::{Event, Revision, Watch};
use futures_util::{future::BoxFuture, stream};
use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::sleep_until;

use super::{Call, Outcome, list, paced::Paced};
use crate::{
    Api, Failure,
    filter::Filter,
    objects::{Pages, Stored},
    parameters::Parameters,
    present::{Form, JSON, LargeEvents, not_acceptable, response},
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
    /// Ready when the definition of a custom kind has changed.
    outdated: BoxFuture<'static, ()>,
    sent_any: bool,
    /// What is written and not yet taken: first the `chunks`, then `out`.
    chunks: VecDeque<Bytes>,
    out: Vec<u8>,
}

enum Stage {
    Present(Paced),
    /// All of the present is written, and takes room until it has been sent.
    Presented(Paced, Box<dyn Watch>),
    Changes(Box<dyn Watch>),
    Failed(Failure),
    Ended,
}

pub(super) async fn serve(call: &Call<'_>, form: Form) -> Outcome {
    let (api, kind, parameters) = (call.api, call.resource.kind, &call.parameters);
    if form.is_yaml() {
        return Err(not_acceptable(&["application/json;stream=watch"]));
    }
    let filter = Filter::new(&call.resource, parameters)?;
    let (version, initial) = (parameters.resource_version()?, send_initial_events(parameters)?);
    let bookmarks = parameters.flag("allowWatchBookmarks") == Some(true);
    let lifetime = match parameters.parsed::<i64>("timeoutSeconds")? {
        None | Some(0) => api.random.stretch(DEFAULT_LIFETIME, 1.0),
        Some(seconds) => Duration::from_secs(seconds.clamp(0, i32::MAX.into()).unsigned_abs()),
    };
    let lifetime = if call.user.node_name().is_some() { lifetime.min(NODE_LIFETIME) } else { lifetime };
    let outdated = api.catalog.outdated(api, kind);
    let stage = if initial.unwrap_or(version.is_none()) {
        let pages = Paced::new(call, api.objects.pages(kind, filter.range.clone(), None, None));
        api.require_revision(kind, version).await.map_or_else(Stage::Failed, |()| Stage::Present(pages))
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
        outdated,
        sent_any: false,
        chunks: VecDeque::new(),
        out: Vec::new(),
    };
    // The snapshot is fixed before the head goes out, so that what the client does next comes as a change.
    let stage = match if matches!(stage, Stage::Present(_)) { watcher.step(stage).await } else { stage } {
        Stage::Failed(failure) if failure.code() == StatusCode::TOO_MANY_REQUESTS => return Err(failure),
        stage => stage,
    };
    let chunks = stream::unfold((watcher, stage), |(mut watcher, mut stage)| async {
        while watcher.chunks.is_empty() && watcher.out.is_empty() {
            if matches!(stage, Stage::Ended) {
                return None;
            }
            stage = watcher.step(stage).await;
        }
        let chunk = watcher.chunks.pop_front().unwrap_or_else(|| take(&mut watcher.out).into());
        Some((Ok::<_, Infallible>(chunk), (watcher, stage)))
    });
    Ok(response(StatusCode::OK, JSON, streamed(chunks)))
}

fn send_initial_events(parameters: &Parameters) -> Result<Option<bool>, Failure> {
    let (initial, matching) = (parameters.flag("sendInitialEvents"), parameters.text("resourceVersionMatch"));
    let rules = [
        (
            initial.is_some() && matching != Some("NotOlderThan"),
            "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan",
        ),
        (
            initial.is_none() && matching.is_some(),
            "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided",
        ),
    ];
    list::check_matching(parameters, &["NotOlderThan"], &rules, None)?;
    Ok(initial)
}

impl Watcher {
    async fn step(&mut self, stage: Stage) -> Stage {
        let next = match stage {
            Stage::Present(pages) => self.present(pages).await,
            Stage::Presented(source, watch) => {
                drop(source);
                Ok(Stage::Changes(watch))
            }
            Stage::Changes(watch) => self.changes(watch).await,
            Stage::Failed(failure) => {
                self.send_value("ERROR", &failure.status());
                Ok(Stage::Ended)
            }
            Stage::Ended => Ok(Stage::Ended),
        };
        next.unwrap_or_else(Stage::Failed)
    }

    async fn present(&mut self, mut source: Paced) -> Result<Stage, Failure> {
        for (_, object) in source.next(Pages::SIZE).await? {
            if self.filter.matches(&object, &self.api.recent_fields)? {
                self.send("ADDED", &object)?;
            }
        }
        let pages = &source.pages;
        if pages.has_more() {
            return Ok(Stage::Present(source));
        }
        if self.bookmarks {
            self.bookmark(json!({"resourceVersion": pages.revision().to_string(), "annotations": {"k8s.io/initial-events-end": "true"}}));
        }
        let watch = self.api.objects.0.watch(&self.filter.range, Some(pages.revision())).await?;
        Ok(Stage::Presented(source, watch))
    }

    async fn changes(&mut self, mut watch: Box<dyn Watch>) -> Result<Stage, Failure> {
        let pause_at = self.bookmark_at.map_or(self.deadline, |at| at.min(self.deadline));
        tokio::select! {
            biased;
            events = watch.next() => events?.iter().try_for_each(|event| self.change(event))?,
            () = &mut self.outdated => return Ok(Stage::Ended),
            () = sleep_until(pause_at) => {}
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

    fn send(&mut self, event: &'static str, object: &Stored) -> Result<(), Failure> {
        let (form, columns, now) = (self.form, !self.sent_any, self.api.clock.now());
        let write = |out: &mut Vec<u8>| {
            let start = out.len();
            let _ = write!(out, r#"{{"type":"{event}","object":"#);
            form.write_object(object, columns, now, out).inspect_err(|_| out.truncate(start))?;
            out.extend_from_slice(b"}\n");
            Ok(())
        };
        if form.is_whole() && object.bytes.len() >= LargeEvents::SMALLEST {
            let shared = self.api.large_events.share(event, object, write)?;
            self.chunks.extend([take(&mut self.out).into(), shared].into_iter().filter(|chunk| !chunk.is_empty()));
        } else {
            write(&mut self.out)?;
        }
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
