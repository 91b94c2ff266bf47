//! Hermes's own settings, from a home's `config.yaml`.

use std::{fs, io, path::Path};

use serde_json::Value;

use crate::error::{At, Error, Result};

/// The file as JSON; a missing or empty one is null, which can be indexed like any other value.
pub fn read(home: &Path) -> Result<Value> {
    let path = home.join("config.yaml");
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Value::Null),
        read => read.at(&path)?,
    };
    // As in Hermes's loader, the last of two equal keys wins.
    let options =
        serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    serde_saphyr::from_str_with_options(&text, options).map_err(|error| {
        // The parser's own message quotes the file, which holds keys.
        let place = error
            .location()
            .map_or(String::new(), |at| format!(" at line {}, column {}", at.line(), at.column()));
        Error::invalid(format!("{} is not valid YAML{place}", path.display()))
            .remedy("Correct that file.")
    })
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
