//! Stopping pods for a shutdown, and taking coracle off a machine.

use std::fs;

use coracle_testkit::{Registry, TestImage};
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use crate::{
    harness::*,
    isolation::{container, create},
};

#[tokio::test]
async fn pods_are_stopped_gracefully_whether_coracle_runs_hangs_or_is_gone() {
    for signal in [None, Some(Signal::SIGSTOP), Some(Signal::SIGKILL)] {
        let site = Site::unprivileged();
        site.run(&[], async |server| {
            let file = site.path("events");
            let script =
                format!("trap 'echo stop >> {0}; exit' TERM; echo start >> {0}; sleep 200 & wait", file.display());
            let main = container("none", "main", &script, json!({}));
            create(
                server,
                "app",
                json!({"runtimeClassName": "host", "restartPolicy": "OnFailure", "containers": [main]}),
            )
            .await;
            let sees = async |events: &str| (fs::read_to_string(&file).ok()? == events).then_some(());
            eventually("it starts", async || sees("start\n").await).await;
            kill(server.pid(), signal).unwrap();
            site.ask(&["stop-pods"]);
            assert!(sees("start\nstop\n").await.is_some(), "{signal:?}");
            server.kill();
            *server = Server::start(&site, &[]).await;
            eventually("it starts again, although it ended with 0", async || sees("start\nstop\nstart\n").await).await;
        })
        .await;
    }
}

#[tokio::test]
async fn cleaning_up_leaves_the_data_and_purging_only_what_is_not_coracles() {
    let Some(site) = Site::privileged() else { return };
    let registry = Registry::start();
    let mut main = container(&registry.push("shell", "1", &TestImage::shell()), "main", "sleep 200", json!({}));
    main["ports"] = json!([{"containerPort": 80, "hostPort": 8080}]);
    let traces = || {
        let text =
            ["mountinfo", "net/dev"].map(|file| fs::read_to_string(format!("/proc/thread-self/{file}")).unwrap());
        let marks = ["/run/coracle", "/data/node/", "coracle0"];
        marks.map(|mark| text.concat().contains(mark))
    };
    let mut server = Server::start(&site, &[]).await;
    create(&server, "app", json!({"containers": [main], "shareProcessNamespace": true})).await;
    server.pod_in("app", "Running").await;
    let refusal = site.command(&["cleanup"]).output().unwrap();
    server.kill();
    let before = traces();
    site.ask(&["cleanup"]);
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("another coracle is using"));
    assert_eq!((before, traces()), ([true; 3], [false; 3]));
    assert!(site.path("data/state.db").exists());

    fs::write(site.path("data/images.tar"), "mine").unwrap();
    site.ask(&["cleanup", "--purge"]);
    let left: Vec<_> = fs::read_dir(site.path("data")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left, ["images.tar"]);
    assert_eq!(fs::read_dir("/run").unwrap().count(), 0);
}
