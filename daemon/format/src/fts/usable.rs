//! Which of Hermes's search indexes a store has, and how far they can be trusted.

use base::Result;
use rusqlite::Connection;

use super::catalog::{CJK_STALE, Family, Index, Markers, STALE};
use super::ddl;
use super::gap::Gap;
use crate::meta;
use crate::schema::Schema;

pub const WORDS: &str = Family::Words.table();
pub const TRIGRAMS: &str = Family::Trigram.table();
pub const CJK: &str = Family::Cjk.table();

pub const DAMAGED: &str = "damaged";
const OUT_OF_DATE: &str = "out of date";

/// The default has no index, and so makes a search read every message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Indexes {
    /// The word index has every message, but for those of a [`Gap`].
    pub words: bool,
    /// It has only the start of a long tool result.
    pub tool_results_cut: bool,
    pub trigrams: bool,
    /// The trigram index has all the text of every message, each followed by two characters or more.
    pub trigrams_complete: bool,
    /// It has only the messages with CJK text.
    pub trigrams_only_cjk: bool,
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
        let kept_up = |family: Family| {
            schema.has(family.table()) && family.triggers().iter().all(|name| schema.has(name))
        };
        let is_marked = |key| meta::get(conn, key).map(|value| value.is_some());
        let Some(declaration) = schema.sql(WORDS) else { return Ok(Self::without("missing")) };
        let gap = Gap::of(conn)?.map(|gap| gap.markers);
        let is_rebuilt = |markers: Markers| {
            Ok::<_, rusqlite::Error>(gap != Some(markers) && is_marked(markers.high_water)?)
        };
        if is_rebuilt(Markers::EXTERNAL)? || is_rebuilt(Markers::INLINE)? {
            return Ok(Self::without("being rebuilt"));
        }
        if is_marked(STALE)? || !kept_up(Family::Words) || !spans_all(conn, WORDS)? {
            return Ok(Self::without(OUT_OF_DATE));
        }
        let (words, trigrams) =
            (Index::parse(Family::Words, declaration.to_owned()), kept_up(Family::Trigram));
        let trigrams_only_cjk =
            schema.sql(&Family::Trigram.triggers()[0]).is_some_and(ddl::keeps_only_cjk);
        Ok(Self {
            words: true,
            trigrams_only_cjk,
            tool_results_cut: words.is_compact(),
            trigrams,
            trigrams_complete: trigrams
                && words.is_inline()
                && !trigrams_only_cjk
                && spans_all(conn, TRIGRAMS)?,
            cjk: kept_up(Family::Cjk) && !is_marked(CJK_STALE)?,
            problem: None,
        })
    }

    /// Looks for the faults that make an index find too little without failing: rows that it never
    /// got, and entries that it has lost. It reads more than [`Self::of`] does.
    pub fn silent_problem(&self, conn: &Connection) -> Result<Option<&'static str>> {
        let (after, last) = gap_ids(conn)?;
        let count = |table: &str| {
            conn.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, i64>(0))
        };
        let (messages, samples) =
            (count("messages")? - last + after, [sample(conn, "ASC")?, sample(conn, "DESC")?]);
        for (_, table) in [(self.words, WORDS), (self.trigrams_complete, TRIGRAMS)]
            .into_iter()
            .filter(|(claims_all, _)| *claims_all)
        {
            if count(&format!("{table}_docsize"))? < messages {
                return Ok(Some(OUT_OF_DATE));
            }
            let mut finds =
                conn.prepare_cached(&format!("SELECT 1 FROM {table}(?) WHERE rowid = ?"))?;
            for (id, word) in samples.iter().flatten() {
                if !finds.exists((format!("\"{word}\""), id))? {
                    return Ok(Some(DAMAGED));
                }
            }
        }
        Ok(None)
    }
}

/// A message at one end of the store, and a word of it that every layout must have indexed.
fn sample(conn: &Connection, direction: &str) -> Result<Option<(i64, String)>> {
    let mut statement = conn.prepare_cached(&format!(
        "SELECT id, substr(content, 1, 200) FROM messages WHERE typeof(content) = 'text' AND NOT (id > ?1 AND id <= ?2)
 ORDER BY id {direction} LIMIT 20"
    ))?;
    let mut rows = statement.query(gap_ids(conn)?)?;
    while let Some(row) = rows.next()? {
        let start = row.get_ref(1)?.as_str().unwrap_or_default();
        // The last word may have been cut.
        let mut words = start.rsplit(' ').skip(1);
        if let Some(word) = words
            .find(|word| word.len() >= 3 && word.bytes().all(|byte| byte.is_ascii_alphabetic()))
        {
            return Ok(Some((row.get(0)?, word.to_owned())));
        }
    }
    Ok(None)
}

/// Whether an index has the first message and the last.
fn spans_all(conn: &Connection, table: &str) -> Result<bool> {
    let sql = format!(
        "SELECT 1 FROM (SELECT (SELECT min(id) FROM messages) AS id UNION ALL SELECT (SELECT max(id) FROM messages)) AS edge
         WHERE NOT (edge.id > ?1 AND edge.id <= ?2) AND NOT EXISTS (SELECT 1 FROM {table}_docsize WHERE id = edge.id)"
    );
    Ok(!conn.prepare_cached(&sql)?.exists(gap_ids(conn)?)?)
}

fn gap_ids(conn: &Connection) -> Result<(i64, i64)> {
    Ok(Gap::of(conn)?.map_or((0, 0), |gap| (gap.after, gap.last)))
}
