use std::time::Duration;

use bytes::Bytes;
use coracle_model::servers::Card;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{own::Reach, *};
use crate::{
    Settings, driver,
    testing::{Cluster, node, pod},
};

fn typed<K: DeserializeOwned>(value: Value) -> K {
    serde_json::from_value(value).unwrap()
}

fn service(name: &str, changes: Value) -> Service {
    let mut spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    spec.as_object_mut().unwrap().extend(typed::<serde_json::Map<_, _>>(changes));
    typed(json!({"metadata": {"name": name, "namespace": "default", "uid": "uid"}, "spec": spec}))
}

fn running(address: &str, is_ready: bool) -> Value {
    let conditions = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
    json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": conditions})
}

fn reachable(address: &str) -> Value {
    json!({"addresses": [{"type": "InternalIP", "address": address}]})
}

fn cards(servers: &[(&str, &str)]) -> BTreeMap<String, Bytes> {
    let card = |listen: &str| Card {
        listen: listen.parse().unwrap(),
        pod_network: String::new(),
        service_network: String::new(),
    };
    servers.iter().map(|(node, listen)| ((*node).to_owned(), card(listen).encode().into())).collect()
}

/// With the nodes `n1`, which is the server, and `n2`.
async fn start(listening: &str) -> Cluster {
    let api_port = listening.parse::<std::net::SocketAddr>().unwrap().port();
    start_with(Settings { api_port, servers: watch::channel(cards(&[("n1", listening)])).1, ..Settings::default() })
        .await
}

async fn start_with(settings: Settings) -> Cluster {
    let mut cluster = Cluster::start().await;
    for (name, address) in [("n1", "192.0.2.1"), ("n2", "192.0.2.2")] {
        cluster.create(node(name).label("topology.kubernetes.io/zone", name).build()).await;
        cluster.patch_status::<Node>(name, reachable(address)).await;
    }
    for controller in controllers(&settings) {
        cluster.spawn(driver::drive(controller, cluster.context.clone()));
    }
    cluster.settle().await;
    cluster
}

async fn run(cluster: &Cluster, pod: Pod, address: &str) {
    let mut pod = pod;
    pod.metadata.labels = Some([("app".into(), "web".into())].into());
    let name = cluster.create(pod).await.name().to_owned();
    cluster.patch_status::<Pod>(&name, running(address, true)).await;
}

async fn slices(cluster: &Cluster, service: &str) -> Vec<EndpointSlice> {
    cluster.run_for(Duration::from_secs(1)).await;
    let all = cluster.list::<EndpointSlice>().await.into_iter();
    all.filter(|slice| slice.label(SERVICE_NAME_LABEL) == Some(service)).collect()
}

/// Each endpoint as its address, its ports and the conditions that hold.
async fn listed(cluster: &Cluster, service: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for slice in slices(cluster, service).await {
        let ports: Vec<_> = slice.ports.iter().flatten().filter_map(|it| it.port).collect();
        for endpoint in &slice.endpoints {
            let conditions = json!(endpoint.conditions);
            let held = ["ready", "serving", "terminating"].into_iter().filter(|name| conditions[name] == true);
            lines.push(held.fold(format!("{} {ports:?}", endpoint.addresses[0]), |line, name| line + " " + name));
        }
    }
    lines.sort();
    lines
}

/// Each subset as its ready addresses, its others and its ports.
async fn subsets(cluster: &Cluster, service: &str) -> Value {
    let stored = json!(cluster.get::<Endpoints>(service).await.subsets);
    let column = |list: &Value, key: &str| list.as_array().into_iter().flatten().map(|it| it[key].clone()).collect();
    let row = |it: &Value| -> [Value; 3] {
        [column(&it["addresses"], "ip"), column(&it["notReadyAddresses"], "ip"), column(&it["ports"], "port")]
    };
    json!(stored.as_array().into_iter().flatten().map(row).collect::<Vec<_>>())
}

