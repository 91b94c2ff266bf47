//! The report for a terminal.

use anyhow::Result;
use hermesd_client::v1;

use super::job_names::JobNames;
use crate::output::{self, Style, Table, dollars, paint, plain, say};

/// The most rows in the tables of tools and skills.
const TOP: usize = 15;
const BAR: f64 = 30.0;
const LEVELS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Breakdown {
    Profile,
    Model,
    Source,
    Job,
}

pub fn print(
    report: &v1::GetInsightsResponse,
    names: &JobNames,
    only: Option<Breakdown>,
) -> Result<()> {
    let from = report
        .source_filter
        .as_deref()
        .map_or(String::new(), |source| format!(" from {}", plain(source)));
    let period = if report.days == 1 { "day".into() } else { format!("{} days", report.days) };
    if report.empty {
        say!("No sessions{from} started in the last {period}.");
        return Ok(());
    }
    say!("{}", paint(&format!("Sessions{from} in the last {period}"), Style::Bold));
    match only {
        Some(Breakdown::Job) if report.jobs.is_empty() => {
            say!("No job has used a model.");
            return Ok(());
        }
        Some(only) => return breakdown(report, names, only),
        None => overview(&report.overview.unwrap_or_default())?,
    }
    if report.profiles.len() > 1 {
        breakdown(report, names, Breakdown::Profile)?;
    }
    for by in [Breakdown::Model, Breakdown::Source, Breakdown::Job] {
        breakdown(report, names, by)?;
    }
    let tools = report
        .tools
        .iter()
        .map(|it| [it.tool.clone(), count(it.count), format!("{:.1}%", it.percentage)]);
    table(["Tool", "Calls", "Share"], tools.take(TOP))?;
    let skills = report.skills.iter().flat_map(|skills| &skills.top_skills);
    table(
        ["Skill", "Loads", "Edits"],
        skills.take(TOP).map(|it| [it.skill.clone(), count(it.view_count), count(it.manage_count)]),
    )?;
    report.activity.iter().try_for_each(activity)?;

    if !report.top_sessions.is_empty() {
        let mut records = Table::new(["Record", "", "Date", "ID"]).numbers([1]).whole([3]);
        report
            .top_sessions
            .iter()
            .for_each(|it| records.row([&it.label, &it.value, &it.date, &it.session_id]));
        say!();
        records.print()?;
    }
    Ok(())
}

fn breakdown(report: &v1::GetInsightsResponse, names: &JobNames, by: Breakdown) -> Result<()> {
    match by {
        Breakdown::Profile => {
            let rows = report.profiles.iter().map(|it| {
                [
                    it.profile.clone(),
                    count(it.sessions),
                    count(it.messages),
                    count(it.total_tokens),
                    dollars(it.cost_usd),
                ]
            });
            table(["Profile", "Sessions", "Messages", "Tokens", "Cost"], rows)
        }
        Breakdown::Model => {
            let rows = report.models.iter().map(|it| {
                [it.model.clone(), count(it.sessions), count(it.total_tokens), dollars(it.cost_usd)]
            });
            table(["Model", "Sessions", "Tokens", "Cost"], rows)
        }
        Breakdown::Source => {
            let rows = report.platforms.iter().map(|it| {
                [
                    it.platform.clone(),
                    count(it.sessions),
                    count(it.messages),
                    count(it.total_tokens),
                    dollars(it.cost_usd),
                ]
            });
            table(["Source", "Sessions", "Messages", "Tokens", "Cost"], rows)
        }
        Breakdown::Job => {
            let rows = report.jobs.iter().map(|it| {
                let profile = if report.profiles.len() > 1 {
                    format!("{}: ", it.profile)
                } else {
                    String::new()
                };
                let name = format!(
                    "{profile}{} ({})",
                    names.get(it).unwrap_or("finished or removed"),
                    it.job_id
                );
                let each = it.cost_usd / it.runs.max(1) as f64;
                [name, count(it.runs), count(it.total_tokens), dollars(it.cost_usd), dollars(each)]
            });
            table(["Job", "Runs", "Tokens", "Cost", "Per run"], rows)
        }
    }
}

fn overview(totals: &v1::InsightsOverview) -> Result<()> {
    let [input, output, cached] = [
        totals.total_input_tokens,
        totals.total_output_tokens,
        totals.total_cache_read_tokens.saturating_add(totals.total_cache_write_tokens),
    ]
    .map(count);
    say!("Sessions     {}", count(totals.total_sessions));
    say!(
        "Messages     {} ({:.1} a session)",
        count(totals.total_messages),
        totals.avg_messages_per_session
    );
    say!("Tool calls   {}", count(totals.total_tool_calls));
    say!("Tokens       {} ({input} in, {output} out, {cached} cache)", count(totals.total_tokens));
    say!(
        "Cost         {} ({} billed, {} estimated)",
        dollars(totals.cost_usd),
        dollars(totals.actual_cost),
        dollars(totals.unbilled_cost_usd)
    );
    say!(
        "Active time  {:.1} h ({} a session)",
        totals.total_hours,
        output::duration(totals.avg_session_duration)
    );
    Ok(())
}

/// A name and its figures on each row. Prints nothing without rows.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Result<()> {
    let (mut table, mut rows) = (Table::new(header).numbers(1..N), rows.peekable());
    if rows.peek().is_some() {
        rows.for_each(|row| table.row(row));
        say!();
        table.print()?;
    }
    Ok(())
}

fn activity(activity: &v1::ActivityInsights) -> Result<()> {
    let scaled = |count: i64, most: i64, size: f64| {
        (count as f64 / most.max(1) as f64 * size).ceil().min(size) as usize
    };
    say!("\n{}", paint("Sessions started", Style::Bold));
    let most = activity.busiest_day.as_ref().map_or(0, |day| day.count);
    for day in &activity.by_day {
        say!("{}  {:>6}  {}", day.day, count(day.count), "█".repeat(scaled(day.count, most, BAR)));
    }
    let busiest = activity.busiest_hour.unwrap_or_default();
    let hours = activity
        .by_hour
        .iter()
        .flat_map(|hour| [LEVELS[scaled(hour.count, busiest.count, 8.0)]; 2]);
    say!("\n{}", hours.collect::<String>());
    say!("0:00        6:00        12:00       18:00");
    say!(
        "Busiest hour {}:00; active days {}; longest streak {}",
        busiest.hour,
        activity.active_days,
        activity.max_streak
    );
    Ok(())
}

fn count(number: i64) -> String {
    output::count(number.unsigned_abs())
}
