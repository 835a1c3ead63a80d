//! Rows that name their own cells: JSON objects, ClassAds and `scontrol`'s `Key=Value` words.

use std::{
    collections::{BTreeMap, VecDeque},
    io::BufRead,
};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde_json::{Value, value::RawValue};

use super::{COLUMNS, Row, Source, at_line, too_long};
use crate::{Error, Result, model::Name};

/// How many rows are read ahead, so that the columns are known before the first is used.
const SAMPLE_ROWS: usize = 1_000;
/// The most that one JSON object may hold, which may be a page of many jobs.
const OBJECT_BYTES: u64 = 256 << 20;
/// How far down nested objects become columns such as `runner.name`.
const DEPTH: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// Objects, in any mix of lines, arrays and pages of an API.
    Json,
    /// `Key = value` lines, with an empty line after each record.
    ClassAds,
    /// `Key=Value` words, where `NodeName` begins each record.
    Scontrol,
}

impl Syntax {
    pub fn of(head: &str) -> Option<Self> {
        let is_remark = |line: &&str| {
            line.is_empty() || ["-- ", "#", "//"].iter().any(|mark| line.starts_with(mark))
        };
        let first = head.lines().map(str::trim).find(|line| !is_remark(line))?;
        let is_key = |word: &str| word.chars().all(|c| c.is_alphanumeric() || c == '_');
        if first.starts_with(['{', '[']) {
            Some(Self::Json)
        } else if first.starts_with("NodeName=") {
            Some(Self::Scontrol)
        } else {
            first.split_once(" = ").filter(|(key, _)| is_key(key)).map(|_| Self::ClassAds)
        }
    }
}

#[derive(Default)]
struct Record {
    line: u64,
    cells: Vec<(Name, Name)>,
    flaw: Option<String>,
}

pub struct Records<'a> {
    source: Source<'a>,
    syntax: Syntax,
    ready: VecDeque<Record>,
    /// The record whose end has not been seen yet.
    open: Record,
    text: Vec<u8>,
    places: FxHashMap<Name, usize>,
}

impl<'a> Records<'a> {
    pub fn open(source: Source<'a>, syntax: Syntax, columns: &mut Vec<String>) -> Result<Self> {
        let (ready, open, text, places) = Default::default();
        let mut records = Self { source, syntax, ready, open, text, places };
        while records.ready.len() < SAMPLE_ROWS && records.read()? {}
        for (key, _) in records.ready.iter().flat_map(|record| &record.cells) {
            place(&mut records.places, columns, key);
        }
        Ok(records)
    }

    pub fn next(&mut self, columns: &mut Vec<String>, row: &mut Row) -> Result<bool> {
        while self.ready.is_empty() && self.read()? {}
        let Some(record) = self.ready.pop_front() else { return Ok(false) };
        let mut cells = vec![""; columns.len()];
        for (key, value) in &record.cells {
            if let Some(column) = place(&mut self.places, columns, key) {
                cells.resize(columns.len(), "");
                cells[column] = value;
            }
        }
        row.cells.clear();
        row.cells.extend(cells);
        (row.line, row.flaw) = (record.line, record.flaw);
        Ok(true)
    }

    /// Reads a little further. False at the end of the file.
    fn read(&mut self) -> Result<bool> {
        if self.syntax == Syntax::Json {
            let Some(line) = next_object(&mut self.source, &mut self.text)? else {
                return Ok(false);
            };
            add_object(&String::from_utf8_lossy(&self.text), line, &mut self.ready);
            return Ok(true);
        }
        let line = self.source.next_line(&mut self.text)?;
        let text = String::from_utf8_lossy(self.text.trim_ascii());
        let begins = text.starts_with("NodeName=") || text.starts_with("***");
        if (text.is_empty() || begins) && !self.open.cells.is_empty() {
            self.ready.push_back(std::mem::take(&mut self.open));
            self.source.begin_row();
        }
        if self.open.cells.is_empty() {
            self.open.line = self.source.line;
        }
        let pair = |text: &str| {
            let (key, value) = text.split_once('=')?;
            Some((key.trim().into(), value.trim().trim_matches('"').into()))
        };
        match self.syntax {
            Syntax::Scontrol => self.open.cells.extend(text.split_whitespace().filter_map(pair)),
            _ => self.open.cells.extend(pair(&text).filter(|_| !begins)),
        }
        Ok(line.is_some())
    }
}

