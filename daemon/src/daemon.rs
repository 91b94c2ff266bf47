//! The daemon's parts, and the order in which they start and stop.

use std::path::PathBuf;
use std::sync::Arc;

use base::findings::{Finding, Severity};
use base::{Result, Services};
use coordination::{leases, status};
use layout::Root;
use parking_lot::Mutex;
use store::Store;
use store::profiles::Profiles;

use crate::server::logging;
use crate::settings::Settings;
use crate::{alerts, backup, install, sql, upkeep};

const SETTINGS_INVALID: &str = "settings_invalid";

pub struct Daemon {
    pub services: Arc<Services>,
    pub socket: PathBuf,
    pub profiles: Arc<Profiles>,
    pub backups: backup::Backups,
    pub cron: Arc<cron::Cron>,
    pub install: install::Install,
    pub leases: Arc<leases::Leases>,
    pub sessions: Arc<sessions::Sessions>,
    pub sql: sql::Sql,
    pub gateways: Arc<status::Gateways>,
    pub upkeep: upkeep::Upkeep,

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
        let services = Services::start(root, runtime)?;
        let profiles = Profiles::new(&services, force, &settings.fence);
        let leases = leases::Leases::new(&profiles);
        Ok(Arc::new(Self {
            socket,
            services,
            backups: Default::default(),
            cron: cron::Cron::new(&profiles, &settings.cron),
            install: Default::default(),
            sessions: sessions::Sessions::new(&leases),
            leases,
            sql: Default::default(),
            gateways: status::Gateways::new(&profiles),
            upkeep: Default::default(),
            settings: Mutex::new(Arc::new(settings)),
            profiles,
        }))
    }

    /// Runs before the first call is served, on a thread that may block.
    pub fn start(self: &Arc<Self>) -> Result<()> {
        store::temporary::prefer_if_larger(&self.services.root.daemon_dir())?;
        self.profiles.start(StoreHooks(Arc::clone(self)))?;
        // An interrupted restore is finished before anything else looks at the stores.
        backup::start(self)?;
        upkeep::start(self)?;
        self.sessions.start();
        self.gateways.start();
        self.leases.start();
        self.cron.start();
        alerts::start(self)?;
        install::start(self)
    }

    /// Runs after `shutdown` has been cancelled and calls have drained.
    pub fn stop(self: &Arc<Self>) {
        alerts::stop(self);
        install::stop(self);
        self.cron.stop();
        self.leases.stop();
        self.gateways.flush();
        self.gateways.stop();
        upkeep::stop(self);
        backup::stop(self);
        self.profiles.close();
        self.services.findings.stop();
    }

    pub fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.lock())
    }

    /// Reads the settings again. If they have a mistake, the old ones stay.
    pub fn reload(self: &Arc<Self>) -> Result<()> {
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
        *self.settings.lock() = Arc::new(settings);
        self.cron.reload(&self.settings().cron);
        upkeep::reload(self);
        backup::reload(self);
        alerts::reload(self);
        tracing::info!("settings reloaded");
        Ok(())
    }
}

/// Passes what the stores report to the parts that act on it.
struct StoreHooks(Arc<Daemon>);

impl store::Hooks for StoreHooks {
    fn triage(&self, store: &Arc<Store>) -> bool {
        upkeep::triage(&self.0, store)
    }

    fn request_triage(&self, store: &Arc<Store>) {
        upkeep::request_triage(&self.0, store);
    }

    fn unbridged_hermes_seen(&self, python: Option<PathBuf>) {
        install::bridge_later(&self.0, python);
    }

    fn before_sharing(&self, store: &Arc<Store>) -> Result<()> {
        backup::unbridged::watch(Arc::clone(&self.0), store)
    }

    fn profile_removed(&self, name: &str) {
        backup::owner::end_profile(&backup::area::Area::of(&self.0.services.root), name);
    }
}
