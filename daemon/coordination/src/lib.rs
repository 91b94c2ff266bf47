//! What Hermes's processes tell each other: who has which session open, and how the gateway is doing.
//! Both are held in memory, and written to Hermes's JSON files.

pub mod holder;
pub mod leases;
mod per_profile;
pub mod status;
