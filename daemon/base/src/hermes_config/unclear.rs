//! Finds the settings that the daemon reads, and that Hermes ignores or takes to mean something else.
//!
//! Hermes reads most switches with Python's `bool()`, to which the text `"false"` is true. The daemon
//! does not follow it there, since that would delete conversations or run jobs against the user's word.

use std::path::Path;

use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use super::{Variables, is_off, is_on, loader_options, read_with, truthy, whole_number};

const WHOLE_NUMBERS: [&str; 4] = [
    "max_concurrent_sessions",
    "gateway.max_concurrent_sessions",
    "cron.max_parallel_jobs",
    "sessions.retention_days",
];

/// A clause for each. None quotes a value, which may have come from a secret variable.
pub fn list(home: &Path, config: &Value) -> Vec<String> {
    let written = |name: &str| name.split('.').try_fold(config, |section, key| section.get(key));
    let set = |name: &str| written(name).filter(|value| !value.is_null());
    let mut unclear = Vec::new();

    type Reading = fn(&Value) -> bool;
    let switches: [(&str, Reading, Reading); 3] = [
        ("sessions.auto_prune", truthy, is_on),
        ("sessions.vacuum_after_prune", truthy, |switch| !is_off(switch)),
        ("cron.catch_up_missed", |switch| *switch != false, |switch| !is_off(switch)),
    ];
    for (name, hermes, daemon) in switches {
        if let Some(switch) = written(name).filter(|switch| hermes(switch) != daemon(switch)) {
            let (theirs, ours) = if hermes(switch) { ("on", "off") } else { ("off", "on") };
            unclear.push(format!("`{name}` is {theirs} to Hermes and {ours} to hermesd"));
        }
    }
    for name in WHOLE_NUMBERS {
        if set(name).is_some_and(|number| whole_number(number).is_none()) {
            unclear.push(format!("`{name}` is not a whole number of 0 or more"));
        }
    }
    let is_known = |mode: &str| matches!(mode.trim().to_lowercase().as_str(), "wal" | "delete");
    if set("database.journal_mode").is_some_and(|mode| !mode.as_str().is_some_and(is_known)) {
        unclear.push(
            "`database.journal_mode` is neither `wal` nor `delete`, so it means `wal`".into(),
        );
    }
    match set("timezone").map(|zone| zone.as_str().map(str::trim)) {
        None | Some(Some("")) => {}
        Some(None) => unclear.push("`timezone` is not a name, so it is ignored".into()),
        Some(Some(zone)) => {
            if Variables::of(home).get("HERMES_TIMEZONE").is_some_and(|other| other != zone) {
                unclear.push("`timezone` differs from HERMES_TIMEZONE, which cron jobs follow although Hermes's gateway does not".into());
            }
        }
    }

    // These two are read differently by PyYAML and by the ruamel.yaml of newer Hermes.
    let mut literal = loader_options();
    (literal.duplicate_keys, literal.strict_booleans) = (DuplicateKeyPolicy::Error, true);
    match read_with(home, literal) {
        Err(_) => unclear.push("a key is repeated, for which newer Hermes refuses the file".into()),
        Ok(literal) => {
            let letter = literal["sessions"]["auto_prune"].as_str().unwrap_or_default();
            if letter.eq_ignore_ascii_case("n") && config["sessions"]["auto_prune"] == false {
                unclear
                    .push("`sessions.auto_prune` is on to older Hermes and off to hermesd".into());
            }
        }
    }
    unclear
}
