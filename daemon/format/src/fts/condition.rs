//! Whether the search indexes are whole.

use rusqlite::{Connection, Result};

use super::catalog::{CJK_STALE, Family, Index, STALE};
use super::ddl::Selection;
use super::gap::Gap;
use super::old_indexes;
use crate::meta;
use crate::schema::exists;

/// What keeps the indexes from answering a search in full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    /// Hermes met corruption and dropped the triggers.
    pub stale: bool,
    /// A Hermes without the CJK tokenizer dropped that index's triggers.
    pub cjk_stale: bool,
    /// A table or trigger is missing, or belongs to another layout.
    pub incomplete: bool,
    /// Ids indexed so far, and ids to index, of a rebuild under way.
    pub backfill: Option<(i64, i64)>,
    /// Pages of a discarded index have yet to be freed.
    pub old_indexes: bool,
}

impl Condition {
    pub fn of(conn: &Connection) -> Result<Self> {
        let mut condition = Self {
            stale: meta::number(conn, STALE)?.is_some(),
            cjk_stale: meta::number(conn, CJK_STALE)?.is_some()
                && exists(conn, Family::Cjk.table())?,
            old_indexes: !old_indexes::tables(conn)?.is_empty()
                || meta::number(conn, old_indexes::ABANDONED)?.is_some(),
            ..Self::default()
        };
        let gap = Gap::of(conn)?.map(|gap| gap.markers);
        for family in Family::ALL {
            let Some(index) = Index::find(conn, family)? else {
                condition.incomplete |= family.has_remains(conn)?;
                continue;
            };
            let triggers = family.trigger_sql(conn)?;
            if triggers.len() < 3 {
                condition.incomplete |= family != Family::Cjk || !triggers.is_empty();
                continue;
            }
            // Hermes 0.19.0 fills a gap in a newer layout's triggers with its own.
            condition.incomplete |=
                index.columns.len() > 1 && !triggers.iter().all(|sql| sql.contains("high_water"));
            let markers = index.markers();
            if let Some(high_water) =
                meta::number(conn, markers.high_water)?.filter(|_| gap != Some(markers))
            {
                let progress = meta::number(conn, markers.progress)?.unwrap_or(0);
                condition.backfill.get_or_insert((progress, high_water));
            }
        }
        Ok(condition)
    }

    /// Whether only a rebuild from the start can make the indexes whole.
    pub fn needs_reset(&self) -> bool {
        self.stale || self.incomplete
    }

    pub fn is_rebuilding(&self) -> bool {
        self.backfill.is_some() || self.old_indexes
    }
}

impl Index {
    /// How many messages it lacks, and how many it holds that no longer exist. Those that a rebuild
    /// has yet to reach do not count.
    pub fn coverage(&self, conn: &Connection) -> Result<(i64, i64)> {
        let (table, markers) = (self.table(), self.markers());
        let source = self.source.as_deref().unwrap_or("messages");
        let filter = if self.is_inline() {
            Selection::current(conn, self)?.filter("m")
        } else {
            "1".to_owned()
        };
        let gap = [
            meta::number(conn, markers.progress)?.unwrap_or(0),
            meta::number(conn, markers.high_water)?.unwrap_or(0),
        ];
        conn.query_row(
            &format!(
                "SELECT (SELECT count(*) FROM {source} AS m WHERE NOT (m.id > ?1 AND m.id <= ?2)
                           AND NOT EXISTS (SELECT 1 FROM {table}_docsize AS d WHERE d.id = m.id) AND {filter}),
                        (SELECT count(*) FROM {table}_docsize AS d
                         WHERE NOT EXISTS (SELECT 1 FROM messages AS m WHERE m.id = d.id))"
            ),
            gap,
            |row| row.try_into(),
        )
    }
}
