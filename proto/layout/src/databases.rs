//! The table of roles: which of Hermes's databases the daemon owns, and where they are.
//!
//! The daemon, `hermesctl` and the bridge all go by it. Any other SQLite file in a home is *kept*: checked
//! and backed up, but written by whoever made it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{DEFAULT_PROFILE, Root};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A profile's sessions.
    State,
    /// A profile's cron runs.
    Ledger,
    /// Coordination between profiles.
    Shared,
    /// A kanban board. It is the only kind of which a home has several.
    Board,
    /// The results of cron runs that wait for the gateway.
    Deliveries,
    /// What cron jobs note from one run to the next.
    Notepad,
    /// The facts of the holographic memory plugin.
    Memory,
}

struct Role {
    kind: Kind,
    /// What `--database` calls it.
    name: &'static str,
    /// Below the home.
    file: &'static str,
    root_only: bool,
    /// See [`Kind::is_auxiliary`].
    auxiliary: bool,
}

/// In the order of [`Kind`].
#[rustfmt::skip]
const ROLES: [Role; 7] = [
    Role { kind: Kind::State,      name: "state",      file: "state.db",           root_only: false, auxiliary: false },
    Role { kind: Kind::Ledger,     name: "cron",       file: "cron/executions.db", root_only: false, auxiliary: false },
    Role { kind: Kind::Shared,     name: "shared",     file: "shared-state.db",    root_only: true,  auxiliary: false },
    Role { kind: Kind::Board,      name: "board",      file: "kanban.db",          root_only: true,  auxiliary: true },
    Role { kind: Kind::Deliveries, name: "deliveries", file: "cron/deliveries.db", root_only: false, auxiliary: true },
    Role { kind: Kind::Notepad,    name: "notepad",    file: "cron/notepad.db",    root_only: false, auxiliary: true },
    Role { kind: Kind::Memory,     name: "memory",     file: "memory_store.db",    root_only: false, auxiliary: true },
];

/// Kept databases that Hermes is known to make, so that one counts as damaged whatever has become of it.
/// Others are found by their header. `*` is any one name.
pub const KNOWN_KEPT: [&str; 7] = [
    "projects.db",
    "response_store.db",
    "runs_idempotency.db",
    "verification_evidence.db",
    "gateway/discord_message_recovery.db",
    "plugin-data/*/data.db",
    "kanban/boards/_archived/*/kanban.db",
];

/// Below the root: holds a folder for each board but the default one.
pub const BOARDS_DIR: &str = "kanban/boards";

/// In the id of a board that `HERMES_KANBAN_DB` or `HERMES_KANBAN_HOME` puts somewhere else, and so in backups.
const ELSEWHERE: &str = "kanban/elsewhere/";

/// The values of `--database`, for messages.
pub const NAMES: &str = "state, cron, shared, board, board:NAME, deliveries, notepad or memory";

impl Kind {
    fn role(self) -> &'static Role {
        &ROLES[self as usize]
    }

    pub fn all() -> impl Iterator<Item = Self> {
        ROLES.iter().map(|role| role.kind)
    }

    /// The file's path below its home. For boards, that of the default one.
    pub fn file(self) -> &'static str {
        self.role().file
    }

    /// Whether only the default profile has it.
    pub fn is_root_only(self) -> bool {
        self.role().root_only
    }

    /// Hermes and its users move, delete and replace an auxiliary database as they like, so the daemon follows
    /// the file. Hermes does not repeat a transaction on it that fails, so the bridge does.
    pub fn is_auxiliary(self) -> bool {
        self.role().auxiliary
    }
}

/// Names one owned database of a profile.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct StoreId {
    pub kind: Kind,
    path: String,
}

impl From<Kind> for StoreId {
    fn from(kind: Kind) -> Self {
        Self { kind, path: kind.file().to_owned() }
    }
}

impl From<StoreId> for String {
    fn from(id: StoreId) -> Self {
        id.path
    }
}

/// From [`StoreId::path`].
impl TryFrom<String> for StoreId {
    type Error = &'static str;

    fn try_from(path: String) -> Result<Self, Self::Error> {
        let digest = path.strip_prefix(ELSEWHERE).and_then(|name| name.strip_suffix(".db"));
        if digest.is_some_and(|it| it.len() == 16 && it.bytes().all(|c| c.is_ascii_hexdigit())) {
            return Ok(Self { kind: Kind::Board, path });
        }
        Self::at(&path).ok_or("not the path of a database that hermesd owns")
    }
}

impl StoreId {
    /// The database at this path below a home.
    pub fn at(path: &str) -> Option<Self> {
        if let Some(kind) = Kind::all().find(|kind| kind.file() == path) {
            return Some(kind.into());
        }
        let folder = path.strip_suffix(Kind::Board.file())?.strip_suffix('/')?;
        let slug = folder.strip_prefix(BOARDS_DIR)?.strip_prefix('/')?;
        // Hermes has one rule for the names of boards and of profiles.
        (crate::profile_name(slug)? == slug)
            .then(|| Self { kind: Kind::Board, path: path.to_owned() })
    }

    /// From one of [`NAMES`], or a path below the home.
    pub fn named(typed: &str) -> Option<Self> {
        let name = typed.trim().to_ascii_lowercase();
        match name.split_once(':') {
            Some(("board" | "kanban", "default")) => Some(Kind::Board.into()),
            Some(("board" | "kanban", slug)) => Self::board(slug),
            None if name == "kanban" => Some(Kind::Board.into()),
            _ => (ROLES.iter().find(|role| role.name == name).map(|role| role.kind.into()))
                .or_else(|| Self::try_from(name).ok()),
        }
    }

