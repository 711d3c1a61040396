//! Data folders and backups that earlier versions wrote must keep opening. `../formats/README.md` describes them.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
};

use coracle_testkit::{Compression, Entry, TestImage, oci_layout, tar_of};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Node, Pod, Secret, Service},
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use nix::mount::{MsFlags, mount};
use serde_json::{Value, json};

use crate::harness::*;

/// Names the folder of `formats` that is to be written anew.
const WRITE: &str = "CORACLE_TEST_WRITE_FORMAT";
const MACHINE_ID: &str = "/etc/machine-id";
const IMAGE: &str = "formats.test/label:1";
/// Each pod prints its name, on this node.
const PODS: [(&str, &str); 2] = [("count", "till"), ("weigh", "scale")];
const MANIFESTS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: prices.formats.test}
spec:
  group: formats.test
  scope: Namespaced
  names: {plural: prices, kind: Price}
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, properties: {cents: {type: integer}}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: from-file, namespace: default}, data: {key: value}}
";

fn formats() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats")
}

fn prices(server: &Server) -> Api<DynamicObject> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("formats.test", "v1", "Price"));
    Api::default_namespaced_with(server.client.clone(), &kind)
}

fn start_agent(site: &Site, server: &Server) -> Process {
    site.spawn(&[
        "agent",
        &format!("--server={}", server.config.cluster_url),
        "--token-file=token",
        "--node-name=scale",
    ])
}

/// Copies all but locks, sockets, reserves and the emptied log, as private files of `owner`.
fn copy(from: &Path, to: &Path, owner: u32) {
    let name = from.file_name().unwrap().to_str().unwrap();
    if ["run", "lock", "reserve", "state.db-lock", "state.db-shm", "state.db-wal"].contains(&name) {
        return;
    }
    if from.is_dir() {
        fs::create_dir(to).unwrap();
        fs::read_dir(from).unwrap().flatten().for_each(|entry| copy(&entry.path(), &to.join(entry.file_name()), owner));
    } else {
        fs::copy(from, to).unwrap();
    }
    fs::set_permissions(to, Permissions::from_mode(if from.is_dir() { 0o700 } else { 0o600 })).unwrap();
    chown(to, Some(owner), None).unwrap();
}

/// A device with a copy of `from` under this name.
fn site_with(from: &Path, name: &str) -> Site {
    let site = Site::unprivileged();
    copy(from, &site.path(name), fs::metadata(site.path(".")).unwrap().uid());
    site
}

/// Empties the log into the database, and cuts off the reserve that follows the last page.
fn shrink(database: &Path) {
    drop(coracle_store::Sqlite::open(database).unwrap());
    let bytes = fs::read(database).unwrap();
    let page_size = u16::from_be_bytes(bytes[16..18].try_into().unwrap());
    let pages = u32::from_be_bytes(bytes[28..32].try_into().unwrap());
    fs::write(database, &bytes[..usize::from(page_size) * pages as usize]).unwrap();
}

/// Needs root, for the image.
async fn write_sample(folder: &Path) {
    let (site, device) = (Site::unprivileged(), Site::unprivileged());
    let (server, new) = (Server::start(&site, &[]).await, Default::default());
    fs::write(site.path("data/manifests/shop.yaml"), MANIFESTS).unwrap();
    fs::copy(site.path("data/join-token"), device.path("token")).unwrap();
    fs::set_permissions(device.path("token"), Permissions::from_mode(0o644)).unwrap();
    let agent = start_agent(&device, &server);
    until(&Api::<Node>::all(server.client.clone()), "scale", "/metadata/name", "scale").await;

    let price = json!({"apiVersion": "formats.test/v1", "kind": "Price", "metadata": {"name": "tea"}, "cents": 250});
    eventually("the kind is served", async || prices(&server).create(&new, &object(price.clone())).await.ok()).await;
    until(&server.api::<ConfigMap>(), "from-file", "/data/key", "value").await;
    let secret = json!({"metadata": {"name": "pin"}, "stringData": {"pin": "1234"}});
    server.api::<Secret>().create(&new, &object(secret)).await.unwrap();
    let service = json!({"metadata": {"name": "shop"}, "spec": {"ports": [{"port": 80}]}});
    server.api::<Service>().create(&new, &object(service)).await.unwrap();
    let spec = |name: &str, node: &str| {
        let main = json!({"name": "main", "image": "host", "command": ["/bin/echo", name]});
        json!({"runtimeClassName": "host", "nodeName": node, "restartPolicy": "Never", "containers": [main]})
    };
    let job = json!({"metadata": {"name": "close"}, "spec": {"template": {"spec": spec("close", "till")}}});
    server.api::<Job>().create(&new, &object(job)).await.unwrap();
    until(&server.api::<Job>(), "close", "/status/succeeded", 1).await;
    for (name, node) in PODS {
        let pod = json!({"metadata": {"name": name}, "spec": spec(name, node)});
        server.api::<Pod>().create(&new, &object(pod)).await.unwrap();
        server.pod_in(name, "Succeeded").await;
    }
    site.ask(&["backup", "backup"]);
    drop((agent, server));

    shrink(&site.path("data/state.db"));
    copy(&site.path("data"), &site.path("of-root"), 0);
    let image = TestImage::new(&[Entry::file("label", "tea")]);
    fs::write(site.path("image.tar"), tar_of(&oci_layout(&[(IMAGE, &image)]), Compression::None)).unwrap();
    assert!(site.command(&["image", "import", "image.tar", "--data-dir=of-root"]).uid(0).status().unwrap().success());

    fs::create_dir(folder).unwrap();
    copy(&site.path("of-root"), &folder.join("server"), 0);
    copy(&device.path("data"), &folder.join("agent"), 0);
    copy(&site.path("backup"), &folder.join("backup"), 0);
}

