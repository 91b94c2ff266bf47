//! Takes the copies of the daemon's folder out of named profiles, whose exports would hold them.
//!
//! A clone has one if it is old, or if a Hermes without the bridge made it. Such a copy is moved to
//! `<root>/hermesd/strays/`, and only the user deletes it.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base::findings::{Finding, Severity};
use base::notifier::{Interest, Subscription};
use base::wakeup::{self, Wakeup};
use base::{At, Result, Services, clock, files};
use layout::{DAEMON_DIR, is_daemon_link};
use store::profiles;

const STRAY: &str = "stray_copy";
const KEPT: &str = "strays";

/// One of these tells a copy from a folder of the user's that has the same name.
const MARKS: [&str; 5] = ["backups", "config.toml", "owner.json", "seen", "setup.json"];

/// Hermes may still be writing a copy that changed more recently, and would fail if it vanished.
const AT_REST: Duration = Duration::from_secs(3);

pub fn start(services: &Arc<Services>) -> Result<()> {
    let (services, wakeup) = (Arc::clone(services), Arc::new(Wakeup::default()));
    wakeup::spawn("strays", move || {
        let mut watches = Vec::new();
        while !services.shutdown.is_cancelled() {
            // Watches come first, so that nothing can appear unseen between them and the sweep.
            drop(std::mem::replace(&mut watches, watch(&services, &wakeup)));
            let unfinished = sweep(&services, &mut watches, &wakeup);
            wakeup.wait(unfinished.then(|| Instant::now() + AT_REST));
        }
    })?;
    Ok(())
}

fn watch(services: &Services, wakeup: &Arc<Wakeup>) -> Vec<Subscription> {
    let root = &services.root;
    let mut watches = Vec::new();
    watches.extend(subscribe(services, wakeup, root.path(), Some("profiles")));
    watches.extend(subscribe(services, wakeup, &root.profiles_dir(), None));
    for name in profiles::folder_names(root) {
        watches.extend(subscribe(services, wakeup, &root.home_of(&name), Some(DAEMON_DIR)));
    }
    watches
}

/// Wakes for the entry named `only`, or for any.
fn subscribe(
    services: &Services,
    wakeup: &Arc<Wakeup>,
    folder: &Path,
    only: Option<&'static str>,
) -> Option<Subscription> {
    let wakeup = Arc::clone(wakeup);
    let on_entry = move |name: Option<&OsStr>| {
        if name.zip(only).is_none_or(|(name, only)| name == only) {
            wakeup.wake();
        }
    };
    services.notifier.watch(folder, Interest::Entries, on_entry).ok()
}

/// Returns whether a copy has to be looked at again.
fn sweep(services: &Services, watches: &mut Vec<Subscription>, wakeup: &Arc<Wakeup>) -> bool {
    let kept = services.root.daemon_dir().join(KEPT);
    let (mut unfinished, mut copies) = (false, Vec::new());
    for profile in profiles::folder_names(&services.root) {
        let home = services.root.home_of(&profile);
        let copy = home.join(DAEMON_DIR);
        if is_changing(&copy) {
            unfinished = true;
        } else if is_daemon_link(&copy) {
            // It leads nowhere, and `hermes profile import` refuses an export that holds a link.
            if !copy.exists() {
                _ = fs::remove_file(&copy);
            }
        } else if MARKS.iter().any(|mark| copy.join(mark).exists())
            && !is_served_as_a_root(&home)
            && let Err(error) = move_out(&copy, &kept, &profile)
        {
            let what =
                format!("an export of {profile} can hold it, as it cannot be moved: {error}");
            copies.push((copy, what));
        }
    }
    watches.extend(subscribe(services, wakeup, &kept, None));
    for copy in entries(&kept) {
        copies
            .push((copy, "it was moved there from the profile, to keep it out of exports".into()));
    }
    report(services, &copies);
    unfinished
}

fn report(services: &Services, copies: &[(PathBuf, String)]) {
    services.findings.clear_where(|finding| {
        finding.id == STRAY && !copies.iter().any(|(copy, _)| copy == Path::new(&finding.subject))
    });
    for (copy, what) in copies {
        let path = copy.to_string_lossy();
        let message = format!(
            "{path} is a copy of hermesd's folder, with the backups and settings of all profiles, \
             that came with a cloned or imported profile; {what}"
        );
        let remedy = format!(
            "Exports that were made of that profile hold it too. Unless you need an old backup \
             from it, run `rm -r {}`.",
            layout::text::shell_word(copy)
        );
        let finding = Finding::new(STRAY, Severity::Warning, message);
        services.findings.raise(finding.subject(path).remedy(remedy));
    }
}

fn move_out(copy: &Path, kept: &Path, profile: &str) -> Result<()> {
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
    let destination = kept.join(format!("{profile}-{time}"));
    files::create_dir(kept)?;
    fs::rename(copy, &destination).at(copy)?;
    files::sync_parent(&destination)
}

/// A container can have one profile's folder for its root, and a daemon of its own there.
fn is_served_as_a_root(home: &Path) -> bool {
    File::open(home).is_ok_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock)))
}

/// Whether anything at or below `path` changed a moment ago.
fn is_changing(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| {
        let changed = metadata.ctime() as f64 + metadata.ctime_nsec() as f64 / 1e9;
        (clock::now() - changed).abs() < AT_REST.as_secs_f64()
            || metadata.is_dir() && entries(path).any(|entry| is_changing(&entry))
    })
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
