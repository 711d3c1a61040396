use coracle_clock::Instant;

use super::*;
use crate::scheduler::state::{State, Step};

fn added<K: Typed>(object: Builder<K>) -> Change {
    change(None, Some(object))
}

fn edited<K: Typed>(object: Builder<K>, edit: impl FnOnce(Builder<K>) -> Builder<K>) -> Change {
    change(Some(object.clone()), Some(edit(object)))
}

#[test]
fn a_parked_pod_wakes_for_what_may_help_it_and_nothing_else() {
    let n = || node("n").label("zone", "a").taint("t", "NoSchedule");
    let other = || node("m").label("zone", "b").spec("unschedulable", true);
    let r = || listening("r", 80).label("app", "web").requests("cpu", "4").spec("affinity", apart("foe", HOST)).on("n");
    let p = || pod("p").tolerating("t");
    let hungry = || p().requests("cpu", "1");
    let picky = || p().spec("nodeSelector", json!({"disk": "ssd"}));
    let fond = || p().spec("affinity", near("db", HOST));
    let foe = || p().label("app", "foe");
    let even = || p().label("app", "web").spec("topologySpreadConstraints", spread(json!({})));
    let beat = json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}]);
    let refused = json!([{"type": "PodScheduled", "status": "False"}]);
    for (case, pod, change, wakes) in [
        ("heartbeat", hungry(), edited(n(), |n| n.status("conditions", beat)), false),
        ("own status", hungry(), edited(hungry(), |p| p.status("conditions", refused)), false),
        ("a resident starts", hungry(), edited(r(), |r| r.status("phase", "Running")), false),
        ("a resident finishes", hungry(), edited(r(), |r| r.status("phase", "Succeeded")), true),
        ("a resident shrinks", hungry(), edited(r(), |r| r.requests("cpu", "3")), true),
        ("a resident goes", hungry(), change(Some(r()), None), true),
        ("a label, for want of cpu", hungry(), edited(n(), |n| n.label("a", "b")), false),
        ("more cpu", hungry(), edited(n(), |n| n.offers("cpu", "5")), true),
        ("a node that is too small", hungry(), added(node("o").offers("cpu", "1m").spec("unschedulable", true)), false),
        ("uncordoned", hungry(), edited(other(), |m| m.spec("unschedulable", false)), true),
        ("the wrong label", picky(), edited(n(), |n| n.label("disk", "hdd")), false),
        ("the right label", picky(), edited(n(), |n| n.label("disk", "ssd")), true),
        ("room, for want of a label", picky(), change(Some(r()), None), false),
        ("another taint", pod("p"), edited(n(), |n| n.taint("u", "NoSchedule").spec("unschedulable", true)), false),
        ("untainted", pod("p"), edited(n(), |n| n.spec("taints", json!([]))), true),
        ("a toleration", pod("p"), edited(pod("p"), |p| p.tolerating("t")), true),
        ("its port is freed", listening("p", 80).tolerating("t"), change(Some(r()), None), true),
        ("a stranger arrives", fond(), added(app("s", "web").on("n")), false),
        ("its partner arrives", fond(), added(app("s", "db").on("n")), true),
        ("its partner is labelled", fond(), edited(r(), |r| r.label("app", "db")), true),
        ("the pod that avoids it goes", foe(), change(Some(r()), None), true),
        ("it sheds the avoided label", foe(), edited(foe(), |p| p.label("app", "friend")), true),
        ("a peer arrives", even(), added(app("s", "web").on("m")), true),
        ("no peer arrives", even(), added(app("s", "db").on("m")), false),
        ("a peer terminates", even(), edited(r(), |r| r.metadata("deletionTimestamp", "2030-01-01T00:00:00Z")), true),
        ("the empty zone goes", even(), self::change(Some(other()), None), true),
    ] {
        let (now, random) = (Instant::now(), Random::seeded(1));
        let mut state = State::new(now);
        for change in [added(n()), added(other()), added(r()), added(pod)] {
            state.observe(&change);
        }
        assert!(matches!(state.step(now, &random), Step::Fail(_, None)), "{case}");
        assert_eq!(state.observe(&change), wakes, "{case}");
        assert_eq!(!matches!(state.step(now, &random), Step::Wait(_)), wakes, "{case}");
    }
}

#[test]
fn a_more_important_preemptor_takes_over_a_nomination_and_its_loser_is_told() {
    let (now, random) = (Instant::now(), Random::seeded(1));
    let whole = |name, priority| pod(name).requests("cpu", "4").spec("priority", priority);
    let mut state = State::new(now);
    state.observe(&added(node("n")));
    state.observe(&added(whole("victim", 0).on("n")));
    for (name, priority) in [("first", 1), ("second", 2)] {
        state.observe(&added(whole(name, priority)));
        let Step::Fail(failure, Some(eviction)) = state.step(now, &random) else { panic!("{name} did not preempt") };
        assert_eq!(failure.nominated.as_deref(), Some("n"));
        state.eviction_ended(&eviction, true, now);
    }
    let marked = json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);
    state.observe(&edited(whole("victim", 0).on("n"), |victim| {
        victim.status("conditions", marked).metadata("deletionTimestamp", "2030-01-01T00:00:00Z")
    }));
    for expected in [("second", Some("n")), ("first", None)] {
        let Step::Fail(failure, None) = state.step(now, &random) else { panic!("{expected:?} was not tried again") };
        assert_eq!((failure.pod.name(), failure.nominated.as_deref()), expected);
    }
    assert!(matches!(state.step(now, &random), Step::Wait(_)));
}

#[test]
fn the_failed_bind_of_a_replaced_pod_does_not_touch_its_successor() {
    let (now, random) = (Instant::now(), Random::seeded(1));
    let mut state = State::new(now);
    let successor = pod("p").metadata("uid", "another");
    for change in [added(node("n")), added(pod("p"))] {
        state.observe(&change);
    }
    let Step::Bind(first, _) = state.step(now, &random) else { panic!("not placed") };
    for change in [change(Some(pod("p")), None), added(successor)] {
        state.observe(&change);
    }
    assert!(matches!(state.step(now, &random), Step::Bind(..)));
    assert!(state.bind_failed(&first, &coracle_client::Error::Unreadable("cut".into()), now).is_none());
    assert!(matches!(state.step(now, &random), Step::Wait(None)));
}
