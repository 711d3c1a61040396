use std::{sync::Arc, time::Duration};

use coracle_clock::{Clock, Random};
use coracle_server::{Api, Settings, User};
use coracle_store::Sqlite;
use coracle_vitals::Pulses;

use crate::harness::{MAPS, Server, named};

#[tokio::test(start_paused = true)]
async fn a_hung_loop_fails_every_endpoint_and_a_failed_store_only_readiness() {
    let (store, pulses) = (Arc::new(Sqlite::inline_in_memory()), Pulses::default());
    let settings = Settings { pulses: pulses.clone(), ..Settings::default() };
    let api = Api::start_with(store.clone(), Clock::system(), Random::seeded(1), settings).await.unwrap();
    let server = Server { transport: api.transport(User::default()), api, store };
    let codes = async || {
        let mut codes = Vec::new();
        for path in ["/livez", "/readyz", "/healthz", "/readyz/ping", "/readyz?exclude=store", "/livez/store"] {
            codes.push(server.get(path).await.code);
        }
        codes
    };
    assert_eq!(codes().await, [200, 200, 200, 200, 200, 404]);
    assert_eq!(server.get("/readyz").await.text, "ok");
    assert_eq!(server.get("/livez?verbose").await.text, "[+]ping ok\n[+]loops ok\nlivez check passed\n");

    let step = pulses.begin("scheduler");
    tokio::time::sleep(Duration::from_secs(200)).await;
    assert_eq!(codes().await, [500, 500, 500, 200, 500, 404]);
    assert_eq!(server.get("/livez").await.text, "[+]ping ok\n[-]loops failed: reason withheld\nlivez check failed\n");
    drop(step);

    let _moved = server.store.reopen();
    assert_eq!(codes().await, [200, 500, 500, 200, 200, 404]);
}

#[tokio::test]
async fn metrics_count_requests_by_constants_only_and_need_a_right() {
    let server = Server::start().await;
    server.ok("POST", MAPS, named("a-private-name")).await;
    server.get("/api/v1/namespaces/default/secrets/a-private-name").await;
    server.get("/a-private-name").await;
    let text = server.get("/metrics").await.text;
    for start in [
        r#"apiserver_request_total{verb="POST",group="",resource="configmaps",subresource="",code="201"} "#,
        r#"apiserver_request_total{verb="GET",group="",resource="secrets",subresource="",code="404"} "#,
        r#"apiserver_resource_objects{group="",resource="configmaps"} 1"#,
        r#"coracle_store_writes_total{result="durable"} "#,
        "process_resident_memory_bytes ",
    ] {
        assert!(text.lines().any(|line| line.starts_with(start)), "{start}\n{text}");
    }
    assert!(!text.contains("private"));
    let stranger = Server { transport: server.api.transport(User { name: "ada".into(), ..User::default() }), ..server };
    assert_eq!(stranger.get("/metrics").await.code, 403);
}
