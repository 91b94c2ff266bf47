//! Changes a database's journal mode on request.

use std::sync::Arc;

use base::{Cancel, Error, Reason, Result, Task, hermes_config};
use store::{JournalMode, Store, Who};

use super::Upkeep;

pub struct Change {
    pub previous: JournalMode,
    pub mode: JournalMode,
    /// What else has to be done for the mode to last.
    pub notes: Vec<String>,
}

/// An empty `wanted` changes nothing.
pub fn set(
    upkeep: &Arc<Upkeep>,
    store: &Arc<Store>,
    who: &Who,
    wanted: &str,
    cancel: &Cancel,
) -> Result<Change> {
    let previous = store.journal_mode(cancel)?;
    let wanted = match wanted.trim().to_ascii_lowercase().as_str() {
        "" => return Ok(Change { previous, mode: previous, notes: Vec::new() }),
        "wal" => JournalMode::Wal,
        "delete" => JournalMode::Delete,
        _ => return Err(Error::invalid("the journal mode must be wal or delete")),
    };
    let filesystem = store.info().filesystem;
    if wanted != previous {
        if wanted == JournalMode::Wal && !filesystem.suits_wal() {
            let message =
                format!("{} is on {}, where WAL can corrupt it", store.name, filesystem.name);
            return Err(Error::new(Reason::Unsupported, message)
                .remedy("Move the Hermes home to a native volume first."));
        }
        super::room::for_slices(store)?;
        // Closing the store would cut other upkeep short, so this waits for it.
        super::task::run(upkeep, store, "changing the journal mode", &Task::quiet(cancel), |_| {
            store.set_journal_mode(&who.clone().until(cancel), wanted)
        })?;
    }

    let config = hermes_config::read(&store.home).unwrap_or_default();
    let configured = config["database"]["journal_mode"].as_str().unwrap_or("wal");
    let note = (!configured.trim().eq_ignore_ascii_case(wanted.name())).then(|| {
        let path = store.home.join("config.yaml");
        format!(
            "Set `database.journal_mode: {}` in {}, so that Hermes agrees.",
            wanted.name(),
            path.display()
        )
    });
    Ok(Change { previous, mode: store.journal_mode(cancel)?, notes: note.into_iter().collect() })
}
