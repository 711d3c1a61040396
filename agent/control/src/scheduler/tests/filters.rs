use super::*;
use crate::scheduler::plugins::Filters;

/// The names of the nodes that pass.
fn passing(pod: Builder<Pod>, world: &World) -> String {
    let pod = info(pod);
    let mut filters = Filters::new(&pod, world);
    let passed = world.nodes().filter(|node| filters.check(node, &node.load.usage).is_ok());
    passed.map(|node| node.name()).collect::<Vec<_>>().join(" ")
}

fn message(pod: Builder<Pod>, world: &World) -> String {
    match decide(pod, world) {
        Decision::Reject { message, .. } => message,
        Decision::Place(node) => panic!("placed on {node}"),
    }
}

fn pinned(names: &[&str]) -> Builder<Pod> {
    let fields = names.iter().map(|name| json!({"key": "metadata.name", "operator": "In", "values": [name]}));
    let terms = json!([{"matchFields": fields.collect::<Vec<_>>()}]);
    pod("p").spec("affinity", json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}))
}

#[test]
fn a_node_gives_the_reasons_of_the_first_filter_that_rejects() {
    let (n, p) = (|| node("n"), || app("p", "web"));
    let resident = || listening("r", 80).label("app", "db").requests("cpu", "3").on("n");
    let greedy = || p().requests("cpu", "1001m").requests("example.com/gpu", "1");
    for (node, resident, pod, reasons) in [
        (n().spec("unschedulable", true).taint("t", "NoSchedule"), resident(), p(), "1 node(s) were unschedulable"),
        (n().taint("t", "NoExecute"), resident(), greedy(), "1 node(s) had untolerated taint(s)"),
        (
            n(),
            resident(),
            greedy().spec("nodeSelector", json!({"a": "b"})),
            "1 node(s) didn't match Pod's node affinity/selector",
        ),
        (n().taint("t", "NoSchedule"), resident(), pinned(&["m"]), "1 node(s) didn't satisfy plugin(s) [NodeAffinity]"),
        (n(), resident(), pinned(&["n", "m"]), "pod affinity terms conflict"),
        (n(), resident(), listening("p", 80), "1 node(s) didn't have free ports for the requested pod ports"),
        (
            n().offers("pods", "1"),
            resident(),
            greedy(),
            "1 Insufficient cpu, 1 Insufficient example.com/gpu, 1 Too many pods",
        ),
        (
            n(),
            resident(),
            p().spec("topologySpreadConstraints", spread(json!({}))),
            "1 node(s) didn't match pod topology spread constraints (missing required label)",
        ),
        (n(), resident(), p().spec("affinity", near("cache", HOST)), "1 node(s) didn't match pod affinity rules"),
        (n(), resident(), p().spec("affinity", apart("db", HOST)), "1 node(s) didn't match pod anti-affinity rules"),
        (
            n(),
            resident().spec("affinity", apart("web", HOST)),
            p(),
            "1 node(s) didn't satisfy existing pods anti-affinity rules",
        ),
    ] {
        let message = message(pod, &world([node], [resident]));
        assert_eq!(message.split(". no new").next().unwrap(), format!("0/1 nodes are available: {reasons}"));
    }
}

#[test]
fn the_message_counts_nodes_sorts_as_text_and_says_why_preemption_is_no_help() {
    let nodes = (0..12).map(|n| node(&format!("n{n}")).spec("unschedulable", n >= 2));
    let full = world(nodes, ["n0", "n1"].map(|name| pod(name).requests("cpu", "4").on(name)));
    let head =
        "0/12 nodes are available: 10 node(s) were unschedulable, 2 Insufficient cpu. no new claims to deallocate";
    for (pod, tail) in [
        (
            pod("p").requests("cpu", "1"),
            "0/12 nodes are available: 10 Preemption is not helpful for scheduling, \
             2 No preemption victims found for incoming pod.",
        ),
        (pod("p").requests("cpu", "5"), "0/12 nodes are available: 12 Preemption is not helpful for scheduling."),
        (
            pod("p").requests("cpu", "1").spec("preemptionPolicy", "Never"),
            "not eligible due to preemptionPolicy=Never.",
        ),
    ] {
        assert_eq!(message(pod, &full), format!("{head}, preemption: {tail}"));
    }
    assert_eq!(message(pod("p"), &World::default()), "no nodes available to schedule pods");
}

