//! Says what is deleted by age: by the daemon's rules, and by Hermes's, whose default differs by release.

use std::sync::Arc;

use base::{Cancel, hermes_config};
use care::upkeep::retention::{DEFAULT_DAYS, Rules};
use format::schema;
use serde_json::Value;
use store::Store;

use super::Doctor;
use super::hermes_defaults::Defaults;

/// The schema of the first release that prunes by default, 0.21.3.
const PRUNING_SCHEMA: i64 = 30;

pub fn describe(doctor: &Doctor, store: &Arc<Store>, cancel: &Cancel) -> String {
    let own = match Rules::of(&doctor.upkeep, store) {
        Ok(_) if store.has_newer_schema().unwrap_or(false) => Default::default(),
        Ok(rules) => rules.by_source,
        // That is a finding of upkeep's own.
        Err(error) => return error.message,
    };
    let own = own.iter().map(|(source, days)| format!("{source} after {days} days"));
    match own.chain(hermes_rule(doctor, store, cancel)).collect::<Vec<_>>().join(", ").as_str() {
        "" => "off; nothing is deleted by age".to_owned(),
        rules => format!("deletes {rules}"),
    }
}

fn hermes_rule(doctor: &Doctor, store: &Arc<Store>, cancel: &Cancel) -> Option<String> {
    let sessions = &hermes_config::read(&store.home).unwrap_or_default()["sessions"];
    let (default_days, why) = match sessions.get("auto_prune") {
        Some(switch) if hermes_config::is_on(switch) => (None, "Hermes's auto_prune".to_owned()),
        Some(switch) if hermes_config::truthy(switch) => (
            None,
            format!("Hermes takes `auto_prune: {switch}` as on; write `false` without quotes"),
        ),
        Some(_) => return None,
        None => {
            let (days, whose) = pruning_release(doctor, store, cancel)?;
            (
                days,
                format!(
                    "the default of {whose}; `sessions.auto_prune: false` in config.yaml ends it"
                ),
            )
        }
    };
    let days = match sessions.get("retention_days") {
        Some(Value::String(text)) => text.trim().to_owned(),
        Some(days) => days.to_string(),
        None => default_days.unwrap_or(DEFAULT_DAYS).to_string(),
    };
    Some(format!("all after {days} days ({why})"))
}

/// A Hermes that uses the store and prunes by default: after how many days, and where it is.
fn pruning_release(
    doctor: &Doctor,
    store: &Arc<Store>,
    cancel: &Cancel,
) -> Option<(Option<f64>, String)> {
    let mut newest_known = 0;
    let mut pythons = cron::known_pythons(&doctor.services.root);
    pythons.extend(doctor.python_on_path.lock().clone());
    for python in pythons {
        let defaults = doctor.hermes_defaults.get(&python, cancel);
        let Some(Defaults { schema, sessions, .. }) = defaults else { continue };
        if hermes_config::truthy(&sessions["auto_prune"]) {
            let whose = format!("the Hermes in {}", python.display());
            return Some((sessions["retention_days"].as_f64(), whose));
        }
        newest_known = newest_known.max(schema);
    }
    // A Hermes that setup never saw leaves its mark on the store.
    let schema = store.read(cancel, |conn| Ok(schema::version(conn)?)).ok()?;
    (schema > newest_known && schema >= PRUNING_SCHEMA)
        .then(|| (None, format!("the Hermes that brought this store to schema {schema}")))
}
