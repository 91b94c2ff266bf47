//! Environment variables as Hermes sees them in one home: its `.env` overrides the environment.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use regex::{Captures, Regex};
use serde_json::Value;

use crate::files;

/// python-dotenv's grammar. Rust's dotenv crates follow the shell's, in which an apostrophe in a
/// bare value swallows the lines after it.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"^[ \t]*(?:export[ \t]+)?'?(?<name>[^=#\s']+)'?[ \t]*=[ \t]*";
    let value =
        r#"'(?<single>(?:\\'|[^'])*)'|"(?<double>(?:\\"|[^"])*)"|(?<bare>.*?)(?:[ \t]+#.*)?$"#;
    Regex::new(&format!("(?mR){name}(?:{value})")).expect("valid")
});
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{(?:env:)?(?<name>[^}:]+)(?::-(?<default>[^}]*))?\}").expect("valid")
});

pub struct Variables(HashMap<String, String>);

impl Variables {
    pub fn of(home: &Path) -> Self {
        let bytes = fs::read(home.join(".env")).unwrap_or_default();
        let text = String::from_utf8_lossy(files::without_bom(&bytes));
        let mut variables = Self(HashMap::new());
        for line in ASSIGNMENT.captures_iter(&text) {
            let value = ["single", "double", "bare"].into_iter().find_map(|form| line.name(form));
            let value =
                REFERENCE.replace_all(value.map_or("", |it| it.as_str()), |it: &Captures| {
                    let default = it.name("default").map_or("", |default| default.as_str());
                    variables.raw(&it["name"]).unwrap_or_else(|| default.to_owned())
                });
            variables.0.insert(line["name"].to_owned(), value.into_owned());
        }
        variables
    }

    /// Trimmed. `None` if it is not set, or blank.
    pub fn get(&self, name: &str) -> Option<String> {
        Some(self.raw(name)?.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn raw(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned().or_else(|| env::var(name).ok())
    }

    /// Replaces `${NAME}` in each text of `config.yaml`. There, Hermes knows no defaults, and leaves
    /// a variable that is not set as it was written.
    pub(super) fn expand_in(&self, config: &mut Value) {
        let value_of = |it: &Captures| {
            let value = self.raw(it["name"].trim()).filter(|_| it.name("default").is_none());
            value.unwrap_or_else(|| it[0].to_owned())
        };
        match config {
            Value::String(text) => *text = REFERENCE.replace_all(text, value_of).into_owned(),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.expand_in(field)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.expand_in(item)),
            _ => {}
        }
    }
}
