//! Receipts: expiring rows of `state_meta`, written in the same transaction as the write that they
//! stand for, so that a client can learn after a crash whether that write landed.

use std::sync::Arc;

use base::{Error, Result, clock};
use rusqlite::{Connection, OptionalExtension};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::{Store, Who};

const PREFIX: &str = "hermesd.receipt.";
/// The first key after all that start with the prefix.
const PREFIX_END: &str = "hermesd.receipt/";

const LIFETIME_SECONDS: f64 = 24.0 * 3600.0;
pub const MAX_REQUEST_ID_BYTES: usize = 200;

/// How many of the oldest receipts each new one checks for expiry. More than one, so that they go
/// faster than new ones come, with no timer and no pause.
const SWEPT_PER_WRITE: i64 = 4;

/// Stores or overwrites a receipt. The value is its expiry, a space, and `text`.
pub fn put(conn: &Connection, key: &str, text: &str) -> Result<()> {
    let value = format!("{:.0} {text}", clock::now() + LIFETIME_SECONDS);
    conn.prepare_cached("INSERT INTO state_meta (key, value) VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2")?
        .execute((format!("{PREFIX}{key}"), value))?;
    Ok(())
}

pub fn remove(conn: &Connection, key: &str) -> Result<()> {
    conn.execute("DELETE FROM state_meta WHERE key = ?1", [format!("{PREFIX}{key}")])?;
    Ok(())
}

pub fn get(conn: &Connection, key: &str) -> Result<Option<String>> {
    let mut query = conn.prepare_cached("SELECT value FROM state_meta WHERE key = ?1")?;
    let value: Option<String> =
        query.query_one([format!("{PREFIX}{key}")], |row| row.get(0)).optional()?;
    Ok(value.and_then(|value| Some(value.split_once(' ')?.1.to_owned())))
}

/// Removes the expired ones among the oldest receipts. Call it when adding one under a new key.
pub fn sweep(conn: &Connection) -> Result<()> {
    // Rowids follow the order of arrival. The `+` keeps SQLite from sorting the key index instead.
    // One that a wrong clock dated far ahead goes too, or it would shield all that came after it.
    conn.prepare_cached(
        "DELETE FROM state_meta WHERE CAST(value AS REAL) NOT BETWEEN ?3 AND ?3 + ?5 AND rowid IN
           (SELECT rowid FROM state_meta WHERE +key > ?1 AND +key < ?2 ORDER BY rowid LIMIT ?4)",
    )?
    .execute((PREFIX, PREFIX_END, clock::now(), SWEPT_PER_WRITE, 2.0 * LIFETIME_SECONDS))?;
    Ok(())
}

/// The receipt for a client's request id. It holds a digest of the request, so that another request
/// under the same id is refused and not answered with the first one's result.
#[derive(Clone)]
pub struct Once {
    key: String,
    digest: String,
}

impl Once {
    /// None for an empty id, which asks for no receipt. `request` gives all that the request asks for.
    pub fn new(
        scope: &str,
        request_id: &str,
        request: impl FnOnce() -> Vec<u8>,
    ) -> Result<Option<Self>> {
        if request_id.len() > MAX_REQUEST_ID_BYTES {
            return Err(Error::invalid(format!(
                "a request id has at most {MAX_REQUEST_ID_BYTES} bytes"
            )));
        }
        Ok((!request_id.is_empty()).then(|| Self {
            key: format!("{scope}.{request_id}"),
            digest: hex::encode(&Sha256::digest(request())[..8]),
        }))
    }

    /// What an earlier try of this request recorded. A receipt without a digest fits any request.
    pub fn get(&self, conn: &Connection) -> Result<Option<String>> {
        let Some(text) = get(conn, &self.key)? else { return Ok(None) };
        match text.strip_prefix('#').and_then(|rest| rest.split_once(' ')) {
            Some((digest, result)) if digest == self.digest => Ok(Some(result.to_owned())),
            Some(_) => Err(reused()),
            None => Ok(Some(text)),
        }
    }

    pub fn put(&self, conn: &Connection, result: &str) -> Result<()> {
        put(conn, &self.key, &format!("#{} {result}", self.digest))?;
        sweep(conn)
    }
}

/// The refusal of a request id that another request has.
pub fn reused() -> Error {
    Error::invalid("this request id was already used for a different request")
        .remedy("Nothing was changed now. Give each request an id of its own.")
}

impl Store {
    /// [`Store::write`], applied once for each receipt: a repeat gets the first one's result.
    pub fn write_once<T: Serialize + DeserializeOwned + Send + 'static>(
        self: &Arc<Self>,
        who: Who,
        once: Option<Once>,
        mut write: impl FnMut(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Some(once) = once else { return self.write(who, write) };
        self.write(who, move |conn| {
            if let Some(earlier) = once.get(conn)? {
                return serde_json::from_str(&earlier).map_err(|_| reused());
            }
            let result = write(conn)?;
            once.put(conn, &serde_json::to_string(&result)?)?;
            Ok(result)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_expired_receipts_are_swept() {
        let conn = Connection::open_in_memory().unwrap();
        conn.execute_batch(
            "CREATE TABLE state_meta (key TEXT PRIMARY KEY, value TEXT);
             INSERT INTO state_meta VALUES ('hermesd.receipt.old', '5 x'), ('hermesd.other', '5'), ('last_vacuum', '5')",
        )
        .unwrap();
        put(&conn, "new", "a b").unwrap();
        sweep(&conn).unwrap();
        assert_eq!(get(&conn, "old").unwrap(), None);
        assert_eq!(get(&conn, "new").unwrap().as_deref(), Some("a b"));
        assert_eq!(
            conn.query_one("SELECT count(*) FROM state_meta", [], |row| row.get::<_, i64>(0))
                .unwrap(),
            3
        );
    }
}
