//! TEMPORARY

use crate::Fatal;

#[derive(clap::Args)]
pub struct CleanupArgs {}

pub fn run(_: CleanupArgs) -> Result<(), Fatal> {
    Ok(())
}
