//! The findings that wait to be dismissed, and `hermesd/findings.json`, which keeps them across restarts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fs, io};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Finding, Key, Severity};
use crate::wakeup::{self, Wakeup};
use crate::{At, Result, files};

/// With more findings of one id, the oldest of them makes way. So a flood of one kind hides no other.
const MOST_OF_ONE_ID: usize = 100;

/// A full disk is both a reason for a finding and a reason that it cannot be saved yet.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Saved {
    path: PathBuf,
    findings: Mutex<BTreeMap<Key, Finding>>,
    /// The file is behind `findings`.
    unwritten: AtomicBool,
    /// Held while the file is written, so that an older list never replaces a newer one.
    writing: Mutex<()>,
    wakeup: Wakeup,
}

/// One entry of the file.
#[derive(Serialize, Deserialize)]
struct Entry {
    id: String,
    subject: String,
    profile: String,
    severity: Severity,
    message: String,
    remedy: String,
    since: f64,
}

impl Saved {
    /// Reads the file, and starts the thread that writes it. Whoever raises a finding may hold the
    /// write slot or run on the async runtime, and so cannot wait for a disk.
    pub fn start(path: PathBuf) -> Result<Arc<Self>> {
        let findings = read(&path).unwrap_or_else(|error| {
            tracing::error!(%error, "the findings of earlier runs are lost; the log still has them");
            Vec::new()
        });
        let saved = Arc::new(Self {
            path,
            findings: Mutex::new(findings.into_iter().map(|it| (it.key(), it)).collect()),
            unwritten: AtomicBool::new(false),
            writing: Mutex::default(),
            wakeup: Wakeup::default(),
        });
        let own = Arc::clone(&saved);
        wakeup::spawn("findings", move || {
            let mut retry = None;
            while own.wakeup.wait(retry) {
                retry = own.write().err().map(|_| Instant::now() + RETRY_AFTER);
            }
        })?;
        Ok(saved)
    }

    pub fn stop(&self) {
        self.wakeup.stop();
        if let Err(error) = self.write() {
            tracing::warn!(%error, "cannot save the findings");
        }
    }

    pub fn all(&self) -> BTreeMap<Key, Finding> {
        self.findings.lock().clone()
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.findings.lock().contains_key(key)
    }

    pub fn insert(&self, finding: Finding) {
        let (mut findings, id) = (self.findings.lock(), finding.id);
        findings.insert(finding.key(), finding);
        let alike = findings.values().filter(|other| other.id == id);
        if alike.clone().count() > MOST_OF_ONE_ID
            && let Some(oldest) = alike.min_by(|a, b| a.since.total_cmp(&b.since)).map(Finding::key)
        {
            findings.remove(&oldest);
        }
        self.changed();
    }

    pub fn remove(&self, chosen: impl Fn(&Finding) -> bool) -> Vec<Finding> {
        let mut findings = self.findings.lock();
        let removed: Vec<_> =
            findings.extract_if(.., |_, finding| chosen(finding)).map(|(_, it)| it).collect();
        if !removed.is_empty() {
            self.changed();
        }
        removed
    }

    /// Brings the file up to date.
    pub fn write(&self) -> Result<()> {
        let _writing = self.writing.lock();
        if !self.unwritten.swap(false, SeqCst) {
            return Ok(());
        }
        let entries: Vec<_> = self.all().into_values().map(Entry::from).collect();
        files::replace(&self.path, &serde_json::to_vec_pretty(&entries)?)
            .inspect_err(|_| self.unwritten.store(true, SeqCst))
    }

    fn changed(&self) {
        self.unwritten.store(true, SeqCst);
        self.wakeup.wake();
    }
}

fn read(path: &Path) -> Result<Vec<Finding>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.at(path)?,
    };
    let entries: Vec<Entry> = serde_json::from_slice(&bytes).at(path)?;
    Ok(entries.into_iter().map(Finding::from).collect())
}

impl From<Finding> for Entry {
    fn from(
        Finding { id, subject, profile, severity, message, remedy, since, .. }: Finding,
    ) -> Self {
        Self { id: id.to_owned(), subject, profile, severity, message, remedy, since }
    }
}

impl From<Entry> for Finding {
    fn from(Entry { id, subject, profile, severity, message, remedy, since }: Entry) -> Self {
        // Ids are constants everywhere else. The file is read once, so little is leaked.
        let id = id.leak();
        Self { id, subject, profile, severity, message, remedy, since, until_dismissed: true }
    }
}
