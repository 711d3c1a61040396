//! What is remembered of each file. This is a stored format.
//!
//! A record is a ConfigMap in `kube-system`, so it is backed up with the objects that it lists. Its label
//! `coracle/manifest` has the node name of the server that has the file, and only that server writes it. Its keys are
//! `file` (the name), `path`, `folder` (a hash of its inode and birth), `objects` (a JSON list of `apiVersion`, `kind`,
//! `namespace` and `name`) and `problem`, which `coracle status` shows. An object is listed before it is applied.

use std::collections::{BTreeMap, BTreeSet};

use coracle_client::{Client, Collection, Error, Object, ObjectKey, Query, Write};
use coracle_model::{annotations::MANIFEST, kinds, names::stable_hash};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

use crate::parse::Id;

const NAMESPACE: &str = "kube-system";

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Record {
    pub path: String,
    pub folder: u64,
    pub objects: BTreeSet<Id>,
    /// Empty if there is none.
    pub problem: String,
}

/// One server's records as they are stored, by file.
pub struct Records<'a> {
    client: &'a Client,
    node: &'a str,
    stored: BTreeMap<String, (ConfigMap, Record)>,
}

impl<'a> Records<'a> {
    pub async fn load(client: &'a Client, node: &'a str) -> Result<Self, Error> {
        let maps = list(client, format!("{MANIFEST}={node}")).await?;
        Ok(Self { client, node, stored: maps.into_iter().filter_map(decode).collect() })
    }

    /// Another server that lists the object at this moment. One whose Node has been deleted is retired.
    pub async fn other_holder(&self, id: &Id, collection: &Collection) -> Result<Option<String>, Error> {
        let maps = list(self.client, format!("{MANIFEST},{MANIFEST}!={}", self.node)).await?;
        for (_, (map, record)) in maps.into_iter().filter_map(decode) {
            if let Some(node) = node_of(&map).filter(|_| record.objects.iter().any(|it| it.is_same(id, collection)))
                && self.client.get_metadata(&kinds::NODE, &ObjectKey::cluster(node)).await?.is_some()
            {
                return Ok(Some(node.to_owned()));
            }
        }
        Ok(None)
    }

    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.stored.keys()
    }

    pub fn get(&self, file: &str) -> Record {
        self.stored.get(file).map(|(_, record)| record.clone()).unwrap_or_default()
    }

    /// Writes only a change. A record with no objects and no problem is removed.
    pub async fn put(&mut self, file: &str, record: Record) -> Result<(), Error> {
        let known = self.stored.get(file);
        if record.objects.is_empty() && record.problem.is_empty() {
            if let Some((map, _)) = known {
                self.client.write(&Write::delete(map)).await?;
            }
            self.stored.remove(file);
        } else if known.is_none_or(|(_, known)| *known != record) {
            let Record { path, folder, objects, problem } = &record;
            let map = json!({
                "metadata": {"name": name(self.node, file), "labels": {MANIFEST: self.node}},
                "data": {
                    "file": file, "path": path, "folder": folder.to_string(),
                    "objects": json!(objects).to_string(), "problem": problem,
                },
            });
            let (kind, key) = (&kinds::CONFIG_MAP, ObjectKey::new(NAMESPACE, name(self.node, file)));
            let reply = match self.client.write(&Write::merge(kind, key.clone(), &map)).await {
                Err(error) if error.is_not_found() => self.client.write(&Write::create_value(kind, key, &map)).await,
                outcome => outcome,
            };
            self.stored.insert(file.to_owned(), (reply?.parse()?, record));
        }
        Ok(())
    }
}

async fn list(client: &Client, labels: String) -> Result<Vec<ConfigMap>, Error> {
    Ok(client.list(&Query { labels, ..Query::in_namespace(NAMESPACE) }).await?.items)
}

fn name(node: &str, file: &str) -> String {
    format!("coracle-manifest-{:016x}", stable_hash(&[node.as_bytes(), b"/", file.as_bytes()]))
}

fn node_of(map: &ConfigMap) -> Option<&str> {
    map.metadata.labels.as_ref()?.get(MANIFEST).map(String::as_str)
}

/// A record that someone has damaged lists nothing, so nothing is pruned by it.
fn decode(mut map: ConfigMap) -> Option<(String, (ConfigMap, Record))> {
    let mut data = map.data.take()?;
    let mut take = |key: &str| data.remove(key).unwrap_or_default();
    let (file, folder) = (take("file"), take("folder").parse().unwrap_or_default());
    let objects = serde_json::from_str(&take("objects")).unwrap_or_default();
    let record = Record { path: take("path"), folder, objects, problem: take("problem") };
    (map.name() == name(node_of(&map)?, &file)).then_some((file, (map, record)))
}
