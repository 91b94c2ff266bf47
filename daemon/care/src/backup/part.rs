//! The files of a profile that go into a backup.

use std::sync::Arc;

use base::Result;
use layout::Root;
use serde::{Deserialize, Serialize};
use store::profiles::{NOT_OWNED, Profile};
use store::{Kind, Store, StoreId};

use super::rules;

const MAX_NAME_BYTES: usize = 80;
/// In an archive, the folder of the kept databases.
const KEPT: &str = "kept/";

/// In the order in which they are restored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    State,
    /// Group chats. Only the default profile has it.
    Shared,
    Ledger,
    /// Any other database that the daemon owns.
    Auxiliary(StoreId),
    /// A database that it does not own, by its path in the archive.
    Kept(String),
    /// A tar file of settings, memories, skills and the like.
    Files,
    /// A folder of small files.
    Admissions,
    Jobs,
}

impl From<StoreId> for Part {
    fn from(id: StoreId) -> Self {
        match id.kind {
            Kind::State => Self::State,
            Kind::Shared => Self::Shared,
            Kind::Ledger => Self::Ledger,
            _ => Self::Auxiliary(id),
        }
    }
}

impl Part {
    /// The sessions, and the cron jobs with their runs.
    pub const CORE: [Self; 5] =
        [Self::State, Self::Shared, Self::Ledger, Self::Admissions, Self::Jobs];

    /// The kept database at this path below a home.
    pub fn kept(path: &str) -> Self {
        Self::Kept(format!("{KEPT}{path}"))
    }

    /// In an archive.
    pub fn path(&self) -> &str {
        match self {
            Self::State => Kind::State.file(),
            Self::Shared => Kind::Shared.file(),
            Self::Ledger => Kind::Ledger.file(),
            Self::Auxiliary(id) => id.path(),
            Self::Kept(path) => path,
            Self::Files => "files.tar",
            Self::Admissions => "cron/admissions",
            Self::Jobs => "cron/jobs.json",
        }
    }

    /// Below the profile's home, and for users.
    pub fn name(&self) -> &str {
        self.path().strip_prefix(KEPT).unwrap_or(self.path())
    }

    /// None unless it is a database that the daemon owns.
    pub fn id(&self) -> Option<StoreId> {
        StoreId::try_from(self.path().to_owned()).ok()
    }

    /// The owned databases that a profile has, and those of [`Part::CORE`] that it can have. In order.
    pub fn of(root: &Root, profile: &str) -> Vec<Self> {
        let present = root.databases(profile).into_iter().map(|(id, _)| id.into());
        let mut parts: Vec<_> = Self::CORE.into_iter().chain(present).collect();
        parts.retain(|part| part.suits(profile));
        parts.sort();
        parts.dedup();
        parts
    }

    pub fn suits(&self, profile: &str) -> bool {
        self.id().is_none_or(|id| id.suits(profile))
    }

    /// The part that the file at this path of an archive is, or is in. No such path leads outside a home.
    pub fn at(path: &str) -> Option<Self> {
        if let Some(name) = path.strip_prefix(KEPT) {
            return rules::may_be_kept(name).then(|| Self::kept(name));
        }
        if is_admission(path) {
            return Some(Self::Admissions);
        }
        let plain = [Self::Files, Self::Jobs].into_iter().find(|part| part.path() == path);
        plain.or_else(|| StoreId::try_from(path.to_owned()).ok().map(Self::from))
    }

    /// The store that holds it, if it is an owned database and exists.
    pub fn store(&self, profile: &Profile) -> Result<Option<Arc<Store>>> {
        match self.id().map_or(Ok(None), |id| profile.store_if_present(&id)) {
            Err(error) if error.name() == NOT_OWNED => Ok(None),
            found => found,
        }
    }

    pub fn is_database(&self) -> bool {
        !matches!(self, Self::Files | Self::Admissions | Self::Jobs)
    }

    pub fn is_core(&self) -> bool {
        Self::CORE.contains(self)
    }

    pub fn is_cron(&self) -> bool {
        self.path().starts_with("cron/")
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
