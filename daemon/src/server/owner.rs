//! Who the daemon of a root is. A kernel lock decides; `owner.json` only tells clients.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::MetadataExt,
    thread,
    time::Duration,
};

use hermesd_proto::layout::{Owner, Root};
use rustix::fs::Access;

use crate::{
    Daemon, Error, Reason, Result,
    error::At,
    files,
    findings::{Finding, Severity},
    sys::process,
};

/// The right to serve a root, until dropped.
pub struct Claim {
    root: Root,
    announced: bool,
    /// The lock is on the root folder itself, so there is no lock file to delete or to copy.
    _folder: File,
}

impl Claim {
    pub fn take(root: &Root) -> Result<Self> {
        let path = root.path();
        files::create_dirs(path)?;
        let folder = File::open(path).at(path)?;
        let owner = folder.metadata()?.uid();
        if rustix::process::geteuid().is_root() && owner != 0 {
            let refusal =
                Error::new(Reason::Conflict, format!("{} belongs to uid {owner}", path.display()));
            return Err(refusal
                .remedy("Run hermesd as that user: files made by root would lock Hermes out."));
        }
        rustix::fs::access(path, Access::WRITE_OK).map_err(std::io::Error::from).at(path)?;
        // `hermesctl daemon stop` takes the lock for an instant, to see whether it is free.
        let locked = folder.try_lock().or_else(|_| {
            thread::sleep(Duration::from_millis(20));
            folder.try_lock()
        });
        match locked {
            Ok(()) => Ok(Self { root: root.clone(), announced: false, _folder: folder }),
            Err(TryLockError::WouldBlock) => Err(already_running(root)),
            Err(TryLockError::Error(error)) => Err(error).at(path),
        }
    }

    /// Writes `owner.json`. A full disk does not stop the daemon, since reading still works.
    pub fn announce(&mut self, daemon: &Daemon) -> Result<()> {
        let owner = Owner {
            pid: std::process::id(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            root: self.root.path().to_path_buf(),
            socket: daemon.socket.clone(),
            version: hermesd_proto::VERSION.to_owned(),
            started_at: daemon.started_at,
        };
        let json = serde_json::to_vec_pretty(&owner)?;
        match files::create_dirs(&self.root.daemon_dir())
            .and_then(|()| files::replace(&self.root.owner_file(), &json))
        {
            Err(error) if error.reason == Reason::DiskFull => {
                let finding =
                    Finding::new("owner_not_recorded", Severity::Warning, error.to_string());
                daemon.findings.raise(finding.remedy("Free some space, then restart the daemon."));
            }
            written => written.map(|()| self.announced = true)?,
        }
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.announced {
            _ = fs::remove_file(self.root.owner_file());
        }
    }
}

/// The other daemon may have taken the lock a moment ago and not have said who it is yet.
fn already_running(root: &Root) -> Error {
    let running =
        || root.owner().map(|owner| owner.pid).filter(|&pid| process::start(pid).is_some());
    let pid = (0..20).find_map(|_| {
        running().or_else(|| {
            thread::sleep(Duration::from_millis(50));
            None
        })
    });
    let who = pid
        .or_else(|| Some(root.owner()?.pid))
        .map_or(String::new(), |pid| format!(" (pid {pid})"));
    Error::new(
        Reason::AlreadyExists,
        format!("another hermesd{who} already serves {}", root.path().display()),
    )
    .remedy("Use that one, or stop it with `hermesctl daemon stop`.")
}
