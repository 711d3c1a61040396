//! Writes to the API, with a record of what the server has promised.

use std::collections::BTreeMap;

use coracle_clock::Random;
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

const KEYS: usize = 6;

/// One ConfigMap, with at most one request under way. `None` is its absence.
#[derive(Default)]
struct Key {
    acknowledged: Option<String>,
    /// What it holds if the last request took effect.
    sent: Option<String>,
    revision: u64,
    acknowledgements: usize,
}

#[derive(Default)]
pub struct Ledger([Key; KEYS]);

impl Ledger {
    /// Creates, changes and deletes, this many times for each key. It may be dropped at any point.
    pub async fn write(&mut self, client: &Client, random: &Random, times: usize) {
        let maps = &Api::<ConfigMap>::default_namespaced(client.clone());
        let writers = self.0.iter_mut().enumerate().map(|(index, key)| {
            let random = Random::seeded(random.u64());
            async move {
                for _ in 0..times {
                    key.write(maps, &format!("key-{index}"), &random).await;
                }
            }
        });
        join_all(writers).await;
    }

    /// Every key holds what was acknowledged, or else all of what was under way, and no revision comes again.
    pub async fn check(&mut self, client: &Client) -> Result<(), String> {
        let maps = Api::<ConfigMap>::default_namespaced(client.clone());
        let list = maps.list(&ListParams::default()).await.map_err(|error| format!("cannot list: {error}"))?;
        let revision: u64 = list.metadata.resource_version.unwrap().parse().unwrap();
        let mut values: BTreeMap<_, _> = list.items.into_iter().map(|map| (map.name_any(), map.data)).collect();
        for (index, key) in self.0.iter_mut().enumerate() {
            let found = values.remove(&format!("key-{index}")).flatten().and_then(|mut data| data.remove("value"));
            if found != key.acknowledged && found != key.sent {
                let [found, promised] = [&found, &key.acknowledged].map(|value| Some(value.as_ref()?.split_at(16).0));
                return Err(format!("key-{index} holds {found:?}, but {promised:?} was acknowledged"));
            }
            if revision < key.revision {
                return Err(format!("the revision went back from {} to {revision}", key.revision));
            }
            (key.acknowledged, key.sent) = (found.clone(), found);
        }
        Ok(())
    }

    pub fn acknowledgements(&self) -> usize {
        self.0.iter().map(|key| key.acknowledgements).sum()
    }
}

impl Key {
    async fn write(&mut self, maps: &Api<ConfigMap>, name: &str, random: &Random) {
        if self.acknowledged.is_some() && random.below(5) == 0 {
            self.sent = None;
            maps.delete(name, &Default::default()).await.unwrap();
        } else {
            // From a part of one of the database's pages to several.
            self.sent = Some(format!("{:016x}", random.u64()).repeat(1 << random.below(11)));
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"value": self.sent}, "metadata": {"name": name}});
            let stored = maps.patch(name, &PatchParams::apply("ledger"), &Patch::Apply(map)).await.unwrap();
            self.revision = stored.resource_version().unwrap().parse().unwrap();
        }
        self.acknowledged = self.sent.clone();
        self.acknowledgements += 1;
    }
}
