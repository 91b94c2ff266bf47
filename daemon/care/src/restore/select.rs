//! Takes out of an unpacked backup what the restore is not going to put in place, and says why.

use std::path::Path;

use base::findings::hermesctl;
use base::{Error, Result};
use layout::Root;
use store::Kind;

use super::scope::Scope;
use crate::backup::home_files::{self, HomeFile};
use crate::backup::manifest::Why;
use crate::backup::source::Unpacked;
use crate::backup::{BackupTask, Part, contents, masking, rules, stream};

/// Leaves what is in the scope. Returns a note if that is less than the user may expect.
pub fn by_scope(
    unpacked: &Unpacked,
    profile: &str,
    scope: &Scope,
    task: &BackupTask,
) -> Result<Option<String>> {
    if unpacked.is_lone_board {
        let board = scope.board().ok_or_else(|| {
            Error::invalid(format!("{} is a kanban board, and does not say which", unpacked.name))
                .remedy("Add `--only board` for the default one, or `--only board:NAME`.")
        })?;
        stream::rename(
            &unpacked.path(&Part::Auxiliary(Kind::Board.into())),
            &unpacked.path(&board.into()),
        )?;
    }
    let mut parts = contents::parts_in(unpacked.folder.path());
    parts.retain(|part| part.suits(profile) || stream::remove(&unpacked.path(part)).is_err());
    // With no copy of what is damaged, the user must mean the backup as it is.
    let scope = match scope {
        Scope::Damaged { .. } if !parts.iter().any(|part| scope.reads(part)) => &Scope::Everything,
        _ => scope,
    };
    let (wanted, unwanted): (Vec<_>, Vec<_>) =
        parts.into_iter().partition(|part| scope.reads(part));
    unwanted.iter().try_for_each(|part| stream::remove(&unpacked.path(part)))?;
    if wanted.contains(&Part::Files) && matches!(scope, Scope::Paths(_)) {
        home_files::retain(&unpacked.path(&Part::Files), task, |file| Ok(scope.names(&file.path)))?;
    }
    let Scope::Damaged { names, .. } = scope else { return Ok(None) };
    let (mended, lacking): (Vec<_>, Vec<_>) = names
        .iter()
        .map(String::as_str)
        .partition(|name| wanted.iter().any(|part| part.name() == *name));
    let mut note = String::new();
    if !unwanted.is_empty() && !mended.is_empty() {
        note += &format!("{} was damaged. ", mended.join(" and "));
    }
    if !lacking.is_empty() {
        note += &format!("{} is damaged, and is not in this backup. ", lacking.join(" and "));
    }
    if !unwanted.is_empty() {
        note += "The rest of the backup is not restored unless you add `--only all`.";
    }
    Ok(Some(note.trim_end().to_owned()).filter(|note| !note.is_empty()))
}

/// Leaves what this home can take and does not have already. Returns the paths that are going to be replaced.
///
/// Logins expire and are renewed, so older credentials must not take the place of the present ones unasked. That
/// does not hold in a new installation, whose files are what Hermes's installer left.
pub fn by_home(
    unpacked: &Unpacked,
    root: &Root,
    profile: &str,
    scope: &Scope,
    origin: &str,
    notes: &mut Vec<String>,
    task: &BackupTask,
) -> Result<Vec<String>> {
    let home = root.home_of(profile);
    let is_new_installation = unpacked.manifest.as_ref().is_some_and(|it| it.origin != origin);
    let (mut names, mut spared) = (Vec::new(), Vec::new());
    let mut may_replace_credentials = |path: &str, is_whole: bool| {
        let may = scope.names(path) || is_new_installation && is_whole;
        spared.extend((!may).then(|| path.to_owned()));
        may
    };
    for part in contents::parts_in(unpacked.folder.path()) {
        match &part {
            Part::Files => names.extend(home_files::retain(&unpacked.path(&part), task, |new| {
                let place = home.join(&new.path);
                // Not a folder, and nothing that SQLite may have open.
                if place.metadata().is_ok_and(|it| {
                    !it.is_file() || crate::backup::kept::is_database(&new.path, &place, &it)
                }) {
                    return Ok(false);
                }
                let Some(old) = HomeFile::read(&home, &new.path)? else { return Ok(true) };
                let (has_credentials, is_masked) = (old.has_credentials(), is_masked(new));
                let is_same = old.bytes == new.bytes || old.masked().bytes == new.bytes;
                Ok(!is_same && (!has_credentials || may_replace_credentials(&new.path, !is_masked)))
            })?),
            Part::Kept(_)
                if rules::is_credential(part.name())
                    && home.join(part.name()).exists()
                    && !may_replace_credentials(part.name(), true) =>
            {
                stream::remove(&unpacked.path(&part))?
            }
            Part::Auxiliary(id)
                if !root.place_of(profile, id).is_some_and(|place| {
                    !id.is_elsewhere() || base::files::parent(&place).is_dir()
                }) =>
            {
                // An archive may not name a place outside the home.
                stream::rename(&unpacked.path(&part), &unpacked.path(&Part::kept(id.path())))?;
                let was = unpacked.manifest.as_ref().and_then(|it| it.elsewhere.get(id.path()));
                notes.push(format!(
                    "The board from {} goes to {}. Move it, or point HERMES_KANBAN_DB at it.",
                    was.map_or("outside the home", String::as_str),
                    home.join(id.path()).display()
                ));
                names.push(id.path().to_owned());
            }
            _ => names.push(part.name().to_owned()),
        }
    }
    if !spared.is_empty() {
        notes.push(format!(
            "These hold credentials, and stay as they are: {}. `{} backup restore --only PATH` replaces one.",
            spared.join(", "),
            hermesctl(profile)
        ));
    }
    notes.extend(lacking_credentials(unpacked, &home, &names, scope));
    Ok(names)
}

fn is_masked(file: &HomeFile) -> bool {
    file.path == masking::CONFIG && file.bytes.starts_with(masking::HEADING.as_bytes())
}

fn lacking_credentials(
    unpacked: &Unpacked,
    home: &Path,
    restored: &[String],
    scope: &Scope,
) -> Option<String> {
    let is_whole = matches!(scope, Scope::Needed | Scope::Everything | Scope::Files);
    let left_out =
        unpacked.manifest.iter().flat_map(|it| &it.left_out).filter(|it| it.is(Why::Credentials));
    let lacking: Vec<_> = left_out
        .filter(|it| restored.contains(&it.path) || is_whole && !home.join(&it.path).exists())
        .map(|it| it.path.as_str())
        .collect();
    (!lacking.is_empty()).then(|| {
        format!(
            "The backup is not encrypted, so it lacks the credentials in {}. Enter them again.",
            lacking.join(", ")
        )
    })
}
