//! Looking after the stores. Each module may use those before it: `backup` copies a profile, `upkeep`
//! keeps a store small and its indexes whole, `restore` puts a copy back, `repair` mends damage, and
//! `erase` takes a secret out of everything.

pub mod backup;
mod clock;
pub mod erase;
pub mod repair;
pub mod restore;
pub mod upkeep;
