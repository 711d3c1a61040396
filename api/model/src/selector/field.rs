//! Field selectors, such as `spec.nodeName=a,status.phase!=Failed`. Which fields exist is the kind's affair.

use std::fmt;

use super::SelectorError;

/// What a value must escape with a backslash.
const ESCAPED: [char; 3] = ['\\', ',', '='];

/// The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSelector(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    field: String,
    equal: bool,
    value: String,
}

impl FieldSelector {
    pub fn parse(text: &str) -> Result<Self, SelectorError> {
        let mut escaped = false;
        let separator = |c| {
            let separates = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            separates
        };
        let mut parts: Vec<&str> = text.split(separator).filter(|part| !part.is_empty()).collect();
        parts.sort();
        let mut terms = Vec::new();
        for part in parts {
            let Some((left, right)) = part.split_once('=') else {
                return Err(SelectorError(format!("invalid selector: '{text}'; can't understand '{part}'")));
            };
            let (field, equal, value) = match left.strip_suffix('!') {
                Some(field) => (field, false, right),
                None => (left, true, right.strip_prefix('=').unwrap_or(right)),
            };
            // Kubernetes drops a term with nothing on either side.
            if !field.is_empty() || !value.is_empty() {
                terms.push(Term { field: field.into(), equal, value: unescape(value)? });
            }
        }
        Ok(Self(terms))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|term| term.field.as_str())
    }

    /// The value that an `=` term demands of `field`.
    pub fn exact(&self, field: &str) -> Option<&str> {
        self.0.iter().find(|term| term.equal && term.field == field).map(|term| term.value.as_str())
    }

    /// `get` gives a field's value, or the empty string if it is unset.
    pub fn matches<'a>(&self, get: impl Fn(&str) -> &'a str) -> bool {
        self.0.iter().all(|term| (get(&term.field) == term.value) == term.equal)
    }
}

fn unescape(text: &str) -> Result<String, SelectorError> {
    let refuse = |cause: String| Err(SelectorError(format!("invalid field selector: {cause}")));
    let mut value = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next() {
                Some(c) if ESCAPED.contains(&c) => value.push(c),
                other => return refuse(format!("invalid escape sequence: \\{}", String::from_iter(other))),
            },
            ',' | '=' => return refuse(format!("unescaped character in value: {}", u32::from(c))),
            _ => value.push(c),
        }
    }
    Ok(value)
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, term) in self.0.iter().enumerate() {
            write!(f, "{}{}{}", if index == 0 { "" } else { "," }, term.field, if term.equal { "=" } else { "!=" })?;
            for c in term.value.chars() {
                write!(f, "{}{c}", if ESCAPED.contains(&c) { "\\" } else { "" })?;
            }
        }
        Ok(())
    }
}
