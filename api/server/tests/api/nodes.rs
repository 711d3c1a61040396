use coracle_client::transport::{Body, TransportError};
use coracle_server::User;
use serde_json::{Value, json};

use crate::harness::*;

const NODES: &str = "/api/v1/nodes";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const EVENTS: &str = "/api/v1/namespaces/default/events";
const SECRETS: &str = "/api/v1/namespaces/default/secrets";

fn as_node(server: &Server, name: &str, key: &str) -> Server {
    Server {
        api: server.api.clone(),
        store: server.store.clone(),
        transport: server.api.transport(User::node(name, key)),
    }
}

fn event(name: &str, host: &str, pod: &str) -> Value {
    json!({"metadata": {"name": name}, "source": {"host": host}, "involvedObject": {"kind": "Pod", "namespace": "default", "name": pod}})
}

#[tokio::test(start_paused = true)]
async fn a_node_writes_only_what_is_its_own_and_reads_only_what_its_pods_use() {
    let admin = Server::start().await;
    for node in ["a", "b"] {
        admin.api.enroll(node, &format!("key-{node}")).await.unwrap();
        let volumes = json!([{"name": "s", "secret": {"secretName": node}}, {"name": "c", "projected": {"sources": [{"configMap": {"name": node}}]}}]);
        admin.ok("POST", PODS, pod(node, json!({"nodeName": node, "volumes": volumes}))).await;
        admin.ok("POST", SECRETS, named(node)).await;
        admin.ok("POST", MAPS, named(node)).await;
    }
    admin.ok("POST", PODS, pod("going", json!({"nodeName": "a"}))).await;
    admin.ok("DELETE", &format!("{PODS}/going"), Value::Null).await;
    admin.ok("POST", EVENTS, event("theirs", "b", "b")).await;

    let (node, none) = (as_node(&admin, "a", "key-a"), Value::Null);
    let (status, label) = (
        json!({"status": {"message": "m", "phase": "Running"}}),
        |key: &str, value: &str| json!({"metadata": {"labels": {key: value}}}),
    );
    for (method, collection, rest, body, code) in [
        ("GET", NODES, "/a", &none, 200),
        ("GET", NODES, "?fieldSelector=metadata.name=a", &none, 200),
        ("GET", NODES, "", &none, 403),
        ("GET", NODES, "/b?fieldSelector=metadata.name=a", &none, 403),
        ("PATCH", NODES, "/a/status", &json!({"status": {"capacity": {"cpu": "1"}}}), 200),
        ("PATCH", NODES, "/a", &label("kubernetes.io/hostname", "a"), 200),
        ("PATCH", NODES, "/a", &label("kubernetes.io/hostname", "b"), 403),
        ("PATCH", NODES, "/a/status", &label("tier", "payments"), 403),
        ("PATCH", NODES, "/a", &json!({"spec": {"taints": null}}), 403),
        ("PATCH", NODES, "/a/status", &json!({"metadata": {"annotations": {"coracle/node-key": "other"}}}), 403),
        ("PATCH", NODES, "/b/status", &json!({}), 403),
        ("POST", NODES, "", &named("c"), 403),
        ("DELETE", NODES, "/a", &none, 403),
        ("POST", LEASES, "", &named("a"), 201),
        ("POST", LEASES, "", &named("b"), 403),
        ("PUT", LEASES, "/b", &named("b"), 403),
        ("GET", "/api/v1/pods", "?fieldSelector=spec.nodeName=a", &none, 200),
        ("GET", "/api/v1/pods", "?fieldSelector=spec.nodeName!=a", &none, 403),
        ("GET", "/api/v1/watch/namespaces/default/pods", "/b", &none, 403),
        ("GET", PODS, "/b", &none, 403),
        ("GET", PODS, "/gone", &none, 404),
        ("GET", PODS, "/a/log", &none, 403),
        ("PATCH", PODS, "/a/status", &status, 200),
        ("PATCH", PODS, "/b/status", &status, 403),
        ("PATCH", PODS, "/a/status", &label("app", "other"), 403),
        ("PATCH", PODS, "/a", &json!({}), 403),
        ("POST", PODS, "", &pod("new", json!({"nodeName": "a"})), 403),
        ("DELETE", PODS, "/a", &none, 403),
        ("DELETE", PODS, "?fieldSelector=spec.nodeName=a", &none, 403),
        ("DELETE", PODS, "/going?gracePeriodSeconds=0", &none, 200),
        ("GET", SECRETS, "/a", &none, 200),
        ("GET", SECRETS, "?fieldSelector=metadata.name=a", &none, 200),
        ("GET", "/api/v1/secrets", "?fieldSelector=metadata.name=a", &none, 403),
        ("GET", SECRETS, "/b", &none, 403),
        ("GET", SECRETS, "", &none, 403),
        ("PATCH", SECRETS, "/a", &json!({}), 403),
        ("GET", MAPS, "/a", &none, 200),
        ("GET", MAPS, "/b", &none, 403),
        ("POST", EVENTS, "", &event("own", "a", "a"), 201),
        ("POST", EVENTS, "", &event("gossip", "a", "b"), 403),
        ("POST", EVENTS, "", &event("forged", "b", "a"), 403),
        ("PATCH", EVENTS, "/theirs", &event("theirs", "a", "a"), 403),
        ("GET", "/apis/batch/v1/jobs", "", &none, 403),
        ("GET", "/api/v1/namespaces/default/services", "?fieldSelector=metadata.name=kubernetes", &none, 200),
        ("GET", "/api/v1/services", "", &none, 200),
        ("PATCH", "/api/v1/namespaces/default/services", "/kubernetes", &json!({}), 403),
    ] {
        let answer = node.send(method, &format!("{collection}{rest}"), body.clone()).await;
        assert_eq!(answer.code, code, "{method} {collection}{rest} {body}: {}", answer.text);
    }

    let guess = r#"[{"op": "test", "path": "/source/host", "value": "wrong"}]"#;
    assert_eq!(
        node.raw("PATCH", &format!("{EVENTS}/theirs"), ("content-type", "application/json-patch+json"), guess)
            .await
            .code,
        403
    );
    let began = tokio::time::Instant::now();
    let watch = http::Request::get(format!("{SECRETS}?fieldSelector=metadata.name=a&watch=true&timeoutSeconds=999999"));
    let events = node.transport.send(watch.body(Default::default()).unwrap()).await.unwrap().into_body();
    http_body_util::BodyExt::collect(events).await.unwrap();
    assert!(began.elapsed().as_secs() <= 600, "a watch outlasted the right to it");
}

