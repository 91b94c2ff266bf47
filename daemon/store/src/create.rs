//! Making a new database, and telling a new one from one that has lost its contents.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use base::findings::Severity;
use base::{Cancel, Error, Reason, Result, files};
use format::schema::STATE_SCHEMA;
use layout::text::shell_word;
use rusqlite::{Connection, OpenFlags};

use crate::markers::Marker;
use crate::opener::open_plain;
use crate::{Kind, Store};

const STARTED_EMPTY: &str = "store_started_empty";

const CREATOR_WAIT: Duration = Duration::from_secs(2);

impl Store {
    pub(super) fn create_if_absent(&self) -> Result<()> {
        let seen = self.is_marked(Marker::Seen);
        self.let_creator_finish();
        let size = match self.path.metadata() {
            Ok(metadata) => Some(metadata.len()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error.into()),
        };
        if size.unwrap_or(0) == 0 {
            // Hermes would start such a database afresh, and whoever removed it may count on that.
            let starts_afresh = self.kind.is_auxiliary();
            if starts_afresh && size.is_none() {
                self.set_sidecars_aside()?;
            }
            // SQLite would discard the WAL of an empty database, and with it what can be salvaged.
            if files::size(&self.sidecar("-wal")) > 0 || (seen && size.is_some() && !starts_afresh)
            {
                return Err(Error::new(
                    Reason::NotADatabase,
                    "the file held history and is now empty or missing",
                ));
            }
            self.create(size.is_some())?;
            let may_be_loss = match self.kind {
                Kind::State => seen || size.is_some(),
                _ => starts_afresh && seen && size.is_some(),
            };
            if may_be_loss {
                let found = if size.is_some() { "an empty file" } else { "no file" };
                let finding = self.finding(
                    STARTED_EMPTY,
                    Severity::Warning,
                    format!("found {found}, and began a new store"),
                );
                let (hermesctl, part) = (self.hermesctl(), shell_word(self.id.path()));
                let remedy = format!(
                    "If it held anything, see `{hermesctl} backup list`, and run `{hermesctl} backup restore --only {part}`."
                );
                self.services.findings.raise(finding.remedy(remedy).until_dismissed());
            }
        }
        if !seen && let Err(error) = self.mark(Marker::Seen) {
            tracing::warn!(store = self.name, %error, "cannot record that the store exists");
        }
        Ok(())
    }

    /// Whether its file was found emptied, and Hermes has not made its tables again.
    pub fn is_still_emptied(self: &Arc<Self>, cancel: &Cancel) -> bool {
        let has_tables = |conn: &Connection| {
            Ok(conn
                .prepare("SELECT 1 FROM sqlite_schema WHERE tbl_name <> 'state_meta'")?
                .exists([])?)
        };
        self.services
            .findings
            .all()
            .iter()
            .any(|it| it.id == STARTED_EMPTY && it.subject == self.name)
            && matches!(self.read(cancel, has_tables), Ok(false))
    }

    /// A Hermes without the bridge may just have made the file. Were it replaced now, that Hermes
    /// would go on writing to one that has no name.
    fn let_creator_finish(&self) {
        let deadline = Instant::now() + CREATOR_WAIT;
        while self.path.metadata().is_ok_and(|file| file.len() == 0)
            && self.holders().iter().any(|holder| holder.writable)
            && Instant::now() < deadline
        {
            thread::sleep(CREATOR_WAIT / 50);
        }
    }

    /// Builds the file aside, since Hermes throws away a database that it finds empty.
    fn create(&self, over_empty_file: bool) -> Result<()> {
        let path = self.real_path();
        let folder = files::parent(&path);
        // Not `create_dirs`: a profile or a board that has been deleted must stay deleted.
        if folder != self.home && self.kind != Kind::Board && !folder.exists() {
            fs::create_dir(folder)?;
        }
        let staged = files::stage(&path)?;
        let conn = open_plain(staged.path(), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let schema = if self.kind == Kind::State { STATE_SCHEMA } else { "" };
        conn.execute_batch(&format!(
            "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY;
             BEGIN; PRAGMA user_version = 0; {schema} COMMIT; PRAGMA journal_mode = {}",
            self.preferred_mode().name()
        ))?;
        conn.close().map_err(|(_, error)| error)?;
        if over_empty_file {
            return files::commit(staged, &path);
        }
        layout::sync::all(staged.as_file())?;
        match staged.persist_noclobber(&path) {
            Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => {
                Err(failure.error.into())
            }
            _ => files::sync_parent(&path),
        }
    }
}
