//! Builds the daemon's parts from each other, and starts and stops them in order.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use base::findings::{Finding, Severity};
use base::{Result, Services};
use care::backup::{self, Backups};
use care::restore::Recovery;
use care::upkeep::Upkeep;
use coordination::leases::Leases;
use coordination::status::Gateways;
use cron::Cron;
use history::History;
use sessions::Sessions;
use sql::Sql;
use store::Store;
use store::profiles::Profiles;
use sync::Sync;

use crate::alerts::Alerts;
use crate::doctor::Doctor;
use crate::install::Install;
use crate::logging;
use crate::settings::Settings;

const SETTINGS_INVALID: &str = "settings_invalid";

/// Only `server` and `rpc` see this. A part is given the parts that it needs, and never the whole.
pub struct App {
    pub services: Arc<Services>,
    pub socket: PathBuf,
    pub profiles: Arc<Profiles>,
    pub leases: Arc<Leases>,
    pub gateways: Arc<Gateways>,
    pub cron: Arc<Cron>,
    pub sessions: Arc<Sessions>,
    pub history: Arc<History>,
    pub upkeep: Arc<Upkeep>,
    pub recovery: Arc<Recovery>,
    pub sql: Arc<Sql>,
    pub sync: Arc<Sync>,
    pub alerts: Arc<Alerts>,
    pub doctor: Arc<Doctor>,
    backups: Arc<Backups>,
    install: Arc<Install>,
}

impl App {
    pub fn new(
        services: Arc<Services>,
        socket: PathBuf,
        force: bool,
        settings: &Settings,
    ) -> Result<Arc<Self>> {
        let profiles = Profiles::new(&services, force, &settings.fence);
        let (leases, gateways) = (Leases::new(&profiles), Gateways::new(&profiles));
        let cron = Cron::new(&profiles, &settings.cron);
        let sessions = Sessions::new(&leases);
        let backups = Backups::new(&profiles, &settings.backup)?;
        let clock = Arc::clone(&backups);
        let history = History::new(&sessions, &settings.history, move || clock.trusted_now());
        let upkeep = Upkeep::new(&backups, &sessions, &cron, &settings.upkeep);
        let (sql, install) = (Sql::new(&upkeep), Install::new(&services));
        let recovery = Recovery::new(&upkeep, &cron, &gateways);
        Ok(Arc::new(Self {
            sync: Sync::new(&history, &recovery),
            recovery,
            alerts: Alerts::new(&profiles, &cron, &settings.alerts),
            doctor: Doctor::new(&sql, &cron, &install),
            services,
            socket,
            profiles,
            leases,
            gateways,
            cron,
            sessions,
            history,
            upkeep,
            sql,
            backups,
            install,
        }))
    }

    /// Runs before the first call is served, on a thread that may block.
    pub fn start(&self) -> Result<()> {
        store::temporary::prefer_if_larger(&self.services.root.daemon_dir())?;
        let (upkeep, install) = (Arc::clone(&self.upkeep), Arc::clone(&self.install));
        self.profiles.start(StoreHooks {
            upkeep,
            install,
            history: Arc::clone(&self.history),
            sync: Arc::downgrade(&self.sync),
        })?;
        // An interrupted restore is finished before anything else looks at the stores.
        self.recovery.start();
        self.history.start()?;
        self.backups.start()?;
        self.backups.start_sending_changes(&self.history)?;
        self.upkeep.start();
        self.sessions.start();
        self.gateways.start();
        self.leases.start();
        self.cron.start();
        self.sync.start();
        self.alerts.start()?;
        self.install.start()
    }

    /// Runs after `shutdown` has been cancelled and calls have drained.
    pub fn stop(&self) {
        self.alerts.stop();
        self.install.stop();
        self.sync.stop();
        self.cron.stop();
        self.leases.stop();
        self.gateways.flush();
        self.gateways.stop();
        self.upkeep.stop();
        self.history.stop();
        self.backups.stop_sending_changes();
        self.backups.stop();
        self.profiles.close();
        self.services.findings.stop();
    }

    /// Reads the settings again. If they have a mistake, the old ones stay.
    pub fn reload(&self) -> Result<()> {
        self.profiles.review_configs();
        let settings =
            Settings::load(&self.services.root.settings_file()).inspect_err(|error| {
                let message = format!("the earlier settings stay in force: {error}");
                self.services.findings.raise(
                    Finding::new(SETTINGS_INVALID, Severity::Warning, message)
                        .remedy(error.what_to_do()),
                );
            })?;
        self.services.findings.clear(SETTINGS_INVALID, "");
        logging::set_level(settings.log.level.0);
        self.profiles.reload(&settings.fence);
        self.cron.reload(&settings.cron);
        self.upkeep.reload(&settings.upkeep);
        self.history.reload(&settings.history);
        self.backups.reload(&settings.backup);
        self.alerts.reload(&settings.alerts);
        tracing::info!("settings reloaded");
        Ok(())
    }
}

/// Passes what the stores report to the parts that act on it.
struct StoreHooks {
    upkeep: Arc<Upkeep>,
    install: Arc<Install>,
    history: Arc<History>,
    sync: Weak<Sync>,
}

impl store::Hooks for StoreHooks {
    fn triage(&self, store: &Arc<Store>) -> bool {
        self.upkeep.triage(store)
    }

    fn request_triage(&self, store: &Arc<Store>) {
        self.upkeep.request_triage(store);
    }

    fn unbridged_hermes_seen(&self, python: Option<PathBuf>) {
        self.install.bridge_later(python);
    }

    fn before_sharing(&self, store: &Arc<Store>) -> Result<()> {
        backup::unbridged::watch(Arc::clone(&self.upkeep.backups), store)
    }

    fn observer(&self, store: &Arc<Store>) -> Option<Arc<dyn store::Observer>> {
        (store.kind == store::Kind::State).then(|| self.history.observe(store))
    }

    fn profile_removed(&self, name: &str) {
        self.history.profile_removed(name);
        // A renamed profile has its link only now.
        self.sync.upgrade().inspect(|sync| sync.follow_profiles());
        backup::delete::profile_removed(&self.upkeep.backups, name);
    }
}
