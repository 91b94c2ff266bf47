//! Starts Python in a profile's Hermes, with what Hermes's own gateway service would give a job.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use base::{environment, sys};
use layout::{Root, launcher, variables};

use super::Hermes;

const PRELUDE: &str = include_str!("prelude.py");
/// The program travels in the environment, so that `ps` shows a short line.
pub(super) const RUN_PROGRAM: &str = "import os;exec(os.environ['HERMESD_PROGRAM'])";

/// Variables of the daemon's that no job gets. Only a profile's own files can turn its approvals off.
const WITHHELD: [&str; 3] = ["HERMES_YOLO_MODE", "VIRTUAL_ENV", environment::SETTLED];
const USERS_FOLDERS: [&str; 4] = [".local/bin", ".cargo/bin", "go/bin", ".npm-global/bin"];

impl Hermes {
    /// A command that runs the Python `source` for the profile whose home is `home`, exactly as a job
    /// is run: Hermes is bridged, and the profile's `.env` and `config.yaml` are applied.
    /// Further arguments reach it as `sys.argv[1:]`. Hermes may print before `source` does.
    pub fn command(&self, home: &Path, source: &str) -> Command {
        // In a service that setup arranged, these are there for the daemon's backups.
        let for_backups =
            |name: &str| environment::is_arranged_by(&self.setup) && name.starts_with("AWS_");
        let passed = env::vars_os().filter(|(name, _)| {
            let name = &*name.to_string_lossy();
            !(WITHHELD.contains(&name)
                || sys::service::PRIVATE_VARIABLES.contains(&name)
                || for_backups(name))
        });
        let mut command = Command::new(&self.python);
        command
            .args(&self.arguments)
            .current_dir(home)
            .env_clear()
            .envs(self.setup.variables.get_key_value("LD_LIBRARY_PATH"))
            .envs(passed)
            .env("PATH", self.search_path(home))
            .env("HERMES_HOME", home)
            .env("HERMESD_BRIDGE", &self.bridge)
            .env(
                "HERMESD_PROGRAM",
                format!("{PRELUDE}\nexec({}, {{'__name__': '__main__'}})", quoted(source)),
            );
        sys::inherited::detach(&mut command, environment::jobs_umask());
        command
    }

    /// The folders of `hermes gateway install`'s unit in its order, and then the rest of those that
    /// the user had at setup.
    fn search_path(&self, home: &Path) -> OsString {
        let user = env::home_dir().unwrap_or_else(|| "/".into());
        let split = |path: OsString| env::split_paths(&path).collect::<Vec<_>>();
        let recorded = split(self.setup.variables.get("PATH").map(Into::into).unwrap_or_default());
        let of_hermes = [
            self.source.join("node_modules/.bin"),
            home.join("node/bin"),
            home.join("node_modules/.bin"),
            Root::of(home).path().join("node/bin"),
        ];
        let with_node =
            recorded.iter().find(|folder| launcher::is_executable(&folder.join("node")));
        let folders = (self.python.parent().map(PathBuf::from).into_iter())
            .chain(of_hermes)
            .chain(with_node.cloned())
            .chain(USERS_FOLDERS.map(|folder| user.join(folder)))
            .filter(|folder| folder.is_dir())
            .chain(split(env::var_os("PATH").unwrap_or_default()))
            .chain(split(variables::search_path(&user)))
            .chain(recorded.iter().cloned());
        variables::path_of(folders)
    }
}

/// A JSON string is a Python one too, as long as no character is written as a surrogate pair.
fn quoted(source: &str) -> String {
    serde_json::Value::from(source).to_string()
}
