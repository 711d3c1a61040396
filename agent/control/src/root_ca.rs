//! Keeps the CA that signs the server in a ConfigMap of every namespace, where pods mount it beside their token.

use async_trait::async_trait;
use coracle_client::{
    Error, ObjectKey,
    cache::{Change, Target, View},
};
use coracle_model::kinds::{CONFIG_MAP, NAMESPACE};

use crate::{
    config_map,
    driver::{Controller, Turn},
};

/// The cache must keep at least the metadata of the ConfigMaps with this name.
pub const NAME: &str = "kube-root-ca.crt";

pub struct RootCaPublisher {
    /// In PEM form.
    pub certificate: String,
}

#[async_trait]
impl Controller for RootCaPublisher {
    fn name(&self) -> &'static str {
        "root-ca-publisher"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        let mut wake = |namespace: &str| enqueue(Target { kind: &CONFIG_MAP, key: ObjectKey::new(namespace, NAME) });
        match change.latest() {
            Some(namespace) if *change.kind == NAMESPACE && change.old.is_none() => wake(namespace.name()),
            _ if *change.kind != CONFIG_MAP => {}
            Some(map) if map.name() == NAME => wake(map.namespace()),
            Some(_) => {}
            // One may have come and gone while nobody watched.
            None => view.objects(&NAMESPACE).for_each(|namespace| wake(namespace.name())),
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let namespace = ObjectKey::cluster(&target.key.namespace);
        if turn.context.cache.view().object(&NAMESPACE, &namespace).is_none_or(|namespace| namespace.is_deleting()) {
            return Ok(());
        }
        let present = turn.context.client.get(&target.key).await?;
        let data = [("ca.crt".to_owned(), self.certificate.clone())].into();
        let Some(write) = config_map::plan(&target.key, present, data) else { return Ok(()) };
        turn.write_unless_namespace_terminates(&write).await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;
    use crate::testing::Cluster;

    #[tokio::test(start_paused = true)]
    async fn every_namespace_has_the_certificate_whatever_is_done_to_it() {
        let mut cluster = Cluster::start().await;
        cluster.drive(RootCaPublisher { certificate: "pem".into() });
        cluster.settle().await;
        cluster.patch::<ConfigMap>(NAME, json!({"data": {"ca.crt": "edited", "more": ""}})).await;
        let frozen = json!({"immutable": true, "data": {"ca.crt": "edited"}});
        cluster.patch::<ConfigMap>(&format!("kube-public/{NAME}"), frozen).await;
        cluster.delete::<ConfigMap>(&format!("kube-system/{NAME}")).await;
        cluster.settle().await;
        let published: Vec<_> = cluster.list::<ConfigMap>().await.into_iter().map(|map| json!(map.data)).collect();
        assert_eq!(published, vec![json!({"ca.crt": "pem"}); 4]);

        cluster.faults.forget_calls();
        cluster.run_for(Duration::from_secs(3600)).await;
        assert_eq!(cluster.faults.writes().len(), 0);
    }
}
