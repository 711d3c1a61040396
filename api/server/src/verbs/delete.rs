//! Deleting objects: preconditions, grace periods, and the finalizers that choose a cascade.
//!
//! A deletion only marks its object. [`Current::commit`] removes whatever is marked and no longer held.

use coracle_client::{ObjectKey, transport::full};
use coracle_clock::{SignedDuration, Timestamp};
use coracle_model::{
    FieldError, Kind,
    finalizers::{DEFINITION_CLEANUP, FOREGROUND, ORPHAN},
    kinds::{CUSTOM_RESOURCE_DEFINITION, EVENT, NAMESPACE},
};
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    Call, Outcome, items,
    modify::{Committed, Current},
    stamp, take_metadata, text,
};
use crate::{
    Failure,
    access::{Edit, restrict},
    admission,
    failure::success,
    filter::Filter,
    objects::{Pages, object_key},
    parameters::{Parameters, check_choice, is_dry_run},
    present::{Form, ListWriter, json_response, response},
    route::Resource,
};

const OPTIONS: &str = "DeleteOptions";
/// The deletion of a collection lists what it deleted only up to this size.
const MAX_ANSWER: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Options {
    grace_seconds: Option<i64>,
    cascade: Option<Cascade>,
    pub uid: String,
    pub version: String,
    pub dry_run: bool,
}

#[derive(Clone, Copy)]
enum Cascade {
    Background,
    Foreground,
    Orphan,
}

pub(super) async fn one(call: &Call<'_>, form: Form, warnings: &mut Vec<String>) -> Outcome {
    let (Resource { kind, key, .. }, options) = (&call.resource, Options::read(call)?);
    let Committed { object, removed } = delete(call, key, &options).await?;
    if options.cascade.is_none() && kind.policy().orphan_by_default {
        let what = kind.plural;
        warnings
            .push(format!("the pods of deleted {what} are kept unless propagationPolicy is Background or Foreground"));
    }
    if !removed || kind.policy().return_deleted {
        return call.respond(form, StatusCode::OK, &object);
    }
    let mut details = json!({"name": key.name, "kind": kind.plural, "uid": object.metadata::<Value>()?["uid"]});
    if !kind.group.is_empty() {
        details["group"] = kind.group.into();
    }
    Ok(json_response(StatusCode::OK, &success(Some(details))))
}

pub(super) async fn collection(call: &Call<'_>, form: Form) -> Outcome {
    let (api, kind) = (call.api, call.resource.kind);
    let (options, filter) = (Options::read(call)?, Filter::new(&call.resource, &call.parameters)?);
    let (mut after, mut answer) = (None, ListWriter::new(form, kind, api.clock.now()));
    loop {
        // Each page is read from the present, since the deletions may push any snapshot out of the history.
        let mut pages = api.objects.pages(kind, filter.range.clone(), after.take(), None);
        let mut keys = Vec::new();
        for (name, object) in pages.next(Pages::SIZE / 8).await?.unwrap_or_default() {
            if filter.matches(&object, &api.recent_fields)? {
                keys.push(object_key(&name));
            }
            after = Some(name);
        }
        let deletions: Vec<_> = keys.iter().map(|key| delete(call, key, &options)).collect();
        for outcome in futures_util::future::join_all(deletions).await {
            match outcome {
                Ok(deleted) if answer.out.len() < MAX_ANSWER => answer.push(&deleted.object)?,
                Err(failure) if failure.code() != StatusCode::NOT_FOUND => return Err(failure),
                _ => {}
            }
        }
        if !pages.has_more() {
            answer.finish(json!({"resourceVersion": pages.revision().to_string()}));
            return Ok(response(StatusCode::OK, form.content_type(), full(answer.out)));
        }
    }
}

async fn delete(call: &Call<'_>, key: &ObjectKey, options: &Options) -> Result<Committed, Failure> {
    let (api, kind) = (call.api, call.resource.kind);
    admission::delete(kind, key)?;
    loop {
        let current = Current::get(api, kind, key).await?;
        current.require(&options.uid, &options.version)?;
        call.hold(&[&current.value; 2])?;
        restrict(api, call.user, kind, Edit::Delete(&current.value)).await?;
        let marked = mark(kind, current.value.clone(), options, api.clock.now());
        if let Some(committed) = current.commit(&marked, options.dry_run).await? {
            return Ok(committed);
        }
    }
}

/// The object as a deletion leaves it. A repeated deletion may shorten the grace period, never lengthen it.
pub(super) fn mark(kind: &'static Kind, mut object: Value, options: &Options, now: Timestamp) -> Value {
    let asked = options.grace_seconds.map(|seconds| if seconds < 0 { 1 } else { seconds });
    let later =
        |time: Timestamp, seconds: i64| time.checked_add(SignedDuration::from_secs(seconds)).unwrap_or(Timestamp::MAX);
    let metadata = &object["metadata"];
    let (grace, deadline) = match text(&metadata["deletionTimestamp"]).parse::<Timestamp>() {
        Err(_) if *kind == CUSTOM_RESOURCE_DEFINITION => return mark_definition(object, now),
        Err(_) => {
            let grace = kind.grace_period(&object, asked).unwrap_or(0);
            if let Some(generation) = metadata["generation"].as_i64() {
                object["metadata"]["generation"] = generation.saturating_add(1).into();
            }
            (grace, later(now, grace))
        }
        Ok(deadline) => match (metadata["deletionGracePeriodSeconds"].as_i64().unwrap_or(0), asked) {
            (0, _) => (0, deadline),
            (old, Some(new)) if new < old => (new, later(deadline, new - old).clamp(now, later(now, new))),
            _ => return object,
        },
    };
    object["metadata"]["deletionTimestamp"] = stamp(deadline);
    if *kind == NAMESPACE {
        object["status"]["phase"] = "Terminating".into();
    } else {
        object["metadata"]["deletionGracePeriodSeconds"] = grace.into();
    }
    set_cascade(kind, &mut object, options.cascade);
    object
}

