use std::{collections::BTreeSet, net::Ipv4Addr, sync::Arc};

use coracle_clock::{Clock, Random};
use coracle_server::{Api, Settings, User};
use coracle_store::Sqlite;
use serde_json::{Value, json};

use crate::harness::*;

const SERVICES: &str = "/api/v1/namespaces/default/services";
const DNS: &str = "/api/v1/namespaces/kube-system/services/kube-dns";

fn at(name: &str) -> String {
    format!("{SERVICES}/{name}")
}

fn service(name: &str, mut spec: Value) -> Value {
    if spec["ports"].is_null() {
        spec["ports"] = json!([{"port": 80}]);
    }
    json!({"metadata": {"name": name}, "spec": spec})
}

fn on_node_port(name: &str, number: i64) -> Value {
    service(name, json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": number}]}))
}

fn node_ports(service: &Value) -> Vec<i64> {
    service["spec"]["ports"].as_array().unwrap().iter().filter_map(|port| port["nodePort"].as_i64()).collect()
}

async fn start_on(store: Arc<Sqlite>, network: [u8; 4], prefix_length: u8) -> Server {
    let settings = Settings { service_cidr: (Ipv4Addr::from(network), prefix_length), ..Settings::default() };
    let clock = Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap());
    let api = Api::start_with(store.clone(), clock, Random::seeded(1), settings).await.unwrap();
    Server { transport: api.transport(User::system("test")), api, store }
}

#[track_caller]
fn assert_refused(answer: &Answer, code: u16, ending: &str) {
    assert!(answer.code == code && answer.json["message"].as_str().unwrap().ends_with(ending), "{}", answer.text);
}

#[tokio::test(start_paused = true)]
async fn each_address_goes_to_one_service_until_that_is_deleted() {
    let server = start_on(Arc::new(Sqlite::inline_in_memory()), [10, 9, 0, 0], 28).await;
    server.ok("DELETE", &at("kubernetes"), Value::Null).await;
    server.ok("DELETE", DNS, Value::Null).await;
    let creates = (2..15).map(|index| server.ok("POST", SERVICES, service(&format!("s{index}"), json!({}))));
    let created = futures_util::future::join_all(creates).await;
    let given: BTreeSet<_> = created.iter().map(|it| it["spec"]["clusterIP"].as_str().unwrap().to_owned()).collect();
    assert_eq!(given, (2..15).map(|host| format!("10.9.0.{host}")).collect());

    let server = start_on(server.store, [10, 9, 0, 0], 28).await;
    let full = server.send("POST", SERVICES, service("late", json!({}))).await;
    assert_refused(&full, 500, "failed to allocate a serviceIP: range is full");
    server.ok("POST", SERVICES, service("headless", json!({"clusterIP": "None"}))).await;
    let freed = server.ok("DELETE", &at("s7"), Value::Null).await;
    let late = server.ok("POST", SERVICES, service("late", json!({}))).await;
    assert_eq!(late["spec"]["clusterIPs"], freed["spec"]["clusterIPs"]);
}

