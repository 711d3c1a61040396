//! What removal frees and what it must leave, also when several processes share the store.

use coracle_testkit::oci_layout;

use super::{importing::stacked, *};
use crate::image::spellings;

#[tokio::test]
async fn an_image_goes_with_its_last_tag_and_frees_only_its_own_layers() {
    let Some(node) = Node::start() else { return };
    let (a, b) = (stacked("a"), stacked("b"));
    node.import(&oci_layout(&[("a:1", &a), ("a:2", &a), ("a:3", &a), ("b:1", &b)]));
    assert_eq!(node.store.remove("a:1").await.unwrap(), ["docker.io/library/a:1"]);
    assert_eq!(node.store.remove("a:1").await.unwrap(), [""; 0]);
    let listed = node.store.list().await.unwrap().remove(0);
    assert_eq!(listed.tags, ["docker.io/library/a:2", "docker.io/library/a:3"]);
    assert_eq!(node.store.remove(&listed.id).await.unwrap().len(), 3);
    assert_eq!(node.files("b:1").await, ["[base", "b"]);
    assert_eq!(names(&node.path("store/layers")).len(), 2);
}

#[tokio::test]
async fn a_layer_stays_while_its_image_is_held_or_a_container_runs_on_it() {
    let Some(node) = Node::start() else { return };
    let other = ImageStore::open(node.path("store")).unwrap().with_containers(node.path("run"));
    let image = node.pull(&TestImage::default().layer(layer_of("a"))).await;
    let layer = image.layers[0].clone();
    other.collect(Some(&image.id)).await.unwrap();
    assert!(other.list().await.unwrap().is_empty() && layer.exists());

    fs::create_dir_all(node.path("run/oci/c/bundle")).unwrap();
    let plan = json!({"isolation": {"Oci": {"layers": [layer]}}});
    fs::write(node.path("run/oci/c/bundle/plan.json"), plan.to_string()).unwrap();
    drop(image);
    other.collect(None).await.unwrap();
    assert!(layer.exists());
    fs::remove_dir_all(node.path("run/oci/c/bundle")).unwrap();
    other.collect(None).await.unwrap();
    assert!(!layer.exists());
}

#[tokio::test]
async fn an_imported_image_is_not_collected_even_after_a_pull_of_it() {
    let Some(node) = Node::start() else { return };
    let image = stacked("a");
    let reference = node.registry.push_manifest("app", "1", &image);
    node.import(&oci_layout(&[(&reference, &image)]));
    let id = node.pull_named(&reference).await.unwrap().id;
    node.store.collect(Some(&id)).await.unwrap();
    assert_eq!(node.files(&reference).await, ["[base", "a"]);
}

#[tokio::test]
async fn opening_and_sweeping_leave_the_work_of_another_alone() {
    let folder = TempDir::new().unwrap();
    let first = ImageStore::open(folder.path().into()).unwrap();
    let scratch = first.disk.scratch().unwrap();
    fs::create_dir(&scratch.path).unwrap();
    let second = ImageStore::open(folder.path().into()).unwrap();
    second.collect(None).await.unwrap();
    assert_ne!(second.disk.scratch().unwrap().path, scratch.path);
    assert!(scratch.path.exists());
}

#[tokio::test]
async fn a_store_opens_on_a_full_disk_and_works_once_there_is_room() {
    let Some(mut node) = Node::start() else { return };
    mount(None::<&str>, node.disk.path(), None::<&str>, MsFlags::MS_REMOUNT, Some("nr_inodes=64")).unwrap();
    fs::create_dir(node.path("filler")).unwrap();
    assert!((0..64).any(|number| fs::write(node.path(&format!("filler/{number}")), "").is_err()));
    node.store = ImageStore::open(node.path("new")).unwrap();
    node.store.proxies = Proxies::read(&|_| None);
    node.assert_refused(&node.registry.push("app", "1", &stacked("a")), "free some space").await;
    fs::remove_dir_all(node.path("filler")).unwrap();
    assert_eq!(node.pull(&stacked("a")).await.layers.len(), 2);
}

#[test]
fn a_tag_is_known_by_every_spelling_that_means_it() {
    let short = spellings("docker.io/library/app:latest");
    for name in ["app", "app:latest", "library/app", "docker.io/app", "index.docker.io/library/app:latest"] {
        assert!(short.contains(&name.into()), "{name}");
    }
    assert_eq!(spellings("r.test/app:1"), ["r.test/app:1"]);
    assert!(!spellings("docker.io/r.test/app:1").contains(&"r.test/app:1".into()));
}