async fn assert_silent(cluster: &Cluster) {
    cluster.faults.forget_calls();
    for service in cluster.list::<Service>().await {
        cluster.patch::<Service>(&service.key().to_string(), json!({"metadata": {"annotations": {"a": "b"}}})).await;
    }
    cluster.run_for(Duration::from_secs(3600)).await;
    assert_eq!(cluster.faults.writes().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_lists_follow_a_pod_through_its_life_and_go_with_the_service() {
    let cluster = start("0.0.0.0:6443").await;
    cluster.create(service("web", json!({"clusterIP": "None"}))).await;
    cluster.create(service("all", json!({"publishNotReadyAddresses": true}))).await;
    let [placeholder] = &slices(&cluster, "web").await[..] else { panic!() };
    assert!(placeholder.endpoints.is_empty() && placeholder.label(members::HEADLESS_LABEL).is_some());

    run(&cluster, pod("a").on("n1").spec("hostname", "a").spec("subdomain", "web").build(), "10.42.0.2").await;
    run(&cluster, pod("b").on("n2").build(), "10.42.1.2").await;
    run(&cluster, pod("looped").on("n1").build(), "127.0.0.1").await;
    cluster.create(pod("pending").label("app", "web").build()).await;
    cluster.patch_status::<Pod>("b", running("10.42.1.2", false)).await;
    assert_eq!(listed(&cluster, "web").await, ["10.42.0.2 [80] ready serving", "10.42.1.2 [80]"]);
    assert_eq!(subsets(&cluster, "web").await, json!([[["10.42.0.2"], ["10.42.1.2"], [80]]]));
    let [slice] = &slices(&cluster, "web").await[..] else { panic!() };
    assert_eq!(slice.uid(), placeholder.uid());
    let first = json!(slice.endpoints[0]);
    assert_eq!(
        [&first["hostname"], &first["nodeName"], &first["zone"], &first["targetRef"]["name"]],
        ["a", "n1", "n1", "a"]
    );
    assert_eq!(slices(&cluster, "all").await[0].endpoints[0].hostname, None);
    assert_silent(&cluster).await;

    cluster.delete::<Pod>("a").await;
    assert_eq!(listed(&cluster, "web").await, ["10.42.0.2 [80] serving terminating", "10.42.1.2 [80]"]);
    assert_eq!(listed(&cluster, "all").await, ["10.42.0.2 [80] ready serving terminating", "10.42.1.2 [80] ready"]);
    assert_eq!(subsets(&cluster, "web").await, json!([[[], ["10.42.1.2"], [80]]]));
    assert_eq!(subsets(&cluster, "all").await, json!([[["10.42.0.2", "10.42.1.2"], [], [80]]]));

    cluster.patch_status::<Pod>("a", json!({"phase": "Succeeded"})).await;
    assert_eq!(listed(&cluster, "web").await, ["10.42.1.2 [80]"]);
    cluster.delete::<Node>("n2").await;
    assert_eq!(listed(&cluster, "web").await, [""; 0]);
    cluster.delete::<Service>("web").await;
    cluster.settle().await;
    assert!(cluster.find::<Endpoints>("web").await.is_none());

    let successor = cluster.create(service("web", json!({}))).await;
    let [slice] = &slices(&cluster, "web").await[..] else { panic!() };
    assert_eq!(slice.owners(), [coracle_client::Typed::as_controller(&successor)]);
}

#[tokio::test(start_paused = true)]
async fn named_ports_are_resolved_for_each_pod_and_its_sidecars() {
    let cluster = start("0.0.0.0:6443").await;
    let ports = json!([{"name": "a", "port": 80, "targetPort": "web"}, {"name": "b", "port": 81}]);
    cluster.create(service("web", json!({"ports": ports}))).await;
    let offer = |port, protocol| json!([{"name": "web", "containerPort": port, "protocol": protocol}]);
    let init =
        |policy: Option<&str>| json!([{"name": "i", "image": "i", "restartPolicy": policy, "ports": offer(9, "TCP")}]);
    run(&cluster, pod("usual").on("n1").container("ports", offer(8, "TCP")).build(), "10.42.0.2").await;
    run(&cluster, pod("sidecar").on("n1").spec("initContainers", init(Some("Always"))).build(), "10.42.0.3").await;
    let lacking = pod("lacking").on("n1").container("ports", offer(8, "UDP")).spec("initContainers", init(None));
    run(&cluster, lacking.build(), "10.42.0.4").await;
    let expected = ["10.42.0.2 [8, 81]", "10.42.0.3 [9, 81]", "10.42.0.4 [81]"].map(|it| format!("{it} ready serving"));
    assert_eq!(listed(&cluster, "web").await, expected);
    let all = ["10.42.0.2", "10.42.0.3", "10.42.0.4"];
    assert_eq!(subsets(&cluster, "web").await, json!([[[all[0]], [], [8]], [all, [], [81]], [[all[1]], [], [9]]]));
    assert_silent(&cluster).await;
}

#[tokio::test(start_paused = true)]
async fn a_large_service_is_cut_to_size_and_one_pod_costs_one_write_to_each_kind() {
    let cluster = start("0.0.0.0:6443").await;
    for index in 0..1010 {
        run(&cluster, pod(&format!("p{index}")).on("n1").build(), &format!("10.42.{}.{}", index / 200, index % 200))
            .await;
    }
    cluster.settle().await;
    cluster.create(service("web", json!({}))).await;
    let mut sizes: Vec<_> = slices(&cluster, "web").await.iter().map(|it| it.endpoints.len()).collect();
    sizes.sort_unstable();
    assert_eq!(sizes, [10, 100, 100, 100, 100, 100, 100, 100, 100, 100, 100]);

    cluster.faults.forget_calls();
    cluster.patch_status::<Pod>("p0", running("10.42.0.0", false)).await;
    cluster.settle().await;
    assert_eq!(cluster.faults.writes().len(), 2);
    let stored = subsets(&cluster, "web").await;
    assert_eq!((stored[0][0].as_array().unwrap().len(), &stored[0][1]), (1000, &json!([])));
    let mark = "endpoints.kubernetes.io/over-capacity";
    assert_eq!(cluster.get::<Endpoints>("web").await.annotation(mark), Some("truncated"));

    cluster.patch::<Service>("web", json!({"spec": {"selector": {"app": "other"}}})).await;
    assert_eq!(slices(&cluster, "web").await.len(), 1);
    assert_eq!(cluster.get::<Endpoints>("web").await.annotation(mark), None);
}

#[tokio::test(start_paused = true)]
async fn hand_written_endpoints_are_mirrored_and_hand_written_slices_left_alone() {
    let cluster = start("0.0.0.0:6443").await;
    let subset = json!({
        "addresses": [{"ip": "192.0.2.7"}, {"ip": "2001:db8::1"}], "notReadyAddresses": [{"ip": "192.0.2.8"}],
        "ports": [{"port": 5}],
    });
    cluster
        .create::<Endpoints>(typed(json!({"metadata": {"name": "db", "namespace": "default"}, "subsets": [subset]})))
        .await;
    let metadata = json!({"name": "theirs", "namespace": "default", "labels": {SERVICE_NAME_LABEL: "db"}});
    let theirs = json!({"metadata": metadata, "addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.9"]}]});
    let theirs: EndpointSlice = cluster.create(typed(theirs)).await;
    assert_eq!(listed(&cluster, "db").await, ["192.0.2.9 []"]);

    cluster.create(service("db", json!({"selector": null}))).await;
    let all = ["192.0.2.7 [5] ready", "192.0.2.8 [5]", "192.0.2.9 []", "2001:db8::1 [5] ready"];
    assert_eq!(listed(&cluster, "db").await, all);
    assert_silent(&cluster).await;
    for (skips, expected) in [("true", &all[2..3]), ("false", &all)] {
        cluster.patch::<Endpoints>("db", json!({"metadata": {"labels": {slices::SKIP_MIRROR: skips}}})).await;
        assert_eq!(listed(&cluster, "db").await, expected);
    }
    cluster.patch::<Service>("db", json!({"spec": {"selector": {"app": "db"}}})).await;
    assert_eq!(listed(&cluster, "db").await, all[2..3]);
    assert_eq!(cluster.get::<EndpointSlice>("theirs").await, theirs);

    cluster.patch::<Service>("db", json!({"spec": {"selector": null}})).await;
    cluster.patch::<Endpoints>("db", json!({"metadata": {"labels": null}})).await;
    assert_eq!(slices(&cluster, "db").await, [theirs]);
    cluster.delete::<Service>("db").await;
    cluster.settle().await;
    assert!(cluster.find::<Endpoints>("db").await.is_none());
}

