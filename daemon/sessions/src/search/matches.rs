//! Checks proposed messages against the query, and keeps each message once.
//!
//! Compaction copies the last messages of a transcript forward, into the same session or into its
//! continuation, and not always with their times. Of such copies the newest is kept.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use base::Result;
use format::cell;
use format::schema::Schema;
use rusqlite::types::Value;
use rusqlite::{CachedStatement, Connection, params_from_iter};

use super::filter::Condition;
use super::query::Query;
use super::text::{COLUMNS, Text};
use crate::lineage;
use crate::session::{self, VISIBLE};
use crate::tables::Tables;

struct Match {
    id: i64,
    session_id: String,
    compacted: bool,
}

pub struct Matches<'a> {
    conn: &'a Connection,
    query: &'a Query,
    condition: &'a Condition,
    load: CachedStatement<'a>,
    found: Vec<Match>,
    /// Positions in `found`, by conversation and digest of the message.
    alike: HashMap<(String, u64), Vec<usize>>,
    /// The first session of each session's compression chain.
    roots: HashMap<String, String>,
    hasher: RandomState,
    buffer: String,
}

impl<'a> Matches<'a> {
    pub fn new(
        conn: &'a Connection,
        schema: &Schema,
        query: &'a Query,
        condition: &'a Condition,
    ) -> Result<Self> {
        let compacted =
            if schema.has_column("messages", "compacted") { "m.compacted IS 1" } else { "0" };
        let load = conn.prepare_cached(&format!(
            "SELECT {COLUMNS}, m.tool_call_id, m.session_id, {compacted}, s.parent_session_id IS NOT NULL
             FROM messages AS m CROSS JOIN sessions AS s ON s.id = m.session_id
             WHERE m.id = ? AND {} AND {VISIBLE}",
            condition.sql
        ))?;
        let (found, alike, roots, hasher, buffer) = Default::default();
        Ok(Self { conn, query, condition, load, found, alike, roots, hasher, buffer })
    }

    pub fn count(&self) -> usize {
        self.found.len()
    }

    pub fn ids(&self) -> Vec<i64> {
        self.found.iter().map(|found| found.id).collect()
    }

    pub fn consider(&mut self, id: i64) -> Result<()> {
        let Some((new, digest, may_continue)) = self.verify(id)? else { return Ok(()) };
        let root = if may_continue { self.root(&new.session_id)? } else { new.session_id.clone() };
        let alike = self.alike.entry((root, digest)).or_default();
        // Equal messages that are both live in one session were really said twice.
        let is_copy =
            |known: &Match| known.compacted || new.compacted || known.session_id != new.session_id;
        match alike.iter().copied().find(|&position| is_copy(&self.found[position])) {
            Some(position) if self.found[position].id < id => self.found[position] = new,
            Some(_) => {}
            None => {
                alike.push(self.found.len());
                self.found.push(new);
            }
        }
        Ok(())
    }

    /// The message if it matches, with its digest and whether its session has a parent.
    fn verify(&mut self, id: i64) -> Result<Option<(Match, u64, bool)>> {
        let mut rows = self.load.query(params_from_iter(
            [&Value::from(id)].into_iter().chain(&self.condition.values),
        ))?;
        let Some(row) = rows.next()? else { return Ok(None) };
        if !self.query.matches(Text::read(row).fold(&mut self.buffer)) {
            return Ok(None);
        }
        let digest =
            self.hasher.hash_one([0, 2, 3, 4].map(|column| cell::text(row.get_ref_unwrap(column))));
        let session_id = cell::text(row.get_ref(5)?).into_owned();
        Ok(Some((Match { id, session_id, compacted: row.get(6)? }, digest, row.get(7)?)))
    }

    fn root(&mut self, session_id: &str) -> Result<String> {
        if let Some(root) = self.roots.get(session_id) {
            return Ok(root.clone());
        }
        let tables = &*Tables::of(self.conn)?;
        let Some(session) = session::find(self.conn, tables, session_id)? else {
            return Ok(session_id.to_owned());
        };
        let chain = lineage::chain_through(self.conn, tables, session)?;
        self.roots.extend(chain.iter().map(|part| (part.id.clone(), chain[0].id.clone())));
        Ok(chain[0].id.clone())
    }
}
