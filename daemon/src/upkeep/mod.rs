//! Placeholder.

use std::sync::Arc;

use crate::{Daemon, Result};

#[derive(Default)]
pub struct Upkeep {}

#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {}

pub fn reload(_daemon: &Arc<Daemon>) {}

pub fn start(_daemon: &Arc<Daemon>) -> Result<()> {
    Ok(())
}

pub fn stop(_daemon: &Arc<Daemon>) {}

pub fn request_merge(_daemon: &Arc<Daemon>, _store: &Arc<crate::store::Store>) {}

pub fn vacuum(
    _daemon: &Arc<Daemon>,
    _store: &Arc<crate::store::Store>,
    _cancel: &crate::store::Cancel,
    _progress: &mut dyn FnMut(()),
) -> Result<()> {
    Err(crate::Error::new(crate::Reason::Unsupported, "not built yet"))
}
