//! SQLite's record format: a header of serial types, then the values.

use rusqlite::types::ValueRef;

pub use crate::value::Value;
use crate::varint;

impl Value {
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub fn as_integer(&self) -> Option<i64> {
        match self {
            Self::Integer(number) => Some(*number),
            _ => None,
        }
    }

    pub fn to_ref(&self) -> ValueRef<'_> {
        match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Real(number) => ValueRef::Real(*number),
            Self::Text(bytes) => ValueRef::Text(bytes),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        }
    }

    /// Whether this is a time between 2001 and 2103.
    pub fn is_time(&self) -> bool {
        let seconds = match self {
            Self::Integer(number) => *number as f64,
            Self::Real(number) => *number,
            _ => return false,
        };
        (1e9..4.2e9).contains(&seconds)
    }
}

impl From<ValueRef<'_>> for Value {
    fn from(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) => Self::Real(number),
            ValueRef::Text(bytes) => Self::Text(bytes.to_vec()),
            ValueRef::Blob(bytes) => Self::Blob(bytes.to_vec()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Record {
    /// As many as could be read. The last may be cut short.
    pub values: Vec<Value>,
    /// How many the header lists.
    pub width: usize,
    /// Whether every value was there and the lengths added up.
    pub whole: bool,
}

impl Record {
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let (header_len, types) = header(payload)?;
        let mut body = &payload[header_len..];
        let mut values = Vec::with_capacity(types.len());
        let mut whole = true;
        for &serial in &types {
            let wanted = value_len(serial);
            let (bytes, rest) = body.split_at(wanted.min(body.len() as u64) as usize);
            body = rest;
            whole = bytes.len() as u64 == wanted;
            if whole || serial >= 12 && !bytes.is_empty() {
                values.push(value(serial, bytes));
            }
            if !whole {
                break;
            }
        }
        Some(Self { values, width: types.len(), whole: whole && body.is_empty() })
    }
}

/// The length that the header starting here gives its record.
pub fn stated_len(payload: &[u8]) -> Option<u64> {
    let (len, types) = header(payload)?;
    types.into_iter().try_fold(len as u64, |sum, serial| sum.checked_add(value_len(serial)))
}

fn header(payload: &[u8]) -> Option<(usize, Vec<u64>)> {
    let (len, mut at) = varint(payload)?;
    let header = payload.get(..usize::try_from(len).ok()?)?;
    let mut types = Vec::new();
    while at < header.len() {
        let (serial, used) = varint(&header[at..])?;
        types.push(serial);
        at += used;
    }
    (!types.is_empty()).then_some((header.len(), types))
}

fn value_len(serial: u64) -> u64 {
    match serial {
        1..=4 => serial,
        5 => 6,
        6 | 7 => 8,
        12.. => (serial - 12) / 2,
        _ => 0,
    }
}

fn value(serial: u64, bytes: &[u8]) -> Value {
    let integer = || {
        let sign = if bytes[0] >= 0x80 { -1 } else { 0 };
        bytes.iter().fold(sign, |number: i64, &byte| number << 8 | i64::from(byte))
    };
    match serial {
        1..=6 => Value::Integer(integer()),
        7 => match f64::from_bits(integer() as u64) {
            number if number.is_nan() => Value::Null,
            number => Value::Real(number),
        },
        8 | 9 => Value::Integer(serial as i64 - 8),
        12.. if serial.is_multiple_of(2) => Value::Blob(bytes.to_vec()),
        12.. => Value::Text(bytes.to_vec()),
        _ => Value::Null,
    }
}