    fn board(slug: &str) -> Option<Self> {
        Self::at(&format!("{BOARDS_DIR}/{slug}/{}", Kind::Board.file()))
    }

    /// The id for a board that is in none of the usual places. `path` is resolved.
    pub fn elsewhere(path: &Path) -> Self {
        let digest = Sha256::digest(path.as_os_str().as_encoded_bytes());
        Self { kind: Kind::Board, path: format!("{ELSEWHERE}{}.db", hex::encode(&digest[..8])) }
    }

    pub fn is_elsewhere(&self) -> bool {
        self.path.starts_with(ELSEWHERE)
    }

    /// Its path in a backup. That is also its path below the home, unless it [is elsewhere](Self::is_elsewhere).
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What `--database` calls it.
    pub fn name(&self) -> String {
        let folder = self.path.strip_prefix(BOARDS_DIR).and_then(|rest| rest.split('/').nth(1));
        match folder {
            Some(slug) => format!("board:{slug}"),
            None if self.is_elsewhere() => self.path.clone(),
            None => self.kind.role().name.to_owned(),
        }
    }

    pub fn suits(&self, profile: &str) -> bool {
        !self.kind.is_root_only() || profile == DEFAULT_PROFILE
    }
}

/// The folders of the named boards below `home`.
pub fn board_folders(home: &Path) -> Vec<PathBuf> {
    let files = boards(home).map(|id| home.join(id.path));
    files.filter_map(|file| file.parent().map(Path::to_path_buf)).collect()
}

fn boards(home: &Path) -> impl Iterator<Item = StoreId> {
    names_in(&home.join(BOARDS_DIR)).filter_map(|slug| StoreId::board(&slug))
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

/// The databases for which a home, or a copy of one, has a place. Their files need not exist.
pub fn places_in(home: &Path) -> Vec<StoreId> {
    let mut ids: Vec<_> = Kind::all().map(StoreId::from).chain(boards(home)).collect();
    ids.sort();
    ids
}

impl Root {
    /// Holds a link to each board that is elsewhere.
    fn elsewhere_dir(&self) -> PathBuf {
        self.daemon_dir().join("boards")
    }

    /// The link by which the daemon remembers a board that is elsewhere.
    pub fn board_link(&self, id: &StoreId) -> Option<PathBuf> {
        Some(self.elsewhere_dir().join(id.path.strip_prefix(ELSEWHERE)?))
    }

    /// Where a database's file is. `None` for a board elsewhere that this root does not know.
    pub fn place_of(&self, profile: &str, id: &StoreId) -> Option<PathBuf> {
        match self.board_link(id) {
            Some(link) => fs::read_link(link).ok(),
            None => Some(self.home_of(profile).join(&id.path)),
        }
    }

    /// Each database that a profile can have, with its place. The files need not exist.
    pub fn places(&self, profile: &str) -> Vec<(StoreId, PathBuf)> {
        let elsewhere = names_in(&self.elsewhere_dir())
            .filter_map(|name| StoreId::try_from(format!("{ELSEWHERE}{name}")).ok());
        let ids = places_in(&self.home_of(profile)).into_iter().chain(elsewhere);
        ids.filter(|id| id.suits(profile))
            .filter_map(|id| self.place_of(profile, &id).map(|place| (id, place)))
            .collect()
    }

    /// Those of [`Root::places`] that exist.
    pub fn databases(&self, profile: &str) -> Vec<(StoreId, PathBuf)> {
        self.places(profile).into_iter().filter(|(_, place)| place.exists()).collect()
    }
}

/// The file beside a database that lies outside its home, which says whose daemon owns it. Several roots can
/// use one board, and their bridges must all go to the same daemon.
#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub root: PathBuf,
    /// A claim that was copied along with its database is void.
    pub database: PathBuf,
}

impl Claim {
    pub const SUFFIX: &str = ".hermesd";

    pub fn file(database: &Path) -> PathBuf {
        let mut name = database.as_os_str().to_owned();
        name.push(Self::SUFFIX);
        name.into()
    }

    /// The root that has claimed the database at this resolved path.
    pub fn root_of(database: &Path) -> Option<Root> {
        let claim: Self = serde_json::from_slice(&fs::read(Self::file(database)).ok()?).ok()?;
        (claim.database == database).then_some(Root(claim.root))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_is_in_the_order_of_the_kinds() {
        assert!(ROLES.iter().enumerate().all(|(at, role)| role.kind as usize == at));
    }

    #[test]
    fn every_id_is_found_again_by_its_name_and_its_path() {
        let others = [StoreId::board("a-1").unwrap(), StoreId::elsewhere(Path::new("/b.db"))];
        for id in Kind::all().map(StoreId::from).chain(others) {
            assert_eq!(StoreId::named(&id.name()).as_ref(), Some(&id));
            assert_eq!(StoreId::try_from(id.path.clone()), Ok(id));
        }
    }

    #[test]
    fn only_a_folder_that_hermes_would_name_so_holds_a_board() {
        for slug in ["", "..", "_archived", "_archived/a", "A", " a", "a/b"] {
            assert_eq!(StoreId::board(slug), None, "{slug}");
        }
    }
}
