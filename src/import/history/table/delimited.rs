//! Rows under a header, split by commas, semicolons, tabs, bars or blanks.

use std::{
    cmp::Reverse,
    io::{Chain, Read},
};

use csv::ByteRecord;
use itertools::Itertools;

use super::{Row, Source, at_line, bars::Bars};
use crate::{
    Error, Result,
    import::history::{Options, column},
};

const SEPARATORS: [u8; 5] = *b",;\t| ";
/// How far down a title may push the header.
const TITLE_LINES: usize = 50;
/// Put after the text, so that its last row ends like any other, unless a quote swallows them.
const LAST_LINES: &[u8] = b"\n\n\n\n\n";
/// Open XDMoD has Slurm sites save these columns with no header.
const XDMOD_COLUMNS: &str = "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,\
    Submit,Eligible,Start,End,Elapsed,ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,\
    AllocTRES,Timelimit,NodeList,JobName";

pub struct Delimited<'a> {
    splitter: Splitter<'a>,
    separator: u8,
}

enum Splitter<'a> {
    /// With the number of lines above its first.
    Quoted(csv::Reader<Chain<Source<'a>, &'static [u8]>>, u64),
    Bars(Bars<'a>),
    Blanks(Source<'a>, Vec<u8>),
}

impl<'a> Delimited<'a> {
    pub fn open(
        mut source: Source<'a>,
        options: &Options,
        columns: &mut Vec<String>,
    ) -> Result<Self> {
        let Header { lines_above_rows, separator, quoted, names } = header(source.head(), options)?;
        *columns = names;
        for _ in 0..lines_above_rows {
            source.next_line(&mut Vec::new())?;
        }
        let splitter = match separator {
            b' ' => Splitter::Blanks(source, Vec::new()),
            b'|' if !quoted => Splitter::Bars(Bars::new(source, columns)),
            _ => {
                let (lines_above, text) = (source.line, source.chain(LAST_LINES));
                Splitter::Quoted(reader(separator).from_reader(text), lines_above)
            }
        };
        Ok(Self { splitter, separator })
    }

    pub fn next(&mut self, columns: &[String], row: &mut Row) -> Result<bool> {
        row.points_may_group = self.separator == b';';
        self.splitter.source().begin_row();
        while self.splitter.next(row)? {
            let cells = || row.cells.iter().map(<[u8]>::trim_ascii);
            let is_header = cells().zip(columns).all(|(cell, name)| cell == name.as_bytes());
            let is_comment = cells().next().is_some_and(|cell| cell.starts_with(b"# "));
            // The header comes again wherever two exports were joined.
            if is_header || is_comment || cells().all(<[u8]>::is_empty) {
                row.flaw = None;
                continue;
            }
            let (found, wanted) = (row.cells.len(), columns.len());
            if row.flaw.is_none()
                && (found < wanted || cells().skip(wanted).any(|cell| !cell.is_empty()))
            {
                row.flaw = Some(format!("the header has {wanted} columns, and this row {found}"));
            }
            return Ok(true);
        }
        Ok(false)
    }
}

impl<'a> Splitter<'a> {
    fn source(&mut self) -> &mut Source<'a> {
        match self {
            Self::Quoted(reader, _) => reader.get_mut().get_mut().0,
            Self::Bars(bars) => &mut bars.source,
            Self::Blanks(source, _) => source,
        }
    }

    fn next(&mut self, row: &mut Row) -> Result<bool> {
        match self {
            Self::Quoted(reader, lines_above) => {
                let found = reader.read_byte_record(&mut row.cells).map_err(Error::bad_input)?;
                // The reader's own position for a record is before any empty lines above it.
                let inside = row.cells.as_slice().iter().filter(|byte| **byte == b'\n').count();
                let line = *lines_above + reader.position().line() - inside as u64;
                if row.cells.as_slice().ends_with(LAST_LINES) {
                    return Err(at_line(Error::bad_input("a quote is never closed"), line));
                }
                row.line = line - 1;
                reader.get_ref().get_ref().0.check_row(row.line)?;
                Ok(found)
            }
            Self::Bars(bars) => bars.next(row),
            Self::Blanks(source, text) => {
                let Some(line) = source.next_line(text)? else { return Ok(false) };
                row.line = line;
                row.cells.clear();
                row.cells.extend(text.split(u8::is_ascii_whitespace).filter(|w| !w.is_empty()));
                Ok(true)
            }
        }
    }
}

