//! One change to one session, as the server stores it: protobuf, under zstd, sealed. Fields are only ever added.

use std::collections::{BTreeMap, BTreeSet};

use base::{Error, Reason, Result};
use history::body::{self, Cells};
use prost::Message;
use sessions::snapshot::{self, Row};

use crate::key::{self, Key};
use crate::server::{Chain, Push};

const FORMAT: u32 = 1;

/// PostgreSQL takes up to 1 GB in one message.
const MAX_SEALED_BYTES: usize = 512 << 20;

/// How many earlier versions are remembered. A machine that is further behind compares transcripts instead.
const LINEAGE: usize = 256;

const UNREADABLE: &str = "SYNC_UNREADABLE";
pub const PARENT: &str = "parent_session_id";

#[derive(Clone, Default)]
pub struct Change {
    pub session: String,
    /// The versions that it builds on, oldest first, and last its own.
    pub lineage: Vec<i64>,
    /// It needs no earlier change.
    pub is_whole: bool,
    pub deletion: Option<Deletion>,
    pub parent: Option<String>,
    /// Unless it is whole: the [groups](group_of) of the head that it replaces, and how many messages it keeps.
    pub groups: BTreeSet<String>,
    pub keep: usize,
    pub head: Row,
    pub messages: Vec<Row>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Deletion {
    /// No machine is to keep it in its trash.
    #[prost(bool, tag = "1")]
    pub forever: bool,
    /// The digests of the messages that were deleted. A machine that has any other keeps the session.
    #[prost(sfixed64, repeated, tag = "2")]
    pub messages: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
struct Stored {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(string, tag = "2")]
    session: String,
    #[prost(sfixed64, repeated, tag = "3")]
    lineage: Vec<i64>,
    #[prost(bool, tag = "4")]
    is_whole: bool,
    #[prost(message, optional, tag = "5")]
    deletion: Option<Deletion>,
    #[prost(string, optional, tag = "6")]
    parent: Option<String>,
    #[prost(string, repeated, tag = "7")]
    groups: Vec<String>,
    #[prost(uint64, tag = "8")]
    keep: u64,
    #[prost(message, required, tag = "9")]
    head: Cells,
    #[prost(message, repeated, tag = "10")]
    messages: Vec<Cells>,
}

/// The cells of a group change together. Each column is one, and all rows of usage are one. None for what
/// belongs to one machine, and for the parent, which a machine may lack.
pub fn group_of(cell: &str) -> Option<&str> {
    let is_local = ["handoff_", "runtime_", "gateway/"].iter().any(|start| cell.starts_with(start))
        || matches!(cell, "transcript_revision" | PARENT);
    cell.split('/').next().filter(|_| !is_local)
}

pub type GroupDigests = BTreeMap<String, i64>;

pub fn group_digests(head: &Row) -> GroupDigests {
    let mut groups = BTreeMap::<&str, Vec<_>>::new();
    for cell in head {
        if let Some(group) = group_of(cell.0) {
            groups.entry(group).or_default().push(cell);
        }
    }
    groups
        .into_iter()
        .map(|(group, cells)| (group.to_owned(), snapshot::digest_of(cells)))
        .collect()
}

/// Makes these groups of `head` as they are in `source`.
pub fn copy_groups(head: &mut Row, source: &Row, groups: &BTreeSet<String>) {
    let is_meant = |cell: &str| group_of(cell).is_some_and(|group| groups.contains(group));
    head.retain(|cell, _| !is_meant(cell));
    head.extend(
        source.iter().filter(|(cell, _)| is_meant(cell)).map(|(a, b)| (a.clone(), b.clone())),
    );
}

/// `lineage` with `later` after it. The two may overlap.
pub fn continued(lineage: &[i64], later: &[i64]) -> Vec<i64> {
    let shared = lineage.iter().position(|version| later.first() == Some(version));
    let all = [&lineage[..shared.unwrap_or(lineage.len())], later].concat();
    all[all.len().saturating_sub(LINEAGE)..].to_vec()
}

/// Never zero, which stands for none.
pub fn new_version() -> Result<i64> {
    Ok(i64::from_le_bytes(key::random()?) | 1)
}

fn unreadable(why: &str) -> Error {
    Error::new(Reason::Conflict, why).named(UNREADABLE)
}

pub fn is_unreadable(error: &Error) -> bool {
    error.name() == UNREADABLE
}

fn place(key: &[u8], number: i64) -> Vec<u8> {
    [key, &number.to_le_bytes()].concat()
}

impl Change {
    pub fn version(&self) -> i64 {
        self.lineage.last().copied().unwrap_or(0)
    }