async fn check_objects_and_agent(server: &Server, sample: &Path) {
    assert_eq!(prices(server).get("tea").await.unwrap().data["cents"], 250);
    assert_eq!(server.api::<Secret>().get("pin").await.unwrap().data.unwrap()["pin"].0, b"1234");
    assert_eq!(server.api::<ConfigMap>().get("from-file").await.unwrap().data.unwrap()["key"], "value");
    assert!(server.api::<Service>().get("shop").await.unwrap().spec.unwrap().cluster_ip.is_some());
    assert_eq!(server.api::<Job>().get("close").await.unwrap().status.unwrap().succeeded, Some(1));

    // It has no token, so only its stored identity can let it in.
    let device = site_with(&sample.join("agent"), "data");
    let _agent = start_agent(&device, server);
    check_pod(server, &device, "weigh").await;
}

async fn check_pod(server: &Server, site: &Site, name: &str) {
    let log = async || server.api::<Pod>().logs(name, &Default::default()).await.ok();
    assert_eq!(eventually("the node serves the stored log", log).await, format!("{name}\n"));
    assert_eq!(main_status(&server.pod_in(name, "Succeeded").await).restart_count, 0);
    assert!(!site.log().contains("record"), "{}", site.log());
}

async fn check_sample(sample: &Path) {
    let site = site_with(&sample.join("server"), "data");
    let server = Server::start(&site, &[]).await;
    check_objects_and_agent(&server, sample).await;
    check_pod(&server, &site, "count").await;
    let images: Value = serde_json::from_str(&site.ask(&["image", "list", "-o", "json"])).unwrap();
    assert_eq!((&images[0]["tags"], &images[0]["imported"]), (&json!([IMAGE]), &json!(true)));
    for name in ["pki/tokens.pem", "join-token"] {
        assert!(fs::read(site.path("data").join(name)).unwrap() == fs::read(sample.join("server").join(name)).unwrap());
    }

    let blank = site_with(&sample.join("backup"), "backup");
    blank.ask(&["restore", "backup"]);
    check_objects_and_agent(&Server::start(&blank, &[]).await, sample).await;
}

#[tokio::test]
async fn every_committed_sample_opens_with_all_that_it_holds() {
    let entries = fs::read_dir(formats()).unwrap().map(|entry| entry.unwrap().path());
    let samples: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!samples.is_empty());
    for sample in samples {
        check_sample(&sample).await;
    }
}

#[tokio::test]
async fn a_sample_written_now_opens() {
    if !coracle_testkit::isolate() {
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let (sample, made_up) = (scratch.path().join("sample"), scratch.path().join("machine-id"));
    // A Node reports its machine's id, which is not for publishing.
    if Path::new(MACHINE_ID).exists() {
        fs::write(&made_up, "0123456789abcdef".repeat(2)).unwrap();
        mount(Some(&made_up), MACHINE_ID, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
    }
    write_sample(&sample).await;
    check_sample(&sample).await;
    if let Ok(name) = std::env::var(WRITE) {
        let target = formats().join(name.parse::<u32>().expect("a sample is named by a number").to_string());
        coracle_files::remove_tree(&target).unwrap();
        copy(&sample, &target, fs::metadata(formats()).unwrap().uid());
    }
}
