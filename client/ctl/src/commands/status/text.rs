//! The status for a terminal: a label for each section, and a few lines beside it.

use anyhow::Result;
use hermesd_client::v1::{self, Liveness, Severity};

use super::{Overview, Section, leases};
use crate::output::{self, Style, ago, bytes, duration, fit, paint, plain, say, wire};

const LABEL: usize = 10;
/// The most lines of a list, unless more of them need attention.
const LISTED: usize = 4;

struct Line {
    text: String,
    /// Set on a line that needs attention. Such a line is never cut or left out.
    alarm: Option<Style>,
}

fn line(text: impl Into<String>) -> Line {
    Line { text: text.into(), alarm: None }
}

fn alarm_if(alarming: bool, style: Style, text: impl Into<String>) -> Line {
    Line { text: text.into(), alarm: alarming.then_some(style) }
}

pub fn print(overview: &Overview) -> Result<()> {
    let v1::DaemonInfo { version, pid, root, started_at, .. } = &overview.daemon;
    let mut daemon = vec![
        line(format!(
            "running, hermesd {version}, pid {pid}, up {}",
            duration(output::now() - started_at)
        )),
        line(format!("{root} (profile {})", overview.profile)),
    ];
    if version != hermesd_client::VERSION {
        let text = format!(
            "hermesctl is {}: restart the daemon to run the same version",
            hermesd_client::VERSION
        );
        daemon.push(alarm_if(true, Style::Yellow, text));
    }
    write("Daemon", daemon)?;
    section("Stores", &overview.stores, |stores| {
        let is_selected =
            |it: &&v1::StoreInfo| it.profile.eq_ignore_ascii_case(overview.profile.trim());
        let (selected, others): (Vec<_>, Vec<_>) = stores.iter().partition(is_selected);
        let others = few(others.into_iter().map(store), "hermesctl status --json");
        selected.into_iter().map(store).chain(others).collect()
    })?;
    if !overview.kept.as_ref().is_ok_and(Vec::is_empty) {
        section("Kept", &overview.kept, |kept| kept.iter().map(store).collect())?;
    }
    section("Gateway", &overview.gateway, gateway)?;
    section("Clients", &overview.clients, |clients| {
        few(clients.iter().map(client), "hermesctl status --json")
    })?;
    section("Leases", &overview.leases, held)?;
    section("Cron", &overview.cron, cron)?;
    section("Findings", &overview.findings, |findings| findings.iter().flat_map(finding).collect())
}

fn section<T>(label: &str, section: &Section<T>, lines: impl Fn(&T) -> Vec<Line>) -> Result<()> {
    write(
        label,
        section.as_ref().map_or_else(
            |why| vec![alarm_if(true, Style::Yellow, format!("unknown: {why}"))],
            lines,
        ),
    )
}

fn write(label: &str, lines: Vec<Line>) -> Result<()> {
    let room = output::width().map_or(usize::MAX, |width| width.saturating_sub(LABEL));
    let mut label = paint(&format!("{label:LABEL$}"), Style::Bold);
    for Line { text, alarm } in if lines.is_empty() { vec![line("none")] } else { lines } {
        let text = plain(&text);
        say!("{label}{}", alarm.map_or_else(|| fit(&text, room), |style| paint(&text, style)));
        label = " ".repeat(LABEL);
    }
    Ok(())
}

fn few(lines: impl Iterator<Item = Line>, see: &str) -> Vec<Line> {
    let mut lines: Vec<_> = lines.collect();
    let all = lines.len();
    if all > LISTED {
        lines.sort_by_key(|line| line.alarm.is_none());
        lines.truncate(lines.iter().filter(|line| line.alarm.is_some()).count().max(LISTED - 1));
    }
    if lines.len() < all {
        lines.push(line(format!("and {} more; see `{see}`", all - lines.len())));
    }
    lines
}

fn store(store: &v1::StoreInfo) -> Line {
    let mut text =
        format!("{}: {}, {}", store.name, wire::store_state(store), bytes(store.size_bytes));
    match store.journal_mode.as_str() {
        "" => {}
        "wal" => text += &format!(", WAL {}", bytes(store.wal_bytes)),
        mode => text += &format!(", {mode} journal"),
    }
    if store.queue_depth > 0 {
        text += &format!(", {} waiting to write", store.queue_depth);
    }
    let style = if store.state() == v1::StoreState::Damaged { Style::Red } else { Style::Yellow };
    alarm_if(!matches!(store.state(), v1::StoreState::Owned | v1::StoreState::Kept), style, text)
}

