//! The `[backup]` table of the daemon's settings.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::keys::Recipient;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Whether backups are taken on a schedule.
    pub enabled: bool,
    pub interval_hours: Interval,
    /// Whether one is taken before a migration, and before a rule deletes conversations.
    pub safety_copies: bool,
    /// For each profile.
    pub keep: NonZeroUsize,
    /// For each profile.
    pub max_size_mb: u64,
    pub min_free_mb: u64,
    pub target: Option<Address>,
    pub recipients: Vec<Recipient>,
    pub identity_file: Option<PathBuf>,
    pub s3: S3,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enabled: true,
            interval_hours: Interval(Duration::from_secs(24 * 3600)),
            safety_copies: true,
            keep: const { NonZeroUsize::new(7).expect("seven is not zero") },
            max_size_mb: 5120,
            min_free_mb: 512,
            target: None,
            recipients: Vec::new(),
            identity_file: None,
            s3: S3::default(),
        }
    }
}

/// Where a target is.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Address {
    Folder(PathBuf),
    Bucket { name: String, prefix: String },
}

impl Address {
    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Bucket { .. })
    }
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const EXPECTED: &str = "expected an absolute folder or s3://bucket/prefix";
        if let Some(rest) = text.strip_prefix("s3://") {
            let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
            let well_formed = !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
            let bucket =
                Self::Bucket { name: name.to_owned(), prefix: prefix.trim_matches('/').to_owned() };
            return well_formed.then_some(bucket).ok_or(EXPECTED);
        }
        let path = match text.strip_prefix("~/") {
            Some(rest) => std::env::home_dir().ok_or(EXPECTED)?.join(rest),
            None => text.into(),
        };
        path.is_absolute().then_some(Self::Folder(path)).ok_or(EXPECTED)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(formatter),
            Self::Bucket { name, prefix } if prefix.is_empty() => write!(formatter, "s3://{name}"),
            Self::Bucket { name, prefix } => write!(formatter, "s3://{name}/{prefix}"),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct Interval(pub Duration);

impl TryFrom<f64> for Interval {
    type Error = &'static str;

    fn try_from(hours: f64) -> Result<Self, Self::Error> {
        let seconds =
            Some(hours * 3600.0).filter(|seconds| (1.0..=366.0 * 86400.0).contains(seconds));
        seconds.map(|seconds| Self(Duration::from_secs_f64(seconds))).ok_or(
            "expected hours between one second and one year; `enabled = false` turns scheduled backups off",
        )
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct S3 {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub access_key_id: Option<String>,
    pub secret_access_key: Option<String>,
}

/// Leaves out the keys.
impl fmt::Debug for S3 {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("S3").field("region", &self.region).finish_non_exhaustive()
    }
}