/// Keys past the limit are not columns of a table but data, such as names of files.
fn place(
    places: &mut FxHashMap<Name, usize>,
    columns: &mut Vec<String>,
    key: &Name,
) -> Option<usize> {
    if !places.contains_key(key) && columns.len() < COLUMNS {
        places.insert(key.clone(), columns.len());
        columns.push(key.to_string());
    }
    places.get(key).copied()
}

/// Cuts the next outermost object from the text and gives the line that it starts on. Arrays
/// around objects are passed over, so that a file of any size is parsed one object at a time.
fn next_object(source: &mut Source<'_>, object: &mut Vec<u8>) -> Result<Option<u64>> {
    let (mut depth, mut in_string, mut escaped, mut first_line) = (0_u32, false, false, 0);
    let mut in_comment = false;
    object.clear();
    source.text.set_limit(OBJECT_BYTES);
    loop {
        let chunk = source.text.fill_buf().map_err(Error::bad_input)?;
        if chunk.is_empty() {
            return Ok((depth > 0).then_some(first_line));
        }
        let (mut from, mut end) = (0, None);
        for (index, &byte) in chunk.iter().enumerate() {
            source.line += u64::from(byte == b'\n');
            match byte {
                _ if in_comment => in_comment = byte != b'\n',
                b'#' | b'/' if depth == 0 => in_comment = true,
                b'{' if depth == 0 => (depth, from, first_line) = (1, index, source.line + 1),
                b'[' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n' if depth == 0 => {}
                _ if depth == 0 => {
                    let fault = Error::bad_input("this is not a JSON object");
                    return Err(at_line(fault, source.line + 1));
                }
                // No string spans lines, so this one was cut short.
                b'\n' if in_string => end = Some(index + 1),
                _ if escaped => escaped = false,
                b'\\' if in_string => escaped = true,
                b'"' => in_string = !in_string,
                b'{' if !in_string => depth += 1,
                b'}' if !in_string && depth == 1 => end = Some(index + 1),
                b'}' if !in_string => depth -= 1,
                _ => {}
            }
            if end.is_some() {
                break;
            }
        }
        let length = end.unwrap_or(chunk.len());
        if depth > 0 {
            object.extend(&chunk[from..length]);
        }
        source.text.consume(length);
        if source.text.limit() == 0 {
            return Err(at_line(too_long(OBJECT_BYTES), first_line.max(1)));
        } else if end.is_some() {
            return Ok(Some(first_line));
        }
    }
}

type Object<'a> = BTreeMap<Name, &'a RawValue>;

/// Adds an object as one record or, if it is a page of an API's answer, each of those it lists.
fn add_object(text: &str, line: u64, records: &mut VecDeque<Record>) {
    let object = serde_json::from_str::<Object<'_>>(text);
    let list = object.iter().find_map(|object| object.get("jobs").or(object.get("runners")));
    let Some(Ok(items)) = list.map(|list| serde_json::from_str::<Vec<&RawValue>>(list.get()))
    else {
        return records.push_back(record_of(object, line));
    };
    let (mut line, mut counted) = (line, 0);
    for item in items {
        let offset = item.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[counted..offset].matches('\n').count() as u64;
        counted = offset;
        records.push_back(record_of(serde_json::from_str(item.get()), line));
    }
}

fn record_of(object: serde_json::Result<Object<'_>>, line: u64) -> Record {
    let mut record = Record { line, ..Record::default() };
    match object {
        Ok(object) => flatten("", &object, 0, &mut record.cells),
        Err(fault) => record.flaw = Some(broken(&fault)),
    }
    record
}

/// The parser's own line and column count from the start of the object, and would mislead.
fn broken(fault: &serde_json::Error) -> String {
    let text = fault.to_string();
    format!("broken JSON ({})", text.split(" at line ").next().unwrap_or_default())
}

fn flatten(prefix: &str, object: &Object<'_>, depth: usize, cells: &mut Vec<(Name, Name)>) {
    for (key, value) in object {
        let key = if prefix.is_empty() { key.clone() } else { [prefix, key].join(".").into() };
        let text = value.get();
        let cell = match text.as_bytes()[0] {
            b'{' if depth < DEPTH => {
                flatten(&key, &serde_json::from_str(text).unwrap_or_default(), depth + 1, cells);
                continue;
            }
            b'{' | b'n' => Name::default(),
            b'"' => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
            b'[' => {
                let items: Vec<Value> = serde_json::from_str(text).unwrap_or_default();
                let mut words =
                    items.iter().filter_map(|item| item.as_str().or(item["name"].as_str()));
                words.join(",").into()
            }
            _ => text.into(),
        };
        cells.push((key, cell));
    }
}
