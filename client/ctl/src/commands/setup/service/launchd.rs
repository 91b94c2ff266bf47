//! The daemon as a launchd agent, which runs while its user is logged in.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use hermesd_proto::layout::Root;
use regex::{Captures, Regex};
use tokio::process::Command;

use super::{Definition, search_path, text, user_home};
use crate::{
    commands::setup::{files, program},
    exit, output,
};

const TEMPLATE: &str =
    include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/launchd/hermesd.plist"));
/// The agent's `ExitTimeOut`, and a little.
const UNLOAD_WAIT: Duration = Duration::from_secs(100);

pub struct Agent {
    pub label: String,
}

fn domain() -> String {
    format!("gui/{}", rustix::process::geteuid().as_raw())
}

async fn launchctl(arguments: &[&str]) -> Result<String> {
    program::output(Command::new("launchctl").args(arguments)).await
}

/// False over SSH while nobody is logged in at the screen.
pub async fn is_available() -> bool {
    launchctl(&["print", &domain()]).await.is_ok()
}

impl Agent {
    pub fn for_root(root: &Root) -> Self {
        Self { label: format!("hermesd.{}", root.fingerprint()) }
    }

    pub fn file(&self) -> PathBuf {
        user_home().join(format!("Library/LaunchAgents/{}.plist", self.label))
    }

    pub fn log(&self) -> PathBuf {
        user_home().join(format!("Library/Logs/{}.log", self.label))
    }

    fn target(&self) -> String {
        format!("{}/{}", domain(), self.label)
    }

    pub fn definition(&self, root: &Root, hermesd: &Path) -> Result<Definition> {
        let (path, log) = (search_path(&user_home()), self.log());
        let values = [
            ("@LABEL@", &*self.label),
            ("@HERMESD@", text(hermesd)?),
            ("@ROOT@", text(root.path())?),
            ("@PATH@", text(path.as_ref())?),
            ("@LOG@", text(&log)?),
        ];
        let plist = Regex::new("@[A-Z]+@")?.replace_all(TEMPLATE, |found: &Captures| {
            let value =
                values.iter().find(|(name, _)| *name == &found[0]).map_or("", |(_, value)| value);
            // An XML parser would read a bare carriage return as a line feed.
            output::markup(value).replace('\r', "&#13;")
        });
        Ok(vec![(self.file(), plist.into_owned())])
    }

    async fn is_loaded(&self) -> bool {
        launchctl(&["print", &self.target()]).await.is_ok()
    }

    /// launchd reads a definition only when it loads it.
    pub async fn load(&self, changed: bool) -> Result<()> {
        if changed {
            self.unload().await?;
        }
        if !self.is_loaded().await {
            self.log().parent().map(fs::create_dir_all).transpose()?;
            launchctl(&["bootstrap", &domain(), text(&self.file())?]).await?;
        }
        Ok(())
    }

    async fn unload(&self) -> Result<()> {
        if !self.is_loaded().await {
            return Ok(());
        }
        // bootout can return, even with an error, while the daemon is still stopping.
        let outcome = launchctl(&["bootout", &self.target()]).await;
        let gone = async {
            while self.is_loaded().await {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        if tokio::time::timeout(UNLOAD_WAIT, gone).await.is_err() {
            outcome?;
            let remedy = format!("Run `launchctl bootout {}`.", self.target());
            return Err(exit::failed("launchd did not unload the agent", remedy));
        }
        Ok(())
    }

    pub async fn remove(&self) -> Result<()> {
        self.unload().await?;
        let file = self.file();
        files::if_present(fs::remove_file(&file))
            .with_context(|| format!("cannot remove {}", file.display()))
    }
}
