//! The user that `--system` acts for.
//!
//! Root writes the unit files and nothing else. All work inside the home, and every run of its
//! Python, is left to a second hermesctl that runs as that user.

use std::{
    env,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use hermesd_proto::layout::{self, Root};
use tokio::process::Command;

use super::program;
use crate::exit;

pub struct Account {
    pub name: String,
    pub uid: u32,
    gid: u32,
    pub home: PathBuf,
}

impl Account {
    /// The account and its Hermes root: `user`, else the owner of `home`, else whoever ran sudo.
    pub async fn choose(user: Option<&str>, home: Option<&Path>) -> Result<(Self, Root)> {
        if !rustix::process::geteuid().is_root() {
            return Err(exit::failed(
                "--system changes the system's services",
                "Run it with sudo.",
            ));
        }
        let from_env =
            env::var_os("HERMES_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let home = home.or(from_env.as_deref()).map(layout::resolve).transpose()?;
        let owner = home
            .as_deref()
            .and_then(|home| home.ancestors().find_map(|existing| existing.metadata().ok()));
        let key = (user.map(str::to_owned).or(owner.map(|owner| owner.uid().to_string())))
            .or(env::var("SUDO_USER").ok())
            .unwrap_or_else(|| "0".to_owned());
        let account = Self::look_up(&key).await?;
        let root =
            Root::of(&home.map_or_else(|| layout::resolve(&account.home.join(".hermes")), Ok)?);
        if root.path().metadata().is_ok_and(|metadata| metadata.uid() != account.uid) {
            let message = format!("{} does not belong to {}", root.path().display(), account.name);
            return Err(exit::failed(
                message,
                "The daemon runs as the home's owner: leave --user out.",
            ));
        }
        Ok((account, root))
    }

    async fn look_up(key: &str) -> Result<Self> {
        let entry = program::output(Command::new("getent").args(["passwd", "--", key])).await.ok();
        let account = entry.as_deref().and_then(|entry| {
            match entry.trim_end().split(':').collect::<Vec<_>>()[..] {
                [name, _, uid, gid, _, home, _] => Some(Self {
                    name: name.to_owned(),
                    uid: uid.parse().ok()?,
                    gid: gid.parse().ok()?,
                    home: home.into(),
                }),
                _ => None,
            }
        });
        account.ok_or_else(|| {
            exit::failed(format!("there is no user {key}"), "Name the home's owner with --user.")
        })
    }

    /// This program, to be run as the account on `root`.
    pub fn hermesctl(&self, root: &Root) -> Result<Command> {
        let mut command = Command::new(program::hermesctl()?);
        command.uid(self.uid).gid(self.gid).current_dir("/").env_clear();
        command
            .env("HOME", &self.home)
            .env("USER", &self.name)
            .env("PATH", hermesd_proto::variables::search_path(&self.home));
        command.arg("--home").arg(root.path());
        Ok(command)
    }
}
