//! The life of the process: claim the root, listen, serve, drain, stop.

mod connection;
pub mod environment;
mod signals;
mod socket;
mod supervision;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base::sys::service;
use base::{Error, Result, Services};
use layout::Root;
use rustix::process::{Resource, Rlimit};
use tokio::time::{sleep, timeout};

use self::signals::Signals;
use self::socket::Socket;
use crate::app::App;
use crate::claim::Claim;
use crate::settings::Settings;
use crate::{logging, own_folder, rpc};

/// How long a stop waits for calls under way.
const DRAIN: Duration = Duration::from_secs(10);

/// How long it then gives their replies to leave. Idle clients never answer the goodbye.
const FLUSH: Duration = Duration::from_millis(100);

/// Every waiting write holds a thread, and reads must still find one.
const BLOCKING_THREADS: usize = 8192;

/// Large enough that a message of a few megabytes needs no round trips.
const WINDOW_BYTES: u32 = 4 << 20;

pub fn run(root: Root, socket: Option<PathBuf>, force: bool) -> Result<()> {
    environment::settle(&root, socket.as_deref(), force)?;
    let inherited = service::inherited_listener()?;
    let signals = Signals::register()?;
    raise_open_file_limit();
    let mut claim = Claim::take(&root)?;
    // Before the settings are read: in a copy of the home, this may be what brings them back.
    let hidden = own_folder::hide(&root);
    let settings = Settings::load(&root.settings_file())?;
    logging::init(settings.log.level.0);

    let socket = Socket::open(inherited, socket, &root)?;
    // One worker: it only frames messages, and a second adds a wake-up to each round trip.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .max_blocking_threads(BLOCKING_THREADS)
        .enable_all()
        .build()?;
    let services = Services::start(root, runtime.handle().clone())?;
    let app = App::new(services, socket.path().to_path_buf(), force, &settings)?;
    claim.announce(&app.services, socket.path())?;

    let outcome = {
        let _context = runtime.enter();
        (signals.forward(&app))
            .and_then(|()| own_folder::start(&app.services, hidden))
            .and_then(|()| app.start())
    };
    let outcome = outcome.and_then(|()| runtime.block_on(serve(&app, socket)));
    app.services.shutdown.cancel();
    app.stop();
    runtime.shutdown_background();
    tracing::info!("stopped");
    outcome
}

async fn serve(app: &Arc<App>, socket: Socket) -> Result<()> {
    let server = tonic::transport::Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES)
        .max_frame_size(1 << 20)
        .add_routes(rpc::routes(app).await?)
        .serve_with_incoming_shutdown(
            socket.accept(&app.services)?,
            app.services.shutdown.cancelled(),
        );
    supervision::start(&app.profiles);
    service::ready();
    tracing::info!(root = %app.services.root.path().display(), socket = %app.socket.display(), "ready");

    let drained = async {
        app.services.shutdown.cancelled().await;
        service::stopping();
        app.services.calls.close();
        if timeout(DRAIN, app.services.calls.wait()).await.is_err() {
            tracing::warn!(calls = app.services.calls.len(), "stopping with calls unfinished");
        }
    };
    tokio::pin!(server, drained);
    tokio::select! {
        biased;
        () = &mut drained => {
            tokio::select! { _ = server => {}, () = sleep(FLUSH) => {} }
            Ok(())
        }
        ended = &mut server => {
            app.services.shutdown.cancel();
            drained.await;
            ended.map_err(Error::internal)
        }
    }
}

/// Each SQL stream holds a socket and two files, and the usual soft limit is 1,024.
fn raise_open_file_limit() {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    for wanted in [65_536, 10_240] {
        let current = Some(limit.maximum.unwrap_or(wanted).min(wanted));
        if current <= limit.current
            || rustix::process::setrlimit(Resource::Nofile, Rlimit { current, ..limit }).is_ok()
        {
            return;
        }
    }
}
