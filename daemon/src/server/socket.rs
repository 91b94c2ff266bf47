//! The Unix socket: binding it safely, and binding it again if someone deletes it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base::notifier::{Interest, Subscription};
use base::{At, Error, Reason, Result, Services, files};
use layout::Root;
use tokio::sync::{Notify, mpsc};
use tokio_stream::wrappers::ReceiverStream;

use super::connection::Connection;

/// After a failed accept, which usually means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Socket {
    listener: UnixListener,
    file: SocketFile,
}

/// The socket's name in the filesystem. One that the daemon made is removed on drop.
struct SocketFile {
    path: PathBuf,
    /// Device and inode, unless the service manager made it.
    made: Option<(u64, u64)>,
    /// Whether its folder must be the daemon's user's alone, as the default one in `/tmp` must.
    private_folder: bool,
}

impl Socket {
    pub fn open(
        inherited: Option<UnixListener>,
        given: Option<PathBuf>,
        root: &Root,
    ) -> Result<Self> {
        if let Some(listener) = inherited {
            let path = listener.local_addr()?.as_pathname().map(Path::to_path_buf);
            let path = path
                .ok_or_else(|| Error::invalid("the socket from the service manager has no path"))?;
            return Ok(Self {
                listener,
                file: SocketFile { path, made: None, private_folder: false },
            });
        }
        let private_folder = given.is_none();
        Self::bind(given.map_or_else(|| Ok(root.default_socket()), path::absolute)?, private_folder)
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// The process's umask keeps the socket private between `bind` and `chmod`.
    fn bind(path: PathBuf, private_folder: bool) -> Result<Self> {
        let elsewhere = "Choose another path with --socket or HERMESD_SOCKET.";
        let refuse = |reason, what: &str| {
            Error::new(reason, format!("{}: {what}", path.display())).remedy(elsewhere)
        };
        let address = SocketAddr::from_pathname(&path)
            .map_err(|_| refuse(Reason::InvalidArgument, "too long for a socket"))?;
        let folder = files::parent(&path);
        files::create_dirs(folder)?;
        if private_folder {
            let metadata = folder.symlink_metadata()?;
            if !metadata.is_dir() || metadata.uid() != rustix::process::geteuid().as_raw() {
                return Err(refuse(Reason::Conflict, "its folder belongs to another user"));
            }
            fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        }
        if let Ok(existing) = path.symlink_metadata() {
            if !existing.file_type().is_socket() {
                return Err(refuse(Reason::AlreadyExists, "it exists and is not a socket"));
            }
            if UnixStream::connect_addr(&address).is_ok() {
                return Err(refuse(Reason::AlreadyExists, "another program is listening there"));
            }
            fs::remove_file(&path).at(&path)?;
        }
        let listener = UnixListener::bind_addr(&address).at(&path)?;
        let file = SocketFile { made: identity(&path), path, private_folder };
        fs::set_permissions(&file.path, Permissions::from_mode(0o600))?;
        Ok(Self { listener, file })
    }

    /// Accepts connections until the daemon stops.
    pub fn accept(
        self,
        services: &Arc<Services>,
    ) -> Result<ReceiverStream<io::Result<Connection>>> {
        let (accepted, connections) = mpsc::channel(64);
        let services = Arc::clone(services);
        services.calls.clone().spawn(async move {
            let mut socket = Some(self);
            while let Some(current) = socket.take() {
                socket = current.accept_while_named(&services, &accepted).await.unwrap_or_else(
                    |error| {
                        tracing::error!(%error, "cannot listen any more");
                        services.shutdown.cancel();
                        None
                    },
                );
            }
        });
        Ok(ReceiverStream::new(connections))
    }

    /// Returns the socket that takes this one's place, or `None` when the daemon stops.
    async fn accept_while_named(
        self,
        services: &Services,
        accepted: &mpsc::Sender<io::Result<Connection>>,
    ) -> Result<Option<Self>> {
        let Self { listener, file } = self;
        listener.set_nonblocking(true)?;
        let listener = tokio::net::UnixListener::from_std(listener)?;
        let lost = Arc::new(Notify::new());
        let _watch = file.watch(services, &lost);
        loop {
            tokio::select! {
                () = services.shutdown.cancelled() => return Ok(None),
                () = lost.notified() => break,
                incoming = listener.accept() => match incoming {
                    Ok((stream, _)) => {
                        if let Some(connection) = Connection::admit(stream, &services.clients) {
                            _ = accepted.send(Ok(connection)).await;
                        }
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
        tracing::warn!(socket = %file.path.display(), "the socket was removed; listening again");
        // Whoever is removing the folder gets to finish first.
        tokio::time::sleep(ACCEPT_PAUSE).await;
        let (path, private_folder) = (file.path.clone(), file.private_folder);
        drop(file);
        tokio::task::spawn_blocking(move || Self::bind(path, private_folder))
            .await
            .map_err(Error::internal)?
            .map(Some)
    }
}

impl SocketFile {
    fn watch(&self, services: &Services, lost: &Arc<Notify>) -> Option<Subscription> {
        let (made, path, lost) = (self.made?, self.path.clone(), Arc::clone(lost));
        let check = move |_: Option<&_>| {
            if identity(&path) != Some(made) {
                lost.notify_one();
            }
        };
        let watch =
            services.notifier.watch(files::parent(&self.path), Interest::Entries, check.clone());
        check(None);
        watch
            .inspect_err(
                |error| tracing::warn!(%error, "a removal of the socket would go unnoticed"),
            )
            .ok()
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.made.is_some() && identity(&self.path) == self.made {
            _ = fs::remove_file(&self.path);
        }
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}
