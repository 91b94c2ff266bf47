//! Sessions and their messages, with Hermes's semantics on every schema.
//!
//! Reading: `session` and `lineage` give rows and conversations to `list`, `get`, `messages`, `filter`
//! and `export`. Short writes: `edit`, `title` and `append`. Long writes: `delete`, `prune` and `import`
//! each run as a `job`, which keeps unfinished work out of sight with `pending`.
//! Schema 32 adds `local_chat` and `tombstones`.

pub mod append;
pub mod bulk;
mod columns;
mod decode;
pub mod delete;
pub mod edit;
mod encode;
pub mod export;
pub mod filter;
pub mod get;
mod guards;
pub mod import;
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
pub mod session;
pub mod source;
mod title;
pub mod tombstones;
mod transcripts;

use std::sync::Arc;

use base::{Cancel, Result};
use store::{Kind, State, Store, Who};

use crate::Daemon;

#[derive(Default)]
pub struct Sessions {
    running: bulk::Running,
    recency: recency::Recency,
}

/// Removes, in the background, what a crash left parked.
pub fn start(daemon: &Arc<Daemon>) -> Result<()> {
    let handle = Arc::clone(daemon);
    let sweep = move || {
        for store in handle.profiles.stores().iter().filter(|store| store.kind == Kind::State) {
            bulk::BulkWrite::begin(&handle, store, Who::daemon("finishing a delete")).abandon();
        }
    };
    daemon.services.calls.spawn_blocking_on(sweep, &daemon.services.runtime);
    Ok(())
}

/// Jobs watch `daemon.services.shutdown` and stop between two slices.
pub fn stop(_daemon: &Arc<Daemon>) {}

/// One page of a store's conversations.
pub fn list(
    daemon: &Daemon,
    store: &Arc<Store>,
    query: &list::Query,
    cancel: &Cancel,
) -> Result<list::Page> {
    let revision = daemon.services.feed.revision();
    // The feed does not hear of what other processes write to a store that is not fenced yet.
    let followed = query.recent && store.info().state == State::Owned;
    store.read(cancel, |conn| {
        list::list(conn, query, |layout| match followed {
            true => daemon.sessions.recency.times(
                conn,
                layout,
                &daemon.services.feed,
                &store.profile,
                revision,
            ),
            false => {
                daemon.sessions.recency.forget(&store.profile);
                recency::scan(conn, layout)
            }
        })
    })
}
