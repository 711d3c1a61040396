//! No controller runs here, so each test says what a budget's status is.

use serde_json::{Value, json};

use crate::harness::{Answer, PODS, Server, pod};

const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

async fn add_pod(server: &Server, name: &str, phase: &str, ready: &str) {
    let mut pod = pod(name, json!({"nodeName": "n"}));
    pod["metadata"]["finalizers"] = json!(["example.com/hold"]);
    server.ok("POST", PODS, pod).await;
    let status = json!({"phase": phase, "conditions": [{"type": "Ready", "status": ready}]});
    server.ok("PATCH", &format!("{PODS}/{name}/status"), json!({"status": status})).await;
}

async fn add_budget(server: &Server, name: &str, spec: Value, [allowed, healthy, desired]: [i32; 3]) {
    server.ok("POST", BUDGETS, json!({"metadata": {"name": name}, "spec": spec})).await;
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": desired});
    server.ok("PATCH", &format!("{BUDGETS}/{name}/status"), json!({"status": status})).await;
}

async fn evict(server: &Server, name: &str, query: &str, options: Value) -> Answer {
    let eviction = json!({"metadata": {"name": name}, "deleteOptions": options});
    server.send("POST", &format!("{PODS}/{name}/eviction{query}"), eviction).await
}

async fn status(server: &Server) -> Value {
    server.get(&format!("{BUDGETS}/b")).await.json["status"].take()
}

#[tokio::test(start_paused = true)]
async fn a_budget_guards_running_pods_and_is_charged_for_those_that_count() {
    let all = || json!({"selector": {}});
    let lenient = || json!({"selector": {}, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    for (case, phase, ready, spec, counts, code, left) in [
        ("room", "Running", "True", all(), [2, 3, 1], 201, 1),
        ("no room", "Running", "True", all(), [0, 1, 1], 429, 0),
        ("no selector", "Running", "True", json!({}), [0, 1, 1], 201, 0),
        ("other pods", "Running", "True", json!({"selector": {"matchLabels": {"a": "b"}}}), [0, 1, 1], 201, 0),
        ("pending", "Pending", "False", all(), [0, 0, 1], 201, 0),
        ("finished", "Failed", "False", all(), [0, 0, 1], 201, 0),
        ("unhealthy among enough", "Running", "False", all(), [1, 2, 1], 201, 1),
        ("unhealthy among too few", "Running", "False", all(), [0, 0, 1], 429, 0),
        ("unhealthy where none is desired", "Running", "False", all(), [0, 1, 0], 429, 0),
        ("unhealthy and always allowed", "Running", "False", lenient(), [0, 0, 1], 201, 0),
        ("healthy under that policy", "Running", "True", lenient(), [0, 1, 1], 429, 0),
    ] {
        let server = Server::start().await;
        add_pod(&server, "p", phase, ready).await;
        add_budget(&server, "b", spec, counts).await;
        assert_eq!(evict(&server, "p", "", Value::Null).await.code, code, "{case}");
        assert_eq!(status(&server).await["disruptionsAllowed"], left, "{case}");
        let pod = server.get(&format!("{PODS}/p")).await.json;
        assert_eq!(pod["metadata"]["deletionTimestamp"].is_string(), code == 201, "{case}");
        assert_eq!(pod["status"]["conditions"][1]["reason"] == "EvictionByEvictionAPI", code == 201, "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_evictions_never_exceed_a_budget() {
    let server = Server::start().await;
    let names = Vec::from_iter((0..20).map(|number| format!("p{number}")));
    for name in &names {
        add_pod(&server, name, "Running", "True").await;
    }
    add_budget(&server, "b", json!({"selector": {}}), [3, 20, 17]).await;
    let answers = futures_util::future::join_all(names.iter().map(|name| evict(&server, name, "", Value::Null))).await;
    assert_eq!([201, 429].map(|code| answers.iter().filter(|answer| answer.code == code).count()), [3, 17]);
    let status = status(&server).await;
    assert_eq!(status["conditions"][0]["reason"], "InsufficientPods");
    let disrupted = status["disruptedPods"].as_object().unwrap();
    assert_eq!(disrupted.len(), 3);
    for name in disrupted.keys() {
        assert_eq!(evict(&server, name, "", Value::Null).await.code, 201, "a terminating pod is free");
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_eviction_that_happens_costs_anything() {
    let server = Server::start().await;
    add_pod(&server, "p", "Running", "True").await;
    add_budget(&server, "b", json!({"selector": {}}), [1, 1, 0]).await;
    let before = server.get(PODS).await.text;
    for (name, query, options, code) in [
        ("p", "?dryRun=All", Value::Null, 201),
        ("p", "", json!({"dryRun": ["All"]}), 201),
        ("p", "", json!({"preconditions": {"uid": "other"}}), 409),
        ("p", "", json!({"propagationPolicy": "Sideways"}), 422),
        ("absent", "", Value::Null, 404),
    ] {
        assert_eq!(evict(&server, name, query, options.clone()).await.code, code, "{name}{query} {options}");
    }
    assert_eq!(server.send("POST", &format!("{PODS}/p/eviction"), json!({})).await.code, 400);
    assert_eq!((server.get(PODS).await.text, &status(&server).await["disruptionsAllowed"]), (before, &json!(1)));
    evict(&server, "p", "", json!({"gracePeriodSeconds": 7})).await;
    assert_eq!(server.get(&format!("{PODS}/p")).await.json["metadata"]["deletionGracePeriodSeconds"], 7);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_tells_whether_to_wait() {
    let server = Server::start().await;
    add_pod(&server, "p", "Running", "True").await;
    add_budget(&server, "b", json!({"selector": {}}), [0, 1, 1]).await;
    let spent = evict(&server, "p", "", Value::Null).await;
    let message = "The disruption budget b needs 1 healthy pods and has 1 currently";
    assert_eq!(spent.json["details"], json!({"causes": [{"reason": "DisruptionBudget", "message": message}]}));
    assert!(!spent.headers.contains_key("retry-after"));

    server.ok("PATCH", &format!("{BUDGETS}/b"), json!({"spec": {"minAvailable": 0}})).await;
    let outdated = evict(&server, "p", "", Value::Null).await;
    assert_eq!((outdated.code, outdated.headers["retry-after"].as_bytes()), (429, &b"10"[..]));

    add_budget(&server, "second", json!({"selector": {}}), [1, 1, 0]).await;
    assert_eq!(evict(&server, "p", "", Value::Null).await.refusal(), (500, ""));
}