fn gateway(gateway: &v1::Gateway) -> Vec<Line> {
    let mut text = match (gateway.state.as_str(), gateway.liveness()) {
        ("absent", _) => return vec![line("not running")],
        ("dead", _) => format!("dead, not running: pid {} is gone", gateway.pid),
        (state, Liveness::Alive) => {
            format!("{state}, pid {}, active agents {}", gateway.pid, gateway.active_agents)
        }
        (state, Liveness::Unknown) => {
            format!("{state} by its own account; pid {} is in another pid namespace", gateway.pid)
        }
        (state, _) => state.to_owned(),
    };
    text.extend(gateway.exit_reason.iter().map(|reason| format!(" ({reason})")));
    text.extend(gateway.updated_at.map(|time| format!(", updated {}", ago(time))));
    let failed = ["dead", "startup_failed", "degraded"].contains(&gateway.state.as_str());
    let platforms = gateway.platforms.iter().map(|platform| {
        let error = platform
            .error_message
            .as_ref()
            .or(platform.error_code.as_ref())
            .filter(|_| platform.state != "connected");
        let why = error.map_or(String::new(), |error| format!(" ({})", fit(error, 120)));
        alarm_if(
            error.is_some(),
            Style::Yellow,
            format!("{}: {}{why}", platform.name, platform.state),
        )
    });
    [alarm_if(failed, Style::Red, text)]
        .into_iter()
        .chain(few(platforms, "hermesctl status --json"))
        .collect()
}

fn client(client: &v1::ConnectedClient) -> Line {
    let who = client.pid.map_or("in another pid namespace".into(), |pid| format!("pid {pid}"));
    line(format!(
        "{who}, for {}: {}",
        duration(output::now() - client.connected_at),
        client.command
    ))
}

fn held(listing: &v1::ListLeasesResponse) -> Vec<Line> {
    let sessions =
        listing.leases.iter().filter(|lease| lease.kind() == v1::LeaseKind::Session).count();
    let limit = listing.max_concurrent_sessions.map(|limit| {
        alarm_if(
            sessions >= limit as usize,
            Style::Yellow,
            format!("{sessions} of at most {limit} sessions"),
        )
    });
    let lines = listing.leases.iter().map(|lease| {
        line(format!(
            "{}: {} held by {} for {}",
            lease.session_id,
            leases::kind(lease),
            leases::holder(lease),
            leases::age(lease)
        ))
    });
    limit.into_iter().chain(few(lines, "hermesctl leases")).collect()
}

fn cron(cron: &v1::GetCronStatusResponse) -> Vec<Line> {
    let health = cron.health.clone().unwrap_or_default();
    let mut lines = Vec::new();
    if cron.jobs > 0 {
        lines.push(line(format!(
            "{} of {} jobs active, {} running",
            cron.active_jobs, cron.jobs, cron.running_count
        )));
    }
    if !health.firing
        && !health.cause.is_empty()
        && (cron.active_jobs > 0 || !health.file_error.is_empty())
    {
        let since = health.overdue_since.map_or(String::new(), |time| {
            format!(" since {}", output::local_time(time, "%Y-%m-%d %H:%M"))
        });
        lines.push(alarm_if(true, Style::Yellow, format!("not firing{since}: {}", health.cause)));
    }
    let next =
        cron.next_jobs.iter().take(LISTED - 1).filter_map(|job| Some((job, job.next_run_at?)));
    lines.extend(next.map(|(job, time)| {
        line(format!("{}: {} ({})", ago(time), job.name, job.schedule_display))
    }));
    lines
}

fn finding(finding: &v1::Finding) -> Vec<Line> {
    let style = match finding.severity() {
        Severity::Error => Style::Red,
        Severity::Warning => Style::Yellow,
        Severity::Info | Severity::Unspecified => Style::Dim,
    };
    let profile = match finding.profile.as_str() {
        "" | hermesd_client::layout::DEFAULT_PROFILE => String::new(),
        name => format!(" in {name}"),
    };
    let text =
        format!("{} {}{profile}: {}", wire::severity(finding), finding.id, wire::message(finding));
    let remedy = (!finding.remedy.is_empty())
        .then(|| alarm_if(true, Style::Dim, format!("  {}", finding.remedy)));
    [alarm_if(true, style, text)].into_iter().chain(remedy).collect()
}
