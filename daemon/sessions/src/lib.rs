//! Sessions and their messages, with Hermes's semantics on every schema.
//!
//! A *session* is one row of `state.db`. A *conversation* is a session and those that continue it after
//! compressions, from its *root* to its *tip*. Start with `tables` (the columns that a store has),
//! `session` (one row) and `lineage` (one conversation); the rest builds on those.
//!
//! - Reading: `list`, `get`, `messages`, `filter`, `export`, `search` and `insights`.
//! - One short write: `edit` and `append`.
//! - Many short writes: `delete`, `prune` and `import`. `bulk` runs them, and `pending` hides what they
//!   have half done.
//! - Exact copies, for the history and for restores: `snapshot` reads one, and `apply` puts it back.
//! - Only for schema 32 and later: `local_chat` and `tombstones`.

pub mod append;
pub mod apply;
pub mod bulk;
mod compaction;
mod cron_session;
mod decode;
pub mod delete;
pub mod edit;
mod encode;
pub mod export;
pub mod filter;
pub mod get;
mod guards;
pub mod import;
pub mod insights;
mod later_columns;
mod lineage;
pub mod list;
mod list_row;
pub mod local_chat;
pub mod messages;
mod pending;
mod preview;
pub mod prune;
mod recency;
mod record;
pub mod search;
pub mod session;
mod session_files;
pub mod snapshot;
pub mod source;
pub mod tables;
pub mod title;
pub mod tombstones;

use std::collections::HashSet;
use std::sync::Arc;

use base::{Cancel, Result, Services};
use coordination::leases::Leases;
use store::profiles::Profiles;
use store::{Kind, State, Store, Who};

pub struct Sessions {
    pub services: Arc<Services>,
    profiles: Arc<Profiles>,
    leases: Arc<Leases>,
    insights: insights::Caches,
    running: bulk::Running,
    recency: recency::Recency,
}

impl Sessions {
    pub fn new(leases: &Arc<Leases>) -> Arc<Self> {
        let (profiles, leases) = (Arc::clone(&leases.profiles), Arc::clone(leases));
        let (services, (insights, running, recency)) =
            (Arc::clone(&profiles.services), Default::default());
        Arc::new(Self { services, profiles, leases, insights, running, recency })
    }

    /// A profile's `state.db`. An empty name means the default profile.
    pub fn store(&self, profile: &str) -> Result<Arc<Store>> {
        self.profiles.get(profile)?.state()
    }

    /// Finishes the deletes and undoes the imports that a crash interrupted, in the background.
    pub fn start(self: &Arc<Self>) {
        let handle = Arc::clone(self);
        let sweep = move || {
            for store in handle.profiles.stores().iter().filter(|store| store.kind == Kind::State) {
                bulk::BulkWrite::begin(&handle, store, Who::daemon("finishing a delete")).abandon();
            }
        };
        self.services.calls.spawn_blocking_on(sweep, &self.services.runtime);
    }

    /// The sessions on which a running process holds a session lease.
    fn leased(&self, store: &Store, cancel: &Cancel) -> Result<HashSet<String>> {
        let leases = self.leases.list(cancel, &store.profile, true)?.leases;
        Ok(leases.into_iter().map(|lease| lease.session_id).collect())
    }

    /// One page of a store's conversations.
    pub fn list(
        &self,
        store: &Arc<Store>,
        query: &list::Query,
        cancel: &Cancel,
    ) -> Result<list::Page> {
        let revision = self.services.feed.revision();
        // The feed does not hear of what other processes write to a store that is not fenced yet.
        let followed = query.recent && store.info().state == State::Owned;
        store.read(cancel, |conn| {
            list::list(conn, query, |tables| match followed {
                true => {
                    self.recency.times(conn, tables, &self.services.feed, &store.profile, revision)
                }
                false => {
                    self.recency.forget(&store.profile);
                    recency::scan(conn, tables)
                }
            })
        })
    }
}
