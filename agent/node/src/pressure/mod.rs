//! TEMPORARY

use std::convert::Infallible;

use crate::{endpoint::Reports, node::Context};

/// What the machine is short of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure {
    pub memory: bool,
    pub disk: bool,
    pub processes: bool,
}

pub async fn run(_: &Context, _: &Reports) -> Infallible {
    std::future::pending().await
}
