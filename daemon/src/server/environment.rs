//! Keeps the process that happened to start the daemon out of the daemon and its jobs.
//!
//! An environment that a unit, a container or a person chose for the daemon stays. Any other, such
//! as that of the chat that first needed the daemon, is left behind by starting the program afresh.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{self, Path};
use std::process::Command;

use base::environment::{JOBS_UMASK, SERVICE_UMASK, SETTLED, is_arranged_by, runtime_folder};
use base::sys::{inherited, service};
use base::{At, Result};
use layout::{Root, Setup, variables};
use rustix::fs::Mode;
use rustix::process::umask;

use crate::settings::Settings;

/// Returns once the process has the environment to serve with. Call this before any thread starts.
pub fn settle(root: &Root, socket: Option<&Path>, force: bool) -> Result<()> {
    // A mistake in the settings is reported when the daemon reads them for itself.
    let settings = Settings::load(&root.settings_file()).unwrap_or_default();
    let (setup, pid) = (root.setup().unwrap_or_default(), std::process::id().to_string());
    let chosen =
        service::started_this_process() || !(is_arranged_by(&setup) || variables::inside_hermes());
    let settled = env::var(SETTLED).is_ok_and(|settled| settled == pid);
    if settled || (chosen && settings.environment.is_empty()) {
        inherited::withhold_descriptors();
        let before = umask(Mode::from_raw_mode(0o077));
        _ = JOBS_UMASK.set(if service::started_this_process() { SERVICE_UMASK } else { before });
        return Ok(());
    }

    let program = env::current_exe()?;
    let mut command = Command::new(&program);
    command.arg("--home").arg(root.path()).args(force.then_some("--force"));
    if let Some(socket) = socket {
        command.arg("--socket").arg(path::absolute(socket)?);
    }
    if !chosen {
        command
            .env_clear()
            .envs(like_a_service(&setup))
            // It names the container, whichever of its processes starts the daemon.
            .envs(env::var_os("HERMESD_MACHINE").map(|name| ("HERMESD_MACHINE", name)))
            .env("HERMES_HOME", root.path())
            .current_dir("/");
        inherited::withhold_descriptors();
        inherited::reset_limits();
        inherited::reset_signals();
        umask(SERVICE_UMASK);
    }
    Err(command.envs(&settings.environment).env(SETTLED, pid).exec()).at(&program)
}

/// What a service manager would give the daemon, from the user's account and setup's record.
fn like_a_service(setup: &Setup) -> BTreeMap<String, OsString> {
    let mut given = BTreeMap::new();
    if let Some(inherited::Account { name, home, shell }) = inherited::account() {
        let account = [("USER", name.clone()), ("LOGNAME", name), ("HOME", home), ("SHELL", shell)];
        given.extend(account.map(|(name, value)| (name.to_owned(), value)));
    }
    given.extend(users_variables(setup).into_iter().map(|(name, value)| (name, value.into())));
    let standard = variables::search_path(given.get("HOME").map_or(Path::new("/"), Path::new));
    let recorded = given.remove("PATH").unwrap_or_default();
    let folders = env::split_paths(&standard).chain(env::split_paths(&recorded));
    given.insert("PATH".into(), variables::path_of(folders));
    if runtime_folder().is_dir() {
        given.insert("XDG_RUNTIME_DIR".into(), runtime_folder().into());
    }
    given
}

/// A record from before setup noted any has none. The starter's then stand in, or jobs would lose
/// the user's programs and time zone in an upgrade.
fn users_variables(setup: &Setup) -> BTreeMap<String, String> {
    if is_arranged_by(setup) && setup.variables.is_empty() {
        return variables::to_record();
    }
    setup.variables.clone()
}
