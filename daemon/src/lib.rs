//! hermesd: the only writer of Hermes Agent's state. `docs/architecture.md` has the map.

pub mod backup;
pub mod clients;
pub mod clock;
pub mod cron;
pub mod daemon;
pub mod doctor;
pub mod error;
pub mod files;
pub mod findings;
pub mod hermes_config;
pub mod insights;
pub mod install;
pub mod leases;
pub mod metrics;
pub mod notifier;
pub mod profiles;
pub mod repair;
pub mod rpc;
pub mod search;
pub mod server;
pub mod sessions;
pub mod settings;
pub mod sql;
pub mod status;
pub mod store;
pub mod sys;
pub mod upkeep;
pub mod wakeup;
pub mod watch;

pub use daemon::Daemon;
pub use error::{Error, Reason, Result};
