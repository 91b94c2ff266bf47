//! Sessions and their messages, with Hermes's semantics on every schema.
//!
//! Reading: `session` and `lineage` give rows and conversations to `list`, `get`, `messages`, `filter`
//! and `export`. Short writes: `edit`, `title` and `append`. Long writes: `delete`, `prune` and `import`
//! each run as a `bulk` write, which keeps unfinished work out of sight with `pending`.
//! `search` and `insights` only read. Schema 32 adds `local_chat` and `tombstones`.

pub mod append;
pub mod bulk;
mod columns;
mod compaction;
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
pub mod layout;
pub mod lineage;
pub mod list;
mod listed;
pub mod local_chat;
pub mod messages;
pub mod pending;
mod preview;
pub mod prune;
mod recency;
mod record;
pub mod search;
pub mod session;
pub mod source;
mod title;
pub mod tombstones;
mod transcripts;

use std::sync::Arc;

use base::{Cancel, Result, Services};
use coordination::leases::Leases;
use store::profiles::Profiles;
use store::{Kind, State, Store, Who};

pub struct Sessions {
    pub services: Arc<Services>,
    pub profiles: Arc<Profiles>,
    leases: Arc<Leases>,
    insights: insights::Memos,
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

    /// Removes, in the background, what a crash left parked.
    pub fn start(self: &Arc<Self>) {
        let handle = Arc::clone(self);
        let sweep = move || {
            for store in handle.profiles.stores().iter().filter(|store| store.kind == Kind::State) {
                bulk::BulkWrite::begin(&handle, store, Who::daemon("finishing a delete")).abandon();
            }
        };
        self.services.calls.spawn_blocking_on(sweep, &self.services.runtime);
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
            list::list(conn, query, |layout| match followed {
                true => {
                    self.recency.times(conn, layout, &self.services.feed, &store.profile, revision)
                }
                false => {
                    self.recency.forget(&store.profile);
                    recency::scan(conn, layout)
                }
            })
        })
    }
}
