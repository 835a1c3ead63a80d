//! The file: a line that names the format, a line for each event, and a line that seals them.

use std::io::{self, BufRead, BufReader, Read, Write};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Exported;
use crate::{
    Code, Error, Result,
    decide::Scheduler,
    event::{Event, Origin, Record},
    model::{Name, Timestamp, check_name},
};

const FORMAT: u32 = 1;

/// How the first line begins.
const MARK: &[u8] = br#"{"fairlog-export":"#;

/// Far more than the largest config revision.
const LINE_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Header {
    #[serde(rename = "fairlog-export")]
    format: u32,
}

/// Shows a file that was cut short or changed by accident. It is no defence against forgery.
#[derive(PartialEq, Serialize, Deserialize)]
struct Seal {
    events: u64,
    blake3: String,
}

/// A [`Record`] whose body has yet to be read.
#[derive(Deserialize)]
struct Line<'a> {
    seq: u64,
    at: Timestamp,
    origin: Origin,
    actor: Name,
    kind: Name,
    #[serde(borrow)]
    body: &'a RawValue,
}

/// What has passed so far, whether written or read.
#[derive(Default)]
struct Contents {
    exported: Exported,
    hasher: blake3::Hasher,
}

impl Contents {
    fn add(&mut self, record: &Record, line: &[u8]) {
        let exported = &mut self.exported;
        self.hasher.update(line);
        (exported.events, exported.until) = (exported.events + 1, record.at);
        match &record.event {
            Event::Created(created) => (exported.mode, exported.since) = (created.mode, record.at),
            Event::Resumed(_) => (exported.carried, exported.since) = (exported.events, record.at),
            _ => {}
        }
    }

    fn seal(&self) -> Seal {
        Seal { events: self.exported.events, blake3: self.hasher.finalize().to_string() }
    }
}

pub(super) struct Writer<W> {
    out: W,
    line: Vec<u8>,
    contents: Contents,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Result<Self> {
        let mut writer = Self { out, line: Vec::new(), contents: Contents::default() };
        writer.put(&Header { format: FORMAT }).map(|()| writer)
    }

    /// Writes an event under the next number, whichever it had.
    pub fn write(&mut self, mut record: Record) -> Result<()> {
        record.seq = self.contents.exported.events + 1;
        self.put(&record)?;
        self.contents.add(&record, self.line.trim_ascii());
        Ok(())
    }

    pub fn finish(mut self) -> Result<Exported> {
        self.put(&self.contents.seal())?;
        self.out.flush().map_err(unwritten)?;
        Ok(self.contents.exported)
    }

    fn put(&mut self, value: &impl Serialize) -> Result<()> {
        self.line.clear();
        serde_json::to_writer(&mut self.line, value).expect("events have text keys");
        self.line.push(b'\n');
        self.out.write_all(&self.line).map_err(unwritten)
    }
}

fn unwritten(fault: io::Error) -> Error {
    Error::new(Code::Storage, format!("the export could not be written: {fault}"))
}

/// Whether `text` is an export, and the whole of it again.
pub fn sniff<R: Read>(mut text: R) -> Result<(bool, impl Read + use<R>)> {
    let mut start = Vec::new();
    text.by_ref().take(MARK.len() as u64 + 16).read_to_end(&mut start).map_err(Error::bad_input)?;
    Ok((start.trim_ascii_start().starts_with(MARK), io::Cursor::new(start).chain(text)))
}

/// Reads an export, giving `each` every event once it is checked and folded. Returns the last fold.
pub fn read(
    text: impl Read,
    mut each: impl FnMut(&Scheduler, Record) -> Result<()>,
) -> Result<(Scheduler, Exported)> {
    let (mut text, mut line, mut number) =
        (BufReader::with_capacity(1 << 16, text), String::new(), 0);
    let (mut scheduler, mut contents) = (Scheduler::default(), Contents::default());
    let (mut begun, mut sealed) = (false, false);
    loop {
        line.clear();
        number += 1;
        let bad = |fault: &dyn std::fmt::Display| {
            Error::bad_input(fault).at(format_args!("line {number}"))
        };
        if text.by_ref().take(LINE_BYTES).read_line(&mut line).map_err(|fault| bad(&fault))? == 0 {
            break;
        }
        match line.trim() {
            "" => {}
            _ if sealed => {
                return Err(
                    bad(&"more follows the end of the export").hint("import one export at a time")
                );
            }
            header if !begun => match serde_json::from_str(header).map_err(|fault| bad(&fault))? {
                Header { format: FORMAT } => begun = true,
                Header { format } => {
                    return Err(bad(&format!(
                        "it has format {format}, and this fairlog knows only {FORMAT}"
                    ))
                    .hint("upgrade fairlog"));
                }
            },
            seal if seal.starts_with(r#"{"events""#) => {
                if contents.seal() != serde_json::from_str(seal).map_err(|fault| bad(&fault))?
                    || scheduler.state().seq == 0
                {
                    return Err(bad(&"the events are not those that were exported")
                        .hint("copy the file again"));
                }
                sealed = true;
            }
            event => {
                let record = fold(&mut scheduler, event).map_err(|error| bad(&error))?;
                contents.add(&record, event.as_bytes());
                each(&scheduler, record)?;
            }
        }
    }
    match sealed {
        true => Ok((scheduler, contents.exported)),
        false => Err(Error::bad_input(format!(
            "the export is cut short after event {}",
            contents.exported.events
        ))
        .hint("copy the file again")),
    }
}

/// The file comes from outside, so it gets the checks that its requests once got.
fn fold(scheduler: &mut Scheduler, line: &str) -> Result<Record> {
    let Line { seq, at, origin, actor, kind, body } =
        serde_json::from_str(line).map_err(Error::bad_input)?;
    check_name("actor", &actor)?;
    let record = Record { seq, at, origin, actor, event: Event::decode(&kind, body.get())? };
    match &record.event {
        Event::Configured(configured) => {
            scheduler.state().config.revised(&configured.changes)?.check()?
        }
        Event::Demanded(demand) => demand.check()?,
        Event::Granted(granted) => granted.resources.check()?,
        _ => {}
    }
    scheduler.fold(&record).map(|()| record)
}
