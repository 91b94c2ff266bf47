//! The conversation that a session belongs to, as far as a search needs it.

use std::collections::HashMap;
use std::rc::Rc;

use base::Result;
use rusqlite::Connection;

use crate::lineage::{Conversation, LISTED};
use crate::tables::Tables;
use crate::{cron_session, session};

/// The sessions of one conversation.
pub struct Group {
    /// The id of the first.
    pub root: String,
    /// The cron job that it is a run of.
    pub job: Option<String>,
    pub titles: Vec<String>,
    session_ids: Vec<String>,
}

/// Reads each conversation once, however many of its sessions are asked for.
#[derive(Default)]
pub struct Groups(HashMap<String, Rc<Group>>);

impl Groups {
    pub fn of(&mut self, conn: &Connection, session_id: &str) -> Result<Rc<Group>> {
        if let Some(group) = self.0.get(session_id) {
            return Ok(Rc::clone(group));
        }
        let tables = &*Tables::of(conn)?;
        let (session_ids, titles) = match session::find(conn, tables, session_id)? {
            Some(session) => {
                let members = Conversation::containing(conn, tables, session, LISTED)?.members;
                members.into_iter().map(|member| (member.id, member.title)).unzip()
            }
            None => (vec![session_id.to_owned()], Vec::new()),
        };
        let root = session_ids[0].clone();
        let job = cron_session::job_of(&root).map(str::to_owned);
        let group = Rc::new(Group { root, job, titles, session_ids });
        self.0.extend(group.session_ids.iter().map(|id| (id.clone(), Rc::clone(&group))));
        Ok(group)
    }
}

impl Group {
    /// In order.
    pub fn message_ids(&self, conn: &Connection) -> Result<Vec<i64>> {
        let mut statement = conn.prepare_cached("SELECT id FROM messages WHERE session_id = ?")?;
        let mut ids = Vec::new();
        for session_id in &self.session_ids {
            for id in statement.query_map([session_id], |row| row.get(0))? {
                ids.push(id?);
            }
        }
        ids.sort_unstable();
        Ok(ids)
    }
}

/// The messages of all runs of a job, but for those that follow a compression.
pub fn message_ids_of_job(conn: &Connection, job: &str) -> Result<Vec<i64>> {
    let is_run = cron_session::is_run_of("session_id", "?1");
    let mut statement = conn.prepare_cached(&format!("SELECT id FROM messages WHERE {is_run}"))?;
    Ok(statement.query_map([job], |row| row.get(0))?.collect::<Result<_, _>>()?)
}
