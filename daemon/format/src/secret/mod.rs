//! A text that is to be erased: finds and masks it in bytes. `database` does the same in a SQLite file.

pub mod database;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;

use base::{At, Error, Result};
use regex::bytes::{NoExpand, Regex, RegexBuilder};

use crate::{content, python_json};

pub const MASK: &str = "[erased]";

/// Where the mask would break JSON: in a number, and after a backslash.
const PLAINER_MASKS: [&str; 2] = ["1", "n"];

const MIN_CHARS: usize = 8;
const MAX_BYTES: usize = 16 << 10;

/// A search index stores each word without the start that it shares with the one before. So much of the
/// end of a long word is still likely to be there.
const WORD_END: usize = 10;

const CHUNK: usize = 1 << 20;

/// It has no `Debug`, so that it cannot reach a log.
pub struct Secret {
    /// Each way in which it is written, in any ASCII letter case.
    spellings: Regex,
    /// Those, and what an index keeps of it.
    traces: Regex,
    longest: usize,
}

impl Secret {
    /// Without `force`, a short text is refused: it would also match what is no secret.
    pub fn new(text: &str, force: bool) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let refuse = |why: &str, remedy: &str| Err(Error::invalid(why).remedy(remedy));
        if text.is_empty() {
            return refuse("no text was given", "Give the secret on standard input.");
        } else if text.len() > MAX_BYTES {
            return refuse("the text is over 16 KiB", "Erase it in parts, such as line by line.");
        } else if text.chars().count() < MIN_CHARS && !force {
            return refuse(
                "the text has fewer than 8 characters, so it may match much that is no secret",
                "Look at where it is with --dry-run --force, then pass --force.",
            );
        }
        let unix = text.replace("\r\n", "\n");
        let mut spellings = BTreeSet::from([text.to_owned(), unix.replace('\n', "\r\n"), unix]);
        // A tool call's arguments are JSON inside JSON, and a message can quote that again.
        for _ in 0..3 {
            spellings.extend(spellings.clone().iter().flat_map(|spelling| escaped(spelling)));
        }
        let mut spellings = Vec::from_iter(spellings);
        spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        let words = text.split(|c: char| !c.is_ascii_alphanumeric());
        let word = words.max_by_key(|word| word.len()).filter(|word| word.len() >= MIN_CHARS);
        let word_end = word.map(|word| &word[word.len().saturating_sub(WORD_END)..]);
        let secret = Self {
            spellings: any_of(spellings.iter().map(String::as_str))?,
            traces: any_of(spellings.iter().map(String::as_str).chain(word_end))?,
            longest: spellings[0].len(),
        };
        if [MASK].iter().chain(&PLAINER_MASKS).any(|mask| secret.is_in(mask.as_bytes())) {
            return refuse(
                "the text is part of the mask that would replace it",
                "Give more of it.",
            );
        }
        Ok(secret)
    }

    pub fn is_in(&self, bytes: &[u8]) -> bool {
        self.spellings.is_match(bytes)
    }

    /// None if it is not there. JSON stays JSON.
    pub fn mask(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        if !self.is_in(bytes) {
            return None;
        }
        let with = |mask: &str| {
            let mut masked = bytes.to_vec();
            // A mask and its neighbours can spell the secret again. Each round takes some neighbour in.
            for _ in 0..bytes.len() {
                match self.spellings.replace_all(&masked, NoExpand(mask.as_bytes())) {
                    std::borrow::Cow::Owned(next) => masked = next,
                    std::borrow::Cow::Borrowed(_) => break,
                }
            }
            masked
        };
        let masked = with(MASK);
        if is_json(&masked) || !is_json(bytes) {
            return Some(masked);
        }
        Some(PLAINER_MASKS.into_iter().map(with).find(|it| is_json(it)).unwrap_or(masked))
    }

    /// False for a file that does not exist.
    pub fn is_in_file(&self, path: &Path) -> Result<bool> {
        self.search_path(&self.spellings, path)
    }

    pub fn is_in_open_file(&self, file: &File) -> Result<bool> {
        Ok(self.search(&self.spellings, file)?)
    }

    /// Whether a database file has the secret among its bytes, or what a search index would keep of it.
    pub fn has_trace_in_file(&self, path: &Path) -> Result<bool> {
        self.search_path(&self.traces, path)
    }

    fn search_path(&self, pattern: &Regex, path: &Path) -> Result<bool> {
        match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            opened => opened.and_then(|file| self.search(pattern, &file)).at(path),
        }
    }

    fn search(&self, pattern: &Regex, file: &File) -> std::io::Result<bool> {
        let size = file.metadata()?.len();
        let mut buffer = vec![0; (CHUNK as u64).min(size) as usize + self.longest];
        for start in (0..size).step_by(CHUNK) {
            let mut filled = 0;
            while let count @ 1.. = file.read_at(&mut buffer[filled..], start + filled as u64)? {
                filled += count;
            }
            if pattern.is_match(&buffer[..filled]) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// How JSON writers spell a text inside a string: as it is, in ASCII, and with escaped slashes.
fn escaped(text: &str) -> [String; 3] {
    let quoted = serde_json::Value::from(text).to_string();
    let inner = |quoted: &str| quoted[1..quoted.len() - 1].to_owned();
    let ascii = inner(&python_json::ascii(&quoted));
    [inner(&quoted), ascii.replace('/', "\\/"), ascii]
}

fn any_of<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Regex> {
    let literal =
        |text: &str| text.bytes().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
    let pattern = texts.map(literal).collect::<Vec<_>>().join("|");
    let built = RegexBuilder::new(&pattern)
        .unicode(false)
        .case_insensitive(true)
        .size_limit(256 << 20)
        .build();
    // The library's error quotes the pattern.
    built.map_err(|_| {
        Error::invalid("the text is too long to search for").remedy("Erase it in parts.")
    })
}

fn is_json(bytes: &[u8]) -> bool {
    let json = bytes.strip_prefix(content::JSON_PREFIX.as_bytes()).unwrap_or(bytes);
    matches!(json.first(), Some(b'[' | b'{'))
        && str::from_utf8(json).is_ok_and(python_json::is_valid)
}
