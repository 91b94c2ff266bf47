//! The one door to the kernel and the service manager. Callers carry no `cfg`.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
use linux as platform;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(target_os = "macos")]
use macos as platform;

mod alarm;
pub mod inherited;
pub mod init;
mod ofd;

use std::fmt;

pub use layout::invocation::Invocation;
pub use platform::{
    FileEvents, WatchId, birth_time, filesystem, holders, machine_id, process, release_memory,
    release_program_pages, service,
};
use serde::Serialize;

pub use self::alarm::Alarm;
pub use self::ofd::{Lock, set_lock};

/// What to be told about a watched path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Of a folder: an entry was created, removed, renamed, or closed after being open for writing,
    /// or a file was given another owner, mode or time.
    Entries,
    /// Of a file: someone opened it.
    Opens,
}

/// A process, other than this one, that has a database's files open or locked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Holder {
    /// `None` for a lock that names no process this one can see.
    pub pid: Option<u32>,
    pub command: String,
    /// Whether it has the main file open for writing.
    pub writable: bool,
    /// The names of the files that it has open.
    pub files: Vec<String>,
    /// Such as `write`, `checkpoint`, `read 2` or `shared`.
    pub locks: Vec<String>,
}

impl fmt::Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            Some(pid) => write!(formatter, "pid {pid} ({})", self.command),
            None => formatter.write_str("a process that cannot be identified"),
        }
    }
}

/// The inode that names this process's pid namespace, where the system has such namespaces.
pub fn pid_namespace() -> Option<u64> {
    std::fs::metadata("/proc/self/ns/pid")
        .ok()
        .map(|link| std::os::unix::fs::MetadataExt::ino(&link))
}

/// A command line up to its first option or free text, which is enough to tell who it is.
fn summarize_command(words: &[String]) -> String {
    let names_something = |word: &&String| {
        *word == "-m"
            || (!word.starts_with('-') && !word.contains(|c: char| c.is_whitespace() || c == '='))
    };
    let kept: Vec<_> = words
        .iter()
        .take(1)
        .chain(words.iter().skip(1).take(4).take_while(names_something))
        .collect();
    let rest = if kept.len() < words.len() { " …" } else { "" };
    kept.into_iter().map(String::as_str).collect::<Vec<_>>().join(" ") + rest
}

/// The filesystem under a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filesystem {
    pub name: String,
    pub class: FilesystemClass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilesystemClass {
    Native,
    /// Shared with a virtual machine's host: Docker Desktop, OrbStack, WSL.
    CrossVm,
    Network,
    Fuse,
}

impl Filesystem {
    pub fn named(name: &str) -> Self {
        use FilesystemClass::{CrossVm, Fuse, Native, Network};
        let class = match name.strip_prefix("fuse.").unwrap_or(name) {
            "virtiofs" | "9p" | "drvfs" | "vboxsf" | "prl_fs" | "vmhgfs" | "vmhgfs-fuse"
            | "grpcfuse" | "osxfs" | "fakeowner" => CrossVm,
            "nfs" | "nfs4" | "cifs" | "smb3" | "smbfs" | "afpfs" | "webdav" | "afs" | "ceph"
            | "glusterfs" | "lustre" | "sshfs" => Network,
            _ if name.contains("fuse") => Fuse,
            _ => Native,
        };
        Self { name: name.to_owned(), class }
    }

    /// Whether shared memory and locks there are coherent enough for SQLite's WAL.
    pub fn suits_wal(&self) -> bool {
        self.class == FilesystemClass::Native
    }
}

/// SQLite's lock bytes in the main file and in `-shm`.
pub mod bytes {
    use std::ops::Range;

    pub const PENDING: Range<u64> = 0x4000_0000..0x4000_0001;
    pub const RESERVED: Range<u64> = 0x4000_0001..0x4000_0002;
    pub const SHARED: Range<u64> = 0x4000_0002..0x4000_0200;
    pub const WAL_WRITE: Range<u64> = 120..121;
    pub const WAL_CHECKPOINT: Range<u64> = 121..122;
    pub const WAL_WRITE_AND_CHECKPOINT: Range<u64> = 120..122;
    /// Read-locked by everyone who uses `-shm`; whoever finds it free resets that file.
    pub const WAL_IN_USE: Range<u64> = 128..129;

    /// SQLite's names for the locks that a byte range of one of those files covers.
    pub fn names(in_shm: bool, range: &Range<u64>, exclusive: bool) -> Vec<&'static str> {
        const SLOTS: [&str; 8] =
            ["write", "checkpoint", "recover", "read 0", "read 1", "read 2", "read 3", "read 4"];
        let named: Vec<_> = if in_shm {
            (120..).zip(SLOTS).collect()
        } else {
            let whole = if exclusive { "exclusive" } else { "shared" };
            vec![(PENDING.start, "pending"), (RESERVED.start, "reserved"), (SHARED.start, whole)]
        };
        named.into_iter().filter(|(byte, _)| range.contains(byte)).map(|(_, name)| name).collect()
    }
}

/// Whether the daemon is in a pid namespace other than the one that the kernel starts with.
pub fn hides_processes() -> bool {
    const FIRST_NAMESPACE: u64 = 0xEFFF_FFFC;
    pid_namespace().is_some_and(|namespace| namespace != FIRST_NAMESPACE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_native_filesystems_suit_wal() {
        for name in ["ext4", "btrfs", "xfs", "zfs", "tmpfs", "overlay", "apfs"] {
            assert!(Filesystem::named(name).suits_wal(), "{name}");
        }
        for name in [
            "virtiofs",
            "9p",
            "fuse.grpcfuse",
            "nfs4",
            "cifs",
            "fuse",
            "fuseblk",
            "fuse.sshfs",
            "macfuse",
        ] {
            assert!(!Filesystem::named(name).suits_wal(), "{name}");
        }
    }

    #[test]
    fn a_command_is_shown_without_its_prompt() {
        let words = ["python", "bin/hermes", "chat", "-q", "my secret"].map(String::from);
        assert_eq!(summarize_command(&words), "python bin/hermes chat …");
    }

    #[test]
    fn lock_bytes_have_sqlites_names() {
        assert_eq!(
            bytes::names(true, &bytes::WAL_WRITE_AND_CHECKPOINT, true),
            ["write", "checkpoint"]
        );
        assert_eq!(bytes::names(false, &(0..u64::MAX), true), ["pending", "reserved", "exclusive"]);
        assert!(bytes::names(true, &bytes::WAL_IN_USE, false).is_empty());
    }
}
