//! A real node on a small disk of its own.

use k8s_openapi::api::core::v1::Pod;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde_json::json;

use crate::harness::{Site, main_status, object, until};

#[tokio::test]
async fn the_pod_that_fills_the_disk_is_evicted_and_its_neighbour_is_not() {
    let Some(site) = Site::privileged() else { return };
    std::fs::create_dir(site.path("data")).unwrap();
    mount(Some("tmpfs"), &site.path("data"), Some("tmpfs"), MsFlags::empty(), Some("size=96m,mode=700")).unwrap();
    site.run(&[], async |server| {
        let pods = server.api::<Pod>();
        for (name, script) in [("quiet", "echo hello"), ("greedy", "cat /dev/zero > filler")] {
            let container =
                json!({"name": "main", "image": "none", "command": ["sh", "-c", format!("{script}; sleep 200")]});
            let spec = json!({"runtimeClassName": "host", "containers": [container]});
            pods.create(&Default::default(), &object(json!({"metadata": {"name": name}, "spec": spec}))).await.unwrap();
            server.pod_in(name, "Running").await;
        }
        let status = until(&pods, "greedy", "/status/phase", "Failed").await.status.unwrap();
        assert!(status.message.unwrap().starts_with("The node was low on resource: ephemeral-storage."));
        assert_eq!(main_status(&server.pod_in("quiet", "Running").await).restart_count, 0);
        assert_eq!(server.output("quiet").await, "hello\n");
    })
    .await;
    umount2(&site.path("data"), MntFlags::MNT_DETACH).unwrap();
}
