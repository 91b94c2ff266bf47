//! Reads from the schema which search indexes a store has, and their shape.

use std::sync::LazyLock;

use regex::Regex;
use rusqlite::{Connection, Result};

use super::old_indexes;
use crate::schema::{exists, sql_of};

pub(super) const STALE: &str = "fts_stale";
pub(super) const CJK_STALE: &str = "fts_cjk_stale";

/// The tables in which FTS5 keeps an index, by suffix.
const SHADOWS: [&str; 5] = ["data", "idx", "content", "docsize", "config"];

static CONTENT_OPTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?i)\bcontent\s*=\s*['"]?(\w+)"#).expect("a valid pattern"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Words,
    Trigram,
    Cjk,
}

impl Family {
    pub const ALL: [Self; 3] = [Self::Words, Self::Trigram, Self::Cjk];

    pub const fn table(self) -> &'static str {
        match self {
            Self::Words => "messages_fts",
            Self::Trigram => "messages_fts_trigram",
            Self::Cjk => "messages_fts_cjk",
        }
    }

    /// Whether a schema object is part of a search index, or of a discarded one.
    pub fn owns(object: &str) -> bool {
        object.starts_with(old_indexes::PREFIX)
            || Self::ALL.iter().any(|family| {
                object == family.table() || family.shadows().iter().any(|name| name == object)
            })
    }

    pub(super) fn view(self) -> String {
        format!("{}_src", self.table())
    }

    pub(super) fn shadows(self) -> [String; 5] {
        SHADOWS.map(|suffix| format!("{}_{suffix}", self.table()))
    }

    pub(super) fn triggers(self) -> [String; 3] {
        ["insert", "delete", "update"].map(|event| format!("{}_{event}", self.table()))
    }

    /// The text of those of its three triggers that exist.
    pub(super) fn trigger_sql(self, conn: &Connection) -> Result<Vec<String>> {
        self.triggers().iter().filter_map(|name| sql_of(conn, name).transpose()).collect()
    }

    /// Whether any table, view or trigger of the family is left.
    pub(super) fn has_remains(self, conn: &Connection) -> Result<bool> {
        let names = [self.table().to_owned(), self.view()];
        for name in names.iter().chain(&self.shadows()).chain(&self.triggers()) {
            if exists(conn, name)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// What a rebuild makes of the indexes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    #[default]
    Same,
    /// Hermes's layout 3.
    Compact,
    /// Layout 0, with only CJK text in the trigram index. The word index is not rebuilt.
    TrigramsForCjk,
    /// The same layout, with all text back in the trigram index.
    AllTrigrams,
}

/// One FTS5 table.
#[derive(Clone, Debug)]
pub struct Index {
    pub family: Family,
    /// The table or view that it reads its text from. `None` if it stores a copy of its own.
    pub(crate) source: Option<String>,
    pub(crate) columns: Vec<&'static str>,
    /// Its `CREATE VIRTUAL TABLE` statement.
    pub(super) declaration: String,
}

impl Index {
    pub fn all(conn: &Connection) -> Result<Vec<Self>> {
        Family::ALL.iter().filter_map(|&family| Self::find(conn, family).transpose()).collect()
    }

    /// The indexes that triggers keep up to date.
    pub fn attached(conn: &Connection) -> Result<Vec<Self>> {
        let mut attached = Vec::new();
        for index in Self::all(conn)? {
            if index.family.trigger_sql(conn)?.len() == 3 {
                attached.push(index);
            }
        }
        Ok(attached)
    }

    pub(crate) fn find(conn: &Connection, family: Family) -> Result<Option<Self>> {
        let sql = sql_of(conn, family.table())?;
        Ok(sql
            .filter(|sql| sql.starts_with("CREATE VIRTUAL TABLE"))
            .map(|sql| Self::parse(family, sql)))
    }

    pub(super) fn parse(family: Family, declaration: String) -> Self {
        let source = CONTENT_OPTION.captures(&declaration).map(|found| found[1].to_owned());
        let columns = ["content", "tool_name", "tool_calls"]
            .into_iter()
            .filter(|column| declaration.contains(column))
            .collect();
        Self { family, source, columns, declaration }
    }

    pub fn table(&self) -> &'static str {
        self.family.table()
    }

    pub fn is_inline(&self) -> bool {
        self.source.is_none()
    }

    /// Whether it has the shape of Hermes's layout 3.
    pub fn is_compact(&self) -> bool {
        self.source == Some(self.family.view())
            && (self.family != Family::Trigram || !self.columns.contains(&"tool_calls"))
    }

    /// The `state_meta` keys that bound the ids still to be indexed.
    ///
    /// Hermes's own keys on an inline index would send its `optimize-storage` into an endless loop.
    pub(super) fn markers(&self) -> Markers {
        match (self.family, self.is_inline()) {
            (Family::Cjk, _) => Markers::CJK,
            (_, true) => Markers::INLINE,
            (_, false) => Markers::EXTERNAL,
        }
    }
}

/// Ids above `progress` and up to `high_water` are not indexed yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Markers {
    pub progress: &'static str,
    pub high_water: &'static str,
}

impl Markers {
    pub const INLINE: Self = Self {
        progress: "hermesd.fts_rebuild_progress",
        high_water: "hermesd.fts_rebuild_high_water",
    };
    pub const EXTERNAL: Self =
        Self { progress: "fts_rebuild_progress", high_water: "fts_rebuild_high_water" };
    pub const CJK: Self =
        Self { progress: "fts_cjk_rebuild_progress", high_water: "fts_cjk_rebuild_high_water" };
}
