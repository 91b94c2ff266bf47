//! Reads a JSONL export line by line, holding one message in memory at a time.

use std::cell::Cell;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use base::{Error, Reason, Result};
use format::python_json::{CONSTANTS, Scanner};
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;
use serde_json::value::RawValue;

use crate::decode::{Fields, STAND_INS};
use crate::record::MAX_ROW_BYTES;

const BOM: &[u8] = "\u{feff}".as_bytes();

/// JSON spells one byte with at most six, so more text than this cannot be a row within the limit.
const MAX_ROW_JSON: usize = 6 * MAX_ROW_BYTES;

/// Where one line is.
#[derive(Clone)]
pub struct Line {
    pub number: usize,
    pub bytes: Range<u64>,
}

/// Reads part of a file, and fails once `allowance` is used up.
struct Section<'a> {
    file: &'a File,
    bytes: Range<u64>,
    allowance: &'a Cell<usize>,
}

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer
            .len()
            .min(usize::try_from(self.bytes.end - self.bytes.start).unwrap_or(usize::MAX));
        let count = self.file.read_at(&mut buffer[..length], self.bytes.start)?;
        self.bytes.start += count as u64;
        self.allowance
            .set(self.allowance.get().checked_sub(count).ok_or(io::ErrorKind::FileTooLarge)?);
        Ok(count)
    }
}

/// Reads a [`Section`] with [`STAND_INS`] for the numbers that only Python has.
struct Standardized<'a>(Section<'a>, Scanner);

impl Read for Standardized<'_> {
    /// `buffer` is a `BufReader`'s, and so has room for a stand-in.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(section, scanner) = self;
        let count = section.read(buffer)?;
        let Some(at) = scanner.next_constant(&buffer[..count]) else { return Ok(count) };
        let starts_here =
            |constant: &&str| at == 0 && buffer[..count].starts_with(constant.as_bytes());
        let (taken, given) = match CONSTANTS.iter().position(starts_here) {
            Some(which) => {
                (CONSTANTS[which].len(), (&mut *buffer).write(STAND_INS[which].as_bytes())?)
            }
            // The next read starts with it, and so has all of it.
            None => (at.max(1), at.max(1)),
        };
        section.bytes.start -= (count - taken) as u64;
        section.allowance.set(section.allowance.get() + count - taken);
        Ok(given)
    }
}

/// Visits the lines that are not blank.
pub fn each(file: &File, mut visit: impl FnMut(Line) -> Result<()>) -> Result<()> {
    let allowance = Cell::new(usize::MAX);
    let mut reader = BufReader::with_capacity(
        1 << 16,
        Section { file, bytes: 0..u64::MAX, allowance: &allowance },
    );
    let (mut start, mut number) = (0, 1);
    loop {
        let mut first = [0; 3];
        if file.read_at(&mut first, start)? == BOM.len() && first == BOM {
            reader.read_exact(&mut first)?;
            start += BOM.len() as u64;
        }
        let indent = reader
            .fill_buf()?
            .iter()
            .take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r'))
            .count();
        reader.consume(indent);
        start += indent as u64;
        match reader.fill_buf()?.first() {
            None => return Ok(()),
            // The indent ran past the end of the buffer.
            Some(b' ' | b'\t' | b'\r') => {}
            Some(&first) => {
                let end = start + reader.skip_until(b'\n')? as u64;
                if first != b'\n' {
                    visit(Line { number, bytes: start..end })?;
                }
                (start, number) = (end, number + 1);
            }
        }
    }
}

/// Hands each of a line's messages to `on_message`, and returns the line's other fields.
pub fn read(
    file: &File,
    line: &Line,
    on_message: &mut dyn FnMut(Fields) -> Result<()>,
) -> Result<Fields> {
    let allowance = Cell::new(MAX_ROW_JSON);
    let section = Section { file, bytes: line.bytes.clone(), allowance: &allowance };
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(Standardized(
        section,
        Scanner::default(),
    )));
    let mut reading = Reading { on_message, allowance: &allowance, failure: None };
    let fields = json
        .deserialize_map(SessionVisitor(&mut reading))
        .and_then(|fields| json.end().map(|()| fields));
    fields.map_err(|error| reading.failure.unwrap_or_else(|| explain(file, line, error)))
}

fn explain(file: &File, line: &Line, error: serde_json::Error) -> Error {
    let mut start = [0; 2];
    _ = file.read_at(&mut start, line.bytes.start);
    let column = error.column();
    Error::invalid(match (error.classify(), start) {
        (Category::Io, _) if error.io_error_kind() == Some(io::ErrorKind::FileTooLarge) => {
            return Error::new(
                Reason::TooLarge,
                format!("a message is over the limit of {} MiB", MAX_ROW_BYTES >> 20),
            );
        }
        (Category::Io, _) => return io::Error::from(error).into(),
        (_, [0xff, 0xfe] | [0xfe, 0xff] | [_, 0] | [0, _])
            if line.bytes.end - line.bytes.start > 1 =>
        {
            "the text is UTF-16; save it as UTF-8".to_owned()
        }
        (_, [0x1f, 0x8b] | [0x28, 0xb5] | [b'P', b'K']) => {
            "the file is compressed; unpack it first".to_owned()
        }
        (_, [b'[', _]) => {
            "this is a JSON array, not one session on each line; convert it with `jq -c '.[]'`"
                .to_owned()
        }
        (_, [b'{', b'\r' | b'\n']) => {
            "the JSON is spread over several lines; convert it with `jq -c .`".to_owned()
        }
        (Category::Eof, _) => "the JSON is cut short".to_owned(),
        // Only syntax errors are sure not to quote the text, which can be a message.
        (Category::Syntax, _) => format!(
            "not valid JSON at column {column}: {}",
            error.to_string().split(" at line ").next().unwrap_or_default()
        ),
        (Category::Data, _) => format!(
            "at column {column}: a session must be an object, and its `messages` one array of objects"
        ),
    })
}

struct Reading<'a> {
    on_message: &'a mut dyn FnMut(Fields) -> Result<()>,
    allowance: &'a Cell<usize>,
    /// Why `on_message` stopped the parser.
    failure: Option<Error>,
}

struct SessionVisitor<'a, 'b>(&'a mut Reading<'b>);
struct MessagesVisitor<'a, 'b>(&'a mut Reading<'b>);

impl<'de> Visitor<'de> for SessionVisitor<'_, '_> {
    type Value = Fields;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a session")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields, A::Error> {
        let mut fields = Fields::new();
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "messages" => map.next_value_seed(MessagesVisitor(self.0))?,
                "timings" => drop(map.next_value::<IgnoredAny>()?),
                _ => drop(fields.insert(key, map.next_value::<Box<RawValue>>()?)),
            }
        }
        Ok(fields)
    }
}

impl<'de> DeserializeSeed<'de> for MessagesVisitor<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for MessagesVisitor<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("messages")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut messages: A) -> Result<(), A::Error> {
        while let Some(fields) = messages.next_element()? {
            self.0.allowance.set(MAX_ROW_JSON);
            if let Err(error) = (self.0.on_message)(fields) {
                self.0.failure = Some(error);
                return Err(de::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}
