use coracle_client::Object;
use serde_json::{Value, json};

use super::{Claim, Class, Volume, claim, class, volume};
use crate::volume::{bind, reclaim};

fn next(claim: &Claim, volumes: &[Volume], classes: &[Class]) -> String {
    use bind::Step;
    let (volumes, classes) = (volumes.iter().collect(), classes.iter().collect());
    match bind::plan(&bind::Snapshot { claim, volumes, classes, selected_node_exists: true }) {
        Step::Wait(_, reason, _) | Step::MarkLost(reason, _) => reason.into(),
        Step::Reserve(volume) => format!("reserve {}", volume.name()),
        Step::Provision(_, node) => format!("provision on {node}"),
        Step::SetClass(class) => format!("class {}", class.name()),
        Step::AskProvisioner(_) => "ask".into(),
        _ => "another step".into(),
    }
}

fn spec(field: &str, value: Value) -> Value {
    json!({"spec": {field: value}})
}

fn naming(name: &str, uid: &str) -> Value {
    json!({"namespace": "default", "name": name, "uid": uid})
}

#[test]
fn a_claim_gets_the_smallest_volume_that_fits() {
    for (case, size, changes, chosen) in [
        ("smaller", "1024Mi", json!({}), "b"),
        ("too small", "1G", json!({}), "a"),
        ("another class", "1Gi", spec("storageClassName", json!("other")), "a"),
        ("lacks the mode", "1Gi", spec("accessModes", json!(["ReadOnlyMany"])), "a"),
        ("has modes to spare", "1Gi", spec("accessModes", json!(["ReadWriteOnce", "ReadWriteMany"])), "a"),
        ("a device", "1Gi", spec("volumeMode", json!("Block")), "a"),
        ("promised to another", "1Gi", spec("claimRef", naming("d", "")), "a"),
        ("held by a namesake", "1Gi", spec("claimRef", naming("c", "old")), "a"),
        ("larger but promised", "9Gi", spec("claimRef", naming("c", "")), "b"),
    ] {
        let volumes = [volume("a", "2Gi", json!({})), volume("b", size, changes)];
        assert_eq!(next(&claim("c", json!({})), &volumes, &[]), format!("reserve {chosen}"), "{case}");
    }
}

#[test]
fn a_claim_without_a_volume_is_provisioned_or_told_why_not() {
    let none = || json!({});
    let on_n = || json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "n"}}});
    let bound_to = |name| json!({"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"volumeName": name}});
    let default = json!({"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}});
    let volumes = [volume("tiny", "1Mi", none()), volume("taken", "1Gi", spec("claimRef", naming("d", "d")))];
    for (of_claim, of_class, expected) in [
        (none(), none(), "WaitForFirstConsumer"),
        (on_n(), none(), "provision on n"),
        (on_n(), json!({"provisioner": "rancher.io/local-path"}), "provision on n"),
        (on_n(), json!({"provisioner": "example.com/csi"}), "ask"),
        (none(), json!({"volumeBindingMode": "Immediate"}), "ProvisioningFailed"),
        (spec("volumeMode", json!("Block")), none(), "ProvisioningFailed"),
        (spec("accessModes", json!(["ReadWriteMany"])), none(), "ProvisioningFailed"),
        (spec("storageClassName", json!("")), default.clone(), "FailedBinding"),
        (spec("storageClassName", Value::Null), default, "class disk"),
        (spec("volumeName", json!("tiny")), none(), "VolumeMismatch"),
        (spec("volumeName", json!("taken")), none(), "FailedBinding"),
        (bound_to("taken"), none(), "ClaimMisbound"),
        (bound_to("gone"), none(), "ClaimLost"),
    ] {
        let case = format!("{of_claim} {of_class}");
        assert_eq!(next(&claim("c", of_claim), &volumes, &[class(of_class)]), expected, "{case}");
    }
}

#[test]
fn only_a_released_volume_of_ours_with_the_policy_delete_is_deleted() {
    let ours = Some("coracle/local-path");
    for (maker, policy, phase, deleting, node_exists, expected) in [
        (ours, "Delete", "Bound", false, true, "Mark(\"Released\")"),
        (ours, "Delete", "Bound", true, true, "Mark(\"Released\")"),
        (ours, "Delete", "Released", false, true, "Delete"),
        (ours, "Delete", "Released", true, true, "Rest"),
        (ours, "Delete", "Released", true, false, "LeaveData"),
        (ours, "Retain", "Released", false, true, "Rest"),
        (ours, "Retain", "Released", true, true, "LeaveData"),
        (Some("example.com/csi"), "Delete", "Released", false, true, "Rest"),
        (None, "Delete", "Released", false, true, "Fail(\"VolumeFailedDelete"),
        (None, "Recycle", "Released", false, true, "Fail(\"VolumeFailedRecycle"),
        (None, "Delete", "Failed", false, true, "Rest"),
    ] {
        let changes = json!({
            "metadata": {
                "annotations": maker.map(|maker| json!({"pv.kubernetes.io/provisioned-by": maker})),
                "finalizers": ["coracle/volume-data"],
                "deletionTimestamp": deleting.then_some("2030-01-01T00:00:00Z"),
            },
            "spec": {"claimRef": naming("c", "old"), "persistentVolumeReclaimPolicy": policy},
            "status": {"phase": phase},
        });
        let step = reclaim::plan(&volume("v", "1Gi", changes.clone()), Some(&claim("c", json!({}))), node_exists);
        assert!(format!("{step:?}").starts_with(expected), "{changes}: {step:?}");
    }
}

#[test]
fn a_selector_narrows_the_free_volumes_but_not_one_that_is_named() {
    let labelled = |name, size, tier| volume(name, size, json!({"metadata": {"labels": {"tier": tier}}}));
    let volumes = [volume("bare", "1Gi", json!({})), labelled("slow", "2Gi", "slow"), labelled("fast", "3Gi", "fast")];
    let tier = |operator, values: &[&str]| json!({"matchExpressions": [{"key": "tier", "operator": operator, "values": values}]});
    let nothing = json!({"matchLabels": {"tier": "none"}});
    let classes = [class(json!({"volumeBindingMode": "Immediate"}))];
    for (selector, expected) in [
        (json!({}), "reserve bare"),
        (json!({"matchLabels": {"tier": "fast"}}), "reserve fast"),
        (tier("Exists", &[]), "reserve slow"),
        (tier("In", &["fast", "faster"]), "reserve fast"),
        (tier("NotIn", &["slow"]), "reserve bare"),
        (tier("Resembles", &["slow"]), "ProvisioningFailed"),
        (nothing.clone(), "ProvisioningFailed"),
    ] {
        assert_eq!(next(&claim("c", spec("selector", selector.clone())), &volumes, &classes), expected, "{selector}");
    }
    let by_name = claim("c", json!({"spec": {"selector": nothing, "volumeName": "slow"}}));
    assert_eq!(next(&by_name, &volumes, &classes), "reserve slow");
    let promised = [volume("kept", "1Gi", spec("claimRef", naming("c", "")))];
    assert_eq!(next(&claim("c", spec("selector", nothing)), &promised, &classes), "reserve kept");
}
