//! Judges what watchers saw. Each history begins before its first object was created.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::clients::{condition, name, number, revision, text};

/// The ConfigMap whose count every update raises by one.
pub const COUNTER: &str = "counter";
pub const MIN_READY_SECONDS: i64 = 2;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Event {
    #[serde(rename = "type")]
    pub kind: String,
    pub object: Value,
}

type State<'a> = BTreeMap<&'a str, &'a Value>;

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

/// Shows `visit` each event with the objects as they were before it, and returns them as they are at the end.
fn replay<'a>(
    events: &'a [Event],
    mut visit: impl FnMut(&State<'a>, &'a Event) -> Result<(), String>,
) -> Result<State<'a>, String> {
    let (mut state, mut previous) = (State::new(), 0);
    for event in events {
        let (name, revision) = (name(&event.object), revision(&event.object));
        require(revision > previous, || format!("revision {revision} follows {previous}"))?;
        require(state.contains_key(name) != (event.kind == "ADDED"), || format!("out of turn: {event:?}"))?;
        visit(&state, event)?;
        previous = revision;
        let _ = if event.kind == "DELETED" { state.remove(name) } else { state.insert(name, &event.object) };
    }
    Ok(state)
}

pub fn are_the_same(histories: &[Vec<Event>]) -> Result<(), String> {
    for place in 0..histories.iter().map(Vec::len).max().unwrap_or(0) {
        let seen: Vec<_> = histories.iter().map(|history| history.get(place)).collect();
        require(seen.iter().all(|event| *event == seen[0]), || format!("event {place} differs: {seen:?}"))?;
    }
    Ok(())
}

/// Each write is there exactly once, as it was acknowledged, and all events are in order.
pub fn has_all(events: &[Event], acknowledged: &[Value]) -> Result<(), String> {
    replay(events, |_, _| Ok(()))?;
    let (seen, mut taken) =
        (BTreeMap::from_iter(events.iter().map(|it| (revision(&it.object), &it.object))), BTreeSet::new());
    acknowledged.iter().try_for_each(|write| {
        require(seen.get(&revision(write)) == Some(&write), || format!("acknowledged, but not seen: {write}"))?;
        require(taken.insert(revision(write)), || format!("acknowledged twice: {write}"))
    })
}

/// What the history leaves is still stored.
pub fn ends_in(events: &[Event], stored: &[Value]) -> Result<(), String> {
    let stored: BTreeMap<_, _> =
        stored.iter().map(|object| (name(object), (revision(object), &object["data"]))).collect();
    replay(events, |_, _| Ok(()))?.into_iter().try_for_each(|(name, object)| {
        require(stored.get(name) == Some(&(revision(object), &object["data"])), || format!("lost: {object}"))
    })
}

/// This also covers the writes that took effect without an acknowledgement.
pub fn counts_one_by_one(events: &[Event]) -> Result<(), String> {
    let counts = events.iter().filter(|it| name(&it.object) == COUNTER).map(|it| number(&it.object["data"]["count"]));
    counts.zip(0..).try_for_each(|(count, due)| require(count == due, || format!("count {count} in place of {due}")))
}

pub fn shares_no_address(events: &[Event]) -> Result<(), String> {
    let check = |services: &State, event: &Event| {
        let address = &event.object["spec"]["clusterIP"];
        let is_taken = event.kind == "ADDED" && services.values().any(|other| other["spec"]["clusterIP"] == *address);
        require(!is_taken, || format!("{} was given {address}, which was in use", name(&event.object)))
    };
    replay(events, check).map(drop)
}

pub fn pods_made_by(events: &[Event], job: &str) -> usize {
    events.iter().filter(|it| it.kind == "ADDED" && it.object["metadata"]["labels"]["job-name"] == job).count()
}

