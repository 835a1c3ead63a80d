//! The shapes that several flags' values share.

use crate::model::Name;

/// Reads `KEY=VALUE`.
pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("it has no `=`")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

/// Reads `NAME=N`, or `NAME` for one.
pub(super) fn counted(text: &str) -> Result<(Name, u32), String> {
    let (name, count) = text.rsplit_once('=').unwrap_or((text, "1"));
    Ok((name.into(), count.parse().map_err(|_| format!("`{count}` is not a count"))?))
}
