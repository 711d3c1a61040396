use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
const VOLUMES: &str = "/api/v1/persistentvolumes";

fn sized(size: &str) -> Value {
    json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}})
}

fn claim(name: &str, class: Option<&str>) -> Value {
    let mut claim = sized("1Gi");
    (claim["metadata"]["name"], claim["spec"]["storageClassName"]) = (name.into(), class.into());
    claim
}

fn volume() -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/a"}});
    json!({"metadata": {"name": "x"}, "spec": spec})
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_names_no_class_gets_the_newest_default() {
    let server = Server::start().await;
    let class_given = async |claim| {
        server.ok("POST", &format!("{CLAIMS}?dryRun=All"), claim).await["spec"]["storageClassName"].take()
    };
    assert_eq!(class_given(claim("c", None)).await, "local-path");
    server.ok("DELETE", &format!("{CLASSES}/local-path"), Value::Null).await;
    assert_eq!(class_given(claim("c", None)).await, Value::Null);
    for (name, is_default, wait) in [("a", "true", 2), ("c", "true", 0), ("b", "true", 2), ("d", "false", 0)] {
        let annotations = json!({"storageclass.kubernetes.io/is-default-class": is_default});
        let class = json!({"metadata": {"name": name, "annotations": annotations}, "provisioner": "p"});
        server.ok("POST", CLASSES, class).await;
        tokio::time::advance(Duration::from_secs(wait)).await;
    }
    assert_eq!(class_given(claim("c", None)).await, "b");
    assert_eq!(class_given(claim("c", Some(""))).await, "");
    let mut annotated = claim("c", None);
    annotated["metadata"]["annotations"] = json!({"volume.beta.kubernetes.io/storage-class": "a"});
    assert_eq!(class_given(annotated).await, Value::Null);
}

#[tokio::test(start_paused = true)]
async fn claims_and_volumes_get_their_finalizer_once_and_outlast_a_deletion() {
    let server = Server::start().await;
    for (path, object, finalizer) in
        [(CLAIMS, claim("x", None), "kubernetes.io/pvc-protection"), (VOLUMES, volume(), "kubernetes.io/pv-protection")]
    {
        let copy = server.ok("POST", &format!("{path}?dryRun=All"), object).await;
        assert_eq!(copy["metadata"]["finalizers"], json!([finalizer]));
        assert_eq!(server.ok("POST", path, copy).await["metadata"]["finalizers"], json!([finalizer]));
        server.ok("DELETE", &format!("{path}/x"), Value::Null).await;
        assert!(server.get(&format!("{path}/x")).await.json["metadata"]["deletionTimestamp"].is_string());
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_bound_claim_of_a_class_that_allows_it_may_grow() {
    let server = Server::start().await;
    for (name, allows) in [("elastic", true), ("rigid", false)] {
        let class = json!({"metadata": {"name": name}, "provisioner": "p", "allowVolumeExpansion": allows});
        server.ok("POST", CLASSES, class).await;
    }
    for (name, class, phase, code) in [
        ("a", Some("elastic"), "Bound", 200),
        ("b", Some("rigid"), "Bound", 403),
        ("c", Some("absent"), "Bound", 403),
        ("d", None, "Bound", 403),
        ("e", Some("elastic"), "Pending", 422),
        ("f", Some("rigid"), "Pending", 422),
    ] {
        let path = format!("{CLAIMS}/{name}");
        server.ok("POST", CLAIMS, claim(name, class)).await;
        server.ok("PATCH", &format!("{path}/status"), json!({"status": {"phase": phase}})).await;
        server.ok("PATCH", &path, sized("1024Mi")).await;
        assert_eq!(server.send("PATCH", &path, sized("2Gi")).await.code, code, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_volumes_new_phase_is_dated_by_the_server() {
    let server = Server::start().await;
    server.ok("POST", VOLUMES, volume()).await;
    tokio::time::advance(Duration::from_secs(60)).await;
    let bound = server.ok("PATCH", &format!("{VOLUMES}/x/status"), json!({"status": {"phase": "Bound"}})).await;
    assert_eq!(bound["status"]["lastPhaseTransitionTime"], "2030-01-01T00:01:00Z");
}
