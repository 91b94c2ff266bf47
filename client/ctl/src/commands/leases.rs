//! `hermesctl leases`.

use anyhow::{Context as _, Result};
use hermesd_client::{
    request_id, stub,
    v1::{self, Liveness, leases_client::LeasesClient, release_lease_request::Target},
};
use serde_json::Value;
use tonic::transport::Channel;

use crate::{
    context::Context,
    exit,
    output::{
        self, Table, say,
        wire::{enum_word, object},
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List who holds which session, and since when (the default)
    List,
    /// Hold a session for as long as a process runs, and print the lease's id
    Acquire {
        /// The session's full id
        session: String,
        /// The process whose exit ends the lease [default: the one that ran this command]
        #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
        pid: Option<u32>,
        /// What to show as the holder
        #[arg(long, default_value = "hermesctl")]
        surface: String,
    },
    /// End a lease, or free a session from every holder; no process is stopped
    Release {
        /// A lease's id or a unique start of one, or a session's id
        target: String,
        /// Do not ask, even if another process still holds it
        #[arg(short, long, visible_alias = "force")]
        yes: bool,
    },
}

type Service = LeasesClient<Channel>;

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut service = stub!(LeasesClient, context.connect().await?);
    match args.command.unwrap_or(Command::List) {
        Command::List => print(&list(&mut service, context).await?, context),
        Command::Acquire { session, pid, surface } => {
            let request = v1::AcquireLeaseRequest {
                profile: context.profile.clone(),
                session_id: session,
                surface,
                pid: pid.unwrap_or_else(std::os::unix::process::parent_id),
                request_id: request_id(),
                caller_pid: std::process::id(),
                ..Default::default()
            };
            let lease = service
                .acquire_lease(request)
                .await?
                .into_inner()
                .lease
                .context("the daemon sent no lease")?;
            if context.json {
                return output::json(&as_json(&lease));
            }
            say!("{}", lease.lease_id);
            Ok(())
        }
        Command::Release { target, yes } => release(&mut service, context, target, yes).await,
    }
}

async fn list(service: &mut Service, context: &Context) -> Result<v1::ListLeasesResponse> {
    let request =
        v1::ListLeasesRequest { profile: context.profile.clone(), session_leases_only: false };
    Ok(service.list_leases(request).await?.into_inner())
}

fn print(listing: &v1::ListLeasesResponse, context: &Context) -> Result<()> {
    if context.json {
        return output::json(&listing.leases.iter().map(as_json).collect::<Vec<_>>());
    }
    if listing.leases.is_empty() {
        return context.say_none("No leases.");
    }
    let mut table = Table::new(["Session", "Kind", "Holder", "Age", "Lease"]).whole([1, 3, 4]);
    for lease in &listing.leases {
        // Enough of a random id to release it by. The others are made of the kind and the session.
        let id = if lease.kind() == v1::LeaseKind::Session {
            lease.lease_id.chars().take(12).collect()
        } else {
            String::new()
        };
        table.row([&lease.session_id, &kind(lease), &holder(lease), &age(lease), &id]);
    }
    Ok(table.print()?)
}

async fn release(service: &mut Service, context: &Context, name: String, yes: bool) -> Result<()> {
    let leases = list(service, context).await?.leases;
    let on_session: Vec<_> = leases.iter().filter(|lease| lease.session_id == name).collect();
    let by_id: Vec<_> = leases
        .iter()
        .filter(|lease| !name.is_empty() && lease.lease_id.starts_with(&name))
        .collect();
    let (target, known) = match (&by_id[..], on_session.is_empty()) {
        ([lease], true) => (Target::LeaseId(lease.lease_id.clone()), by_id.clone()),
        ([_, _, ..], true) => {
            return Err(exit::usage(
                format!("several leases start with {name}"),
                "Give more of the id.",
            ));
        }
        // A turn's lease is on the start of the conversation, so it may hold this session without naming it.
        ([], true) => (
            Target::SessionId(name.clone()),
            leases.iter().filter(|lease| lease.kind() == v1::LeaseKind::Turn).collect(),
        ),
        (_, false) => (Target::SessionId(name.clone()), on_session),
    };
    let ours = std::os::unix::process::parent_id();
    // Whoever has a session lease's whole id was given it.
    let is_own = |lease: &v1::Lease| {
        lease.pid == ours || (lease.kind() == v1::LeaseKind::Session && lease.lease_id == name)
    };
    if let Some(other) =
        known.into_iter().find(|lease| lease.liveness() != Liveness::Dead && !is_own(lease))
    {
        output::confirm(
            &format!(
                "{} may still write to session {}. Release {name} anyway?",
                holder(other),
                other.session_id
            ),
            yes,
        )?;
    }
    let request =
        v1::ReleaseLeaseRequest { profile: context.profile.clone(), target: Some(target) };
    let released = service.release_lease(request).await?.into_inner().released;
    if released.is_empty() {
        return Err(exit::failed(
            format!("there is no lease {name}, and none on such a session"),
            "Run `hermesctl leases` to see them.",
        ));
    }
    if context.json {
        return output::json(
            &serde_json::json!({ "released": released.iter().map(as_json).collect::<Vec<_>>() }),
        );
    }
    for lease in &released {
        say!(
            "{}",
            output::plain(&format!(
                "Released the {} lease of {} on {}.",
                kind(lease),
                holder(lease),
                lease.session_id
            ))
        );
    }
    Ok(())
}

pub fn kind(lease: &v1::Lease) -> String {
    enum_word(lease.kind().as_str_name(), "LEASE_KIND_")
}

pub fn liveness(liveness: Liveness) -> String {
    enum_word(liveness.as_str_name(), "LIVENESS_")
}

/// Such as `cli (pid 412)`.
pub fn holder(lease: &v1::Lease) -> String {
    let pid = if lease.pid == 0 { "no pid".into() } else { format!("pid {}", lease.pid) };
    let doubt = match lease.liveness() {
        Liveness::Dead => ", dead",
        Liveness::Unknown => ", unseen",
        Liveness::Alive | Liveness::Unspecified => "",
    };
    if lease.surface.is_empty() {
        format!("{pid}{doubt}")
    } else {
        format!("{} ({pid}{doubt})", lease.surface)
    }
}

pub fn age(lease: &v1::Lease) -> String {
    lease.started_at.map_or("?".into(), |started| output::duration(output::now() - started))
}

pub fn as_json(lease: &v1::Lease) -> Value {
    let mut json =
        object!(lease; lease_id, session_id, surface, pid, started_at, updated_at, expires_at);
    json["kind"] = kind(lease).into();
    json["liveness"] = liveness(lease.liveness()).into();
    json["metadata"] = serde_json::from_str(&lease.metadata_json).unwrap_or_default();
    json
}
