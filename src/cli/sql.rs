//! `fairlog sql`.

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{
    Exit,
    output::{Screen, Show},
    session::Session,
    table::{Column, Table, row},
};
use crate::{
    Error, Result,
    api::sql::{Guide, Sql, View},
    import::text,
    model::Span,
    store::Rows,
};

/// Far more than anyone writes.
const QUERY_BYTES: u64 = 1 << 20;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  fairlog sql 'select label, count(*), max(wait_s) from grants group by 1'
  fairlog sql --at r120 \"select * from demands where state = 'waiting'\"
  fairlog sql --schema grants")]
pub(super) struct Args {
    /// One SELECT statement; - is standard input
    #[arg(required_unless_present = "schema", conflicts_with = "schema")]
    query: Option<String>,
    /// Describe each column of every view, or of one
    #[arg(long, value_name = "VIEW")]
    schema: Option<Option<String>>,
    /// Stop the query after this long [default: 30s]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
}

impl Args {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        let query = match self.query {
            None => return describe(session, self.schema.flatten()),
            Some(query) if query == "-" => text::read_at_most(query.as_ref(), QUERY_BYTES)?,
            Some(query) => query,
        };
        let rows =
            session.ask(Sql { query, at: session.at, timeout: self.timeout, ..Sql::default() })?;
        if rows.rows.is_empty() {
            session.note("no rows");
        }
        session.show(&Objects(rows))?;
        Ok(Exit::DONE)
    }
}

fn describe(session: &Session, only: Option<String>) -> Result<Exit> {
    let mut views = Guide::built_in().views;
    if let Some(name) = only {
        let unknown = Error::not_found(format!("there is no view {name}"));
        let unknown = unknown.suggest(&name, views.iter().map(|view| &view.name));
        views = vec![views.into_iter().find(|view| view.name == name).ok_or(unknown)?];
    }
    session.show(&Views(views))?;
    Ok(Exit::DONE)
}

#[derive(Serialize)]
struct Views(Vec<View>);

impl Show for Views {
    fn show(&self, screen: &mut Screen) {
        for View { name, description, columns } in &self.0 {
            screen.gap();
            screen.line(format_args!("{name}: {description}"));
            let rows = columns.iter().map(|column| row![column.name, column.description]);
            screen.table(Table::new(["", ""]).indented(2).with_rows(rows));
        }
    }

    fn rows(&self) -> Option<Rows> {
        let columns =
            self.0.iter().flat_map(|view| view.columns.iter().map(move |column| (view, column)));
        let rows = columns.map(|(view, column)| {
            row![view.name, column.name, column.description].map(Value::from).into()
        });
        Some(Rows { columns: row!["view", "column", "description"].into(), rows: rows.collect() })
    }
}

/// Rows whose JSON is an array of objects.
struct Objects(Rows);

impl Serialize for Objects {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Rows { columns, rows } = &self.0;
        // An object cannot hold two columns of one name, as `select *` over a join gives.
        let keys = columns.iter().enumerate().map(|(place, name)| {
            match columns[..place].iter().filter(|other| *other == name).count() {
                0 => name.clone(),
                earlier => format!("{name}:{earlier}"),
            }
        });
        let keys: Vec<String> = keys.collect();
        serializer.collect_seq(rows.iter().map(|row| {
            keys.iter().cloned().zip(row.iter().cloned()).collect::<serde_json::Map<_, _>>()
        }))
    }
}

impl Show for Objects {
    fn show(&self, screen: &mut Screen) {
        let Rows { columns, rows } = &self.0;
        let columns = columns.iter().enumerate().map(|(column, name)| Column {
            title: name.clone(),
            aligns_right: !rows.iter().any(|row| row[column].is_string()),
            is_optional: false,
        });
        let cell = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            number => number.to_string(),
        };
        screen.table(Table::of(columns).with_rows(rows.iter().map(|row| row.iter().map(cell))));
    }

    fn rows(&self) -> Option<Rows> {
        Some(self.0.clone())
    }
}
