//! What Hermes's processes tell each other through JSON files in the home: [`leases`] says who has
//! which session open, and [`status`] how the gateway is doing. [`holder`] tells whether the process
//! named in such a file still runs.

mod context;
pub mod holder;
pub mod leases;
mod per_profile;
pub mod status;

pub use self::per_profile::{PerProfile, Worker};
