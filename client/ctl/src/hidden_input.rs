//! Reads a secret or a key, which must never be an argument: other users can see those.

use std::io::{self, IsTerminal, Read, Write};

use anyhow::Result;
use crossterm::{
    event::{self, Event, KeyCode, KeyEventKind, KeyModifiers},
    terminal,
};

use crate::exit;

/// Far more than the daemon takes. It keeps a wrong file from being read whole.
const MAX_INPUT: u64 = 1 << 20;

/// From standard input. On a terminal it asks for `what`.
pub fn read(what: &str) -> Result<String> {
    if io::stdin().is_terminal() { ask(what) } else { read_all() }
}

fn read_all() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_INPUT).read_to_end(&mut bytes)?;
    String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(|| {
        exit::failed("the input is not UTF-8 text", "If it is UTF-16, save it as UTF-8.")
    })
}

/// Reads a line, or a paste of several, without showing it.
fn ask(what: &str) -> Result<String> {
    terminal::enable_raw_mode()?;
    let read = || -> Result<Option<String>> {
        write!(io::stderr(), "Paste the {what} and press Enter (it is not shown): ")?;
        let mut text = String::new();
        loop {
            let Event::Key(key) = event::read()? else { continue };
            match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                _ if key.kind == KeyEventKind::Release => {}
                (KeyCode::Char('c' | 'd'), true) | (KeyCode::Esc, _) => return Ok(None),
                // The rest of a paste is there at once.
                (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => {
                    if !event::poll(std::time::Duration::from_millis(50))? {
                        return Ok(Some(text));
                    }
                    text.push('\n');
                }
                (KeyCode::Backspace, _) => _ = text.pop(),
                (KeyCode::Tab, _) => text.push('\t'),
                (KeyCode::Char(letter), false) => text.push(letter),
                _ => {}
            }
        }
    };
    let text = read();
    terminal::disable_raw_mode()?;
    writeln!(io::stderr())?;
    text?.ok_or_else(|| {
        exit::failed(
            "nothing was changed",
            format!("Run it again when you have the {what} at hand."),
        )
    })
}
