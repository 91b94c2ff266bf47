//! `hermesctl status`: everything that matters now, on one screen.
//!
//! Each section is its own call, so that one which fails, hangs on a stalled disk or is unknown to an
//! older daemon costs only that section.

mod text;

use std::time::Duration;

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{
        self, cron_client::CronClient, daemon_client::DaemonClient, leases_client::LeasesClient,
        profiles_client::ProfilesClient, status_client::StatusClient,
    },
};
use serde_json::{Value, json};

use super::leases;
use crate::{
    context::Context,
    exit,
    output::{
        self,
        wire::{self, array, object},
    },
};

const SECTION_WAIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {}

/// An answer, or why there is none.
type Section<T> = Result<T, String>;

struct Overview {
    profile: String,
    daemon: v1::DaemonInfo,
    stores: Section<Vec<v1::StoreInfo>>,
    /// Of the selected profile.
    kept: Section<Vec<v1::StoreInfo>>,
    gateway: Section<v1::Gateway>,
    /// All but this command.
    clients: Section<Vec<v1::ConnectedClient>>,
    leases: Section<v1::ListLeasesResponse>,
    cron: Section<v1::GetCronStatusResponse>,
    findings: Section<Vec<v1::Finding>>,
}

pub async fn run(_: Args, context: &Context) -> Result<()> {
    let overview = Overview::ask(&context.connect().await?, context).await?;
    if context.json {
        output::json(&overview.as_json())?
    } else {
        text::print(&overview)?
    }
    let grave =
        overview.findings.iter().flatten().any(|finding| finding.severity() == v1::Severity::Error);
    if grave { Err(exit::quietly(1)) } else { Ok(()) }
}

async fn section<T>(call: impl Future<Output = tonic::Result<tonic::Response<T>>>) -> Section<T> {
    match tokio::time::timeout(SECTION_WAIT, call).await {
        Ok(Ok(answer)) => Ok(answer.into_inner()),
        Ok(Err(status)) => Err(hermesd_client::Error::from(status).message),
        Err(_) => Err(format!("no answer within {} s", SECTION_WAIT.as_secs())),
    }
}

impl Overview {
    async fn ask(client: &Client, context: &Context) -> Result<Self> {
        let profile = context.profile.clone();
        let (mut daemon, mut status) = (stub!(DaemonClient, client), stub!(StatusClient, client));
        let info =
            tokio::time::timeout(SECTION_WAIT * 3, daemon.get_daemon(v1::GetDaemonRequest {}))
                .await;
        let info = info.map_err(|_| {
            exit::failed("the daemon accepts connections but does not answer", "Restart it.")
        })??;

        let (mut profiles, mut leases) =
            (stub!(ProfilesClient, client), stub!(LeasesClient, client));
        let (mut cron, mut gateways) = (stub!(CronClient, client), status.clone());
        let mut databases = profiles.clone();
        let (kept, profiles, gateway, clients, leases, cron) = tokio::join!(
            section(
                databases
                    .list_kept_databases(v1::ListKeptDatabasesRequest { profile: profile.clone() })
            ),
            section(profiles.list_profiles(v1::ListProfilesRequest {})),
            section(gateways.get_gateway(v1::GetGatewayRequest { profile: profile.clone() })),
            section(status.list_clients(v1::ListClientsRequest {})),
            section(leases.list_leases(v1::ListLeasesRequest {
                profile: profile.clone(),
                session_leases_only: false
            })),
            section(cron.get_cron_status(v1::GetCronStatusRequest { profile: profile.clone() })),
        );
        let name = hermesd_client::layout::profile_name(&profile);
        if profiles
            .as_ref()
            .is_ok_and(|all| !all.profiles.iter().any(|known| Some(&known.name) == name.as_ref()))
        {
            return Err(exit::failed(
                format!("there is no profile named {profile}"),
                "Run `hermesctl profiles` to see the names.",
            ));
        }
        // Last, since the calls above can raise findings.
        let findings = section(daemon.list_findings(v1::ListFindingsRequest {})).await;
        let is_other = |client: &v1::ConnectedClient| client.pid != Some(std::process::id());
        let aim = |finding: v1::Finding| v1::Finding {
            remedy: context.aim_at(&finding.profile, &finding.remedy),
            ..finding
        };
        Ok(Self {
            profile,
            daemon: info.into_inner().daemon.unwrap_or_default(),
            stores: profiles
                .map(|all| all.profiles.into_iter().flat_map(|profile| profile.stores).collect()),
            kept: kept.map(|answer| answer.databases),
            gateway: gateway.map(|answer| answer.gateway.unwrap_or_default()),
            clients: clients.map(|answer| answer.clients.into_iter().filter(is_other).collect()),
            leases,
            cron,
            findings: findings.map(|answer| answer.findings.into_iter().map(aim).collect()),
        })
    }

    /// A section that has no answer is null, and `errors` says why.
    fn as_json(&self) -> Value {
        fn render<T>(section: &Section<T>, render: impl Fn(&T) -> Value) -> Section<Value> {
            section.as_ref().map(render).map_err(String::clone)
        }
        let sections = [
            ("stores", render(&self.stores, |stores| stores.iter().map(wire::store).collect())),
            ("kept", render(&self.kept, |kept| kept.iter().map(wire::store).collect())),
            ("gateway", render(&self.gateway, gateway_json)),
            (
                "clients",
                render(
                    &self.clients,
                    |clients| array!(clients; pid, command, connections, connected_at),
                ),
            ),
            (
                "leases",
                render(&self.leases, |listing| {
                    listing.leases.iter().map(leases::as_json).collect()
                }),
            ),
            ("cron", render(&self.cron, cron_json)),
            (
                "findings",
                render(&self.findings, |findings| findings.iter().map(wire::finding).collect()),
            ),
        ];
        let mut json = json!({ "daemon": wire::daemon(&self.daemon), "profile": self.profile });
        let mut errors = json!({});
        for (name, section) in sections {
            json[name] = section.map_err(|why| errors[name] = why.into()).unwrap_or_default();
        }
        json["errors"] = errors;
        json
    }
}

fn gateway_json(gateway: &v1::Gateway) -> Value {
    let mut json = object!(gateway; state, recorded_state, exit_reason, desired_state, active_agents, served_profiles, updated_at);
    json["pid"] = Some(gateway.pid).filter(|pid| *pid > 0).into();
    json["liveness"] = (gateway.pid > 0).then(|| leases::liveness(gateway.liveness())).into();
    let platforms = gateway.platforms.iter();
    json["platforms"] = platforms
        .map(|it| (it.name.as_str(), object!(it; state, error_code, error_message, updated_at)))
        .collect();
    json
}

fn cron_json(cron: &v1::GetCronStatusResponse) -> Value {
    let mut json = object!(cron; clock_on, jobs, active_jobs, overdue_count, running_count);
    json["health"] =
        object!(cron.health.clone().unwrap_or_default(); firing, cause, remedy, overdue_since);
    json["next_jobs"] = array!(cron.next_jobs; id, name, schedule_display, next_run_at);
    json
}
