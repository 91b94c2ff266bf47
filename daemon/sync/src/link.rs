//! `sync.json`, beside a profile's history: the server, the key, and who this machine is. Only its owner can
//! read it, and no backup holds it.

use std::path::Path;
use std::time::UNIX_EPOCH;

use base::{At, Error, Reason, Result, files, sys};
use serde::{Deserialize, Serialize};

use crate::key::Key;

const FILE: &str = "sync.json";

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Link {
    pub url: String,
    /// Counts if the URL has none.
    pub password: String,
    pub key: Key,
    /// The profile's name on the server, which stays when it is renamed here.
    pub profile: String,
    /// This machine's id there, and the name that it asked for.
    pub machine: String,
    pub name: String,
    /// When the folder was made. A copy of it has another time.
    pub born: Option<u64>,
}

pub fn born(folder: &Path) -> Option<u64> {
    Some(sys::birth_time(folder)?.duration_since(UNIX_EPOCH).ok()?.as_micros() as u64)
}

impl Link {
    pub fn exists(folder: &Path) -> bool {
        folder.join(FILE).exists()
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let bytes = std::fs::read(&path).at(&path)?;
        // The parser's error could quote the password.
        serde_json::from_slice(files::without_bom(&bytes))
            .map_err(|_| must_join(format!("{} is damaged", path.display())))
    }

    /// Fails in a copy of the home, where a delete would otherwise reach the original.
    pub fn check_is_original(&self, folder: &Path) -> Result<()> {
        match self.born.zip(born(folder)) {
            Some((then, now)) if then != now => {
                Err(must_join("this home is a copy of one that syncs".to_owned()))
            }
            _ => Ok(()),
        }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        files::replace(&folder.join(FILE), &serde_json::to_vec_pretty(self)?)
    }

    pub fn remove(folder: &Path) -> Result<()> {
        files::remove(&folder.join(FILE))
    }
}

pub fn must_join(why: String) -> Error {
    Error::new(Reason::Conflict, why).named("SYNC_NOT_JOINED").remedy(
        "Run `hermesctl sync join URL` to sync here, or `hermesctl sync leave` to stop. Your sessions stay either way.",
    )
}
