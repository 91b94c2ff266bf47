//! Remembers which requests have changed the jobs, so that a retry is applied once and another
//! request with the same id is refused. The receipts are a top-level field of `jobs.json`, so each is
//! written together with its change.

use std::fmt::Debug;

use base::Result;
use serde_json::Value;
use sha2::{Digest, Sha256};
use store::receipts::{check_request_id, reused};

use super::Document;

/// A list of `ID REQUEST JOB`, newest first: hashes of the request's id and content, and the job's id.
const FIELD: &str = "hermesd_requests";
const KEPT: usize = 100;

/// The default has no id, and is never a retry.
#[derive(Default)]
pub struct Receipt {
    pub(crate) request_id: String,
    id_hash: String,
    request_hash: String,
}

impl Receipt {
    /// `request` must print its kind and all that it asks for.
    pub fn new(request_id: &str, request: &impl Debug) -> Result<Self> {
        check_request_id(request_id)?;
        Ok(Self {
            request_id: request_id.to_owned(),
            id_hash: format!("{:.16} ", hex::encode(Sha256::digest(request_id))),
            request_hash: format!("{:.8} ", hex::encode(Sha256::digest(format!("{request:?}")))),
        })
    }

    /// The id of the job that an earlier try of this request acted on.
    pub(crate) fn earlier<'a>(&self, document: &'a Document) -> Result<Option<&'a str>> {
        let saved = document.others.get(FIELD).and_then(Value::as_array).into_iter().flatten();
        let mut saved = saved.filter_map(Value::as_str).filter(|_| !self.request_id.is_empty());
        let found = saved.find_map(|receipt| receipt.strip_prefix(&self.id_hash));
        found.map(|rest| rest.strip_prefix(&self.request_hash).ok_or_else(reused)).transpose()
    }

    pub(crate) fn record(&self, document: &mut Document, job_id: &str) {
        if !self.request_id.is_empty() {
            let new = Value::from(format!("{}{}{job_id}", self.id_hash, self.request_hash));
            let old = document.others.get(FIELD).and_then(Value::as_array).into_iter().flatten();
            let all = [new].into_iter().chain(old.cloned()).take(KEPT).collect();
            document.others.insert(FIELD.to_owned(), all);
        }
    }
}
