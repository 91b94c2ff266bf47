//! SQL for clients that speak it. Each stream gets a SQLite connection and a thread of its own.
//!
//! Start at [`Stream`]. Its thread hands each request to `connection`, which compiles it under `policy`
//! and runs it through `transaction`. `receipt` makes a repeated request safe, and `safeguard` has a backup
//! taken before Hermes migrates or prunes.

mod compiler;
mod connection;
mod counters;
mod interrupted;
mod interrupts;
mod limit;
mod policy;
mod receipt;
pub mod request;
mod rows;
mod safeguard;
mod statement;
mod stream;
mod text;
mod transaction;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use base::findings::{Finding, Severity};
use base::{Error, Reason, Result, Services};
use care::upkeep::Upkeep;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use store::profiles::Profiles;

use self::interrupted::Writers;
use self::receipt::Claims;
pub use self::stream::Stream;

const MAX_STREAMS: usize = 2048;

const HOOK_MISSING: &str = "bridge_hook_missing";
const MAX_MISSING_HOOKS: usize = 100;
const MAX_REPORT_BYTES: usize = 4096;

pub struct Sql {
    pub services: Arc<Services>,
    pub profiles: Arc<Profiles>,
    pub upkeep: Arc<Upkeep>,
    streams: Mutex<Vec<Weak<Mutex<StreamInfo>>>>,
    claims: Arc<Claims>,
    writers: Writers,
    evictions: Counter,
}

#[derive(Clone, Debug)]
pub struct StreamInfo {
    pub pid: Option<u32>,
    /// The store's name; empty while it is being opened.
    pub store: String,
    pub activity: &'static str,
    /// Since when it has held a snapshot or the write slot.
    pub transaction_since: Option<Instant>,
}

/// Keeps a stream listed until it is dropped.
struct Listing(Arc<Mutex<StreamInfo>>);

impl Listing {
    fn update(&self, change: impl FnOnce(&mut StreamInfo)) {
        change(&mut self.0.lock());
    }
}

impl Sql {
    pub fn new(upkeep: &Arc<Upkeep>) -> Arc<Self> {
        let (services, profiles) = (Arc::clone(&upkeep.services), Arc::clone(&upkeep.profiles));
        let (streams, claims, writers, evictions) = Default::default();
        Arc::new(Self {
            services,
            profiles,
            upkeep: Arc::clone(upkeep),
            streams,
            claims,
            writers,
            evictions,
        })
    }

    pub fn streams(&self) -> Vec<StreamInfo> {
        self.streams
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .map(|info| info.lock().clone())
            .collect()
    }

    /// How many transactions have been rolled back for holding others up.
    pub fn evictions(&self) -> u64 {
        self.evictions.get()
    }

    fn admit(&self, pid: Option<u32>) -> Result<Listing> {
        let mut streams = self.streams.lock();
        streams.retain(|stream| stream.strong_count() > 0);
        if streams.len() >= MAX_STREAMS {
            return Err(Error::new(
                Reason::Busy,
                format!("hermesd already serves {MAX_STREAMS} SQL connections"),
            ));
        }
        let info =
            StreamInfo { pid, store: String::new(), activity: "opening", transaction_since: None };
        let listing = Listing(Arc::new(Mutex::new(info)));
        streams.push(Arc::downgrade(&listing.0));
        Ok(listing)
    }

    /// Raises a finding for each module of Hermes, given with its problem, that the bridge could not hook.
    pub fn report_missing_hooks(&self, python: &str, hooks: Vec<(String, String)>) -> Result<()> {
        let mut modules = BTreeMap::<String, Vec<String>>::new();
        for (module, problem) in hooks {
            modules.entry(module).or_default().push(problem);
        }
        let known = self
            .services
            .findings
            .all()
            .iter()
            .filter(|finding| finding.id == HOOK_MISSING)
            .count();
        for (module, problems) in modules.into_iter().take(MAX_MISSING_HOOKS.saturating_sub(known))
        {
            let message = format!(
                "the bridge does not fit the Hermes in {python}: {module} {}. That code runs without the daemon",
                problems.join(", and ")
            );
            if message.len() > MAX_REPORT_BYTES {
                return Err(Error::new(
                    Reason::TooLarge,
                    format!("a report has at most {MAX_REPORT_BYTES} bytes a module"),
                ));
            }
            let remedy = "Update hermesd and run `hermesctl setup`, or go back to the earlier Hermes and restart the daemon.";
            let finding = Finding::new(HOOK_MISSING, Severity::Warning, message).remedy(remedy);
            self.services.findings.raise(finding.subject(format!("{module} in {python}")));
        }
        Ok(())
    }
}
