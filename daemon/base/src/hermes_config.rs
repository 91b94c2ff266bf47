//! Hermes's own settings, from a home's `config.yaml`.

use std::path::Path;
use std::{fs, io};

use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use crate::findings::{Finding, Findings, Severity};
use crate::{At, Error, Result};

const UNREADABLE: &str = "hermes_config_unreadable";

/// The file as JSON; a missing or empty one is null, which can be indexed like any other value.
pub fn read(home: &Path) -> Result<Value> {
    let path = home.join("config.yaml");
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Value::Null),
        read => read.at(&path)?,
    };
    let invalid = |what: &str| {
        Error::invalid(format!("{} {what}", path.display())).remedy("Correct that file.")
    };
    // As in Hermes's loader, the last of two equal keys wins, and `.inf` spoils no other setting.
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
    };
    match serde_saphyr::from_str_with_options(&text, options) {
        Ok(config @ (Value::Null | Value::Object(_))) => Ok(config),
        Ok(_) => Err(invalid("is not made of `key: value` lines")),
        // The parser's own message quotes the file, which holds keys.
        Err(error) => {
            let place = error.location().map_or(String::new(), |at| {
                format!(" at line {}, column {}", at.line(), at.column())
            });
            Err(invalid(&format!("is not valid YAML{place}")))
        }
    }
}

/// Whether a switch that is on by default has been turned off, with or without quotes.
pub fn is_off(switch: &Value) -> bool {
    match switch {
        Value::String(text) => {
            matches!(text.trim().to_lowercase().as_str(), "0" | "false" | "off" | "no")
        }
        _ => switch.as_bool() == Some(false) || switch.as_f64() == Some(0.0),
    }
}

/// Whether a switch that is off by default has plainly been turned on, with or without quotes.
pub fn is_on(switch: &Value) -> bool {
    match switch {
        Value::String(text) => {
            matches!(text.trim().to_lowercase().as_str(), "1" | "true" | "on" | "yes")
        }
        _ => switch.as_bool() == Some(true) || switch.as_f64().is_some_and(|number| number != 0.0),
    }
}

/// Python's `bool()`, which is how Hermes reads most switches. The text `"false"` is true.
pub fn truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}

/// Keeps one finding open for each of these profiles, by name and home, whose file cannot be read.
pub fn review<'a>(findings: &Findings, profiles: impl Iterator<Item = (&'a str, &'a Path)>) {
    let unreadable: Vec<_> =
        profiles.filter_map(|(name, home)| Some((name, read(home).err()?))).collect();
    findings.clear_where(|finding| {
        finding.id == UNREADABLE && unreadable.iter().all(|(name, _)| *name != finding.subject)
    });
    for (name, error) in unreadable {
        let message = format!("Hermes's settings cannot be read: {error}");
        let finding = Finding::new(UNREADABLE, Severity::Warning, message);
        findings.raise(finding.subject(name).profile(name).remedy(
            "Correct that file, save it as UTF-8 and make it readable. If this stays, run `hermesctl daemon reload`.",
        ));
    }
}

/// Also `12.0` and `"12"`, as Python's `int` reads them.
pub fn whole_number(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Value> {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("config.yaml"), text).unwrap();
        read(home.path())
    }

    #[test]
    fn reads_the_file_as_people_save_it() {
        let config = parse("\u{feff}timezone: UTC\r\n\r\nsessions:\r\n  auto_prune: yes\r\ntimezone: Asia/Tokyo\r\n").unwrap();
        assert_eq!(config["timezone"], "Asia/Tokyo");
        assert_eq!(config["sessions"]["auto_prune"], true);
        assert_eq!(parse("# nothing yet\n").unwrap(), Value::Null);
    }

    #[test]
    fn a_mistake_is_placed_but_not_quoted() {
        let error = parse("a: 1\napi_key: [secret\n").unwrap_err();
        assert!(error.message.contains("line") && !error.message.contains("secret"), "{error}");
    }
}
