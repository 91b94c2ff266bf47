//! Everything that reaches the terminal. Print with `say!`, never `println!`, which panics on a
//! closed pipe; and pass any text that a user or a model wrote through `plain`, or as JSON
//! through `plain_json`.

mod format;
pub mod markdown;
mod progress;
mod table;
mod text;
pub mod wire;

use std::{
    env,
    io::{self, BufRead, IsTerminal, Write},
};

use anyhow::Result;
pub use format::{ago, bytes, count, counted, dollars, duration, local_time, now};
pub use hermesd_proto::layout::text::{
    plain, plain_json, plain_json_bytes, plain_lines, shell_word,
};
pub use progress::Progress;
pub use table::Table;
pub use text::{fit, markup};

use crate::exit;

/// Prints a line, returning early on an error.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($argument)*)?
    }};
}
pub(crate) use say;

/// Prints the command's one JSON value.
pub fn json(value: &impl serde::Serialize) -> Result<()> {
    say!("{}", plain_json(&serde_json::to_string_pretty(value)?));
    Ok(())
}

/// Prints JSON on one line, for a caller that reads while the command goes on.
pub fn json_line(value: &impl serde::Serialize) -> Result<()> {
    say!("{}", plain_json(&serde_json::to_string(value)?));
    Ok(())
}

/// Prints to standard error, where it cannot spoil `--json` or a pipe.
pub fn note(message: &str) {
    _ = writeln!(io::stderr(), "{}", plain(message));
}

pub fn warn(message: &str) {
    note(&format!("warning: {message}"));
}

#[derive(Clone, Copy, Debug)]
pub enum Style {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

/// `text`, styled if standard output is a terminal and `NO_COLOR` is not set.
pub fn paint(text: &str, style: Style) -> String {
    let refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || env::var_os("TERM").is_some_and(|term| term == "dumb");
    if refused || !io::stdout().is_terminal() {
        text.to_owned()
    } else {
        format!("\x1b[{}m{text}\x1b[0m", style as u8)
    }
}

/// The terminal's width, or `COLUMNS`. `None` for a pipe, where nothing is cut.
pub fn width() -> Option<usize> {
    let of_terminal =
        || rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| usize::from(size.ws_col));
    env::var("COLUMNS")
        .ok()
        .and_then(|columns| columns.parse().ok())
        .or_else(of_terminal)
        .filter(|&columns| columns > 0)
}

/// Asks before something destructive, unless `--yes` was given. Fails on anything but a yes.
pub fn confirm(question: &str, yes: bool) -> Result<()> {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(exit::failed(
            format!("{question} There is no terminal to ask on."),
            "Pass --yes to go ahead.",
        ));
    }
    write!(io::stderr(), "{} [y/N] ", plain(question))?;
    let mut answer = String::new();
    io::stdin().lock().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(exit::failed("nothing was changed", "Answer y, or pass --yes, to go ahead.")),
    }
}
