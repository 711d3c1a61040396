//! TEMPORARY

use std::convert::Infallible;

use crate::{endpoint::Reports, node::Context};

pub async fn run(_: &Context, _: &Reports) -> Infallible {
    std::future::pending().await
}

/// Removes every image that may go, because the disk is under pressure.
pub async fn reclaim(_: &Context, _: &Reports) {}
