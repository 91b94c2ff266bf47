//! Takes one profile's backup: copy, check, pack, store, and only then rotate.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use base::{Error, Reason, Result, clock, files};
use format::integrity::Depth;
use layout::Root;
use sha2::{Digest, Sha256};

use super::area::AreaLock;
use super::contents;
use super::examine::{self, Health};
use super::inventory::Inventory;
use super::kept::Kept;
use super::keys::Recipient;
use super::manifest::{Description, Kind, LeftOut, Manifest, Why};
use super::owner::Owner;
use super::part::Part;
use super::settings::Address;
use super::target::{Stored, Target, sort_newest_first};
use super::{BackupTask, admissions, archive, dbfile, home_files, rotation, stream};
use crate::clock::TrustedClock;

const MAX_LABEL_CHARS: usize = 200;
/// More would crowd the manifest.
const MAX_LEFT_OUT: usize = 200;
/// A file changed this recently could change again without its time moving.
const RACY_SECONDS: f64 = 2.0;

/// The profile to back up.
pub(super) struct Subject<'a> {
    pub profile: &'a str,
    pub home: &'a Path,
    pub clock: &'a TrustedClock,
    /// Copies one of its databases to a path if it exists, or says that it is damaged.
    pub snapshot: &'a dyn Fn(&Part, &Path) -> Result<()>,
}

pub struct Request {
    pub kind: Kind,
    pub label: String,
    pub target: Address,
    pub recipients: Vec<Recipient>,
    pub if_changed: bool,
}

pub enum Outcome {
    Created {
        backup: Stored,
        removed: Vec<String>,
        /// The id of the backup before it, if that held more than twice as many messages.
        fuller: Option<String>,
    },
    /// This backup already holds the same data.
    Unchanged(Stored),
    /// The profile has no files yet.
    Empty,
}

pub fn label(text: String) -> Result<String> {
    if text.chars().count() > MAX_LABEL_CHARS {
        return Err(Error::invalid(format!(
            "a label may have at most {MAX_LABEL_CHARS} characters"
        )));
    }
    Ok(text)
}

pub(super) fn run(
    lock: &AreaLock,
    subject: &Subject,
    request: &Request,
    task: &BackupTask,
) -> Result<Outcome> {
    let target = Target::open(&request.target, subject.profile, &task.settings)?;
    let owner = Owner::named(lock, subject.profile)?;
    let outcome = take(lock, &owner, subject, request, &target, task)?;
    owner.remember_bucket(lock, &target.address, &task.settings)?;
    Ok(outcome)
}

fn take(
    lock: &AreaLock,
    owner: &Owner,
    subject: &Subject,
    request: &Request,
    target: &Target,
    task: &BackupTask,
) -> Result<Outcome> {
    let all = owner.list(&target.address, &task.settings)?;
    let before = all.into_iter().find(|stored| owner.took(stored) && !stored.is(Kind::PreRestore));
    let recipients: Vec<_> = request.recipients.iter().map(ToString::to_string).collect();
    let mut candidate = None;
    if request.if_changed
        && let Some(stored) = &before
        // Rotation would not spare a backup of another kind.
        && (request.kind != Kind::Setup || stored.is(Kind::Setup))
        && let Some(description) =
            stored.description.as_ref().filter(|it| it.recipients == recipients)
        // On a new machine, a renamed profile's backups are looked for under its present name.
        && stored.folder == subject.profile
        && stored.is_whole(task)?
    {
        candidate = Some((stored, description));
    }
    let (root, encrypted) = (&lock.area.root, !recipients.is_empty());
    let inventory = Inventory::take(root, subject.profile);
    let inventory = if encrypted { inventory } else { inventory.without_credentials() };
    let mut parts = Part::of(root, subject.profile);
    parts.extend(inventory.kept.iter().map(|found| Part::kept(&found.path)));
    // Its snapshot can be older than the files, which then say nothing about it.
    let stamp = if matches!(request.kind, Kind::PreMigration) {
        String::new()
    } else {
        stamp(root, subject, &parts, &inventory)
    };
    if let Some((stored, _)) =
        candidate.filter(|(_, description)| !stamp.is_empty() && description.stamp == stamp)
    {
        return Ok(Outcome::Unchanged(stored.clone()));
    }

    let scratch = lock.scratch()?;
    let mut manifest = owner.new_manifest(request.kind, &request.label);
    copy_parts(subject, &parts, scratch.path(), &mut manifest.notes, task)?;
    let tar = scratch.path().join(Part::Files.path());
    let not_packed = home_files::pack(subject.home, &inventory.files, encrypted, &tar, task)?;
    manifest.left_out = shortened([inventory.left_out, not_packed].concat());
    let elsewhere = root.databases(subject.profile).into_iter().filter(|(id, _)| id.is_elsewhere());
    manifest.elsewhere =
        elsewhere.map(|(id, place)| (id.into(), place.display().to_string())).collect();
    contents::describe(scratch.path(), &mut manifest, task)?;
    if manifest.files.is_empty() {
        return Ok(Outcome::Empty);
    }
    // A checkpoint or a restart touches the files without changing what they hold.
    if let Some((stored, description)) =
        candidate.filter(|(_, description)| description.manifest.files == manifest.files)
    {
        target.describe(&Description { stamp, ..description.clone() })?;
        return Ok(Outcome::Unchanged(stored.clone()));
    }

    let backup = store(manifest.clone(), scratch.path(), target, &request.recipients, stamp, task)?;
    target.sweep(&owner.origin)?;
    let removed = rotate(lock, owner, &target.address, &manifest, subject.clock.now(), task)?;
    let fuller = before
        .and_then(|it| it.description)
        .map(|it| it.manifest)
        .filter(|it| rotation::shrank(it, &manifest));
    Ok(Outcome::Created { backup, removed, fuller: fuller.map(|it| it.id) })
}

