//! The kinds, their schema and their rules. Nothing here does I/O or reads a clock.

pub mod kinds;

pub use kinds::{KINDS, Kind};
