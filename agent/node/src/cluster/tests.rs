use coracle_model::kinds::{ENDPOINT_SLICE, SERVICE};
use serde_json::{Value, json};

use crate::tests::*;

fn slice(endpoints: Value) -> Value {
    json!({"addressType": "IPv4", "ports": [{"name": "web", "port": 8080}], "endpoints": endpoints})
}

async fn expose(bench: &Bench, endpoints: Value) {
    let ports = json!([{"name": "web", "port": 80}, {"name": "other", "port": 81}]);
    bench.put(&SERVICE, "my-db", json!({"spec": {"clusterIP": "10.43.0.77", "ports": ports}})).await;
    let metadata = json!({"name": "a", "labels": {"kubernetes.io/service-name": "my-db"}});
    let key = coracle_client::ObjectKey::new("default", "a");
    let object = with(slice(endpoints), json!({"metadata": metadata}));
    bench.write(coracle_client::Write::create_value(&ENDPOINT_SLICE, key, &object)).await;
}

fn targets(bench: &Bench) -> Vec<String> {
    let map = bench.host.network.map().unwrap();
    let endpoints = map.service("default", "my-db").unwrap().ports.iter().flat_map(|port| &port.endpoints);
    endpoints.map(|it| format!("{} {} {}", it.target, it.is_local, it.is_ready)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_port_leads_to_the_endpoints_that_are_ready_or_still_serving() {
    let bench = Bench::new().await;
    let endpoint =
        |last: u8, conditions: Value| json!({"addresses": [format!("10.42.0.{last}")], "conditions": conditions});
    let all = json!([
        with(endpoint(2, json!({})), json!({"nodeName": "n1"})),
        endpoint(3, json!({"ready": false})),
        endpoint(4, json!({"ready": false, "serving": true, "terminating": true})),
        endpoint(5, json!({"ready": false, "serving": false, "terminating": true})),
    ]);
    expose(&bench, all).await;
    assert_eq!(targets(&bench), ["10.42.0.2:8080 true true", "10.42.0.4:8080 false false"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_boots_with_no_server_has_its_services_before_its_pods() {
    let mut bench = Bench::new().await;
    expose(&bench, json!([{"addresses": ["10.42.1.2"]}])).await;
    bench.create("p", one("run", "Always")).await;
    pass(11.0).await;
    bench.crash().await;
    bench.host.cut_power(false);
    assert_eq!(bench.host.network.map(), None);
    bench.set_link(false);
    bench.start().await;
    assert_eq!(targets(&bench), ["10.42.1.2:8080 false true"]);
    let starts = bench.host.oci.starts();
    let variable = |name: &str| starts[1].1.env.iter().find(|it| it.0 == name).unwrap().1.as_str();
    assert_eq!(["MY_DB_PORT", "MY_DB_SERVICE_PORT_OTHER"].map(variable), ["tcp://10.43.0.77:80", "81"]);
}

#[tokio::test(start_paused = true)]
async fn changing_endpoints_reach_the_machine_at_once_and_the_disk_seldom() {
    let bench = Bench::new().await;
    expose(&bench, json!([])).await;
    let (saves, key) = (bench.host.machine.saves(), coracle_client::ObjectKey::new("default", "a"));
    for last in 1..=60 {
        let patch = slice(json!([{"addresses": [format!("10.42.1.{last}")]}]));
        bench.write(coracle_client::Write::merge(&ENDPOINT_SLICE, key.clone(), &patch)).await;
        assert_eq!(targets(&bench), [format!("10.42.1.{last}:8080 false true")]);
        pass(1.0).await;
    }
    pass(600.0).await;
    assert!((6..=8).contains(&(bench.host.machine.saves() - saves)));
}

#[tokio::test(start_paused = true)]
async fn named_endpoints_are_known_and_no_service_takes_the_servers_address() {
    let bench = Bench::new().await;
    expose(&bench, json!([{"addresses": ["10.42.1.2"], "hostname": "db-0"}, {"addresses": ["10.42.1.3"]}])).await;
    let key = |name| coracle_client::ObjectKey::new("default", name);
    let addresses = json!({"spec": {"externalIPs": ["192.0.2.1", "192.0.2.2"]}});
    bench.write(coracle_client::Write::merge(&SERVICE, key("my-db"), &addresses)).await;
    let api = json!({
        "metadata": {"name": "kubernetes", "labels": {"kubernetes.io/service-name": "kubernetes"}},
        "addressType": "IPv4", "ports": [{"name": "https", "port": 81}], "endpoints": [{"addresses": ["192.0.2.1"]}],
    });
    bench.write(coracle_client::Write::create_value(&ENDPOINT_SLICE, key("kubernetes"), &api)).await;
    let map = bench.host.network.map().unwrap();
    let service = map.service("default", "my-db").unwrap();
    assert_eq!(service.hosts.iter().map(|host| host.hostname.as_deref()).collect::<Vec<_>>(), [Some("db-0")]);
    assert_eq!(service.external_ips, [std::net::Ipv4Addr::new(192, 0, 2, 2)]);
}
