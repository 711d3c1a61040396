//! The kinds, their schema and their rules. Nothing here does I/O or reads a clock.

pub mod kinds;
pub mod names;
pub mod placement;
pub mod pod;
pub mod quantity;
pub mod resources;
pub mod selector;
#[allow(dead_code)]
pub mod table;
mod tree;
#[allow(dead_code)]
mod validation;

pub use kinds::{KINDS, Kind, Part, Policy};
pub use validation::{FieldError, FieldErrorKind};
