//! What the controllers that make pods from a template share.

mod brakes;
#[cfg(test)]
pub(crate) mod builders;
pub(crate) mod claim;
pub(crate) mod history;
mod memory;
pub(crate) mod order;
pub(crate) mod pods;
mod readiness;
pub(crate) mod template;

use std::num::IntErrorKind;

pub(crate) use brakes::Brakes;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
pub(crate) use memory::{Memories, Stopwatch};
pub(crate) use readiness::Readiness;

/// A count as a status holds it.
pub(crate) fn count(items: usize) -> i32 {
    items.try_into().unwrap_or(i32::MAX)
}

/// A count for a field that the server leaves out when it is zero. Planned and stored statuses must compare equal.
pub(crate) fn unless_zero(count: i32) -> Option<i32> {
    (count != 0).then_some(count)
}

/// A number from a spec or status, where absent means zero.
pub(crate) fn amount(field: Option<i32>) -> usize {
    field.and_then(|number| number.try_into().ok()).unwrap_or(0)
}

/// A limit that is a number or a percentage of `total`. `divide` does the rounding, as [`usize::div_ceil`] does.
pub(crate) fn share(limit: Option<&IntOrString>, total: usize, divide: fn(usize, usize) -> usize) -> usize {
    match limit {
        Some(IntOrString::Int(number)) => amount(Some(*number)),
        Some(IntOrString::String(text)) => {
            let percent = match text.trim_end_matches('%').parse::<usize>() {
                Err(error) if *error.kind() == IntErrorKind::PosOverflow => usize::MAX,
                parsed => parsed.unwrap_or(0),
            };
            divide(percent.saturating_mul(total), 100)
        }
        None => 0,
    }
}
