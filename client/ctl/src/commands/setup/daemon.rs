//! Setup's dealings with the daemon: the first backup, and getting the right daemon to run.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use hermesd_client::{
    Endpoint, VERSION, stub,
    v1::{
        self, backups_client::BackupsClient, create_backup_response::Event,
        profiles_client::ProfilesClient,
    },
};
use hermesd_proto::layout::{Root, Setup};
use tokio::{process::Command, time::timeout};

use super::{
    program,
    report::Report,
    service::{Kind, Service},
};
use crate::{commands::daemon, exit, output::Progress};

const ANSWER_WAIT: Duration = Duration::from_secs(30);

/// The daemon that serves the root now. Asking starts none.
pub async fn running(root: &Root) -> Option<v1::DaemonInfo> {
    root.owner()?;
    timeout(ANSWER_WAIT, daemon::describe(&Endpoint::of_root(root.clone()).without_starting()))
        .await
        .ok()?
        .ok()
}

/// The root of the daemon that answers at `socket`, if one does.
pub async fn root_served_at(socket: &Path) -> Option<PathBuf> {
    let endpoint = Endpoint::locate(None, Some(socket)).ok()?.without_starting();
    Some(timeout(ANSWER_WAIT, daemon::describe(&endpoint)).await.ok()?.ok()?.root.into())
}

/// Another container's daemon may be starting at the same time as this one.
pub async fn wait_for_external(root: &Root) -> Result<()> {
    let appears = async {
        while running(root).await.is_none() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(ANSWER_WAIT, appears).await.map_err(|_| {
        let remedy = "Start it, with the home and the socket at the same paths as here, and as the same user.";
        exit::failed(format!("no daemon serves {}", root.path().display()), remedy)
    })
}

pub async fn back_up(root: &Root, hermesd: Option<&Path>, report: &mut Report) -> Result<()> {
    let folder = root.daemon_dir().join("backups");
    let has_data = root.path().join("state.db").exists()
        || root.profiles_dir().exists()
        || root.path().join("cron/jobs.json").exists();
    if !has_data || !report.intends(format!("back up every profile into {}", folder.display())) {
        return Ok(());
    }
    let outcome = match hermesd {
        Some(hermesd) if running(root).await.is_none() => back_up_by_program(root, hermesd).await,
        _ => back_up_through_daemon(root, &folder).await,
    };
    outcome.map_err(|error| {
        let remedy = "Free some space if that is the cause. To move a damaged store in and mend it with \
                      `hermesctl sessions repair`, pass --no-backup.";
        exit::failed(format!("the backup failed: {error:#}"), remedy)
    })?;
    report.did(format!("Backed up every profile into {}", folder.display()));
    Ok(())
}

async fn back_up_by_program(root: &Root, hermesd: &Path) -> Result<()> {
    let mut command = Command::new(hermesd);
    command.arg("--home").arg(root.path()).args(["--backup", "--progress"]);
    let mut progress = Progress::new("Backing up");
    program::follow(&mut command, |line| {
        if let Ok((step, done, total)) = serde_json::from_str::<(String, u64, u64)>(line) {
            progress.set(&step, done, total);
        }
    })
    .await
}

async fn back_up_through_daemon(root: &Root, folder: &Path) -> Result<()> {
    let client = Endpoint::of_root(root.clone()).connect().await?;
    let target = folder.display().to_string();
    let request = v1::CreateBackupRequest {
        all_profiles: true,
        label: "setup".to_owned(),
        target,
        ..Default::default()
    };
    let mut events = stub!(BackupsClient, client).create_backup(request).await?.into_inner();
    let mut progress = Progress::default();
    while let Some(reply) = events.message().await? {
        match reply.event {
            Some(Event::Progress(step)) => progress.update(&step),
            Some(Event::Result(result)) if result.status == "failed" => {
                anyhow::bail!("{}: {}", result.profile, result.error)
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether a running daemon is not the one that the record asks for: another version or program,
/// an older file than the installed one, or started outside the service.
pub fn is_outdated(daemon: &v1::DaemonInfo, previous: Option<&Setup>, setup: &Setup) -> bool {
    let Some(hermesd) = &setup.hermesd else { return false };
    let installed_at =
        hermesd.metadata().map_or(0.0, |file| file.ctime() as f64 + file.ctime_nsec() as f64 / 1e9);
    let is_managed = setup.definition.is_some();
    let has_chosen_socket = setup.socket != Some(Root::of(daemon.root.as_ref()).default_socket());
    daemon.version != VERSION
        || daemon.started_at < installed_at
        || previous.map_or(is_managed, |previous| {
            previous.hermesd != setup.hermesd || previous.service != setup.service
        })
        || (is_managed || has_chosen_socket)
            && setup.socket.as_deref() != Some(daemon.socket.as_ref())
}

pub async fn stop(root: &Root, report: &mut Report) -> Result<()> {
    if report.intends("stop the running daemon, to start the installed one") {
        daemon::stop(&Endpoint::of_root(root.clone())).await?;
        report.did("Stopped the running daemon, to start the installed one");
    }
    Ok(())
}

pub async fn start(root: &Root, service: &Service) -> Result<v1::DaemonInfo> {
    let remedy = format!(
        "See {}. `hermesctl uninstall` lets Hermes write by itself again.",
        service.log(root)
    );
    let started = daemon::start(&Endpoint::of_root(root.clone())).await;
    let daemon = started
        .map_err(|error| exit::failed(format!("the daemon did not start: {error:#}"), &remedy))?;
    if daemon.version != VERSION && service.kind() != Kind::External {
        return Err(exit::failed(
            format!("the daemon that started is version {}, not {VERSION}", daemon.version),
            remedy,
        ));
    }
    Ok(daemon)
}

/// Warns of every database that the daemon does not own yet. Returns whether the root's `state.db` takes writes.
pub async fn review_stores(root: &Root, report: &mut Report) -> Result<bool> {
    let client = Endpoint::of_root(root.clone()).connect().await?;
    let profiles = stub!(ProfilesClient, client)
        .list_profiles(v1::ListProfilesRequest {})
        .await?
        .into_inner()
        .profiles;
    let mut writable = true;
    for store in profiles.iter().flat_map(|profile| &profile.stores) {
        let name = &store.name;
        match store.state() {
            v1::StoreState::Shared => report.warn(format!(
                "another process has {name} open for writing, so the fence is not up yet; `hermesctl doctor` names it"
            )),
            v1::StoreState::Damaged => {
                writable &= name != "state.db";
                report.warn(format!("{name} is damaged and takes no writes ({}); run `hermesctl doctor`", store.problem));
            }
            _ => {}
        }
    }
    Ok(writable)
}
