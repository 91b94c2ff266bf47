//! Logs go to the journal when that is where standard error leads, and to standard error otherwise.

use std::sync::OnceLock;

use base::sys::service;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, fmt, reload};

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

pub fn init(level: Level) {
    let (filter, handle) = reload::Layer::new(targets(level));
    let output = service::journal()
        .unwrap_or_else(|| fmt::layer().with_target(false).with_writer(std::io::stderr).boxed());
    if tracing_subscriber::registry().with(output.with_filter(filter)).try_init().is_ok() {
        _ = FILTER.set(handle);
    }
}

pub fn set_level(level: Level) {
    if let Some(filter) = FILTER.get() {
        _ = filter.reload(targets(level));
    }
}

/// Libraries stay at warnings, whatever the setting: their debug output has the bytes of requests.
fn targets(level: Level) -> Targets {
    Targets::new().with_default(level.min(Level::WARN)).with_target("hermesd", level)
}
