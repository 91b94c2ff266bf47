//! `hermesctl dashboard`: a web server on loopback that is nothing but a client of the daemon.

mod assets;
mod export;
mod guard;
mod markdown;
mod relay;
mod reply;
mod running;
mod server;

use std::{
    env,
    io::{self, ErrorKind, IsTerminal},
    net::{IpAddr, Ipv4Addr},
    path::Path,
    process::Stdio,
};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use hermesd_client::layout::{self, Root};
use tokio::{
    net::TcpListener,
    process::Command,
    signal::unix::{SignalKind, signal},
};

use self::{guard::Guard, relay::Relay, running::Running, server::Site};
use crate::{
    context::Context,
    exit,
    output::{self, say},
};

/// Beside Hermes's own 9119, so that both can run.
const USUAL_PORT: u16 = 9120;

const TOKEN_VARIABLE: &str = "HERMESD_DASHBOARD_TOKEN";

#[derive(clap::Args)]
pub struct Args {
    /// Port to listen on; 0 picks a free one [default: 9120, or a free one if that is taken]
    #[arg(long)]
    port: Option<u16>,
    /// Loopback address to listen on
    #[arg(long, default_value = "127.0.0.1", value_parser = loopback)]
    host: IpAddr,
    /// Do not open a browser
    #[arg(long)]
    no_open: bool,
    /// Print the links of the dashboards that are running
    #[arg(long, conflicts_with = "stop")]
    status: bool,
    /// Stop the dashboards that are running
    #[arg(long)]
    stop: bool,
    /// Start another dashboard even if one is running
    #[arg(long)]
    isolated: bool,
    /// Accepted for Hermes's sake: there is nothing to build
    #[arg(long, hide = true)]
    skip_build: bool,
}

fn loopback(host: &str) -> Result<IpAddr, String> {
    let address = match host.eq_ignore_ascii_case("localhost") {
        true => Some(Ipv4Addr::LOCALHOST.into()),
        false => host.trim_matches(['[', ']']).parse().ok(),
    };
    let refusal = "the dashboard listens on loopback only; to reach it from elsewhere, forward its port with `ssh -L`";
    address.filter(IpAddr::is_loopback).ok_or_else(|| refusal.to_owned())
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let root = context.endpoint.root();
    if args.status || args.stop {
        let dashboards = if args.stop { running::stop(root).await? } else { running::list(root) };
        return report(&dashboards, if args.stop { "Stopped" } else { "Running" }, context);
    }
    let any_will_do = args.port.is_none() && !args.isolated && !context.profile_given;
    if let Some(existing) = running::list(root).first().filter(|_| any_will_do) {
        output::note("A dashboard is running already; `hermesctl dashboard --stop` stops it.");
        return announce(existing, context);
    }

    let profile = layout::profile_name(&context.profile).ok_or_else(|| {
        exit::usage(
            format!("`{}` is not a profile's name", context.profile),
            "Run `hermesctl profiles` to see the names.",
        )
    })?;
    let home = BASE64_STANDARD.encode(home_to_name(root)).try_into()?;
    let token = token()?;
    let listener = listen(args.host, args.port).await?;
    let guard = Guard::new(listener.local_addr()?, token);
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let this = Running { pid: std::process::id(), url: guard.url() };
    let _record = running::record(root, &this).inspect_err(|error| {
        output::warn(&format!("--status and --stop will not find this dashboard: {error}"))
    });
    // This starts a daemon that is set up to start on demand. Later calls do not, or an open page
    // would undo `hermesctl daemon stop`.
    if let Err(error) = context.endpoint.connect().await {
        output::warn(&format!("{error}. {} The page waits for it.", error.remedy));
    }
    announce(&this, context)?;
    if !args.no_open && io::stdout().is_terminal() {
        open_browser(&guard.launch_url().await);
    }

    let relay = Relay::new(context.endpoint.clone().without_starting());
    tokio::select! {
        () = server::serve(listener, Site { guard, relay, profile, home }) => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}

/// Empty if a command finds `root` by itself, both in this terminal and in a new one.
fn home_to_name(root: &Root) -> String {
    let leads_to_root =
        |home: Option<&Path>| layout::home(home).is_ok_and(|it| Root::of(&it) == *root);
    let standard = env::home_dir().map(|user| user.join(".hermes"));
    match leads_to_root(None) && leads_to_root(standard.as_deref()) {
        true => String::new(),
        false => root.path().display().to_string(),
    }
}

/// A new token, unless the environment holds one that should outlast restarts.
fn token() -> Result<String> {
    let Some(given) = env::var_os(TOKEN_VARIABLE).filter(|given| !given.is_empty()) else {
        return Ok(guard::secret());
    };
    let fits_a_url = |token: &String| {
        token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    given
        .into_string()
        .ok()
        .filter(|token| (16..=256).contains(&token.len()))
        .filter(fits_a_url)
        .ok_or_else(|| {
            let message = format!("{TOKEN_VARIABLE} must be 16 to 256 letters, digits, `-` or `_`");
            exit::usage(message, "Make one with `openssl rand -hex 16`, or unset it.")
        })
}

async fn listen(host: IpAddr, port: Option<u16>) -> Result<TcpListener> {
    let wanted = port.unwrap_or(USUAL_PORT);
    let listener = match TcpListener::bind((host, wanted)).await {
        Err(error) if error.kind() == ErrorKind::AddrInUse && port.is_none() => {
            TcpListener::bind((host, 0)).await
        }
        outcome => outcome,
    };
    listener.map_err(|error| {
        let message = format!("cannot listen on port {wanted} of {host}: {error}");
        exit::failed(message, "Choose another with --port; --port 0 picks a free one.")
    })
}

fn announce(dashboard: &Running, context: &Context) -> Result<()> {
    // On one line, since a caller reads it while the server goes on.
    say!(
        "{}",
        if context.json { serde_json::to_string(dashboard)? } else { dashboard.url.clone() }
    );
    Ok(())
}

fn report(dashboards: &[Running], state: &str, context: &Context) -> Result<()> {
    if context.json {
        return output::json(&dashboards);
    }
    if dashboards.is_empty() {
        say!("No dashboard is running.");
    }
    for Running { pid, url } in dashboards {
        say!("{state} (pid {pid}): {}", output::plain(url));
    }
    Ok(())
}

/// Without a desktop `xdg-open` would start a text browser on this terminal. A failure needs no
/// word: the link has been printed.
fn open_browser(url: &str) {
    let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some());
    let opener =
        if env::consts::OS == "macos" { Some("open") } else { has_desktop.then_some("xdg-open") };
    if let Some(opener) = opener {
        // In a group of its own, so that Ctrl-C here does not close the browser.
        let mut command = Command::new(opener);
        _ = command
            .arg(url)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
    }
}
