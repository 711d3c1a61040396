//! Event, in the core group. One that has an `eventTime` is of the newer style, and must say more.

use jiff::Timestamp;
use serde_json::Value;

use super::rules::{Policy, Rules, Selectable};
use crate::{
    names,
    table::{Column, name_cell, since},
    tree::Tree,
    validation::{Field, Format},
};

pub(super) struct Event;

/// One half of where the event came from, in whichever style it was written.
fn origin<'v>(event: &'v Value, older: &str, newer: &str) -> &'v str {
    event.text(if event.has(older) { older } else { newer })
}

fn component(event: &Value) -> &str {
    origin(event, "source.component", "reportingComponent")
}

impl Rules for Event {
    fn policy(&self) -> Policy {
        Policy { create_on_update: true, ..Policy::USUAL }
    }

    fn name_format(&self) -> Format {
        names::path_segment
    }

    fn qualifies_finalizers(&self) -> bool {
        false
    }

    fn validate(&self, event: &Field) {
        let (namespace, involved) = (event.text("metadata.namespace"), event.at("involvedObject.namespace"));
        let newer = event.has("eventTime");
        let matches = match involved.str() {
            "" => namespace == "default" || (newer && namespace == "kube-system"),
            involved => newer || involved == namespace,
        };
        if !matches {
            involved.invalid("does not match event.namespace");
        }
        if newer {
            event.need_all(&["reportingComponent", "reportingInstance", "action", "reason"]);
            event.at("reportingComponent").check(names::qualified_name);
            for (name, max) in [("reportingInstance", 128), ("action", 128), ("reason", 128), ("message", 1024)] {
                if event.text(name).len() > max {
                    event.at(name).invalid_as("", &format!("can have at most {max} characters"));
                }
            }
        }
    }

    fn selectable(&self) -> &'static [Selectable] {
        use Selectable::{Computed, Text};
        &[
            Text("involvedObject.kind"),
            Text("involvedObject.namespace"),
            Text("involvedObject.name"),
            Text("involvedObject.uid"),
            Text("involvedObject.apiVersion"),
            Text("involvedObject.resourceVersion"),
            Text("involvedObject.fieldPath"),
            Text("reason"),
            Text("reportingComponent"),
            Computed("source", |event| component(event).to_owned()),
            Text("type"),
        ]
    }

    fn columns(&self) -> &'static [Column] {
        const {
            &[
                Column::text("Last Seen", "Time since it last happened."),
                Column::text("Type", "Normal or Warning."),
                Column::text("Reason", "What happened, in one word."),
                Column::text("Object", "What it happened to."),
                Column::text("Subobject", "The part of the object concerned.").wide(),
                Column::text("Source", "Who reported it.").wide(),
                Column::text("Message", "What happened, in full."),
                Column::text("First Seen", "Time since it first happened.").wide(),
                Column::text("Count", "How often it happened.").wide(),
                Column::NAME.wide(),
            ]
        }
    }

    fn cells(&self, event: &Value, now: Timestamp) -> Vec<Value> {
        let first = event.time("firstTimestamp").or_else(|| event.time("eventTime"));
        let (last, count) = if event.has("series") {
            (event.time("series.lastObservedTime"), event.count("series.count"))
        } else {
            (event.time("lastTimestamp").or(first), event.int("count").unwrap_or(1))
        };
        let joined = |first: &str, separator: &str, second: &str| match second {
            "" => first.into(),
            _ => format!("{first}{separator}{second}").into(),
        };
        vec![
            since(last, now).into(),
            event.text("type").into(),
            event.text("reason").into(),
            joined(&event.text("involvedObject.kind").to_lowercase(), "/", event.text("involvedObject.name")),
            event.text("involvedObject.fieldPath").into(),
            joined(component(event), ", ", origin(event, "source.host", "reportingInstance")),
            event.text("message").trim().into(),
            since(first, now).into(),
            count.into(),
            name_cell(event),
        ]
    }
}
