//! What the server says about itself: its health checks and its metrics.

pub(crate) mod health;
pub(crate) mod metrics;
mod process;
