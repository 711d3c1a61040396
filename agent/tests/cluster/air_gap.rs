//! `coracle image` and the folder of archives, with no registry.

use std::fs;

use coracle_testkit::{Compression, Registry, TestImage, docker_save, oci_layout, tar_of};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::harness::*;

fn pod(name: &str, command: &[&str]) -> Pod {
    let main =
        json!({"name": "main", "image": format!("gap.test/{name}:1"), "imagePullPolicy": "Never", "command": command});
    let spec = json!({"restartPolicy": "Never", "terminationGracePeriodSeconds": 0, "containers": [main]});
    object(json!({"metadata": {"name": name}, "spec": spec}))
}

fn refusal(site: &Site, words: &[&str]) -> String {
    let output = site.command(words).output().unwrap();
    assert!(!output.status.success(), "{words:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn waiting_pods_start_from_imported_images_which_then_cannot_be_removed() {
    let Some(site) = Site::privileged() else { return };
    let shell = TestImage::shell();
    fs::write(site.path("saved.tar"), tar_of(&docker_save(&[(&["gap.test/saved:1"], &shell)]), Compression::None))
        .unwrap();
    site.run(&[], async |server| {
        let pods = server.api::<Pod>();
        for pod in [pod("saved", &["sleep", "600"]), pod("dropped", &["true"])] {
            let name = pods.create(&Default::default(), &pod).await.unwrap().metadata.name.unwrap();
            until(&pods, &name, "/status/containerStatuses/0/state/waiting/reason", "ErrImageNeverPull").await;
        }
        assert_eq!(site.ask(&["image", "import", "saved.tar"]), "imported gap.test/saved:1\n");
        server.pod_in("saved", "Running").await;
        assert!(refusal(&site, &["image", "remove", "gap.test/saved:1"]).contains("used by the pod default/saved"));

        fs::create_dir(site.path("data/images")).unwrap();
        fs::write(site.path("data/images/broken.tar"), [7; 600]).unwrap();
        let archive = tar_of(&oci_layout(&[("gap.test/dropped:1", &shell)]), Compression::None);
        fs::write(site.path("data/images/dropped.tar"), archive).unwrap();
        server.pod_in("dropped", "Succeeded").await;
        assert!(site.log().contains("broken.tar: cannot read it"));

        // With no record left, only the running container speaks for the layers.
        fs::remove_dir_all(site.path("data/images")).unwrap();
        for record in fs::read_dir(site.path("data/image-store/images")).unwrap() {
            fs::write(record.unwrap().path(), "").unwrap();
        }
        assert!(refusal(&site, &["image", "remove", "gap.test/saved:1"]).contains("has no image"));
        assert_ne!(fs::read_dir(site.path("data/image-store/layers")).unwrap().count(), 0);
    })
    .await;
}

#[test]
fn images_are_pulled_listed_and_removed_while_coracle_is_stopped() {
    let Some(site) = Site::privileged() else { return };
    let list = || serde_json::from_str::<Value>(&site.ask(&["image", "list", "-o", "json"])).unwrap();
    assert_eq!(list(), json!([]));
    let registry = Registry::start();
    let reference = registry.push("app", "1", &TestImage::new(&[coracle_testkit::Entry::file("a", "a")]));
    site.ask(&["image", "pull", &reference]);
    assert_eq!((&list()[0]["tags"], &list()[0]["imported"]), (&json!([reference]), &json!(false)));
    assert!(site.ask(&["image", "list"]).contains(&reference));
    assert!(refusal(&site, &["image", "import", "absent.tar"]).contains("cannot import absent.tar"));
    site.ask(&["image", "remove", &reference]);
    assert_eq!(list(), json!([]));
    assert_eq!(fs::read_dir(site.path("data/image-store/layers")).unwrap().count(), 0);
}
