//! `Sessions.GetStats` and `Sessions.GetInsights`.

use std::cmp::{Ordering, Reverse};

use base::clock;
use hermesd_proto::v1 as pb;
use sessions::insights::{self, Report, Scope};
use tonic::{Request, Response, Status};

use super::Rpc;
use crate::rpc::session_parts::SessionParts;

const DEFAULT_DAYS: u32 = 30;
const WEEKDAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

pub async fn get_stats(
    rpc: &Rpc<SessionParts>,
    request: Request<pb::GetStatsRequest>,
) -> Result<Response<pb::GetStatsResponse>, Status> {
    rpc.blocking(move |sessions, cancel| {
        let (stats, size_bytes) = insights::stats(sessions, cancel, &request.get_ref().profile)?;
        Ok(pb::GetStatsResponse {
            total: stats.sessions,
            active_store: stats.sessions - stats.archived,
            archived: stats.archived,
            messages: stats.messages,
            by_source: stats.by_source.into_iter().collect(),
            size_bytes,
        })
    })
    .await
}

pub async fn get_insights(
    rpc: &Rpc<SessionParts>,
    request: Request<pb::GetInsightsRequest>,
) -> Result<Response<pb::GetInsightsResponse>, Status> {
    let pb::GetInsightsRequest { profile, days, source, time_zone, profiles, job_id } =
        request.into_inner();
    rpc.blocking(move |sessions, cancel| {
        let days = if days == 0 { DEFAULT_DAYS } else { days };
        let source = Some(source).filter(|source| !source.is_empty());
        let (now, zone) = (clock::now(), insights::time_zone(&time_zone)?);
        let since = now - f64::from(days) * 86_400.0;
        let mut names = Vec::new();
        for given in if profiles.is_empty() { vec![profile] } else { profiles } {
            let name = sessions.store(&given)?.profile.to_string();
            names.extend((!names.contains(&name)).then_some(name));
        }
        let job_id = Some(job_id.as_str()).filter(|id| !id.is_empty());
        let scope = Scope { profiles: &names, since, source: source.as_deref(), job_id };
        let report = insights::report(sessions, cancel, &scope, &zone)?;
        Ok(pb::GetInsightsResponse {
            days,
            source_filter: source,
            empty: report.total.sessions == 0,
            generated_at: now,
            overview: Some(overview(&report)),
            models: models(&report),
            platforms: platforms(&report),
            tools: tools(&report),
            skills: Some(skills(&report)),
            activity: Some(activity(&report)),
            top_sessions: records(&report, names.len() > 1),
            jobs: jobs(&report),
            profiles: names.into_iter().map(|name| profile_totals(&report, name)).collect(),
            daily: daily(&report),
            warnings: report.warnings,
        })
    })
    .await
}

/// A message with the counters that every breakdown has, and these other fields.
macro_rules! with_usage {
    ($message:ident, $usage:expr, $($field:ident: $value:expr),*) => {
        pb::$message {
            sessions: $usage.sessions,
            tool_calls: $usage.tool_calls,
            input_tokens: $usage.input_tokens,
            output_tokens: $usage.output_tokens,
            cache_read_tokens: $usage.cache_read_tokens,
            cache_write_tokens: $usage.cache_write_tokens,
            total_tokens: $usage.total_tokens(),
            cost: $usage.estimated_cost,
            actual_cost: $usage.actual_cost,
            cost_usd: $usage.cost(),
            $($field: $value),*
        }
    };
}

fn ratio(amount: f64, count: i64) -> f64 {
    if count == 0 { 0.0 } else { amount / count as f64 }
}

fn overview(report: &Report) -> pb::InsightsOverview {
    let total = &report.total;
    pb::InsightsOverview {
        total_sessions: total.sessions,
        total_messages: total.messages,
        total_tool_calls: total.tool_calls,
        total_input_tokens: total.input_tokens,
        total_output_tokens: total.output_tokens,
        total_cache_read_tokens: total.cache_read_tokens,
        total_cache_write_tokens: total.cache_write_tokens,
        total_tokens: total.total_tokens(),
        estimated_cost: total.estimated_cost,
        actual_cost: total.actual_cost,
        cost_usd: total.cost(),
        unbilled_cost_usd: total.unbilled_cost,
        total_hours: report.seconds / 3600.0,
        avg_session_duration: ratio(report.seconds, report.ended),
        avg_messages_per_session: ratio(total.messages as f64, total.sessions),
        avg_tokens_per_session: ratio(total.total_tokens() as f64, total.sessions),
        user_messages: report.user_messages,
        assistant_messages: report.assistant_messages,
        tool_messages: report.tool_messages,
        date_range_start: report.range.map(|(first, _)| first),
        date_range_end: report.range.map(|(_, last)| last),
    }
}

