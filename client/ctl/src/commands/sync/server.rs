//! The server, as `sync init` and `sync join` are given it.

use std::{env, ffi::OsString, os::unix::process::CommandExt, process};

use anyhow::Result;
use hermesd_client::v1;

use crate::exit;

const URL_VARIABLE: &str = "HERMESD_SYNC_URL";

#[derive(clap::Args)]
#[command(
    after_help = "Give the password in $PGPASSWORD, so that it stays out of your shell's history."
)]
pub struct Server {
    /// Such as postgres://USER@HOST/DATABASE [default: $HERMESD_SYNC_URL]
    url: Option<String>,
    /// What the other machines call this one [default: its host name]
    #[arg(long, default_value = "", hide_default_value = true)]
    name: String,
    /// Only here so that the parser's error does not repeat a key that was given as an argument
    #[arg(hide = true)]
    arguments: Vec<String>,
}

impl Server {
    /// If the URL has a password, this process starts again without it among its arguments.
    pub fn for_daemon(&self) -> Result<v1::SyncServer> {
        if !self.arguments.is_empty() {
            return Err(exit::usage(
                "the only argument is the URL, since other users can see a command's arguments",
                "`hermesctl sync join URL` asks for the key, or reads it from standard input.",
            ));
        }
        if let Some(url) = self.url.as_ref().filter(|url| may_have_password(url)) {
            let mut arguments: Vec<OsString> = env::args_os().collect();
            if let Some(at) = arguments.iter().rposition(|argument| argument == url.as_str()) {
                arguments.remove(at);
                let mut again = process::Command::new(env::current_exe()?);
                return Err(again.args(&arguments[1..]).env(URL_VARIABLE, url).exec().into());
            }
        }
        let url = self.url.clone().or_else(|| env::var(URL_VARIABLE).ok()).ok_or_else(|| {
            exit::usage("the server's URL is missing", "Give it as postgres://USER@HOST/DATABASE.")
        })?;
        let password = env::var("PGPASSWORD").unwrap_or_default();
        Ok(v1::SyncServer { url, password, machine_name: self.name.clone() })
    }
}

fn may_have_password(url: &str) -> bool {
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    url.contains("password=")
        || after_scheme.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
}
