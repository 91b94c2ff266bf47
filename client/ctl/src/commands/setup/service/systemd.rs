//! The daemon as a socket-activated systemd service, of the system or of a user.
//!
//! The units are the ones in `systemd/`, unchanged. What is particular to a root goes in drop-ins.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use hermesd_proto::layout::Root;
use tokio::process::Command;

use super::{Definition, search_path, text, user_home};
use crate::{
    commands::setup::{account::Account, files, program},
    exit,
};

macro_rules! units {
    ($name:literal) => {
        [
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../systemd/", $name, ".service")),
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../systemd/", $name, ".socket")),
        ]
    };
}

const NOTICE: &str = "# Written by `hermesctl setup`, which overwrites it. Use `systemctl edit` for changes of your own.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    System,
    User,
}

/// A service and its socket, which share a name.
pub struct Units {
    pub scope: Scope,
    pub name: String,
}

impl Scope {
    fn folder(self) -> PathBuf {
        let config =
            env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        match self {
            Self::System => "/etc/systemd/system".into(),
            Self::User => {
                config.unwrap_or_else(|| user_home().join(".config")).join("systemd/user")
            }
        }
    }

    fn runtime_folder(self) -> PathBuf {
        match self {
            Self::System => "/run".into(),
            Self::User => env::var_os("XDG_RUNTIME_DIR").map_or_else(
                || format!("/run/user/{}", rustix::process::geteuid().as_raw()).into(),
                PathBuf::from,
            ),
        }
    }

    async fn systemctl(self, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new("systemctl");
        if self == Self::User {
            // `su` and package scripts leave the variable out.
            command.arg("--user").env("XDG_RUNTIME_DIR", self.runtime_folder());
        }
        program::output(command.args(arguments)).await
    }

    /// Whether a manager runs that reads our folder. Under a made-up `HOME`, the user's does not.
    pub async fn is_available(self) -> bool {
        let searched = self.systemctl(&["show", "--property=UnitPath", "--value"]).await;
        // systemctl puts a backslash before a quote or a dollar sign.
        let folder = self.folder().to_string_lossy().replace('\\', "");
        searched.is_ok_and(|searched| searched.replace('\\', "").contains(&folder))
    }
}

