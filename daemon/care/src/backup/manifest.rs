//! What a backup says about itself. This is a stored format: see `docs/reference/backup.md`.

use std::collections::BTreeMap;

use base::{Error, Reason, Result};
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

pub const NAME: &str = "manifest.json";
const FORMAT: &str = "hermesd-backup";
/// Raised only for a change that an older reader would get wrong. New fields and files are not one.
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Scheduled,
    Manual,
    Setup,
    PreRestore,
    PreMigration,
    PreDelete,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduled => "scheduled",
            Self::Manual => "manual",
            Self::Setup => "setup",
            Self::PreRestore => "pre-restore",
            Self::PreMigration => "pre-migration",
            Self::PreDelete => "pre-delete",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub format: String,
    pub version: u32,
    pub id: String,
    pub profile: String,
    pub created_at: f64,
    /// Text, so that a kind added later does not make the manifest unreadable.
    pub kind: String,
    pub label: String,
    /// Names the installation that took it, which alone may rotate it out.
    pub origin: String,
    /// Tells the profile from earlier ones of its name. Empty for the first.
    pub profile_id: String,
    pub hermesd: String,
    pub sessions: u64,
    pub messages: u64,
    pub cron_jobs: u64,
    /// Hermes's, of `state.db`.
    pub schema_version: i64,
    pub last_message: Option<LastMessage>,
    pub files: Vec<FileEntry>,
    /// What was wrong with the profile. Empty for a clean backup.
    pub notes: Vec<String>,
    /// The entries of the home that have files in `files.tar`.
    pub home_files: Vec<String>,
    pub left_out: Vec<LeftOut>,
    /// Where each board that was in none of the usual places was, by its path in the archive.
    pub elsewhere: BTreeMap<String, String>,
}

/// A file or folder of the home that a backup lacks, or lacks a part of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    pub path: String,
    /// The name of a [`Why`].
    pub reason: String,
}

#[derive(Clone, Copy)]
pub enum Why {
    Credentials,
    TooLarge,
    Link,
    Unreadable,
    Other,
}

impl Why {
    fn name(self) -> &'static str {
        match self {
            Self::Credentials => "credentials",
            Self::TooLarge => "too_large",
            Self::Link => "link",
            Self::Unreadable => "unreadable",
            Self::Other => "other",
        }
    }
}

impl LeftOut {
    pub fn new(path: &str, why: Why) -> Self {
        Self { path: path.to_owned(), reason: why.name().to_owned() }
    }

    pub fn is(&self, why: Why) -> bool {
        self.reason == why.name()
    }
}

/// The message with the highest id, and its time in whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastMessage {
    pub id: i64,
    pub timestamp: i64,
}

impl LastMessage {
    pub fn up_to(conn: &Connection, id: i64) -> Result<Option<Self>> {
        let sql = "SELECT id, coalesce(CAST(timestamp AS INTEGER), 0) FROM messages
                   WHERE id <= ?1 ORDER BY id DESC LIMIT 1";
        let row: Option<(i64, i64)> = conn.query_one(sql, [id], |row| row.try_into()).optional()?;
        Ok(row.map(|(id, timestamp)| Self { id, timestamp }))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    pub path: String,
    pub size_bytes: u64,
    pub sha256: String,
}

/// The file beside an archive, which lets it be listed without being fetched or decrypted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    #[serde(flatten)]
    pub manifest: Manifest,
    pub archive_size_bytes: u64,
    pub archive_sha256: String,
    pub recipients: Vec<String>,
    /// The sizes and times of the profile's files when they last held this data, or empty.
    pub stamp: String,
}

impl Manifest {
    pub fn new(profile: &str, kind: Kind, label: &str, origin: &str) -> Self {
        let now = jiff::Timestamp::now();
        let suffix = uuid::Uuid::new_v4().as_fields().1;
        Self {
            format: FORMAT.to_owned(),
            version: VERSION,
            id: format!("{}-{suffix:04x}", now.strftime("%Y%m%d-%H%M%S")),
            profile: profile.to_owned(),
            created_at: now.as_duration().as_secs_f64(),
            kind: kind.name().to_owned(),
            label: label.to_owned(),
            origin: origin.to_owned(),
            hermesd: env!("CARGO_PKG_VERSION").to_owned(),
            ..Self::default()
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: String,
            version: u32,
        }
        let head = serde_json::from_slice::<Head>(bytes).ok().filter(|head| head.format == FORMAT);
        let head = head.ok_or_else(|| damaged("its manifest is not that of a hermesd backup"))?;
        if head.version > VERSION {
            let message = format!(
                "the backup has format {}, and this hermesd reads up to {VERSION}",
                head.version
            );
            return Err(Error::new(Reason::Unsupported, message).remedy("Upgrade hermesd."));
        }
        serde_json::from_slice(bytes)
            .map_err(|error| damaged(format!("its manifest is malformed ({error})")))
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind.name()
    }

    /// Whether it was taken because something was about to be replaced, changed or deleted.
    pub fn is_safety_copy(&self) -> bool {
        let kinds = [Kind::Setup, Kind::PreRestore, Kind::PreMigration, Kind::PreDelete];
        kinds.into_iter().any(|kind| self.is(kind))
    }
}

/// When a backup was taken, from its id. None if the text is not an id.
pub fn time_of(id: &str) -> Option<f64> {
    let (time, suffix) = id.rsplit_once('-')?;
    u16::from_str_radix(suffix, 16).ok()?;
    let time = jiff::civil::DateTime::strptime("%Y%m%d-%H%M%S", time).ok()?;
    Some(time.to_zoned_datetime(jiff::tz::TimeZone::UTC).ok()?.timestamp().as_second() as f64)
}

pub const DAMAGED: &str = "BACKUP_DAMAGED";

/// The error for a backup that cannot be restored.
pub fn damaged(why: impl std::fmt::Display) -> Error {
    Error::new(Reason::Conflict, format!("the backup is damaged: {why}"))
        .named(DAMAGED)
        .remedy("Choose another one from `hermesctl backup list`.")
}
