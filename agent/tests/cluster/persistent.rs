//! Provisioned volumes, from a claim to a folder and back, with real containers.

use std::{fs, os::unix::fs::MetadataExt};

use coracle_testkit::{Registry, TestImage};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::Api;
use nix::mount::{MsFlags, mount, umount};
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_claim_keeps_its_data_between_pods_until_it_is_deleted_and_nothing_is_mounted_in_it() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let image = registry.push("shell", "1", &TestImage::shell());
    site.run(&[], async |server| {
        let (claims, pods) = (server.api::<PersistentVolumeClaim>(), server.api::<Pod>());
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
        claims.create(&Default::default(), &object(json!({"metadata": {"name": "data"}, "spec": spec}))).await.unwrap();
        for (name, user, output) in [("first", 1000, "first\n"), ("second", 1001, "first\nsecond\n")] {
            let script = format!("echo {name} >> /data/visits; cat /data/visits");
            let pod = json!({"metadata": {"name": name}, "spec": {
                "restartPolicy": "Never", "securityContext": {"runAsUser": user, "fsGroup": user + 1000},
                "containers": [{"name": "main", "image": image, "command": ["sh", "-c", script],
                    "volumeMounts": [{"name": "data", "mountPath": "/data", "subPath": "part"}]}],
                "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
            }});
            pods.create(&Default::default(), &object(pod)).await.unwrap();
            server.pod_in(name, "Succeeded").await;
            assert_eq!(server.output(name).await, output);
            pods.delete(name, &Default::default()).await.unwrap();
        }
        let name = claims.get("data").await.unwrap().spec.unwrap().volume_name.unwrap();
        let folder = site.path("data/volumes").join(&name);
        assert_eq!(folder.join("part/visits").metadata().unwrap().gid(), 2001);

        let (inner, elsewhere) = (folder.join("part"), site.path("elsewhere"));
        fs::create_dir(&elsewhere).and(fs::write(elsewhere.join("file"), "kept")).unwrap();
        mount(Some(&elsewhere), &inner, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
        claims.delete("data", &Default::default()).await.unwrap();
        eventually("the refusal", async || site.log().contains("part is a mount").then_some(())).await;
        umount(&inner).unwrap();
        let volumes = Api::<PersistentVolume>::all(server.client.clone());
        eventually("the volume's end", async || volumes.get_opt(&name).await.unwrap().is_none().then_some(())).await;
        assert!(!folder.exists() && elsewhere.join("file").exists());
    })
    .await;
}

#[tokio::test]
async fn a_purge_keeps_volumes_and_leaves_a_folder_that_can_be_used_again() {
    let Some(site) = Site::privileged() else { return };
    let volume = site.path("data/volumes/pvc-1");
    fs::create_dir_all(&volume).and(fs::write(volume.join("file"), "kept")).unwrap();
    site.run(&[], async |_| {}).await;
    for _ in 0..2 {
        assert!(site.ask(&["cleanup", "--purge"]).contains("The persistent volumes are kept"));
        assert_eq!(fs::read_dir(site.path("data")).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(volume.join("file")).unwrap(), "kept");
    }
    fs::remove_dir_all(volume).unwrap();
    assert!(!site.ask(&["cleanup", "--purge"]).contains("volumes") && !site.path("data").exists());
}
