//! The files of a profile that go into a backup.

use std::sync::Arc;

use base::Result;
use layout::DEFAULT_PROFILE;
use serde::{Deserialize, Serialize};
use store::Store;
use store::profiles::Profile;

const MAX_NAME_BYTES: usize = 80;

/// In the order in which they are restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    State,
    /// Group chats. Only the default profile has it.
    Shared,
    Ledger,
    /// A folder of small files.
    Admissions,
    Jobs,
}

impl Part {
    pub const ALL: [Self; 5] =
        [Self::State, Self::Shared, Self::Ledger, Self::Admissions, Self::Jobs];

    /// Below the profile's home, and in an archive.
    pub fn path(self) -> &'static str {
        match self.kind() {
            Some(kind) => kind.file(),
            None if self == Self::Admissions => "cron/admissions",
            None => "cron/jobs.json",
        }
    }

    /// None if it is not a database.
    pub fn kind(self) -> Option<store::Kind> {
        match self {
            Self::State => Some(store::Kind::State),
            Self::Shared => Some(store::Kind::Shared),
            Self::Ledger => Some(store::Kind::Ledger),
            Self::Admissions | Self::Jobs => None,
        }
    }

    /// The parts that a profile can have.
    pub fn of(profile: &str) -> impl Iterator<Item = Self> {
        Self::ALL
            .into_iter()
            .filter(move |&part| part != Self::Shared || profile == DEFAULT_PROFILE)
    }

    /// The part that the file at this path is, or is in.
    pub fn at(path: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|part| match part {
            Self::Admissions => is_admission(path),
            _ => part.path() == path,
        })
    }

    /// The store that holds it, if it is a database and exists.
    pub fn store(self, profile: &Profile) -> Result<Option<Arc<Store>>> {
        let Some(kind) = self.kind() else { return Ok(None) };
        match profile.existing(kind) {
            None if profile.home.join(self.path()).exists() => profile.store(kind).map(Some),
            known => Ok(known),
        }
    }

    pub fn is_database(self) -> bool {
        self.kind().is_some()
    }

    pub fn is_cron(self) -> bool {
        matches!(self, Self::Ledger | Self::Admissions | Self::Jobs)
    }
}

/// Whether this path below a home is a file of [`Part::Admissions`]. No such path leads outside the folder.
fn is_admission(path: &str) -> bool {
    let name = path.strip_prefix(Part::Admissions.path()).and_then(|rest| rest.strip_prefix('/'));
    name.and_then(|name| name.strip_suffix(".json")).is_some_and(|stem| {
        (1..=MAX_NAME_BYTES - ".json".len()).contains(&stem.len())
            && stem.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    })
}
