//! Services and Ingresses.

mod allocation;
mod pool;

use coracle_client::ObjectKey;
use coracle_model::{
    FieldError,
    kinds::{ENDPOINTS, INGRESS_CLASS, SERVICE, parse_ipv4, settle_service},
    own_services::API_SERVICE,
};
use serde_json::Value;

use crate::{
    Api, Failure, default_class,
    verbs::{items, text},
};

/// What must be settled before [`Api::allocate`].
pub(super) async fn admit(api: &Api, new: &mut Value, old: Option<&Value>) -> Result<(), Failure> {
    settle_service(new, old).or_else(|errors| refuse(new, &errors))?;
    spare_the_api(api, new, old).await
}

/// Nodes would send the API's own traffic to a Service with its address and port, and nobody could undo that from afar.
async fn spare_the_api(api: &Api, new: &Value, old: Option<&Value>) -> Result<(), Failure> {
    let addresses = items(&new["spec"]["externalIPs"]);
    if addresses.is_empty() {
        return Ok(());
    }
    let own = api.objects.find_value(&ENDPOINTS, &ObjectKey::new(API_SERVICE.0, API_SERVICE.1)).await?;
    for subset in own.iter().flat_map(|own| items(&own["subsets"])) {
        let port = &subset["ports"][0]["port"];
        let clash = |service: &Value| {
            items(&service["spec"]["ports"]).iter().find(|it| it["port"] == *port && it["protocol"] == "TCP")?;
            items(&service["spec"]["externalIPs"]).iter().position(|address| {
                items(&subset["addresses"]).iter().any(|it| parse_ipv4(text(&it["ip"])) == parse_ipv4(text(address)))
            })
        };
        if let Some(index) = clash(new).filter(|_| old.and_then(clash).is_none()) {
            let why = format!("the API listens on port {port} of this address; use another port or address");
            return refuse(new, &[FieldError::invalid(format!("spec.externalIPs[{index}]"), &addresses[index], why)]);
        }
    }
    Ok(())
}

fn refuse(service: &Value, errors: &[FieldError]) -> Result<(), Failure> {
    let metadata = &service["metadata"];
    let name = metadata["name"].as_str().unwrap_or(text(&metadata["generateName"]));
    Failure::check(SERVICE.group, SERVICE.name, name, errors)
}

/// A new Ingress that names no class gets the default one.
pub(super) async fn classify_ingress(api: &Api, ingress: &mut Value) -> Result<(), Failure> {
    let annotated = &ingress["metadata"]["annotations"]["kubernetes.io/ingress.class"];
    if annotated.is_string() || ingress["spec"]["ingressClassName"].is_string() {
        return Ok(());
    }
    let is_default =
        |class: &Value| class["metadata"]["annotations"]["ingressclass.kubernetes.io/is-default-class"] == "true";
    if let Some(name) = default_class::find(api, &INGRESS_CLASS, is_default).await? {
        ingress["spec"]["ingressClassName"] = name.into();
    }
    Ok(())
}
