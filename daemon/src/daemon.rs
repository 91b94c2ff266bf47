//! The daemon's parts, and the order in which they start and stop.

use std::path::PathBuf;
use std::sync::Arc;

use base::findings::{Finding, Severity};
use base::{Result, Services};
use care::{backup, upkeep};
use coordination::{leases, status};
use layout::Root;
use parking_lot::Mutex;
use store::Store;
use store::profiles::Profiles;

use crate::server::logging;
use crate::settings::Settings;
use crate::{alerts, install, sql};

const SETTINGS_INVALID: &str = "settings_invalid";

pub struct Daemon {
    pub services: Arc<Services>,
    pub socket: PathBuf,
    pub profiles: Arc<Profiles>,
    pub backups: Arc<backup::Backups>,
    pub recovery: Arc<care::restore::Recovery>,
    pub python_on_path: Mutex<Option<PathBuf>>,
    pub cron: Arc<cron::Cron>,
    pub install: install::Install,
    pub leases: Arc<leases::Leases>,
    pub sessions: Arc<sessions::Sessions>,
    pub sql: sql::Sql,
    pub gateways: Arc<status::Gateways>,
    pub upkeep: Arc<upkeep::Upkeep>,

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
        let gateways = status::Gateways::new(&profiles);
        let cron = cron::Cron::new(&profiles, &settings.cron);
        let sessions = sessions::Sessions::new(&leases);
        let backups = backup::Backups::new(&profiles, &settings.backup)?;
        let upkeep = upkeep::Upkeep::new(&backups, &sessions, &cron, &settings.upkeep);
        let recovery = Arc::new(care::restore::Recovery {
            services: Arc::clone(&services),
            profiles: Arc::clone(&profiles),
            backups: Arc::clone(&backups),
            upkeep: Arc::clone(&upkeep),
            cron: Arc::clone(&cron),
            gateways: Arc::clone(&gateways),
        });
        let (install, sql, python_on_path) = Default::default();
        let settings = Mutex::new(Arc::new(settings));
        Ok(Arc::new(Self {
            services,
            socket,
            profiles,
            backups,
            recovery,
            python_on_path,
            cron,
            install,
            leases,
            sessions,
            sql,
            gateways,
            upkeep,
            settings,
        }))
    }

    /// Runs before the first call is served, on a thread that may block.
    pub fn start(self: &Arc<Self>) -> Result<()> {
        store::temporary::prefer_if_larger(&self.services.root.daemon_dir())?;
        self.profiles.start(StoreHooks(Arc::clone(self)))?;
        // An interrupted restore is finished before anything else looks at the stores.
        self.recovery.start();
        self.backups.start()?;
        self.upkeep.start();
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
        self.upkeep.stop();
        self.backups.stop();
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
        self.upkeep.reload(&self.settings().upkeep);
        self.backups.reload(&self.settings().backup);
        alerts::reload(self);
        tracing::info!("settings reloaded");
        Ok(())
    }
}

/// Passes what the stores report to the parts that act on it.
struct StoreHooks(Arc<Daemon>);

impl store::Hooks for StoreHooks {
    fn triage(&self, store: &Arc<Store>) -> bool {
        self.0.upkeep.triage(store)
    }

    fn request_triage(&self, store: &Arc<Store>) {
        self.0.upkeep.request_triage(store);
    }

    fn unbridged_hermes_seen(&self, python: Option<PathBuf>) {
        install::bridge_later(&self.0, python);
    }

    fn before_sharing(&self, store: &Arc<Store>) -> Result<()> {
        backup::unbridged::watch(Arc::clone(&self.0.backups), store)
    }

    fn profile_removed(&self, name: &str) {
        backup::owner::end_profile(&self.0.backups.area, name);
    }
}
