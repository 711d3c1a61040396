//! EndpointSlice.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use super::{PROTOCOLS, abridged, addresses};
use crate::{
    kinds::rules::{Part, Rules},
    names,
    table::{Column, age_cell, name_cell, or_else},
    tree::{Tree, string},
    validation::{Field, Format, address_warnings, formats, metadata, notes},
};

pub(super) struct EndpointSlice;

const CONTROLLERS: [&str; 2] = ["endpointslice-controller.k8s.io", "endpointslicemirroring-controller.k8s.io"];

impl Rules for EndpointSlice {
    fn set_defaults(&self, object: &mut Value) {
        // Kubernetes does not tell an empty list from an absent one.
        for list in ["endpoints", "ports"] {
            object.retain(list, &mut |_| true);
        }
        for port in object.list_mut("ports") {
            port.put_default("name", "");
            port.put_default("protocol", "TCP");
        }
    }

    fn prepare_create(&self, object: &mut Value, _: Timestamp) {
        object.put("metadata.generation", 1);
        drop_topology(object);
    }

    fn prepare_update(&self, new: &mut Value, old: &Value, _: Part) {
        // There is no spec, and the labels count because they tie a slice to its Service.
        let lists_differ = ["endpoints", "ports"].iter().any(|path| new.list(path) != old.list(path));
        if lists_differ || new.dig("metadata.labels") != old.dig("metadata.labels") {
            new.put("metadata.generation", old.count("metadata.generation").saturating_add(1));
        }
        drop_topology(new);
    }

    fn validate(&self, object: &Field) {
        object.at("addressType").need_one_of(&["FQDN", "IPv4", "IPv6"]);
        let endpoints = object.at("endpoints");
        if fits(&endpoints, 1000) {
            endpoints.items().for_each(|item| endpoint(&item, object.text("addressType")));
        }
        let (ports, mut seen) = (object.at("ports"), BTreeSet::new());
        if fits(&ports, 20_000) {
            for port in ports.items() {
                let name = port.at("name");
                if !name.is_empty() {
                    name.check(names::dns_label);
                }
                name.unique(&mut seen);
                port.at("protocol").one_of(PROTOCOLS);
                port.at("appProtocol").check_if_set(names::qualified_name);
            }
        }
    }

    fn validate_update(&self, new: &Field, old: &Value) {
        metadata::name_prefix(&new.at("metadata"), self.name_format());
        new.keeps(old, &["addressType"]);
    }

    fn warnings(&self, object: &Value) -> Vec<String> {
        if object.text("addressType") == "FQDN" {
            return vec!["spec.addressType: FQDN endpoints are deprecated".to_owned()];
        }
        if CONTROLLERS.contains(&string(&object["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"])) {
            return Vec::new();
        }
        notes(object, &|object| {
            for endpoint in object.at("endpoints").items() {
                endpoint.at("addresses").items().for_each(|address| address_warnings::ip(&address));
            }
        })
    }

    fn columns(&self) -> &'static [Column] {
        const {
            &[
                Column::NAME,
                Column::text("AddressType", "IPv4, IPv6 or FQDN."),
                Column::text("Ports", "The ports that each endpoint has."),
                Column::text("Endpoints", "The addresses, ready or not."),
                Column::AGE,
            ]
        }
    }

    fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        let ports = object.list("ports");
        let port = |port: &Value| port.int("port").map_or_else(|| port.text("name").to_owned(), |it| it.to_string());
        let all = object.list("endpoints").iter().flat_map(|endpoint| endpoint.list("addresses"));
        vec![
            name_cell(object),
            object.text("addressType").into(),
            or_else(&abridged(ports.iter().map(port), ports.len()), "<unset>"),
            or_else(&abridged(all.clone().map(|address| string(address).to_owned()), all.count()), "<unset>"),
            age_cell(object, now),
        ]
    }
}

/// Only an older version of the API could write this field.
fn drop_topology(slice: &mut Value) {
    for endpoint in slice.list_mut("endpoints") {
        endpoint.cut("deprecatedTopology");
    }
}

fn fits(list: &Field, max: usize) -> bool {
    list.max_items(max);
    list.len() <= max
}

fn endpoint(endpoint: &Field, address_type: &str) {
    let list = endpoint.at("addresses");
    list.need_because("must contain at least 1 address");
    list.max_items(100);
    for address in list.items() {
        match address_type {
            "FQDN" => domain_name(&address),
            "IPv4" | "IPv6" => ip_address(&list, &address, address_type),
            _ => {}
        }
    }
    endpoint.at("nodeName").check_if_set(names::dns_subdomain);
    endpoint.at("hostname").check_if_set(names::dns_label);
    hints(&endpoint.at("hints"));
}

fn ip_address(list: &Field, address: &Field, family: &str) {
    let Some(parsed) = addresses::parse(address.str()) else {
        address.check(formats::ip);
        return;
    };
    if family == "IPv6" && parsed.to_string() != address.str() {
        address.invalid(&if parsed.is_ipv6() {
            format!("must be in canonical form (\"{parsed}\")")
        } else if address.str().contains(':') {
            "must not be an IPv4-mapped IPv6 address".to_owned()
        } else {
            "must not have leading 0s".to_owned()
        });
        return;
    }
    if addresses::family(parsed) != family {
        list.invalid_as(address.str(), &format!("must be an {family} address"));
    }
    address.check(addresses::reachable);
}

fn domain_name(address: &Field) {
    if !address.need() {
        return;
    }
    let name = address.str().strip_suffix('.').unwrap_or(address.str());
    let mut complaints = names::dns_subdomain(name);
    if complaints.is_empty() {
        complaints =
            formats::unless(name.contains('.'), "should be a domain with at least two segments separated by dots");
    }
    if !complaints.is_empty() {
        address.invalid_as(name, &complaints.join(","));
    } else if let Some(label) = name.split('.').find(|label| !names::dns_label(label).is_empty()) {
        address.check_text(label, names::dns_label);
    }
}

fn hints(hints: &Field) {
    for (list, format) in [("forZones", names::label_value as Format), ("forNodes", names::dns_subdomain)] {
        let (list, mut seen) = (hints.at(list), BTreeSet::new());
        if !fits(&list, 8) {
            return;
        }
        for hint in list.items() {
            hint.at("name").unique(&mut seen);
            hint.at("name").check(format);
        }
    }
}
