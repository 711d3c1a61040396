//! Claims and provisioned volumes on the whole node. The tests play the controller's part.

use coracle_client::{Object, ObjectKey, Write};
use coracle_model::{
    kinds::{PERSISTENT_VOLUME, PERSISTENT_VOLUME_CLAIM, Subresource},
    volumes::*,
};
use serde_json::{Value, json};

use crate::{Ownership, tests::*};

const RUNNING: &str = "Running up ready 0";

fn user_of(claim: &str, read_only: bool) -> Value {
    let mounts = json!({"volumeMounts": [{"name": "v", "mountPath": "/v", "subPath": "part"}]});
    json!({
        "containers": [with(container("main", "stubborn"), mounts)],
        "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": claim, "readOnly": read_only}}],
        "securityContext": {"fsGroup": 7, "fsGroupChangePolicy": "OnRootMismatch"},
    })
}

fn local(path: &str, node: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    json!({"local": {"path": path}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
}

fn provisioned(name: &str, policy: &str) -> Value {
    with(local(&format!("{FOLDER}/{name}"), "n1"), json!({"persistentVolumeReclaimPolicy": policy}))
}

impl Bench {
    /// Makes a claim and a volume of one name, bound to each other. Only its path tells a provisioned volume.
    async fn bind(&self, name: &str, source: Value) {
        let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
        let spec = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
        self.put(&PERSISTENT_VOLUME_CLAIM, name, json!({"spec": spec})).await;
        let claim = self.client.get_metadata(&PERSISTENT_VOLUME_CLAIM, &key(name)).await.unwrap().unwrap();
        let holder = json!({"namespace": "default", "name": name, "uid": claim.uid()});
        let volume = json!({
            "metadata": {
                "name": name, "labels": {NODE_LABEL: "n1"}, "annotations": {PROVISIONED_BY: PROVISIONER},
                "finalizers": [DATA_FINALIZER],
            },
            "spec": with(source, json!({"accessModes": modes, "capacity": size, "claimRef": holder})),
        });
        self.write(Write::create_value(&PERSISTENT_VOLUME, ObjectKey::cluster(name), &volume)).await;
        self.set_phase(name, "Bound").await;
        let bound = json!({"status": {"phase": "Bound"}});
        self.write(Write::merge(&PERSISTENT_VOLUME_CLAIM, key(name), &bound).through(Subresource::Status)).await;
    }

    async fn set_phase(&self, name: &str, phase: &str) {
        let patch = json!({"status": {"phase": phase}});
        self.write(Write::merge(&PERSISTENT_VOLUME, ObjectKey::cluster(name), &patch).through(Subresource::Status))
            .await;
    }

    async fn edit_volume(&self, name: &str, patch: Value) {
        self.write(Write::merge(&PERSISTENT_VOLUME, ObjectKey::cluster(name), &patch)).await;
    }

    async fn delete_volume(&self, name: &str) {
        let volume = self.client.get_metadata(&PERSISTENT_VOLUME, &ObjectKey::cluster(name)).await.unwrap().unwrap();
        self.write(Write::delete_with(&PERSISTENT_VOLUME, &volume, None, None)).await;
    }

    async fn is_held(&self, name: &str) -> bool {
        let volume = self.client.get_metadata(&PERSISTENT_VOLUME, &ObjectKey::cluster(name)).await.unwrap();
        volume.is_some_and(|volume| volume.finalizers().iter().any(|finalizer| finalizer == DATA_FINALIZER))
    }

    async fn assert_waits(&self, pod: &str, why: &str) {
        let waiting = &self.status(pod).await["containerStatuses"][0]["state"]["waiting"];
        assert_eq!(waiting["reason"], "ContainerCreating", "{why}");
        assert!(waiting["message"].as_str().unwrap().contains(why), "{waiting} lacks {why}");
        assert!(self.reasons(pod).await.contains(&"FailedMount".to_owned()), "{why}");
    }

    /// The source of the last container's `/v`, and whether it is read-only.
    fn mounted(&self) -> (String, bool) {
        let mounts = self.host.oci.starts().pop().unwrap().1.mounts;
        let mount = mounts.into_iter().find(|mount| mount.target == "/v").unwrap();
        (mount.source.join(mount.sub_path.unwrap()).display().to_string(), mount.read_only)
    }
}

#[tokio::test(start_paused = true)]
async fn each_source_is_mounted_and_only_a_writable_local_one_changes_group() {
    let bench = Bench::new().await;
    ["/a", "/b"].into_iter().for_each(|path| bench.host.machine.add_host_path(path));
    for (name, source, read_only, path, is_regrouped) in [
        ("a", local("/a", "n1"), false, "/a", true),
        ("b", local("/b", "n1"), true, "/b", false),
        ("c", json!({"hostPath": {"path": "/c", "type": "DirectoryOrCreate"}}), false, "/c", false),
        ("d", provisioned("d", "Delete"), false, "/fake/volumes/d", true),
    ] {
        bench.bind(name, source).await;
        let saves = bench.host.machine.saves();
        bench.create(name, user_of(name, read_only)).await;
        assert_eq!(bench.mounted(), (format!("{path}/part"), read_only));
        assert_eq!(bench.host.machine.saves() - saves, 1);
        let expected = is_regrouped.then_some(Ownership { group: 7, trusts_top: true });
        assert_eq!(bench.host.machine.ownership(path), expected, "{name}");
    }
    bench.create("second", with(user_of("a", false), json!({"securityContext": {"fsGroup": 8}}))).await;
    assert_eq!((&*bench.summary("second").await, bench.host.machine.ownership("/a").unwrap().group), (RUNNING, 7));
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_cannot_be_mounted_says_why() {
    let bench = Bench::new().await;
    for (name, source, why) in [
        ("a", json!({"nfs": {"server": "files", "path": "/"}}), "has the source nfs"),
        ("b", with(local("/b", "n1"), json!({"volumeMode": "Block"})), "volumeMode Block"),
        ("c", local("/c", "n2"), "does not admit node \"n1\""),
        ("d", json!({"hostPath": {"path": "/d", "type": "Directory"}}), "not found"),
    ] {
        bench.bind(name, source).await;
        bench.create(name, user_of(name, false)).await;
        pass(1.0).await;
        bench.assert_waits(name, why).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_starts_once_its_claim_is_mended_and_again_after_a_boot_with_no_server() {
    let mut bench = Bench::new().await;
    let uid = bench.create("p", user_of("a", false)).await;
    pass(60.0).await;
    bench.assert_waits("p", "persistentvolumeclaim \"a\" not found").await;
    bench.set_link(false);
    bench.bind("a", local("/a", "n1")).await;
    let claim = bench.client.get_metadata(&PERSISTENT_VOLUME_CLAIM, &key("a")).await.unwrap().unwrap();
    bench.edit_volume("a", json!({"spec": {"claimRef": {"uid": "earlier"}}})).await;
    bench.set_link(true);
    pass(10.0).await;
    bench.assert_waits("p", "is not bound to this claim").await;
    bench.edit_volume("a", json!({"spec": {"claimRef": {"uid": claim.uid()}}})).await;
    pass(6.0).await;
    bench.assert_waits("p", "the path /a of persistentvolume \"a\" is not an existing folder").await;
    bench.host.machine.add_host_path("/a");
    pass(10.0).await;
    assert_eq!(bench.summary("p").await, RUNNING);

    bench.crash().await;
    bench.host.cut_power(true);
    bench.set_link(false);
    bench.start().await;
    pass(10.0).await;
    assert_eq!((bench.starts(&uid).len(), &*bench.mounted().0), (2, "/a/part"));
}

#[tokio::test(start_paused = true)]
async fn only_a_released_volume_that_is_deleted_under_the_policy_delete_is_erased() {
    let bench = Bench::new().await;
    for (name, policy, phase, is_deleted, is_held, is_kept) in [
        ("erased", "Delete", "Released", true, false, false),
        ("retained", "Retain", "Released", true, false, true),
        ("bound", "Delete", "Bound", true, true, true),
        ("available", "Delete", "Available", true, false, true),
        ("undeleted", "Delete", "Released", false, true, true),
    ] {
        bench.bind(name, provisioned(name, policy)).await;
        bench.create(name, user_of(name, false)).await;
        bench.delete(name, Some(0)).await;
        pass(5.0).await;
        bench.set_phase(name, phase).await;
        if is_deleted {
            bench.delete_volume(name).await;
        }
        let has_data = bench.host.machine.provisioned().contains(&name.to_owned());
        assert_eq!((bench.is_held(name).await, has_data), (is_held, is_kept), "{name}");
    }
    // A volume that vanishes, as in a restore.
    bench.edit_volume("bound", json!({"metadata": {"finalizers": null}})).await;
    bench.link.reads.lock().clear();
    pass(200.0).await;
    assert_eq!(bench.host.machine.provisioned(), ["available", "bound", "retained", "undeleted"]);
    assert!(!bench.link.reads.lock().iter().any(|read| read.contains("persistentvolume")));
}

#[tokio::test(start_paused = true)]
async fn data_outlasts_the_last_pod_that_uses_it_even_across_a_restart() {
    let mut bench = Bench::new().await;
    bench.bind("a", provisioned("a", "Delete")).await;
    bench.create("p", user_of("a", false)).await;
    bench.set_phase("a", "Released").await;
    bench.delete_volume("a").await;
    bench.crash().await;
    bench.start().await;
    bench.delete("p", Some(20)).await;
    pass(19.0).await;
    assert_eq!((bench.is_held("a").await, bench.host.machine.provisioned().len()), (true, 1));
    pass(2.0).await;
    assert_eq!((bench.is_held("a").await, bench.host.machine.provisioned().len()), (false, 0));
}
