//! The dialect of INI that oslo.config reads.
//!
//! nova.conf is full of passwords, so no error here quotes the file.

use crate::{Error, Result, import::text::numbered_lines};

/// One `key = value`.
pub(super) struct Line {
    /// In lower case, but for `DEFAULT`.
    pub section: String,
    pub key: String,
    pub value: String,
    pub number: usize,
}

fn is_comment(line: &str) -> bool {
    line.starts_with(['#', ';'])
}

fn heading(line: &str) -> Option<&str> {
    let name = line.trim().strip_prefix('[')?.strip_suffix(']')?;
    name.starts_with(char::is_alphabetic).then_some(name)
}

/// Whether the first thing that `text` says is a section heading.
pub(super) fn recognises(text: &str) -> bool {
    let mut lines = numbered_lines(text).map(|(_, line)| line.trim());
    lines.find(|line| !line.is_empty() && !is_comment(line)).and_then(heading).is_some()
}

pub(super) fn parse(file: &str, text: &str) -> Result<Vec<Line>> {
    let (mut lines, mut section, mut is_open) = (Vec::<Line>::new(), None, false);
    for (number, line) in numbered_lines(text) {
        let line = line.trim_end();
        let fault = |why: &str| Error::bad_input(why).at(format_args!("{file}:{number}"));
        let (trimmed, continued) = (line.trim_start(), std::mem::take(&mut is_open));
        if let Some(last) = lines.last_mut().filter(|_| continued && trimmed != line) {
            last.value.extend(["\n", trimmed]);
            is_open = true;
        } else if let Some(name) = heading(line) {
            let is_default = name.eq_ignore_ascii_case("DEFAULT");
            section = Some(if is_default { "DEFAULT".to_owned() } else { name.to_lowercase() });
        } else if !trimmed.is_empty() && !is_comment(trimmed) {
            let (key, value) = trimmed.split_once(['=', ':']).ok_or_else(|| {
                fault("this is not a [section], a key = value or a comment")
                    .hint("if the file is a template, apply the nova.conf that it produces")
            })?;
            let section = section.clone().ok_or_else(|| fault("this key is in no [section]"))?;
            let value = value.trim();
            let unquoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
            let value = unquoted('"').or_else(|| unquoted('\'')).unwrap_or(value).to_owned();
            lines.push(Line { section, key: key.trim().to_owned(), value, number });
            is_open = true;
        }
    }
    Ok(lines)
}