fn reader(separator: u8) -> csv::ReaderBuilder {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    builder.terminator(csv::Terminator::Any(b'\n'));
    builder
}

fn split(line: &str, separator: u8) -> Vec<String> {
    if separator == b' ' {
        return line.split_whitespace().map(str::to_owned).collect();
    } else if !line.contains('"') {
        return line.split(char::from(separator)).map(|cell| cell.trim().to_owned()).collect();
    }
    let mut cells = ByteRecord::new();
    // Reading from memory cannot fail, and a line with no cells is simply not the header.
    let _ = reader(separator).from_reader(line.as_bytes()).read_byte_record(&mut cells);
    cells.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect()
}

struct Header {
    lines_above_rows: usize,
    separator: u8,
    quoted: bool,
    names: Vec<String>,
}

/// Finds the line and separator that give the most column names that mean something.
fn header(head: &str, options: &Options) -> Result<Header> {
    let lines = || head.lines().take(TITLE_LINES).enumerate();
    let splits = |((_, line), separator): &((usize, &str), u8)| {
        *separator == b',' || line.as_bytes().contains(separator)
    };
    let readings = || lines().cartesian_product(SEPARATORS).filter(splits);
    if !options.columns.is_empty() {
        let misfit = |line, separator| split(line, separator).len().abs_diff(options.columns.len());
        let best = readings().min_by_key(|((_, line), separator)| misfit(line, *separator));
        let separator = best.map_or(b',', |(_, separator)| separator);
        let names = options.columns.clone();
        return Ok(Header { lines_above_rows: 0, separator, quoted: false, names });
    }
    let known = |name: &&String| column::is_known(name, options);
    let has_letters = |((_, line), _): &((usize, &str), u8)| line.contains(char::is_alphabetic);
    let scored = readings().filter(has_letters).filter_map(|((index, line), separator)| {
        let mut names = split(line, separator);
        while names.last().is_some_and(String::is_empty) {
            names.pop();
        }
        let score = names.iter().filter(known).count();
        // A sentence also splits at blanks, and a row of data can hold a word such as `normal`.
        let figures =
            names.iter().filter(|name| name.starts_with(|c: char| c.is_ascii_digit())).count();
        let is_prose =
            separator == b' ' && (line.contains([',', ';', '\t', '|', '#']) || score < 2);
        let quoted = line.starts_with('"');
        let header = Header { lines_above_rows: index + 1, separator, quoted, names };
        (score > figures * 2 && !is_prose).then_some((score, header))
    });
    let (_, header) = scored.min_by_key(|(score, _)| Reverse(*score)).ok_or_else(|| none(head))?;
    let under = head.lines().nth(header.lines_above_rows).unwrap_or_default();
    if header.separator == b' ' && under.starts_with("---") {
        return Err(Error::bad_input(
            "the columns are padded for a screen, which cuts values short",
        )
        .hint("export again with -P"));
    }
    Ok(header)
}

fn none(head: &str) -> Error {
    let first = head.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let error = Error::bad_input("no line near the top names columns that fairlog knows");
    if first.split('|').count() == XDMOD_COLUMNS.split(',').count() {
        error.hint(format!("if this is Open XDMoD's sacct format, add --columns {XDMOD_COLUMNS}"))
    } else {
        error.hint(
            "with no header, name the columns in order, as in --columns JobID,Submit,Start,End; \
             with one, say what they hold, as in --map submit=COLUMN",
        )
    }
}
