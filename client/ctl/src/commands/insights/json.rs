//! The report as JSON, in the shape of Hermes's own.

use hermesd_client::v1;
use serde_json::Value;

use super::job_names::JobNames;
use crate::output::wire::{array, object};

pub fn report(report: &v1::GetInsightsResponse, names: &JobNames) -> Value {
    let mut json = object!(report; days, source_filter, empty, generated_at, warnings);
    json["overview"] = object!(report.overview.unwrap_or_default();
        total_sessions, total_messages, total_tool_calls, total_input_tokens, total_output_tokens,
        total_cache_read_tokens, total_cache_write_tokens, total_tokens, estimated_cost, actual_cost,
        total_hours, avg_session_duration, avg_messages_per_session, avg_tokens_per_session,
        user_messages, assistant_messages, tool_messages, date_range_start, date_range_end,
        cost_usd, unbilled_cost_usd);
    json["models"] = array!(report.models;
        model, sessions, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens,
        reasoning_tokens, total_tokens, api_calls, tool_calls, cost, actual_cost, cost_usd);
    json["platforms"] = array!(report.platforms;
        platform, sessions, messages, input_tokens, output_tokens, cache_read_tokens,
        cache_write_tokens, total_tokens, tool_calls, cost, actual_cost, cost_usd);
    json["profiles"] = array!(report.profiles; profile, sessions, messages, total_tokens, cost_usd);
    let job = |job: &v1::JobInsight| {
        let mut row = object!(job; profile, job_id, runs, total_tokens, cost_usd);
        row["name"] = names.get(job).into();
        row
    };
    json["jobs"] = report.jobs.iter().map(job).collect();
    json["tools"] = array!(report.tools; tool, count, percentage);

    let skills = report.skills.clone().unwrap_or_default();
    json["skills"]["summary"] = object!(skills.summary.unwrap_or_default();
        total_skill_loads, total_skill_edits, total_skill_actions, distinct_skills_used);
    json["skills"]["top_skills"] = array!(skills.top_skills;
        skill, view_count, manage_count, total_count, percentage, last_used_at);

    let activity = report.activity.clone().unwrap_or_default();
    json["activity"] = object!(activity; active_days, max_streak);
    json["activity"]["by_day"] = array!(activity.by_day; day, count);
    json["activity"]["by_hour"] = array!(activity.by_hour; hour, count);
    json["activity"]["busiest_day"] =
        activity.busiest_day.map(|busiest| object!(busiest; day, count)).into();
    json["activity"]["busiest_hour"] =
        activity.busiest_hour.map(|busiest| object!(busiest; hour, count)).into();

    json["top_sessions"] = array!(report.top_sessions; label, session_id, value, date);
    json["daily"] = array!(report.daily;
        date, model, source, sessions, messages, tool_calls, input_tokens, output_tokens,
        cache_read_tokens, cache_write_tokens, total_tokens, cost, actual_cost, cost_usd);
    json
}
