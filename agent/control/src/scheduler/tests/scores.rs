use std::collections::BTreeSet;

use super::*;
use crate::scheduler::plugins;

/// How far each node's score lies above the lowest.
fn leads(pod: Builder<Pod>, world: &World) -> Vec<i64> {
    let scores = plugins::score(&info(pod), &world.nodes().collect::<Vec<_>>(), world);
    scores.iter().map(|score| score - scores.iter().min().unwrap()).collect()
}

/// A pod that weighs nothing in the resource scores.
fn light(name: &str, label: &str) -> Builder<Pod> {
    app(name, label).requests("cpu", "0").requests("memory", "0")
}

#[test]
fn each_plugin_scores_up_to_100_times_its_weight() {
    let p = || light("p", "web");
    let [a1, a2, b1] = zones();
    let soft = "PreferNoSchedule";
    let tainted = [a1.clone().taint("t", soft).taint("u", soft), a2.clone().taint("u", soft), b1.clone()];
    let images = json!([{"names": ["app:1"], "sizeBytes": 3001i64 << 20}]);
    let stocked = [a1.status("images", images), a2, b1];
    let zone = |weight, zone| json!({"weight": weight, "preference": {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}});
    let likes_zones = p().spec("affinity", json!({"nodeAffinity": {PREFERRED: [zone(10, "a"), zone(40, "b")]}}));
    let prefers = |kind: &str, app| json!({kind: {PREFERRED: [{"weight": 7, "podAffinityTerm": term(app, "zone")}]}});
    let db = || light("db", "db").on("a1");
    let spreads = p().spec("topologySpreadConstraints", spread(json!({"whenUnsatisfiable": "ScheduleAnyway"})));
    let owners = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "u", "controller": true}]);
    let replica = |name| light(name, "web").metadata("ownerReferences", owners.clone());
    for (case, nodes, resident, pod, expected) in [
        ("soft taints", tainted.clone(), db(), p(), [0, 150, 300]),
        ("a tolerated soft taint", tainted, db(), p().tolerating("u"), [0, 300, 300]),
        ("node affinity", zones(), db(), likes_zones, [0, 0, 150]),
        ("pod affinity", zones(), db(), p().spec("affinity", prefers("podAffinity", "db")), [200, 200, 0]),
        ("pod anti-affinity", zones(), db(), p().spec("affinity", prefers("podAntiAffinity", "db")), [0, 0, 200]),
        ("a resident's dislike", zones(), db().spec("affinity", prefers("podAntiAffinity", "web")), p(), [0, 0, 200]),
        ("a resident's need", zones(), db().spec("affinity", near("web", HOST)), p(), [200, 0, 0]),
        ("soft spreading", zones(), light("w", "web").on("a1"), spreads, [0, 0, 200]),
        ("replicas spread by default", zones(), replica("r").on("a1"), replica("p"), [0, 100, 100]),
        ("images", stocked, db(), p(), [100, 0, 0]),
        ("unset requests count", zones(), pod("r").on("a1"), p(), [0, 3, 3]),
        // Free shares of 37 and 75, and a balance of 62 and 100.
        (
            "free and balanced",
            zones(),
            db().requests("cpu", "3"),
            p().requests("cpu", "1").requests("memory", "2Gi"),
            [0, 76, 76],
        ),
    ] {
        assert_eq!(leads(pod, &world(nodes, [resident])), expected, "{case}");
    }
}

#[test]
fn ties_are_broken_at_random_and_a_nominated_node_beats_a_better_one() {
    let mut world = world(zones(), [pod("r").requests("cpu", "3").on("b1")]);
    let chosen = |world: &World| -> BTreeSet<_> {
        let decisions = (0..20).map(|seed| plan::decide(&info(pod("p")), world, &mut 0, &Random::seeded(seed)));
        decisions.filter_map(|decision| if let Decision::Place(node) = decision { Some(node) } else { None }).collect()
    };
    assert_eq!(Vec::from_iter(chosen(&world)), ["a1", "a2"]);
    world.nominate(info(pod("p")), "b1");
    assert_eq!(Vec::from_iter(chosen(&world)), ["b1"]);
}

#[test]
fn a_large_cluster_is_searched_in_turns() {
    assert_eq!([99, 150, 1000, 6000].map(plan::enough_nodes), [100, 100, 420, 300]);
    let world = world((0..150).map(|n| node(&format!("n{n}"))), []);
    let mut cursor = 0;
    for expected in [100, 50, 0] {
        plan::decide(&info(pod("p")), &world, &mut cursor, &Random::seeded(1));
        assert_eq!(cursor, expected);
    }
}
