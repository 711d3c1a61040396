//! Time and randomness, as values that are passed in, so that a seed and a paused runtime replay a run.
//!
//! Intervals use [`Instant`], which is monotonic and follows tokio's paused time. [`Clock`] gives the date, which a
//! device may boot with wrong and step either way.

mod random;
mod wall;
mod watched;

pub use jiff::{SignedDuration, Timestamp};
pub use random::Random;
pub use tokio::time::Instant;
pub use wall::{Clock, EARLIEST_DATE, elapsed, from_http_date, http_date, remaining};
pub use watched::{Changes, Watched};
