//! The arithmetic of rollouts, and the annotations of revisions.

use coracle_client::Object;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::deployment::{
    revision::{self, HISTORY, REVISION},
    sizes::{self, Goal, Group},
};

fn goal(replicas: usize, surge: impl Into<Value>, unavailable: impl Into<Value>) -> Goal {
    let strategy = json!({"rollingUpdate": {"maxSurge": surge.into(), "maxUnavailable": unavailable.into()}});
    let spec = json!({"replicas": replicas, "strategy": strategy, "selector": {}, "template": {}});
    Goal::of(&serde_json::from_value(spec).unwrap())
}

/// From sizes and available pods.
fn groups(pairs: &[(usize, usize)]) -> Vec<Group> {
    pairs.iter().map(|&(size, available)| Group { size, active: size, available, ..Group::default() }).collect()
}

fn sizes_of(groups: &[Group]) -> Vec<usize> {
    groups.iter().map(|group| group.size).collect()
}

fn rolled(goal: Goal, mut groups: Vec<Group>) -> Vec<usize> {
    let (new, old) = groups.split_last_mut().unwrap();
    sizes::roll(goal, old, new);
    sizes_of(&groups)
}

#[test]
fn surge_rounds_up_and_unavailability_down_but_never_both_to_nothing() {
    for (goal, expected) in [
        (goal(10, "25%", "25%"), (3, 2)),
        (goal(1, "25%", "25%"), (1, 0)),
        (goal(3, 0, "10%"), (0, 1)),
        (goal(2, 0, 5), (0, 2)),
        (goal(0, "25%", "25%"), (0, 0)),
        (goal(3, "99999999999999999999%", 0), ((usize::MAX.div_ceil(100)).min(i32::MAX as usize), 0)),
    ] {
        assert_eq!((goal.surge, goal.unavailable), expected, "{} replicas", goal.replicas);
    }
}

#[test]
fn a_rolling_step_uses_its_bounds() {
    for (case, goal, before, after) in [
        ("surges first", goal(3, 1, 0), vec![(3, 3), (0, 0)], vec![3, 1]),
        ("waits for the new pod", goal(3, 1, 0), vec![(3, 3), (1, 0)], vec![3, 1]),
        ("then gives up an old one", goal(3, 1, 0), vec![(3, 3), (1, 1)], vec![2, 1]),
        ("without surge makes room first", goal(3, 0, 2), vec![(3, 3), (0, 0)], vec![1, 0]),
        ("unhealthy before older", goal(4, 0, 1), vec![(3, 3), (1, 0), (0, 0)], vec![3, 0, 0]),
        ("older before newer", goal(4, 0, 1), vec![(2, 2), (2, 2), (0, 0)], vec![1, 2, 0]),
        ("keeps places for pods that may recover", goal(4, 0, 1), vec![(4, 0), (0, 0)], vec![3, 0]),
        ("spends no pod twice on a lagging status", goal(3, 1, 0), vec![(2, 3), (2, 1)], vec![2, 2]),
        ("trims an overgrown new set", goal(3, 1, 0), vec![(5, 5)], vec![3]),
    ] {
        assert_eq!(rolled(goal, groups(&before)), after, "{case}");
    }
    let undeleted = Group { size: 2, active: 3, available: 2, ..Group::default() };
    assert_eq!(rolled(goal(3, 1, 0), vec![undeleted, groups(&[(1, 1)])[0]]), [2, 1]);
}

#[test]
fn scaling_in_mid_rollout_keeps_the_proportions() {
    for (case, goal, within, before, after) in [
        ("up", goal(15, 3, 2), 13, vec![8, 5], vec![11, 7]),
        ("down", goal(5, 3, 2), 13, vec![8, 5], vec![5, 3]),
        ("the newer of equals grows", goal(3, 0, 1), 2, vec![1, 1], vec![1, 2]),
        ("the older of equals shrinks", goal(3, 0, 1), 4, vec![2, 2], vec![1, 2]),
        ("the surge follows the replicas", goal(9, "25%", "25%"), 5, vec![3, 2], vec![7, 5]),
        ("a surge above the replicas is used up", goal(2, 6, 0), 8, vec![2, 2], vec![2, 6]),
        ("halves round up while there is room", goal(3, "50%", 1), 8, vec![4, 4], vec![2, 3]),
        ("to nothing", goal(0, 3, 2), 13, vec![8, 5], vec![0, 0]),
        ("only one in use", goal(7, 3, 2), 5, vec![2, 0], vec![7, 0]),
        ("none in use", goal(7, 3, 2), 0, vec![0, 0], vec![0, 7]),
    ] {
        let mut groups: Vec<_> =
            before.iter().map(|&size| Group { size, sized_within: within, ..Group::default() }).collect();
        sizes::scale(goal, &mut groups, true);
        assert_eq!(sizes_of(&groups), after, "{case}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_rolling_step_takes_a_rollout_out_of_its_bounds(
        (replicas, surge, unavailable) in (0..9usize, 0..4, 0..4),
        before in prop::collection::vec((0..6usize, 0..6usize), 1..4),
    ) {
        let goal = goal(replicas, surge, unavailable);
        let (sizes, after) = (sizes_of(&groups(&before)), rolled(goal, groups(&before)));
        let serving = |sizes: &[usize]| sizes.iter().zip(&before).map(|(&size, it)| size.min(it.1)).sum::<usize>();
        prop_assert!(after.iter().sum::<usize>() <= goal.most().max(sizes.iter().sum()));
        prop_assert!(serving(&after) >= goal.fewest_available().min(serving(&sizes)));
    }
}

#[test]
fn a_reused_revision_takes_the_deployments_annotations_and_keeps_a_bounded_history() {
    let annotations = json!({"kubernetes.io/change-cause": "fix", "coracle/unknown": "x", REVISION: "1",
        "kubectl.kubernetes.io/last-applied-configuration": "{}"});
    let deployment: Deployment = serde_json::from_value(json!({"metadata": {"annotations": annotations}})).unwrap();
    let annotations = json!({REVISION: "700", HISTORY: vec!["123"; 500].join(",")});
    let set: ReplicaSet = serde_json::from_value(json!({"metadata": {"annotations": annotations}})).unwrap();
    let all = revision::current_annotations(&deployment, &set, 702);
    assert_eq!(all.keys().collect::<Vec<_>>(), [REVISION, HISTORY, "kubernetes.io/change-cause"]);
    assert_eq!((&*all[REVISION], all[HISTORY].len()), ("702", set.annotation(HISTORY).unwrap().len()));
    assert!(all[HISTORY].ends_with("123,700"));
}
