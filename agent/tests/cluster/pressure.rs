//! A real node on a small disk of its own.

use k8s_openapi::api::core::v1::Pod;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde_json::json;

use crate::harness::{Site, main_status, object, until};

#[tokio::test]
async fn the_pod_that_fills_the_disk_is_evicted_and_its_neighbour_is_not() {
    let Some(site) = Site::privileged() else { return };
    let data = site.path("data");
    std::fs::create_dir(&data).unwrap();
    mount(Some("tmpfs"), &data, Some("tmpfs"), MsFlags::empty(), Some("size=96m,mode=700")).unwrap();
    // A host process has no writable layer, so it writes beside its log, which counts the same.
    let fill = format!("cd {}/*/host/*_greedy_0 && head -c 100000000 /dev/zero > filler", data.display());
    site.run(&[], async |server| {
        let pods = server.api::<Pod>();
        for (name, script) in [("quiet", "echo hello"), ("greedy", &fill)] {
            let command = ["sh", "-c", &format!("{script}; sleep 200")];
            let containers = json!([{"name": name, "image": "none", "command": command}]);
            let spec = json!({"runtimeClassName": "host", "containers": containers});
            pods.create(&Default::default(), &object(json!({"metadata": {"name": name}, "spec": spec}))).await.unwrap();
            server.pod_in(name, "Running").await;
        }
        let status = until(&pods, "greedy", "/status/phase", "Failed").await.status.unwrap();
        assert!(status.message.unwrap().starts_with("The node was low on resource: ephemeral-storage."));
        assert_eq!(main_status(&server.pod_in("quiet", "Running").await).restart_count, 0);
        assert_eq!(server.output("quiet").await, "hello\n");
    })
    .await;
    umount2(&data, MntFlags::MNT_DETACH).unwrap();
}
