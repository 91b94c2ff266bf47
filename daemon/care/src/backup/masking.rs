//! Takes the credentials out of `config.yaml`, for a backup that is not encrypted. Hermes lets people write keys there.
//!
//! It goes line by line, so that comments and layout stay, and a file that does not parse is covered too.

use format::redact;

pub const CONFIG: &str = "config.yaml";
/// The first line of a copy in which a value has been emptied.
pub const HEADING: &str = "# hermesd emptied the values in this file that look like credentials.\n";

/// The file as a plain backup has it. It starts with [`HEADING`] if more than a comment has changed.
pub fn without_credentials(config: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(base::files::without_bom(config));
    let (mut masked, mut has_emptied) = (String::new(), false);
    // The indentation of a value that has been emptied. Deeper lines continue it.
    let mut emptied_at = None;
    // What a value on a line of its own is called: the key above it, or the option before it in a list.
    let mut name = String::new();
    for line in text.split_inclusive('\n') {
        let (body, indent) = (line.trim(), line.len() - line.trim_start().len());
        if body.is_empty() || emptied_at.is_some_and(|at| indent > at) {
            masked += if body.is_empty() { line } else { "" };
            continue;
        }
        emptied_at = None;
        if body.starts_with('#') {
            masked += &masked_comment(line);
            continue;
        }
        let item = body.trim_start_matches(['-', ' ']);
        let item = if let Some(rest) = body.strip_prefix("- ") {
            rest.trim_start()
        } else if item.is_empty() {
            item
        } else {
            body
        };
        let (key, value) = split_key(item);
        let (plain, comment) = value.split_at(
            value.find(" #").filter(|_| !value.starts_with(['"', '\''])).unwrap_or(value.len()),
        );
        let (plain, comment) = if value.starts_with('#') { ("", value) } else { (plain, comment) };
        if is_secret(key.unwrap_or(&name), plain) {
            let start = &line[..indent + body.len() - value.len()];
            masked += &format!("{start}\"\"\n");
            (has_emptied, emptied_at) = (
                true,
                Some(
                    indent + body.len()
                        - item.len()
                        - usize::from(key.is_none() && item.len() < body.len()),
                ),
            );
        } else {
            let start = indent + body.len() - comment.len();
            masked += &format!("{}{}", &line[..start], masked_comment(&line[start..]));
        }
        let option = unquoted(plain).strip_prefix("--").filter(|it| !it.contains('='));
        match key {
            Some(key) => key.clone_into(&mut name),
            None if option.is_some() || name.starts_with("--") => {
                name = option.map(|it| format!("--{it}")).unwrap_or_default()
            }
            None => {}
        }
    }
    match has_emptied {
        true => format!("{HEADING}{masked}").into_bytes(),
        false if masked == text => config.to_vec(),
        false => masked.into_bytes(),
    }
}

/// Whether the file has a value that [`without_credentials`] would empty.
pub fn has_credentials(config: &[u8]) -> bool {
    without_credentials(config.strip_prefix(HEADING.as_bytes()).unwrap_or(config))
        .starts_with(HEADING.as_bytes())
}

/// People keep their old keys in comments.
fn masked_comment(comment: &str) -> String {
    let text = comment.trim_end();
    redact::text(text) + &comment[text.len()..]
}

fn split_key(item: &str) -> (Option<&str>, &str) {
    let split = item.split_once(": ").or(item.strip_suffix(':').map(|key| (key, "")));
    match split.map(|(key, value)| (unquoted(key), value.trim_start())) {
        Some((key, value)) if !key.contains(['"', '\'', '{', '[', ' ', '#']) => (Some(key), value),
        _ => (None, item),
    }
}

fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let within = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or(within('\'')).unwrap_or(text)
}

fn is_secret(name: &str, value: &str) -> bool {
    let (name, value) = (name.to_ascii_lowercase(), unquoted(value));
    // Such as a count of tokens, or the phone number of a user who may write to the bot.
    let is_number = value.chars().all(|c| c.is_ascii_digit() || "+-._,[] \"'".contains(c));
    let is_variable = value.trim_start_matches("Bearer ").starts_with("${") && value.ends_with('}');
    let is_word =
        ["", "{}", "[]", "~", "null", "true", "false", "yes", "no", "on", "off", "auto", "none"]
            .contains(&value.to_ascii_lowercase().as_str());
    if is_word || is_variable || is_number && !name.contains("pass") {
        return false;
    }
    // These say where a secret is.
    let is_pointer = ["_env", "_file", "_path", "_url", "_cmd", "_command"]
        .iter()
        .any(|end| name.ends_with(end));
    // A block's text is on the lines below, and its name has to decide.
    let value = if value.starts_with(['|', '>']) { "a1B2c3D4e5F6g7H8" } else { value };
    let sample = if is_pointer { value.to_owned() } else { format!("{name}: {value}") };
    redact::text(&sample) != sample
}
