//! Which process has which session open.

mod acquire;
mod file;
mod lease;
mod registry;
mod stored;
mod watcher;

use std::sync::Arc;

use base::sys::process;
use base::watch::Op;
use base::{Cancel, Error, Reason, Result};
use store::Who;
use store::profiles::Profiles;

pub use self::acquire::Request;
use self::lease::Entry;
pub use self::lease::{Kind, Lease};
use self::registry::Registry;
use crate::PerProfile;
use crate::holder::{Caller, NOTE};

pub type Leases = PerProfile<Registry>;

pub enum Target {
    Lease(String),
    /// Every lease on this session.
    Session(String),
}

pub struct Listing {
    /// Oldest first.
    pub leases: Vec<Lease>,
    pub limit: Option<u32>,
}

fn sound_store(registry: &Registry) -> Option<Arc<store::Store>> {
    registry
        .context
        .profile
        .existing(store::Kind::State)
        .filter(|store| store.info().problem.is_none())
}

impl Leases {
    pub fn new(profiles: &Arc<Profiles>) -> Arc<Self> {
        Self::with(profiles, |profile| {
            let registry = Arc::new(Registry::new(profile));
            registry.context.spawn(watcher::run(Arc::clone(&registry)));
            Ok(registry)
        })
    }

    /// With `session_leases_only`, it reads nothing but the lease file, and gives no limit.
    pub fn list(
        &self,
        cancel: &Cancel,
        profile: &str,
        session_leases_only: bool,
    ) -> Result<Listing> {
        let registry = self.get(profile)?;
        registry.refresh()?;
        let mut listing = Listing { leases: registry.leases(), limit: None };
        if !session_leases_only {
            // A damaged store and a broken config.yaml have findings of their own, and hide no session lease.
            listing.limit = acquire::limit(&registry.context.profile).unwrap_or_default();
            if let Some(store) = sound_store(&registry) {
                listing.leases.extend(store.read(cancel, stored::list)?);
            }
        }
        listing.leases.sort_by(|left, right| {
            left.started_at.unwrap_or(0.0).total_cmp(&right.started_at.unwrap_or(0.0))
        });
        Ok(listing)
    }

    pub fn acquire(&self, cancel: &Cancel, profile: &str, request: &Request) -> Result<Lease> {
        acquire::acquire(&*self.get(profile)?, cancel, request)
    }

    pub fn release(
        &self,
        cancel: &Cancel,
        who: Who,
        profile: &str,
        target: &Target,
    ) -> Result<Vec<Lease>> {
        let registry = self.get(profile)?;
        let names = |lease: &Lease| match target {
            Target::Lease(id) => lease.id == *id,
            Target::Session(id) => lease.session_id == *id,
        };
        let mut released = Vec::new();
        if let Some(store) = sound_store(&registry) {
            let chosen: Vec<_> = store.read(cancel, |conn| {
                let chain = if let Target::Session(id) = target {
                    stored::with_ancestors(conn, id)?
                } else {
                    Vec::new()
                };
                let blocks =
                    |lease: &Lease| lease.kind == Kind::Turn && chain.contains(&lease.session_id);
                Ok(stored::list(conn)?
                    .into_iter()
                    .filter(|lease| names(lease) || blocks(lease))
                    .map(|lease| lease.id)
                    .collect())
            })?;
            if !chosen.is_empty() {
                released = store.write(who.until(cancel), move |conn| {
                    stored::release(conn, |lease| chosen.contains(&lease.id))
                })?;
                registry.context.publish(released.iter().map(|lease| lease.change(Op::Deleted)));
            }
        }
        registry.refresh()?;
        if registry.leases().iter().any(names) {
            registry.edit(|held| {
                released
                    .extend(held.extract_if(.., |(_, lease)| names(lease)).map(|(_, lease)| lease));
                Ok(())
            })?;
        }
        Ok(released)
    }

    /// Stores the entries that a bridged Hermes has settled on, noting who the new ones of its own belong to.
    pub fn replace(&self, profile: &str, entries_json: &str, caller: &Caller) -> Result<()> {
        let mut entries: Vec<Entry> = serde_json::from_str(entries_json).map_err(|error| {
            Error::invalid(format!("the entries are not a JSON array of objects: {error}"))
        })?;
        if entries.len() > acquire::MAX_LEASES {
            return Err(Error::new(
                Reason::TooLarge,
                format!("a profile has at most {} leases", acquire::MAX_LEASES),
            ));
        }
        if let Some(pid) = caller.own_pid.or(caller.seen_pid) {
            let mut note = caller.note(pid);
            note.start_ticks = note.seen_pid.and_then(process::start).map(|start| start.ticks);
            for entry in
                entries.iter_mut().filter(|entry| crate::holder::pid_of(entry) == Some(pid))
            {
                note.process_start_time =
                    entry.get("process_start_time").and_then(|time| time.as_f64());
                entry.entry(NOTE).or_insert(serde_json::to_value(&note)?);
            }
        }
        self.get(profile)?.replace(entries)
    }
}
