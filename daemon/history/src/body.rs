//! How revisions are encoded: protobuf under zstd. This is a stored format, so fields are only ever added.
//!
//! A cell keeps its type and its exact bytes. A revision's part 0 is its [`Steps`], and each further part
//! is [`Messages`].

use base::{Error, Reason, Result};
use prost::{Message, Oneof};
use sessions::snapshot::{Row, Value};

#[derive(Clone, PartialEq, Message)]
pub struct Cells {
    #[prost(message, repeated, tag = "1")]
    cells: Vec<Cell>,
}

#[derive(Clone, PartialEq, Message)]
struct Cell {
    #[prost(string, tag = "1")]
    name: String,
    /// None for NULL.
    #[prost(oneof = "Stored", tags = "2, 3, 4, 5")]
    value: Option<Stored>,
}

#[derive(Clone, PartialEq, Oneof)]
enum Stored {
    #[prost(sint64, tag = "2")]
    Integer(i64),
    #[prost(double, tag = "3")]
    Real(f64),
    #[prost(bytes, tag = "4")]
    Text(Vec<u8>),
    #[prost(bytes, tag = "5")]
    Blob(Vec<u8>),
}

/// One commit.
#[derive(Clone, PartialEq, Message)]
pub struct Step {
    #[prost(double, tag = "1")]
    pub time: f64,
    /// How many of the revision's messages had been added by then.
    #[prost(uint64, tag = "2")]
    pub added: u64,
    /// What it changed in the session's head.
    #[prost(message, required, tag = "3")]
    pub set: Cells,
    #[prost(string, repeated, tag = "4")]
    pub unset: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Steps {
    #[prost(message, repeated, tag = "1")]
    pub steps: Vec<Step>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Messages {
    #[prost(message, repeated, tag = "1")]
    pub messages: Vec<Cells>,
}

impl From<Row> for Cells {
    fn from(row: Row) -> Self {
        let stored = |value| match value {
            Value::Null => None,
            Value::Integer(number) => Some(Stored::Integer(number)),
            Value::Real(number) => Some(Stored::Real(number)),
            Value::Text(text) => Some(Stored::Text(text.as_bytes().to_vec())),
            Value::BrokenText(bytes) => Some(Stored::Text(bytes)),
            Value::Blob(bytes) => Some(Stored::Blob(bytes)),
        };
        Self { cells: row.into_iter().map(|(name, it)| Cell { name, value: stored(it) }).collect() }
    }
}

impl Cells {
    pub fn into_row(self) -> Row {
        let value = |stored| match stored {
            None => Value::Null,
            Some(Stored::Integer(number)) => Value::Integer(number),
            Some(Stored::Real(number)) => Value::Real(number),
            Some(Stored::Text(bytes)) => String::from_utf8(bytes)
                .map_or_else(|broken| Value::BrokenText(broken.into_bytes()), Value::text),
            Some(Stored::Blob(bytes)) => Value::Blob(bytes),
        };
        self.cells.into_iter().map(|cell| (cell.name, value(cell.value))).collect()
    }

    /// The bytes of each text and blob.
    pub fn contents(&mut self) -> impl Iterator<Item = &mut Vec<u8>> {
        self.cells.iter_mut().filter_map(|cell| match &mut cell.value {
            Some(Stored::Text(bytes) | Stored::Blob(bytes)) => Some(bytes),
            _ => None,
        })
    }
}

pub fn pack(message: &impl Message) -> Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
    compressor.include_checksum(true)?;
    Ok(compressor.compress(&message.encode_to_vec())?)
}

pub fn decompress(packed: &[u8]) -> Result<Vec<u8>> {
    zstd::decode_all(packed).map_err(damaged)
}

pub fn unpack<M: Message + Default>(packed: &[u8]) -> Result<M> {
    M::decode(decompress(packed)?.as_slice()).map_err(damaged)
}

pub fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::new(Reason::StoreDamaged, format!("a revision cannot be read: {cause}"))
}
