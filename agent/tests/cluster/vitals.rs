//! What the running binary tells systemd and Prometheus, and `coracle status` about its manifests.

use std::{fs, os::unix::fs::PermissionsExt};

use tokio::net::UnixDatagram;

use crate::harness::*;

#[tokio::test]
async fn systemd_hears_that_the_server_is_ready_and_then_that_it_lives() {
    let site = Site::unprivileged();
    let socket = UnixDatagram::bind(site.path("notify")).unwrap();
    fs::set_permissions(site.path("notify"), fs::Permissions::from_mode(0o666)).unwrap();
    let mut command = site.command(&["server"]);
    command.env("NOTIFY_SOCKET", site.path("notify")).env("WATCHDOG_USEC", "300000");
    let _server = site.start(command);
    let mut buffer = [0; 512];
    for word in ["READY=1", "WATCHDOG=1", "WATCHDOG=1"] {
        eventually(word, async || {
            let length = socket.try_recv(&mut buffer).ok()?;
            String::from_utf8_lossy(&buffer[..length]).contains(word).then_some(())
        })
        .await;
    }
    assert!(site.ask(&["status"]).contains("Nodes"));
}

#[tokio::test]
async fn status_names_a_broken_manifest_and_metrics_cover_the_queues() {
    let site = Site::unprivileged();
    site.run(&[], async |server| {
        let file = site.path("data/manifests/site.yaml");
        fs::write(&file, "apiVersion: v1\nkind: ConfigMap\nmetadata: name: a\n").unwrap();
        let shows = async |text: &str| Some(site.ask(&["status"])).filter(|status| status.contains(text));
        let status = eventually("the file is named", async || shows("site.yaml").await).await;
        assert!(status.contains("line 3"), "{status}");
        fs::remove_file(file).unwrap();
        eventually("all is well", async || shows("Nothing needs attention").await).await;

        let metrics =
            server.client.request_text(http::Request::get("/metrics").body(Vec::new()).unwrap()).await.unwrap();
        for name in ["workqueue_depth{name=\"job-controller\"} 0", "scheduler_pending_pods{queue=\"active\"} 0"] {
            assert!(metrics.contains(name), "{name}: {metrics}");
        }
    })
    .await;
}
