//! Finds who has a database open or locked, from `/proc` alone: the files are never opened.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use procfs::process::{Process, StatFlags};
use procfs::{LockKind, LockType};

use super::process;
use crate::files;
use crate::sys::{Holder, bytes};

const SUFFIXES: [&str; 3] = ["", "-wal", "-shm"];

struct Target {
    path: PathBuf,
    suffix: &'static str,
    /// Device and inode. Names are not compared: some filesystems call a live file deleted.
    identity: (u64, u64),
}

/// A byte-range lock on one of the targets.
#[derive(PartialEq)]
struct Held {
    pid: Option<u32>,
    inode: u64,
    range: Range<u64>,
    exclusive: bool,
}

impl Held {
    fn has_same_owner(&self, other: &Self) -> bool {
        let overlaps = self.range.start < other.range.end && other.range.start < self.range.end;
        self.exclusive && other.exclusive && self.inode == other.inode && overlaps
    }
}

/// Every process but this one that holds `database` or its side files.
pub fn holders(database: &Path) -> Vec<Holder> {
    let targets: Vec<_> = SUFFIXES
        .into_iter()
        .filter_map(|suffix| {
            let path = files::sidecar(database, suffix);
            let metadata = path.metadata().ok()?;
            Some(Target { path, suffix, identity: (metadata.dev(), metadata.ino()) })
        })
        .collect();
    let me = std::process::id();
    let mut found = BTreeMap::<Option<u32>, Holder>::new();
    let (listed, mut explained) = (locks_on(&targets), Vec::new());

    for pid in numbered_entries(Path::new("/proc")) {
        for fd in numbered_entries(Path::new(&format!("/proc/{pid}/fd"))) {
            let Some(target) = target_of(pid, fd, &targets) else { continue };
            // Asked in this order, a child that starts its program meanwhile is not counted either.
            if pid != me && (is_starting_child(pid, me) || target_of(pid, fd, &targets).is_none()) {
                continue;
            }
            let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}")).unwrap_or_default();
            let holder = found.entry(Some(pid)).or_default();
            holder
                .files
                .extend(target.path.file_name().map(|name| name.to_string_lossy().into_owned()));
            holder.writable |= target.suffix.is_empty() && is_writable(&info);
            // A description lock has no pid in /proc/locks, but shows on the descriptor that has it.
            for lock in description_locks(&info, target) {
                holder.locks.extend(names(&lock, target));
                explained.push(lock);
            }
        }
    }
    for lock in &unexplained(listed, &explained, || locks_on(&targets)) {
        for target in targets.iter().filter(|target| target.identity.1 == lock.inode) {
            found.entry(lock.pid).or_default().locks.extend(names(lock, target));
        }
    }

    found.remove(&Some(me));
    let described = found.into_iter().map(|(pid, mut holder)| {
        for list in [&mut holder.files, &mut holder.locks] {
            list.sort();
            list.dedup();
        }
        Holder { pid, command: pid.and_then(process::command).unwrap_or_default(), ..holder }
    });
    described.filter(|holder| holder.pid.is_some() || !holder.locks.is_empty()).collect()
}

/// The listed locks that no descriptor accounts for. `/proc/locks` repeats lines when locks come and
/// go while it is read, so a lock with no pid counts only if further readings show it too.
fn unexplained(
    listed: Vec<Held>,
    explained: &[Held],
    mut read_again: impl FnMut() -> Vec<Held>,
) -> Vec<Held> {
    const CONFIRMATIONS: usize = 3;
    let rest_of = |mut listed: Vec<Held>| {
        for lock in explained {
            if let Some(index) = listed.iter().position(|listed| listed == lock) {
                listed.swap_remove(index);
            }
            // The kernel joins and splits one owner's adjacent ranges, as when a commit adds the pending
            // byte to the fence. Two owners cannot have the same byte exclusively.
            listed.retain(|listed| !(listed.pid.is_none() && listed.has_same_owner(lock)));
        }
        listed
    };
    let mut rest = rest_of(listed);
    for _ in 0..CONFIRMATIONS {
        if rest.iter().any(|lock| lock.pid.is_none()) {
            let again = rest_of(read_again());
            rest.retain(|lock| lock.pid.is_some() || again.contains(lock));
        }
    }
    rest
}

