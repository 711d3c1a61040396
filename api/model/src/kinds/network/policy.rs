//! NetworkPolicy.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::addresses::Block;
use crate::{
    kinds::rules::Rules,
    selector::LabelSelector,
    table::{Column, age_cell, name_cell, or_none},
    tree::Tree,
    validation::{Field, address_warnings, formats, labels, metadata, notes},
};

pub(super) struct NetworkPolicy;

/// Each list of rules, and what its rules call their peers.
const DIRECTIONS: [(&str, &str); 2] = [("spec.ingress", "from"), ("spec.egress", "to")];

impl Rules for NetworkPolicy {
    fn counts_generations(&self) -> bool {
        true
    }

    fn set_defaults(&self, object: &mut Value) {
        for (rules, _) in DIRECTIONS {
            for port in object.list_mut(rules).iter_mut().flat_map(|rule| rule.list_mut("ports")) {
                port.put_default("protocol", "TCP");
            }
        }
        let types = if object.has("spec.egress") { json!(["Ingress", "Egress"]) } else { json!(["Ingress"]) };
        object.put_default("spec.policyTypes", types);
    }

    fn validate(&self, object: &Field) {
        labels::selector(&object.at("spec.podSelector"));
        for (rules, peers) in DIRECTIONS {
            for rule in object.at(rules).items() {
                rule.at("ports").items().for_each(|item| port(&item));
                rule.at(peers).items().for_each(|item| peer(&item));
            }
        }
        let types = object.at("spec.policyTypes");
        if types.len() > 2 {
            return types.invalid("may not specify more than two policyTypes");
        }
        types.items().for_each(|item| _ = item.one_of(&["Ingress", "Egress"]));
    }

    fn validate_update(&self, new: &Field, _: &Value) {
        metadata::name_prefix(&new.at("metadata"), self.name_format());
    }

    fn warnings(&self, object: &Value) -> Vec<String> {
        notes(object, &|object| {
            for (rules, peers) in DIRECTIONS {
                for rule in object.at(rules).items() {
                    for peer in rule.at(peers).items() {
                        address_warnings::cidr(&peer.at("ipBlock.cidr"));
                        peer.at("ipBlock.except").items().for_each(|block| address_warnings::cidr(&block));
                    }
                }
            }
        })
    }

    fn columns(&self) -> &'static [Column] {
        const { &[Column::NAME, Column::text("Pod-Selector", "The pods that it applies to."), Column::AGE] }
    }

    fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        let selector = LabelSelector::from_value(object.dig("spec.podSelector"));
        let selector = selector.map_or("<error>".to_owned(), |parsed| parsed.to_string());
        vec![name_cell(object), or_none(&selector), age_cell(object, now)]
    }
}

fn port(rule: &Field) {
    rule.at("protocol").one_of(&["TCP", "UDP", "SCTP"]);
    let (first, last) = (rule.at("port"), rule.opt("endPort"));
    if !first.is_null() && !first.is_string() {
        first.between(1, 65535);
    }
    match (last, first.value) {
        (None, _) => {}
        (Some(last), Value::Null) => last.invalid("may not be specified when `port` is not specified"),
        (Some(last), Value::String(_)) => last.invalid("may not be specified when `port` is non-numeric"),
        (Some(last), _) => {
            if last.num() < first.num() {
                last.invalid_as(first.num(), "must be greater than or equal to `port`");
            }
            last.between(1, 65535);
        }
    }
    if first.is_string() {
        first.check(formats::port_name);
    }
}

fn peer(peer: &Field) {
    labels::selector(&peer.at("podSelector"));
    labels::selector(&peer.at("namespaceSelector"));
    let selects = peer.has("podSelector") || peer.has("namespaceSelector");
    match peer.opt("ipBlock") {
        None if selects => {}
        None => peer.required("must specify a peer"),
        Some(block) => {
            ip_block(&block);
            if selects {
                peer.forbidden("may not specify both ipBlock and another peer");
            }
        }
    }
}

fn ip_block(block: &Field) {
    block.at("cidr").need_valid(formats::cidr);
    let Some(whole) = Block::parse(block.text("cidr")) else { return };
    for except in block.at("except").items() {
        except.check(formats::cidr);
        if Block::parse(except.str()).is_some_and(|part| !part.is_strictly_inside(whole)) {
            except.invalid("must be a strict subset of `cidr`");
        }
    }
}
