//! Draws the picker on standard error, which leaves standard output for the answer.

use std::io::{self, Write};

use crossterm::{
    cursor::{Hide, MoveTo, Show},
    execute, queue,
    style::{Attribute, Print, SetAttribute},
    terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen},
};
use hermesd_client::v1::{Message, Session};
use unicode_width::UnicodeWidthStr;

use super::{super::common::minute, picker::Picker};
use crate::output::{ago, counted, fit, plain};

const KEYS: &str = "Type to filter · ↑↓ move · Enter choose · Esc leave";
/// The most lines that one message takes in the preview.
const MESSAGE_LINES: usize = 3;

type Line = (String, Attribute);
pub type Preview = Result<Vec<Message>, String>;

/// Gives the terminal back as it was when dropped.
pub struct Screen {
    /// The first row of the list that is in view.
    top: usize,
    pub list_rows: usize,
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self { top: 0, list_rows: 1 };
        execute!(io::stderr(), EnterAlternateScreen, Hide)?;
        Ok(screen)
    }

    pub fn draw(&mut self, picker: &Picker, preview: &Preview) -> io::Result<()> {
        // A terminal that was never given a size reports zero.
        let size = terminal::size()
            .ok()
            .filter(|(columns, rows)| *columns > 0 && *rows > 0)
            .unwrap_or((80, 24));
        let (width, height) = (usize::from(size.0) - 1, usize::from(size.1));
        self.list_rows = (height.saturating_sub(3) / 2).clamp(1, picker.total().max(1));
        self.top =
            self.top.clamp((picker.cursor + 1).saturating_sub(self.list_rows), picker.cursor);

        let heading = format!("{}/{}  > {}", picker.shown().len(), picker.total(), picker.filter);
        let mut lines = vec![(heading, Attribute::Bold)];
        let in_view = picker.shown().enumerate().skip(self.top).take(self.list_rows);
        lines.extend(
            in_view.map(|(position, session)| row(session, position == picker.cursor, width)),
        );
        lines.resize(1 + self.list_rows, (String::new(), Attribute::Reset));
        if let Some(session) = picker.selected() {
            let about = [
                &session.id,
                &session.model,
                &counted(session.totals.unwrap_or_default().message_count, "message"),
                &minute(session.started_at),
            ];
            let about: Vec<_> =
                about.into_iter().filter(|part| !part.is_empty()).map(String::as_str).collect();
            lines.push((format!("── {} ──", about.join(" · ")), Attribute::Bold));
            let transcript = transcript(preview);
            let room = height.saturating_sub(lines.len() + 1);
            lines.extend(transcript.iter().skip(transcript.len().saturating_sub(room)).cloned());
        }
        lines.resize(height.max(3) - 1, (String::new(), Attribute::Reset));
        lines.push((KEYS.into(), Attribute::Dim));

        let mut frame = Vec::new();
        for (number, (text, look)) in (0..size.1).zip(lines) {
            let text = fit(&plain(&text), width);
            queue!(
                frame,
                MoveTo(0, number),
                SetAttribute(look),
                Print(text),
                SetAttribute(Attribute::Reset)
            )?;
            queue!(frame, Clear(ClearType::UntilNewLine))?;
        }
        io::stderr().write_all(&frame)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        _ = execute!(io::stderr(), Show, LeaveAlternateScreen);
        _ = terminal::disable_raw_mode();
    }
}

fn row(session: &Session, selected: bool, width: usize) -> Line {
    let cell = |text: &str, columns: usize| {
        let text = fit(&plain(text), columns);
        format!("{text}{}", " ".repeat(columns.saturating_sub(text.width())))
    };
    let name = [&session.title, &session.preview]
        .into_iter()
        .find(|name| !name.is_empty())
        .unwrap_or(&session.id);
    let (name, source) = (cell(name, width.saturating_sub(26).max(10)), cell(&session.source, 10));
    let active = cell(&session.last_active.map_or("?".into(), ago), 10);
    let (mark, look) = if selected { ('>', Attribute::Reverse) } else { (' ', Attribute::Reset) };
    (format!("{mark} {name}  {source}  {active}"), look)
}

fn transcript(preview: &Preview) -> Vec<Line> {
    let messages = match preview {
        Ok(messages) => messages,
        Err(problem) => return vec![(format!("No preview: {problem}"), Attribute::Dim)],
    };
    let mut lines = Vec::new();
    for message in messages.iter().filter(|message| message.display_kind != "hidden") {
        let (look, most) = if message.role == "tool" {
            (Attribute::Dim, 1)
        } else {
            (Attribute::Reset, MESSAGE_LINES)
        };
        let said = message.content.lines().filter(|line| !line.trim().is_empty()).take(most);
        let speakers = [message.role.as_str()].into_iter().chain(std::iter::repeat(""));
        lines.extend(
            speakers.zip(said).map(|(speaker, line)| (format!("{speaker:>9}  {line}"), look)),
        );
    }
    lines
}
