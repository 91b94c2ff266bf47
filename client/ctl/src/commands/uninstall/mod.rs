//! `hermesctl uninstall`: hands a root back to stock Hermes.

mod rebuilds;

use std::{
    fs::{self, File, TryLockError},
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context as _, Result};
use hermesd_client::Endpoint;
use hermesd_proto::{
    environments::{self, Environment},
    layout::{DAEMON_DIR, DAEMON_DIR_PLACE, Root, is_daemon_link},
};
use tokio::process::Command;

use super::{
    daemon,
    setup::{
        account::Account,
        bridging,
        find::{self, Search},
        processes, program, record,
        report::Report,
        service::{Kind, Service},
    },
};
use crate::{context::Context, exit, output};

/// For a daemon that is just starting or leaving, and so has no socket.
const LEAVE_WAIT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// Undo `setup --system` (run with sudo)
    #[arg(long)]
    system: bool,
    /// With --system: whose home [default: the owner of --home, else whoever ran sudo]
    #[arg(long, value_name = "NAME", requires = "system")]
    user: Option<String>,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead even though Hermes is running
    #[arg(short, long)]
    yes: bool,
    /// Go ahead even though a search index is half rebuilt; Hermes's search may then miss messages
    #[arg(long)]
    no_wait: bool,
    /// The user's first part of --system, while the units can still start the daemon.
    #[arg(long, hide = true, conflicts_with = "system")]
    only_wait: bool,
    /// Root has dealt with the system's units; this is the user's half.
    #[arg(long, hide = true, conflicts_with = "system")]
    units_removed: bool,
    #[arg(from_global)]
    home: Option<PathBuf>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    if args.system {
        return for_account(&args, context).await;
    }
    let root = context.endpoint.root();
    let mut report = Report::new(root, args.dry_run, context.json);
    if args.only_wait {
        rebuilds::finish(root, &mut report).await?;
        return if context.json { output::json(&report) } else { Ok(()) };
    }
    let _lock = if args.dry_run || !root.daemon_dir().exists() {
        None
    } else {
        Some(record::lock(root).await?)
    };
    if !args.units_removed
        && Service::installed(root).any(|service| service.kind() == Kind::SystemdSystem)
    {
        let remedy = format!(
            "Run `sudo hermesctl uninstall --system --home {}`.",
            output::shell_word(root.path())
        );
        return Err(exit::failed(
            "this home is served by a system unit, which only root can remove",
            remedy,
        ));
    }

    // A root that is not set up can still have a daemon, started by hand. Its bridge is the user's own.
    let environments = match root.setup() {
        Some(setup) => setup.environments,
        None if root.is_set_up() => find::environments(root, &[], Search::UsualPlaces).await?,
        None => Vec::new(),
    };
    if root.is_set_up() || root.owner().is_some() {
        report.restart = processes::running(
            root,
            rustix::process::geteuid().as_raw(),
            &environments,
            SystemTime::now(),
        );
        confirm(&report, &args)?;
        if !args.no_wait {
            rebuilds::finish(root, &mut report).await?;
        }
    }
    take_down(root, &environments, &mut report).await?;
    // Another try at switching databases back needs the daemon's folder.
    if args.dry_run || !has_converted(root) {
        remove_links(root, &mut report);
    }
    report.finish(Report::UNINSTALL)
}

fn confirm(report: &Report, args: &Args) -> Result<()> {
    let running: Vec<_> = report
        .restart
        .iter()
        .map(|process| format!("{} (pid {})", process.command, process.pid))
        .collect();
    let question = format!(
        "Hermes is running, and saves nothing until it is restarted: {}. Go on?",
        running.join(", ")
    );
    output::confirm(&question, args.yes || args.dry_run || running.is_empty())
}

async fn for_account(args: &Args, context: &Context) -> Result<()> {
    let (account, root) = Account::choose(args.user.as_deref(), args.home.as_deref()).await?;
    let mut report = Report::new(&root, args.dry_run, context.json);
    report.restart = processes::running(&root, account.uid, &[], SystemTime::now());
    confirm(&report, args)?;
    if !args.no_wait {
        let mut first = account.hermesctl(&root)?;
        first.args(["uninstall", "--only-wait"]);
        report.delegate(first).await?;
    }
    remove_service(&Service::of_system(&root, &account), &mut report).await?;
    let mut rest = account.hermesctl(&root)?;
    rest.args(["uninstall", "--units-removed", "--yes", "--no-wait"]);
    report.delegate(rest).await?;
    report.finish(Report::UNINSTALL)
}