#[tokio::test(start_paused = true)]
async fn what_is_taken_or_out_of_range_is_refused_before_anything_is_validated() {
    let server = Server::start().await;
    server.ok("DELETE", &at("kubernetes"), Value::Null).await;
    let local = |port| json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": port});
    let mut first = local(30_002);
    (first["clusterIP"], first["ports"]) = ("010.43.0.9".into(), json!([{"port": 80, "nodePort": 30_001}]));
    server.ok("POST", SERVICES, service("first", first)).await;

    let address = |address| service("Invalid", json!({"clusterIP": address}));
    let (taken, outside) = ("provided port is already allocated", "The range of valid ports is 30000-32767");
    for (manifest, code, ending) in [
        (address("10.43.0.9"), 422, "failed to allocate IP 10.43.0.9: provided IP is already allocated"),
        (address("10.43.0.1"), 422, "provided IP is already allocated"),
        (address("10.43.0.0"), 422, "does not match the current range"),
        (address("10.43.255.255"), 422, "does not match the current range"),
        (on_node_port("Invalid", 30_001), 422, &format!("spec.ports[0].nodePort: Invalid value: 30001: {taken}")),
        (on_node_port("Invalid", 30_002), 422, taken),
        (on_node_port("Invalid", 32_768), 422, outside),
        (on_node_port("Invalid", -1), 422, outside),
        (service("Invalid", local(30_001)), 500, &format!("requested HealthCheck NodePort 30001: {taken}")),
        (service("Invalid", local(80)), 500, outside),
    ] {
        assert_refused(&server.send("POST", SERVICES, manifest).await, code, ending);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_or_a_refusal_reserves_nothing() {
    let (server, dry) = (Server::start().await, format!("{SERVICES}?dryRun=All"));
    server.ok("POST", &dry, on_node_port("a", 30_001)).await;
    assert_eq!(server.send("POST", SERVICES, on_node_port("B", 30_001)).await.fields(), ["metadata.name"]);
    server.ok("POST", SERVICES, on_node_port("c", 30_001)).await;
    assert_eq!(server.send("POST", &dry, on_node_port("d", 30_001)).await.code, 422);
    // Kubernetes' dry runs overlook these two.
    server.ok("POST", &dry, on_node_port("e", 8080)).await;
    server.ok("POST", &dry, service("f", json!({"clusterIP": "10.43.0.1"}))).await;
}

#[tokio::test(start_paused = true)]
async fn ports_of_one_number_share_a_node_port() {
    let server = Server::start().await;
    let ports = json!([
        {"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": "UDP"},
        {"name": "c", "port": 80}, {"name": "d", "port": 80, "protocol": "UDP", "nodePort": 30_001},
        {"name": "e", "port": 80, "protocol": "SCTP", "nodePort": 30_002},
    ]);
    let given =
        node_ports(&server.ok("POST", SERVICES, service("s", json!({"type": "NodePort", "ports": ports}))).await);
    assert!(given[0] == given[1] && given[0] >= 30_086 && given[2..] == [30_001, 30_001, 30_002], "{given:?}");

    let ports = json!([{"name": "a", "port": 1, "nodePort": 30_003}, {"name": "b", "port": 2, "nodePort": 30_003}]);
    let twice = server.send("POST", SERVICES, service("t", json!({"type": "NodePort", "ports": ports}))).await;
    assert_refused(&twice, 422, "spec.ports[1].nodePort: Invalid value: 30003: provided port is already allocated");
    let twice = server.send("PATCH", &at("s"), json!({"spec": {"ports": ports}})).await;
    assert_refused(&twice, 500, "duplicate nodePort: {TCP 30003}");
}

#[tokio::test(start_paused = true)]
async fn chance_never_takes_a_port_that_the_service_asks_for_and_the_range_can_run_out() {
    let server = Server::start().await;
    let mut ports: Vec<_> = (1..=2768).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    ports[2767]["nodePort"] = 31_000.into();
    let all = server.ok("POST", SERVICES, service("all", json!({"type": "NodePort", "ports": ports}))).await;
    assert_eq!(BTreeSet::from_iter(node_ports(&all)), (30_000..32_768).collect());
    let late = server.send("POST", SERVICES, service("late", json!({"type": "NodePort"}))).await;
    assert_refused(&late, 500, "failed to allocate a nodePort: range is full");
    let without = service("late", json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false}));
    assert_eq!(node_ports(&server.ok("POST", SERVICES, without).await), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_update_keeps_what_was_given_and_a_change_of_type_gives_it_back() {
    let server = Server::start().await;
    let manifest = service("s", json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"}));
    let created = server.ok("PUT", &at("s"), manifest.clone()).await;
    assert_eq!(server.ok("PUT", &at("s"), manifest.clone()).await["spec"], created["spec"]);
    server.ok("PATCH", &at("s/status"), json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}})).await;

    let alias = server.ok("PATCH", &at("s"), json!({"spec": {"type": "ExternalName", "externalName": "a"}})).await;
    assert_eq!(alias["status"], json!({"loadBalancer": {}}));
    server.ok("POST", SERVICES, json!({"metadata": {"name": "heir"}, "spec": created["spec"]})).await;

    let taken = server.send("PUT", &at("s"), on_node_port("s", node_ports(&created)[0])).await;
    assert_refused(&taken, 422, "provided port is already allocated");
    let again = server.ok("PUT", &at("s"), manifest).await;
    for field in ["clusterIP", "healthCheckNodePort", "ports"] {
        assert!(!again["spec"][field].is_null() && again["spec"][field] != created["spec"][field], "{field}");
    }
    assert_eq!(node_ports(&again).len(), 1);
    assert_eq!(names(&server.get(&format!("{SERVICES}?fieldSelector=spec.type=ClusterIP")).await.json), "kubernetes");
}

