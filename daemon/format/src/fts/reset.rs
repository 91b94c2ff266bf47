//! The first stage of a rebuild: swaps the indexes for empty ones in one short transaction.
//!
//! `DROP TABLE` would read every page of an index, and fails on a damaged one. So the old tables
//! are renamed in the schema table instead, which reads none of their pages.

use rusqlite::{Connection, Result};

use super::catalog::{CJK_STALE, Family, Index, Layout, Markers, STALE};
use super::ddl::{self, Selection};
use super::{editing_schema, gap, old_indexes};
use crate::meta;
use crate::schema::exists;

#[derive(Clone, Copy, Debug, Default)]
pub struct Plan {
    pub layout: Layout,
    /// Hermes can load the CJK tokenizer here. If it cannot, a CJK index without triggers must
    /// stay so, or Hermes could not write a message.
    pub cjk_loadable: bool,
}

/// What one family becomes.
struct Replacement {
    index: Index,
    selection: Selection,
    keep_triggers: bool,
    attach: bool,
}

/// The caller supplies the transaction.
pub fn run(conn: &Connection, plan: Plan) -> Result<()> {
    editing_schema(conn, || {
        let replacements = replacements(conn, plan)?;
        for replacement in &replacements {
            discard(conn, replacement)?;
        }
        conn.execute_batch("PRAGMA writable_schema = RESET")?;
        create(conn, &replacements)?;
        if plan.layout == Layout::Compact {
            meta::set_number(conn, "fts_storage_version", 3)?;
            meta::remove(conn, "fts_optimize_available")?;
        }
        Ok(())
    })
}

fn replacements(conn: &Connection, plan: Plan) -> Result<Vec<Replacement>> {
    if plan.layout == Layout::TrigramsForCjk {
        let mut trigrams = replacement(conn, Family::Trigram, false, plan)?;
        trigrams.selection.only_cjk = trigrams.index.is_inline();
        return Ok(vec![trigrams]);
    }
    let mut families = Vec::new();
    for family in Family::ALL {
        if family.has_remains(conn)? {
            families.push(family);
        }
    }
    // A trigram index that is absent alone stays so: Hermes's SQLite may lack the tokenizer.
    if !families.contains(&Family::Words) {
        families.retain(|&family| family == Family::Cjk);
        families.extend([Family::Words, Family::Trigram]);
    }
    let external = match Index::find(conn, Family::Words)? {
        Some(words) => !words.is_inline(),
        None => exists(conn, &Family::Words.view())? || exists(conn, &Family::Trigram.view())?,
    };
    families.into_iter().map(|family| replacement(conn, family, external, plan)).collect()
}

fn replacement(
    conn: &Connection,
    family: Family,
    external: bool,
    plan: Plan,
) -> Result<Replacement> {
    let attach =
        family != Family::Cjk || plan.cjk_loadable || !family.trigger_sql(conn)?.is_empty();
    let found = Index::find(conn, family)?;
    if plan.layout == Layout::Compact && !found.as_ref().is_some_and(Index::is_compact) {
        let (index, selection) = (ddl::compact(family), Selection::compact(family));
        return Ok(Replacement { index, selection, keep_triggers: false, attach });
    }
    let declared = found.is_some();
    let index = found.unwrap_or_else(|| {
        if external || family == Family::Cjk { ddl::compact(family) } else { ddl::inline(family) }
    });
    let mut selection = Selection::current(conn, &index)?;
    let is_widened = plan.layout == Layout::AllTrigrams && std::mem::take(&mut selection.only_cjk);
    let keep_triggers = declared && !is_widened && index.can_keep_triggers(conn)?;
    Ok(Replacement { index, selection, keep_triggers, attach })
}

/// Takes a family out of the schema, leaving its pages to tables with the prefix of old indexes.
fn discard(conn: &Connection, replacement: &Replacement) -> Result<()> {
    let family = replacement.index.family;
    let remove = |name: &str| conn.execute("DELETE FROM sqlite_master WHERE name = ?1", [name]);
    let deduplicate = |name: &str| {
        conn.execute(
            "DELETE FROM sqlite_master WHERE name = ?1 AND rowid NOT IN
             (SELECT min(rowid) FROM sqlite_master WHERE name = ?1 GROUP BY rootpage)",
            [name],
        )
    };
    remove(family.table())?;
    for name in family.triggers().iter().chain([&family.view()]) {
        if replacement.keep_triggers {
            deduplicate(name)?
        } else {
            remove(name)?
        };
    }
    let batch = uuid::Uuid::new_v4().as_fields().0;
    for name in family.shadows() {
        deduplicate(&name)?;
        conn.execute(
            "UPDATE sqlite_master SET name = ?2 || rootpage, tbl_name = ?2 || rootpage,
                 sql = replace(sql, ?1, ?2 || rootpage)
             WHERE type = 'table' AND name = ?1",
            [&name, &format!("{}{name}_{batch:x}_", old_indexes::PREFIX)],
        )?;
    }
    Ok(())
}

fn create(conn: &Connection, replacements: &[Replacement]) -> Result<()> {
    for markers in [Markers::INLINE, Markers::EXTERNAL, Markers::CJK] {
        meta::remove(conn, markers.progress)?;
        meta::remove(conn, markers.high_water)?;
    }
    for key in
        [STALE, CJK_STALE, gap::GAP, "fts_rebuild_deferral", "fts_tool_full_content_high_water"]
    {
        meta::remove(conn, key)?;
    }
    let ids: (Option<i64>, Option<i64>) = conn.query_row(
        "SELECT (SELECT min(id) FROM messages), (SELECT max(id) FROM messages)",
        [],
        |row| row.try_into(),
    )?;
    for Replacement { index, selection, keep_triggers, attach } in replacements {
        if !keep_triggers {
            ddl::replace_view(conn, index, *selection)?;
        }
        conn.execute_batch(&index.declaration)?;
        if !attach {
            meta::set_number(conn, CJK_STALE, 1)?;
            continue;
        }
        if !keep_triggers {
            ddl::replace_triggers(conn, index, *selection)?;
        }
        if let (Some(first), Some(last)) = ids {
            meta::set_number(conn, index.markers().progress, first.saturating_sub(1))?;
            meta::set_number(conn, index.markers().high_water, last)?;
        }
    }
    Ok(())
}
