//! TEMPORARY

use crate::Fatal;

#[derive(clap::Args)]
pub struct DoctorArgs {}

pub fn run(_: DoctorArgs) -> Result<(), Fatal> {
    Ok(())
}
