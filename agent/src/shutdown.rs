//! TEMPORARY

use crate::{Fatal, data_dir::DataDir};

#[derive(clap::Args)]
pub struct StopPodsArgs {}

pub fn stop_pods(_: StopPodsArgs) -> Result<(), Fatal> {
    Ok(())
}

/// Runs beside the node.
pub async fn serve(_: &DataDir, _: &coracle_node::Node) -> std::convert::Infallible {
    std::future::pending().await
}
