//! The daemon's parts, and the order in which they start and stop.

use std::path::PathBuf;
use std::sync::Arc;

use layout::Root;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::clients::Clients;
use crate::findings::{Finding, Findings, Severity};
use crate::notifier::Notifier;
use crate::profiles::Profiles;
use crate::server::logging;
use crate::settings::Settings;
use crate::store::{self, Cancel, Triage};
use crate::watch::Feed;
use crate::{
    Result, alerts, backup, clock, cron, insights, install, leases, sessions, sql, status, upkeep,
};

const SETTINGS_INVALID: &str = "settings_invalid";

pub struct Daemon {
    pub root: Root,
    pub socket: PathBuf,
    pub started_at: f64,
    pub profiles: Arc<Profiles>,
    pub findings: Arc<Findings>,
    pub feed: Arc<Feed>,
    pub notifier: Arc<Notifier>,
    pub clients: Arc<Clients>,
    /// Cancelled when the daemon begins to stop.
    pub shutdown: Cancel,
    /// Calls under way. A stop waits for them, within a bound.
    pub calls: TaskTracker,
    /// For threads that need to start async work.
    pub runtime: tokio::runtime::Handle,

    pub backups: backup::Backups,
    pub cron: cron::Cron,
    pub insights: insights::Memos,
    pub install: install::Install,
    pub leases: leases::Leases,
    pub sessions: sessions::Sessions,
    pub sql: sql::Sql,
    pub status: status::Status,
    pub upkeep: upkeep::Upkeep,

    stores: Arc<store::Env>,
    settings: Mutex<Arc<Settings>>,
}

impl Daemon {
    pub fn new(
        root: Root,
        socket: PathBuf,
        force: bool,
        settings: Settings,
        runtime: tokio::runtime::Handle,
    ) -> Result<Arc<Self>> {
        let feed = Arc::new(Feed::default());
        let findings = Arc::new(Findings::start(&root, Arc::clone(&feed))?);
        let notifier = Notifier::start()?;
        let stores = Arc::new(store::Env {
            root: root.clone(),
            findings: Arc::clone(&findings),
            feed: Arc::clone(&feed),
            notifier: Arc::clone(&notifier),
            force,
            admit_hermes: settings.fence.admit_unbridged_hermes.into(),
            on_unbridged_hermes: Default::default(),
            before_sharing: Default::default(),
            triage: Default::default(),
        });
        Ok(Arc::new(Self {
            root,
            socket,
            started_at: clock::now(),
            profiles: Profiles::new(Arc::clone(&stores)),
            findings,
            feed,
            notifier,
            clients: Arc::default(),
            shutdown: Cancel::new(),
            calls: TaskTracker::new(),
            runtime,
            backups: Default::default(),
            cron: Default::default(),
            insights: Default::default(),
            install: Default::default(),
            leases: Default::default(),
            sessions: Default::default(),
            sql: Default::default(),
            status: Default::default(),
            upkeep: Default::default(),
            stores,
            settings: Mutex::new(Arc::new(settings)),
        }))
    }

    /// Runs before the first call is served, on a thread that may block.
    pub fn start(self: &Arc<Self>) -> Result<()> {
        store::temporary::prefer_if_larger(&self.root.daemon_dir())?;
        let daemon = Arc::downgrade(self);
        _ = self.stores.on_unbridged_hermes.set(Box::new(move |python| {
            if let Some(daemon) = daemon.upgrade() {
                install::bridge_later(&daemon, python);
            }
        }));
        let daemon = Arc::downgrade(self);
        _ = self.stores.before_sharing.set(Box::new(move |store| {
            daemon.upgrade().map_or(Ok(()), |daemon| backup::unbridged::watch(daemon, store))
        }));
        self.profiles.start(self.shutdown.clone())?;
        // An interrupted restore is finished before anything else looks at the stores.
        backup::start(self)?;
        upkeep::start(self)?;
        sessions::start(self)?;
        status::start(self)?;
        leases::start(self)?;
        cron::start(self)?;
        alerts::start(self)?;
        install::start(self)
    }

    /// Runs after `shutdown` has been cancelled and calls have drained.
    pub fn stop(self: &Arc<Self>) {
        alerts::stop(self);
        install::stop(self);
        cron::stop(self);
        leases::stop(self);
        status::stop(self);
        sessions::stop(self);
        upkeep::stop(self);
        backup::stop(self);
        self.profiles.close();
        self.findings.stop();
    }

    pub fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.lock())
    }

    /// Reads the settings again. If they have a mistake, the old ones stay.
    pub fn reload(self: &Arc<Self>) -> Result<()> {
        self.profiles.review_configs();
        let settings = Settings::load(&self.root.settings_file()).inspect_err(|error| {
            let message = format!("the earlier settings stay in force: {error}");
            self.findings.raise(
                Finding::new(SETTINGS_INVALID, Severity::Warning, message)
                    .remedy(error.what_to_do()),
            );
        })?;
        self.findings.clear(SETTINGS_INVALID, "");
        logging::set_level(settings.log.level.0);
        let admit = settings.fence.admit_unbridged_hermes;
        self.stores.admit_hermes.store(admit, std::sync::atomic::Ordering::Relaxed);
        self.profiles.stores().iter().for_each(|store| store.reconsider_holders());
        *self.settings.lock() = Arc::new(settings);
        cron::reload(self);
        upkeep::reload(self);
        backup::reload(self);
        alerts::reload(self);
        tracing::info!("settings reloaded");
        Ok(())
    }

    /// Sets what stores call when SQLite reports corruption.
    pub fn set_triage(&self, triage: Triage) {
        _ = self.stores.triage.set(triage);
    }
}
