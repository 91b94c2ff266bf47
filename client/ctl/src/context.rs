//! What every command is given: the global options, and a way to the daemon.

use anyhow::Result;
use hermesd_client::{Client, Endpoint};

use crate::cli::Global;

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
}
