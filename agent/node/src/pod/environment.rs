//! A container's environment variables, and `$(NAME)` references to them.

use coracle_client::Object;
use coracle_model::quantity::Quantity;
use k8s_openapi::api::core::v1::{Container, EnvVarSource, ResourceFieldSelector};

use super::{
    container::{Surroundings, amount},
    containers, spec,
};

/// More than the kernel passes to a program. Without a bound, each variable could double the one before.
const MAX_BYTES: usize = 2 << 20;

pub type Variables = Vec<(String, String)>;

/// Replaces a variable of the same name in its place.
pub fn set(variables: &mut Variables, name: &str, value: String) {
    match variables.iter_mut().find(|(held, _)| held == name) {
        Some((_, held)) => *held = value,
        None => variables.push((name.to_owned(), value)),
    }
}

/// The variables that the pod's spec declares. A value may refer to those before it.
pub fn declared(around: &Surroundings, container: &Container) -> Result<Variables, String> {
    let (mut variables, mut budget) = (Variables::new(), Budget::default());
    for variable in container.env.iter().flatten() {
        let value = match &variable.value_from {
            Some(source) => look_up(around, container, source).and_then(|value| budget.spend(&value).map(|()| value)),
            None => budget.expand(variable.value.as_deref().unwrap_or_default(), &variables),
        };
        set(
            &mut variables,
            &variable.name,
            value.map_err(|why| format!("environment variable {}: {why}", variable.name))?,
        );
    }
    Ok(variables)
}

/// Counts the bytes that expansion has made.
#[derive(Default)]
pub struct Budget(usize);

impl Budget {
    fn spend(&mut self, text: &str) -> Result<(), String> {
        self.0 = self.0.saturating_add(text.len());
        if self.0 > MAX_BYTES {
            Err(format!("more than {} MiB in all after expansion", MAX_BYTES >> 20))
        } else {
            Ok(())
        }
    }

    /// `$$` is one `$`. A reference to an unknown variable stays as it is written.
    pub fn expand(&mut self, mut text: &str, variables: &Variables) -> Result<String, String> {
        let mut expanded = String::new();
        let mut can_close = true;
        while !text.is_empty() {
            let reference = text.strip_prefix("$(").filter(|_| can_close).map(|rest| rest.split_once(')'));
            let (piece, rest) = match reference {
                Some(Some((name, rest))) => {
                    let known = variables.iter().find(|(held, _)| held == name);
                    (known.map_or(&text[..text.len() - rest.len()], |(_, value)| value), rest)
                }
                _ if text.starts_with("$$") => ("$", &text[2..]),
                _ => text.split_at(text.find('$').map_or(text.len(), |at| at.max(1))),
            };
            can_close &= reference != Some(None);
            self.spend(piece)?;
            expanded += piece;
            text = rest;
        }
        Ok(expanded)
    }
}

fn look_up(around: &Surroundings, container: &Container, source: &EnvVarSource) -> Result<String, String> {
    if let Some(selector) = &source.resource_field_ref {
        return resource(around, container, selector);
    }
    let (pod, path) = (around.pod, source.field_ref.as_ref().map_or("", |field| &field.field_path));
    let key_in = |map: &str| path.strip_prefix(map)?.strip_prefix("['")?.strip_suffix("']");
    let value = match (path, key_in("metadata.labels"), key_in("metadata.annotations")) {
        (_, Some(key), _) => pod.label(key).unwrap_or_default(),
        (_, _, Some(key)) => pod.annotation(key).unwrap_or_default(),
        ("metadata.name", ..) => pod.name(),
        ("metadata.namespace", ..) => pod.namespace(),
        ("metadata.uid", ..) => pod.uid(),
        ("spec.nodeName" | "spec.host", ..) => spec(pod).node_name.as_deref().unwrap_or_default(),
        ("spec.serviceAccountName", ..) => spec(pod).service_account_name.as_deref().unwrap_or_default(),
        ("status.hostIP" | "status.hostIPs", ..) => around.host_ip,
        ("status.podIP" | "status.podIPs", ..) => around.pod_ip,
        _ => return Err(format!("the field \"{path}\" cannot be put in the environment")),
    };
    Ok(value.to_owned())
}

/// In units of the divisor, rounded up. An unset limit is all that the node has.
fn resource(around: &Surroundings, own: &Container, selector: &ResourceFieldSelector) -> Result<String, String> {
    let container = match selector.container_name.as_deref().filter(|name| !name.is_empty()) {
        Some(name) => containers(around.pod)
            .map(|(_, one)| one)
            .find(|one| one.name == name)
            .ok_or(format!("the pod has no container \"{name}\""))?,
        None => own,
    };
    let (list, name) = selector.resource.split_once('.').unwrap_or_default();
    let (facts, is_limit) = (around.facts, list == "limits");
    let of_node = match name {
        "cpu" if is_limit => facts.cpus.saturating_mul(1000),
        "memory" if is_limit => facts.memory_bytes,
        "ephemeral-storage" if is_limit => facts.disk_bytes,
        _ => 0,
    };
    let divisor =
        selector.divisor.as_ref().and_then(|text| Quantity::parse(&text.0).ok()).filter(|divisor| !divisor.is_zero());
    let divisor = divisor.unwrap_or(Quantity::decimal(1));
    let divisor = if name == "cpu" { divisor.milli() } else { divisor.value() };
    Ok(amount(container, is_limit, name).unwrap_or(of_node).div_ceil(divisor.unsigned_abs().max(1)).to_string())
}