/// No available pod of the DaemonSet was taken down unless both other nodes had one, and no node had two. Returns how
/// many were taken down.
pub fn keeps_the_budget(events: &[Event]) -> Result<usize, String> {
    let second = |time: &Value| text(time).parse().ok().map(Timestamp::as_second);
    let is_living =
        |pod: &Value| pod["metadata"]["labels"]["app"] == "daemon" && pod["metadata"]["deletionTimestamp"].is_null();
    let mut taken_down = 0;
    replay(events, |pods, Event { kind, object }| {
        let (metadata, node) = (&object["metadata"], &object["spec"]["nodeName"]);
        let others = || pods.values().filter(|pod| is_living(pod) && name(pod) != name(object));
        if kind != "DELETED" && is_living(object) {
            let is_alone = node.is_null() || others().all(|pod| pod["spec"]["nodeName"] != *node);
            return require(is_alone, || format!("{} is a second pod on {node}", name(object)));
        }
        let Some(before) = pods.get(name(object)).filter(|pod| is_living(pod)) else { return Ok(()) };
        // Times are in whole seconds. A pod that goes at once has none, and then being ready must do.
        let grace = metadata["deletionGracePeriodSeconds"].as_i64().unwrap_or(0);
        let now = second(&metadata["deletionTimestamp"]).map_or(i64::MAX, |end| end - grace);
        let is_available = |pod: &Value| {
            let since = condition(pod, "Ready").and_then(|ready| second(&ready["lastTransitionTime"]));
            since.is_some_and(|since| since + MIN_READY_SECONDS <= now)
        };
        taken_down += usize::from(is_available(before));
        require(!is_available(before) || others().filter(|pod| is_available(pod)).count() == 2, || {
            format!("{metadata} was taken down beside only {:?}", Vec::from_iter(others().map(ToString::to_string)))
        })
    })?;
    Ok(taken_down)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn event(kind: &str, name: &str, revision: u64, mut object: Value) -> Event {
        object["metadata"]["name"] = name.into();
        object["metadata"]["resourceVersion"] = revision.to_string().into();
        Event { kind: kind.into(), object }
    }

    #[test]
    fn a_skipped_repeated_reordered_or_lost_write_is_found() {
        let count = |kind, count: u64| event(kind, COUNTER, count + 1, json!({"data": {"count": count.to_string()}}));
        let good = vec![count("ADDED", 0), count("MODIFIED", 1), count("MODIFIED", 2)];
        let writes: Vec<_> = good.iter().map(|event| event.object.clone()).collect();
        let verdicts = |order: &[usize]| {
            let seen: Vec<_> = order.iter().map(|place| good[*place].clone()).collect();
            [has_all(&seen, &writes), counts_one_by_one(&seen), are_the_same(&[good.clone(), seen])]
                .map(|it| it.is_ok())
        };
        assert_eq!(verdicts(&[0, 1, 2]), [true; 3]);
        for order in [&[0, 2][..], &[0, 1, 1, 2], &[0, 2, 1], &[1, 2]] {
            assert_eq!(verdicts(order), [false; 3], "{order:?}");
        }
        assert_eq!([&writes[2..], &writes[1..2], &[]].map(|it| ends_in(&good, it).is_ok()), [true, false, false]);
    }

    #[test]
    fn an_address_that_is_given_twice_is_found() {
        let service = |kind, name, revision| event(kind, name, revision, json!({"spec": {"clusterIP": "10.43.0.2"}}));
        let (first, freed, second) = (service("ADDED", "a", 1), service("DELETED", "a", 2), service("ADDED", "b", 3));
        assert_eq!(shares_no_address(&[first.clone(), freed, second.clone()]), Ok(()));
        assert!(shares_no_address(&[first, second]).is_err());
    }

    #[test]
    fn a_rollout_that_exceeds_its_budget_is_found() {
        let time = |second| Timestamp::from_second(second).unwrap().to_string();
        let pod = |node: &str, ready_at, deleted_at: Option<i64>| {
            let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": time(ready_at)});
            let metadata = json!({"labels": {"app": "daemon"}, "deletionTimestamp": deleted_at.map(time)});
            json!({"metadata": metadata, "spec": {"nodeName": node}, "status": {"conditions": [ready]}})
        };
        let start = [("a", 1), ("b", 2), ("c", 3)].map(|(name, at)| event("ADDED", name, at, pod(name, 0, None)));
        let first = event("MODIFIED", "a", 4, pod("a", 0, Some(10)));
        let successor = event("ADDED", "a2", 5, pod("a", 11, None));
        let second = |at| event("MODIFIED", "b", 6, pod("b", 0, Some(at)));
        let judge = |rest: &[Event]| keeps_the_budget(&[&start, rest].concat()).ok();
        assert_eq!(judge(&[first.clone(), successor.clone(), second(13)]), Some(2));
        assert_eq!(judge(&[first.clone(), successor.clone(), second(12)]), None, "ready, but not for long enough");
        assert_eq!(judge(&[first, second(13)]), None, "two at once");
        assert_eq!(judge(&[successor]), None, "two on a node");
    }
}
