//! One module for each command, with its clap `Args` and its `run`.

pub mod backup;
pub mod completions;
pub mod cron;
pub mod daemon;
pub mod dashboard;
pub mod db;
pub mod dismiss;
pub mod doctor;
pub mod dump;
pub mod erase;
pub mod insights;
pub mod leases;
pub mod logs;
pub mod profiles;
pub mod sessions;
pub mod setup;
pub mod sql;
pub mod status;
pub mod sync;
pub mod trash;
pub mod uninstall;
pub mod watch;
