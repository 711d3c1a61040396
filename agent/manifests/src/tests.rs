use std::{collections::BTreeSet, fs, io::Write as _, os::unix::fs::symlink, path::PathBuf, sync::Arc, time::Duration};

use coracle_client::{Client, Metadata, Object, ObjectKey, Query, Write};
use coracle_clock::{Clock, Random};
use coracle_model::{Kind, kinds};
use coracle_server::{Api, User};
use coracle_store::Sqlite;
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{pass::Keeper, record::Records, survey::Next};

struct Site {
    top: tempfile::TempDir,
    node: &'static str,
    client: Client,
    keeper: Keeper,
}

fn maps(names: &str) -> String {
    let map = |name| format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n");
    names.split_whitespace().map(map).collect::<Vec<_>>().join("---\n")
}

impl Site {
    async fn new() -> Self {
        let api = Api::start(Arc::new(Sqlite::inline_in_memory()), Clock::system(), Random::seeded(1)).await.unwrap();
        Self::server("till", Client::new(api.transport(User::system("test")))).await
    }

    async fn server(node: &'static str, client: Client) -> Self {
        let registration = json!({"metadata": {"name": node}});
        client.write(&Write::create_value(&kinds::NODE, ObjectKey::cluster(node), &registration)).await.unwrap();
        let top = tempfile::tempdir().unwrap();
        fs::create_dir(top.path().join("manifests")).unwrap();
        Self { keeper: Keeper::new(top.path().join("manifests"), node.into(), client.clone()), top, node, client }
    }

    fn path(&self, file: &str) -> PathBuf {
        self.top.path().join("manifests").join(file)
    }

    fn restart(&mut self) {
        self.keeper = Keeper::new(self.path(""), self.node.into(), self.client.clone());
    }

    /// Passes until no further one is due, and returns the ConfigMaps' names.
    async fn settle(&mut self) -> String {
        while let Next { look_again_in: Some(wait), .. } = self.keeper.pass(BTreeSet::new()).await {
            sleep(wait).await;
        }
        self.names(&kinds::CONFIG_MAP).await
    }

    async fn save(&mut self, file: &str, text: impl AsRef<[u8]>) -> String {
        fs::write(self.path(file), text).unwrap();
        self.settle().await
    }

    async fn remove(&mut self, file: &str) -> String {
        fs::remove_file(self.path(file)).unwrap();
        self.settle().await
    }

    async fn names(&self, kind: &Kind) -> String {
        let query = Query::in_namespace(if kind.namespaced { "default" } else { "" });
        let all = self.client.list_as::<Metadata>(kind, &query).await.unwrap().items;
        all.iter().map(Object::name).collect::<Vec<_>>().join(" ")
    }

    async fn get(&self, kind: &Kind, namespace: &str, name: &str) -> Value {
        self.client.get_as(kind, &ObjectKey::new(namespace, name)).await.unwrap().unwrap_or_default()
    }

    async fn problem(&self, file: &str) -> String {
        Records::load(&self.client, self.node).await.unwrap().get(file).problem
    }

    async fn revision(&self) -> u64 {
        self.client.list_as::<Metadata>(&kinds::CONFIG_MAP, &Query::default()).await.unwrap().revision
    }

