//! Takes a secret out of the jobs.

use std::sync::Arc;

use base::Result;
use format::secret::Secret;
use serde_json::Value;

use super::Scheduler;
use crate::jobs::Write;

impl Scheduler {
    /// Masks it in every text of every job. Nothing else about a job changes.
    pub fn mask(&self, secret: &Secret) -> Result<()> {
        self.file.write(Write::Edit, &self.zone(), |document| {
            for job in document.jobs.iter_mut().filter(|job| secret.is_in(job.text().as_bytes())) {
                *job = Arc::new(
                    job.with(|record| record.values_mut().for_each(|it| mask(it, secret))),
                );
            }
            Ok(())
        })
    }
}

fn mask(value: &mut Value, secret: &Secret) {
    match value {
        Value::String(text) => {
            if let Some(masked) = secret.mask(text.as_bytes()) {
                *text = String::from_utf8_lossy(&masked).into_owned();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, secret)),
        Value::Object(fields) => fields.values_mut().for_each(|field| mask(field, secret)),
        _ => {}
    }
}