#[test]
fn pods_are_sent_to_an_address_at_which_the_server_listens() {
    let at = |address: &str| Reach::At(address.parse().unwrap());
    for (listening, internal, range, expected) in [
        ("0.0.0.0", "192.0.2.1", None, at("192.0.2.1")),
        ("::", "192.0.2.1", None, at("192.0.2.1")),
        ("198.51.100.1", "192.0.2.1", None, at("198.51.100.1")),
        ("0.0.0.0", "127.0.0.1", Some("10.42.3.0/24"), at("10.42.3.1")),
        ("0.0.0.0", "127.0.0.1", None, Reach::Unknown),
        ("127.0.0.1", "192.0.2.1", Some("10.42.3.0/24"), Reach::Nowhere),
        ("2001:db8::1", "192.0.2.1", None, Reach::Nowhere),
    ] {
        let node = typed(json!({"spec": {"podCIDR": range}, "status": reachable(internal)}));
        assert_eq!(own::reach(listening.parse().unwrap(), Some(&node)), expected, "{listening} {internal}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_own_services_follow_the_server_and_come_back() {
    let cluster = start("0.0.0.0:7443").await;
    assert_eq!(listed(&cluster, "kubernetes").await, ["192.0.2.1 [7443] ready"]);
    cluster.patch_status::<Node>("n1", reachable("192.0.2.5")).await;
    assert_eq!(listed(&cluster, "kubernetes").await, ["192.0.2.5 [7443] ready"]);

    for (name, address) in [("kubernetes", "10.43.0.1"), ("kube-system/kube-dns", "10.43.0.10")] {
        cluster.delete::<Service>(name).await;
        cluster.settle().await;
        assert_eq!(json!(cluster.get::<Service>(name).await.spec)["clusterIP"], address);
    }
    cluster.delete::<EndpointSlice>("kubernetes").await;
    cluster.delete::<Endpoints>("kubernetes").await;
    assert_eq!(listed(&cluster, "kubernetes").await, ["192.0.2.5 [7443] ready"]);
    assert_eq!(subsets(&cluster, "kubernetes").await, json!([[["192.0.2.5"], [], [7443]]]));
    assert_eq!(json!(cluster.get::<Service>("kubernetes").await.spec)["ports"][0]["targetPort"], 7443);
    assert_silent(&cluster).await;

    let closed = start("127.0.0.1:6443").await;
    assert_eq!(listed(&closed, "kubernetes").await, [""; 0]);
    assert_eq!(closed.events("Unreachable").await.len(), 1);
    assert_silent(&closed).await;
}

#[tokio::test(start_paused = true)]
async fn the_api_service_lists_the_living_servers() {
    let (members, servers) = watch::channel(BTreeMap::new());
    let cluster = start_with(Settings { servers, ..Settings::default() }).await;
    assert_eq!(listed(&cluster, "kubernetes").await, [""; 0]);
    let any = "0.0.0.0:6443";
    for (case, living, hosts) in [
        ("the first", &[("n1", any)][..], &[1][..]),
        ("a second", &[("n1", any), ("n2", any)], &[1, 2]),
        ("not known", &[], &[1, 2]),
        ("only one whose Node is yet to come", &[("n3", any)], &[1, 2]),
        ("such a one does not keep the dead listed", &[("n2", any), ("n3", any)], &[2]),
        ("one on loopback", &[("n1", "127.0.0.1:6443"), ("n2", any), ("n3", "192.0.2.3:6443")], &[2, 3]),
    ] {
        members.send_replace(cards(living));
        let expected: Vec<_> = hosts.iter().map(|host| format!("192.0.2.{host} [6443] ready")).collect();
        assert_eq!(listed(&cluster, "kubernetes").await, expected, "{case}");
    }
    cluster.patch_status::<Node>("n2", reachable("192.0.2.9")).await;
    assert_eq!(listed(&cluster, "kubernetes").await, ["192.0.2.3 [6443] ready", "192.0.2.9 [6443] ready"]);
    assert!(cluster.events("Unreachable").await.is_empty());

    cluster.faults.forget_calls();
    members.send_modify(|_| {});
    cluster.run_for(Duration::from_secs(3600)).await;
    assert_eq!(cluster.faults.writes().len(), 0);
}

async fn ingress(cluster: &Cluster, name: &str) -> Vec<String> {
    cluster.run_for(Duration::from_secs(1)).await;
    let status = cluster.get::<Service>(name).await.status.and_then(|status| status.load_balancer?.ingress);
    status.into_iter().flatten().filter_map(|it| it.ip).collect()
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_lists_the_nodes_that_can_serve_it() {
    let cluster = start("0.0.0.0:6443").await;
    cluster.create(service("web", json!({"type": "LoadBalancer"}))).await;
    cluster.create(service("theirs", json!({"type": "LoadBalancer", "loadBalancerClass": "a/b"}))).await;
    assert_eq!(ingress(&cluster, "web").await, ["192.0.2.1", "192.0.2.2"]);
    assert_eq!(ingress(&cluster, "theirs").await, [""; 0]);
    let both =
        json!([{"type": "InternalIP", "address": "192.0.2.2"}, {"type": "ExternalIP", "address": "198.51.100.2"}]);
    cluster.patch_status::<Node>("n2", json!({"addresses": both})).await;
    assert_eq!(ingress(&cluster, "web").await, ["192.0.2.1", "198.51.100.2"]);
    assert_silent(&cluster).await;

    cluster.patch::<Service>("web", json!({"spec": {"externalTrafficPolicy": "Local"}})).await;
    assert_eq!(ingress(&cluster, "web").await, [""; 0]);
    run(&cluster, pod("a").on("n1").build(), "10.42.0.2").await;
    assert_eq!(ingress(&cluster, "web").await, ["192.0.2.1"]);
    run(&cluster, pod("b").on("n2").build(), "10.42.1.2").await;
    let labels = json!({"node.kubernetes.io/exclude-from-external-load-balancers": ""});
    cluster.patch::<Node>("n1", json!({"metadata": {"labels": labels}})).await;
    assert_eq!(ingress(&cluster, "web").await, ["198.51.100.2"]);
    cluster.patch_status::<Node>("n2", json!({"conditions": [{"type": "Ready", "status": "Unknown"}]})).await;
    assert_eq!(ingress(&cluster, "web").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_taken_port_keeps_a_load_balancer_pending_until_it_is_free() {
    let cluster = start("0.0.0.0:6443").await;
    cluster.create(service("plain", json!({"type": "NodePort", "ports": [{"port": 1, "nodePort": 30_001}]}))).await;
    for (name, port, protocol, holder) in [
        ("older", 80, "TCP", None),
        ("newer", 80, "TCP", Some("the Service default/older")),
        ("udp", 80, "UDP", None),
        ("api", 6443, "TCP", Some("the API server")),
        ("tunnel", 8472, "UDP", Some("the tunnel")),
        ("high", 30_001, "TCP", Some("the Service default/plain")),
    ] {
        cluster
            .create(service(name, json!({"type": "LoadBalancer", "ports": [{"port": port, "protocol": protocol}]})))
            .await;
        assert_eq!(ingress(&cluster, name).await.is_empty(), holder.is_some(), "{name}");
        let start = format!("Port {port}/{protocol} of the nodes is taken by {}", holder.unwrap_or_default());
        let events = cluster.events("SyncLoadBalancerFailed").await;
        assert_eq!(events.iter().any(|it| it.starts_with(&start)), holder.is_some(), "{name}");
    }
    assert_silent(&cluster).await;
    cluster.patch::<Service>("older", json!({"spec": {"type": "ClusterIP"}})).await;
    assert_eq!((ingress(&cluster, "older").await.len(), ingress(&cluster, "newer").await.len()), (0, 2));
}
