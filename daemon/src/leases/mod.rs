//! Placeholder.

use std::sync::Arc;

use crate::{Daemon, Result};

#[derive(Default)]
pub struct Leases {}

pub fn start(_daemon: &Arc<Daemon>) -> Result<()> {
    Ok(())
}

pub fn stop(_daemon: &Arc<Daemon>) {}
