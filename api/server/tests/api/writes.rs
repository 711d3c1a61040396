use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn a_wrong_request_gets_kubernetes_code_and_stores_nothing() {
    let server = Server::start().await;
    let before = server.ok("POST", MAPS, named("c")).await;
    let (item, json) = (format!("{MAPS}/c"), "application/json");
    let huge = json!({"metadata": {"name": "d"}, "data": {"a": "x".repeat(3 << 20)}}).to_string();
    for (method, path, media, body, expected) in [
        ("POST", MAPS, json, r#"{"metadata": {"#, (400, "BadRequest")),
        ("POST", MAPS, json, "[]", (400, "BadRequest")),
        ("POST", MAPS, json, r#"{"metadata": {"name": "d"}, "data": {"a": 1}}"#, (400, "BadRequest")),
        ("POST", MAPS, json, r#"{"metadata": {"name": "d", "namespace": "other"}}"#, (400, "BadRequest")),
        ("POST", MAPS, json, r#"{"kind": "Secret", "metadata": {"name": "d"}}"#, (400, "BadRequest")),
        ("POST", MAPS, json, r#"{"metadata": {"name": "c"}}"#, (409, "AlreadyExists")),
        ("POST", MAPS, json, r#"{"metadata": {"name": "Not_A_Name"}}"#, (422, "Invalid")),
        ("POST", MAPS, json, "{}", (422, "Invalid")),
        ("POST", MAPS, json, &huge, (413, "RequestEntityTooLarge")),
        ("POST", MAPS, "application/xml", "<d/>", (415, "UnsupportedMediaType")),
        ("POST", "/api/v1/namespaces/absent/configmaps", json, r#"{"metadata": {"name": "d"}}"#, (404, "NotFound")),
        ("POST", &item, json, "{}", (405, "MethodNotAllowed")),
        ("PUT", &item, json, r#"{"metadata": {"name": "d"}}"#, (400, "BadRequest")),
        ("PUT", &item, json, r#"{"metadata": {"name": "c", "resourceVersion": "1"}}"#, (409, "Conflict")),
        ("PUT", &item, json, r#"{"metadata": {"name": "c", "uid": "other"}}"#, (409, "Conflict")),
        ("PATCH", &item, json, "{}", (415, "UnsupportedMediaType")),
        ("PATCH", &item, "application/merge-patch+json", r#"{"metadata": {"uid": "other"}}"#, (422, "Invalid")),
        ("DELETE", &item, json, r#"{"preconditions": {"uid": "other"}}"#, (409, "Conflict")),
        ("DELETE", &item, json, r#"{"propagationPolicy": "Sideways"}"#, (422, "Invalid")),
    ] {
        let answer = server.raw(method, path, ("content-type", media), body.to_owned()).await;
        assert_eq!(answer.refusal(), expected, "{method} {path} {body:.80}: {}", answer.text);
    }
    assert_eq!(version(&server.get(MAPS).await.json), version(&before));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_and_a_change_of_nothing_write_nothing() {
    let server = Server::start().await;
    let made = server.ok("POST", MAPS, json!({"metadata": {"name": "c"}, "data": {"a": "1"}})).await;
    let (item, dry) = (format!("{MAPS}/c"), format!("{MAPS}/c?dryRun=All"));
    assert_eq!(server.ok("PUT", &item, made.clone()).await, made);
    assert_eq!(server.ok("PATCH", &dry, json!({"data": {"a": "2"}})).await["data"]["a"], "2");
    server.ok("DELETE", &dry, Value::Null).await;
    let trial = server.ok("POST", &format!("{PODS}?dryRun=All"), pod("p", json!({}))).await;
    assert_eq!(trial["spec"]["restartPolicy"], "Always");
    assert_eq!(version(&server.get(MAPS).await.json), version(&made));
}

#[tokio::test(start_paused = true)]
async fn an_unknown_field_is_refused_warned_of_or_ignored() {
    let server = Server::start().await;
    let post = async |query| {
        server.send("POST", &format!("{MAPS}?{query}"), json!({"metadata": {"generateName": "c-", "lables": {}}})).await
    };
    let strict = post("fieldValidation=Strict").await;
    assert!(strict.code == 400 && strict.text.contains("metadata.lables"), "{}", strict.text);
    assert_eq!(post("").await.headers["warning"], r#"299 - "unknown field \"metadata.lables\"""#);
    assert!(!post("fieldValidation=Ignore").await.headers.contains_key("warning"));
}

#[tokio::test(start_paused = true)]
async fn spec_and_status_have_separate_doors() {
    let server = Server::start().await;
    server.ok("POST", PODS, pod("p", json!({}))).await;
    for (door, deadline, message, expected) in
        [("p", 900, "ignored", json!([900, null])), ("p/status", 800, "kept", json!([900, "kept"]))]
    {
        let patch = json!({"spec": {"activeDeadlineSeconds": deadline}, "status": {"message": message}});
        let pod = server.ok("PATCH", &format!("{PODS}/{door}"), patch).await;
        assert_eq!(json!([pod["spec"]["activeDeadlineSeconds"], pod["status"]["message"]]), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_bound_once_and_then_deleted_gracefully() {
    let server = Server::start().await;
    server.ok("POST", PODS, pod("p", json!({}))).await;
    let item = format!("{PODS}/p");
    let bind = async |node| {
        server
            .send("POST", &format!("{item}/binding"), json!({"metadata": {"name": "p"}, "target": {"name": node}}))
            .await
    };
    assert_eq!((bind("a").await.code, bind("b").await.code), (201, 409));

    let marked = server.ok("DELETE", &item, Value::Null).await;
    assert_eq!(
        (&marked["spec"]["nodeName"], &marked["metadata"]["deletionTimestamp"]),
        (&json!("a"), &json!("2030-01-01T00:00:30Z"))
    );
    server.ok("DELETE", &item, json!({"gracePeriodSeconds": 0})).await;
    assert_eq!(server.get(&item).await.code, 404);
}

#[tokio::test(start_paused = true)]
async fn the_last_finalizer_holds_a_deleted_object() {
    let server = Server::start().await;
    server.ok("POST", MAPS, json!({"metadata": {"name": "held", "finalizers": ["a.io/b"]}})).await;
    for name in 0..100 {
        server.ok("POST", MAPS, named(&format!("c{name}"))).await;
    }
    server.ok("DELETE", &format!("{MAPS}?fieldSelector=metadata.name!=c7"), Value::Null).await;
    assert_eq!(names(&server.get(MAPS).await.json), "c7held");
    server.ok("PATCH", &format!("{MAPS}/held"), json!({"metadata": {"finalizers": null}})).await;
    assert_eq!(names(&server.get(MAPS).await.json), "c7");
}

#[tokio::test(start_paused = true)]
async fn only_a_heartbeat_is_lost_in_a_crash() {
    let server = Server::start().await;
    let leases = |namespace| format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
    let renewed =
        |year| json!({"metadata": {"name": "n"}, "spec": {"renewTime": format!("{year}-01-01T00:00:00.000000Z")}});
    for namespace in ["kube-node-lease", "default"] {
        server.ok("POST", &leases(namespace), renewed(2030)).await;
        server.ok("PATCH", &format!("{}/n", leases(namespace)), renewed(2031)).await;
    }
    let server = Server::on(server.store.reopen()).await;
    for (namespace, year) in [("kube-node-lease", 2030), ("default", 2031)] {
        assert_eq!(server.get(&format!("{}/n", leases(namespace))).await.json["spec"], renewed(year)["spec"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_patches_lose_no_update() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::on(coracle_store::Sqlite::open(&folder.path().join("db")).unwrap()).await;
    server.ok("POST", MAPS, named("c")).await;
    let item = format!("{MAPS}/c");
    futures_util::future::join_all(
        (0..20).map(|key| server.ok("PATCH", &item, json!({"data": {key.to_string(): ""}}))),
    )
    .await;
    assert_eq!(server.get(&item).await.json["data"].as_object().unwrap().len(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_patch_with_an_unreadable_result_is_invalid_in_the_field_patch() {
    let server = Server::start().await;
    server.ok("POST", MAPS, named("c")).await;
    for (patch, ending) in [
        (json!({"x": 1, "y": 2}), r#""": strict decoding error: unknown field "x", unknown field "y""#),
        (json!({"data": 5}), "map[string]string"),
        (json!({"kind": "Pod"}), "(ConfigMap)"),
    ] {
        let answer = server.send("PATCH", &format!("{MAPS}/c?fieldValidation=Strict"), patch).await;
        assert_eq!((answer.refusal(), answer.fields()), ((422, "Invalid"), vec!["patch"]));
        let message = answer.json["message"].as_str().unwrap();
        assert!(message.starts_with(r#" "" is invalid: patch: Invalid value: "#), "{message}");
        assert!(message.ends_with(ending), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn replacing_a_job_keeps_its_run_of_failures() {
    let (server, jobs) = (Server::start().await, "/apis/batch/v1/namespaces/default/jobs");
    let template = json!({"spec": pod("", json!({"restartPolicy": "Never"}))["spec"]});
    let job = server.ok("POST", jobs, json!({"metadata": {"name": "j"}, "spec": {"template": template}})).await;
    let run = json!({"coracle/failure-run": r#"{"job":"u","failures":2,"finishedAt":"2030-01-01T00:00:00Z"}"#});
    server.ok("PATCH", &format!("{jobs}/j/status"), json!({"metadata": {"annotations": run}})).await;
    let replacement = json!({"metadata": {"name": "j"}, "spec": job["spec"]});
    assert_eq!(server.ok("PUT", &format!("{jobs}/j"), replacement).await["metadata"]["annotations"], run);
}

#[tokio::test(start_paused = true)]
async fn an_object_of_the_largest_size_can_be_deleted() {
    let (server, revisions) = (Server::start().await, "/apis/apps/v1/namespaces/default/controllerrevisions");
    let create = async |size| {
        let object = json!({"metadata": {"name": "r"}, "revision": 1, "data": {"a": "x".repeat(size)}});
        server.send("POST", revisions, object).await
    };
    let refusal = create(3 << 19).await;
    let taken: usize = refusal.text.split(' ').find_map(|word| word.parse().ok()).unwrap();
    assert_eq!((refusal.code, create((3 << 20) - 4096 - taken).await.code), (413, 201));
    for policy in ["Foreground", "Background"] {
        server.ok("DELETE", &format!("{revisions}/r?propagationPolicy={policy}"), Value::Null).await;
    }
    assert_eq!(names(&server.get(revisions).await.json), "");
}

#[tokio::test(start_paused = true)]
async fn a_binding_cannot_give_a_pod_a_malformed_annotation() {
    let server = Server::start().await;
    let before = server.ok("POST", PODS, pod("p", json!({}))).await;
    let binding = json!({"metadata": {"name": "p", "annotations": {"not a key": ""}}, "target": {"name": "n"}});
    let answer = server.send("POST", &format!("{PODS}/p/binding"), binding).await;
    assert_eq!((answer.code, answer.fields()), (422, vec!["metadata.annotations"]));
    assert_eq!(server.get(&format!("{PODS}/p")).await.json, before);
}
