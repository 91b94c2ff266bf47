//! Keeps the newest backup in the configured target up to date. A few seconds after sessions have changed,
//! what is new in their history goes beside it as a file. A restore replays those files.

use std::collections::{HashMap, HashSet};
use std::io::{Read, Write};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use base::findings::{Finding, Severity};
use base::wakeup::{self, Wakeup};
use base::{Error, Reason, Result, Task};
use history::changes::{self, Replay};
use history::{History, Recorder};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::create::Outcome;
use super::dbfile::{self, Counts};
use super::keys::{self, AGE_MAGIC, Recipient};
use super::manifest::Kind;
use super::owner::Owner;
use super::settings::{Address, Settings};
use super::source::{Source, Unpacked};
use super::target::changes::ChangeFiles;
use super::target::{Stored, Target};
use super::{BackupTask, Backups, Part};

const FAILING: &str = "backup_changes_failing";

/// How long changes are gathered for one file. The history has them a second after their commit.
const GATHER: Duration = Duration::from_secs(8);

const RETRY_AFTER: Duration = Duration::from_secs(15);

/// How long a stop waits for the last file.
const STOP_WAIT: Duration = Duration::from_secs(2);

/// In the log's notes: the last backup that was taken, and the one that the last file was sent to.
const TAKEN: &str = "backup taken";
const SENT: &str = "backup sent";

/// A backup, and the position in the log up to which it has everything, with its files.
#[derive(Clone, Serialize, Deserialize)]
struct Base {
    target: String,
    folder: String,
    id: String,
    recipients: Vec<String>,
    position: i64,
}

impl Base {
    fn of(backup: &Stored, position: i64) -> Self {
        let recipients =
            backup.description.as_ref().map(|it| it.recipients.clone()).unwrap_or_default();
        let (target, folder, id) =
            (backup.address.to_string(), backup.folder.clone(), backup.id.clone());
        Self { target, folder, id, recipients, position }
    }

    fn noted(recorder: &Recorder, key: &str) -> Result<Option<Self>> {
        let text = recorder.with_log(|log| log.note(key))?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()))
    }

    fn note(&self, recorder: &Recorder, key: &str) -> Result<()> {
        let text = serde_json::to_string(self)?;
        recorder.with_log(|log| log.set_note(key, &text))
    }
}

#[derive(Default)]
pub struct Sender {
    history: OnceLock<Arc<History>>,
    wakeup: Wakeup,
    /// Held while files are sent or rewritten.
    memory: Mutex<Memory>,
    /// Changes wait, and the target has no backup for them to follow. The schedule then does not put off its first.
    pub(super) needs_a_backup: AtomicBool,
    has_stopped: Wakeup,
}

#[derive(Default)]
pub struct Memory {
    /// By profile, a backup's id and the number of its next file.
    next: HashMap<String, (String, u64)>,
    /// The profiles and targets for which the schedule has been asked for a first backup.
    asked: HashSet<(String, String)>,
}

impl Sender {
    pub fn wake(&self) {
        self.wakeup.wake();
    }

    /// No file is sent until the guard is dropped.
    pub(crate) fn pause(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock()
    }

    fn recorder(&self, profile: &str) -> Option<Arc<Recorder>> {
        let history = self.history.get().filter(|history| history.days() > 0)?;
        history.all().into_iter().find(|recorder| recorder.profile == profile)
    }

    /// For a backup that is about to be taken: a position of the log that its snapshot will have passed.
    pub(super) fn position(&self, profile: &str) -> i64 {
        self.recorder(profile).and_then(|it| it.with_log(|log| log.position()).ok()).unwrap_or(0)
    }

    /// Further files follow this backup, which was taken in the configured target.
    pub(super) fn follow(&self, profile: &str, outcome: &Result<Outcome>, position: i64) {
        if let (Some(recorder), Ok(Outcome::Created { backup, .. })) =
            (self.recorder(profile), outcome)
        {
            if let Err(error) = Base::of(backup, position).note(&recorder, TAKEN) {
                tracing::warn!(profile, %error, "the history cannot note the backup");
            }
            self.wake();
        }
    }
}

impl Backups {
    pub fn start_sending_changes(self: &Arc<Self>, history: &Arc<History>) -> Result<()> {
        let (backups, woken) = (Arc::clone(self), Arc::clone(self));
        _ = self.changes.history.set(Arc::clone(history));
        history.on_revisions(move || {
            if woken.settings().target.is_some() {
                woken.changes.wake();
            }
        });
        self.changes.wake();
        let run = move || {
            let (wakeup, mut due) = (&backups.changes.wakeup, None);
            while wakeup.wait(due) {
                if due.take_if(|due| *due <= Instant::now()).is_some() {
                    due = (!backups.send_all(true)).then(|| Instant::now() + RETRY_AFTER);
                } else if backups.settings().target.is_some() || backups.is_failing_to_send() {
                    due.get_or_insert(Instant::now() + GATHER);
                }
            }
            backups.send_all(false);
            backups.changes.has_stopped.stop();
        };
        wakeup::spawn("backup-changes", run).map(drop)
    }

