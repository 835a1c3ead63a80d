//! Bytes into text, for every reader.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use flate2::read::MultiGzDecoder;

use crate::{Error, Result};

/// The most times its size that a file may unzip to. Only text that repeats itself comes near.
const UNZIPPED_TIMES: u64 = 500;
/// A file may unzip to this much whatever its size.
const UNZIPPED_BYTES: u64 = 16 << 20;

/// Opens a file, or standard input for `-`, as UTF-8. A byte order mark selects UTF-16, and a name
/// that ends in `.gz` is unzipped.
pub fn open(path: &Path) -> Result<impl Read + use<>> {
    let mut bytes: Box<dyn Read + Send> = match is_stdin(path) {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path).map_err(|it| Error::bad_input(it).at(path.display()))?),
    };
    if is_zipped(path) {
        bytes =
            Box::new(Unzipped { decoder: MultiGzDecoder::new(bytes.take(u64::MAX)), length: 0 });
    }
    let mut decoding = encoding_rs_io::DecodeReaderBytesBuilder::new();
    Ok(decoding.utf8_passthru(true).strip_bom(true).build(bytes))
}

struct Unzipped<R> {
    /// The `Take` only counts.
    decoder: MultiGzDecoder<io::Take<R>>,
    length: u64,
}

impl<R: Read> Read for Unzipped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer)?;
        self.length += length as u64;
        let zipped = u64::MAX - self.decoder.get_ref().limit();
        if self.length > most_unzipped(zipped) {
            return Err(io::Error::other(format!(
                "it unzips to over {UNZIPPED_TIMES} times its size; if that is right, pipe it through zcat"
            )));
        }
        Ok(length)
    }
}

/// The whole of what [`open`] gives, if that is at most `limit` bytes. Text in another encoding is
/// refused, naming the line.
pub fn read_at_most(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let outcome = open(path)?.take(limit.saturating_add(1)).read_to_end(&mut bytes);
    outcome.map_err(|fault| Error::bad_input(fault).at(name(path)))?;
    if bytes.len() as u64 > limit {
        let message = format!("the file is over the limit of {} MiB", limit >> 20);
        return Err(Error::bad_input(message).at(name(path)));
    }
    String::from_utf8(bytes).map_err(|fault| {
        let sound = &fault.as_bytes()[..fault.utf8_error().valid_up_to()];
        let line = sound.split(|byte| *byte == b'\n').count();
        not_utf8().at(format_args!("{}: line {line}", name(path)))
    })
}

/// The most that [`open`] could give of a file. Nothing for a pipe, which can be read only once.
pub(crate) fn most_bytes(path: &Path) -> Option<u64> {
    let length = path.metadata().ok().filter(|file| file.is_file() && !is_stdin(path))?.len();
    Some(if is_zipped(path) { most_unzipped(length) } else { length })
}

fn is_zipped(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gz"))
}

fn most_unzipped(zipped: u64) -> u64 {
    UNZIPPED_BYTES.max(zipped.saturating_mul(UNZIPPED_TIMES))
}

/// What messages call the file.
pub fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".to_owned() } else { path.display().to_string() }
}

/// The refusal of text in an encoding that nothing in the file names.
pub(crate) fn not_utf8() -> Error {
    Error::bad_input("the text is not UTF-8").hint("save the file as UTF-8")
}

/// Each line with its number. Lines end in a line feed, a carriage return or both.
pub(crate) fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().flat_map(|line| line.split('\r')))
}

/// The refusal of a value. It may hold anything, so it is shown escaped and cut short.
pub(crate) fn not(what: &str, value: &str) -> Error {
    let shown: String = value.chars().take(60).flat_map(char::escape_debug).collect();
    Error::bad_input(format!("`{shown}` is not {what}"))
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}
