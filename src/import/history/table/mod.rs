//! Rows of named cells, from delimited text, JSON or ClassAds.
//!
//! Files are streamed, and cells stay bytes until they are asked for, so that neither the size of
//! a file nor a stray byte in a column that nobody reads can stop it from being read.

mod bars;
mod delimited;
mod records;

use std::{
    hash::BuildHasher,
    io::{self, BufRead, BufReader, Read},
};

use csv::ByteRecord;
use rustc_hash::FxBuildHasher;

use self::{delimited::Delimited, records::Records};
use super::Options;
use crate::{Error, Result, import::text};

/// How much of a file is looked at to tell what it is.
const HEAD_BYTES: u64 = 256 << 10;
/// The most that one row may hold, with any empty lines and comments before it.
const ROW_BYTES: u64 = 16 << 20;
/// The most columns in a table.
const COLUMNS: usize = 4_096;

/// Text whose beginning can be looked at before it is read.
pub struct Source<'a> {
    head: String,
    /// Its limit is what the present row may still take.
    text: io::Take<Box<dyn BufRead + 'a>>,
    /// The lines read so far.
    line: u64,
}

impl<'a> Source<'a> {
    pub fn new(mut text: impl Read + 'a) -> Result<Self> {
        let mut head = Vec::new();
        text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(Error::bad_input)?;
        check_is_text(&head)?;
        let line_end = if head.contains(&b'\n') { b'\n' } else { b'\r' };
        let shown = String::from_utf8_lossy(&head).replace(char::from(line_end), "\n");
        let text = LineEnds { text: io::Cursor::new(head).chain(text), line_end };
        let text: Box<dyn BufRead> = Box::new(BufReader::with_capacity(1 << 16, text));
        Ok(Self { head: shown, text: text.take(ROW_BYTES), line: 0 })
    }

    pub fn head(&self) -> &str {
        &self.head
    }

    /// Whether each row is one line, as in delimited text, SWF and JSON Lines.
    pub fn has_a_row_a_line(&self) -> bool {
        let is_object = |line: &str| line.starts_with('{') && line.ends_with('}');
        match records::Syntax::of(&self.head) {
            Some(_) => self.head.lines().next().map(str::trim).is_some_and(is_object),
            None => true,
        }
    }

    /// Whether more than `most` of its lines hold anything. It reads no further than it must.
    pub fn has_more_lines_than(mut self, most: u64) -> Result<bool> {
        let (mut line, mut count) = (Vec::new(), 0);
        while count <= most && self.next_line(&mut line)?.is_some() {
            if !line.is_empty() {
                count += 1;
                self.begin_row();
            }
        }
        Ok(count > most)
    }

    /// Counts what is read from here on against the limit of one row.
    pub fn begin_row(&mut self) {
        self.text.set_limit(ROW_BYTES);
    }

    /// Refuses a row that the limit has cut short.
    fn check_row(&self, line: u64) -> Result<()> {
        if self.text.limit() == 0 { Err(at_line(too_long(ROW_BYTES), line)) } else { Ok(()) }
    }

    /// Reads the next line, without its ending, and gives its number.
    pub fn next_line(&mut self, line: &mut Vec<u8>) -> Result<Option<u64>> {
        line.clear();
        self.line += 1;
        let length = self.text.read_until(b'\n', line);
        let length = length.map_err(|fault| at_line(Error::bad_input(fault), self.line))?;
        self.check_row(self.line)?;
        line.truncate(line.trim_ascii_end().len());
        Ok((length > 0).then_some(self.line))
    }
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.text.read(buffer)
    }
}

/// Text whose lines end in line feeds, though the file's may end in a bare carriage return.
struct LineEnds<R> {
    text: R,
    line_end: u8,
}

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(buffer)?;
        if self.line_end != b'\n' {
            let ends = buffer[..length].iter_mut().filter(|byte| **byte == self.line_end);
            ends.for_each(|byte| *byte = b'\n');
        }
        Ok(length)
    }
}

