//! The picker's state, and what each key does to it.

use crossterm::event::{Event, KeyCode, KeyEventKind, KeyModifiers};
use hermesd_client::v1::Session;

pub struct Picker {
    sessions: Vec<Session>,
    pub filter: String,
    /// Positions in `sessions` of those that pass the filter.
    shown: Vec<usize>,
    /// A position in `shown`.
    pub cursor: usize,
}

pub enum Outcome {
    Continue,
    Cancelled,
    Chosen(String),
}

impl Picker {
    pub fn new(sessions: Vec<Session>) -> Self {
        Self { shown: (0..sessions.len()).collect(), sessions, filter: String::new(), cursor: 0 }
    }

    pub fn shown(&self) -> impl ExactSizeIterator<Item = &Session> {
        self.shown.iter().map(|&position| &self.sessions[position])
    }

    pub fn total(&self) -> usize {
        self.sessions.len()
    }

    pub fn selected(&self) -> Option<&Session> {
        self.shown().nth(self.cursor)
    }

    pub fn handle(&mut self, event: &Event, page: usize) -> Outcome {
        let Event::Key(key) = event else { return Outcome::Continue };
        let (filter, last) = (self.filter.clone(), self.shown.len().saturating_sub(1));
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            _ if key.kind == KeyEventKind::Release => {}
            (KeyCode::Char('c' | 'd'), true) => return Outcome::Cancelled,
            (KeyCode::Esc, _) if filter.is_empty() => return Outcome::Cancelled,
            (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => {
                return self
                    .selected()
                    .map_or(Outcome::Continue, |session| Outcome::Chosen(session.id.clone()));
            }
            (KeyCode::Up, _) | (KeyCode::Char('p'), true) => {
                self.cursor = self.cursor.saturating_sub(1)
            }
            (KeyCode::Down, _) | (KeyCode::Char('n'), true) => {
                self.cursor = (self.cursor + 1).min(last)
            }
            (KeyCode::PageUp, _) => self.cursor = self.cursor.saturating_sub(page),
            (KeyCode::PageDown, _) => self.cursor = (self.cursor + page).min(last),
            (KeyCode::Home, _) => self.cursor = 0,
            (KeyCode::End, _) => self.cursor = last,
            (KeyCode::Esc, _) | (KeyCode::Char('u'), true) => self.filter.clear(),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => _ = self.filter.pop(),
            (KeyCode::Char(typed), false) => self.filter.push(typed),
            _ => {}
        }
        if self.filter != filter {
            self.refilter();
        }
        Outcome::Continue
    }

    fn refilter(&mut self) {
        let filter = self.filter.to_lowercase();
        let passes = |session: &Session| {
            let Session { id, title, preview, source, workspace, .. } = session;
            let text = format!("{id} {title} {preview} {source} {workspace}").to_lowercase();
            filter.split_whitespace().all(|word| text.contains(word))
        };
        self.shown =
            (0..self.sessions.len()).filter(|&position| passes(&self.sessions[position])).collect();
        self.cursor = 0;
    }
}
