//! Conversions for the messages of `common.proto`.

use base::findings::{Finding, Severity};
use care::backup::survey::Kept;
use hermesd_proto::v1 as pb;
use store::{State, Store};

impl ConvertFrom<Finding> for pb::Finding {
    fn convert_from(finding: Finding) -> Self {
        let Finding { id, subject, profile, severity, message, remedy, since, until_dismissed } =
            finding;
        let severity = match severity {
            Severity::Info => pb::Severity::Info,
            Severity::Warning => pb::Severity::Warning,
            Severity::Error => pb::Severity::Error,
        };
        Self {
            id: id.to_owned(),
            severity: severity.into(),
            message,
            remedy,
            profile,
            subject,
            since,
            until_dismissed,
        }
    }
}

/// Reads file sizes, so it belongs in blocking work.
impl ConvertFrom<&Store> for pb::StoreInfo {
    fn convert_from(store: &Store) -> Self {
        let info = store.info();
        let state = match info.state {
            State::Owned => pb::StoreState::Owned,
            State::Shared => pb::StoreState::Shared,
            State::Damaged => pb::StoreState::Damaged,
        };
        Self {
            profile: store.profile.clone(),
            name: store.name.clone(),
            path: store.path.display().to_string(),
            state: state.into(),
            journal_mode: info.journal_mode.map_or("", |mode| mode.name()).to_owned(),
            size_bytes: info.size_bytes,
            wal_bytes: info.wal_bytes,
            filesystem: info.filesystem.name,
            queue_depth: info.queue_depth.try_into().unwrap_or(u32::MAX),
            problem: info.problem.map(|problem| problem.message).unwrap_or_default(),
        }
    }
}

impl ConvertFrom<Kept> for pb::StoreInfo {
    fn convert_from(kept: Kept) -> Self {
        let state =
            if kept.problem.is_some() { pb::StoreState::Damaged } else { pb::StoreState::Kept };
        Self {
            profile: kept.profile,
            name: kept.name,
            path: kept.path.display().to_string(),
            state: state.into(),
            journal_mode: kept.journal_mode.map_or("", |mode| mode.name()).to_owned(),
            size_bytes: kept.size_bytes,
            wal_bytes: kept.wal_bytes,
            filesystem: base::sys::filesystem(&kept.path).name,
            queue_depth: 0,
            problem: kept.problem.unwrap_or_default(),
        }
    }
}

/// `From`, between a part's type and a wire type. Rust allows `From` only in the crate of one of them.
pub trait ConvertFrom<T> {
    fn convert_from(value: T) -> Self;
}

/// The `Into` of [`ConvertFrom`].
pub trait Convert: Sized {
    fn convert<T: ConvertFrom<Self>>(self) -> T {
        T::convert_from(self)
    }
}

impl<T> Convert for T {}
