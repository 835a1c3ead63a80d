//! The queries of JsonFilter.

use serde_json::{Value, json};

use super::specs;
use crate::{Error, Result};

/// One argument of a comparison.
enum Argument<'a> {
    /// A fact, and whether it is a number.
    Field(String, bool),
    Literal(&'a Value),
}

fn constant(truth: bool) -> Value {
    if truth { json!({}) } else { json!({"any": []}) }
}

/// The condition that a query stands for.
pub(super) fn lower(query: &Value) -> Result<Value> {
    let fault = || {
        Error::bad_input(format!(
            "{query} is not a query, such as [\">=\", \"$free_ram_mb\", 1024]"
        ))
    };
    let Some((operator, arguments)) = query.as_array().ok_or_else(fault)?.split_first() else {
        return Ok(constant(true));
    };
    let nested = || arguments.iter().map(lower).collect::<Result<Vec<_>>>();
    match operator.as_str().ok_or_else(fault)? {
        "and" => Ok(json!({"all": nested()?})),
        "or" => Ok(json!({"any": nested()?})),
        // As Nova means it at the top of a query. Below the top, Nova's `not` is always true.
        "not" => Ok(json!({"not": {"all": nested()?}})),
        operator @ ("=" | "<" | ">" | "<=" | ">=" | "in") => {
            let arguments = arguments.iter().filter_map(|value| match value {
                Value::Null => None,
                Value::String(text) if text.is_empty() => None,
                Value::String(text) if text.starts_with('$') => {
                    let (fact, is_number) =
                        specs::field(&text[1..].split('.').collect::<Vec<_>>())?;
                    Some(Argument::Field(fact, is_number))
                }
                literal => Some(Argument::Literal(literal)),
            });
            compare(operator, &arguments.collect::<Vec<_>>()).map_err(|error| error.at(query))
        }
        operator => Err(Error::bad_input(format!("JsonFilter has no operator `{operator}`"))
            .hint("it has =, <, >, <=, >=, in, not, and, or")),
    }
}

/// The first argument against each of the others. Nova drops a field that a host lacks.
fn compare(operator: &str, arguments: &[Argument<'_>]) -> Result<Value> {
    let literals: Vec<_> = arguments.iter().filter_map(Argument::literal).collect();
    match arguments {
        [] | [_] => Ok(constant(false)),
        _ if arguments.len() > literals.len() + 1 => {
            Err(Error::bad_input("fairlog compares a field with values, not with other fields"))
        }
        [Argument::Field(fact, is_number), rest @ ..] => {
            let tests = literals.iter().map(|literal| test(operator, *is_number, literal));
            let join = if operator == "in" { "any" } else { "all" };
            let present = json!({fact: {join: tests.collect::<Result<Value>>()?}});
            Ok(match compare(operator, rest)? == constant(true) {
                true => json!({"any": [present, {fact: {"exists": false}}]}),
                false => present,
            })
        }
        [Argument::Literal(first), Argument::Field(fact, is_number)] => {
            let mirrored = operator.replace('<', "-").replace('>', "<").replace('-', ">");
            Ok(json!({fact: test(&mirrored, *is_number, first)?}))
        }
        _ if arguments.len() > literals.len() => Err(Error::bad_input("put the field first")),
        _ => {
            let order = |other: &&Value| match (literals[0].as_f64(), other.as_f64()) {
                (Some(a), Some(b)) => a.partial_cmp(&b),
                _ => Some(literals[0].as_str()?.cmp(other.as_str()?)),
            };
            let signs = literals[1..]
                .iter()
                .map(|other| Some(['<', '=', '>'][(order(other)? as i8 + 1) as usize]));
            let signs: Vec<_> = signs.collect();
            Ok(constant(match operator {
                "in" => signs.contains(&Some('=')),
                _ => signs.iter().all(|sign| sign.is_some_and(|sign| operator.contains(sign))),
            }))
        }
    }
}

/// Nova never turns text into a number here.
fn test(operator: &str, is_number: bool, literal: &Value) -> Result<Value> {
    let is_alike = if is_number { literal.is_number() } else { literal.is_string() };
    let (less, more) = if is_number { ("below", "above") } else { ("before", "after") };
    Ok(match operator {
        _ if literal.is_array() || literal.is_object() => {
            return Err(Error::bad_input("a comparison cannot hold another query"));
        }
        "=" | "in" if is_alike => literal.clone(),
        "=" | "in" => constant(false),
        _ if !is_alike => return Err(Error::bad_input("it orders a number against text")),
        "<" => json!({less: literal}),
        ">" => json!({more: literal}),
        "<=" if is_number => json!({"at-most": literal}),
        ">=" if is_number => json!({"at-least": literal}),
        "<=" => json!({"any": [{less: literal}, literal]}),
        _ => json!({"any": [{more: literal}, literal]}),
    })
}

impl Argument<'_> {
    fn literal(&self) -> Option<&Value> {
        match self {
            Self::Literal(value) => Some(value),
            Self::Field(..) => None,
        }
    }
}