    /// `number` and `previous` are those of the session's latest change on the server.
    pub fn seal(self, key: &Key, (number, previous): (i64, i64)) -> Result<Push> {
        let (hidden, number, version) =
            (key.hide(&self.session), number.saturating_add(1), self.version());
        let Self { session, lineage, is_whole, deletion, parent, groups, keep, head, messages } =
            self;
        let stored = Stored {
            format: FORMAT,
            session,
            lineage,
            is_whole,
            deletion,
            parent,
            groups: groups.into_iter().collect(),
            keep: keep as u64,
            head: head.into(),
            messages: messages.into_iter().map(Cells::from).collect(),
        };
        let body = key.seal(&place(&hidden, number), &body::pack(&stored)?)?;
        if body.len() > MAX_SEALED_BYTES {
            return Err(Error::new(Reason::TooLarge, "it is over 512 MiB when compressed"));
        }
        Ok(Push { key: hidden, number, version, previous, is_whole, body })
    }

    /// All the changes of a chain as one. `inspect` sees the bytes of each.
    pub fn open(
        key: &Key,
        hidden: &[u8],
        chain: &Chain,
        mut inspect: impl FnMut(&[u8]),
    ) -> Result<Self> {
        let mut sum: Option<Self> = None;
        for (number, sealed) in &chain.bodies {
            let packed = key.open(&place(hidden, *number), sealed);
            let bytes = packed.and_then(|packed| body::decompress(&packed).ok());
            let bytes =
                bytes.ok_or_else(|| unreadable("its copy on the server has been altered"))?;
            inspect(&bytes);
            let next = Self::decode(&bytes)?;
            sum = Some(match sum {
                Some(sum) if !next.is_whole => sum.then(next)?,
                _ => next,
            });
        }
        sum.filter(|sum| sum.version() == chain.version).ok_or_else(incomplete)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let stored = Stored::decode(bytes).ok().filter(|stored| stored.format <= FORMAT);
        let stored = stored.ok_or_else(|| unreadable("a newer hermesd has written it"))?;
        Ok(Self {
            session: stored.session,
            lineage: stored.lineage,
            is_whole: stored.is_whole,
            deletion: stored.deletion,
            parent: stored.parent,
            groups: stored.groups.into_iter().collect(),
            keep: stored.keep as usize,
            head: stored.head.into_row(),
            messages: stored.messages.into_iter().map(Cells::into_row).collect(),
        })
    }

    fn then(mut self, next: Self) -> Result<Self> {
        if next.lineage.first() != Some(&self.version()) {
            return Err(incomplete());
        }
        self.lineage.extend(&next.lineage[1..]);
        self.messages.truncate(next.keep.saturating_sub(self.keep));
        self.messages.extend(next.messages);
        copy_groups(&mut self.head, &next.head, &next.groups);
        self.groups.extend(next.groups);
        Ok(Self { keep: self.keep.min(next.keep), parent: next.parent, ..self })
    }

    pub fn need_whole(self) -> Result<Self> {
        if self.is_whole { Ok(self) } else { Err(incomplete()) }
    }
}

fn incomplete() -> Error {
    unreadable("part of its copy on the server is missing")
}
