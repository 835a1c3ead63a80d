//! What a demand needs of a host, as it is typed on the command line.

use serde_json::{Value, json};

use super::yaml::{self, Dialect};
use crate::{
    Error, Result,
    model::{
        Name,
        placement::{Needs, Requires},
    },
};

/// Reads YAML such as `{numa: {cells: 2}}`.
pub fn read(text: &str) -> Result<Needs> {
    yaml::parse(text, Dialect::Native).map_err(|fault| fault.error)
}

/// Adds a test such as `gen>=3`, or a condition in braces, to those that must all hold.
pub fn add_test(requires: &mut Requires, text: &str) -> Result<()> {
    let tests: Requires = match text.trim_start().starts_with('{') {
        true => yaml::parse(text, Dialect::Native).map_err(|fault| fault.error)?,
        false => [test(text)?].into(),
    };
    if tests.keys().any(|fact| requires.contains_key(fact)) {
        *requires = [("all".into(), json!([requires, tests]))].into();
    } else {
        requires.extend(tests);
    }
    Ok(())
}

/// Reads `zone=a,b`, `gen>=3` and the like. A name alone asks that the host have the attribute.
fn test(text: &str) -> Result<(Name, Value)> {
    let is_sign = |c| matches!(c, '=' | '!' | '<' | '>');
    let (fact, rest) = text.split_at(text.find(is_sign).unwrap_or(text.len()));
    let (sign, value) = rest.split_at(rest.find(|c| !is_sign(c)).unwrap_or(rest.len()));
    let (fact, value) = (fact.trim(), value.trim());
    let values = || match value.contains(',') {
        true => value.split(',').map(str::trim).collect(),
        false => json!(value),
    };
    let test = match sign {
        _ if fact.is_empty() || value.is_empty() != sign.is_empty() => None,
        "" => Some(json!({"exists": true})),
        "=" | "==" => Some(values()),
        "!=" => Some(json!({"not": values()})),
        ">" => Some(json!({"above": value})),
        ">=" => Some(json!({"at-least": value})),
        "<" => Some(json!({"below": value})),
        "<=" => Some(json!({"at-most": value})),
        _ => None,
    };
    let fault = || Error::bad_input(format!("`{text}` is not a test, such as zone=a or 'gen>=3'"));
    Ok((fact.into(), test.ok_or_else(fault)?))
}