/// Removes the backups that make way for `newest`, and returns their ids.
fn rotate(
    lock: &AreaLock,
    owner: &Owner,
    target: &Address,
    newest: &Manifest,
    now: f64,
    task: &BackupTask,
) -> Result<Vec<String>> {
    let settings = &task.settings;
    let own = |address| -> Result<Vec<Stored>> {
        Ok(owner.list(address, settings)?.into_iter().filter(|it| owner.took(it)).collect())
    };
    let mut all = own(target)?;
    let mut old: Vec<_> =
        rotation::surplus(&all, newest, now, settings).into_iter().cloned().collect();
    // Safety copies are local whatever the target is. They go when they would if they were in it.
    let local = lock.area.address();
    if settings.target.as_ref() == Some(target) && *target != local {
        let mut copies = own(&local)?;
        copies.retain(|copy| {
            copy.manifest().is_some_and(Manifest::is_safety_copy)
                && all.iter().all(|stored| stored.id != copy.id)
        });
        all.extend(copies);
        sort_newest_first(&mut all);
        let surplus = rotation::surplus(&all, newest, now, settings).into_iter();
        old.extend(surplus.filter(|it| it.address == local).cloned());
    }
    old.into_iter().map(|backup| backup.remove(settings).map(|()| backup.id)).collect()
}

/// Packs the manifest's files from `folder` and puts the archive in the target.
pub fn store(
    manifest: Manifest,
    folder: &Path,
    target: &Target,
    recipients: &[Recipient],
    stamp: String,
    task: &BackupTask,
) -> Result<Stored> {
    let path = folder.join("archive");
    archive::pack(&manifest, folder, &path, recipients, task)?;
    let description = Description {
        manifest,
        archive_size_bytes: files::size(&path),
        archive_sha256: stream::sha256(&path, task)?,
        recipients: recipients.iter().map(ToString::to_string).collect(),
        stamp,
    };
    target.add(&path, description, task)
}

