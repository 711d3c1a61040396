//! What happened, in words.

use std::time::Duration;

use serde_json::Value;

use crate::check::{CONTROL, Change, DAEMON_SETS, EVENTS, Fact, Fields, JOBS, NODES, PODS};

pub enum Entry {
    Fact(Fact),
    Note(&'static str, String),
}

pub fn line(at: Duration, entry: &Entry) -> String {
    let text = match entry {
        Entry::Note(kind, detail) => format!("** {kind}: {detail}"),
        Entry::Fact(Fact::Write(change)) => write(change),
        Entry::Fact(Fact::Started(start)) => {
            let end = start.exits.map(|(after, code)| format!(", to exit with {code} after {after:?}"));
            format!("{:8} starts {} of pod {:.8}{}", start.node, start.container, start.pod, end.unwrap_or_default())
        }
        Entry::Fact(other) => format!("** {other:?}"),
    };
    format!("{:10.3} {text}", at.as_secs_f64())
}

fn write(Change { actor, collection, name, old, new, .. }: &Change) -> String {
    let (verb, object) = match (old, new) {
        (None, Some(new)) => ("creates", &**new),
        (_, Some(new)) => ("updates", &**new),
        _ => return format!("{actor:8} removes {collection} {name}"),
    };
    let conditions = object["status"]["conditions"].items().filter(|condition| condition["status"] == "True");
    let mut words: Vec<_> = conditions.map(|condition| condition["type"].text().to_owned()).collect();
    words.retain(|word| {
        !["Initialized", "PodScheduled", "ContainersReady", "PodReadyToStartContainers"].contains(&&**word)
    });
    words.extend(object.is_deleting().then(|| "deleting".to_owned()));
    words.extend(object.is_tracked().then(|| "tracked".to_owned()));
    let (spec, status) = (&object["spec"], &object["status"]);
    let summary = match collection.as_str() {
        PODS => {
            let (node, image, reason) = (object.node(), spec["containers"][0]["image"].text(), status["reason"].text());
            let code = object.exit_code().map(|code| format!(" exit {code}")).unwrap_or_default();
            format!("({:.8}) {image} on [{node}] {}{code} {reason}", object.uid(), object.phase())
        }
        NODES => {
            spec["taints"].items().map(|taint| format!("{}:{} ", taint["key"].text(), taint["effect"].text())).collect()
        }
        JOBS if old.is_none() => without(spec, &["template", "selector"]),
        JOBS => without(status, &["conditions", "startTime", "completionTime"]),
        DAEMON_SETS if old.is_none() => {
            without(spec, &["template", "selector"]) + &object["metadata"]["annotations"].to_string()
        }
        DAEMON_SETS => format!("{} {}", object.image(), without(status, &["conditions"])),
        EVENTS => format!("{}: {:.120}", object["reason"].text(), object["message"].text()),
        _ => String::new(),
    };
    format!("{actor:8} {verb} {collection} {name} {summary} {}", words.join(" "))
}

fn without(object: &Value, fields: &[&str]) -> String {
    let mut object = object.as_object().cloned().unwrap_or_default();
    object.retain(|field, _| !fields.contains(&field.as_str()));
    Value::from(object).to_string()
}

/// What a fact shows to have occurred, so that a test can tell that the seeds reach it.
pub fn milestones(fact: &Fact) -> Vec<&'static str> {
    const REASONS: [&str; 12] = [
        "BackoffLimitExceeded",
        "CompletionsReached",
        "DeadlineExceeded",
        "DeletionByPodGC",
        "DeletionByTaintManager",
        "EvictionByEvictionAPI",
        "FailedIndexes",
        "NodeStatusUnknown",
        "PodFailurePolicy",
        "PreemptionByScheduler",
        "SuccessPolicy",
        "Unschedulable",
    ];
    let Fact::Write(Change { actor, collection, old: Some(old), new: Some(new), .. }) = fact else { return Vec::new() };
    let gives = |reason: &&str| new["status"]["conditions"].items().any(|condition| condition["reason"] == *reason);
    let is_rollback = collection == DAEMON_SETS && actor == CONTROL && old.image() != new.image();
    REASONS.into_iter().filter(gives).chain(is_rollback.then_some("rollback")).collect()
}
