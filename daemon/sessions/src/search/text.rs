//! The text of a message, as a search sees it: what a person reads, and not the JSON that stores it.

use std::borrow::Cow;

use format::{cell, content, python_json};
use rusqlite::Row;
use serde_json::Value;

use super::chars::fold_into;

/// The columns of `messages AS m` that [`Text::read`] needs.
pub const COLUMNS: &str = "m.content, m.tool_name, m.tool_calls, m.role";

/// Stands between two values of JSON. It is white space, and unlike a line break it is not in real text.
pub const BETWEEN_VALUES: char = '\x0c';

/// A message's content, tool name, tool calls, and the ids of those calls.
pub struct Text<'a>(pub [Cow<'a, str>; 4]);

impl<'a> Text<'a> {
    /// From a row that starts with [`COLUMNS`].
    pub fn read(row: &'a Row) -> Self {
        let [stored, tool, calls, role] = [0, 1, 2, 3].map(|at| cell::text(row.get_ref_unwrap(at)));
        let (calls, ids) = tool_calls(&calls);
        Self([readable(stored, role == "tool"), tool, calls.into(), ids.into()])
    }

    pub fn plain(text: &'a str) -> Self {
        Self([text, "", "", ""].map(Cow::Borrowed))
    }

    /// Folds all of it into `buffer`, which a scan reuses.
    pub fn fold<'b>(&self, buffer: &'b mut String) -> &'b str {
        buffer.clear();
        for field in &self.0 {
            fold_into(field, buffer);
            buffer.push('\n');
        }
        buffer
    }
}

/// Of a multimodal message, the text parts and none of the image data.
fn readable(stored: Cow<'_, str>, is_tool_result: bool) -> Cow<'_, str> {
    if stored.starts_with(content::JSON_PREFIX) {
        return content::text_of(&stored).into_owned().into();
    }
    // Hermes puts lines of its own before and after some results.
    let is_json = |line: &&str| [r#"{""#, r#"[{""#, r#"[""#].iter().any(|it| line.starts_with(it));
    let start = match stored.trim_start() {
        _ if !is_tool_result => None,
        text if text.starts_with("{\n") || text.starts_with("[\n") => Some(0),
        _ => Some(stored.split_inclusive('\n').take_while(|it| !is_json(it)).map(str::len).sum()),
    };
    let Some(start) = start.filter(|&start| start < stored.len()) else { return stored };
    let mut text = stored[..start].to_owned();
    flatten(&stored[start..], &mut text);
    text.into()
}

/// Each call's name and arguments, and the calls' ids.
fn tool_calls(json: &str) -> (String, String) {
    let (mut text, mut ids) = (String::new(), String::new());
    if json.is_empty() {
        return (text, ids);
    }
    let Some(calls) = python_json::parse::<Vec<Value>>(json) else { return (json.to_owned(), ids) };
    for call in &calls {
        let function = call.get("function").unwrap_or(call);
        text.extend([function["name"].as_str().unwrap_or_default(), " "]);
        match function.get("arguments") {
            Some(Value::String(arguments)) => flatten(arguments, &mut text),
            other => flatten(&other.unwrap_or(call).to_string(), &mut text),
        }
        ids.extend([call["id"].as_str().unwrap_or_default(), " "]);
    }
    (text, ids)
}

/// Writes `{"city": "M\u00e1laga"}` as `city: Málaga`. It takes JSON that was cut short, and leaves
/// text before or after it as it is.
fn flatten(mut rest: &str, text: &mut String) {
    let mut depth = 0_usize;
    while let Some(c) =
        rest.chars().next().filter(|c| depth > 0 || c.is_whitespace() || "{[".contains(*c))
    {
        rest = &rest[c.len_utf8()..];
        match c {
            '{' | '[' => depth += 1,
            '}' | ']' => depth -= 1,
            '"' => rest = unquote(rest, text),
            ',' => {}
            c => text.push(c),
        }
        if "{[}],".contains(c) {
            text.push(BETWEEN_VALUES);
        }
    }
    text.push_str(rest);
}

/// Writes the string whose opening quote came just before `rest`, and returns what follows it.
fn unquote<'a>(mut rest: &'a str, text: &mut String) -> &'a str {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest.as_bytes()) {
        text.push_str(&rest[..at]);
        rest = &rest[at..];
        if let Some(after) = rest.strip_prefix('"') {
            return after;
        }
        let before = rest.len();
        let units = std::iter::from_fn(|| {
            let (digits, after) = rest.strip_prefix("\\u")?.split_at_checked(4)?;
            u16::from_str_radix(digits, 16).ok().inspect(|_| rest = after)
        });
        text.extend(char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
        if rest.len() == before {
            let mut after = rest[1..].chars();
            text.extend(after.next().map(|c| match c {
                'n' => '\n',
                'r' | 't' | 'b' | 'f' => ' ',
                c => c,
            }));
            rest = after.as_str();
        }
    }
    text.push_str(rest);
    ""
}
