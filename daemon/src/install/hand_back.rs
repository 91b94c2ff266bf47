//! Returns the databases that the daemon switched to WAL to the journal mode that Hermes chose.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use base::{At, Error, Reason, Result};
use layout::databases::StoreId;
use layout::{DEFAULT_PROFILE, Root};
use rusqlite::{Connection, OpenFlags};

use crate::claim::Claim;

/// For a reader that is just leaving.
const BUSY_WAIT: Duration = Duration::from_secs(5);

/// Prints the name of each database that it switches. One that it cannot switch stays in WAL mode,
/// which Hermes can use, and stays marked for another try.
pub fn hand_back(root: &Root) -> Result<()> {
    let _claim = Claim::take(root)?;
    let mut outcome = Ok(());
    for marker in fs::read_dir(root.converted_dir()).into_iter().flatten().flatten() {
        let name = marker.file_name().to_string_lossy().replace('+', "/");
        let place =
            StoreId::try_from(name.clone()).ok().and_then(|id| root.place_of(DEFAULT_PROFILE, &id));
        let database = place.unwrap_or_else(|| root.path().join(&name));
        if database.exists() {
            if let Err(error) = leave_wal(&database) {
                outcome = Err(error.context(format_args!("{name} stays in WAL mode")));
                continue;
            }
            writeln!(std::io::stdout(), "{name}")?;
        }
        fs::remove_file(marker.path()).at(&marker.path())?;
    }
    outcome
}

fn leave_wal(database: &Path) -> Result<()> {
    let conn = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    conn.busy_timeout(BUSY_WAIT)?;
    conn.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")?;
    let mode: String =
        conn.pragma_update_and_check(None, "journal_mode", "delete", |row| row.get(0))?;
    if mode != "delete" {
        return Err(Error::new(Reason::Busy, "another process has it open"));
    }
    Ok(())
}