pub async fn remove_service(service: &Service, report: &mut Report) -> Result<()> {
    if service.is_installed() && report.intends(format!("remove {service}")) {
        service.remove().await?;
        report.did(format!("Removed {service}"));
    }
    Ok(())
}

/// The bridge goes last: for as long as the daemon might run, Hermes needs it.
pub async fn take_down(
    root: &Root,
    environments: &[Environment],
    report: &mut Report,
) -> Result<()> {
    let (setup, was_running) = (root.setup(), root.owner().is_some());
    for service in Service::installed(root).filter(|service| service.kind() != Kind::SystemdSystem)
    {
        remove_service(&service, report).await?;
    }
    // With the record gone, no client starts the daemon again.
    if root.setup_file().exists()
        && report.intends(format!("remove {}", root.setup_file().display()))
    {
        record::remove(root)?;
        report.did(format!("Removed {}", root.setup_file().display()));
    }
    if (was_running || is_held(root)) && report.intends("stop the daemon") {
        if let Err(error) = stop_daemon(root).await {
            setup.map(|setup| record::save(root, &setup)).transpose()?;
            return Err(error);
        }
        report.did("Stopped the daemon");
    }

    if has_converted(root)
        && report.intends("switch the databases that the daemon put in WAL mode back")
    {
        match hand_back(root).await {
            Ok(names) => names.lines().for_each(|name| report.did(format!("Switched {name} back to the rollback journal"))),
            Err(error) => report.warn(format!(
                "{error:#} Hermes can use WAL; to switch back all the same, stop Hermes and run `hermesctl uninstall` again."
            )),
        }
    }

    bridging::remove(root, environments, report);
    Ok(())
}

fn has_converted(root: &Root) -> bool {
    root.converted_dir().read_dir().is_ok_and(|mut markers| markers.next().is_some())
}

/// Stock Hermes would copy the link into a clone, and then refuse to import an export of that clone.
/// Before 0.18 it would copy all that the link leads to. The folder stays where Hermes does not look.
fn remove_links(root: &Root, report: &mut Report) {
    let links = environments::homes(root).into_iter().map(|home| home.join(DAEMON_DIR));
    // A profile's link that leads somewhere is that of a daemon which has the profile for its root.
    let is_ours = |link: &PathBuf| *link == root.daemon_dir() || !link.exists();
    for link in links.filter(|link| is_daemon_link(link) && is_ours(link)) {
        let what = format!("the link {}", link.display());
        bridging::take_out(&what, report, || fs::remove_file(&link));
        if link == root.daemon_dir() {
            let place = root.path().join(DAEMON_DIR_PLACE);
            report.note(format!("The backups and settings stay in {}", place.display()));
        }
    }
}

/// A daemon holds a lock on the root folder for as long as it runs.
fn is_held(root: &Root) -> bool {
    File::open(root.path())
        .is_ok_and(|folder| matches!(folder.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// A daemon that cannot be reached still fences Hermes out, so only the lock tells that it is gone.
async fn stop_daemon(root: &Root) -> Result<()> {
    let (endpoint, deadline) = (Endpoint::of_root(root.clone()), Instant::now() + LEAVE_WAIT);
    loop {
        daemon::stop(&endpoint).await?;
        if !is_held(root) {
            return Ok(());
        }
        if Instant::now() >= deadline {
            return Err(exit::failed(
                format!(
                    "a daemon that cannot be stopped from here still serves {}",
                    root.path().display()
                ),
                "Stop it where it runs, then run this again. Hermes keeps its bridge until then.",
            ));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn hand_back(root: &Root) -> Result<String> {
    let hermesd = program::hermesd().context("hermesd is not installed any more.")?;
    program::output(Command::new(hermesd).arg("--home").arg(root.path()).arg("--hand-back")).await
}
