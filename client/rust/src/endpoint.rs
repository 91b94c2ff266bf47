//! Finding a root's daemon, and starting it where setup has arranged for that.

use std::{
    env, fs, io,
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use hermesd_proto::layout::{self, Root, Setup};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use crate::{Client, Error};

/// How long a daemon started on demand gets to listen.
const START_WAIT: Duration = Duration::from_secs(15);

/// A daemon that is still stopping keeps the root, and one started meanwhile exits.
const START_AGAIN: Duration = Duration::from_secs(2);

/// A log that has grown past this is begun afresh at the next start on demand.
const MAX_LOG_BYTES: u64 = 8 << 20;

const WINDOW_BYTES: u32 = 4 << 20;

/// Where to look for a daemon.
#[derive(Clone, Debug)]
pub struct Endpoint {
    home: PathBuf,
    root: Root,
    socket: Option<PathBuf>,
    may_start: bool,
}

impl Endpoint {
    /// `home` defaults to `$HERMES_HOME`, else `~/.hermes`, and `socket` to `$HERMESD_SOCKET`, else
    /// the one that the root's daemon has recorded.
    pub fn locate(home: Option<&Path>, socket: Option<&Path>) -> Result<Self, Error> {
        let home = layout::home(home).map_err(Error::invalid)?;
        let from_env =
            env::var_os("HERMESD_SOCKET").filter(|path| !path.is_empty()).map(PathBuf::from);
        Ok(Self {
            root: Root::of(&home),
            home,
            socket: socket.map(Path::to_path_buf).or(from_env),
            may_start: true,
        })
    }

    /// Ignores `$HERMESD_SOCKET`, for a process that serves several roots.
    pub fn of_root(root: Root) -> Self {
        Self { home: root.path().to_path_buf(), root, socket: None, may_start: true }
    }

    /// Never starts the daemon. A service manager that holds the socket still does.
    pub fn without_starting(self) -> Self {
        Self { may_start: false, ..self }
    }

    pub fn root(&self) -> &Root {
        &self.root
    }

    /// The profile that `hermes` would pick here without `-p`.
    pub fn default_profile(&self) -> String {
        self.root.selected_profile(&self.home)
    }

    /// The paths to try, in order. They are read afresh, since a new daemon may listen elsewhere.
    pub fn sockets(&self) -> Vec<PathBuf> {
        if let Some(socket) = &self.socket {
            return vec![socket.clone()];
        }
        let recorded = self.root.owner().map(|owner| owner.socket);
        let of_service = self.root.setup().and_then(|setup| setup.socket);
        let mut sockets: Vec<_> = [recorded, of_service, Some(self.root.default_socket())]
            .into_iter()
            .flatten()
            .collect();
        sockets.dedup();
        sockets
    }

    pub async fn connect(&self) -> Result<Client, Error> {
        let endpoint = self.clone();
        let connector = tower::service_fn(move |_| {
            let endpoint = endpoint.clone();
            async move { endpoint.stream().await.map(TokioIo::new) }
        });
        let connected = tonic::transport::Endpoint::from_static("http://localhost")
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(4 * WINDOW_BYTES)
            .connect_with_connector(connector)
            .await;
        Ok(Client { channel: connected.map_err(|error| tonic::Status::from_error(error.into()))? })
    }

    /// A socket connected to the daemon, whose user has been checked.
    pub async fn stream(&self) -> Result<UnixStream, Error> {
        self.refuse_stale_service()?;
        let failure = match self.try_sockets().await {
            Ok(stream) => return Ok(stream),
            Err(failure) => failure,
        };
        let on_demand = self.root.setup().filter(|setup| {
            let is_elsewhere = self
                .socket
                .as_ref()
                .is_some_and(|given| path::absolute(given).ok() != setup.socket);
            setup.service == "on-demand" && self.may_start && !is_elsewhere
        });
        let Some(Setup { hermesd: Some(program), socket, .. }) = on_demand else {
            return Err(self.diagnose(&failure));
        };
        let log = self.root.daemon_dir().join("hermesd.log");
        let not_started = |cause: &dyn std::fmt::Display| {
            let remedy = format!("See {}, or run `hermesctl setup` again.", log.display());
            Error::unreachable(format!("{} did not start: {cause}", program.display()), remedy)
        };
        let (mut next_start, deadline) = (Instant::now(), Instant::now() + START_WAIT);
        loop {
            if Instant::now() >= next_start {
                self.spawn(&program, socket.as_deref(), &log)
                    .map_err(|error| not_started(&error))?;
                next_start = Instant::now() + START_AGAIN;
            }
            match self.try_sockets().await {
                Ok(stream) => return Ok(stream),
                Err(error) if Instant::now() >= deadline => return Err(not_started(&error)),
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    /// systemd would accept the connection, fail to start the program, and leave the call waiting.
    fn refuse_stale_service(&self) -> Result<(), Error> {
        let activates = self.socket.is_none() && self.root.owner().is_none();
        let program = activates
            .then(|| self.root.setup())
            .flatten()
            .filter(|setup| setup.definition.is_some());
        match program.and_then(|setup| setup.hermesd).filter(|program| !program.exists()) {
            Some(program) => Err(Error::unreachable(
                format!(
                    "the service definition is stale: it names {}, which is gone",
                    program.display()
                ),
                "Run `hermesctl setup` again.",
            )),
            None => Ok(()),
        }
    }

    async fn try_sockets(&self) -> io::Result<UnixStream> {
        let mut failure = io::Error::from(io::ErrorKind::NotFound);
        for path in self.sockets() {
            match UnixStream::connect(&path).await.and_then(check_peer) {
                Ok(stream) => return Ok(stream),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// The shell exits at once, so the daemon is no child of the caller and does not end with it.
    /// If two clients start one each, the second daemon finds the root taken and exits.
    fn spawn(&self, program: &Path, socket: Option<&Path>, log: &Path) -> io::Result<()> {
        fs::metadata(program)?;
        let append = fs::metadata(log).is_ok_and(|log| log.len() < MAX_LOG_BYTES);
        let log = fs::File::options()
            .create(true)
            .write(true)
            .append(append)
            .truncate(!append)
            .mode(0o600)
            .open(log)?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#""$0" "$@" &"#]).arg(program).arg("--home").arg(self.root.path());
        // Only if it is not told the default socket does the daemon check who owns its folder.
        if let Some(socket) = socket.filter(|socket| *socket != self.root.default_socket()) {
            shell.arg("--socket").arg(socket);
        }
        shell
            .env_remove("HERMESD_SOCKET")
            .env_remove("NOTIFY_SOCKET")
            .env_remove("WATCHDOG_USEC")
            .current_dir("/");
        shell
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log)
            .process_group(0)
            .status()
            .map(drop)
    }

    fn diagnose(&self, failure: &io::Error) -> Error {
        let root = self.root.path().display();
        let place = self
            .socket
            .as_ref()
            .map_or(format!("for {root}"), |socket| format!("at {}", socket.display()));
        if !matches!(failure.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) {
            let remedy = "Run this as the user who owns the Hermes home, and check --socket and HERMESD_SOCKET.";
            return Error::unreachable(format!("cannot reach hermesd {place}: {failure}"), remedy);
        }
        let remedy = match self.root.setup().as_ref().map(|setup| setup.service.as_str()) {
            Some(_) => "Start it with `hermesctl daemon start`.".to_owned(),
            None => format!(
                "Run `hermesctl setup` to install it as a service, or `hermesd --home {}` to run it by hand.",
                layout::text::shell_word(self.root.path())
            ),
        };
        Error::unreachable(format!("hermesd is not running {place}"), remedy)
    }
}

/// Conversations go only to a daemon of this user, or to a socket that the system's manager holds.
fn check_peer(stream: UnixStream) -> io::Result<UnixStream> {
    let (peer, me) = (stream.peer_cred()?.uid(), rustix::process::geteuid().as_raw());
    if peer == me || peer == 0 || me == 0 {
        return Ok(stream);
    }
    Err(io::Error::new(
        io::ErrorKind::PermissionDenied,
        format!("the socket belongs to uid {peer}"),
    ))
}
