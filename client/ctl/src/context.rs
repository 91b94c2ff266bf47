//! What every command is given: the global options, and a way to the daemon.

use anyhow::Result;
use hermesd_client::{Client, Endpoint};
use hermesd_proto::environments;

use crate::{
    cli::Global,
    output::{self, shell_word},
};

/// The commands that act on a whole root, whatever the profile.
const ROOT_COMMANDS: [&str; 5] = ["daemon", "logs", "profiles", "setup", "uninstall"];

pub struct Context {
    pub endpoint: Endpoint,
    /// The profile that requests name.
    pub profile: String,
    /// Whether the user chose it with `-p`.
    pub profile_given: bool,
    pub json: bool,
}

impl Context {
    pub fn new(global: Global) -> Result<Self> {
        let endpoint = Endpoint::locate(global.home.as_deref(), global.socket.as_deref())?;
        let profile_given = global.profile.is_some();
        let profile = global.profile.unwrap_or_else(|| endpoint.default_profile());
        Ok(Self { endpoint, profile, profile_given, json: global.json })
    }

    /// Use the result with `hermesd_client::stub!`.
    pub async fn connect(&self) -> Result<Client> {
        Ok(self.endpoint.connect().await?)
    }

    /// Gives each `` `hermesctl …` `` in `text` the `--home` and `-p` that it needs to act on this
    /// profile when it is pasted into the same shell.
    pub fn aim(&self, text: &str) -> String {
        self.aim_at(&self.profile, text)
    }

    /// As [`Self::aim`], for a text about another profile, or about none if `profile` is empty.
    pub fn aim_at(&self, profile: &str, text: &str) -> String {
        let root = self.endpoint.root();
        let (home, implied) = match Endpoint::locate(None, None) {
            Ok(usual) if usual.root() == root => (String::new(), usual.default_profile()),
            _ => {
                (format!("--home {} ", shell_word(root.path())), root.selected_profile(root.path()))
            }
        };
        let needs_profile =
            !profile.is_empty() && implied != profile && root.home_of(profile).is_dir();
        let mut pieces = text.split("`hermesctl ");
        let mut aimed = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let words: Vec<_> = piece.split('`').next().unwrap_or_default().split(' ').collect();
            aimed += "`hermesctl ";
            if !words.contains(&"--home") {
                aimed += &home;
            }
            if needs_profile && !words.contains(&"-p") && !ROOT_COMMANDS.contains(&words[0]) {
                aimed += &format!("-p {} ", shell_word(profile));
            }
            aimed += piece;
        }
        aimed
    }

    /// Prints that a list is empty. What the user looks for may be in another profile, so if there
    /// are any and none was chosen, a note says which one was read.
    pub fn say_none(&self, sentence: &str) -> Result<()> {
        output::say!("{}", self.aim(sentence));
        if !self.profile_given && environments::homes(self.endpoint.root()).len() > 1 {
            let hint = self.aim("`hermesctl profiles` lists the others, and -p chooses one");
            output::note(&format!("This is profile {}. {hint}.", self.profile));
        }
        Ok(())
    }
}
