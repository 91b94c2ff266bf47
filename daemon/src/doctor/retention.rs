//! Says what is deleted by age: by the daemon's rules, and by Hermes's, whose default differs by release.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use base::{Cancel, hermes_config};
use care::upkeep::hermes::Defaults;
use care::upkeep::retention::{DEFAULT_DAYS, Rules};
use format::schema;
use serde_json::Value;
use store::Store;

use super::Doctor;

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
        Some(switch) if is_true_in_python(switch) => (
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
    for python in known_pythons(doctor) {
        let Some(Defaults { schema, sessions }) = Defaults::of(&python) else { continue };
        if is_true_in_python(&sessions["auto_prune"]) {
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

fn known_pythons(doctor: &Doctor) -> BTreeSet<PathBuf> {
    let setup = doctor.services.root.setup().unwrap_or_default();
    // An upgrade can point the same command at a new environment.
    let behind_command = setup.hermes.and_then(|it| layout::launcher::interpreter(&it));
    let bridged = setup.environments.into_iter().map(|environment| environment.python);
    let on_path = doctor.python_on_path.lock().clone();
    setup.python.into_iter().chain(on_path).chain(behind_command).chain(bridged).collect()
}

fn is_true_in_python(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(items) => !items.is_empty(),
        other => hermes_config::is_on(other),
    }
}
