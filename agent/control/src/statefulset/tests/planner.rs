use std::{sync::Arc, time::Duration};

use coracle_client::{Object, Typed};
use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{PersistentVolumeClaim, Pod},
};

use super::*;
use crate::{
    statefulset::{
        identity,
        plan::{self, Plan, Snapshot},
        storage::Storage,
    },
    workload::{
        Brakes, Stopwatch,
        builders::{at, pod},
        history::HASH_LABEL,
    },
};

/// A letter for each ordinal: `-` no pod, `a` available, `w` ready for 4 s, `p` pending, `t` terminating, `f` failed,
/// `s` succeeded. A capital is of the revision `new`, and the others are of `old`.
fn pods(picture: &str) -> Vec<Arc<Pod>> {
    let members = picture.chars().enumerate().filter(|(_, letter)| *letter != '-').map(|(ordinal, letter)| {
        let pod = pod(&format!("web-{ordinal}")).label(HASH_LABEL, if letter.is_uppercase() { "new" } else { "old" });
        match letter.to_ascii_lowercase() {
            'a' => pod.ready(-100),
            'w' => pod.ready(-4),
            't' => pod.ready(-100).deleted(0),
            'f' => pod.exited(1, 0),
            's' => pod.exited(0, 0),
            _ => pod,
        }
    });
    members.map(|pod| pod.build()).collect()
}

/// Plans in the course of an update from `old` to `new`. Two revisions came before them.
fn plan(mut set: StatefulSet, picture: &str, claims: &[Arc<PersistentVolumeClaim>]) -> Plan {
    set.status = from_value(json!({"replicas": 0, "currentRevision": "old", "currentReplicas": 3})).unwrap();
    let revision = |(name, number)| -> Arc<ControllerRevision> {
        let data = json!({"spec": {"template": overlay(template(name), json!({"$patch": "replace"}))}});
        from_value(json!({"metadata": {"name": name}, "revision": number, "data": data})).unwrap()
    };
    let revisions = &[("first", 1), ("second", 2), ("old", 3), ("new", 4)].map(revision);
    let snapshot =
        Snapshot { set: &set, pods: &pods(picture), revisions, claims, revision_named: &|_| None, taken: &|_| false };
    plan::plan(&snapshot, &mut Stopwatch::at(at(0)), &mut Brakes::default()).unwrap()
}

/// Such as `+web-0:old -web-2`.
fn steps(plan: &Plan) -> String {
    let created = plan.create.iter().map(|pod| {
        let image = pod.spec.as_ref().unwrap().containers[0].image.as_deref();
        assert_eq!(pod.label(HASH_LABEL), image);
        format!("+{}:{}", pod.name(), image.unwrap())
    });
    Vec::from_iter(created.chain(plan.delete.iter().map(|pod| format!("-{}", pod.name())))).join(" ")
}

fn claim(name: &str, metadata: Value) -> Arc<PersistentVolumeClaim> {
    from_value(json!({"metadata": overlay(json!({"name": name, "namespace": "default"}), metadata)})).unwrap()
}

#[test]
fn pods_start_stop_and_are_updated_in_the_order_that_the_policies_ask_for() {
    let (ordered, parallel) = (json!({}), json!({"podManagementPolicy": "Parallel"}));
    let (slow, held) = (json!({"minReadySeconds": 10}), json!({"updateStrategy": partition(2)}));
    let manual = json!({"updateStrategy": {"type": "OnDelete"}});
    let bare = json!({"updateStrategy": {"type": "RollingUpdate"}});
    let shifted = json!({"ordinals": {"start": 2}, "updateStrategy": partition(1)});
    for (case, spec, picture, expected) in [
        ("the lowest first", &ordered, "", "+web-0:new"),
        ("the next waits", &ordered, "P", ""),
        ("a gap is filled", &ordered, "A-A", "+web-1:new"),
        ("no successor beside a terminating pod", &ordered, "AT", ""),
        ("a failed pod", &ordered, "AFF", "-web-1"),
        ("ready is not available", &slow, "W", ""),
        ("the highest goes first", &ordered, "AAAAA", "-web-4"),
        ("and alone", &ordered, "AAAAT", ""),
        ("not while a member is sick", &ordered, "APAA", ""),
        ("a sick one goes", &ordered, "AAAAP", "-web-4"),
        ("unless a lower one is sick too", &ordered, "AAAPP", ""),
        ("all at once", &parallel, "-P", "+web-0:new +web-2:new"),
        ("all go at once", &parallel, "PSFATA", "-web-1 -web-2 -web-5 -web-3"),
        ("an update starts at the top", &ordered, "aaa", "-web-2"),
        ("after scaling down", &ordered, "aaaa", "-web-3"),
        ("it goes on", &ordered, "aaA", "-web-1"),
        ("it waits for availability", &slow, "aaW", ""),
        ("a sick old pod stops it", &ordered, "aap", ""),
        ("but not in parallel", &parallel, "aap", "-web-2"),
        ("which still updates one by one", &parallel, "aat", ""),
        ("and waits for the new pod", &parallel, "aaP", ""),
        ("and deletes a failed pod once", &parallel, "aaf", "-web-2"),
        ("a partition stops it", &held, "aaA", ""),
        ("below it the old comes back", &held, "-aA", "+web-0:old"),
        ("at it the new", &held, "aa", "+web-2:new"),
        ("with no partition, old where the update has yet to come", &bare, "-aA", "+web-0:old"),
        ("and new where it is", &bare, "aa", "+web-2:new"),
        ("down to the last", &bare, "-AA", "+web-0:new"),
        ("OnDelete waits", &manual, "aaa", ""),
        ("and makes the new", &manual, "-aa", "+web-0:new"),
        ("a partition counts from the start", &shifted, "aa", "+web-2:old"),
        ("pods below the start go", &shifted, "aaaAA", "-web-1"),
    ] {
        assert_eq!(steps(&plan(set(spec.clone()), picture, &[])), expected, "{case}");
    }
}

