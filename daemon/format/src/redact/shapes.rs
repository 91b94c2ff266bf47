//! Finds secrets by their own shape, or by their place in a URL or header.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::compile;

/// Keys that their issuers mark with a prefix. `\n` may be an escape that was never decoded.
static KEY: LazyLock<Regex> = LazyLock::new(|| {
    let dashed = "pplx|tvly|xai|hsk|fc|fw|pypi|xapp|xox[a-z]|gl(?:pat|oas|dt|cbt|ptt|ft|imt|agent|soat|ffct|wt)";
    let underscored = "sk|rk_live|gh[pousr]|github_pat|hf|r8|npm|do[op]_v1|gsk|syt|fal|exa|ntn|bb_live|am|brv|mem0|retaindb|fw|fpk";
    let plain = format!(
        r"(?:(?:{dashed})-|(?:{underscored})_|AIza|gAAAA|GR1348941|SG\.)[\w=-]{{10,}}(?:\.[\w-]{{20,}})?"
    );
    let dotted = r"(?:sk|glrtr?|pk-lf)-[\w=-](?:\.{0,4}[\w=-]){7,}";
    compile(&format!(r"(?-u)(?:\b|\\[nrt])({plain}|{dotted}|A[KS]IA[A-Z0-9]{{16}})"))
});

/// Whichever group of a pattern takes part in a match is the secret.
static OTHERS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let parameter = "(?i-u:code|session|jwt|key|auth|sig|[a-z-]*signature)";
    [
        r"(-----BEGIN[A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END[A-Z ]*PRIVATE KEY[A-Z ]*-----|\z))",
        // JSON web tokens, Telegram's bot tokens, Zhipu's keys, and phone numbers.
        r"(?-u)(eyJ[\w-]{10,}(?:\.[\w=-]{4,}){0,2})",
        r"(?-u)(\d{8,}:[\w-]{30,})",
        r"(?-u)\b([0-9a-f]{32}\.[[:alnum:]]{16,})",
        r"(\+[1-9]\d{6,})",
        // Before a credential, only a well-known scheme is sure not to be one itself.
        r#"(?i-u:authorization)\\*["']?\s*[:=]\s*(?:\\*["'])?(?:(?i-u:bearer|basic|digest|token)\s+([^\s"']+)|((?:[A-Za-z][\w.+-]*\s+)?[^\s"']+))"#,
        r"(?i-u:bearer)\s+([A-Za-z0-9._~+/=-]{8,})",
        // In a URL: a password, a token in the user's place, and a database's password with a slash.
        r"://[^\s:/]*:([^\s/]+)@",
        r"://([^\s:/@]{8,})@",
        r"(?i-u:postgres|mysql|mariadb|mongodb|redis|amqp)[a-zA-Z0-9+]*://[^\s:]*:([^\s@]+)@",
        // In a query or a form, plainer names mark a secret.
        &format!(r"[?&]{parameter}=([^\s&]+)"),
        &format!(r"\A\s*{parameter}=([^\s&]+)&"),
    ]
    .map(compile)
    .into()
});

/// A key this long is taken to end with its line.
const WHOLE_KEY: usize = 36;

pub fn find(text: &str) -> Vec<Range<usize>> {
    let patterns = OTHERS.iter().chain([&*KEY]);
    let mut found: Vec<_> = patterns.flat_map(|pattern| secrets(pattern, text)).collect();
    found.extend(keys_without(text, |c| is_invisible(c) && !is_line_break(c)));
    let wrapped = keys_without(text, is_invisible).into_iter().filter(|key| {
        // What follows may be the next line of a .env file.
        let lines = text[key.clone()].split_once(is_line_break);
        lines.is_some_and(|(first, rest)| {
            first.chars().filter(|c| !is_invisible(*c)).count() < WHOLE_KEY
                && !rest.trim_end_matches('=').contains('=')
        })
    });
    found.extend(wrapped);
    found
}

fn secrets<'a>(pattern: &'a Regex, text: &'a str) -> impl Iterator<Item = Range<usize>> {
    pattern
        .captures_iter(text)
        .filter_map(|groups| Some(groups.iter().skip(1).flatten().next()?.range()))
}

fn is_line_break(c: char) -> bool {
    matches!(c, '\n' | '\r')
}

fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202f}' | '\u{2060}' | '\u{feff}')
}

/// The keys that appear once some characters are left out, as ranges of the whole text.
fn keys_without(text: &str, left_out: impl Fn(char) -> bool) -> Vec<Range<usize>> {
    if !text.contains(&left_out) {
        return Vec::new();
    }
    let joined = text.replace(&left_out, "");
    // Where each byte of `joined` is in `text`. The keys come in order, so one walk serves them all.
    let kept = text.char_indices().filter(|(_, c)| !left_out(*c));
    let mut places = kept.flat_map(|(at, c)| at..at + c.len_utf8()).enumerate();
    let mut place = |wanted| places.find(|(index, _)| *index == wanted).map(|(_, at)| at);
    secrets(&KEY, &joined)
        .filter_map(|key| Some(place(key.start)?..place(key.end - 1)? + 1))
        .collect()
}
