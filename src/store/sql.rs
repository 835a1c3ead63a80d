//! Users' own SQL. It can only read, and only for so long.

use std::{
    ffi::{c_char, c_int, c_void},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_executor::{block_on, block_on_stream};
use indicatif::HumanBytes;
use libsqlite3_sys as sqlite;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::{
    AssertSqlSafe, Column, Executor, Row, SqlSafeStr, Statement, TypeInfo, ValueRef,
    sqlite::SqliteRow,
};

use super::{Context, Store, fault::primary_code};
use crate::{Code, Error, Result};

/// The answer to a query.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rows {
    /// The name of each column.
    pub columns: Vec<String>,
    /// One value for each column. A blob is hex text.
    pub rows: Vec<Vec<Value>>,
}

/// The longest text or blob that a query may make. The largest config revision is shorter.
const VALUE_BYTES: c_int = 256 << 20;

/// How far a query may go.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// It is an error to take longer.
    pub time: Duration,
    /// It is an error for the answer to take more memory.
    pub bytes: usize,
    /// Rows after so many are not asked for.
    pub rows: usize,
}

impl From<Duration> for Bounds {
    fn from(time: Duration) -> Self {
        Self { time, bytes: 1 << 30, rows: usize::MAX }
    }
}

impl Store {
    /// Runs one read-only query over the log up to event `seq`, or over all of it.
    pub fn query(&mut self, sql: &str, seq: Option<u64>, limit: Duration) -> Result<Rows> {
        self.query_within(sql, seq, limit.into())
    }

    /// As [`Self::query`], with bounds on the answer too.
    pub fn query_within(&mut self, sql: &str, seq: Option<u64>, bounds: Bounds) -> Result<Rows> {
        check_single_statement(sql)?;
        // A large sort spills to a nameless file, where it cannot take all of a server's memory.
        let mut reader = self.connect_for_query()?;
        if let Some(seq) = seq {
            reader.shadow_views(seq)?;
        }
        let _running = reader.restrict(bounds.time)?;
        let failed = |fault| explain(fault, bounds.time);
        let statement = block_on(reader.connection().prepare(AssertSqlSafe(sql).into_sql_str()))
            .map_err(failed)?;
        let columns = statement.columns().iter().map(|column| column.name().to_owned()).collect();
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for row in block_on_stream(statement.query().fetch(reader.connection())).take(bounds.rows) {
            let row = row.and_then(|row| values(&row)).map_err(failed)?;
            bytes += memory_of(&row);
            if bytes > bounds.bytes {
                let message =
                    format!("the answer is over the limit of {}", HumanBytes(bounds.bytes as u64));
                return Err(Error::bad_input(message).hint("ask for fewer rows or columns"));
            }
            rows.push(row);
        }
        Ok(Rows { columns, rows })
    }

    /// TEMP objects hide those of the same name, so the same view definitions see only a prefix.
    fn shadow_views(&mut self, seq: u64) -> Result<()> {
        let query = sqlx::query_scalar("SELECT sql FROM sqlite_schema WHERE type = 'view'");
        let views: Vec<String> =
            block_on(query.fetch_all(self.connection())).context(&self.path)?;
        self.execute(AssertSqlSafe(format!(
            "CREATE TEMP VIEW events AS SELECT * FROM main.events WHERE seq <= {seq}"
        )))?;
        // The text comes from the file, which may come from anyone.
        views.iter().try_for_each(|view| {
            check_single_statement(view)?;
            self.execute(AssertSqlSafe(view.replacen("CREATE VIEW", "CREATE TEMP VIEW", 1)))
        })
    }