fn check_is_text(head: &[u8]) -> Result<()> {
    let (what, hint) = match head {
        [0x1f, 0x8b, ..] => ("is gzipped", "end its name in .gz, or pipe it through zcat"),
        [b'P', b'K', 3, 4, ..] => ("is a workbook or zip archive", "save or extract it as CSV"),
        _ if head.contains(&0) => ("is not UTF-8 text", "save it as UTF-8"),
        _ if head.trim_ascii().is_empty() => return Err(Error::bad_input("the file is empty")),
        _ => return Ok(()),
    };
    Err(Error::bad_input(format!("the file {what}")).hint(hint))
}

fn too_long(limit: u64) -> Error {
    Error::bad_input(format!("one row is over the limit of {} MiB", limit >> 20))
}

pub fn at_line(error: Error, line: u64) -> Error {
    error.at(format_args!("line {line}"))
}

/// One row. A cell that it lacks is empty.
#[derive(Clone, Debug, Default)]
pub struct Row {
    /// Where it starts in the file.
    pub line: u64,
    /// Why its cells cannot be trusted, if they cannot.
    pub flaw: Option<String>,
    /// Where semicolons separate cells, `1.200` is often twelve hundred.
    pub points_may_group: bool,
    cells: ByteRecord,
}

impl Row {
    pub fn bytes(&self, column: usize) -> &[u8] {
        self.cells.get(column).unwrap_or_default()
    }

    /// The text in a column, without the blanks around it.
    pub fn cell(&self, column: usize) -> Result<&str> {
        let bytes = self.bytes(column);
        // Records are decoded whole, with this mark in place of each stray byte.
        let text = str::from_utf8(bytes)
            .ok()
            .filter(|text| text.is_ascii() || !text.contains(char::REPLACEMENT_CHARACTER));
        text.map(str::trim).ok_or_else(text::not_utf8)
    }

    /// Whether it is the row of totals that a spreadsheet's user adds.
    pub fn is_total(&self) -> bool {
        let first = self.bytes(0).trim_ascii();
        first.eq_ignore_ascii_case(b"total") || first.eq_ignore_ascii_case(b"totals")
    }

    /// Equal for rows whose cells are all equal.
    pub fn fingerprint(&self) -> u64 {
        FxBuildHasher.hash_one(self.cells.as_slice())
    }

    /// The blanks in front of the text in a column.
    pub fn indent(&self, column: usize) -> usize {
        let bytes = self.bytes(column);
        bytes.len() - bytes.trim_ascii_start().len()
    }
}

/// The rows of a file.
pub struct Table<'a> {
    /// The names of the columns. Where each row names its own, a later row can add to them.
    pub columns: Vec<String>,
    rows: Rows<'a>,
}

enum Rows<'a> {
    Delimited(Box<Delimited<'a>>),
    Records(Box<Records<'a>>),
}

impl<'a> Table<'a> {
    pub fn open(source: Source<'a>, options: &Options) -> Result<Self> {
        let mut columns = Vec::new();
        let rows = match records::Syntax::of(source.head()) {
            Some(syntax) => Rows::Records(Box::new(Records::open(source, syntax, &mut columns)?)),
            None => Rows::Delimited(Box::new(Delimited::open(source, options, &mut columns)?)),
        };
        if columns.len() > COLUMNS {
            let count = columns.len();
            return Err(Error::bad_input(format!(
                "it has {count} columns; the limit is {COLUMNS}"
            )));
        }
        Ok(Self { columns, rows })
    }

    /// Reads the next row that is not empty. False at the end of the file.
    pub fn next(&mut self, row: &mut Row) -> Result<bool> {
        row.flaw = None;
        match &mut self.rows {
            Rows::Delimited(rows) => rows.next(&self.columns, row),
            Rows::Records(rows) => rows.next(&mut self.columns, row),
        }
    }
}
