use std::{collections::BTreeSet, time::Duration};

use coracle_client::ObjectKey;
use coracle_clock::Instant;

use super::*;
use crate::scheduler::{
    plugins::PluginSet,
    queue::{Lane, Queue},
};

const A: PluginSet = PluginSet::single(0);
const B: PluginSet = PluginSet::single(1);
const ERROR: PluginSet = PluginSet::NONE;

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("default", name)
}

fn queue_of(pods: &[(&str, i32)]) -> (Queue, Instant) {
    let now = Instant::now();
    let mut queue = Queue::new(now);
    pods.iter().for_each(|&(name, priority)| queue.put(info(pod(name).spec("priority", priority))));
    (queue, now)
}

fn drain(queue: &mut Queue, now: Instant) -> Vec<String> {
    std::iter::from_fn(|| queue.pop(now)).map(|pod| pod.key.name.clone()).collect()
}

fn lane(queue: &Queue, name: &str) -> Lane {
    queue.get(&key(name)).unwrap().0
}

fn helps(_: &PodInfo, plugins: PluginSet) -> PluginSet {
    plugins
}

#[test]
fn priority_goes_first_and_then_the_time_of_queueing_which_a_failure_renews() {
    let (mut queue, now) = queue_of(&[("z", 0), ("high", 5), ("a", 0)]);
    assert_eq!(drain(&mut queue, now), ["high", "z", "a"]);
    ["a", "z", "high"].iter().for_each(|name| queue.fail(&key(name), A, now));
    queue.wake_all(A, &helps);
    assert_eq!(drain(&mut queue, now + Duration::from_secs(11)), ["high", "a", "z"]);
}

#[test]
fn only_the_removal_of_its_last_gate_frees_a_gated_pod() {
    let (mut queue, now) = queue_of(&[]);
    for gates in [json!([{"name": "a"}, {"name": "b"}]), json!([{"name": "b"}])] {
        queue.put(info(pod("p").spec("schedulingGates", gates)));
        queue.wake_all(PluginSet::ALL, &helps);
        assert!(queue.pop(now + Duration::from_secs(3600)).is_none() && queue.next_timer().is_none());
    }
    queue.put(info(pod("p")));
    assert_eq!(drain(&mut queue, now), ["p"]);
}

#[test]
fn rejections_and_errors_back_off_by_counts_of_their_own() {
    let (mut queue, mut now) = queue_of(&[("p", 0)]);
    let failures = [(ERROR, 1), (ERROR, 2), (A, 1), (ERROR, 1), (A, 2), (A, 4), (A, 8), (A, 10), (A, 10), (ERROR, 1)];
    for (step, (rejected_by, seconds)) in failures.into_iter().enumerate() {
        queue.pop(now).unwrap();
        now += Duration::from_millis(999);
        queue.fail(&key("p"), rejected_by, now);
        queue.wake_all(A, &helps);
        now += Duration::from_millis(seconds * 1000 + 1);
        assert_eq!(queue.next_timer(), Some(now), "step {step}");
    }
}

#[test]
fn an_idle_queue_cuts_short_the_backoff_of_a_rejection_but_not_of_an_error() {
    let (mut queue, now) = queue_of(&[("rejected", 9), ("failed", 9)]);
    drain(&mut queue, now);
    queue.fail(&key("rejected"), A, now);
    queue.fail(&key("failed"), ERROR, now);
    queue.wake_all(PluginSet::ALL, &helps);
    queue.put(info(pod("fresh")));
    assert_eq!(drain(&mut queue, now), ["fresh", "rejected"]);
    assert_eq!(drain(&mut queue, now + Duration::from_secs(2)), ["failed"]);
}

