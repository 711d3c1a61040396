//! The objects that every cluster has. Each start makes those that are missing.

use coracle_client::ObjectKey;
use coracle_model::{
    Kind, kinds,
    network::{DNS_SERVICE, SYSTEM_NAMESPACE},
    own_services::{self, API_SERVICE},
    support::HOST_CLASS,
    volumes::PROVISIONER,
};
use coracle_store::Write;
use http::StatusCode;
use serde_json::{Value, json};

use crate::{
    Api, Failure, default_class,
    verbs::{create, text},
};

pub(crate) async fn ensure_built_ins(api: &Api) -> Result<(), Failure> {
    // A cluster that has run before must start on a full disk, or nobody could delete anything.
    let is_established =
        api.objects.find(&kinds::NAMESPACE, &ObjectKey::cluster(kinds::NODE_LEASE_NAMESPACE)).await?.is_some();
    match ensure_all(api).await {
        Err(failure) if is_established && failure.code() == StatusCode::INSUFFICIENT_STORAGE => {
            tracing::warn!("some built-in objects are missing or out of date until the next start: {failure}");
            Ok(())
        }
        outcome => outcome,
    }
}

async fn ensure_all(api: &Api) -> Result<(), Failure> {
    let namespaces = ["default", "kube-system", "kube-public", kinds::NODE_LEASE_NAMESPACE]
        .map(|name| (&kinds::NAMESPACE, name, json!({})));
    let host = (&kinds::RUNTIME_CLASS, HOST_CLASS, json!({"handler": HOST_CLASS}));
    let priorities =
        kinds::SYSTEM_PRIORITIES.map(|(name, value)| (&kinds::PRIORITY_CLASS, name, json!({"value": value})));
    let all = namespaces
        .into_iter()
        .chain([host])
        .chain(priorities)
        .map(|(kind, name, fields)| ensure(api, kind, name, fields));
    futures_util::future::try_join_all(all).await?;
    ensure_own_service(api).await?;
    futures_util::future::try_join(ensure_dns_service(api), ensure_storage_class(api)).await?;
    crate::access::ensure_built_ins(api).await
}

async fn ensure(api: &Api, kind: &'static Kind, name: &str, mut object: Value) -> Result<(), Failure> {
    if api.objects.find(kind, &ObjectKey::cluster(name)).await?.is_none() {
        object["metadata"]["name"] = name.into();
        create::built_in(api, kind, object).await?;
    }
    Ok(())
}

/// The Service through which pods reach the API. It belongs at the first address of the range, which the server's
/// certificate names, so it moves when the range does. If an older Service is in the way, any address must do.
async fn ensure_own_service(api: &Api) -> Result<(), Failure> {
    let (kind, key) = (&kinds::SERVICE, ObjectKey::new(API_SERVICE.0, API_SERVICE.1));
    let (address, stored) = (api.own_cluster_ip().to_string(), api.objects.find(kind, &key).await?);
    if let Some(stored) = &stored
        && stored.value()?["spec"]["clusterIP"] == address
    {
        return Ok(());
    }
    let mut service = own_services::api(api.settings.service_cidr);
    match api.allocate(kind, &mut service, None, false).await {
        Ok(()) => {
            if let Some(stored) = stored {
                api.objects.write(kind, &key, Write::Delete { expect: stored.revision }).await?;
            }
        }
        Err(failure) if failure.code() != StatusCode::UNPROCESSABLE_ENTITY => return Err(failure),
        Err(_) => {
            tracing::warn!(
                "the Service default/kubernetes cannot have the address {address}, so pods cannot verify the API \
                 there; delete the Service that has it, and restart the server"
            );
            if stored.is_none() {
                service["spec"]["clusterIP"].take();
                if let Err(failure) = create::built_in(api, kind, service).await {
                    tracing::warn!("the Service default/kubernetes is missing: {failure}");
                }
            }
            return Ok(());
        }
    }
    create::built_in(api, kind, service).await.map(drop)
}

/// Running pods have this Service's address in their resolv.conf, so it moves only if it is outside the range.
async fn ensure_dns_service(api: &Api) -> Result<(), Failure> {
    let (kind, key) = (&kinds::SERVICE, ObjectKey::new(SYSTEM_NAMESPACE, DNS_SERVICE));
    if let Some(stored) = api.objects.find(kind, &key).await? {
        if kinds::parse_ipv4(text(&stored.value()?["spec"]["clusterIP"])).is_some_and(|it| api.is_cluster_ip(it)) {
            return Ok(());
        }
        api.objects.write(kind, &key, Write::Delete { expect: stored.revision }).await?;
    }
    let mut service = own_services::dns(api.settings.service_cidr);
    match api.allocate(kind, &mut service, None, false).await {
        Err(failure) if failure.code() != StatusCode::UNPROCESSABLE_ENTITY => return Err(failure),
        Err(_) => drop(service["spec"]["clusterIP"].take()),
        Ok(()) => {}
    }
    match create::built_in(api, kind, service).await {
        // The range is full, and only a running server lets anybody make room.
        Err(failure) if failure.code() == StatusCode::INTERNAL_SERVER_ERROR => {
            tracing::warn!("the Service {key} is missing, so pods cannot look up cluster names: {failure}");
            Ok(())
        }
        outcome => outcome.map(drop),
    }
}

/// The class whose volumes are folders on the pod's node. It does not displace a default that the operator chose.
async fn ensure_storage_class(api: &Api) -> Result<(), Failure> {
    let kind = &kinds::STORAGE_CLASS;
    let mut class = json!({
        "metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": PROVISIONER, "volumeBindingMode": "WaitForFirstConsumer", "reclaimPolicy": "Delete",
    });
    if default_class::find(api, kind, kinds::is_default_class).await?.is_some() {
        class["metadata"] = json!({});
    }
    ensure(api, kind, "local-path", class).await
}