    /// A read-only connection can still attach files and write with `VACUUM INTO`. sqlx has no
    /// call for the authorizer that stops those. Dropping what this returns stops the query.
    #[allow(unsafe_code)]
    fn restrict(&mut self, limit: Duration) -> Result<Arc<()>> {
        extern "C" fn authorize(
            _: *mut c_void,
            action: c_int,
            _: *const c_char,
            _: *const c_char,
            _: *const c_char,
            _: *const c_char,
        ) -> c_int {
            match action {
                sqlite::SQLITE_SELECT
                | sqlite::SQLITE_READ
                | sqlite::SQLITE_FUNCTION
                | sqlite::SQLITE_RECURSIVE => sqlite::SQLITE_OK,
                _ => sqlite::SQLITE_DENY,
            }
        }
        let path = self.path.clone();
        let mut handle = block_on(self.connection().lock_handle()).context(&path)?;
        let (start, running) = (Instant::now(), Arc::new(()));
        let wanted = Arc::downgrade(&running);
        handle.set_progress_handler(10_000, move || {
            start.elapsed() < limit && wanted.strong_count() > 0
        });
        // SAFETY: the handle is open and locked, and `authorize` reads none of its pointers.
        unsafe {
            sqlite::sqlite3_limit(
                handle.as_raw_handle().as_ptr(),
                sqlite::SQLITE_LIMIT_LENGTH,
                VALUE_BYTES,
            );
            sqlite::sqlite3_set_authorizer(
                handle.as_raw_handle().as_ptr(),
                Some(authorize),
                std::ptr::null_mut(),
            )
        };
        Ok(running)
    }
}

/// sqlx would run every statement in the text, and spins for ever on a NUL.
#[allow(unsafe_code)]
fn check_single_statement(sql: &str) -> Result<()> {
    if sql.contains('\0') {
        return Err(Error::bad_input("the query holds a NUL character"));
    }
    let body = sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
    if body.is_empty() {
        return Err(Error::bad_input("the query is empty"));
    }
    let ends_statement = |(semicolon, _): (usize, &str)| {
        let prefix = std::ffi::CString::new(&body[..=semicolon]).expect("there is no NUL");
        // SAFETY: `prefix` is a C string that outlives the call.
        unsafe { sqlite::sqlite3_complete(prefix.as_ptr()) != 0 }
    };
    match body.match_indices(';').find(|found| ends_statement(*found)) {
        Some((end, _))
            if !body[end + 1..]
                .lines()
                .all(|line| line.trim().is_empty() || line.trim().starts_with("--")) =>
        {
            Err(Error::bad_input("give one statement at a time"))
        }
        _ => Ok(()),
    }
}

/// An expression has no declared type, so each value is read by its own.
fn values(row: &SqliteRow) -> sqlx::Result<Vec<Value>> {
    let value = |column| -> sqlx::Result<Value> {
        let raw = row.try_get_raw(column)?;
        Ok(match raw.type_info().name() {
            _ if raw.is_null() => Value::Null,
            "INTEGER" => row.try_get_unchecked::<i64, _>(column)?.into(),
            "REAL" => row.try_get_unchecked::<f64, _>(column)?.into(),
            "BLOB" => row
                .try_get_unchecked::<&[u8], _>(column)?
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect::<String>()
                .into(),
            _ => String::from_utf8_lossy(row.try_get_unchecked(column)?).into(),
        })
    };
    let mut values = Vec::with_capacity(row.len());
    (0..row.len()).try_for_each(|column| value(column).map(|value| values.push(value)))?;
    Ok(values)
}

/// What a row takes, with its place in a list that may have grown to twice its length.
fn memory_of(row: &[Value]) -> usize {
    let text: usize = row.iter().filter_map(Value::as_str).map(str::len).sum();
    2 * size_of::<Vec<Value>>() + size_of_val(row) + text
}

fn explain(fault: sqlx::Error, limit: Duration) -> Error {
    let message = fault
        .as_database_error()
        .map_or_else(|| fault.to_string(), |fault| fault.message().to_owned());
    match primary_code(&fault) {
        Some(sqlite::SQLITE_INTERRUPT) => {
            Error::new(Code::TimedOut, format!("the query was stopped after {limit:?}"))
                .hint("allow it longer with --timeout")
        }
        Some(sqlite::SQLITE_AUTH | sqlite::SQLITE_READONLY) => {
            Error::bad_input("a query can only read")
        }
        _ => Error::bad_input(format!("SQL: {message}"))
            .hint("`fairlog sql --schema` lists the views and their columns"),
    }
}