    /// Call it after the history has recorded its last commits.
    pub fn stop_sending_changes(&self) {
        self.changes.wakeup.stop();
        if self.settings().target.is_some() {
            self.changes.has_stopped.wait(Some(Instant::now() + STOP_WAIT));
        }
    }

    fn is_failing_to_send(&self) -> bool {
        self.services.findings.all().iter().any(|finding| finding.id == FAILING)
    }

    /// Returns false if it should be tried again.
    fn send_all(&self, is_running: bool) -> bool {
        let (settings, findings) = (self.settings(), &self.services.findings);
        let history = self.changes.history.get().filter(|history| history.days() > 0);
        let (Some(history), Some(address)) = (history, &settings.target) else {
            findings.clear_where(|finding| finding.id == FAILING);
            return true;
        };
        let cancel = if is_running { self.services.shutdown.clone() } else { base::Cancel::new() };
        let mut is_done = true;
        for recorder in
            history.all().iter().filter(|it| it.store().is_ok_and(|it| it.info().problem.is_none()))
        {
            let profile = &recorder.profile;
            match self.send(recorder, address, &settings, &Task::quiet(&cancel)) {
                Ok(()) => findings.clear(FAILING, profile),
                Err(error) if matches!(error.reason, Reason::Cancelled | Reason::Unavailable) => {
                    is_done = false
                }
                Err(error) => {
                    is_done = false;
                    let message = format!(
                        "the latest changes of profile {profile} do not reach the backup target: {error}"
                    );
                    let finding = Finding::new(FAILING, Severity::Warning, message)
                        .subject(profile)
                        .profile(profile);
                    findings.raise(
                        finding.remedy(format!("{} The daemon keeps trying.", error.what_to_do())),
                    );
                }
            }
        }
        is_done
    }

    fn send(
        &self,
        recorder: &Recorder,
        address: &Address,
        settings: &Settings,
        task: &Task,
    ) -> Result<()> {
        // A backup's snapshot can be ahead of the log. Its first file has to reach at least as far.
        recorder.catch_up(task)?;
        let memory = &mut *self.changes.pause();
        let Some(mut base) = self.base(recorder, address, settings, memory)? else { return Ok(()) };
        if recorder.with_log(|log| log.position())? <= base.position {
            return Ok(());
        }
        let files = ChangeFiles::of(address, &base.folder, &base.id, settings)?;
        let mut next = match memory.next.remove(&recorder.profile) {
            Some((id, next)) if id == base.id => next,
            _ => files.numbers()?.last().map_or(1, |last| last + 1),
        };
        // A backup that was encrypted on request is followed by nothing plain.
        let recipients = recipients(&base.recipients, settings)?;
        base.position = changes::pack(recorder, base.position, task, |bytes| {
            files.write(next, seal(bytes, &recipients)?)?;
            next += 1;
            Ok(())
        })?;
        if !Target::open(address, &base.folder, settings)?.has(&base.id)? {
            files.remove_all()?;
            if Base::noted(recorder, TAKEN)?.is_some_and(|taken| taken.id == base.id) {
                recorder.with_log(|log| log.set_note(TAKEN, ""))?;
            }
            self.changes.wake();
            return Ok(());
        }
        memory.next.insert(recorder.profile.clone(), (base.id.clone(), next));
        base.note(recorder, SENT)
    }

    /// The backup that the next file follows.
    fn base(
        &self,
        recorder: &Recorder,
        address: &Address,
        settings: &Settings,
        memory: &mut Memory,
    ) -> Result<Option<Base>> {
        let key = (recorder.profile.clone(), address.to_string());
        if let Some(taken) = Base::noted(recorder, TAKEN)?.filter(|taken| taken.target == key.1) {
            memory.asked.remove(&key);
            return Ok(Some(
                Base::noted(recorder, SENT)?.filter(|sent| sent.id == taken.id).unwrap_or(taken),
            ));
        }
        // Until the schedule has taken one, it is the schedule that reports a target that fails.
        if memory.asked.contains(&key) || !recorder.with_log(|log| log.has_seen_a_commit())? {
            return Ok(None);
        }
        let owner = Owner::of(&self.area, &recorder.profile);
        let all = owner.list(address, settings)?;
        if let Some(newest) = all.iter().find(|it| owner.took(it) && !it.is(Kind::PreRestore)) {
            // Nothing tells what it lacks, so its first file has everything.
            let base = Base::of(newest, 0);
            return base.note(recorder, TAKEN).and(base.note(recorder, SENT)).map(|()| Some(base));
        }
        self.checked_at.lock().remove(&recorder.profile);
        self.changes.needs_a_backup.store(true, Relaxed);
        self.alarm.wake();
        memory.asked.insert(key);
        Ok(None)
    }