#[tokio::test(start_paused = true)]
async fn the_kubernetes_service_follows_the_range_unless_another_is_in_its_way() {
    let server = Server::start().await;
    let first = server.get(&at("kubernetes")).await.json;
    assert_eq!(first["spec"]["clusterIP"], "10.43.0.1");
    assert_eq!(first["spec"]["ports"], json!([{"name": "https", "port": 443, "protocol": "TCP", "targetPort": 6443}]));
    server.ok("POST", SERVICES, service("old", json!({"clusterIP": "10.43.7.1"}))).await;

    let same = start_on(server.store, [10, 43, 0, 0], 16).await;
    assert_eq!(same.get(&at("kubernetes")).await.json, first);
    let blocked = start_on(same.store, [10, 43, 7, 0], 24).await;
    assert_eq!(blocked.ok("DELETE", &at("kubernetes"), Value::Null).await["spec"], first["spec"]);
    let missing = start_on(blocked.store, [10, 43, 7, 0], 24).await;
    assert!(missing.get(&at("kubernetes")).await.text.contains("\"10.43.7."));

    let moved = start_on(missing.store, [10, 99, 0, 0], 16).await;
    assert_eq!(moved.get(&at("kubernetes")).await.json["spec"]["clusterIP"], "10.99.0.1");
    let old = moved.ok("PATCH", &at("old"), json!({"spec": {"type": "NodePort"}})).await;
    assert_eq!(old["spec"]["clusterIP"], "10.43.7.1");
}

#[tokio::test(start_paused = true)]
async fn the_dns_service_takes_the_tenth_address_if_it_can_and_moves_only_with_the_range() {
    let address = async |server: &Server| server.get(DNS).await.json["spec"]["clusterIP"].as_str().unwrap().to_owned();
    let server = Server::start().await;
    assert_eq!(address(&server).await, "10.43.0.10");
    server.ok("DELETE", DNS, Value::Null).await;
    server.ok("POST", SERVICES, service("squatter", json!({"clusterIP": "10.43.0.10"}))).await;

    let displaced = start_on(server.store, [10, 43, 0, 0], 16).await;
    let other = address(&displaced).await;
    assert!(other.starts_with("10.43.") && other != "10.43.0.10");
    displaced.ok("DELETE", &at("squatter"), Value::Null).await;
    let same = start_on(displaced.store, [10, 43, 0, 0], 16).await;
    assert_eq!(address(&same).await, other);
    let moved = start_on(same.store, [10, 99, 0, 0], 24).await;
    assert_eq!(address(&moved).await, "10.99.0.10");
    assert_eq!(address(&start_on(moved.store, [10, 9, 0, 0], 30).await).await, "10.9.0.2");
}

