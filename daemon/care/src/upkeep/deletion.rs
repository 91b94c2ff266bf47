//! One run of a rule that deletes conversations, the daemon's or Hermes's: a backup before it, and a
//! finding after it if the user may not have expected it.

use std::sync::Arc;

use base::Result;
use base::findings::Severity;
use format::meta;
use rusqlite::Connection;
use store::{Store, Who};

use crate::backup::safety::{self, Safety, SafetyCopy};

const DELETED: &str = "retention_deleted";

/// In `state_meta`, once the user has been told that Hermes's rule deletes from this store.
const TOLD: &str = "hermesd.told_of_auto_prune";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Own,
    Hermes,
}

impl Rule {
    fn name(self) -> &'static str {
        match self {
            Self::Own => "upkeep.retention_days",
            Self::Hermes => "Hermes's auto_prune",
        }
    }
}

/// The messages that a rule may take.
#[derive(Default)]
pub struct Expired {
    count: i64,
    last_id: i64,
}

impl Expired {
    pub fn of<'a>(conn: &Connection, sessions: impl Iterator<Item = &'a String>) -> Result<Self> {
        let mut query = conn
            .prepare("SELECT count(*), coalesce(max(id), 0) FROM messages WHERE session_id = ?1")?;
        let mut expired = Self::default();
        for session in sessions {
            let (count, last_id): (i64, i64) = query.query_one([session], |row| row.try_into())?;
            expired = Self { count: expired.count + count, last_id: expired.last_id.max(last_id) };
        }
        Ok(expired)
    }
}

pub struct Deletion {
    rule: Rule,
    /// Hermes's rule has not deleted from this store before.
    is_first: bool,
    /// The number of messages in the store beforehand.
    messages: i64,
    pub backup: SafetyCopy,
}

impl Deletion {
    /// Sees to a backup. It is for the caller to decide what a failure of that means.
    pub fn prepare(safety: &Safety, rule: Rule, expired: &Expired) -> Result<Self> {
        let (told, messages) = safety.store.read(safety.cancel, |conn| {
            Ok((meta::number(conn, TOLD)?.is_some(), count_messages(conn)?))
        })?;
        let is_first = rule == Rule::Hermes && !told;
        // The backup that a finding names has to be there when the user gets round to it.
        let lasting = is_first || expired.count > messages / 2;
        let backup = safety.before_deletion(rule.name(), expired.last_id, lasting);
        Ok(Self { rule, is_first, messages, backup })
    }

    /// Takes the numbers of what has gone. Call it without the write slot.
    pub fn report(&self, store: &Arc<Store>, sessions: i64, messages: i64) -> Result<()> {
        if sessions == 0 {
            return Ok(());
        }
        let (rule, hermesctl) = (self.rule.name(), store.hermesctl());
        tracing::info!(store = store.name, sessions, messages, "{rule} deleted old sessions");
        let is_most = messages > self.messages / 2;
        if !(self.is_first || is_most || self.backup.is_err()) {
            return Ok(());
        }
        let mut stop = match self.rule {
            Rule::Own => {
                format!("change that rule in {}", store.services.root.settings_file().display())
            }
            Rule::Hermes => format!(
                "set `auto_prune: false` under `sessions:` in {}",
                store.home.join("config.yaml").display()
            ),
        };
        if is_most {
            stop.insert_str(0, "check that the machine's date is right, and ");
        }
        let (subject, kept, undo) = match &self.backup {
            Ok(Some(id)) => (
                format!("{}, backup {id}", store.name),
                format!("They went into backup {id}"),
                format!(
                    "`{hermesctl} backup restore {id}` puts the store back as it was then; with `--session ID` it \
                     brings back one conversation and leaves the rest. Rotation spares that backup for 30 days at most."
                ),
            ),
            backup => (
                store.name.clone(),
                format!("No backup came first, because {}", safety::why_not(backup)),
                format!(
                    "`{hermesctl} backup list` shows the earlier backups, which may have them."
                ),
            ),
        };
        let first = if self.is_first { " for the first time" } else { "" };
        let message = format!(
            "{rule} has deleted old sessions{first} (sessions: {sessions}; messages: {messages} of {}). {kept}",
            self.messages
        );
        let finding = store.finding(DELETED, Severity::Warning, message).subject(subject);
        let remedy = format!("If you did not want that, first {stop}. {undo}");
        store.services.findings.raise(finding.remedy(remedy).until_dismissed());
        if self.is_first {
            store.write(Who::daemon("retention"), |conn| Ok(meta::set_number(conn, TOLD, 1)?))?;
        }
        Ok(())
    }
}

fn count_messages(conn: &Connection) -> Result<i64> {
    Ok(conn.query_one("SELECT count(*) FROM messages", [], |row| row.get(0))?)
}
