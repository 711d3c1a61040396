//! Keeps the ServiceAccount `default` in every namespace that is not being deleted.

use async_trait::async_trait;
use coracle_client::{
    Error, ObjectKey, Write,
    cache::{Change, Target, View},
};
use coracle_model::kinds::{NAMESPACE, SERVICE_ACCOUNT};
use serde_json::json;

use crate::driver::{Controller, Turn};

const NAME: &str = "default";

pub struct ServiceAccountController;

#[async_trait]
impl Controller for ServiceAccountController {
    fn name(&self) -> &'static str {
        "service-account-controller"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        let mut wake = |namespace: &str| enqueue(Target { kind: &NAMESPACE, key: ObjectKey::cluster(namespace) });
        match (&change.old, &change.new) {
            (None, Some(namespace)) if *change.kind == NAMESPACE => wake(namespace.name()),
            _ if *change.kind != SERVICE_ACCOUNT => {}
            (Some(account), None) if account.name() == NAME => wake(account.namespace()),
            // One may have come and gone while nobody watched.
            (None, None) => view.objects(&NAMESPACE).for_each(|namespace| wake(namespace.name())),
            _ => {}
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let Some(write) = plan(&target.key, &turn.context.cache.view()) else { return Ok(()) };
        turn.write_unless_namespace_terminates(&write).await
    }
}

fn plan(namespace: &ObjectKey, view: &View) -> Option<Write> {
    let key = ObjectKey::new(&namespace.name, NAME);
    let wanted = !view.object(&NAMESPACE, namespace)?.is_deleting() && view.object(&SERVICE_ACCOUNT, &key).is_none();
    wanted.then(|| Write::create_value(&SERVICE_ACCOUNT, key, &json!({"metadata": {"name": NAME}})))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use coracle_client::Object;
    use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};

    use super::*;
    use crate::testing::{Cluster, Fault};

    #[tokio::test(start_paused = true)]
    async fn a_namespace_has_its_account_until_it_is_deleted() {
        let mut cluster = Cluster::start().await;
        cluster.drive(ServiceAccountController);
        cluster.faults.once("POST", "/new/serviceaccounts", Fault::Answer(500));
        cluster.create::<Namespace>(serde_json::from_value(json!({"metadata": {"name": "new"}})).unwrap()).await;
        cluster.run_for(Duration::from_secs(1)).await;
        assert_eq!(cluster.list::<ServiceAccount>().await.len(), cluster.list::<Namespace>().await.len());

        let first = cluster.get::<ServiceAccount>("new/default").await;
        cluster.delete::<ServiceAccount>("new/default").await;
        cluster.settle().await;
        assert_ne!(cluster.get::<ServiceAccount>("new/default").await.uid(), first.uid());

        cluster.delete::<Namespace>("new").await;
        cluster.settle().await;
        cluster.faults.forget_calls();
        cluster.delete::<ServiceAccount>("new/default").await;
        cluster.run_for(Duration::from_secs(60)).await;
        assert_eq!(cluster.faults.writes().len(), 0);
    }
}
