//! The statements that declare a search index: its table, its view and its triggers.
//!
//! An index that reads its text from a view is corrupted by any difference between that view and
//! its triggers, so both are generated here from the same expressions.

use rusqlite::{Connection, Result};

use super::catalog::{Family, Index};
use crate::content::JSON_PREFIX;
use crate::meta;
use crate::schema::{exists, sql_of};

/// Hermes indexes this many characters of a tool's output.
const TOOL_CHARACTERS: &str = "8192";

/// SQLite keeps the result of every `||`. Joining the short columns first copies the content once,
/// where Hermes's triggers copy it four times.
const JOINED_ONCE: &str = "|| (' '";

/// The sessions whose messages layout 3 puts in the trigram index.
const FOREGROUND: &str = "s.source NOT IN ('cron', 'subagent') AND json_extract(\
    CASE WHEN json_valid(s.model_config) THEN s.model_config ELSE '{}' END, '$._delegate_from') IS NULL";

/// Matches a text with a character that Hermes counts as Chinese, Japanese or Korean.
const HAS_CJK: &str = "GLOB '*[\u{3000}-\u{30ff}\u{3400}-\u{4dbf}\u{4e00}-\u{9fff}\u{ac00}-\u{d7af}\u{20000}-\u{2a6df}]*'";

/// An index in layout 0, which every Hermes understands.
pub(super) fn inline(family: Family) -> Index {
    declare(family, "content")
}

/// An index in layout 3.
pub(super) fn compact(family: Family) -> Index {
    let tool_calls = if family == Family::Trigram { "" } else { " tool_calls," };
    let view = family.view();
    declare(
        family,
        &format!("content, tool_name,{tool_calls} content='{view}', content_rowid='id'"),
    )
}

fn declare(family: Family, arguments: &str) -> Index {
    let tokenizer = match family {
        Family::Words => "",
        Family::Trigram => ", tokenize='trigram'",
        Family::Cjk => ", tokenize='cjk_unicode61'",
    };
    let table = family.table();
    Index::parse(family, format!("CREATE VIRTUAL TABLE {table} USING fts5({arguments}{tokenizer})"))
}

/// Which messages an index holds, and how much of each.
#[derive(Clone, Copy)]
pub(super) struct Selection {
    clip_tools: bool,
    skip_tools: bool,
    skip_background: bool,
    /// Hermes 0.19 asks the trigram index only for such text.
    pub only_cjk: bool,
}

impl Selection {
    /// The selection of layout 3.
    pub fn compact(family: Family) -> Self {
        Self {
            clip_tools: family == Family::Words,
            skip_tools: family != Family::Words,
            skip_background: family == Family::Trigram,
            only_cjk: false,
        }
    }

    /// The selection that the store has used for this index so far.
    pub fn current(conn: &Connection, index: &Index) -> Result<Self> {
        let family = index.family;
        let all =
            Self { clip_tools: false, skip_tools: false, skip_background: false, only_cjk: false };
        if index.is_inline() {
            let triggers = family.trigger_sql(conn)?;
            let clip_tools = triggers.iter().any(|sql| sql.contains(TOOL_CHARACTERS));
            let only_cjk = triggers.iter().any(|sql| keeps_only_cjk(sql));
            return Ok(Self { clip_tools, only_cjk, ..all });
        }
        if index.source != Some(family.view()) {
            return Ok(all);
        }
        let view = sql_of(conn, &family.view())?;
        let compact = Self::compact(family);
        let joins_sessions = view.is_none_or(|sql| sql.contains("sessions"));
        Ok(Self { skip_background: compact.skip_background && joins_sessions, ..compact })
    }

    fn content(self, row: &str) -> String {
        if self.clip_tools {
            format!(
                "CASE WHEN {row}.role = 'tool' \
                 THEN substr(coalesce({row}.content, ''), 1, {TOOL_CHARACTERS}) ELSE {row}.content END"
            )
        } else {
            format!("{row}.content")
        }
    }

