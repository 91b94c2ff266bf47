//! Receipts: expiring rows of `state_meta`, written in the same transaction as the write that they
//! stand for, so that a client can learn after a crash whether that write landed.

use std::sync::Arc;

use base::{Error, Result, clock};
use format::meta;
use rusqlite::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::{Store, Who};

const PREFIX: &str = "hermesd.receipt.";

const LIFETIME_SECONDS: f64 = 24.0 * 3600.0;
pub const MAX_REQUEST_ID_BYTES: usize = 200;

/// How many of the oldest receipts each new one checks for expiry. More than one, so that they go
/// faster than new ones come, with no timer and no pause.
const SWEPT_PER_WRITE: i64 = 4;

/// This many of the newest stay whatever their dates say. The clock may have jumped while no daemon ran.
const ALWAYS_KEPT: i64 = 1000;

/// Stores or overwrites a receipt. The value is its expiry, a space, and `text`.
pub fn put(conn: &Connection, key: &str, text: &str) -> Result<()> {
    let value = format!("{:.0} {text}", clock::now() + LIFETIME_SECONDS);
    Ok(meta::set(conn, &format!("{PREFIX}{key}"), &value)?)
}

pub fn remove(conn: &Connection, key: &str) -> Result<()> {
    Ok(meta::remove(conn, &format!("{PREFIX}{key}"))?)
}

pub fn get(conn: &Connection, key: &str) -> Result<Option<String>> {
    let value = meta::get(conn, &format!("{PREFIX}{key}"))?;
    Ok(value.and_then(|value| Some(value.split_once(' ')?.1.to_owned())))
}

/// Removes the expired ones among the oldest receipts. Call it when adding one under a new key.
pub fn sweep(conn: &Connection) -> Result<()> {
    // One that a wrong clock dated far ahead goes too, or it would shield all that came after it.
    let (earliest, latest) = clock::bounds();
    let valid = earliest..=latest + 2.0 * LIFETIME_SECONDS;
    Ok(meta::remove_expired(conn, PREFIX, valid, SWEPT_PER_WRITE, ALWAYS_KEPT)?)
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
        check_request_id(request_id)?;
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

pub fn check_request_id(request_id: &str) -> Result<()> {
    if request_id.len() > MAX_REQUEST_ID_BYTES {
        return Err(Error::invalid(format!(
            "a request id has at most {MAX_REQUEST_ID_BYTES} bytes"
        )));
    }
    Ok(())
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
    fn only_expired_receipts_are_swept_and_not_the_newest() {
        let conn = Connection::open_in_memory().unwrap();
        meta::create_table(&conn).unwrap();
        meta::set(&conn, "hermesd.other", "5").unwrap();
        meta::set(&conn, "hermesd.receipt.old", "5 x").unwrap();
        meta::set(&conn, "hermesd.receipt.ahead", "1e12 x").unwrap();
        put(&conn, "valid", "a b").unwrap();
        sweep(&conn).unwrap();
        assert_eq!(meta::with_prefix(&conn, PREFIX).unwrap().len(), 3);

        (0..ALWAYS_KEPT).for_each(|n| put(&conn, &n.to_string(), "").unwrap());
        sweep(&conn).unwrap();
        let left = ["old", "ahead", "valid"].map(|key| get(&conn, key).unwrap());
        assert_eq!(left, [None, None, Some("a b".to_owned())]);
        assert!(meta::get(&conn, "hermesd.other").unwrap().is_some());
    }
}
