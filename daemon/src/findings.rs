//! The one registry of degraded states, which feeds `status`, `doctor`, the log and the feed.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    clock,
    watch::{Change, Feed, Op, Topic},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Info,
    Warning,
    Error,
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
}

impl Finding {
    pub fn new(id: &'static str, severity: Severity, message: impl Into<String>) -> Self {
        let (subject, profile, remedy) = Default::default();
        Self {
            id,
            subject,
            profile,
            severity,
            message: message.into(),
            remedy,
            since: clock::now(),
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
}

pub struct Findings {
    open: Mutex<BTreeMap<(&'static str, String), Finding>>,
    feed: Arc<Feed>,
}

impl Findings {
    pub fn new(feed: Arc<Feed>) -> Self {
        Self { open: Mutex::default(), feed }
    }

    /// Records a finding. It is logged and published only if it is new or says something new.
    pub fn raise(&self, mut finding: Finding) {
        let mut open = self.open.lock();
        let key = (finding.id, finding.subject.clone());
        let mut op = Op::Created;
        if let Some(known) = open.get(&key) {
            finding.since = known.since;
            if *known == finding {
                return;
            }
            op = Op::Updated;
        }
        open.insert(key, finding.clone());
        self.publish(&finding, op);
        drop(open);

        let Finding { id, message, remedy, .. } = &finding;
        match finding.severity {
            Severity::Info => tracing::info!(finding = id, remedy, "{message}"),
            Severity::Warning => tracing::warn!(finding = id, remedy, "{message}"),
            Severity::Error => tracing::error!(finding = id, remedy, "{message}"),
        }
    }

    pub fn clear(&self, id: &str, subject: &str) {
        self.clear_where(|finding| finding.id == id && finding.subject == subject);
    }

    pub fn clear_where(&self, settled: impl Fn(&Finding) -> bool) {
        for (_, finding) in self.open.lock().extract_if(.., |_, finding| settled(finding)) {
            tracing::info!(finding = finding.id, subject = finding.subject, "cleared");
            self.publish(&finding, Op::Deleted);
        }
    }

    pub fn has(&self, id: &'static str, subject: &str) -> bool {
        self.open.lock().contains_key(&(id, subject.to_owned()))
    }

    /// Every open finding, the gravest first.
    pub fn all(&self) -> Vec<Finding> {
        let mut all: Vec<_> = self.open.lock().values().cloned().collect();
        all.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        all
    }

    fn publish(&self, finding: &Finding, op: Op) {
        self.feed.publish(
            &finding.profile,
            Change::new(Topic::Finding, op, finding.id).within(&finding.subject),
        );
    }
}
