//! The variables by which a container finds the Services that existed when it started.

use coracle_client::Object;
use coracle_model::own_services::API_SERVICE;
use coracle_net::Service;
use k8s_openapi::api::core::v1::Pod;

use super::spec;

/// Those of `kubernetes`, and of the Services in the pod's namespace unless it opts out.
pub fn variables(pod: &Pod, services: &[Service]) -> Vec<(String, String)> {
    let is_neighbour = |it: &Service| it.namespace == pod.namespace() && spec(pod).enable_service_links != Some(false);
    let is_api = |it: &Service| (&*it.namespace, &*it.name) == API_SERVICE;
    let is_shadowed = services.iter().any(|it| is_neighbour(it) && it.name == API_SERVICE.1);
    services.iter().filter(|it| is_neighbour(it) || (is_api(it) && !is_shadowed)).flat_map(of_service).collect()
}

fn of_service(service: &Service) -> Vec<(String, String)> {
    let (Some(address), Some(first)) = (service.cluster_ip, service.ports.first()) else { return Vec::new() };
    let url =
        |port: &coracle_net::ServicePort| format!("{}://{address}:{}", port.protocol.name().to_lowercase(), port.port);
    let mut all = vec![
        ("SERVICE_HOST".to_owned(), address.to_string()),
        ("SERVICE_PORT".to_owned(), first.port.to_string()),
        ("PORT".to_owned(), url(first)),
    ];
    for port in &service.ports {
        let (number, stem) = (port.port.to_string(), format!("PORT_{}_{}", port.port, port.protocol.name()));
        all.extend((!port.name.is_empty()).then(|| (format!("SERVICE_PORT_{}", port.name), number.clone())));
        let protocol = port.protocol.name().to_lowercase();
        let parts = [("", url(port)), ("_PROTO", protocol), ("_PORT", number), ("_ADDR", address.to_string())];
        all.extend(parts.map(|(part, value)| (format!("{stem}{part}"), value)));
    }
    let spelled = |name| format!("{}_{name}", service.name).to_uppercase().replace('-', "_");
    all.into_iter().map(|(name, value)| (spelled(name), value)).collect()
}
