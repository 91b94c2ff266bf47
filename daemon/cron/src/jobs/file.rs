//! Keeps the jobs in memory and `jobs.json` in step.
//!
//! A JSON file cannot be fenced, so every write first takes in what others wrote. A file that is
//! broken is never written: its jobs run from memory, and what they did is merged in once it is mended.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base::files::FileVersion;
use base::watch::{Change, Feed, Op, Topic};
use base::{At, Error, Reason, Result, files};
use jiff::tz::TimeZone;
use parking_lot::{Mutex, RwLock};

use super::{Document, merge};
use crate::time;

pub const MAKE_READABLE: &str =
    "Make it a regular file of at most 128 MB that this user can read and write.";

const MAX_FILE_BYTES: u64 = 128 << 20;
const EDIT_PATIENCE: Duration = Duration::from_secs(10);
/// Short, so that a process that hangs with the lock delays no job. Hermes too goes on without it.
const CLOCK_PATIENCE: Duration = Duration::from_millis(300);

/// What a change is, which decides what happens when the file is locked or cannot be written.
#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    /// A user's edit: on disk before it returns, or refused.
    Edit,
    /// The same, from a process that holds the lock.
    EditUnderLock,
    /// A record of runs, which the ledger also has: kept in memory until it can be written.
    Bookkeeping,
}

/// The jobs at one moment.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub document: Arc<Document>,
    /// Where the file is broken.
    pub broken: Option<String>,
    /// It is `broken` because not even its bytes could be read.
    pub unreadable: bool,
    /// Why the latest bookkeeping could not be written.
    pub unsaved: Option<String>,
}

/// What the file held when it was last read or written.
#[derive(Default)]
struct Disk {
    version: Option<FileVersion>,
    document: Arc<Document>,
    unreadable: bool,
    read_before: bool,
}

/// Brings the daemon's own fields of the jobs up to date, after every read and before every write.
pub type Annotate = Box<dyn Fn(&mut Document) + Send + Sync>;

pub struct JobsFile {
    profile: String,
    folder: PathBuf,
    path: PathBuf,
    feed: Arc<Feed>,
    annotate: Annotate,
    /// Taken after Hermes's lock, never before: a bridged process holds that one while it calls us.
    disk: Mutex<Disk>,
    snapshot: RwLock<Snapshot>,
}

