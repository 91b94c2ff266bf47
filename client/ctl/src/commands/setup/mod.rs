//! `hermesctl setup`: moves a Hermes root in.

pub mod account;
mod bridge;
pub mod bridging;
mod daemon;
mod dormant;
mod files;
pub mod find;
mod move_in;
pub mod processes;
pub mod program;
mod python;
pub mod record;
pub mod report;
pub mod service;

use std::path::{self, PathBuf};

use anyhow::Result;
use hermesd_proto::layout::Root;

use self::{
    account::Account,
    find::Search,
    program::Programs,
    report::Report,
    service::{Kind, Service},
};
use crate::{context::Context, exit};

#[derive(clap::Args)]
pub struct Args {
    /// Hermes's Python, its virtual environment or its `hermes` command; can be repeated [default: search]
    #[arg(long, value_name = "PATH")]
    python: Vec<PathBuf>,
    /// What starts the daemon [default: as before, else the service manager, else on-demand]
    #[arg(long, value_name = "KIND")]
    service: Option<Kind>,
    /// Install a system unit that runs as the home's owner (run with sudo)
    #[arg(long, conflicts_with = "service")]
    system: bool,
    /// With --system: whose home [default: the owner of --home, else whoever ran sudo]
    #[arg(long, value_name = "NAME", requires = "system")]
    user: Option<String>,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Skip the backup
    #[arg(long)]
    no_backup: bool,
    /// Do not look for Hermes. It still loads the bridge from the home
    #[arg(long, conflicts_with = "python")]
    no_bridge: bool,
    /// Only copy the bridge into Hermes's environment, as for an image
    #[arg(long, conflicts_with_all = ["service", "system", "no_bridge"])]
    bridge_only: bool,
    /// After an upgrade: update the bridge and restart a running daemon, and nothing else
    #[arg(long, conflicts_with_all = ["python", "service", "system", "no_bridge", "bridge_only"])]
    refresh: bool,
    /// The daemon's call when a part of the bridge is missing: --refresh without the restart.
    #[arg(long, hide = true, conflicts_with_all = ["system", "bridge_only"])]
    restore: bool,
    /// Root has dealt with the system's units; this is the user's half.
    #[arg(long, hide = true, conflicts_with_all = ["service", "system"])]
    units_installed: bool,
    #[arg(from_global)]
    home: Option<PathBuf>,
    #[arg(from_global)]
    socket: Option<PathBuf>,
}

impl Args {
    fn search(&self) -> Search<'_> {
        match &self.python[..] {
            [] if self.no_bridge => Search::Nowhere,
            [] => Search::UsualPlaces,
            named => Search::Named(named),
        }
    }
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    if args.system {
        return for_account(&args, context).await;
    }
    let root = context.endpoint.root();
    let mut report = Report::new(root, args.dry_run, context.json);
    if args.bridge_only {
        let environments = find::environments(root, &[], args.search()).await?;
        if environments.is_empty() {
            return Err(exit::failed("no Hermes was found", "Name its Python with --python."));
        }
        bridging::copy_into(&environments, &mut report).await?;
        return report.finish(Report::BRIDGE);
    }
    if args.refresh || args.restore {
        refresh(root, &args, &mut report).await?;
        return report.finish(Report::BRIDGE);
    }
    dormant::name(root, &mut report).await;
    move_in::run(root, &args, &mut report).await?;
    report.finish(Report::SETUP)
}

/// Opening the socket starts nothing: no client knows it before the user's half records it.
async fn for_account(args: &Args, context: &Context) -> Result<()> {
    let (account, root) = Account::choose(args.user.as_deref(), args.home.as_deref()).await?;
    let programs = Programs::find().await?;
    let mut rest = account.hermesctl(&root)?;
    rest.args(["setup", "--units-installed"]);
    rest.args(args.no_backup.then_some("--no-backup"))
        .args(args.no_bridge.then_some("--no-bridge"));
    for python in &args.python {
        rest.arg("--python").arg(path::absolute(python)?);
    }

    let mut report = Report::new(&root, args.dry_run, context.json);
    let service = Service::of_system(&root, &account);
    let is_new = !service.is_installed();
    let outcome = async {
        service.install(&root, &programs.hermesd, Some(&account), &mut report).await?;
        report.delegate(rest).await
    };
    if let Err(error) = outcome.await {
        if is_new {
            super::uninstall::remove_service(&service, &mut report).await?;
        }
        return Err(error);
    }
    report.finish(Report::SETUP)
}

async fn refresh(root: &Root, args: &Args, report: &mut Report) -> Result<()> {
    let recorded = || {
        root.setup()
            .ok_or_else(|| exit::failed("this home is not set up", "Run `hermesctl setup`."))
    };
    recorded()?;
    let _lock = if report.dry_run { None } else { Some(record::lock(root).await?) };
    let previous = recorded()?;
    let mut environments =
        find::environments(root, &previous.environments, Search::Nowhere).await?;
    // Last, so that a stray Hermes does not become the one that runs the jobs.
    for python in &args.python {
        let named = find::named(python).await?;
        if environments.iter().all(|known| known.site_packages != named.site_packages) {
            environments.push(named);
        }
    }
    bridging::install(root, &environments, report)?;
    let mut setup = move_in::with_environments(previous.clone(), environments);
    // The daemon has these from its starter. Once noted, they no longer depend on who that is.
    if args.restore && setup.variables.is_empty() && setup.service == "on-demand" {
        setup.variables = hermesd_proto::variables::to_record();
    }
    if !report.dry_run {
        record::save(root, &setup)?;
    }
    if args.refresh
        && daemon::running(root)
            .await
            .is_some_and(|running| daemon::is_outdated(&running, Some(&previous), &setup))
    {
        daemon::stop(root, report).await?;
        if !report.dry_run {
            let started = daemon::start(root, &Service::recorded(root, &setup)).await?;
            report.did(format!("Started hermesd {} (pid {})", started.version, started.pid));
        }
    }
    Ok(())
}
