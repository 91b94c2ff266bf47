//! Which findings have been sent. `hermesd/alerts.json` keeps that, so that a restart repeats none.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use base::findings::Finding;
use base::{Result, clock, files};
use serde::{Deserialize, Serialize};

/// A finding that comes and goes is sent this often in a day, and no more.
const MOST_IN_A_DAY: usize = 3;
const DAY: f64 = 86_400.0;

/// After a start, every part has raised again within this time what still holds.
const START_UP: Duration = Duration::from_secs(15 * 60);

pub struct Sent {
    path: PathBuf,
    /// By channel, and then by the finding's id and subject.
    channels: BTreeMap<String, BTreeMap<String, Entry>>,
    on_disk: Vec<u8>,
    started: Instant,
    /// The findings that this run of the daemon has had.
    seen: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Entry {
    /// What was sent, for as long as the finding stays.
    occurrence: Option<String>,
    /// When, within the last day.
    times: Vec<f64>,
}

impl Sent {
    /// Without a readable file, the worst that happens is that open findings are sent again.
    pub fn load(path: PathBuf) -> Self {
        let on_disk = fs::read(&path).unwrap_or_else(|_| b"{}".to_vec());
        let channels = serde_json::from_slice(&on_disk).unwrap_or_default();
        Self { path, channels, on_disk, started: Instant::now(), seen: BTreeSet::new() }
    }

    /// Forgets the findings that have ended, so that each is new if it comes back.
    pub fn keep_only(&mut self, current: &[Finding]) {
        let (current, now): (BTreeSet<_>, _) = (current.iter().map(key).collect(), clock::now());
        let starting = self.started.elapsed() < START_UP;
        for entries in self.channels.values_mut() {
            entries.retain(|key, entry| {
                let may_return = starting && !self.seen.contains(key);
                if !current.contains(key) && !may_return {
                    entry.occurrence = None;
                }
                entry.times.retain(|time| (now - time).abs() < DAY);
                entry.occurrence.is_some() || !entry.times.is_empty()
            });
        }
        if starting {
            self.seen.extend(current);
        }
    }

    pub fn is_new(&self, channel: &str, finding: &Finding) -> bool {
        let entry = self.channels.get(channel).and_then(|entries| entries.get(&key(finding)));
        entry.is_none_or(|entry| {
            entry.occurrence != Some(occurrence(finding)) && entry.times.len() < MOST_IN_A_DAY
        })
    }

    pub fn record(&mut self, channel: &str, finding: &Finding) {
        let entry =
            self.channels.entry(channel.to_owned()).or_default().entry(key(finding)).or_default();
        entry.occurrence = Some(occurrence(finding));
        entry.times.push(clock::now());
    }

    pub fn save(&mut self) -> Result<()> {
        let bytes = serde_json::to_vec(&self.channels)?;
        if bytes != self.on_disk {
            files::replace(&self.path, &bytes)?;
            self.on_disk = bytes;
        }
        Ok(())
    }
}

fn key(finding: &Finding) -> String {
    format!("{} {}", finding.id, finding.subject)
}

/// Changes when a finding that is still listed deserves another alert: a loss has happened again,
/// or a warning has become an error.
fn occurrence(finding: &Finding) -> String {
    match finding.until_dismissed {
        true => format!("{} {}", finding.since, finding.message),
        false => finding.severity.word().to_owned(),
    }
}
