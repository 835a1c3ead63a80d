//! Columns for a terminal.

use std::fmt::Display;

use unicode_width::UnicodeWidthStr;

use super::output::printable;

/// A table under construction.
#[derive(Debug)]
pub(super) struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
    indent: usize,
}

#[derive(Debug)]
pub(super) struct Column {
    pub title: String,
    pub aligns_right: bool,
    /// Whether it is left out when all its cells are empty.
    pub is_optional: bool,
}

/// A row of cells of any types that can be displayed.
macro_rules! row {
    ($($cell:expr),+ $(,)?) => { [$($cell.to_string()),+] };
}
pub(super) use row;

/// A cell that may be empty.
pub(super) fn optional(cell: Option<impl Display>) -> String {
    cell.map(|cell| cell.to_string()).unwrap_or_default()
}

/// A cell that is empty for zero, so that the eye finds the rest.
pub(super) fn nonzero(count: u64) -> String {
    optional((count > 0).then_some(count))
}

impl Table {
    /// A heading that starts with `>` aligns right, and one that ends with `?` is optional.
    pub fn new(headings: impl IntoIterator<Item = impl Display>) -> Self {
        Self::of(headings.into_iter().map(|heading| heading.to_string()).map(|heading| Column {
            title: heading.trim_start_matches('>').trim_end_matches('?').to_owned(),
            aligns_right: heading.starts_with('>'),
            is_optional: heading.ends_with('?'),
        }))
    }

    /// For titles that are users' text.
    pub fn of(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), rows: Vec::new(), indent: 0 }
    }

    pub fn indented(self, indent: usize) -> Self {
        Self { indent, ..self }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell).into_owned()).collect());
    }

    pub fn with_rows<R: IntoIterator<Item = String>>(
        mut self,
        rows: impl IntoIterator<Item = R>,
    ) -> Self {
        rows.into_iter().for_each(|row| self.row(row));
        self
    }

    pub(super) fn write_to(self, text: &mut String) {
        if self.rows.is_empty() {
            return;
        }
        let titles: Vec<String> =
            self.columns.iter().map(|column| printable(&column.title).into_owned()).collect();
        let widths =
            self.columns.iter().enumerate().filter_map(|(column, Column { is_optional, .. })| {
                let widest = self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
                (widest > 0 || !is_optional).then(|| (column, widest.max(titles[column].width())))
            });
        let widths: Vec<(usize, usize)> = widths.collect();
        let header = Some(&titles).filter(|titles| titles.iter().any(|title| !title.is_empty()));
        for row in header.into_iter().chain(&self.rows) {
            let start = text.len();
            text.push_str(&" ".repeat(self.indent));
            for &(column, width) in &widths {
                let (cell, padding) = (&row[column], " ".repeat(width - row[column].width()));
                let parts = if self.columns[column].aligns_right {
                    [&padding, cell]
                } else {
                    [cell, &padding]
                };
                text.extend([parts[0].as_str(), parts[1].as_str(), "  "]);
            }
            text.truncate(start + text[start..].trim_end().len());
            text.push('\n');
        }
    }
}
