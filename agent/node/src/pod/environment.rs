//! A container's environment variables, and `$(NAME)` references to them.

use coracle_client::Object;
use k8s_openapi::api::core::v1::{Container, EnvFromSource, EnvVarSource};

use super::{container::Surroundings, downward};
use crate::feed::{Content, Reference};

/// More than the kernel passes to a program. Without a bound, each variable could double the one before.
const MAX_BYTES: usize = 2 << 20;

/// Variables are found by searching, so a ConfigMap full of tiny keys could otherwise keep the node busy for minutes.
const MAX_VARIABLES: usize = 10_000;

pub type Variables = Vec<(String, String)>;

/// Replaces a variable of the same name in its place.
pub fn set(variables: &mut Variables, name: &str, value: String) {
    match variables.iter_mut().find(|(held, _)| held == name) {
        Some((_, held)) => *held = value,
        None => variables.push((name.to_owned(), value)),
    }
}

/// The objects that the container's environment draws on.
pub fn references(container: &Container) -> impl Iterator<Item = Reference> {
    let whole = container.env_from.iter().flatten().filter_map(|source| Some(object_of(source)?.0));
    whole.chain(container.env.iter().flatten().filter_map(|variable| Some(key_of(variable.value_from.as_ref()?)?.0)))
}

/// The object, and whether it is optional.
fn object_of(source: &EnvFromSource) -> Option<(Reference, bool)> {
    let map = source.config_map_ref.as_ref().map(|map| (Reference::ConfigMap(map.name.clone()), map.optional));
    let secret = || source.secret_ref.as_ref().map(|secret| (Reference::Secret(secret.name.clone()), secret.optional));
    map.or_else(secret).map(|(reference, optional)| (reference, optional == Some(true)))
}

/// The object, the key, and whether they are optional.
fn key_of(source: &EnvVarSource) -> Option<(Reference, &str, bool)> {
    let (reference, key, optional) = match (&source.config_map_key_ref, &source.secret_key_ref) {
        (Some(map), _) => (Reference::ConfigMap(map.name.clone()), &map.key, map.optional),
        (_, Some(secret)) => (Reference::Secret(secret.name.clone()), &secret.key, secret.optional),
        _ => return None,
    };
    Some((reference, key, optional == Some(true)))
}

/// The variables that the cluster and the pod's spec declare: the Service links, then `envFrom`, then `env`. Each
/// replaces one of the same name before it, and a value in `env` may refer to those before it.
pub fn declared(around: &Surroundings, container: &Container) -> Result<Variables, String> {
    let (mut variables, mut budget) = (super::service_links::variables(around.pod, around.services), Budget::default());
    for source in container.env_from.iter().flatten() {
        let Some((reference, is_optional)) = object_of(source) else { continue };
        let Some(content) = find(around, &reference, is_optional)? else { continue };
        for key in content.keys() {
            let Some(value) = text_of(&reference, content, key)? else { continue };
            let name = format!("{}{key}", source.prefix.as_deref().unwrap_or_default());
            budget.spend(&name).and(budget.spend(value)).map_err(|why| format!("envFrom {reference}: {why}"))?;
            set(&mut variables, &name, value.to_owned());
            if variables.len() > MAX_VARIABLES {
                return Err(format!("envFrom {reference}: more than {MAX_VARIABLES} variables; mount it as a volume"));
            }
        }
    }
    for variable in container.env.iter().flatten() {
        let value = match &variable.value_from {
            Some(source) => match look_up(around, container, source)? {
                Some(value) => budget.spend(&value).map(|()| value),
                None => continue,
            },
            None => budget.expand(variable.value.as_deref().unwrap_or_default(), &variables),
        };
        let value = value.map_err(|why| format!("environment variable {}: {why}", variable.name))?;
        set(&mut variables, &variable.name, value);
    }
    Ok(variables)
}

/// A failure to start names the program, and that name may have been expanded from a Secret.
pub fn without_secrets(message: String, container: &Container, argv: &[String]) -> String {
    let written = container.command.iter().chain(&container.args).flatten().next();
    let may_be_secret = references(container).any(|reference| matches!(reference, Reference::Secret(_)));
    match written.filter(|written| may_be_secret && written.contains("$(") && argv.first() != Some(written)) {
        Some(written) => format!("cannot start {written:?}; the cause is withheld, as it could quote a Secret"),
        None => message,
    }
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
    pub fn expand(&mut self, text: &str, variables: &Variables) -> Result<String, String> {
        self.expand_noting(text, variables, &mut |_| {})
    }

    /// The same, and tells `note` of each variable that is unknown or empty.
    pub fn expand_noting(
        &mut self,
        mut text: &str,
        variables: &Variables,
        note: &mut dyn FnMut(&str),
    ) -> Result<String, String> {
        let mut expanded = String::new();
        let mut can_close = true;
        while !text.is_empty() {
            let reference = text.strip_prefix("$(").filter(|_| can_close).map(|rest| rest.split_once(')'));
            let (piece, rest) = match reference {
                Some(Some((name, rest))) => {
                    let known = variables.iter().find(|(held, _)| held == name);
                    if known.is_none_or(|(_, value)| value.is_empty()) {
                        note(name);
                    }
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

/// None if it is optional and missing.
fn look_up(around: &Surroundings, container: &Container, source: &EnvVarSource) -> Result<Option<String>, String> {
    if let Some((reference, key, is_optional)) = key_of(source) {
        let Some(content) = find(around, &reference, is_optional)? else { return Ok(None) };
        let (value, name) = (text_of(&reference, content, key)?, reference.name());
        if value.is_none() && !is_optional {
            let kind = if matches!(reference, Reference::Secret(_)) { "Secret" } else { "ConfigMap" };
            return Err(format!("couldn't find key {key} in {kind} {}/{name}", around.pod.namespace()));
        }
        return Ok(value.map(str::to_owned));
    }
    if let Some(selector) = &source.resource_field_ref {
        return downward::resource(around.pod, around.facts, Some(container), selector).map(Some);
    }
    Ok(Some(match source.field_ref.as_ref().map_or("", |field| &field.field_path) {
        "status.hostIP" | "status.hostIPs" => around.host_ip.to_owned(),
        "status.podIP" | "status.podIPs" => around.pod_ip.to_owned(),
        path => downward::field(around.pod, path)?,
    }))
}

fn find<'a>(
    around: &Surroundings<'a>,
    reference: &Reference,
    is_optional: bool,
) -> Result<Option<&'a Content>, String> {
    let content = around.copies.get(reference).and_then(Option::as_deref);
    if content.is_some() || is_optional { Ok(content) } else { Err(format!("{reference} not found")) }
}

/// A ConfigMap's `binaryData` is not for the environment.
fn text_of<'a>(reference: &Reference, content: &'a Content, key: &str) -> Result<Option<&'a str>, String> {
    if let Reference::ConfigMap(_) = reference {
        return Ok(content.text.get(key).map(String::as_str));
    }
    let not_text = |_| format!("the key {key} of {reference} is not UTF-8 text; mount it as a volume instead");
    content.get(key).map(str::from_utf8).transpose().map_err(not_text)
}