impl JobsFile {
    pub fn new(profile: &str, folder: PathBuf, feed: Arc<Feed>, annotate: Annotate) -> Self {
        let path = folder.join("jobs.json");
        Self {
            profile: profile.to_owned(),
            folder,
            path,
            feed,
            annotate,
            disk: Mutex::default(),
            snapshot: RwLock::default(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The jobs as last seen. Does no I/O.
    pub fn snapshot(&self) -> Snapshot {
        self.snapshot.read().clone()
    }

    /// The jobs, with any outside edit taken in.
    pub fn current(&self) -> Snapshot {
        self.import(&mut self.disk.lock());
        self.snapshot()
    }

    /// Whether memory holds something that the file lacks and could take.
    pub fn is_behind(&self) -> bool {
        let (disk, snapshot) = (self.disk.lock(), self.snapshot.read());
        snapshot.broken.is_none() && !same(&disk.document, &snapshot.document)
    }

    /// Changes the jobs. For an edit, `change` runs again if the file is replaced meanwhile.
    pub fn write<T>(
        &self,
        kind: Write,
        zone: &TimeZone,
        mut change: impl FnMut(&mut Document) -> Result<T>,
    ) -> Result<T> {
        let _lock = match kind {
            Write::Edit => Some(self.lock()?),
            Write::Bookkeeping => {
                files::lock(&self.folder.join(".jobs.lock"), CLOCK_PATIENCE).unwrap_or(None)
            }
            Write::EditUnderLock => None,
        };
        let is_edit = kind != Write::Bookkeeping;
        let mut disk = self.disk.lock();
        for _ in 0..3 {
            self.import(&mut disk);
            let mut snapshot = self.snapshot();
            if let Some(place) = snapshot.broken.as_ref().filter(|_| is_edit) {
                return Err(Error::new(
                    Reason::Conflict,
                    format!("{} is broken: {place}", self.path.display()),
                )
                .named("JOBS_FILE_BROKEN")
                .remedy(if snapshot.unreadable {
                    MAKE_READABLE
                } else {
                    "Fix the file. Nothing was changed."
                }));
            }
            let mut document = Document::clone(&snapshot.document);
            let answer = change(&mut document)?;
            (self.annotate)(&mut document);
            snapshot.document = Arc::new(document);
            if snapshot.broken.is_none() && !same(&disk.document, &snapshot.document) {
                let text = snapshot.document.render(&time::iso(time::now(), zone));
                match self.save(&mut disk, text.as_bytes(), &snapshot.document) {
                    Ok(false) if is_edit => continue,
                    Err(error) if is_edit => return Err(error),
                    saved => snapshot.unsaved = saved.err().map(|error| error.message),
                }
            }
            self.publish(snapshot, true);
            return Ok(answer);
        }
        Err(Error::new(
            Reason::Busy,
            format!("another program keeps rewriting {}", self.path.display()),
        ))
    }

    /// Puts `bytes` in place of the whole file, even of a broken one. No edit can fall between `before`
    /// and the replacement.
    pub fn replace(&self, bytes: &[u8], before: impl FnOnce() -> Result<()>) -> Result<()> {
        let _lock = self.lock()?;
        before()?;
        let mut disk = self.disk.lock();
        files::replace(&self.target(), bytes)?;
        // Nothing that was waiting in memory belongs in the new file.
        *disk = Disk {
            document: self.snapshot().document,
            unreadable: true,
            read_before: true,
            version: None,
        };
        self.import(&mut disk);
        Ok(())
    }

    fn lock(&self) -> Result<File> {
        files::create_dir(&self.folder)?;
        let path = self.folder.join(".jobs.lock");
        files::lock(&path, EDIT_PATIENCE)?.ok_or_else(|| {
            Error::new(
                Reason::Busy,
                format!("another process has held {} for 10 s", path.display()),
            )
            .remedy("Try again, or end the Hermes process that hangs. Jobs keep firing.")
        })
    }

    /// Like Hermes, writes through a symbolic link rather than over it.
    fn target(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }

    /// Returns false, having written nothing, if the file is no longer the one that was read.
    fn save(&self, disk: &mut Disk, bytes: &[u8], document: &Arc<Document>) -> Result<bool> {
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::new(Reason::TooLarge, "jobs.json would grow past 128 MB")
                .remedy("Remove some jobs."));
        }
        let target = self.target();
        let mut staged = files::stage(&target)?;
        staged.write_all(bytes).and_then(|()| staged.as_file().sync_all()).at(&target)?;
        if FileVersion::of(&self.path) != disk.version {
            return Ok(false);
        }
        let version = staged.as_file().metadata().at(&target)?.into();
        files::commit(staged, &target)?;
        (disk.version, disk.document) = (Some(version), Arc::clone(document));
        Ok(true)
    }

    fn import(&self, disk: &mut Disk) {
        let version = FileVersion::of(&self.path);
        if disk.read_before && version == disk.version && !disk.unreadable {
            return;
        }
        let bytes = read(&self.path);
        let parsed = match &bytes {
            Ok(Some(bytes)) => Document::parse(bytes),
            Ok(None) => Ok(Document::default()),
            Err(error) => Err(error.to_string()),
        };
        let broken = parsed.as_ref().err().cloned();
        let on_disk = Arc::new(parsed.unwrap_or_else(|_| {
            let mut whole = bytes
                .iter()
                .flatten()
                .next()
                .map(|bytes| Document::salvage(bytes))
                .unwrap_or_default();
            whole.keep_missing(&disk.document);
            whole
        }));
        let Snapshot { document: memory, unsaved, .. } = self.snapshot();
        let mut document = Document::clone(&on_disk);
        merge::rebase(&mut document, &disk.document, &memory);
        merge::forget_stale_times(&mut document, &memory);
        (self.annotate)(&mut document);
        let unsaved = unsaved.filter(|_| !same(&on_disk, &document));
        self.publish(
            Snapshot { document: Arc::new(document), broken, unreadable: bytes.is_err(), unsaved },
            disk.read_before,
        );
        *disk = Disk { version, document: on_disk, unreadable: bytes.is_err(), read_before: true };
    }

    fn publish(&self, snapshot: Snapshot, announce: bool) {
        let after = Arc::clone(&snapshot.document);
        let before = std::mem::replace(&mut *self.snapshot.write(), snapshot).document;
        if !announce {
            return;
        }
        let mut gone: HashMap<_, _> = before.by_id().collect();
        let mut changes = Vec::new();
        for (id, job) in after.by_id() {
            match gone.remove(id) {
                Some(old) if Arc::ptr_eq(old, job) || old.value() == job.value() => {}
                Some(_) => changes.push(Change::new(Topic::Job, Op::Updated, id)),
                None => changes.push(Change::new(Topic::Job, Op::Created, id)),
            }
        }
        changes.extend(gone.into_keys().map(|id| Change::new(Topic::Job, Op::Deleted, id)));
        self.feed.publish_all(&self.profile, changes);
    }
}

/// The bytes of the file, if there is one.
pub(super) fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Ok(file) if !file.is_file() => Err(io::Error::other("it is not a regular file")),
        Ok(file) if file.len() > MAX_FILE_BYTES => {
            Err(io::Error::other("it is larger than 128 MB"))
        }
        _ => fs::read(path).map(Some),
    }
}

fn same(a: &Document, b: &Document) -> bool {
    a.others == b.others
        && a.jobs.len() == b.jobs.len()
        && a.jobs.iter().zip(&b.jobs).all(|(a, b)| Arc::ptr_eq(a, b) || a.value() == b.value())
}