fn models(report: &Report) -> Vec<pb::ModelInsight> {
    let models = report.models.iter().map(|(model, usage)| {
        with_usage!(ModelInsight, usage, model: model.clone(), reasoning_tokens: usage.reasoning_tokens, api_calls: usage.api_calls)
    });
    let mut models: Vec<_> = models.collect();
    models.sort_by_key(|model| Reverse((model.total_tokens, model.sessions)));
    models
}

fn platforms(report: &Report) -> Vec<pb::PlatformInsight> {
    let platforms = report.sources.iter();
    let mut platforms: Vec<_> = platforms
        .map(|(source, usage)| with_usage!(PlatformInsight, usage, platform: source.clone(), messages: usage.messages))
        .collect();
    platforms.sort_by_key(|platform| Reverse(platform.sessions));
    platforms
}

fn jobs(report: &Report) -> Vec<pb::JobInsight> {
    let jobs = report.jobs.iter().map(|((profile, job_id), usage)| pb::JobInsight {
        profile: profile.clone(),
        job_id: job_id.clone(),
        runs: usage.sessions,
        total_tokens: usage.total_tokens(),
        cost_usd: usage.cost(),
    });
    let mut jobs: Vec<_> = jobs.collect();
    jobs.sort_by(|left, right| right.cost_usd.total_cmp(&left.cost_usd));
    jobs
}

fn profile_totals(report: &Report, profile: String) -> pb::ProfileInsight {
    let usage = report.profiles.get(&profile).copied().unwrap_or_default();
    pb::ProfileInsight {
        profile,
        sessions: usage.sessions,
        messages: usage.messages,
        total_tokens: usage.total_tokens(),
        cost_usd: usage.cost(),
    }
}

fn daily(report: &Report) -> Vec<pb::DailyUsage> {
    let rows = report.daily.iter().map(|((date, model, source), usage)| {
        with_usage!(DailyUsage, usage, date: date.to_string(), model: model.clone(), source: source.clone(), messages: usage.messages)
    });
    rows.collect()
}

fn tools(report: &Report) -> Vec<pb::ToolInsight> {
    let total = report.tools.values().sum();
    let tools = report.tools.iter().map(|(tool, &count)| pb::ToolInsight {
        tool: tool.clone(),
        count,
        percentage: ratio(count as f64, total) * 100.0,
    });
    let mut tools: Vec<_> = tools.collect();
    tools.sort_by_key(|tool| Reverse(tool.count));
    tools
}

fn skills(report: &Report) -> pb::SkillInsights {
    let (loads, edits) =
        report.skills.values().fold((0, 0), |sum, used| (sum.0 + used.views, sum.1 + used.edits));
    let mut ranked: Vec<_> =
        report.skills.iter().map(|(skill, used)| (used.total(), used, skill)).collect();
    ranked.sort_by(|left, right| right.partial_cmp(left).unwrap_or(Ordering::Equal));
    let top_skills = ranked.into_iter().map(|(total_count, used, skill)| pb::SkillInsight {
        skill: skill.clone(),
        view_count: used.views,
        manage_count: used.edits,
        total_count,
        percentage: ratio(total_count as f64, loads + edits) * 100.0,
        last_used_at: used.last_used,
    });
    let summary = pb::SkillSummary {
        total_skill_loads: loads,
        total_skill_edits: edits,
        total_skill_actions: loads + edits,
        distinct_skills_used: report.skills.len() as i64,
    };
    pb::SkillInsights { summary: Some(summary), top_skills: top_skills.collect() }
}

fn activity(report: &Report) -> pb::ActivityInsights {
    let by_day = WEEKDAYS.into_iter().zip(report.weekdays);
    let by_day: Vec<_> =
        by_day.map(|(day, count)| pb::WeekdayCount { day: day.into(), count }).collect();
    let by_hour: Vec<_> =
        (0..).zip(report.hours).map(|(hour, count)| pb::HourCount { hour, count }).collect();
    pb::ActivityInsights {
        busiest_day: by_day
            .iter()
            .filter(|day| day.count > 0)
            .min_by_key(|day| Reverse(day.count))
            .cloned(),
        busiest_hour: by_hour
            .iter()
            .filter(|hour| hour.count > 0)
            .min_by_key(|hour| Reverse(hour.count))
            .copied(),
        active_days: report.dates.len() as i64,
        max_streak: report.longest_streak() as i64,
        by_day,
        by_hour,
    }
}

fn records(report: &Report, names_profiles: bool) -> Vec<pb::RecordSession> {
    let records = report.records.iter().map(|(kind, record)| {
        let (label, value) = kind.describe(record.amount);
        let date = record.date.strftime("%b %d").to_string();
        pb::RecordSession {
            label: label.into(),
            session_id: match names_profiles {
                true => format!("@session:{}/{}", record.profile, record.session_id),
                false => record.session_id.clone(),
            },
            value,
            date,
        }
    });
    records.collect()
}