    async fn delete(&self, name: &str) {
        let map = self.client.get_metadata(&kinds::CONFIG_MAP, &ObjectKey::new("default", name)).await.unwrap();
        self.client.write(&Write::delete_with(&kinds::CONFIG_MAP, &map.unwrap(), None, None)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_file_no_longer_holds_is_pruned_even_if_it_changed_while_the_server_was_off() {
    let mut site = Site::new().await;
    for ignored in [".hidden.yaml", "a.yaml~", "notes.txt"] {
        assert_eq!(site.save(ignored, maps("ignored")).await, "");
    }
    assert_eq!(site.save("a.yaml", maps("a b c")).await, "a b c");
    assert_eq!(
        site.save("b.JSON", r#"{"apiVersion":"v1","kind":"ConfigMapList","items":[{"metadata":{"name":"d"}}]}"#).await,
        "a b c d"
    );
    assert_eq!(site.save("a.yaml", maps("a c")).await, "a c d");
    site.restart();
    assert_eq!(site.remove("a.yaml").await, "d");
    assert_eq!(site.save("b.JSON", "{kind: List, items: []}").await, "");
    assert_eq!(Records::load(&site.client, site.node).await.unwrap().files().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_file_deletes_nothing_and_is_reported_until_it_is_mended() {
    let mut site = Site::new().await;
    site.save("a.yaml", maps("a b")).await;
    for (text, problem) in [
        (maps("a new") + "---\n{broken", "line 9"),
        (String::new(), "line 1: the file is empty"),
        ("# all commented out\n".into(), "the file is empty"),
        ("\0".repeat(100), "line 1"),
        (maps("a") + "---\napiVersion: v1\nkind: Conf", "object 2 needs a string as its metadata.name"),
        (maps("a B"), "ConfigMap B is not applied"),
        ("#".repeat(9 << 20), "larger than 8 MiB"),
    ] {
        assert_eq!(site.save("a.yaml", text).await, "a b", "{problem}");
        assert!(site.problem("a.yaml").await.contains(problem), "{problem}: {}", site.problem("a.yaml").await);
    }
    assert_eq!((site.save("a.yaml", maps("a")).await, site.problem("a.yaml").await), ("a".into(), String::new()));
}

#[tokio::test(start_paused = true)]
async fn a_file_is_not_read_while_it_is_open_for_writing() {
    let mut site = Site::new().await;
    site.save("a.yaml", maps("a b")).await;
    let mut file = fs::File::create(site.path("a.yaml")).unwrap();
    file.write_all(maps("new").as_bytes()).unwrap();
    site.restart();
    assert_eq!(site.settle().await, "a b");
    file.write_all(format!("---\n{}", maps("b")).as_bytes()).unwrap();
    drop(file);
    assert_eq!(site.settle().await, "b new");
}

#[tokio::test(start_paused = true)]
async fn an_object_outlasts_the_renaming_and_replacing_of_its_file() {
    let mut site = Site::new().await;
    site.save("a.yaml", maps("a")).await;
    let uid = site.get(&kinds::CONFIG_MAP, "default", "a").await["metadata"]["uid"].clone();
    fs::remove_file(site.path("a.yaml")).unwrap();
    site.keeper.pass(BTreeSet::new()).await;
    site.save("a.yaml", maps("a")).await;
    for (from, to, tail) in [("a.yaml", "b.yaml", ""), ("b.yaml", "c.yaml", "---\n{broken"), ("c.yaml", "d.yaml", "")] {
        fs::remove_file(site.path(from)).unwrap();
        site.save(to, maps("a") + tail).await;
        assert_eq!(site.get(&kinds::CONFIG_MAP, "default", "a").await["metadata"]["uid"], uid, "{to}");
    }
    site.save("other.yaml", maps("a-like") + "---\n{broken").await;
    assert_eq!(site.remove("d.yaml").await, "");
}

#[tokio::test(start_paused = true)]
async fn of_two_files_with_one_object_the_one_that_stays_counts() {
    let mut site = Site::new().await;
    site.save("a.yaml", maps("x") + "data: {from: a}").await;
    site.save("b.yaml", maps("x") + "data: {from: b}").await;
    assert_eq!(site.problem("b.yaml").await, "ConfigMap x is also in a.yaml; keep it in one file");
    site.remove("b.yaml").await;
    assert_eq!(site.get(&kinds::CONFIG_MAP, "default", "x").await["data"]["from"], "a");
    site.save("b.yaml", maps("x")).await;
    site.save("a.yaml", "").await;
    assert_eq!(site.remove("b.yaml").await, "x");
}

#[tokio::test(start_paused = true)]
async fn a_folder_that_is_missing_or_new_and_empty_prunes_nothing() {
    let mut site = Site::new().await;
    site.save("a.yaml", maps("a")).await;
    fs::rename(site.path(""), site.top.path().join("unmounted")).unwrap();
    assert_eq!(site.settle().await, "a");
    assert!(site.problem(".").await.starts_with("cannot read the folder"));
    fs::create_dir(site.path("")).unwrap();
    assert_eq!((site.settle().await, site.problem(".").await), ("a".into(), String::new()));
    assert!(site.problem("a.yaml").await.contains("new and empty"));
    assert_eq!(site.save("b.yaml", maps("b")).await, "b");

    // Birth times are as coarse as the kernel's tick.
    std::thread::sleep(Duration::from_millis(20));
    fs::remove_dir_all(site.path("")).and_then(|()| fs::create_dir(site.path(""))).unwrap();
    assert_eq!(site.settle().await, "b");
}

#[tokio::test(start_paused = true)]
async fn only_a_changed_file_is_applied_again_and_a_restart_writes_nothing() {
    let mut site = Site::new().await;
    site.save("a.yaml", maps("a Refused")).await;
    site.save("b.yaml", "{broken").await;
    let revision = site.revision().await;
    site.restart();
    assert!(site.keeper.pass(BTreeSet::new()).await.must_retry);
    assert_eq!(site.revision().await, revision);
    site.delete("a").await;
    assert_eq!(site.save("b.yaml", maps("b")).await, "b");
}

#[tokio::test(start_paused = true)]
async fn pruning_spares_nodes_built_in_namespaces_and_what_others_have_made() {
    let mut site = Site::new().await;
    let labelled =
        |kind, name| format!("---\n{{apiVersion: v1, kind: {kind}, metadata: {{name: {name}, labels: {{a: b}}}}}}\n");
    site.save("a.yaml", maps("a") + &labelled("Node", "till") + &labelled("Namespace", "default")).await;
    site.delete("a").await;
    let own = json!({"metadata": {"name": "a"}});
    site.client.write(&Write::create_value(&kinds::CONFIG_MAP, ObjectKey::new("default", "a"), &own)).await.unwrap();
    assert_eq!(site.remove("a.yaml").await, "a");
    for (kind, name) in [(&kinds::NODE, "till"), (&kinds::NAMESPACE, "default")] {
        let metadata = &site.get(kind, "", name).await["metadata"];
        assert_eq!((&metadata["name"], &metadata["labels"]["a"]), (&json!(name), &Value::Null));
    }
}

#[tokio::test(start_paused = true)]
async fn namespaces_come_first_whatever_their_file() {
    let mut site = Site::new().await;
    fs::write(site.path("a.yaml"), "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: shop}}").unwrap();
    fs::write(site.path("z.yaml"), "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").unwrap();
    assert_eq!(site.keeper.pass(BTreeSet::new()).await, Next::default());
    assert_eq!(
        site.get(&kinds::CONFIG_MAP, "shop", "a").await["metadata"]["annotations"]["coracle/manifest"],
        "a.yaml"
    );
}

#[tokio::test]
async fn the_watch_follows_files_links_and_a_folder_that_is_replaced() {
    let site = Site::new().await;
    let task = tokio::spawn(crate::keep(site.top.path().join("manifests"), "till".into(), site.client.clone()));
    let becomes = async |expected: &str| {
        let wait = async {
            while site.names(&kinds::CONFIG_MAP).await != expected {
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(Duration::from_secs(60), wait).await.unwrap_or_else(|_| panic!("never became {expected:?}"));
    };
    let (target, other) = (site.top.path().join("elsewhere"), site.top.path().join("other"));
    fs::write(site.path("a.yaml"), maps("a")).unwrap();
    becomes("a").await;
    fs::write(&target, maps("b")).unwrap();
    symlink(&target, site.path("b.yaml")).unwrap();
    becomes("a b").await;
    fs::write(&target, maps("c")).unwrap();
    becomes("a c").await;
    fs::create_dir(&other).unwrap();
    fs::write(other.join("d.yaml"), maps("d")).unwrap();
    fs::rename(site.path(""), site.top.path().join("old")).unwrap();
    fs::rename(other, site.top.path().join("manifests")).unwrap();
    becomes("d").await;
    task.abort();
}

#[tokio::test(start_paused = true)]
async fn a_server_prunes_only_what_was_in_its_own_folder_and_is_in_no_other() {
    let mut first = Site::new().await;
    let mut second = Site::server("scale", first.client.clone()).await;
    first.save("a.yaml", maps("a both")).await;
    first.save("bad.yaml", "{broken").await;
    assert_eq!(second.settle().await, "a both");
    assert_eq!(second.save("a.yaml", maps("b both")).await, "a b both");
    assert!(first.problem("bad.yaml").await.contains("line") && second.problem("bad.yaml").await.is_empty());
    assert_eq!(second.remove("a.yaml").await, "a both");
    assert_eq!(second.save("other.yaml", maps("both")).await, "a both");
    first.remove("bad.yaml").await;
    assert_eq!(first.remove("a.yaml").await, "both");
    assert_eq!(second.remove("other.yaml").await, "");
}

#[tokio::test(start_paused = true)]
async fn a_retired_server_keeps_nothing_from_being_pruned() {
    let mut first = Site::new().await;
    let mut second = Site::server("scale", first.client.clone()).await;
    first.save("a.yaml", maps("a both")).await;
    second.save("a.yaml", maps("both")).await;
    let node: Node = first.client.get_as(&kinds::NODE, &ObjectKey::cluster("scale")).await.unwrap().unwrap();
    first.client.write(&Write::delete(&node)).await.unwrap();
    assert_eq!(first.save("a.yaml", maps("a")).await, "a");
}

#[tokio::test(start_paused = true)]
async fn what_all_servers_drop_at_once_is_pruned() {
    let mut first = Site::new().await;
    let mut second = Site::server("scale", first.client.clone()).await;
    for site in [&mut first, &mut second] {
        site.save("a.yaml", maps("a b c")).await;
        fs::write(site.path("a.yaml"), maps("a")).unwrap();
    }
    tokio::join!(first.settle(), second.settle());
    assert_eq!(first.names(&kinds::CONFIG_MAP).await, "a");
}
