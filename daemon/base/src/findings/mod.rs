//! The one registry of degraded states, which feeds `status`, `doctor`, the log and the feed.
//!
//! Most findings last as long as their cause. One about something lost or refused is also saved to
//! a file, and is listed until the user dismisses it.

mod saved;

use std::collections::BTreeMap;
use std::sync::Arc;

use layout::{DEFAULT_PROFILE, Root};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::saved::Saved;
use crate::wakeup::Wakeup;
use crate::watch::{Change, Feed, Op, Topic};
use crate::{Error, Reason, Result, clock};

const CATALOG: &str = include_str!("../../../../proto/findings.toml");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

impl Severity {
    pub fn word(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// Stable, and listed in the manual.
    pub id: &'static str,
    /// What it is about. An id occurs once for each subject.
    pub subject: String,
    /// Empty for the whole root.
    pub profile: String,
    pub severity: Severity,
    pub message: String,
    pub remedy: String,
    pub since: f64,
    /// It stays after its cause has ended, and across restarts, until the user dismisses it.
    pub until_dismissed: bool,
}

/// A finding's id and subject.
type Key = (&'static str, String);

impl Finding {
    pub fn new(id: &'static str, severity: Severity, message: impl Into<String>) -> Self {
        debug_assert!(CATALOG.contains(&format!("\n{id} = ")), "proto/findings.toml lacks {id}");
        let (subject, profile, remedy) = Default::default();
        Self {
            id,
            subject,
            profile,
            severity,
            message: message.into(),
            remedy,
            since: clock::now(),
            until_dismissed: false,
        }
    }

    pub fn subject(self, subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..self }
    }

    pub fn profile(self, profile: impl Into<String>) -> Self {
        Self { profile: profile.into(), ..self }
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: remedy.into(), ..self }
    }

    /// For something lost or refused, which must not go by unseen.
    pub fn until_dismissed(self) -> Self {
        Self { until_dismissed: true, ..self }
    }

    /// Whether it is about this profile, or about the whole root.
    pub fn concerns(&self, profile: &str) -> bool {
        self.profile.is_empty() || self.profile == profile
    }

    fn key(&self) -> Key {
        (self.id, self.subject.clone())
    }
}

pub struct Findings {
    /// Those whose cause has not ended.
    open: Mutex<BTreeMap<Key, Finding>>,
    /// Those that wait to be dismissed. It is changed only while `open` is locked.
    saved: Arc<Saved>,
    feed: Arc<Feed>,
    /// Woken at each change, for the thread that sends alerts.
    pub changed: Wakeup,
}

impl Findings {
    pub fn start(root: &Root, feed: Arc<Feed>) -> Result<Self> {
        let saved = Saved::start(root.daemon_dir().join("findings.json"))?;
        Ok(Self { open: Mutex::default(), saved, feed, changed: Wakeup::default() })
    }

    pub fn stop(&self) {
        self.saved.stop();
    }

    /// Records a finding. It is logged and published only if it is new or says something new.
    pub fn raise(&self, mut finding: Finding) {
        let mut open = self.open.lock();
        let mut op = Op::Created;
        if let Some(known) = open.get(&finding.key()) {
            finding.since = known.since;
            if *known == finding {
                return;
            }
            op = Op::Updated;
        }
        open.insert(finding.key(), finding.clone());
        if finding.until_dismissed {
            self.saved.insert(finding.clone());
        }
        self.publish(&finding, op);
        drop(open);

        let Finding { id, message, remedy, .. } = &finding;
        match finding.severity {
            Severity::Info => tracing::info!(finding = id, remedy, "{message}"),
            Severity::Warning => tracing::warn!(finding = id, remedy, "{message}"),
            Severity::Error => tracing::error!(finding = id, remedy, "{message}"),
        }
    }

    /// Says that the cause of a finding has ended.
    pub fn clear(&self, id: &str, subject: &str) {
        self.clear_where(|finding| finding.id == id && finding.subject == subject);
    }

