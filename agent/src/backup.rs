//! TEMPORARY

use crate::Fatal;

#[derive(clap::Args)]
pub struct BackupArgs {}

#[derive(clap::Args)]
pub struct RestoreArgs {}

pub fn backup(_: BackupArgs) -> Result<(), Fatal> {
    Ok(())
}

pub fn restore(_: RestoreArgs) -> Result<(), Fatal> {
    Ok(())
}
