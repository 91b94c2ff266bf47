//! What a process inherits besides its environment: descriptors, limits, signal settings, a terminal.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, ptr};

use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The user's entry in the system's list of accounts.
pub struct Account {
    pub name: OsString,
    pub home: OsString,
    pub shell: OsString,
}

pub fn account() -> Option<Account> {
    let (mut entry, mut found) = (MaybeUninit::<libc::passwd>::uninit(), ptr::null_mut());
    let mut strings = vec![0; 16 << 10];
    // SAFETY: each pointer is to live memory, and the length is that of `strings`.
    unsafe {
        let uid = libc::geteuid();
        libc::getpwuid_r(uid, entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &mut found);
    }
    // SAFETY: `found` is null, or points to `entry`, which has then been filled in.
    let entry = unsafe { found.as_ref() }?;
    let text = |field: *mut libc::c_char| {
        // SAFETY: a field that is not null points to a terminated string in `strings`.
        let field = (!field.is_null()).then(|| unsafe { CStr::from_ptr(field) })?;
        Some(OsStr::from_bytes(field.to_bytes()).to_owned())
    };
    Some(Account {
        name: text(entry.pw_name)?,
        home: text(entry.pw_dir)?,
        shell: text(entry.pw_shell)?,
    })
}

/// Marks every open descriptor but the standard three to be closed when a program is started.
pub fn withhold_descriptors() {
    let names = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let numbers = names.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    for descriptor in numbers.filter(|descriptor| *descriptor > 2) {
        // SAFETY: this only sets a flag, and fails for a descriptor that is not open.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// Gives this process a service's limits and priority, as far as its user may raise them.
pub fn reset_limits() {
    for (resource, current) in [
        (Resource::Cpu, None),
        (Resource::Fsize, None),
        (Resource::Data, None),
        (Resource::As, None),
        (Resource::Nproc, None),
        (Resource::Stack, Some(8 << 20)),
        (Resource::Core, Some(0)),
    ] {
        if setrlimit(resource, Rlimit { current, maximum: None }).is_err() {
            let maximum = getrlimit(resource).maximum;
            let current = current.into_iter().chain(maximum).min();
            _ = setrlimit(resource, Rlimit { current, maximum });
        }
    }
    _ = rustix::process::setpriority_process(None, 0);
}

/// Leaves no signal ignored or blocked. Call this before any handler is set or thread started.
pub fn reset_signals() {
    let mut none = MaybeUninit::uninit();
    // SAFETY: no handler of this program is replaced, and the set is filled in before it is read.
    unsafe {
        for signal in (1..32).filter(|signal| *signal != libc::SIGPIPE) {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::sigemptyset(none.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
    }
}

/// Has `command` start in a session of its own, so with no terminal and out of reach of a signal
/// to the daemon's group, and with this umask.
pub fn detach(command: &mut Command, umask: Mode) {
    // SAFETY: both are plain system calls, which may be made between fork and exec.
    unsafe {
        command.pre_exec(move || {
            rustix::process::umask(umask);
            Ok(rustix::process::setsid().map(drop)?)
        });
    }
}