#[tokio::test(start_paused = true)]
async fn no_external_ip_takes_the_address_and_port_of_the_api() {
    let server = Server::start().await;
    let external = |name, address, port, protocol| {
        service(name, json!({"externalIPs": ["192.0.2.9", address], "ports": [{"port": port, "protocol": protocol}]}))
    };
    server.ok("POST", SERVICES, external("earlier", "192.0.2.1", 6443, "TCP")).await;
    let subset = json!({"addresses": [{"ip": "192.0.2.1"}], "ports": [{"port": 6443}]});
    let own = json!({"metadata": {"name": "kubernetes"}, "subsets": [subset]});
    server.ok("POST", "/api/v1/namespaces/default/endpoints", own).await;

    let remedy = "the API listens on port 6443 of this address; use another port or address";
    assert_refused(&server.send("POST", SERVICES, external("a", "192.0.2.1", 6443, "TCP")).await, 422, remedy);
    server.ok("POST", SERVICES, external("a", "192.0.2.1", 6443, "UDP")).await;
    server.ok("POST", SERVICES, external("b", "192.0.2.2", 6443, "TCP")).await;
    server.ok("POST", SERVICES, external("c", "192.0.2.1", 443, "TCP")).await;
    assert_refused(&server.send("PUT", &at("c"), external("c", "192.0.2.1", 6443, "TCP")).await, 422, remedy);
    server.ok("PATCH", &at("earlier"), json!({"metadata": {"labels": {"still": "editable"}}})).await;
}

#[tokio::test(start_paused = true)]
async fn the_built_in_storage_class_comes_back_but_displaces_no_default() {
    let classes = "/apis/storage.k8s.io/v1/storageclasses";
    let (server, path) = (Server::start().await, format!("{classes}/local-path"));
    let class = server.get(&path).await.json;
    let default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    assert_eq!(class["metadata"]["annotations"], default);
    assert_eq!(class["volumeBindingMode"], "WaitForFirstConsumer");
    server.ok("DELETE", &path, Value::Null).await;
    server.ok("POST", classes, json!({"metadata": {"name": "own", "annotations": default}, "provisioner": "p"})).await;

    let class = start_on(server.store, [10, 43, 0, 0], 16).await.get(&path).await.json;
    assert_eq!(
        (&class["provisioner"], &class["metadata"]["annotations"]),
        (&"coracle/local-path".into(), &Value::Null)
    );
}

#[tokio::test(start_paused = true)]
async fn an_ingress_without_a_class_gets_the_newest_default_one() {
    let server = Server::start().await;
    let class_of = async |annotations: Value, class: Value| {
        let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
        let ingress = json!({
            "metadata": {"name": "i", "annotations": annotations},
            "spec": {"ingressClassName": class, "defaultBackend": backend},
        });
        let path = "/apis/networking.k8s.io/v1/namespaces/default/ingresses?dryRun=All";
        server.ok("POST", path, ingress).await["spec"]["ingressClassName"].take()
    };
    assert_eq!(class_of(json!({}), Value::Null).await, Value::Null);
    for (name, is_default, seconds) in [("a", "true", 1), ("c", "true", 0), ("b", "true", 1), ("d", "false", 0)] {
        let annotations = json!({"ingressclass.kubernetes.io/is-default-class": is_default});
        let class = json!({"metadata": {"name": name, "annotations": annotations}, "spec": {"controller": "a.b/c"}});
        server.ok("POST", "/apis/networking.k8s.io/v1/ingressclasses", class).await;
        tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
    }
    assert_eq!(class_of(json!({}), Value::Null).await, "b");
    assert_eq!(class_of(json!({}), "own".into()).await, "own");
    assert_eq!(class_of(json!({"kubernetes.io/ingress.class": "own"}), Value::Null).await, Value::Null);
}

#[tokio::test(start_paused = true)]
async fn every_request_for_endpoints_is_told_of_their_deprecation() {
    let answer = Server::start().await.get("/api/v1/namespaces/default/endpoints/absent").await;
    assert!(answer.headers["warning"].to_str().unwrap().contains("v1 Endpoints is deprecated"));
}