    pub fn filter(self, row: &str) -> String {
        if self.only_cjk {
            // GLOB stops at the NUL that starts a multimodal message.
            return format!(
                "({row}.content {HAS_CJK} OR {row}.tool_calls {HAS_CJK} OR {row}.content BETWEEN char(0) AND char(1))"
            );
        }
        let role = if self.skip_tools { format!("{row}.role <> 'tool'") } else { "1".to_owned() };
        if self.skip_background {
            format!(
                "{role} AND EXISTS (SELECT 1 FROM sessions AS s \
                 WHERE s.id = {row}.session_id AND {FOREGROUND})"
            )
        } else {
            role
        }
    }

    /// The one value of an inline index.
    ///
    /// A multimodal message is a NUL, `json:` and its parts. Its strings are indexed without the
    /// base64 of its attachments, which would take several times their size and which nobody
    /// searches for. That also keeps NULs out, on which SQLite's versions disagree.
    pub fn inline_text(self, row: &str) -> String {
        let parts = format!("CAST(substr(CAST({row}.content AS BLOB), 7) AS TEXT)");
        format!(
            "coalesce(CASE WHEN {row}.content >= char(0) || 'json:' AND {row}.content < char(0) || 'json;' \
             AND json_valid({parts}) \
             THEN (SELECT group_concat(atom, ' ') FROM json_tree({parts}) WHERE type = 'text' \
             AND NOT (length(atom) > 1024 AND (atom GLOB 'data:*' OR key IS 'data'))) \
             ELSE {} END, '') \
             {JOINED_ONCE} || coalesce({row}.tool_name, '') || ' ' || coalesce({row}.tool_calls, ''))",
            self.content(row)
        )
    }

    pub fn values(self, index: &Index, row: &str) -> Vec<String> {
        let value = |column: &&str| match *column {
            "content" => self.content(row),
            other => format!("{row}.{other}"),
        };
        index.columns.iter().map(value).collect()
    }
}

pub(super) fn keeps_only_cjk(trigger: &str) -> bool {
    trigger.contains(HAS_CJK)
}

/// Creates the view that `index` reads, in place of any that exists.
pub(super) fn replace_view(conn: &Connection, index: &Index, selection: Selection) -> Result<()> {
    let view = index.family.view();
    conn.execute_batch(&format!("DROP VIEW IF EXISTS {view}"))?;
    if index.source.as_ref() != Some(&view) {
        return Ok(());
    }
    let values = selection.values(index, "m");
    let columns: Vec<_> = values
        .iter()
        .zip(&index.columns)
        .map(|(value, name)| format!("{value} AS {name}"))
        .collect();
    conn.execute_batch(&format!(
        "CREATE VIEW {view} AS SELECT m.id AS id, m.role AS role, {} FROM messages AS m WHERE {}",
        columns.join(", "),
        selection.filter("m")
    ))
}

pub(super) fn drop_triggers(conn: &Connection, family: Family) -> Result<()> {
    family
        .triggers()
        .iter()
        .try_for_each(|name| conn.execute_batch(&format!("DROP TRIGGER IF EXISTS {name}")))
}

/// Creates the three triggers of `index`, in place of any that exist.
pub(super) fn replace_triggers(
    conn: &Connection,
    index: &Index,
    selection: Selection,
) -> Result<()> {
    let table = index.table();
    let (add, remove) = if index.is_inline() {
        (inline_insert(table, selection), format!("DELETE FROM {table} WHERE rowid = old.id;"))
    } else {
        let columns = index.columns.join(", ");
        let select = |row| {
            format!(
                "{row}.id, {} WHERE {} AND {}",
                selection.values(index, row).join(", "),
                selection.filter(row),
                is_indexed(index, row)
            )
        };
        (
            format!("INSERT INTO {table} (rowid, {columns}) SELECT {};", select("new")),
            format!(
                "INSERT INTO {table} ({table}, rowid, {columns}) SELECT 'delete', {};",
                select("old")
            ),
        )
    };
    drop_triggers(conn, index.family)?;
    conn.execute_batch(&format!(
        "CREATE TRIGGER {table}_insert AFTER INSERT ON messages BEGIN {add} END;
         CREATE TRIGGER {table}_delete AFTER DELETE ON messages BEGIN {remove} END;
         CREATE TRIGGER {table}_update AFTER UPDATE OF content, tool_name, tool_calls, role ON messages
         WHEN old.content IS NOT new.content OR old.tool_name IS NOT new.tool_name
           OR old.tool_calls IS NOT new.tool_calls OR old.role IS NOT new.role
         BEGIN {remove} {add} END;"
    ))
}

