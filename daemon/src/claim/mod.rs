//! Who the daemon of a root is. A kernel lock decides; `owner.json` only tells clients, except
//! on a mount where locks mean nothing (see `heartbeat`).

mod heartbeat;

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use base::findings::{Finding, Severity};
use base::sys::{self, FilesystemClass, process};
use base::{At, Error, Reason, Result, Services, files};
use layout::{Owner, Root};
use rustix::fs::Access;

use self::heartbeat::Heartbeat;

/// The right to serve a root, until dropped.
pub struct Claim {
    root: Root,
    announced: Option<Owner>,
    /// Whether another machine could be using the same files.
    is_shared_mount: bool,
    heartbeat: Option<Heartbeat>,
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
        let is_shared_mount = sys::filesystem(path).class != FilesystemClass::Native;
        match locked {
            Err(TryLockError::WouldBlock) => return Err(already_running(root)),
            // Some of these mounts have no locks at all.
            _ if is_shared_mount => heartbeat::refuse_if_served(root, &host())?,
            Err(TryLockError::Error(error)) => return Err(error).at(path),
            Ok(()) => {}
        }
        Ok(Self {
            root: root.clone(),
            announced: None,
            is_shared_mount,
            heartbeat: None,
            _folder: folder,
        })
    }

    /// Writes `owner.json`. A full disk does not stop the daemon, since reading still works.
    pub fn announce(&mut self, services: &Services, socket: &Path) -> Result<()> {
        let owner = Owner {
            pid: std::process::id(),
            host: host(),
            root: self.root.path().to_path_buf(),
            socket: socket.to_owned(),
            version: hermesd_proto::VERSION.to_owned(),
            started_at: services.started_at,
        };
        let json = serde_json::to_vec_pretty(&owner)?;
        match files::create_dirs(&self.root.daemon_dir())
            .and_then(|()| files::replace(&self.root.owner_file(), &json))
        {
            Err(error) if error.reason == Reason::DiskFull => {
                let finding =
                    Finding::new("owner_not_recorded", Severity::Warning, error.to_string());
                services
                    .findings
                    .raise(finding.remedy("Free some space, then restart the daemon."));
            }
            written => written?,
        }
        if self.is_shared_mount {
            self.heartbeat = Some(Heartbeat::start(owner.clone(), services)?);
        }
        self.announced = Some(owner);
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.heartbeat = None;
        let is_ours =
            |owner: &Owner| !(self.is_shared_mount && heartbeat::is_taken_from(owner, &self.root));
        if self.announced.as_ref().is_some_and(is_ours) {
            _ = fs::remove_file(self.root.owner_file());
        }
    }
}

fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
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
