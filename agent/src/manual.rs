//! TEMPORARY

use crate::Fatal;

#[derive(clap::Args)]
pub struct CompletionsArgs {}

pub fn completions(_: CompletionsArgs) -> Result<(), Fatal> {
    Ok(())
}

pub fn man_page() -> Result<(), Fatal> {
    Ok(())
}
