//! What starts the daemon: systemd, launchd, its clients, or something that setup does not manage.

mod launchd;
mod systemd;

use std::{
    env, fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use hermesd_proto::{
    layout::{Root, Setup},
    variables::search_path,
};

use self::{
    launchd::Agent,
    systemd::{Scope, Units},
};
use super::{account::Account, files, report::Report};
use crate::exit;

/// Files and their texts. The first is the one that names the program.
type Definition = Vec<(PathBuf, String)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    /// A socket-activated unit of your systemd user manager
    #[value(alias = "systemd")]
    SystemdUser,
    #[value(skip)]
    SystemdSystem,
    /// A launchd agent
    Launchd,
    /// No service manager: the first client starts the daemon
    OnDemand,
    /// Something else runs the daemon, such as another container
    External,
}

impl Kind {
    /// As `setup.json` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::SystemdUser => "systemd-user",
            Self::SystemdSystem => "systemd-system",
            Self::Launchd => "launchd",
            Self::OnDemand => "on-demand",
            Self::External => "external",
        }
    }

    pub async fn detect() -> Self {
        if Scope::User.is_available().await {
            Self::SystemdUser
        } else if launchd::is_available().await {
            Self::Launchd
        } else {
            Self::OnDemand
        }
    }
}

/// Where the daemon's log is.
pub enum Log {
    /// With the arguments of `journalctl` that select it.
    Journal(Vec<String>),
    File(PathBuf),
    Elsewhere,
}

impl fmt::Display for Log {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Journal(selection) => write!(formatter, "`journalctl {}`", selection.join(" ")),
            Self::File(path) => path.display().fmt(formatter),
            Self::Elsewhere => formatter.write_str("the daemon's log"),
        }
    }
}

pub enum Service {
    Systemd(Units),
    Launchd(Agent),
    OnDemand,
    External,
}

impl Service {
    pub fn new(kind: Kind, root: &Root) -> Self {
        match kind {
            Kind::SystemdUser => Self::Systemd(Units::for_root(Scope::User, root, None)),
            Kind::SystemdSystem => Self::Systemd(Units::for_root(Scope::System, root, None)),
            Kind::Launchd => Self::Launchd(Agent::for_root(root)),
            Kind::OnDemand => Self::OnDemand,
            Kind::External => Self::External,
        }
    }

    pub fn of_system(root: &Root, account: &Account) -> Self {
        Self::Systemd(Units::for_root(Scope::System, root, Some(account)))
    }

    /// The services whose definitions name the root, whatever its record says.
    pub fn installed(root: &Root) -> impl Iterator<Item = Self> {
        let managed = [Kind::SystemdSystem, Kind::SystemdUser, Kind::Launchd];
        managed.into_iter().map(|kind| Self::new(kind, root)).filter(Self::is_installed)
    }

    pub fn recorded(root: &Root, setup: &Setup) -> Self {
        let kinds = [Kind::SystemdUser, Kind::SystemdSystem, Kind::Launchd, Kind::External];
        Self::new(
            kinds.into_iter().find(|kind| kind.name() == setup.service).unwrap_or(Kind::OnDemand),
            root,
        )
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Systemd(units) if units.scope == Scope::User => Kind::SystemdUser,
            Self::Systemd(_) => Kind::SystemdSystem,
            Self::Launchd(_) => Kind::Launchd,
            Self::OnDemand => Kind::OnDemand,
            Self::External => Kind::External,
        }
    }

    /// The file that names the program and the root.
    pub fn file(&self) -> Option<PathBuf> {
        match self {
            Self::Systemd(units) => Some(units.drop_in("service")),
            Self::Launchd(agent) => Some(agent.file()),
            Self::OnDemand | Self::External => None,
        }
    }

    pub fn is_installed(&self) -> bool {
        self.file().is_some_and(|file| file.exists())
    }

    pub fn socket(&self, root: &Root) -> PathBuf {
        match self {
            Self::Systemd(units) => units.socket(),
            _ => root.default_socket(),
        }
    }

    pub fn log(&self, root: &Root) -> Log {
        match self {
            Self::Systemd(units) => Log::Journal(units.journal_selection()),
            Self::Launchd(agent) => Log::File(agent.log()),
            Self::OnDemand => Log::File(root.daemon_dir().join("hermesd.log")),
            Self::External => Log::Elsewhere,
        }
    }

    /// Writes the definition and loads it, so that a connection reaches a daemon.
    pub async fn install(
        &self,
        root: &Root,
        hermesd: &Path,
        account: Option<&Account>,
        report: &mut Report,
    ) -> Result<()> {
        let definition = match self {
            Self::Systemd(units) => units.definition(root, hermesd, account)?,
            Self::Launchd(agent) => agent.definition(root, hermesd)?,
            Self::OnDemand | Self::External => return Ok(()),
        };
        let changed = !definition.iter().all(|(path, text)| files::holds(path, text.as_bytes()));
        let place = self.file().unwrap_or_default();
        if changed && report.intends(format!("install {self} ({})", place.display())) {
            for (path, text) in &definition {
                files::put(path, text.as_bytes(), 0o644)
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
            report.did(format!("Installed {self} ({})", place.display()));
        }
        match self {
            Self::Systemd(units) if !report.dry_run => units.enable().await,
            Self::Launchd(agent) if !report.dry_run => agent.load(changed).await,
            _ => Ok(()),
        }
    }

    /// Stops the daemon too.
    pub async fn remove(&self) -> Result<()> {
        match self {
            Self::Systemd(units) => units.remove().await,
            Self::Launchd(agent) => agent.remove().await,
            Self::OnDemand | Self::External => Ok(()),
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Systemd(units) if units.scope == Scope::User => {
                write!(formatter, "the systemd user unit {}", units.name)
            }
            Self::Systemd(units) => write!(formatter, "the systemd unit {}", units.name),
            Self::Launchd(agent) => write!(formatter, "the launchd agent {}", agent.label),
            Self::OnDemand => formatter.write_str("its first client, on demand"),
            Self::External => formatter.write_str("an external service"),
        }
    }
}

fn user_home() -> PathBuf {
    env::home_dir().unwrap_or_else(|| "/".into())
}

/// A path as a service definition can hold it. XML has no way to write the other control characters.
fn text(path: &Path) -> Result<&str> {
    let is_unwritable = |c: char| c.is_control() && !"\t\n\r".contains(c);
    path.to_str().filter(|text| !text.contains(is_unwritable)).ok_or_else(|| {
        exit::failed(
            format!("a service definition cannot name {path:?}"),
            "Move it to a path of printable UTF-8.",
        )
    })
}
