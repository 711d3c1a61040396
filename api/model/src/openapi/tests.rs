use serde_json::{Value, json};

use super::{v3_document, v3_index};
use crate::KINDS;

fn document(path: &str) -> Value {
    serde_json::from_slice(&v3_document(path).unwrap()).unwrap()
}

#[test]
fn the_index_leads_to_documents_whose_references_all_resolve() {
    let index: Value = serde_json::from_slice(&v3_index()).unwrap();
    for kind in KINDS {
        let url = index["paths"][&kind.path_prefix()[1..]]["serverRelativeURL"].as_str().unwrap();
        let document = document(url.strip_prefix("/openapi/v3/").unwrap());
        for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
            let pointer = reference.split('"').next().unwrap();
            assert!(document.pointer(pointer).is_some_and(Value::is_object), "{pointer}");
        }
    }
    assert_eq!(v3_document("apis/batch/v2"), None);
}

#[test]
fn every_kind_tells_kubectl_of_field_validation_and_strategic_merge() {
    for kind in KINDS {
        let scope = if kind.namespaced { "/namespaces/{namespace}" } else { "" };
        let url = format!("{}{scope}/{}/{{name}}", kind.path_prefix(), kind.plural);
        let paths = document(&kind.path_prefix()[1..])["paths"].take();
        let patch = &paths[&url]["patch"];
        let expected = json!({ "group": kind.group, "version": kind.version, "kind": kind.name });
        assert_eq!(patch["x-kubernetes-group-version-kind"], expected);
        for name in ["fieldValidation", "dryRun"] {
            assert!(patch["parameters"].as_array().unwrap().iter().any(|parameter| parameter["name"] == name));
        }
        let media = patch["requestBody"]["content"].as_object().unwrap();
        assert!(media.contains_key("application/strategic-merge-patch+json"));
        assert!(!media.contains_key("application/apply-patch+yaml"));
        for subresource in kind.subresources {
            assert!(paths[format!("{url}/{}", subresource.name())].is_object());
        }
    }
}

#[test]
fn lists_carry_their_merge_keys() {
    let document = document("apis/batch/v1");
    let volumes = &document["components"]["schemas"]["io.k8s.api.core.v1.PodSpec"]["properties"]["volumes"];
    assert_eq!(volumes["x-kubernetes-patch-merge-key"], "name");
    assert_eq!(volumes["x-kubernetes-patch-strategy"], "merge,retainKeys");
    assert_eq!(volumes["x-kubernetes-list-map-keys"], json!(["name"]));
}
