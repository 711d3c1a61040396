//! A label selector as a list of checked requirements, all of which must hold.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use serde::Deserialize;
use serde_json::Value;

use super::{SelectorError, label_syntax};
use crate::names;

/// The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSelector(Vec<Requirement>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Equals,
    DoubleEquals,
    NotEquals,
    In,
    NotIn,
    Exists,
    DoesNotExist,
    GreaterThan,
    LessThan,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Requirement {
    key: String,
    operator: Operator,
    /// Sorted, with no repeats.
    values: Vec<String>,
}

impl LabelSelector {
    pub fn parse(text: &str) -> Result<Self, SelectorError> {
        label_syntax::parse(text).map(Self::sorted).map_err(SelectorError)
    }

    pub fn from_typed(selector: &meta::LabelSelector) -> Result<Self, SelectorError> {
        let labels = selector.match_labels.iter().flatten();
        let labels = labels.map(|(key, value)| Requirement::new(key, Operator::Equals, vec![value.clone()]));
        let expressions = selector.match_expressions.iter().flatten().map(|expression| {
            let operator = match expression.operator.as_str() {
                "In" => Operator::In,
                "NotIn" => Operator::NotIn,
                "Exists" => Operator::Exists,
                "DoesNotExist" => Operator::DoesNotExist,
                other => return Err(format!("{other:?} is not a valid label selector operator")),
            };
            Requirement::new(&expression.key, operator, expression.values.clone().unwrap_or_default())
        });
        labels.chain(expressions).collect::<Result<_, _>>().map(Self::sorted).map_err(SelectorError)
    }

    /// Reads `matchLabels` and `matchExpressions`. Null counts as empty, and so selects everything: where an absent
    /// selector means nothing, the caller must look first.
    pub fn from_value(selector: &Value) -> Result<Self, SelectorError> {
        match Option::<meta::LabelSelector>::deserialize(selector) {
            Ok(selector) => Self::from_typed(&selector.unwrap_or_default()),
            Err(error) => Err(SelectorError(format!("invalid label selector: {error}"))),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: Option<&BTreeMap<String, String>>) -> bool {
        self.matches_with(|key| labels?.get(key).map(String::as_str))
    }

    /// Like [`LabelSelector::matches`], for labels held in any other form.
    pub fn matches_with<'a>(&self, get: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|requirement| requirement.accepts(get(&requirement.key)))
    }

    fn sorted(mut requirements: Vec<Requirement>) -> Self {
        requirements.sort_by(|a, b| a.key.cmp(&b.key));
        Self(requirements)
    }
}

impl Requirement {
    pub(super) fn new(key: &str, operator: Operator, mut values: Vec<String>) -> Result<Self, String> {
        let mut faults = Vec::from_iter(check_key(key).err());
        match operator {
            Operator::In | Operator::NotIn if values.is_empty() => faults
                .push("values: Invalid value: null: for 'in', 'notin' operators, values set can't be empty".into()),
            Operator::Exists | Operator::DoesNotExist if !values.is_empty() => faults.push(format!(
                "values: Invalid value: {}: values set must be empty for exists and does not exist",
                Value::from(values.clone())
            )),
            Operator::GreaterThan | Operator::LessThan => {
                faults.extend(values.iter().filter(|value| value.parse::<i64>().is_err()).map(|value| {
                    invalid("values[0]", value, "for 'Gt', 'Lt' operators, the value must be an integer")
                }));
            }
            _ => {}
        }
        // The first bad value is enough, and bounds the message.
        faults.extend(values.iter().enumerate().find_map(|(index, value)| {
            let complaints = names::label_value(value);
            (!complaints.is_empty()).then(|| invalid(&format!("values[{index}][{key}]"), value, &complaints.join("; ")))
        }));
        if faults.len() > 1 {
            return Err(format!("[{}]", faults.join(", ")));
        }
        values.sort();
        values.dedup();
        faults.pop().map_or(Ok(Self { key: key.into(), operator, values }), Err)
    }

    fn accepts(&self, label: Option<&str>) -> bool {
        let listed = || label.is_some_and(|label| self.values.binary_search_by(|v| v.as_str().cmp(label)).is_ok());
        let numbers = || Some((label?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            Operator::Equals | Operator::DoubleEquals | Operator::In => listed(),
            Operator::NotEquals | Operator::NotIn => !listed(),
            Operator::Exists => label.is_some(),
            Operator::DoesNotExist => label.is_none(),
            Operator::GreaterThan => numbers().is_some_and(|(label, bound)| label > bound),
            Operator::LessThan => numbers().is_some_and(|(label, bound)| label < bound),
        }
    }
}

pub(super) fn check_key(key: &str) -> Result<(), String> {
    let complaints = names::qualified_name(key);
    if complaints.is_empty() { Ok(()) } else { Err(invalid("key", key, &complaints.join("; "))) }
}

fn invalid(path: &str, value: &str, detail: &str) -> String {
    format!("{path}: Invalid value: {value:?}: {detail}")
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Requirement { key, operator, values }) in self.0.iter().enumerate() {
            let (before, between, after) = match operator {
                Operator::Equals => ("", "=", ""),
                Operator::DoubleEquals => ("", "==", ""),
                Operator::NotEquals => ("", "!=", ""),
                Operator::In => ("", " in (", ")"),
                Operator::NotIn => ("", " notin (", ")"),
                Operator::Exists => ("", "", ""),
                Operator::DoesNotExist => ("!", "", ""),
                Operator::GreaterThan => ("", ">", ""),
                Operator::LessThan => ("", "<", ""),
            };
            let comma = if index == 0 { "" } else { "," };
            write!(f, "{comma}{before}{key}{between}{}{after}", values.join(","))?;
        }
        Ok(())
    }
}