/// A definition stays until a controller has deleted its objects.
fn mark_definition(mut definition: Value, now: Timestamp) -> Value {
    let mut finalizers = items(&definition["metadata"]["finalizers"]).to_vec();
    if finalizers.iter().all(|held| held != DEFINITION_CLEANUP) {
        finalizers.push(DEFINITION_CLEANUP.into());
    }
    let mut conditions = items(&definition["status"]["conditions"]).to_vec();
    conditions.retain(|condition| condition["type"] != "Terminating");
    conditions.push(json!({
        "type": "Terminating", "status": "True", "lastTransitionTime": stamp(now),
        "reason": "InstanceDeletionInProgress", "message": "its objects are being deleted",
    }));
    definition["metadata"]["deletionTimestamp"] = stamp(now);
    definition["metadata"]["finalizers"] = finalizers.into();
    definition["status"]["conditions"] = conditions.into();
    definition
}

/// The request chooses the cascade; failing that a finalizer that is already there, and then the kind.
fn set_cascade(kind: &'static Kind, object: &mut Value, asked: Option<Cascade>) {
    let mut finalizers = take_metadata(object, "finalizers").as_ref().map(items).unwrap_or_default().to_vec();
    let held = [ORPHAN, FOREGROUND].into_iter().find(|name| finalizers.iter().any(|held| held == name));
    let wanted = match asked {
        // The collector does not follow Events, so it would never release one.
        _ if *kind.stored_as() == EVENT => None,
        Some(Cascade::Background) => None,
        Some(Cascade::Foreground) => Some(FOREGROUND),
        Some(Cascade::Orphan) => Some(ORPHAN),
        None => held.or(kind.policy().orphan_by_default.then_some(ORPHAN)),
    };
    if held != wanted {
        finalizers.retain(|name| name != ORPHAN && name != FOREGROUND);
        finalizers.extend(wanted.map(Value::from));
    }
    if !finalizers.is_empty() {
        object["metadata"]["finalizers"] = finalizers.into();
    }
}

impl Options {
    fn read(call: &Call) -> Result<Self, Failure> {
        let body = if call.body.is_empty() { Value::Null } else { call.decode("v1", OPTIONS)?.object };
        Self::parse(&body, &call.parameters)
    }

    /// From the body, and from the query for what the body leaves open.
    pub(super) fn parse(body: &Value, query: &Parameters) -> Result<Self, Failure> {
        let policy = body["propagationPolicy"].as_str().or(query.text("propagationPolicy"));
        check_choice(OPTIONS, "propagationPolicy", policy, &["Foreground", "Background", "Orphan"])?;
        let orphan = body["orphanDependents"].as_bool().or(query.flag("orphanDependents"));
        let both = "orphanDependents and deletionPropagation cannot be both set";
        Failure::check_options(
            OPTIONS,
            orphan.and(policy).map(|policy| FieldError::invalid("propagationPolicy", &policy.into(), both)),
        )?;
        Ok(Self {
            grace_seconds: body["gracePeriodSeconds"].as_i64().or(query.parsed("gracePeriodSeconds")?),
            cascade: match (policy, orphan) {
                (Some("Foreground"), _) => Some(Cascade::Foreground),
                (Some("Orphan"), _) | (_, Some(true)) => Some(Cascade::Orphan),
                (None, None) => None,
                _ => Some(Cascade::Background),
            },
            uid: text(&body["preconditions"]["uid"]).to_owned(),
            version: text(&body["preconditions"]["resourceVersion"]).to_owned(),
            dry_run: is_dry_run(OPTIONS, items(&body["dryRun"]).iter().map(text).chain(query.all("dryRun")))?,
        })
    }
}

#[cfg(test)]
mod tests {
    use coracle_model::kinds::{CONFIG_MAP, JOB, POD};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_grace_period_can_shrink_but_not_grow() {
        let mut pod =
            json!({"metadata": {}, "spec": {"nodeName": "n", "terminationGracePeriodSeconds": 30}, "status": {}});
        for (asked, now, grace, deadline) in [
            (None, 100, 30, 130),
            (Some(90), 101, 30, 130),
            (Some(10), 102, 10, 110),
            (Some(2), 105, 2, 105),
            (Some(0), 106, 0, 106),
        ] {
            pod = mark(&POD, pod, &Options { grace_seconds: asked, ..Options::default() }, at(now));
            let metadata = &pod["metadata"];
            assert_eq!(
                (&metadata["deletionGracePeriodSeconds"], &metadata["deletionTimestamp"]),
                (&json!(grace), &stamp(at(deadline)))
            );
        }
    }

    #[test]
    fn the_request_then_the_finalizers_then_the_kind_choose_the_cascade() {
        for (kind, held, asked, expected) in [
            (&CONFIG_MAP, json!(["a/b"]), Some(Cascade::Foreground), json!(["a/b", FOREGROUND])),
            (&CONFIG_MAP, json!([ORPHAN]), Some(Cascade::Background), Value::Null),
            (&JOB, json!([FOREGROUND]), None, json!([FOREGROUND])),
            (&JOB, Value::Null, None, json!([ORPHAN])),
            (&CONFIG_MAP, Value::Null, None, Value::Null),
        ] {
            let mut object = json!({"metadata": {"finalizers": held}});
            set_cascade(kind, &mut object, asked);
            assert_eq!(object["metadata"]["finalizers"], expected, "{kind:?} holding {held}");
        }
    }
}
