//! Endpoints.

use jiff::Timestamp;
use serde_json::Value;

use super::{PROTOCOLS, SHOWN, abridged, addresses};
use crate::{
    kinds::rules::{Policy, Rules},
    names,
    table::{Column, age_cell, name_cell},
    tree::Tree,
    validation::{Field, address_warnings, formats, metadata, notes},
};

pub(super) struct Endpoints;

const ADDRESS_LISTS: [&str; 2] = ["addresses", "notReadyAddresses"];

impl Rules for Endpoints {
    fn policy(&self) -> Policy {
        Policy { create_on_update: true, ..Policy::USUAL }
    }

    fn set_defaults(&self, object: &mut Value) {
        for port in object.list_mut("subsets").iter_mut().flat_map(|subset| subset.list_mut("ports")) {
            port.put_default("protocol", "TCP");
        }
    }

    fn validate(&self, object: &Field) {
        for subset in object.at("subsets").items() {
            if !ADDRESS_LISTS.iter().any(|list| subset.has(list)) {
                subset.required("must specify `addresses` or `notReadyAddresses`");
            }
            each_address(&subset, &|address| {
                address.at("ip").check(formats::ip);
                address.at("hostname").check_if_set(names::dns_label);
                address.at("nodeName").check_if_set(names::dns_subdomain);
                address.at("ip").check(addresses::reachable);
            });
            let ports = subset.at("ports");
            for port in ports.items() {
                if ports.len() > 1 || port.has("name") {
                    port.at("name").need_valid(names::dns_label);
                }
                port.at("port").between(1, 65535);
                port.at("protocol").one_of(PROTOCOLS);
                port.at("appProtocol").check_if_set(names::qualified_name);
            }
        }
    }

    fn validate_update(&self, new: &Field, _: &Value) {
        metadata::name_prefix(&new.at("metadata"), self.name_format());
    }

    fn warnings(&self, object: &Value) -> Vec<String> {
        if object["metadata"]["labels"]["endpoints.kubernetes.io/managed-by"] == "endpoint-controller" {
            return Vec::new();
        }
        notes(object, &|object| {
            for subset in object.at("subsets").items() {
                each_address(&subset, &|address| address_warnings::ip(&address.at("ip")));
            }
        })
    }

    fn columns(&self) -> &'static [Column] {
        const { &[Column::NAME, Column::text("Endpoints", "The ready addresses, with their ports."), Column::AGE] }
    }

    fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        let subsets = object.list("subsets");
        let ready = if subsets.is_empty() { "<none>".to_owned() } else { ready_cell(subsets) };
        vec![name_cell(object), ready.into(), age_cell(object, now)]
    }
}

fn each_address(subset: &Field, visit: &dyn Fn(&Field)) {
    for list in ADDRESS_LISTS {
        subset.at(list).items().for_each(|address| visit(&address));
    }
}

/// Each address counts once for each port. That product can be vast, so it is never walked through.
fn ready_cell(subsets: &[Value]) -> String {
    let (mut first, mut count) = (Vec::new(), 0_usize);
    for subset in subsets {
        let (ready, ports) = (subset.list("addresses"), subset.list("ports"));
        let passes = ports.len().max(1);
        count = count.saturating_add(ready.len().saturating_mul(passes));
        let pairs = (0..passes).flat_map(|pass| ready.iter().map(move |it| (it.text("ip"), ports.get(pass))));
        first.extend(pairs.take(SHOWN - first.len()).map(|(ip, port)| match port.map(|port| port.count("port")) {
            None => ip.to_owned(),
            Some(port) if ip.contains(':') => format!("[{ip}]:{port}"),
            Some(port) => format!("{ip}:{port}"),
        }));
    }
    abridged(first.into_iter(), count)
}
