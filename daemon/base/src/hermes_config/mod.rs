//! Hermes's own settings, from a home's `config.yaml` and `.env`, read as Hermes reads them.

mod unclear;
mod variables;

use std::path::Path;
use std::{fs, io};

use serde_json::Value;
use serde_saphyr::granit_parser::{Parser, Tag};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Options};

pub use self::variables::Variables;
use crate::findings::{Finding, Findings, Severity};
use crate::{At, Error, Result};

const UNREADABLE: &str = "hermes_config_unreadable";
const UNCLEAR: &str = "hermes_setting_unclear";

/// The file as JSON, with each `${VARIABLE}` replaced. A missing or empty file is null, which can be
/// indexed like any other value.
pub fn read(home: &Path) -> Result<Value> {
    read_with(home, loader_options())
}

/// As in Hermes's loader, the last of two equal keys wins, `.inf` spoils no other setting, and `010`
/// is eight.
fn loader_options() -> Options {
    serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        legacy_octal_numbers: true,
    }
}

fn read_with(home: &Path, options: Options) -> Result<Value> {
    let path = home.join("config.yaml");
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Value::Null),
        read => read.at(&path)?,
    };
    let invalid = |what: &str| {
        Error::invalid(format!("{} {what}", path.display())).remedy("Correct that file.")
    };
    if let Some(line) = line_of_unknown_tag(&text) {
        return Err(invalid(&format!("has a `!tag` that Hermes cannot load, at line {line}")));
    }
    match serde_saphyr::from_str_with_options(&text, options) {
        Ok(mut config @ (Value::Null | Value::Object(_))) => {
            if text.contains("${") {
                Variables::of(home).expand_in(&mut config);
            }
            Ok(config)
        }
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

/// Hermes takes a file with any tag but those of YAML 1.1 for an empty one.
fn line_of_unknown_tag(text: &str) -> Option<usize> {
    const KNOWN: &str = "null bool int float binary timestamp omap pairs set str seq map merge";
    let is_known = |tag: &Tag| {
        let name = tag.suffix_in_namespace("tag:yaml.org,2002:");
        tag.parts() == ("", "!") || name.is_some_and(|name| KNOWN.split(' ').any(|it| it == name))
    };
    let mut events = Parser::new_from_str(text).map_while(std::result::Result::ok);
    let (_, span) = events.find(|(event, _)| event.tag().is_some_and(|tag| !is_known(tag)))?;
    Some(span.start.line())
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

/// Keeps a finding open for each of these profiles, by name and home, whose file cannot be read or
/// has a setting that may not do what it seems to say.
pub fn review<'a>(findings: &Findings, profiles: impl Iterator<Item = (&'a str, &'a Path)>) {
    let finding = |(name, home)| {
        let (id, message, remedy) = match read(home).map(|config| unclear::list(home, &config)) {
            Ok(unclear) if unclear.is_empty() => return None,
            Ok(unclear) => (
                UNCLEAR,
                format!("in {}, {}", home.join("config.yaml").display(), unclear.join("; ")),
                "Correct that file. Write `true`, `false` and numbers without quotes.",
            ),
            Err(error) => (
                UNREADABLE,
                format!("Hermes's settings cannot be read: {error}"),
                "Correct that file, save it as UTF-8 and make it readable. If this stays, run `hermesctl daemon reload`.",
            ),
        };
        Some(
            Finding::new(id, Severity::Warning, message).subject(name).profile(name).remedy(remedy),
        )
    };
    let current = profiles.filter_map(finding).collect();
    findings.replace(|open| [UNREADABLE, UNCLEAR].contains(&open.id), current);
}

/// Also `12.0` and `"12"`, as Python's `int` reads them.
pub fn whole_number(value: &Value) -> Option<u64> {
    match value {
        Value::String(text) => text.trim().replace('_', "").parse().ok(),
        _ => value.as_f64().filter(|it| *it >= 0.0 && it.fract() == 0.0).map(|it| it as u64),
    }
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
