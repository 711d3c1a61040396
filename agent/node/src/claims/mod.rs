//! TEMPORARY

use std::convert::Infallible;

use crate::node::Context;

/// Runs for as long as the node is in the cluster.
pub async fn run(_: &Context) -> Infallible {
    std::future::pending().await
}
