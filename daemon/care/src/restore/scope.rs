//! How much of a backup a restore puts back.

use std::path::Path;

use base::findings::hermesctl;
use base::{Error, Reason, Result};
use format::integrity::{self, Depth, Problem};
use layout::databases::BOARDS_DIR;
use store::profiles::Profile;
use store::{Kind, StoreId};

use crate::backup::area::AreaLock;
use crate::backup::source::Source;
use crate::backup::{BackupTask, Part, catalog, rules, survey};

#[derive(Clone)]
pub enum Scope {
    /// What a user gets who names no part: everything, unless a database is damaged.
    Needed,
    Everything,
    /// `state.db`.
    Store,
    Cron,
    /// Settings, memories, skills and the other plain files.
    Files,
    /// Files and folders below the home.
    Paths(Vec<String>),
    /// What [`Scope::Needed`] becomes if a database is damaged: these databases and, with `core`, the sessions and
    /// the cron jobs, which belong together.
    Damaged {
        names: Vec<String>,
        core: bool,
    },
    Sessions {
        /// Ids, their prefixes or titles.
        wanted: Vec<String>,
        /// Whether older backups are searched even though the source is not the latest.
        or_older: bool,
    },
}

impl Scope {
    /// From the value of `--only`.
    pub fn only(typed: &str, home: &Path) -> Result<Self> {
        let paths = |paths: &[&str]| Self::Paths(paths.iter().map(ToString::to_string).collect());
        let below_home = Path::new(typed).strip_prefix(home).ok().and_then(Path::to_str);
        let path = below_home.unwrap_or(typed).trim_start_matches("./").trim_end_matches('/');
        Ok(match (typed.to_ascii_lowercase().as_str(), StoreId::named(path)) {
            ("", _) => Self::Needed,
            ("all", _) => Self::Everything,
            ("sessions", _) => Self::Store,
            ("cron", _) => Self::Cron,
            ("files", _) => Self::Files,
            ("boards" | "kanban", _) => paths(&["kanban", Kind::Board.file()]),
            // A named board is its whole folder: Hermes does not list one without its `board.json`.
            (_, Some(id)) if id.path().starts_with(BOARDS_DIR) => {
                paths(&[id.path().rsplit_once('/').map_or(id.path(), |(folder, _)| folder)])
            }
            (_, Some(id)) => paths(&[id.path()]),
            _ if path.starts_with('/') => {
                paths(&[StoreId::elsewhere(&layout::resolve(Path::new(path))?).path()])
            }
            _ => paths(&[path]),
        })
    }

    pub(super) fn reads(&self, part: &Part) -> bool {
        match self {
            Self::Needed | Self::Everything => true,
            Self::Store | Self::Sessions { .. } => *part == Part::State,
            Self::Cron => part.is_cron(),
            Self::Files => *part == Part::Files,
            Self::Paths(_) => *part == Part::Files || self.names(part.name()),
            Self::Damaged { names, core } => {
                *core && part.is_core() || names.iter().any(|name| name == part.name())
            }
        }
    }

    pub(super) fn replaces(&self, part: &Part) -> bool {
        let takes_some_files = *part == Part::Files && matches!(self, Self::Paths(_));
        self.reads(part) && !takes_some_files && !matches!(self, Self::Sessions { .. })
    }

    /// Whether the user has asked for this path, or for a folder that holds it.
    pub(super) fn names(&self, path: &str) -> bool {
        matches!(self, Self::Paths(paths) if paths.iter().any(|named| rules::is_within(named, path)))
    }

    /// The one board that it names, if it does.
    pub(super) fn board(&self) -> Option<StoreId> {
        let Self::Paths(paths) = self else { return None };
        let [path] = &paths[..] else { return None };
        let id = StoreId::try_from(path.clone()).ok();
        id.or_else(|| StoreId::at(&format!("{path}/{}", Kind::Board.file())))
            .filter(|id| id.kind == Kind::Board)
    }
}

/// Settles what [`Scope::Needed`] means, and which backup `latest` is. A backup leaves a damaged database out, so
/// the one that has it may be an older one.
pub(super) fn settle(
    lock: &AreaLock,
    name: &str,
    profile: Option<&Profile>,
    scope: &Scope,
    source: &Source,
    task: &BackupTask,
) -> Result<(Scope, Source)> {
    // What an unfinished restore has left torn is no sign of what the user wants.
    let profile = profile.filter(|_| !lock.area.pending().join(name).exists());
    let (scope, has_lost_store) = match (scope, profile) {
        (Scope::Needed, Some(profile)) => needed(profile, task),
        _ => (scope.clone(), false),
    };
    let is_for_some = matches!(scope, Scope::Paths(_) | Scope::Damaged { core: false, .. });
    if !is_for_some || source.path().is_some() || !catalog::means_latest(&source.name) {
        return Ok((scope, source.clone()));
    }
    let is_wanted = |part: &Part| part.is_database() && scope.reads(part);
    match (source.newest_with(is_wanted, lock, name, task)?, &scope) {
        (Some(older), _) => Ok((scope, older)),
        (None, Scope::Damaged { names, .. }) if has_lost_store => {
            let hermesctl = hermesctl(name);
            let message = format!("{} is damaged, and no backup has it", names.join(" and "));
            Err(Error::new(Reason::NotFound, message).remedy(format!(
                "Run `{hermesctl} sessions repair`. To restore everything else, add `--only all`."
            )))
        }
        (None, _) => Ok((scope, source.clone())),
    }
}

/// Also says whether a database that the daemon owns is among the damaged.
fn needed(profile: &Profile, task: &BackupTask) -> (Scope, bool) {
    let mut stores = profile.stores();
    stores.retain(|store| {
        let probe = || store.read(task.cancel(), |conn| Ok(integrity::check(conn, Depth::Tables)?));
        store.info().problem.is_some()
            || store.is_still_emptied(task.cancel())
            // Hermes checks a board by itself, and may have found what the daemon has not.
            || store.kind.is_auxiliary() && probe().is_ok_and(|all| all.iter().any(Problem::endangers_writes))
    });
    let core = stores.iter().any(|store| !store.kind.is_auxiliary());
    let mut names: Vec<_> = stores.iter().map(|store| store.id.path().to_owned()).collect();
    names.extend(survey::damaged(profile, false, task));
    let scope = if names.is_empty() { Scope::Everything } else { Scope::Damaged { names, core } };
    (scope, !stores.is_empty())
}
