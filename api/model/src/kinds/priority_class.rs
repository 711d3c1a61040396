//! PriorityClass. Names that start with `system-`, and the highest values, belong to the two built-in classes.

use jiff::Timestamp;
use serde_json::Value;

use super::rules::Rules;
use crate::{
    table::{Column, age_cell, name_cell},
    tree::Tree,
    validation::Field,
};

pub(super) struct PriorityClass;

pub(super) const PREEMPTION_POLICIES: &[&str] = &["PreemptLowerPriority", "Never"];
const HIGHEST_USER_VALUE: i64 = 1_000_000_000;
/// The names and values of the classes that every cluster has.
pub const SYSTEM_PRIORITIES: [(&str, i64); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

impl Rules for PriorityClass {
    fn set_defaults(&self, object: &mut Value) {
        object.put_default("preemptionPolicy", "PreemptLowerPriority");
    }

    fn prepare_create(&self, object: &mut Value, _: Timestamp) {
        object.put("metadata.generation", 1);
    }

    fn validate_create(&self, object: &Field) {
        let (name, value) = (object.text("metadata.name"), object.count("value"));
        if name.starts_with("system-") {
            let cause = match SYSTEM_PRIORITIES.iter().find(|class| class.0 == name) {
                None => Some(format!("{name} is not a known system priority class")),
                Some((_, fixed)) if *fixed != value => Some(format!("value of {name} PriorityClass must be {fixed}")),
                Some(_) => {
                    object.flag("globalDefault").then(|| format!("globalDefault of {name} PriorityClass must be false"))
                }
            };
            if let Some(cause) = cause {
                object.at("metadata.name").forbidden(&format!(
                    "priority class names with 'system-' prefix are reserved for system use only. error: {cause}"
                ));
            }
        } else if value > HIGHEST_USER_VALUE {
            let detail = format!("maximum allowed value of a user defined priority is {HIGHEST_USER_VALUE}");
            object.at("value").forbidden(&detail);
        }
        object.at("preemptionPolicy").need_one_of(PREEMPTION_POLICIES);
    }

    fn validate_update(&self, new: &Field, old: &Value) {
        if new.count("value") != old.count("value") {
            new.at("value").forbidden("may not be changed in an update.");
        }
        new.keeps(old, &["preemptionPolicy"]);
    }

    fn columns(&self) -> &'static [Column] {
        const {
            &[
                Column::NAME,
                Column::integer("Value", "The priority that it gives."),
                Column { ty: "boolean", ..Column::text("Global-Default", "Whether pods that name no class get it.") },
                Column::AGE,
                Column::text("PreemptionPolicy", "Whether its pods may displace others."),
            ]
        }
    }

    fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        vec![
            name_cell(object),
            object.count("value").into(),
            object.flag("globalDefault").into(),
            age_cell(object, now),
            object.text("preemptionPolicy").into(),
        ]
    }
}
