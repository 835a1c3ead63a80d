//! A setting's value as a person would write it.

use serde::Deserialize;
use serde_json::Value;

use crate::model::{Resources, Span, phrase::some_of};

/// How the names of the settings that hold amounts end.
const AMOUNTS: [&str; 6] = ["capacity", "resources", "quota", "ceiling", "reserved", "used"];
/// The same for lengths of time.
const LENGTHS: [&str; 7] =
    ["-age", "-delay", "-grace", "half-life", "patience", "ageing", "failure-memory"];

/// The value of `setting`, short enough for one line of many.
pub fn brief(setting: &str, value: &Value) -> String {
    let is_one_of = |endings: &[&str]| endings.iter().any(|ending| setting.ends_with(ending));
    match value {
        Value::Null => "none".to_owned(),
        Value::String(text) => text.clone(),
        Value::Number(_) if is_one_of(&LENGTHS) => {
            Span::deserialize(value).map_or_else(|_| value.to_string(), |length| length.to_string())
        }
        Value::Number(number) => match number.as_f64() {
            Some(large) if large >= 1e15 => format!("{large:e}"),
            Some(number) => number.to_string(),
            None => number.to_string(),
        },
        Value::Bool(truth) => truth.to_string(),
        Value::Array(items) => format!("[{}]", some_of(items.iter().map(|it| brief("", it)), 3)),
        Value::Object(fields) => match Resources::deserialize(value) {
            Ok(amounts) if is_one_of(&AMOUNTS) => amounts.to_string(),
            _ => {
                let field = |(name, value): (&String, _)| format!("{name}: {}", brief(name, value));
                format!("{{{}}}", some_of(fields.iter().map(field), 4))
            }
        },
    }
}
