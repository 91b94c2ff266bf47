//! What the steps of one round of sync share.

use std::collections::BTreeSet;
use std::sync::Arc;

use base::findings::{self, Finding, Severity};
use base::{Cancel, Error, Reason, Result};
use care::restore::Recovery;
use history::{History, Recorder};
use sessions::snapshot::Row;
use sessions::tables::Tables;

use crate::change::{self, Change};
use crate::connection::is_from_server;
use crate::ledger::{self, Base, Pending};
use crate::link::Link;
use crate::local;
use crate::server::Server;

/// No further session joins a fetch or a push of this size.
pub const BATCH_BYTES: u64 = 2 << 20;

/// The rest of the daemon.
pub struct Parts {
    pub history: Arc<History>,
    pub recovery: Arc<Recovery>,
}

impl Parts {
    pub fn connect(&self, profile: &str, cancel: &Cancel) -> Result<Server> {
        let folder = self.history.folder(profile);
        let link = Link::read(&folder)?;
        link.check_is_original(&folder)?;
        Server::connect(link, cancel)
    }

    /// Fails unless the profile's store can take the others' sessions.
    pub fn recorder(&self, profile: &str, cancel: &Cancel) -> Result<(Arc<Recorder>, Arc<Tables>)> {
        let recorder =
            self.history.of(profile).map_err(|error| error.context("sync needs the history"))?;
        let tables = recorder.store()?.read(cancel, |conn| {
            format::newer_schema::refuse(
                conn,
                "`hermesctl sessions export` and Hermes's own import",
            )?;
            Tables::of(conn)
        })?;
        if !tables.messages.has("active") || !tables.usage.exists() {
            return Err(Error::new(
                Reason::Unsupported,
                "sync needs the store of Hermes 0.19 or later",
            )
            .remedy("Upgrade Hermes, and start it once."));
        }
        Ok((recorder, tables))
    }

    pub fn finding(
        &self,
        id: &'static str,
        profile: &str,
        message: String,
        remedy: &str,
    ) -> Finding {
        let remedy = remedy.replace("`hermesctl", &format!("`{}", findings::hermesctl(profile)));
        Finding::new(id, Severity::Warning, message)
            .subject(profile)
            .profile(profile)
            .remedy(remedy)
    }

    /// For something that has happened, and is over.
    pub fn tell(&self, finding: Finding) {
        let (findings, id, subject) =
            (&self.recovery.services.findings, finding.id, finding.subject.clone());
        findings.raise(finding.until_dismissed());
        findings.clear(id, &subject);
    }
}

pub struct Round<'a> {
    pub parts: &'a Parts,
    pub server: &'a Server,
    pub recorder: &'a Recorder,
    pub tables: &'a Tables,
    pub cancel: &'a Cancel,
    /// This machine's.
    pub name: &'a str,
    pub erased_seq: i64,
    /// The sessions that wait for Hermes to close them.
    pub waiting: &'a mut BTreeSet<String>,
    /// Something is left that another round can do at once.
    pub has_more: bool,
}

impl Round<'_> {
    /// All of a session from the server, with its number. None if the server lacks it.
    pub fn fetch_whole(&self, pending: &Pending) -> Result<Option<(Change, i64)>> {
        let chain = self.server.fetch(&[(&pending.key, 0)], pending.bytes)?.remove(&pending.key);
        let Some(chain) = chain else { return Ok(None) };
        let whole =
            Change::open(&self.server.link.key, &pending.key, &chain, |_| ())?.need_whole()?;
        Ok(Some((whole, chain.number)))
    }

    /// The columns that these cells need and the store lacks, named as in [`Base::lacking`].
    pub fn lacking<'r>(
        &self,
        head: &Row,
        messages: impl IntoIterator<Item = &'r Row>,
    ) -> BTreeSet<String> {
        let in_head =
            head.keys().filter(|name| !name.contains('/') && !self.tables.sessions.has(name));
        let in_messages =
            messages.into_iter().flat_map(Row::keys).filter(|name| !self.tables.messages.has(name));
        in_head
            .map(|name| format!("sessions.{name}"))
            .chain(in_messages.map(|name| format!("messages.{name}")))
            .collect()
    }

    /// Whether the base says nothing any more about what this store should hold.
    pub fn must_read_again(&self, base: &Base) -> bool {
        let has_now = |name: &String| {
            name.split_once('.')
                .is_some_and(|(table, column)| self.tables.schema.has_column(table, column))
        };
        base.was_lost || base.lacking.iter().any(has_now)
    }

    /// Lets the other sessions go on after an error that concerns only one.
    pub fn survive(&mut self, key: &[u8], error: Error) -> Result<()> {
        if local::has_changed_meanwhile(&error) {
            self.has_more = true;
            return Ok(());
        }
        let is_of_session = change::is_unreadable(&error)
            || matches!(error.reason, Reason::TooLarge | Reason::Conflict | Reason::Internal);
        if !is_of_session || is_from_server(&error) || error.name() == "HISTORY_DAMAGED" {
            return Err(error);
        }
        self.recorder.with_log(|log| ledger::hold(log, key, &error))
    }
}
