//! What a gateway's record says, set against whether its process runs.

use base::hermes_config::whole_number;
use serde_json::Value;

use super::file::{Record, time};
use super::inherited;
use crate::holder::{Holder, Liveness, Started};

/// The states that a gateway records on its way out.
const FINAL_STATES: [&str; 2] = ["stopped", "startup_failed"];

#[derive(Debug, Default)]
pub struct Gateway {
    pub state: String,
    pub recorded_state: String,
    pub holder: Option<Holder>,
    pub liveness: Option<Liveness>,
    pub exit_reason: Option<String>,
    pub desired_state: Option<String>,
    pub active_agents: u32,
    pub platforms: Vec<Platform>,
    pub served_profiles: Vec<String>,
    pub updated_at: Option<f64>,
}

#[derive(Debug)]
pub struct Platform {
    pub name: String,
    pub state: String,
    pub error_code: Option<String>,
    pub error_message: Option<String>,
    pub updated_at: Option<f64>,
}

impl Gateway {
    /// Looks the process up, so it blocks.
    pub fn of(record: Option<&Record>) -> Self {
        let Some(record) = record else {
            return Self { state: "absent".into(), ..Self::default() };
        };
        let started = record
            .get("start_time")
            .and_then(whole_number)
            .map_or(Started::Unrecorded, Started::Ticks);
        let holder = Holder::of(record, started);
        let liveness = holder.map(|holder| holder.liveness());
        let gone = liveness.is_none_or(|liveness| liveness == Liveness::Dead);
        let recorded_state = text(record.get("gateway_state")).unwrap_or_default();
        let state = match recorded_state.as_str() {
            state if FINAL_STATES.contains(&state) => state,
            // Only a supervisor has written so far.
            _ if holder.is_none() => "absent",
            _ if gone => "dead",
            "" => "starting",
            state => state,
        };
        let agents = record.get("active_agents").and_then(whole_number).filter(|_| !gone);
        let start = holder.and_then(|holder| holder.running());
        let platforms = inherited::reported(record, start.map(|start| start.epoch));
        let served = record.get("served_profiles").filter(|_| !gone);
        let served = served.and_then(Value::as_array).into_iter().flatten();
        Self {
            state: state.to_owned(),
            recorded_state,
            holder,
            liveness,
            exit_reason: text(record.get("exit_reason")),
            desired_state: text(record.get("desired_state")),
            active_agents: agents.and_then(|count| count.try_into().ok()).unwrap_or(0),
            platforms: platforms.map(|(name, fields)| Platform::of(name, fields, gone)).collect(),
            served_profiles: served.filter_map(|name| text(Some(name))).collect(),
            updated_at: time(record.get("updated_at")),
        }
    }

    /// Whether it has not stopped, as far as the daemon can see.
    pub fn runs(&self) -> bool {
        self.liveness.is_some_and(|liveness| liveness != Liveness::Dead)
            && !FINAL_STATES.contains(&self.state.as_str())
    }

    /// Whether it went without saying so, and without being told to.
    pub fn died(&self) -> bool {
        self.state == "dead" && self.desired_state.as_deref() != Some("stopped")
    }
}

impl Platform {
    fn of(name: &str, fields: &Value, gateway_gone: bool) -> Self {
        let state = match text(fields.get("state")).unwrap_or_default().as_str() {
            "connected" | "connecting" | "retrying" if gateway_gone => "disconnected".into(),
            state => state.to_owned(),
        };
        Self {
            name: name.to_owned(),
            state,
            error_code: text(fields.get("error_code")),
            error_message: text(fields.get("error_message")),
            updated_at: time(fields.get("updated_at")),
        }
    }
}

fn text(value: Option<&Value>) -> Option<String> {
    match value? {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}
