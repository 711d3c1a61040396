//! Label and field selectors: their text forms, their structured form, and what they match.

mod field;
mod label;
mod label_syntax;
#[cfg(test)]
mod tests;

pub use field::FieldSelector;
pub use label::LabelSelector;

/// Why a selector was refused, in the API's words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SelectorError(String);
