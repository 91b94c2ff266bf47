//! The steps of setup, in an order that never leaves Hermes fenced out without its bridge.

use std::{
    env,
    os::unix::fs::MetadataExt,
    path::{self, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result};
use hermesd_proto::{
    environments::{Environment, LOADER},
    layout::{self, Root, Setup},
    v1::DaemonInfo,
    variables,
};

use super::{
    Args, bridge, bridging, daemon, find, processes,
    program::Programs,
    python, record,
    report::Report,
    service::{Kind, Service},
};
use crate::{commands::uninstall, exit};

pub async fn run(root: &Root, args: &Args, report: &mut Report) -> Result<()> {
    let uid = rustix::process::geteuid().as_raw();
    if root.path().metadata().is_ok_and(|folder| folder.uid() != uid && uid == 0) {
        let message = format!(
            "{} belongs to another user, whom root's files would lock out",
            root.path().display()
        );
        return Err(exit::failed(message, "Run this as that user, or add --system."));
    }
    let known = root.setup().map(|setup| setup.environments).unwrap_or_default();
    let environments = find::environments(root, &known, args.search()).await?;
    for environment in &environments {
        report.note(format!("Found Hermes's Python: {}", environment.python.display()));
    }
    if environments.is_empty() && !args.no_bridge {
        report.note("Found no Hermes here. Any that uses this home will load the bridge from it");
    }

    let _lock = if args.dry_run { None } else { Some(record::lock(root).await?) };
    let previous = root.setup();
    let old_service = previous.as_ref().map(|previous| Service::recorded(root, previous));
    let service = choose_service(root, args, old_service.as_ref()).await?;
    let mut setup = with_environments(
        describe(root, args, &service, previous.as_ref()).await?,
        environments.clone(),
    );
    report.service = Some(setup.service.clone());

    if service.kind() == Kind::External && !args.dry_run {
        daemon::wait_for_external(root).await?;
        setup.socket = setup.socket.or(root.owner().map(|owner| owner.socket));
    }
    if previous.is_none() && !args.no_backup {
        daemon::back_up(root, setup.hermesd.as_deref(), report).await?;
    }
    let was_running = daemon::running(root).await;
    let outcome = async {
        bridging::install(root, &environments, report)?;
        switch_over(root, previous.as_ref(), &setup, &service, report).await?;
        verify(
            root,
            &service,
            &environments,
            was_running.as_ref().map(|daemon| daemon.started_at),
            report,
        )
        .await
    };
    if let Err(error) = outcome.await {
        // While a daemon that was there before still runs, Hermes needs the bridge.
        if previous.is_none()
            && !args.dry_run
            && !was_running.is_some_and(|daemon| still_runs(root, &daemon))
            && let Err(error) = undo(root, &environments, report).await
        {
            report
                .warn(format!("setup could not be undone ({error:#}); run `hermesctl uninstall`"));
        }
        return Err(error);
    }

    // The loader acts only in a root that is set up.
    let came_last = if previous.is_some() { root.path().join(LOADER) } else { root.setup_file() };
    let written = came_last.metadata().and_then(|file| file.modified());
    let bridged_since = written.unwrap_or_else(|_| SystemTime::now());
    report.restart = processes::running(root, uid, &environments, bridged_since);
    if !args.dry_run {
        record::note_hermes_command(root, &setup, !args.python.is_empty())?;
    }
    if let Service::Systemd(units) = &service
        && units.ends_at_logout()
    {
        report.note("The daemon stops when you log out. `loginctl enable-linger` keeps it, and your cron jobs, running");
    }
    if service.kind() == Kind::OnDemand {
        report.note("After a reboot, cron jobs wait until Hermes or hermesctl starts the daemon. To have them run, add `hermesctl daemon start` to what runs at boot");
    }
    Ok(())
}

/// An environment that had a bridge of its own keeps it, and loads it again.
async fn undo(root: &Root, environments: &[Environment], report: &mut Report) -> Result<()> {
    let (with_copy, others): (Vec<_>, Vec<_>) =
        environments.iter().cloned().partition(bridge::has_copy);
    uninstall::take_down(root, &others, report).await?;
    for environment in with_copy.iter().filter(|found| bridge::has_hook(found, root)) {
        bridge::set_hook(environment, root, false)?;
    }
    Ok(())
}

fn still_runs(root: &Root, daemon: &DaemonInfo) -> bool {
    root.owner().is_some_and(|owner| owner.started_at == daemon.started_at)
}

async fn choose_service(root: &Root, args: &Args, old: Option<&Service>) -> Result<Service> {
    let unmanaged = old.filter(|old| old.file().is_none()).map(Service::kind);
    let old = Service::installed(root).next().map(|service| service.kind()).or(unmanaged);
    let kind = match (args.service, old) {
        _ if args.units_installed => Kind::SystemdSystem,
        (Some(_), Some(Kind::SystemdSystem)) => {
            let remedy = "Run `sudo hermesctl uninstall --system` first.";
            return Err(exit::failed("this home is served by a system unit", remedy));
        }
        (Some(kind), _) | (None, Some(kind)) => kind,
        (None, None) => Kind::detect().await,
    };
    Ok(Service::new(kind, root))
}

/// The record, but for its environments.
async fn describe(
    root: &Root,
    args: &Args,
    service: &Service,
    previous: Option<&Setup>,
) -> Result<Setup> {
    let recorded = previous.map(|previous| previous.variables.clone()).unwrap_or_default();
    let setup = Setup {
        variables: if !variables::inside_hermes() || recorded.is_empty() {
            variables::to_record()
        } else {
            recorded
        },
        root: root.path().to_path_buf(),
        service: service.kind().name().to_owned(),
        ..Setup::default()
    };
    if service.kind() == Kind::External {
        return Ok(Setup { socket: given_socket(args)?, ..setup });
    }
    let Programs { hermesd, hermesctl } = Programs::find().await?;
    if service.kind() == Kind::SystemdSystem
        && !args.units_installed
        && previous.is_some_and(|previous| previous.hermesd.as_ref() != Some(&hermesd))
    {
        return Err(exit::failed(
            "the system unit names another hermesd",
            "Run `sudo hermesctl setup --system`.",
        ));
    }
    Ok(Setup {
        hermesd: Some(hermesd),
        hermesctl: Some(hermesctl),
        socket: Some(choose_socket(root, args, service, previous).await?),
        definition: service.file(),
        ..setup
    })
}

fn given_socket(args: &Args) -> Result<Option<PathBuf>> {
    let from_env = env::var_os("HERMESD_SOCKET").filter(|path| !path.is_empty()).map(PathBuf::from);
    Ok(args.socket.clone().or(from_env).map(path::absolute).transpose()?)
}

/// Hermes looks for the daemon only at `$HERMESD_SOCKET` if that is set, so it must listen there.
async fn choose_socket(
    root: &Root,
    args: &Args,
    service: &Service,
    previous: Option<&Setup>,
) -> Result<PathBuf> {
    let usual = service.socket(root);
    // As in the bridge, the variable counts only for the root that the environment names.
    let is_meant = args.socket.is_some() || Root::of(&layout::home(None)?) == *root;
    let Some(given) = given_socket(args)?.filter(|_| is_meant) else {
        let kept = previous.filter(|previous| {
            service.kind() == Kind::OnDemand && previous.service == Kind::OnDemand.name()
        });
        return Ok(kept.and_then(|previous| previous.socket.clone()).unwrap_or(usual));
    };
    if service.kind() != Kind::OnDemand && given != usual {
        return Err(exit::failed(
            format!("{service} listens at {}, not at {}", usual.display(), given.display()),
            "Unset HERMESD_SOCKET for good and leave --socket out, or pass --service on-demand.",
        ));
    }
    if let Some(other) = daemon::root_served_at(&given).await.filter(|other| other != root.path()) {
        return Err(exit::failed(
            format!("the daemon of {} listens at {}", other.display(), given.display()),
            "Unset HERMESD_SOCKET, or give this home a socket of its own.",
        ));
    }
    Ok(given)
}

/// Environments that are gone stay on record while there is no other, since they may be rebuilt.
pub fn with_environments(setup: Setup, environments: Vec<Environment>) -> Setup {
    let Some(python) = environments.first().map(|environment| environment.python.clone()) else {
        return setup;
    };
    let hermes = Some(python.with_file_name("hermes")).filter(|command| command.exists());
    Setup { python: Some(python), hermes, environments, ..setup }
}

/// From the moment the record is saved, bridged processes wait for the daemon rather than write.
async fn switch_over(
    root: &Root,
    previous: Option<&Setup>,
    setup: &Setup,
    service: &Service,
    report: &mut Report,
) -> Result<()> {
    for old in Service::installed(root).filter(|old| old.kind() != service.kind()) {
        uninstall::remove_service(&old, report).await?;
    }
    let outdated =
        daemon::running(root).await.filter(|running| daemon::is_outdated(running, previous, setup));
    if let Some(hermesd) =
        setup.hermesd.as_deref().filter(|_| service.kind() != Kind::SystemdSystem)
    {
        service.install(root, hermesd, None, report).await?;
    }
    if !report.dry_run && record::save(root, setup)? {
        report.did(format!("Recorded the setup in {}", root.setup_file().display()));
    }
    // launchd has replaced it already if the definition changed.
    if outdated.is_some_and(|daemon| still_runs(root, &daemon)) {
        daemon::stop(root, report).await?;
    }
    Ok(())
}

async fn verify(
    root: &Root,
    service: &Service,
    environments: &[Environment],
    started_before: Option<f64>,
    report: &mut Report,
) -> Result<()> {
    if !report.intends(if environments.is_empty() {
        "start the daemon"
    } else {
        "start the daemon, and write through the bridge"
    }) {
        return Ok(());
    }
    let running = daemon::start(root, service).await?;
    let daemon = format!("hermesd {} (pid {}), started by {service}", running.version, running.pid);
    match started_before == Some(running.started_at) {
        true => report.note(format!("Running already: {daemon}")),
        false => report.did(format!("Running: {daemon}")),
    }
    if daemon::review_stores(root, report).await? {
        for environment in environments {
            python::prove_write(environment, root)
                .await
                .context("a write through the bridge failed")?;
            report.note(format!("Wrote through the bridge with {}", environment.python.display()));
        }
    }
    Ok(())
}
