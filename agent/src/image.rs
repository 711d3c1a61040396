//! TEMPORARY

use crate::Fatal;

#[derive(clap::Args)]
pub struct ImageArgs {}

pub fn run(_: ImageArgs) -> Result<(), Fatal> {
    Ok(())
}

/// Runs beside the node.
pub async fn tend(
    _: &crate::data_dir::DataDir,
    _: &std::sync::Arc<coracle_runtime::image::ImageStore>,
) -> std::convert::Infallible {
    std::future::pending().await
}
