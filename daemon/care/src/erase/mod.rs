//! Erases a secret: masks it in the `stores`, the history, the `files` that the daemon looks after and the
//! `backups`, and then searches each of them again.
//!
//! A place that fails is reported and the others go on. Running it again finishes what is left.

mod backups;
mod files;
mod stores;

use std::path::PathBuf;
use std::sync::Arc;

use base::{Reason, Result};
use format::secret::Secret;
use history::{History, mask};
use store::profiles::Profile;

pub use self::stores::scrub;
use crate::backup::area::AreaLock;
use crate::backup::{BackupTask, Catalog};
use crate::restore::Recovery;

/// `EraseSecretRequest` in `history.proto` describes the fields.
pub struct Request {
    /// None for all.
    pub profile: Option<String>,
    pub secret: Secret,
    pub dry_run: bool,
    pub identity_file: Option<PathBuf>,
    pub delete_unreadable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Store,
    History,
    File,
    Backup,
    /// The server, or another machine.
    Sync,
}

pub struct Place {
    pub profile: String,
    pub kind: Kind,
    pub name: String,
    pub detail: String,
}

/// `ErasedSecret` in `history.proto` describes the fields.
#[derive(Default)]
pub struct Report {
    pub found: Vec<Place>,
    pub left: Vec<Place>,
    pub out_of_reach: Vec<Place>,
    pub deleted: Vec<Place>,
}

/// The work on one profile.
struct Erasure<'a> {
    recovery: &'a Recovery,
    request: &'a Request,
    secret: &'a Secret,
    profile: &'a str,
    lock: &'a AreaLock,
    task: &'a BackupTask<'a>,
    report: &'a mut Report,
}

pub fn run(
    recovery: &Recovery,
    history: &History,
    request: &Request,
    task: &BackupTask,
) -> Result<Report> {
    let backups = &recovery.backups;
    let profiles = match &request.profile {
        Some(name) => vec![recovery.profiles.get(name)?],
        None => recovery.profiles.current(),
    };
    // Nothing copies the secret to a new place meanwhile.
    let lock = &backups.area.lock(task)?;
    let _paused = backups.changes.pause();
    let (mut report, secret) = (Report::default(), &request.secret);
    // A refusal comes before the first change.
    let surveys = profiles.iter().map(|profile| stores::survey(profile, secret, task));
    let surveys: Vec<_> = surveys.collect::<Result<_>>()?;
    for (profile, survey) in std::iter::zip(&profiles, surveys) {
        let (name, report) = (&profile.name, &mut report);
        let mut erasure = Erasure { recovery, request, secret, profile: name, lock, task, report };
        erasure.mask_stores(survey)?;
        erasure.mask_history(history, profile)?;
        erasure.mask_files(profile)?;
    }
    let mut names: Vec<_> = profiles.iter().map(|profile| profile.name.clone()).collect();
    if request.profile.is_none() {
        names = Catalog::profiles(&backups.area, None, &task.settings)?.into_iter().collect();
    }
    for name in &names {
        let profile = profiles.iter().find(|profile| profile.name == *name);
        let report = &mut report;
        let mut erasure = Erasure { recovery, request, secret, profile: name, lock, task, report };
        erasure.mask_backups(profile.map(Arc::as_ref))?;
    }
    // These come last, since a running Hermes may have stored it again.
    for profile in profiles.iter().filter(|_| !request.dry_run) {
        let (name, report) = (&profile.name, &mut report);
        let mut erasure = Erasure { recovery, request, secret, profile: name, lock, task, report };
        erasure.prove_stores(profile)?;
        erasure.prove_history(history, profile)?;
    }
    Ok(report)
}

impl Erasure<'_> {
    /// A path or an error can hold the secret too.
    fn place(&self, kind: Kind, name: &str, detail: &str) -> Place {
        let masked = |text: &str| {
            let masked = self.secret.mask(text.as_bytes());
            masked.map_or_else(
                || text.to_owned(),
                |bytes| String::from_utf8_lossy(&bytes).into_owned(),
            )
        };
        Place { profile: self.profile.to_owned(), kind, name: masked(name), detail: masked(detail) }
    }

    fn found(&mut self, kind: Kind, name: &str, detail: &str) {
        let place = self.place(kind, name, detail);
        self.report.found.push(place);
    }

    /// The first reason for a place is the one that counts.
    fn left(&mut self, kind: Kind, name: &str, why: &str) {
        let place = self.place(kind, name, why);
        if !self
            .report
            .left
            .iter()
            .any(|it| (&it.profile, &it.name) == (&place.profile, &place.name))
        {
            self.report.left.push(place);
        }
    }

    /// Reports a failure as a place that is left. Only a cancellation ends the work.
    fn attempt<T>(&mut self, kind: Kind, name: &str, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.reason == Reason::Cancelled => Err(error),
            Err(error) => {
                self.left(kind, name, &format!("{error}. {}", error.what_to_do()));
                Ok(None)
            }
        }
    }

    fn history_name(&self) -> String {
        format!("hermesd/history/{}", self.profile)
    }

    fn mask_history(&mut self, history: &History, profile: &Profile) -> Result<()> {
        if history.days() == 0 || !profile.home.join("state.db").exists() {
            return Ok(());
        }
        let (secret, task, dry_run, name) =
            (self.secret, self.task, self.request.dry_run, self.history_name());
        let outcome = history.of(&profile.name).and_then(|recorder| {
            let _work = recorder.work(task)?;
            match dry_run {
                true => recorder
                    .record_commits(task.cancel())
                    .and_then(|()| mask::find(&recorder, secret, task)),
                false => mask::run(&recorder, secret, task),
            }
        });
        if let Some(sessions) =
            self.attempt(Kind::History, &name, outcome)?.filter(|it| !it.is_empty())
        {
            self.found(Kind::History, &name, &some_of(sessions.into_iter().collect()));
        }
        Ok(())
    }

    fn prove_history(&mut self, history: &History, profile: &Profile) -> Result<()> {
        if history.days() == 0 || !profile.home.join("state.db").exists() {
            return Ok(());
        }
        let (secret, task, name) = (self.secret, self.task, self.history_name());
        let outcome = history.of(&profile.name).and_then(|recorder| {
            Ok(!mask::find(&recorder, secret, task)?.is_empty()
                || mask::is_in_bytes(&recorder, secret)?)
        });
        if self.attempt(Kind::History, &name, outcome)? == Some(true) {
            self.left(
                Kind::History,
                &name,
                "it is still there. Close the chat that has it, and erase again.",
            );
        }
        Ok(())
    }
}

/// Names the first few sessions.
fn some_of(ids: Vec<String>) -> String {
    const NAMED: usize = 5;
    let more =
        if ids.len() > NAMED { format!(" and {} more", ids.len() - NAMED) } else { String::new() };
    format!("session {}{more}", ids[..ids.len().min(NAMED)].join(", "))
}