/// A child has copies of the daemon's descriptors until it starts its program.
fn is_starting_child(pid: u32, me: u32) -> bool {
    let stat = Process::new(pid.cast_signed()).and_then(|process| process.stat());
    stat.is_ok_and(|stat| {
        stat.ppid == me.cast_signed() && stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0
    })
}

fn numbered_entries(folder: &Path) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

fn target_of(pid: u32, fd: u32, targets: &[Target]) -> Option<&Target> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
    // Without DONT_SYNC, someone's descriptor on a dead network mount would hang the scan.
    let stat =
        statx(CWD, format!("/proc/{pid}/fd/{fd}"), AtFlags::STATX_DONT_SYNC, StatxFlags::INO)
            .ok()?;
    let identity = (makedev(stat.stx_dev_major, stat.stx_dev_minor), stat.stx_ino);
    targets.iter().find(|target| target.identity == identity)
}

fn is_writable(fdinfo: &str) -> bool {
    let flags = fdinfo
        .lines()
        .find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_some_and(|flags| flags & libc::O_ACCMODE != libc::O_RDONLY)
}

fn locks_on(targets: &[Target]) -> Vec<Held> {
    let on_target = |lock: &procfs::Lock| {
        let identity = (rustix::fs::makedev(lock.devmaj, lock.devmin), lock.inode);
        lock.lock_type != LockType::FLock
            && targets.iter().any(|target| target.identity == identity)
    };
    procfs::locks().unwrap_or_default().iter().filter(|lock| on_target(lock)).map(held).collect()
}

fn description_locks(fdinfo: &str, target: &Target) -> Vec<Held> {
    use procfs::FromBufRead;
    let lines: String = fdinfo
        .lines()
        .filter_map(|line| line.strip_prefix("lock:"))
        .flat_map(|line| [line, "\n"])
        .collect();
    let locks =
        procfs::Locks::from_buf_read(lines.as_bytes()).map(|locks| locks.0).unwrap_or_default();
    let locks = locks.iter().filter(|lock| lock.lock_type != LockType::FLock);
    locks.map(|lock| Held { inode: target.identity.1, ..held(lock) }).collect()
}

fn held(lock: &procfs::Lock) -> Held {
    Held {
        pid: lock.pid.and_then(|pid| u32::try_from(pid).ok()).filter(|&pid| pid != 0),
        inode: lock.inode,
        range: lock.offset_first..lock.offset_last.map_or(u64::MAX, |last| last.saturating_add(1)),
        exclusive: matches!(lock.kind, LockKind::Write),
    }
}

fn names(lock: &Held, target: &Target) -> impl Iterator<Item = String> + use<> {
    bytes::names(target.suffix == "-shm", &lock.range, lock.exclusive)
        .into_iter()
        .map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_that_grew_between_two_readings_is_no_second_holder() {
        let lock = |range| vec![Held { pid: None, inode: 1, range, exclusive: true }];
        assert_eq!(unexplained(lock(1..2), &lock(0..2), || lock(1..2)).len(), 0);
        assert_eq!(unexplained(lock(2..3), &lock(0..2), || lock(2..3)).len(), 1);
    }

    #[test]
    fn a_repeated_line_is_no_holder_but_a_lock_that_stays_is() {
        let locks = |count| {
            Vec::from_iter((0..count).map(|_| Held {
                pid: None,
                inode: 1,
                range: 128..129,
                exclusive: false,
            }))
        };
        assert_eq!(unexplained(locks(2), &locks(1), || locks(1)).len(), 0);
        assert_eq!(unexplained(locks(2), &locks(1), || locks(2)).len(), 1);
    }
}