    /// Brings an unpacked backup up to date with the files beside it, and returns what to tell the user.
    ///
    /// That is for a store that was lost. One who restores this home's own backup over a working store
    /// wants to go back to that backup.
    pub(crate) fn replay_changes(
        &self,
        profile: &str,
        source: &Source,
        unpacked: &Unpacked,
        counts: &mut Counts,
        task: &BackupTask,
    ) -> Result<Vec<String>> {
        let path = unpacked.path(&Part::State);
        if source.as_taken || source.path().is_some() || !path.exists() {
            return Ok(Vec::new());
        }
        let catalog = Catalog::read(&self.area, profile, source.target.as_ref(), &task.settings)?;
        let backup = catalog.choose(&unpacked.name)?;
        let store = self.profiles.get(profile).ok().and_then(|it| Part::State.store(&it).ok()?);
        let is_working =
            store.filter(|store| store.info().problem.is_none()).is_some_and(|store| {
                let has_sessions = |conn: &rusqlite::Connection| {
                    Ok(conn.prepare("SELECT 1 FROM sessions")?.exists([]))
                };
                store.read(task.cancel(), has_sessions).is_ok_and(|has| has == Ok(true))
            });
        if is_working && catalog.owner.took(backup) {
            return Ok(Vec::new());
        }
        let files = ChangeFiles::beside(backup, &task.settings)?;
        let numbers = files.numbers()?;
        if numbers.is_empty() {
            return Ok(Vec::new());
        }
        let (conn, mut replay, mut notes) =
            (dbfile::open(&path, task)?, Replay::default(), Vec::new());
        for (expected, &number) in (1..).zip(&numbers) {
            task.step("Replaying the changes since the backup", expected, numbers.len() as u64)?;
            // A target that fails is an error, since another try may get all of them.
            let sealed = files.read(number)?;
            let replayed = match number == expected {
                true => unseal(sealed, source.identity_file.as_deref(), &task.settings)
                    .and_then(|bytes| replay.file(&conn, &bytes)),
                false => Err(Error::new(Reason::NotFound, "it is missing")),
            };
            match replayed {
                Err(error)
                    if matches!(
                        error.reason,
                        Reason::Cancelled | Reason::DiskFull | Reason::InvalidArgument
                    ) =>
                {
                    return Err(error.context("cannot replay the changes since the backup"));
                }
                Err(error) => {
                    notes.push(format!("Changes from file {expected} on are left out: {error}."));
                    break;
                }
                Ok(()) => {}
            }
        }
        let sessions = replay.finish(&conn)?;
        if let Some(until) =
            replay.until.and_then(|time| jiff::Timestamp::from_second(time as i64).ok())
        {
            let until = until.to_zoned_datetime(jiff::tz::TimeZone::system());
            let until = until.strftime("%Y-%m-%d %H:%M:%S");
            notes.insert(0, format!("That includes the changes after the backup, up to {until} (sessions: {sessions}). --as-taken leaves them out."));
        }
        notes.extend(
            replay
                .failed
                .iter()
                .map(|(id, error)| format!("Some changes to session {id} are left out: {error}.")),
        );
        *counts = Counts::of(&conn)?;
        Ok(notes)
    }
}

/// Those that a backup names, or else the configured ones.
pub(crate) fn recipients(named: &[String], settings: &Settings) -> Result<Vec<Recipient>> {
    if named.is_empty() {
        return Ok(settings.recipients.clone());
    }
    named.iter().map(|text| Recipient::try_from(text.clone()).map_err(Error::invalid)).collect()
}

pub(crate) fn seal(bytes: Vec<u8>, recipients: &[Recipient]) -> Result<Vec<u8>> {
    if recipients.is_empty() {
        return Ok(bytes);
    }
    let mut writer = keys::encryptor(recipients)?.0.wrap_output(Vec::new())?;
    writer.write_all(&bytes)?;
    Ok(writer.finish()?)
}

pub(crate) fn is_sealed(bytes: &[u8]) -> bool {
    bytes.starts_with(AGE_MAGIC)
}

pub(crate) fn unseal(
    bytes: Vec<u8>,
    identity_file: Option<&Path>,
    settings: &Settings,
) -> Result<Vec<u8>> {
    if !is_sealed(&bytes) {
        return Ok(bytes);
    }
    let mut plain = Vec::new();
    let identities = keys::identities(identity_file, settings.identity_file.as_deref())?;
    keys::decrypt(bytes.as_slice(), &identities)?.read_to_end(&mut plain)?;
    Ok(plain)
}
