//! Which of Hermes's search indexes a store has, and how far they can be trusted.

use rusqlite::Connection;

use crate::{
    Result,
    store::schema::{FtsLayout, Schema},
};

pub const WORDS: &str = "messages_fts";
pub const TRIGRAMS: &str = "messages_fts_trigram";
pub const CJK: &str = "messages_fts_cjk";

/// The default has no index, and so makes a search read every message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Indexes {
    /// The word index has every message.
    pub words: bool,
    /// It has only the start of a long tool result.
    pub tool_results_cut: bool,
    pub trigrams: bool,
    /// The trigram index has all the text of every message, each followed by two characters or more.
    pub trigrams_complete: bool,
    pub cjk: bool,
    /// Why the word index is not used.
    pub problem: Option<&'static str>,
}

impl Indexes {
    pub fn without(problem: &'static str) -> Self {
        Self { problem: Some(problem), ..Self::default() }
    }

    pub fn of(conn: &Connection) -> Result<Self> {
        let schema = Schema::of(conn)?;
        let kept_up = |table: &str| {
            ["", "_insert", "_update", "_delete"]
                .iter()
                .all(|part| schema.has(&format!("{table}{part}")))
        };
        let Some(layout) = schema.fts_layout() else { return Ok(Self::without("missing")) };
        if has_marker(conn, "fts_rebuild_high_water")?
            || has_marker(conn, "hermesd.fts_rebuild_high_water")?
        {
            return Ok(Self::without("being rebuilt"));
        }
        if has_marker(conn, "fts_stale")? || !kept_up(WORDS) || !spans_all(conn, WORDS)? {
            return Ok(Self::without("out of date"));
        }
        let trigrams = kept_up(TRIGRAMS);
        Ok(Self {
            words: true,
            tool_results_cut: layout == FtsLayout::Compact,
            trigrams,
            trigrams_complete: trigrams
                && layout == FtsLayout::Inline
                && spans_all(conn, TRIGRAMS)?,
            cjk: kept_up(CJK) && !has_marker(conn, "fts_cjk_stale")?,
            problem: None,
        })
    }

    /// Whether the indexes that claim every message have as many rows. It reads more than [`Self::of`] does.
    pub fn add_up(&self, conn: &Connection) -> Result<bool> {
        let count = |table: &str| {
            conn.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, i64>(0))
        };
        let messages = count("messages")?;
        for (claims_all, table) in [(self.words, WORDS), (self.trigrams_complete, TRIGRAMS)] {
            if claims_all && count(&format!("{table}_docsize"))? < messages {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn has_marker(conn: &Connection, key: &str) -> Result<bool> {
    Ok(conn.prepare_cached("SELECT 1 FROM state_meta WHERE key = ?")?.exists([key])?)
}

/// Whether an index has the first message and the last.
fn spans_all(conn: &Connection, table: &str) -> Result<bool> {
    let sql = format!(
        "SELECT 1 FROM (SELECT min(id) AS id FROM messages UNION ALL SELECT max(id) FROM messages) AS edge
         WHERE edge.id IS NOT NULL AND NOT EXISTS (SELECT 1 FROM {table}_docsize WHERE id = edge.id)"
    );
    Ok(!conn.prepare_cached(&sql)?.exists([])?)
}
