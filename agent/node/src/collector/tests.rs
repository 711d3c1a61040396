//! Collection and imports, on the whole node.

use coracle_model::kinds;
use coracle_runtime::image::{Images, Keyring};
use serde_json::{Value, json};

use crate::tests::{Bench, container, pass, with};

fn spec(image: &str, policy: &str) -> Value {
    json!({"containers": [with(container("main", "run"), json!({"image": image, "imagePullPolicy": policy}))]})
}

async fn pull(bench: &Bench, names: &[&str]) {
    for name in names {
        bench.host.images.pull(name, &Keyring::default()).await.unwrap();
        pass(1.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn above_85_percent_the_least_recently_used_images_go_until_80() {
    let bench = Bench::new().await;
    let images = &bench.host.images;
    pull(&bench, &["h:1", "g:1", "f:1", "e:1", "d:1", "c:1", "b:1", "a:1"]).await;
    images.find("h:1").await.unwrap();
    images.set_other_use(77);
    pass(300.0).await;
    assert_eq!(images.present().len(), 8);
    images.set_other_use(78);
    pass(300.0).await;
    assert_eq!(images.present(), ["a:1", "h:1"]);
}

#[tokio::test(start_paused = true)]
async fn images_that_are_imported_used_named_or_young_stay_and_without_the_server_all_do() {
    let bench = Bench::new().await;
    let images = &bench.host.images;
    images.import("imported:1");
    pull(&bench, &["docker.io/library/named:latest", "spare:1"]).await;
    bench.create("user", spec("used:1", "IfNotPresent")).await;
    let template = json!({"spec": with(spec("named", "Never"), json!({"restartPolicy": "Never"}))});
    bench.put(&kinds::JOB, "later", json!({"spec": {"suspend": true, "template": template}})).await;
    images.set_other_use(99);
    bench.set_link(false);
    pass(400.0).await;
    assert_eq!(images.present().len(), 4);

    bench.set_link(true);
    pass(120.0).await;
    pull(&bench, &["young:1"]).await;
    pass(100.0).await;
    assert_eq!(images.present(), ["docker.io/library/named:latest", "imported:1", "used:1", "young:1"]);
}

#[tokio::test(start_paused = true)]
async fn an_import_starts_the_pods_that_wait_for_it_unless_they_must_always_pull() {
    let bench = Bench::new().await;
    bench.host.images.set_available("late:1", false);
    for (name, policy) in [("never", "Never"), ("absent", "IfNotPresent"), ("always", "Always")] {
        bench.create(name, spec("late:1", policy)).await;
    }
    pass(205.0).await;
    assert_eq!(bench.summary("never").await, "Pending ErrImageNeverPull 0");
    assert_eq!(bench.summary("absent").await, "Pending ImagePullBackOff 0");
    bench.host.images.import("late:1");
    pass(0.5).await;
    assert_eq!(bench.summary("never").await, "Running up ready 0");
    assert_eq!(bench.summary("absent").await, "Running up ready 0");
    assert_eq!(bench.summary("always").await, "Pending ImagePullBackOff 0");
}

#[tokio::test(start_paused = true)]
async fn an_import_overtakes_a_pull_that_hangs() {
    let bench = Bench::new().await;
    bench.host.images.set_pull_time(std::time::Duration::from_secs(600));
    bench.create("pod", spec("late:1", "IfNotPresent")).await;
    bench.host.images.import("late:1");
    pass(3.0).await;
    assert_eq!(bench.summary("pod").await, "Running up ready 0");
}