#[test]
fn an_event_counts_only_if_a_plugin_that_rejected_the_pod_thinks_it_helps() {
    for during_attempt in [false, true] {
        for (listeners, hopeful, expected) in
            [(A, A, Lane::Backoff), (B, B, Lane::Unschedulable), (A | B, B, Lane::Unschedulable)]
        {
            let (mut queue, now) = queue_of(&[("p", 0)]);
            let event = |queue: &mut Queue| queue.wake_all(listeners, &|_, asked| asked & hopeful);
            queue.pop(now);
            if during_attempt {
                event(&mut queue);
            }
            queue.fail(&key("p"), A, now);
            if !during_attempt {
                event(&mut queue);
            }
            assert_eq!(lane(&queue, "p"), expected, "{listeners:?} {hopeful:?} {during_attempt}");
        }
    }
}

#[test]
fn an_event_during_one_attempt_is_forgotten_by_the_next() {
    let (mut queue, now) = queue_of(&[("p", 0)]);
    queue.pop(now);
    queue.wake(&key("p"), A, &helps);
    queue.fail(&key("p"), A, now);
    assert_eq!(drain(&mut queue, now), ["p"]);
    queue.fail(&key("p"), A, now);
    assert_eq!(lane(&queue, "p"), Lane::Unschedulable);
}

#[test]
fn a_parked_pod_is_flushed_after_five_minutes_and_no_timer_runs_without_one() {
    let (mut queue, start) = queue_of(&[("p", 0)]);
    let at = |seconds| start + Duration::from_secs(seconds);
    queue.pop(start);
    queue.fail(&key("p"), A, at(40));
    queue.put(info(pod("p").label("edited", "yes")));
    assert_eq!(queue.next_timer(), Some(at(360)));
    assert!(queue.pop(at(359)).is_none());
    assert_eq!(drain(&mut queue, at(360)), ["p"]);
    assert_eq!(queue.next_timer(), None);
}

#[test]
fn the_check_notices_a_lost_pod_and_a_leftover_one() {
    let (queue, _) = queue_of(&[("p", 0)]);
    assert!(queue.check([key("p"), key("lost")].into_iter()).unwrap_err().contains("default/lost"));
    assert!(queue.check([].into_iter()).unwrap_err().contains("default/p"));
}

#[test]
fn whatever_happens_each_pod_is_in_one_lane_and_gets_another_turn() {
    for seed in 0..100 {
        let random = Random::seeded(seed);
        let (mut queue, mut now) = queue_of(&[]);
        let (mut live, mut in_flight) = (BTreeSet::new(), BTreeSet::new());
        for _ in 0..200 {
            let name = format!("p{}", random.below(6));
            let plugins = [ERROR, A, B, A | B][random.below(4)];
            match random.below(8) {
                0 | 1 => {
                    let gated = live.insert(key(&name)) && random.below(3) == 0;
                    let gates = if gated { json!([{"name": "gate"}]) } else { json!([]) };
                    queue.put(info(pod(&name).spec("priority", random.below(3)).spec("schedulingGates", gates)));
                }
                2 => {
                    queue.remove(&key(&name));
                    live.remove(&key(&name));
                    in_flight.remove(&key(&name));
                }
                3 => assert!(queue.pop(now).is_none_or(|pod| in_flight.insert(pod.key.clone())), "seed {seed}"),
                4 => in_flight.pop_first().iter().for_each(|key| queue.fail(key, plugins, now)),
                5 => queue.wake_all(plugins, &helps),
                6 => queue.wake(&key(&name), plugins, &helps),
                _ => now += Duration::from_millis(random.below(3000) as u64),
            }
            assert_eq!(queue.check(live.iter().cloned()), Ok(()), "seed {seed}");
        }
        in_flight.iter().for_each(|key| queue.fail(key, A, now));
        live.iter().for_each(|key| queue.put(info(pod(&key.name))));
        let turns = drain(&mut queue, now + Duration::from_secs(330));
        assert_eq!(turns.iter().map(|name| key(name)).collect::<BTreeSet<_>>(), live, "seed {seed}");
    }
}
