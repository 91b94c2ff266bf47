//! Placeholder.

use anyhow::Result;

use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_args: Args, _context: &Context) -> Result<()> {
    anyhow::bail!("not built yet")
}