#[test]
fn tolerations_and_exact_fits_pass() {
    let nodes = [node("cordoned").spec("unschedulable", true), node("hard").taint("t", "NoSchedule")];
    let soft = node("soft").taint("t", "PreferNoSchedule");
    let world = world(nodes.into_iter().chain([soft]), [listening("r", 80).requests("memory", "9Gi").on("soft")]);
    for (case, pod, nodes) in [
        ("an overdrawn resource that it does not ask for", listening("p", 81).requests("cpu", "4"), "soft"),
        ("the taint", pod("p").tolerating("t"), "hard soft"),
        ("the cordon", pod("p").tolerating("node.kubernetes.io/unschedulable"), "cordoned soft"),
        ("pinned", pinned(&["hard"]).tolerating("t"), "hard"),
    ] {
        assert_eq!(passing(pod, &world), nodes, "{case}");
    }
}

#[test]
fn pod_affinity_goes_by_domain_and_namespace() {
    let residents = [app("db", "db").on("a1"), app("far", "cache").metadata("namespace", "other").on("b1")];
    let world = world(zones(), residents);
    let near_cache = |field: &str, value: Value| {
        let mut affinity = near("cache", "zone");
        affinity["podAffinity"][REQUIRED][0][field] = value;
        affinity
    };
    for (case, own_app, affinity, nodes) in [
        ("same zone", "web", near("db", "zone"), "a1 a2"),
        ("same host", "db", near("db", HOST), "a1"),
        ("other zone", "web", apart("db", "zone"), "b1"),
        ("the first of its group", "web", near("web", "zone"), "a1 a2 b1"),
        ("even the first needs the label", "web", near("web", "rack"), ""),
        ("no domain, no conflict", "web", apart("db", "rack"), "a1 a2 b1"),
        ("own namespace by default", "web", near("cache", "zone"), ""),
        ("named namespace", "web", near_cache("namespaces", json!(["other"])), "b1"),
        ("every namespace", "web", near_cache("namespaceSelector", json!({})), "b1"),
        ("no such namespace", "web", near_cache("namespaceSelector", json!({"matchLabels": {"a": "b"}})), ""),
    ] {
        assert_eq!(passing(app("p", own_app).spec("affinity", affinity), &world), nodes, "{case}");
    }
}

#[test]
fn spreading_counts_live_peers_in_eligible_domains() {
    let leaving = app("leaving", "web").metadata("deletionTimestamp", "2030-01-01T00:00:00Z").on("b1");
    let peers =
        [("w1", "a1"), ("w2", "a2"), ("w3", "b1")].map(|(name, node)| app(name, "web").label("v", "1").on(node));
    let tainted = node("c1").label("zone", "c").taint("t", "NoSchedule");
    let world = world(zones().into_iter().chain([tainted]), peers.into_iter().chain([leaving]));
    let web = || app("p", "web").label("v", "2");
    let in_a = || web().spec("nodeSelector", json!({"zone": "a"}));
    for (case, pod, changes, nodes) in [
        ("the tainted zone is the emptiest", web(), json!({}), ""),
        ("unless taints are honoured", web(), json!({"nodeTaintsPolicy": "Honor"}), "b1"),
        ("too few domains", web(), json!({"nodeTaintsPolicy": "Honor", "minDomains": 3}), ""),
        ("more skew", web(), json!({"maxSkew": 2}), "b1"),
        ("not a peer itself", app("p", "db"), json!({}), "b1"),
        ("only its own version", web(), json!({"matchLabelKeys": ["v"]}), "a1 a2 b1"),
        ("only selected nodes", in_a(), json!({}), "a1 a2"),
        ("selection ignored", in_a(), json!({"nodeAffinityPolicy": "Ignore"}), ""),
        ("soft", web(), json!({"whenUnsatisfiable": "ScheduleAnyway"}), "a1 a2 b1"),
    ] {
        assert_eq!(passing(pod.spec("topologySpreadConstraints", spread(changes)), &world), nodes, "{case}");
    }
}

#[test]
fn a_nomination_holds_room_against_all_but_more_important_pods_and_attracts_none() {
    let big = |name, priority| app(name, "db").requests("cpu", "3").spec("priority", priority);
    let mut world = world([node("n")], []);
    world.nominate(info(big("nominee", 5)), "n");
    for (pod, nodes) in [
        (big("equal", 5), ""),
        (big("higher", 6), "n"),
        (big("nominee", 5), "n"),
        (pod("averse").spec("affinity", apart("db", HOST)), ""),
        (pod("fond").spec("affinity", near("db", HOST)), ""),
    ] {
        assert_eq!(passing(pod.clone(), &world), nodes, "{}", pod.build().name());
    }
}

#[test]
fn pods_keep_their_room_while_their_node_is_gone() {
    let mut world = world([node("n")], [pod("r").requests("cpu", "4").on("n")]);
    world.remove_node("n");
    assert_eq!(passing(pod("p"), &world), "");
    world.put_node(Arc::new(node("n").build()));
    assert_eq!(passing(pod("p").requests("cpu", "1"), &world), "");
    world.displace(&pod("r").build().key());
    assert_eq!(passing(pod("p").requests("cpu", "4"), &world), "n");
}