    /// Makes `current` the open findings among those that are `in_scope`.
    pub fn replace(&self, in_scope: impl Fn(&Finding) -> bool, current: Vec<Finding>) {
        self.clear_where(|old| in_scope(old) && current.iter().all(|new| new.key() != old.key()));
        current.into_iter().for_each(|finding| self.raise(finding));
    }

    pub fn clear_where(&self, settled: impl Fn(&Finding) -> bool) {
        for (key, finding) in self.open.lock().extract_if(.., |_, finding| settled(finding)) {
            tracing::info!(finding = finding.id, subject = finding.subject, "cleared");
            let op = if self.saved.contains(&key) { Op::Updated } else { Op::Deleted };
            self.publish(&finding, op);
        }
    }

    /// Forgets the findings in scope that have one of `ids`, or all of them, and returns them.
    /// One comes back if it is raised again.
    pub fn dismiss(
        &self,
        ids: Option<&[String]>,
        in_scope: impl Fn(&Finding) -> bool,
    ) -> Result<Vec<Finding>> {
        let mut open = self.open.lock();
        let saved = self.saved.all();
        for id in ids.unwrap_or_default() {
            let named = |finding: &Finding| finding.id == id && in_scope(finding);
            if !saved.values().any(named) {
                return Err(not_dismissible(id, open.values().find(|open| named(open))));
            }
        }
        let dismissed = self.saved.remove(|finding| {
            in_scope(finding) && ids.is_none_or(|ids| ids.iter().any(|id| id == finding.id))
        });
        for finding in &dismissed {
            tracing::info!(finding = finding.id, subject = finding.subject, "dismissed");
            // The same id may be open again for a passing cause, which only `clear` ends.
            if open.get(&finding.key()).is_some_and(|open| !open.until_dismissed) {
                continue;
            }
            open.remove(&finding.key());
            self.publish(finding, Op::Deleted);
        }
        drop(open);
        self.saved.write()?;
        Ok(dismissed)
    }

    /// Whether the finding's cause is there now.
    pub fn has(&self, id: &'static str, subject: &str) -> bool {
        self.open.lock().contains_key(&(id, subject.to_owned()))
    }

    /// Every finding that is open or waits to be dismissed, the gravest first.
    pub fn all(&self) -> Vec<Finding> {
        let open = self.open.lock();
        let mut all = self.saved.all();
        // An error means that something does not work now, which no longer holds for these.
        all.values_mut().for_each(|past| past.severity = past.severity.min(Severity::Warning));
        all.extend(open.clone());
        let mut all: Vec<_> = all.into_values().collect();
        for finding in all.iter_mut().filter(|finding| finding.until_dismissed) {
            let Finding { id, profile, remedy, .. } = &*finding;
            let dismiss = format!("It stays until you run `{} dismiss {id}`.", hermesctl(profile));
            finding.remedy = format!("{remedy} {dismiss}").trim_start().to_owned();
        }
        all.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        all
    }

    fn publish(&self, finding: &Finding, op: Op) {
        self.changed.wake();
        self.feed.publish(
            &finding.profile,
            Change::new(Topic::Finding, op, finding.id).within(&finding.subject),
        );
    }
}

/// `hermesctl`, with the option that selects a profile, for use in a remedy.
pub fn hermesctl(profile: &str) -> String {
    match profile {
        "" | DEFAULT_PROFILE => "hermesctl".to_owned(),
        profile => format!("hermesctl -p {profile}"),
    }
}

fn not_dismissible(id: &str, open: Option<&Finding>) -> Error {
    match open {
        Some(open) => {
            let message = format!("{id} cannot be dismissed, because it ends with its cause");
            Error::new(Reason::Conflict, message).remedy(&open.remedy)
        }
        None => Error::new(Reason::NotFound, format!("no finding {id:?} waits to be dismissed"))
            .remedy("Run `hermesctl status` to see the findings and their profiles."),
    }
}