fn inline_insert(table: &str, selection: Selection) -> String {
    let text = selection.inline_text("new");
    match selection.only_cjk {
        true => format!(
            "INSERT INTO {table} (rowid, content) SELECT new.id, {text} WHERE {};",
            selection.filter("new")
        ),
        false => format!("INSERT INTO {table} (rowid, content) VALUES (new.id, {text});"),
    }
}

/// Whether the index has the triggers of Hermes or of the daemon, so that a backfill adds what they would have.
pub(super) fn has_known_triggers(conn: &Connection, index: &Index) -> Result<bool> {
    if !index.is_inline() {
        return Ok(index.is_compact() && index.can_keep_triggers(conn)?);
    }
    let (table, triggers) = (index.table(), index.family.trigger_sql(conn)?);
    let [insert, _, _] = &triggers[..] else { return Ok(false) };
    let squeezed = |sql: &str| sql.to_lowercase().replace(char::is_whitespace, "");
    let joined = "coalesce(new.content, '') || ' ' || coalesce(new.tool_name, '') || ' ' || coalesce(new.tool_calls, '')";
    let known = [
        format!("INSERT INTO {table} (rowid, content) VALUES (new.id, {joined});"),
        inline_insert(table, Selection::current(conn, index)?),
    ];
    let is_body = |body| {
        squeezed(insert).ends_with(&squeezed(&format!("AFTER INSERT ON messages BEGIN {body} END")))
    };
    Ok(known.iter().any(is_body))
}

/// False for a row that a backfill has yet to reach. Deleting such a row from the index would
/// corrupt it.
fn is_indexed(index: &Index, row: &str) -> String {
    let markers = index.markers();
    format!(
        "({row}.id > {} OR {row}.id <= {})",
        meta::number_sql(markers.high_water),
        meta::number_sql(markers.progress)
    )
}

/// Whether a value is worth calling [`skip_attachments`] before it is stored.
pub fn is_costly(value: &[u8]) -> bool {
    value.len() > if value.starts_with(JSON_PREFIX.as_bytes()) { 16 << 10 } else { 1 << 20 }
}

/// Gives inline indexes triggers that leave attachments out, and that need less memory. Such an index
/// deletes by its own copy of the text, so the rows that it already holds stay valid.
pub fn skip_attachments(conn: &Connection) -> Result<()> {
    for index in Index::attached(conn)? {
        if index.indexes_attachments(conn)? {
            replace_triggers(conn, &index, Selection::current(conn, &index)?)?;
        }
    }
    Ok(())
}

impl Index {
    /// Whether [`skip_attachments`] would change its triggers.
    pub fn indexes_attachments(&self, conn: &Connection) -> Result<bool> {
        let triggers = self.family.trigger_sql(conn)?;
        Ok(self.is_inline() && !triggers.iter().any(|sql| sql.contains(JOINED_ONCE)))
    }

    /// Whether its view and triggers can stay as they are through a rebuild.
    pub(super) fn can_keep_triggers(&self, conn: &Connection) -> Result<bool> {
        // An index straight on `messages` had triggers that clipped what its source does not.
        let Some(view) = self.source.as_deref().filter(|&source| source != "messages") else {
            return Ok(false);
        };
        let triggers = self.family.trigger_sql(conn)?;
        let high_water = self.markers().high_water;
        Ok(exists(conn, view)?
            && triggers.len() == 3
            && triggers.iter().all(|sql| sql.contains(high_water)))
    }
}
