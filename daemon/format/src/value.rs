//! A value of SQLite's, as it is stored.

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Integer(i64),
    Real(f64),
    /// Not always UTF-8.
    Text(Vec<u8>),
    Blob(Vec<u8>),
}

impl Value {
    /// Roughly what it takes in a message.
    pub fn size(&self) -> usize {
        16 + if let Self::Text(bytes) | Self::Blob(bytes) = self { bytes.len() } else { 0 }
    }
}
