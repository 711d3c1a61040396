//! How the process is doing: metrics for Prometheus, and the signs that its loops make progress.
//!
//! Neither costs an idle process anything, as there is no timer here. Nothing that coracle decides reads a metric.

mod metrics;
mod pulses;

pub use metrics::{Counter, Durations, Gauge, Label, render};
pub use pulses::{Hang, Pulses, Step};