#[test]
fn the_status_counts_pods_and_ends_an_update_when_every_member_is_new_and_ready() {
    // Replicas, ready, available, current and updated.
    for (picture, counts, current, wake) in [
        ("atW", [3, 3, 2, 1, 1], "old", Some(6)),
        ("AAP", [3, 2, 2, 0, 3], "old", None),
        ("aAAA", [4, 4, 4, 1, 3], "old", None),
        ("AAA", [3, 3, 3, 3, 3], "new", None),
    ] {
        let Plan { status: it, wake_after, .. } = plan(set(json!({"minReadySeconds": 10})), picture, &[]);
        let found =
            [Some(it.replicas), it.ready_replicas, it.available_replicas, it.current_replicas, it.updated_replicas];
        assert_eq!(found.map(Option::unwrap_or_default), counts, "{picture}");
        assert_eq!((it.current_revision.unwrap(), it.update_revision.unwrap()), (current.into(), "new".into()));
        assert_eq!(wake_after, wake.map(Duration::from_secs), "{picture}");
    }
}

#[test]
fn only_revisions_out_of_use_count_against_the_limit() {
    for (limit, pruned) in [(0, vec!["first", "second"]), (1, vec!["first"]), (2, vec![]), (-1, vec![])] {
        let plan = plan(set(json!({"revisionHistoryLimit": limit})), "", &[]);
        assert_eq!(Vec::from_iter(plan.prune.iter().map(|revision| revision.name())), pruned, "{limit}");
    }
}

#[test]
fn the_largest_set_is_planned_a_part_at_a_time() {
    let spec = json!({"replicas": i32::MAX, "ordinals": {"start": i32::MAX}, "podManagementPolicy": "Parallel"});
    assert_eq!(plan(set(spec), "", &[]).create.len(), 250);
}

#[test]
fn an_ordinal_has_one_name() {
    let set = set(json!({}));
    assert_eq!(["web-0", "web-10"].map(|name| identity::ordinal_of(&set, name)), [Some(0), Some(10)]);
    for name in ["web", "web-", "web-01", "web-+1", "web--1", "web-a-1", "web-99999999999999999999999"] {
        assert_eq!(identity::ordinal_of(&set, name), None, "{name}");
    }
}

#[test]
fn a_claim_on_its_way_out_holds_its_pod_back() {
    let owned = |owner| json!({"ownerReferences": [owner]});
    let mut namesake = set(json!({})).as_controller();
    namesake.uid = "earlier".into();
    let pod = pods("A")[0].as_controller();
    for (case, when_scaled, metadata, creates) in [
        ("a sound one", "Delete", json!({}), 1),
        ("being deleted", "Retain", json!({"deletionTimestamp": at(0)}), 0),
        ("owned by a pod that is gone", "Delete", owned(pod.clone()), 0),
        ("which Retain rescues", "Retain", owned(pod), 1),
        ("owned by a set that is gone", "Retain", owned(namesake), 0),
    ] {
        let plan = plan(set_with_claims(1, "Retain", when_scaled), "", &[claim("data-web-0", metadata)]);
        assert_eq!(
            (plan.create.len(), plan.obstacle.is_none(), plan.claims.len()),
            (creates, creates == 1, 0),
            "{case}"
        );
    }
    assert_eq!(plan(set_with_claims(2, "Retain", "Retain"), "AP", &[]).claims[0].name(), "data-web-1");
}

#[test]
fn a_claim_has_the_owners_that_the_policy_calls_for() {
    let member = pods("A").remove(0);
    let (by_set, by_pod) = (set(json!({})).as_controller(), member.as_controller());
    let stranger = pod("other").build().as_controller();
    // Whether the member is wanted, and whether it has a pod.
    let (staying, leaving, gone) = ((1, true), (0, true), (0, false));
    for (case, [deleted, scaled], (replicas, has_pod), before, after) in [
        ("retained", ["Retain", "Retain"], leaving, vec![], vec![]),
        ("with the set", ["Delete", "Retain"], leaving, vec![], vec![&by_set]),
        ("not yet scaled down", ["Retain", "Delete"], staying, vec![], vec![]),
        ("with the pod", ["Delete", "Delete"], leaving, vec![&by_set], vec![&by_pod]),
        ("scaled up again", ["Delete", "Delete"], staying, vec![&by_pod], vec![&by_set]),
        ("now retained", ["Retain", "Retain"], leaving, vec![&by_pod], vec![]),
        ("now retained, long after its pod", ["Retain", "Retain"], gone, vec![&by_set], vec![]),
        ("retained earlier", ["Delete", "Delete"], gone, vec![], vec![]),
        ("another controls it", ["Delete", "Delete"], leaving, vec![&stranger], vec![&stranger]),
    ] {
        let (set, claim) =
            (set_with_claims(replicas, deleted, scaled), claim("data-web-0", json!({"ownerReferences": before})));
        let storage = Storage::new(&set, set.spec.as_ref().unwrap(), &[]);
        assert_eq!(Vec::from_iter(&storage.owners(&claim, 0, has_pod.then_some(&member))), after, "{case}");
    }
}