/// A damaged session store stops the backup. A lesser database that is damaged is left out.
fn copy_parts(
    subject: &Subject,
    parts: &[Part],
    into: &Path,
    notes: &mut Vec<String>,
    task: &BackupTask,
) -> Result<()> {
    for part in parts {
        let (from, to) = (subject.home.join(part.name()), into.join(part.path()));
        if *part == Part::Admissions {
            notes.extend(admissions::copy(subject.home, into, task)?);
            continue;
        }
        if !part.is_database() {
            from.exists()
                .then(|| stream::copy(&from, &to, "Copying cron jobs", task))
                .transpose()?;
            continue;
        }
        let copied = match part {
            Part::Kept(_) => Kept::read_only(&from).and_then(|kept| kept.snapshot(&to, task)),
            _ => (subject.snapshot)(part, &to),
        };
        let health = copied.and_then(|()| {
            to.exists().then(|| examine::file(&to, part, Depth::Trees, task)).transpose()
        });
        let damage = match health {
            Ok(None | Some(Health::Sound)) => continue,
            Ok(Some(Health::Mendable(problem))) => {
                notes.push(format!(
                    "An index of {} was damaged ({}); a restore rebuilds it.",
                    part.path(),
                    problem.object
                ));
                continue;
            }
            Ok(Some(Health::Broken(problem))) => {
                let remedy = format!(
                    "Run `{} sessions repair`.",
                    base::findings::hermesctl(subject.profile)
                );
                Error::new(
                    Reason::StoreDamaged,
                    format!("{} is damaged: {}", part.path(), problem.detail),
                )
                .remedy(remedy)
            }
            Err(error) if dbfile::is_damage(&error) => error,
            // Its maker can lock it, and anybody can remove a board. That is no reason to have no backup.
            Err(error)
                if !part.is_core()
                    && !matches!(error.reason, Reason::Cancelled | Reason::DiskFull) =>
            {
                stream::remove(&to)?;
                if from.exists() || part.id().is_some_and(|id| id.is_elsewhere()) {
                    notes.push(format!(
                        "{} could not be read, and is left out: {error}.",
                        part.name()
                    ));
                }
                continue;
            }
            Err(error) => return Err(error),
        };
        if *part == Part::State {
            return Err(damage.context("no backup was taken and none was removed"));
        }
        stream::remove(&to)?;
        notes.push(format!("{} was damaged and is left out.", part.name()));
    }
    Ok(())
}

/// Copies one of the databases that the daemon can own, while no store has it open.
pub(super) fn snapshot_unowned(
    root: &Root,
    profile: &str,
    part: &Part,
    to: &Path,
    task: &BackupTask,
) -> Result<()> {
    // SQLite takes an empty file for an empty database, which is no history to protect.
    match part.id().and_then(|id| root.place_of(profile, &id)).filter(|it| files::size(it) > 0) {
        Some(place) => dbfile::snapshot(&*Kept::read_only(&place)?, to, task),
        None => Ok(()),
    }
}

/// What matters most comes first. Past the limit, only the home's own entries are named.
fn shortened(mut left_out: Vec<LeftOut>) -> Vec<LeftOut> {
    if left_out.len() > MAX_LEFT_OUT {
        left_out
            .iter_mut()
            .for_each(|it| it.path.truncate(it.path.find('/').unwrap_or(it.path.len())));
    }
    left_out.sort_by_cached_key(|it| (it.is(Why::Other), it.reason.clone(), it.path.clone()));
    left_out.dedup();
    left_out.truncate(MAX_LEFT_OUT);
    left_out
}

/// A digest of the identities, sizes and times of the profile's files, or empty if they prove nothing yet.
fn stamp(root: &Root, subject: &Subject, parts: &[Part], inventory: &Inventory) -> String {
    let place = |part: &Part| {
        let place = part.id().and_then(|id| root.place_of(subject.profile, &id));
        let place = place.unwrap_or_else(|| subject.home.join(part.name()));
        place.canonicalize().unwrap_or(place)
    };
    let of_parts = parts.iter().flat_map(|part| {
        ["", "-wal"].map(|suffix| {
            Some((
                part.path(),
                files::sidecar(&place(part), suffix).metadata().ok().filter(|it| it.len() > 0)?,
            ))
        })
    });
    let of_files =
        inventory.files.iter().map(|found| (found.path.as_str(), found.metadata.clone()));
    let mut hash = Sha256::new();
    for (name, file) in of_parts.flatten().chain(of_files) {
        if (clock::now() - file.mtime() as f64).abs() < RACY_SECONDS {
            return String::new();
        }
        hash.update(format!(
            "{name} {} {} {}.{} {};",
            file.ino(),
            file.len(),
            file.mtime(),
            file.mtime_nsec(),
            file.mode() & 0o100
        ));
    }
    hex::encode(hash.finalize())
}
