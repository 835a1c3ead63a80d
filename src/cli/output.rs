//! Printing. All of it passes through here, so that users' text never acts on a terminal or in a
//! spreadsheet.

use std::{
    borrow::Cow,
    fmt::{Display, Write as _},
    io::{self, Write as _},
};

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::table::Table;
pub(super) use crate::model::phrase::{count, some_of, time};
use crate::{Code, Error, Result, store::Rows};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

/// An answer that can be shown to a person.
pub(super) trait Show {
    fn show(&self, screen: &mut Screen);

    /// Its rows for CSV. By default, a list gives a row for each item and anything else one row.
    fn rows(&self) -> Option<Rows> {
        None
    }
}

/// Text for a person, gathered line by line.
#[derive(Debug, Default)]
pub(super) struct Screen {
    text: String,
    /// What a command needs in order to reach the same store.
    store_flags: Vec<String>,
}

impl Screen {
    pub fn new(store_flags: Vec<String>) -> Self {
        Self { text: String::new(), store_flags }
    }

    /// Whether a person is looking at it as it is printed, so that bars and sparklines are welcome.
    pub fn is_terminal(&self) -> bool {
        io::IsTerminal::is_terminal(&io::stdout())
    }

    pub fn line(&mut self, line: impl Display) {
        self.text.push_str(&printable(&line.to_string()));
        self.text.push('\n');
    }

    /// Prints `text` after `lead`, broken into lines of which the later ones start at `indent`.
    pub fn paragraph(&mut self, lead: &str, indent: usize, text: &str) {
        const WIDTH: usize = 100;
        let mut line = lead.to_owned();
        for word in text.split(' ') {
            if line.width() > indent && line.width() + word.width() > WIDTH {
                self.line(line.trim_end());
                line = " ".repeat(indent);
            }
            line.extend([word, " "]);
        }
        self.line(line.trim_end());
    }

    /// A blank line, unless there is one or nothing came before.
    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Prints nothing for a table with no rows.
    pub fn table(&mut self, table: Table) {
        table.write_to(&mut self.text);
    }

    /// A `fairlog` command on the same store, quoted for pasting into a shell.
    pub fn command<S: AsRef<str>>(&self, words: impl IntoIterator<Item = S>) -> String {
        let words = words.into_iter().map(|word| quoted(word.as_ref()));
        let flags = self.store_flags.iter().map(|word| quoted(word));
        format!("fairlog {}", words.chain(flags).join(" "))
    }

    pub fn print(self) -> Result<()> {
        print(&self.text)
    }
}

/// A word as a shell needs it.
pub(super) fn quoted(word: &str) -> String {
    match !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=@,+".contains(c)) {
        true => word.to_owned(),
        false if word.contains('\'') && !word.contains(['"', '$', '`', '\\', '!']) => {
            format!("\"{word}\"")
        }
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

pub(super) fn show(
    answer: &(impl Show + Serialize),
    format: Format,
    mut screen: Screen,
) -> Result<()> {
    match format {
        Format::Table => {
            answer.show(&mut screen);
            screen.print()
        }
        Format::Json => print(&json(answer, true)),
        Format::Csv => print(&csv(&answer.rows().unwrap_or_else(|| rows_of(answer)), true)),
    }
}

/// JSON and a line end. It escapes the control characters that JSON itself would let through.
pub(super) fn json(answer: &impl Serialize, pretty: bool) -> String {
    let text =
        if pretty { serde_json::to_string_pretty(answer) } else { serde_json::to_string(answer) };
    escape_controls(&text.expect("answers have text keys"), &['\n']).into_owned() + "\n"
}

/// The JSON form of an answer as rows.
pub(super) fn rows_of(answer: &impl Serialize) -> Rows {
    let items = match serde_json::to_value(answer).expect("answers have text keys") {
        Value::Array(items) => items,
        item => vec![item],
    };
    let columns: Vec<String> = items
        .iter()
        .filter_map(Value::as_object)
        .flat_map(|item| item.keys())
        .unique()
        .cloned()
        .collect();
    let rows = items
        .iter()
        .map(|item| columns.iter().map(|column| item[column].clone()).collect())
        .collect();
    Rows { columns, rows }
}

pub(super) fn csv(rows: &Rows, with_header: bool) -> String {
    // A spreadsheet would run text that starts like a formula.
    let inert = |text: &str| {
        let text = escape_controls(text, &['\n', '\t']);
        if text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with('\t') {
            format!("'{text}")
        } else {
            text.into_owned()
        }
    };
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => inert(text),
        other => printable(&other.to_string()).into_owned(),
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header = rows.columns.iter().map(|column| inert(column)).collect::<Vec<_>>();
    let header = (with_header && !header.is_empty()).then_some(header);
    for record in
        header.into_iter().chain(rows.rows.iter().map(|row| row.iter().map(cell).collect()))
    {
        writer.write_record(record).expect("all rows have one width, and memory takes every write");
    }
    String::from_utf8(writer.into_inner().expect("memory takes every write"))
        .expect("every cell is UTF-8")
}

/// Writes to standard output. When the reader has gone, as `head` does, the process ends quietly.
pub(super) fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(fault) if fault.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        written => written.map_err(|fault| Error::new(Code::Storage, fault).at("standard output")),
    }
}

pub(super) fn note(text: impl Display) {
    _ = writeln!(io::stderr(), "{}", escape_controls(&text.to_string(), &['\n']));
}

pub(super) fn report(error: &Error, format: Format) {
    let message = abridged(&error.message);
    match (format, &error.hint) {
        (Format::Json, _) => note(json(&serde_json::json!({ "error": error }), false).trim_end()),
        (_, Some(hint)) => note(format_args!("error: {message}\nhint: {}", abridged(hint))),
        (_, None) => note(format_args!("error: {message}")),
    }
}

/// A message may quote input of any length. Its place comes first and its cause last.
fn abridged(text: &str) -> Cow<'_, str> {
    const KEPT: usize = 900;
    if text.len() <= 2 * KEPT {
        return text.into();
    }
    let [head, tail] = [KEPT, text.len() - KEPT].map(|place| text.floor_char_boundary(place));
    format!("{} ... {}", &text[..head], &text[tail..]).into()
}

/// Text that stays on one line and does nothing to a terminal.
pub(super) fn printable(text: &str) -> Cow<'_, str> {
    escape_controls(text, &[])
}

fn escape_controls<'a>(text: &'a str, except: &[char]) -> Cow<'a, str> {
    // The second set reverses the direction of text, which can make a line read as another.
    let acts = |c: char| {
        (c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'))
            && !except.contains(&c)
    };
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::new();
    for c in text.chars() {
        _ = if acts(c) {
            write!(escaped, "\\u{:04x}", u32::from(c))
        } else {
            escaped.write_char(c)
        };
    }
    Cow::Owned(escaped)
}
