//! The kinds, their schema and their rules. Nothing here does I/O or reads a clock.

pub mod annotations;
pub mod custom;
mod duration;
pub mod fields;
pub mod finalizers;
pub mod kinds;
pub mod names;
pub mod network;
pub mod openapi;
pub mod own_services;
pub mod patch;
pub mod placement;
pub mod pod;
pub mod quantity;
pub mod resources;
pub mod schema;
pub mod selector;
pub mod servers;
pub mod storable;
pub mod support;
pub mod table;
mod tree;
mod validation;
pub mod version;
pub mod volumes;
pub mod wire;

pub use kinds::{KINDS, Kind, Part, Policy};
pub use validation::{FieldError, FieldErrorKind};
