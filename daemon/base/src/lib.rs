//! What every part of the daemon builds on: its error type, the change feed, findings, durable
//! files and the platform code. It knows no database.

pub mod child;
pub mod clients;
pub mod clock;
pub mod environment;
mod error;
pub mod files;
pub mod findings;
pub mod hermes_config;
pub mod notifier;
pub mod ownership;
pub mod pulse;
mod services;
pub mod sys;
mod task;
pub mod wakeup;
pub mod watch;

pub use layout::limits;

pub use self::error::{At, Error, Reason, Result};
pub use self::services::Services;
pub use self::task::{Cancel, Task};