#[tokio::test(start_paused = true)]
async fn a_node_reads_what_a_pod_names_by_any_route() {
    let admin = Server::start().await;
    admin.api.enroll("a", "key").await.unwrap();
    let volumes = json!([
        {"name": "a", "secret": {"secretName": "s1"}},
        {"name": "b", "configMap": {"name": "c1"}},
        {"name": "c", "projected": {"sources": [{"secret": {"name": "s2"}}, {"configMap": {"name": "c2"}}]}},
    ]);
    let init = json!([{
        "name": "init", "image": "a", "envFrom": [{"secretRef": {"name": "s3"}}, {"configMapRef": {"name": "c3"}}],
        "env": [
            {"name": "A", "valueFrom": {"secretKeyRef": {"name": "s4", "key": "k"}}},
            {"name": "B", "valueFrom": {"configMapKeyRef": {"name": "c4", "key": "k"}}},
        ],
    }]);
    let spec =
        json!({"nodeName": "a", "volumes": volumes, "initContainers": init, "imagePullSecrets": [{"name": "s5"}]});
    admin.ok("POST", PODS, pod("p", spec)).await;
    let node = as_node(&admin, "a", "key");
    for name in ["s1", "s2", "s3", "s4", "s5", "c1", "c2", "c3", "c4"] {
        for (collection, initial) in [(SECRETS, 's'), (MAPS, 'c')] {
            let watch = format!("{collection}?watch=true&timeoutSeconds=1&fieldSelector=metadata.name={name}");
            let codes = (node.get(&format!("{collection}/{name}")).await.code, node.get(&watch).await.code);
            assert_eq!(codes, if name.starts_with(initial) { (404, 200) } else { (403, 403) }, "{collection} {name}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_apply_gives_a_node_no_more_than_a_patch() {
    let admin = Server::start().await;
    admin.api.enroll("a", "key").await.unwrap();
    for node in ["a", "b"] {
        admin.ok("POST", PODS, pod(node, json!({"nodeName": node}))).await;
    }
    let node = as_node(&admin, "a", "key");
    let labelled = |key: &str| json!({"metadata": {"labels": {key: "a"}}});
    let status = json!({"status": {"message": "m"}});
    for (kind, collection, rest, mut body, code) in [
        ("Node", NODES, "a", labelled("kubernetes.io/os"), 200),
        ("Node", NODES, "a", labelled("tier"), 403),
        ("Node", NODES, "a", json!({"spec": {"unschedulable": true}}), 403),
        ("Node", NODES, "new", json!({}), 403),
        ("Pod", PODS, "a/status", status.clone(), 200),
        ("Pod", PODS, "b/status", status, 403),
        ("Lease", LEASES, "a", json!({}), 201),
        ("Lease", LEASES, "b", json!({}), 403),
        ("Event", EVENTS, "own", event("own", "a", "a"), 201),
        ("Event", EVENTS, "forged", event("forged", "b", "b"), 403),
    ] {
        let version = if kind == "Lease" { "coordination.k8s.io/v1" } else { "v1" };
        (body["apiVersion"], body["kind"]) = (version.into(), kind.into());
        body["metadata"]["name"] = rest.split('/').next().into();
        let (path, media) = (format!("{collection}/{rest}?fieldManager=n&force=true"), "application/apply-patch+yaml");
        let answer = node.raw("PATCH", &path, ("content-type", media), body.to_string()).await;
        assert_eq!(answer.code, code, "{path} {body}: {}", answer.text);
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_belongs_to_one_key_until_its_node_is_deleted() {
    let admin = Server::start().await;
    let item = format!("{NODES}/a");
    let code = async |key| as_node(&admin, "a", key).get(&item).await.code;
    for _ in 0..2 {
        admin.api.enroll("a", "first").await.unwrap();
    }
    assert!(admin.api.enroll("a", "second").await.unwrap_err().to_string().contains("kubectl delete node a"));
    admin.ok("PUT", &item, named("a")).await;
    assert_eq!((code("first").await, code("second").await), (200, 401));

    admin.ok("DELETE", &item, Value::Null).await;
    assert_eq!(code("first").await, 401);
    admin.api.enroll("a", "second").await.unwrap();
    assert_eq!((code("first").await, code("second").await), (401, 200));

    admin.ok("POST", NODES, named("server")).await;
    assert!(admin.api.enroll("server", "second").await.is_err(), "a Node without a key was taken over");
}

#[tokio::test(start_paused = true)]
async fn the_log_of_a_silent_node_is_refused_by_name() {
    struct Silent;
    #[async_trait::async_trait]
    impl coracle_client::Transport for Silent {
        async fn send(&self, _: http::Request<bytes::Bytes>) -> Result<http::Response<Body>, TransportError> {
            std::future::pending().await
        }
    }
    let server = Server::start().await;
    server.api.connect_node("a", std::sync::Arc::new(Silent));
    server.ok("POST", PODS, pod("p", json!({"nodeName": "a"}))).await;
    let answer = server.get(&format!("{PODS}/p/log")).await;
    assert!(answer.code == 503 && answer.text.contains(r#"node \"a\" did not answer"#), "{}", answer.text);
}

#[tokio::test(start_paused = true)]
async fn no_role_lets_a_node_write_what_is_anothers_or_bind_a_pod() {
    let admin = Server::start().await;
    for node in ["a", "b"] {
        admin.api.enroll(node, node).await.unwrap();
        admin.ok("POST", PODS, pod(node, json!({"nodeName": node}))).await;
        admin.ok("POST", EVENTS, event(node, node, node)).await;
        admin.ok("POST", LEASES, named(node)).await;
    }
    admin.ok("POST", PODS, pod("pending", json!({}))).await;
    let binding = json!({
        "metadata": {"name": "nodes"}, "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "Group", "name": "system:nodes"}],
    });
    admin.ok("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await;

    let (node, view) = (as_node(&admin, "a", "a"), "/apis/events.k8s.io/v1/namespaces/default/events");
    let (label, status) =
        (json!({"metadata": {"labels": {"kubernetes.io/os": "x"}}}), json!({"status": {"phase": "Running"}}));
    for (method, collection, rest, body, code) in [
        ("PATCH", view, "a", &label, 200),
        ("PATCH", view, "b", &label, 403),
        ("DELETE", view, "b", &Value::Null, 403),
        ("PATCH", EVENTS, "b", &label, 403),
        ("PATCH", NODES, "b", &label, 403),
        ("PATCH", NODES, "b/status", &status, 403),
        ("DELETE", NODES, "b", &Value::Null, 403),
        ("PATCH", LEASES, "b", &label, 403),
        ("DELETE", LEASES, "b", &Value::Null, 403),
        ("PATCH", PODS, "b/status", &status, 403),
        ("DELETE", PODS, "b", &Value::Null, 403),
        ("POST", PODS, "b/eviction", &named("b"), 403),
        ("POST", PODS, "pending/binding", &json!({"metadata": {"name": "pending"}, "target": {"name": "a"}}), 403),
    ] {
        let answer = node.send(method, &format!("{collection}/{rest}"), body.clone()).await;
        assert_eq!(answer.code, code, "{method} {collection}/{rest}: {}", answer.text);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_reads_only_its_pods_claims_and_its_volumes_and_removes_only_its_finalizer() {
    const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
    const VOLUMES: &str = "/api/v1/persistentvolumes";
    let (admin, size, modes) = (Server::start().await, json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
    let volume = |name: &str, node: &str, holder: Value| {
        let labels = json!({"coracle/node": node});
        json!({
            "metadata": {"name": name, "labels": labels, "finalizers": ["coracle/volume-data"]},
            "spec": {"capacity": size, "accessModes": modes, "hostPath": {"path": "/srv"}, "claimRef": holder},
        })
    };
    let holder = |name: &str, uid: &Value| json!({"namespace": "default", "name": name, "uid": uid});
    for node in ["a", "b"] {
        admin.api.enroll(node, &format!("key-{node}")).await.unwrap();
        let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": node}}]);
        admin.ok("POST", PODS, pod(node, json!({"nodeName": node, "volumes": volumes}))).await;
        let spec = json!({"accessModes": modes, "resources": {"requests": size}});
        let claim = admin.ok("POST", CLAIMS, json!({"metadata": {"name": node}, "spec": spec})).await;
        admin.ok("POST", VOLUMES, volume(node, "", holder(node, &claim["metadata"]["uid"]))).await;
    }
    admin.ok("POST", VOLUMES, volume("earlier", "", holder("a", &json!("gone")))).await;
    for (name, node) in [("live", "a"), ("going", "a"), ("bound", "a"), ("theirs", "b")] {
        admin.ok("POST", VOLUMES, volume(name, node, Value::Null)).await;
        if name != "live" {
            admin.ok("DELETE", &format!("{VOLUMES}/{name}"), Value::Null).await;
        }
    }
    admin.ok("PATCH", &format!("{VOLUMES}/bound/status"), json!({"status": {"phase": "Bound"}})).await;

    let (node, none) = (as_node(&admin, "a", "key-a"), Value::Null);
    let release = json!({"metadata": {"finalizers": ["kubernetes.io/pv-protection"]}});
    let mut overreach = release.clone();
    overreach["spec"] = json!({"persistentVolumeReclaimPolicy": "Delete"});
    for (method, collection, rest, body, code) in [
        ("GET", CLAIMS, "/a", &none, 200),
        ("GET", CLAIMS, "/b", &none, 403),
        ("GET", CLAIMS, "", &none, 403),
        ("PATCH", CLAIMS, "/a", &json!({}), 403),
        ("GET", VOLUMES, "/a", &none, 200),
        ("GET", VOLUMES, "/live", &none, 200),
        ("GET", VOLUMES, "/b", &none, 403),
        ("GET", VOLUMES, "/earlier", &none, 403),
        ("GET", VOLUMES, "/missing", &none, 404),
        ("GET", VOLUMES, "?labelSelector=coracle/node=a", &none, 200),
        ("GET", VOLUMES, "?labelSelector=coracle/node=b", &none, 403),
        ("GET", VOLUMES, "?fieldSelector=metadata.name=missing", &none, 403),
        ("GET", VOLUMES, "", &none, 403),
        ("PUT", VOLUMES, "/missing", &volume("missing", "a", Value::Null), 404),
        ("POST", VOLUMES, "", &volume("missing", "a", Value::Null), 403),
        ("DELETE", VOLUMES, "/live", &none, 403),
        ("PATCH", VOLUMES, "/a", &json!({}), 403),
        ("PATCH", VOLUMES, "/live", &release, 403),
        ("PATCH", VOLUMES, "/bound", &release, 403),
        ("PATCH", VOLUMES, "/theirs", &release, 403),
        ("PATCH", VOLUMES, "/going/status", &json!({"status": {"phase": "Released"}}), 403),
        ("PATCH", VOLUMES, "/going", &json!({"metadata": {"finalizers": null}}), 403),
        ("PATCH", VOLUMES, "/going", &overreach, 403),
        ("PATCH", VOLUMES, "/going", &release, 200),
    ] {
        let answer = node.send(method, &format!("{collection}{rest}"), body.clone()).await;
        assert_eq!(answer.code, code, "{method} {collection}{rest} {body}: {}", answer.text);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_node_that_asks_for_it_gets_an_answer_with_no_object() {
    let admin = Server::start().await;
    admin.api.enroll("a", "key").await.unwrap();
    let (node, path) = (as_node(&admin, "a", "key"), format!("{LEASES}/a"));
    node.ok("POST", LEASES, named("a")).await;
    for (holder, (client, preference, code)) in
        [(&node, "return=minimal", 204), (&node, "", 200), (&admin, "return=minimal", 200)].into_iter().enumerate()
    {
        let spec = json!({"holderIdentity": holder.to_string()});
        let request = http::Request::patch(&path).header("content-type", "application/merge-patch+json");
        let request = request.header("prefer", preference).body(json!({"spec": spec}).to_string().into()).unwrap();
        assert_eq!(client.transport.send(request).await.unwrap().status(), code);
        assert_eq!(admin.get(&path).await.json["spec"], spec);
    }
}