impl Units {
    /// The units that serve `root`, by their drop-ins.
    fn of(scope: Scope, root: &Root) -> Option<Self> {
        let line = home_line(root).ok()?;
        let names = fs::read_dir(scope.folder()).ok()?.flatten().filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            name.strip_suffix(".service.d")
                .filter(|name| name.starts_with("hermesd"))
                .map(str::to_owned)
        });
        let serves = |units: &Self| {
            fs::read_to_string(units.drop_in("service")).is_ok_and(|text| text.contains(&line))
        };
        names.map(|name| Self { scope, name }).find(serves)
    }

    /// The first root gets `hermesd`, further users `hermesd@USER`, and further roots a hash.
    pub fn for_root(scope: Scope, root: &Root, account: Option<&Account>) -> Self {
        let fits =
            |name: &&String| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let instance =
            account.map(|account| &account.name).filter(fits).map(|name| format!("hermesd@{name}"));
        let mut preferred =
            ["hermesd".to_owned()].into_iter().chain(instance).map(|name| Self { scope, name });
        (Self::of(scope, root)
            .or_else(|| preferred.find(|units| !units.drop_in("service").exists())))
        .unwrap_or_else(|| Self { scope, name: format!("hermesd-{}", root.fingerprint()) })
    }

    pub fn socket(&self) -> PathBuf {
        self.scope.runtime_folder().join(format!("hermesd/{}.sock", self.name))
    }

    fn unit(&self, kind: &str) -> String {
        format!("{}.{kind}", self.name)
    }

    pub fn drop_in(&self, kind: &str) -> PathBuf {
        self.scope.folder().join(format!("{}.d/setup.conf", self.unit(kind)))
    }

    /// The service's and the socket's file name, each with the text that it has in `systemd/`.
    fn stock(&self) -> [(String, &'static str); 2] {
        let (stem, [service, socket]) = match self.scope {
            Scope::User => (&*self.name, units!("user/hermesd")),
            Scope::System if self.name.contains('@') => ("hermesd@", units!("hermesd@")),
            Scope::System => (&*self.name, units!("hermesd")),
        };
        [(format!("{stem}.service"), service), (format!("{stem}.socket"), socket)]
    }

    pub fn definition(
        &self,
        root: &Root,
        hermesd: &Path,
        account: Option<&Account>,
    ) -> Result<Definition> {
        let home = account.map_or_else(user_home, |account| account.home.clone());
        let mut service = format!("{NOTICE}\n[Service]\n");
        if let Some(account) = account {
            service += &format!("User={}\n", account.name.replace('%', "%%"));
            // `ReadWritePaths` reads no escapes such as `\n`.
            if text(root.path())?.contains(char::is_control) {
                let message = format!("a system unit cannot name {:?}", root.path());
                return Err(exit::failed(message, "Move it, or leave --system out."));
            }
            // Hermes's installer for root, and the bridge with it, is under /usr.
            service += &format!(
                "ReadWritePaths=-/usr/local/lib/hermes-agent {}\n",
                quoted(&format!("-{}", text(root.path())?))
            );
        }
        service += &home_line(root)?;
        service += &format!(
            "Environment={}\n",
            quoted(&format!("PATH={}", text(search_path(&home).as_ref())?))
        );
        service += &exec_lines(text(hermesd)?);

        let mut definition = vec![(self.drop_in("service"), service)];
        if let Some(account) = account {
            let socket =
                format!("{NOTICE}\n[Socket]\nSocketUser={}\n", account.name.replace('%', "%%"));
            definition.push((self.drop_in("socket"), socket));
        }
        let packaged = Path::new("/usr/lib/systemd").join(if self.scope == Scope::User {
            "user"
        } else {
            "system"
        });
        for (file, text) in self.stock() {
            if !(hermesd.starts_with("/usr/bin") && packaged.join(&file).exists()) {
                definition.push((self.scope.folder().join(file), text.to_owned()));
            }
        }
        Ok(definition)
    }

    /// Opens the socket, now and at each boot or login. The first connection starts the daemon.
    pub async fn enable(&self) -> Result<()> {
        if !self.scope.is_available().await {
            let remedy = "Run `hermesctl setup --service on-demand` instead, or log in so that your user manager starts.";
            return Err(exit::failed("systemd is not running here", remedy));
        }
        self.scope.systemctl(&["daemon-reload"]).await?;
        self.scope.systemctl(&["enable", &self.unit("service")]).await?;
        if !self.socket().exists() {
            // systemd does not notice that a socket's file was deleted.
            self.stop().await?;
        }
        self.scope.systemctl(&["start", &self.unit("socket")]).await.map(drop)
    }

    async fn stop(&self) -> Result<()> {
        let units = [self.unit("socket"), self.unit("service")];
        let loaded = self
            .scope
            .systemctl(&["list-units", "--plain", "--no-legend", &units[0], &units[1]])
            .await?;
        for unit in units.iter().filter(|unit| loaded.contains(*unit)) {
            self.scope.systemctl(&["stop", unit]).await?;
        }
        Ok(())
    }

    pub async fn remove(&self) -> Result<()> {
        let running = self.scope.is_available().await;
        if running {
            self.stop().await?;
        }
        // By hand, because a user's manager runs only while that user is logged in.
        let folder = self.scope.folder();
        let wanted_by = if self.scope == Scope::User { "default" } else { "multi-user" };
        let mut paths = vec![
            folder.join(format!("{wanted_by}.target.wants/{}", self.unit("service"))),
            folder.join(format!("sockets.target.wants/{}", self.unit("socket"))),
            self.drop_in("service"),
            self.drop_in("socket"),
        ];
        if !self.shares_its_template() {
            paths.extend(self.stock().map(|(file, _)| folder.join(file)));
        }
        for path in paths {
            files::if_present(fs::remove_file(&path))
                .with_context(|| format!("cannot remove {}", path.display()))?;
        }
        for kind in ["service", "socket"] {
            // It stays if it holds a drop-in of the user's own.
            _ = self.drop_in(kind).parent().map(fs::remove_dir);
        }
        if running {
            self.scope.systemctl(&["daemon-reload"]).await?;
        }
        Ok(())
    }

    fn shares_its_template(&self) -> bool {
        let mut entries = fs::read_dir(self.scope.folder())
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name());
        let is_sibling = |name: &str| {
            name.starts_with("hermesd@")
                && name.strip_suffix(".service.d").is_some_and(|other| other != self.name)
        };
        self.name.contains('@') && entries.any(|name| is_sibling(&name.to_string_lossy()))
    }

    pub fn ends_at_logout(&self) -> bool {
        let lingers = |user| Path::new("/var/lib/systemd/linger").join(user).exists();
        self.scope == Scope::User && !env::var_os("USER").is_some_and(lingers)
    }

    pub fn journal_selection(&self) -> Vec<String> {
        let scope = (self.scope == Scope::User).then_some("--user");
        scope.into_iter().chain(["-u", &self.name]).map(str::to_owned).collect()
    }
}

fn home_line(root: &Root) -> Result<String> {
    Ok(format!("Environment={}\n", quoted(&format!("HERMES_HOME={}", text(root.path())?))))
}

/// systemd refuses a program with a quote, a backslash or a control character in its path, however
/// that is escaped. An argument may have them, and `exec` keeps the process that systemd started.
fn exec_lines(program: &str) -> String {
    if !program.contains(|c: char| c.is_control() || "'\"\\$".contains(c)) {
        return format!("ExecStart=\nExecStart={}\n", quoted(program));
    }
    let argument = quoted(&program.replace('$', "$$"));
    format!(
        "SyslogIdentifier=hermesd\nExecStart=\nExecStart=/bin/sh -c 'exec \"$$0\"' {argument}\n"
    )
}

fn quoted(word: &str) -> String {
    let escapes =
        [('\\', r"\\"), ('"', "\\\""), ('%', "%%"), ('\n', r"\n"), ('\r', r"\r"), ('\t', r"\t")];
    let escaped = escapes.iter().fold(word.to_owned(), |word, (from, to)| word.replace(*from, to));
    format!("\"{escaped}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_word_with_no_specifier() {
        let root = Root::of(Path::new("/srv/100% \"my\" \\home\nExecStart=b"));
        assert_eq!(
            home_line(&root).unwrap(),
            "Environment=\"HERMES_HOME=/srv/100%% \\\"my\\\" \\\\home\\nExecStart=b\"\n"
        );
        assert!(home_line(&Root::of(Path::new("/srv/a\x1b"))).is_err());
    }
}
