use super::*;
use crate::scheduler::preempt::Preemption;

fn using(name: &str, node: &str, cpu: &str, priority: i32) -> Builder<Pod> {
    app(name, name).requests("cpu", cpu).spec("priority", priority).on(node)
}

fn started(pod: Builder<Pod>, year: u32) -> Builder<Pod> {
    pod.status("startTime", format!("{year}-01-01T00:00:00Z"))
}

fn urgent() -> Builder<Pod> {
    pod("urgent").requests("cpu", "2").spec("priority", 10)
}

/// The node and its victims, or what stands in the way.
fn outcome(pod: Builder<Pod>, world: &World) -> String {
    match decide(pod, world) {
        Decision::Reject { preemption: Preemption::Evict { node, victims }, .. } => {
            format!("{node}: {}", victims.iter().map(|victim| victim.name()).collect::<Vec<_>>().join(" "))
        }
        Decision::Reject { preemption, .. } => preemption.obstacle().unwrap().to_owned(),
        Decision::Place(node) => panic!("placed on {node}"),
    }
}

#[test]
fn the_least_harmful_victims_are_chosen() {
    let m = |name, cpu, priority| using(name, "m", cpu, priority);
    let n = |name, cpu, priority| using(name, "n", cpu, priority);
    for (case, residents, expected) in [
        ("no more than needed", vec![m("a", "1", 1), m("b", "2", 2), m("c", "1", 3), n("d", "4", 10)], "m: b"),
        (
            "the younger goes",
            vec![started(m("a", "2", 1), 2020), started(m("b", "2", 1), 2021), n("c", "4", 10)],
            "m: b",
        ),
        ("lowest top priority", vec![m("a", "4", 3), n("b", "1", 2), n("c", "1", 2), n("d", "2", 10)], "n: b c"),
        ("fewer, even if negative", vec![m("a", "4", -2), n("b", "1", -2), n("c", "1", -9), n("d", "2", 10)], "m: a"),
        (
            "lowest sum",
            vec![m("a", "1", 2), m("b", "1", 2), m("c", "2", 10), n("d", "1", 2), n("e", "1", 1), n("f", "2", 10)],
            "n: d e",
        ),
        ("latest start", vec![started(m("a", "4", 1), 2020), started(n("b", "4", 1), 2021)], "n: b"),
        ("a budget spares a pod", vec![m("guarded", "2", 1), m("b", "2", 5), n("c", "4", 10)], "m: b"),
        ("a budget spares a node", vec![m("guarded", "4", 1), n("b", "4", 5)], "n: b"),
        ("a budget is no bar", vec![m("guarded", "4", 1), n("b", "4", 10)], "m: guarded"),
        ("within its budget", vec![m("ample", "4", 1), n("b", "4", 5)], "m: ample"),
        (
            "equals stay",
            vec![m("a", "3", 10), m("b", "1", 1), n("c", "4", 10)],
            "0/2 nodes are available: 1 Insufficient cpu, 1 No preemption victims found for incoming pod.",
        ),
    ] {
        let mut world = world([node("m"), node("n")], residents);
        for (app, allowed) in [("guarded", 0), ("ample", 1)] {
            let status =
                json!({"disruptionsAllowed": allowed, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1});
            let spec = json!({"selector": {"matchLabels": {"app": app}}});
            let budget = json!({"metadata": {"namespace": "default"}, "spec": spec, "status": status});
            world.budgets.insert(pod(app).build().key(), serde_json::from_value(budget).unwrap());
        }
        assert_eq!(outcome(urgent(), &world), expected, "{case}");
    }
}

#[test]
fn ports_and_anti_affinity_are_freed_too() {
    let world = world([node("n")], [listening("port", 80).on("n"), app("db", "db").on("n"), pod("other").on("n")]);
    assert_eq!(outcome(listening("p", 80).spec("priority", 1), &world), "n: port");
    assert_eq!(outcome(urgent().spec("affinity", apart("db", HOST)), &world), "n: db");
}

#[test]
fn a_nominee_waits_for_its_victims_unless_the_node_is_lost_to_it() {
    let marked = json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);
    let victim =
        using("a", "m", "4", 1).status("conditions", marked).metadata("deletionTimestamp", "2030-01-01T00:00:00Z");
    for (cordoned, expected) in
        [(false, "not eligible due to a terminating pod on the nominated node."), (true, "n: b")]
    {
        let nodes = [node("m").spec("unschedulable", cordoned), node("n")];
        let mut world = world(nodes, [victim.clone(), using("b", "n", "4", 1)]);
        world.nominate(info(urgent()), "m");
        assert_eq!(outcome(urgent(), &world), expected);
    }
}

#[test]
fn a_nominee_also_waits_for_victims_that_someone_else_deleted() {
    let victim = using("a", "m", "4", 1).metadata("deletionTimestamp", "2030-01-01T00:00:00Z");
    let mut world = world([node("m")], [victim]);
    assert_eq!(outcome(urgent(), &world), "m: a");
    world.nominate(info(urgent()), "m");
    assert_eq!(outcome(urgent(), &world), "not eligible due to a terminating pod on the nominated node.");
}

#[test]
fn a_nomination_stays_put_among_equal_nodes() {
    let mut world = world([node("m"), node("n")], [using("a", "m", "4", 1), using("b", "n", "4", 1)]);
    for (nominated, expected) in [("m", "m: a"), ("n", "n: b")] {
        world.nominate(info(urgent()), nominated);
        assert_eq!(outcome(urgent(), &world), expected);
    }
}
