//! HTCondor's config syntax: assignments, continuations, conditionals and `$(MACROS)`.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
};

use super::expression;
use crate::{Error, Result, import::text::numbered_lines, model::Name};

/// Settings with this in front are for the negotiator alone, and beat those without.
const NEGOTIATOR: &str = "NEGOTIATOR.";
/// What `if version` compares with.
const VERSION: [u32; 3] = [23, 9, 6];
/// How deep macros may refer to macros.
const DEPTH: usize = 64;
/// How many bytes all expansions together may write, counting each reference as a line's worth.
const WORK: usize = 64 << 20;

/// One setting as it was last defined.
pub(super) struct Definition {
    /// As it was spelled.
    pub name: String,
    pub source: Name,
    line: usize,
    text: String,
}

impl Definition {
    /// Puts this setting's place and name in front of `error`.
    pub fn blame(&self, error: Error) -> Error {
        error.at(format_args!("{}:{}: {}", self.source, self.line, self.name))
    }
}

/// The settings of one or more files, by upper-case name.
#[derive(Default)]
pub(super) struct Macros {
    definitions: BTreeMap<String, Definition>,
    /// The `include` and `use` lines, which are not followed.
    pub skipped: Vec<String>,
    used: RefCell<BTreeSet<String>>,
    work: Cell<usize>,
}

/// Where reading stands in one `if`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Branch {
    Taking,
    Seeking,
    Done,
}

impl Macros {
    /// Adds the definitions in one file.
    pub fn read(&mut self, source: &Name, text: &str) -> Result<()> {
        let mut lines = numbered_lines(text);
        let mut branches = Vec::new();
        while let Some((number, line)) = next_statement(&mut lines) {
            let at = |error: Error| error.at(format_args!("{source}:{number}"));
            let (name, rest) = split_name(&line);
            let is_live = branches.last().is_none_or(|branch| *branch == Branch::Taking);
            let text = if let Some(tag) = rest.strip_prefix("@=") {
                until_tag(&mut lines, tag.trim()).map_err(at)?
            } else if let Some(value) = rest.strip_prefix('=').filter(|_| !name.is_empty()) {
                value.trim().to_owned()
            } else {
                let word = name.to_ascii_lowercase();
                match word.as_str() {
                    "if" | "elif" | "else" | "endif" => {
                        self.branch(&mut branches, &word, rest, is_live).map_err(at)?;
                    }
                    _ if !is_live || line.starts_with('[') => {}
                    "include" | "use" | "error" | "warning" => {
                        self.skipped.push(format!("{word} at {source}:{number}"));
                    }
                    _ => return Err(at(Error::bad_input("expected NAME = VALUE"))),
                }
                continue;
            };
            if is_live {
                let definition =
                    Definition { name: name.into(), source: source.clone(), line: number, text };
                self.define(definition).map_err(at)?;
            }
        }
        match branches.is_empty() {
            true => Ok(()),
            false => Err(Error::bad_input("an `if` has no `endif`").at(source)),
        }
    }

    fn branch(&self, open: &mut Vec<Branch>, word: &str, test: &str, is_live: bool) -> Result<()> {
        if word == "if" {
            open.push(if is_live { Branch::Seeking } else { Branch::Done });
        }
        let Some(branch) = open.last_mut() else {
            return Err(Error::bad_input(format!("`{word}` has no `if`")));
        };
        match (word, *branch) {
            ("endif", _) => drop(open.pop()),
            (_, Branch::Seeking) if word == "else" || self.holds(test)? => *branch = Branch::Taking,
            (_, Branch::Taking) => *branch = Branch::Done,
            _ => {}
        }
        Ok(())
    }

    fn holds(&self, test: &str) -> Result<bool> {
        let test = self.expand(test, &mut Vec::new())?;
        let plain = test.trim_start_matches(['!', ' ', '\t']);
        let is_negated = test[..test.len() - plain.len()].matches('!').count() % 2 == 1;
        let (word, rest) = split_name(plain);
        let holds = match word.to_ascii_lowercase().as_str() {
            "defined" => self.find(rest, &[]).is_some_and(|(_, found)| !found.text.is_empty()),
            "version" => version_is(rest)?,
            _ if plain.is_empty() => false,
            _ => expression::boolean(plain)?,
        };
        Ok(holds != is_negated)
    }

    /// A setting's references to itself mean its value so far. All others are left for later.
    fn define(&mut self, mut definition: Definition) -> Result<()> {
        let key = definition.name.to_ascii_uppercase();
        let earlier = self
            .definitions
            .get(&key)
            .or_else(|| self.definitions.get(key.strip_prefix(NEGOTIATOR)?));
        let mut text = String::new();
        let mut rest = definition.text.as_str();
        while let Some((before, reference, after)) = next_reference(rest) {
            let (name, fallback) = reference.split_once(':').unwrap_or((reference, ""));
            let value = match name.eq_ignore_ascii_case(&key) {
                true => earlier.map_or(fallback, |earlier| &earlier.text),
                false => &rest[before.len()..rest.len() - after.len()],
            };
            self.spend(value.len())?;
            text.extend([before, value]);
            rest = after;
        }
        definition.text = text + rest;
        self.definitions.insert(key, definition);
        Ok(())
    }

    /// The final value of `name`, read by `parse`. An empty value counts as unset.
    pub fn get<T>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<(T, &Definition)>> {
        let Some((key, definition)) = self.find(name, &[]) else { return Ok(None) };
        let value = self.expand(&definition.text, &mut vec![key]).and_then(|text| {
            Some(text.trim()).filter(|text| !text.is_empty()).map(parse).transpose()
        });
        Ok(value.map_err(|error| definition.blame(error))?.map(|value| (value, definition)))
    }

    /// The settings that nothing has asked for or referred to.
    pub fn unused(&self) -> Vec<&Definition> {
        let used = self.used.borrow();
        let is_used = |key: &str| used.contains(key.strip_prefix(NEGOTIATOR).unwrap_or(key));
        self.definitions.iter().filter(|(key, _)| !is_used(key)).map(|(_, each)| each).collect()
    }

    /// Inside `NEGOTIATOR.X`, `$(X)` means the plain one.
    fn find(&self, name: &str, within: &[&str]) -> Option<(&str, &Definition)> {
        let key = name.trim().to_ascii_uppercase();
        let own = self.definitions.get_key_value(&format!("{NEGOTIATOR}{key}"));
        let own = own.filter(|(key, _)| !within.contains(&key.as_str()));
        let (found, definition) = own.or_else(|| self.definitions.get_key_value(&key))?;
        self.used.borrow_mut().insert(key);
        Some((found, definition))
    }

    fn expand<'a>(&'a self, mut text: &str, within: &mut Vec<&'a str>) -> Result<String> {
        if within.len() > DEPTH {
            return Err(Error::bad_input(format!("macros nest more than {DEPTH} deep")));
        }
        let mut expanded = String::new();
        while let Some((before, reference, after)) = next_reference(text) {
            within.push("");
            let reference = self.expand(reference, within)?;
            within.pop();
            let (name, fallback) = reference.split_once(':').unwrap_or((&reference, ""));
            let value = match self.find(name, within).filter(|(_, found)| !found.text.is_empty()) {
                Some((key, found)) if within.contains(&key) => {
                    return Err(Error::bad_input(format!(
                        "$({}) refers to itself in a loop",
                        found.name
                    )));
                }
                Some((key, found)) => {
                    within.push(key);
                    let value = self.expand(&found.text, within)?;
                    within.pop();
                    value
                }
                None => fallback.to_owned(),
            };
            self.spend(value.len())?;
            expanded.extend([before, &value]);
            text = after;
        }
        Ok(expanded + text)
    }

    fn spend(&self, bytes: usize) -> Result<()> {
        self.work.set(self.work.get() + bytes + 256);
        match self.work.get() <= WORK {
            true => Ok(()),
            false => {
                Err(Error::bad_input(format!("macros expand to more than {} MiB", WORK >> 20)))
            }
        }
    }
}

/// Whether the first statement in `text` is one of HTCondor's.
pub(in crate::import::config) fn recognises(text: &str) -> bool {
    next_statement(&mut numbered_lines(text)).is_some_and(|(_, line)| {
        let (name, rest) = split_name(&line);
        let is_keyword =
            ["if", "use", "include"].iter().any(|word| name.eq_ignore_ascii_case(word))
                && line[name.len()..].starts_with(char::is_whitespace);
        is_keyword || !name.is_empty() && (rest.starts_with('=') || rest.starts_with("@="))
    })
}

/// The next line that is not blank or a comment, joined with its continuations.
fn next_statement<'a>(
    lines: &mut impl Iterator<Item = (usize, &'a str)>,
) -> Option<(usize, String)> {
    let lines = lines.map(|(number, line)| (number, line.trim()));
    let mut lines = lines.filter(|(_, line)| !line.starts_with('#'));
    let (number, first) = lines.find(|(_, line)| !line.is_empty())?;
    let mut statement = first.to_owned();
    while statement.ends_with('\\') {
        statement.pop();
        statement += lines.next().map_or("", |(_, line)| line);
    }
    Some((number, statement))
}

/// The body of `NAME @=tag`.
fn until_tag<'a>(lines: &mut impl Iterator<Item = (usize, &'a str)>, tag: &str) -> Result<String> {
    let mut body = String::new();
    for (_, line) in lines {
        match line.trim() {
            end if end.strip_prefix('@') == Some(tag) => return Ok(body),
            comment if comment.starts_with('#') => {}
            line => body.extend([line, "\n"]),
        }
    }
    Err(Error::bad_input(format!("no line `@{}` ends this value", tag.escape_debug())))
}

fn split_name(line: &str) -> (&str, &str) {
    let end = line.find(|c: char| !c.is_alphanumeric() && !"_.-/+".contains(c));
    let (name, rest) = line.split_at(end.unwrap_or(line.len()));
    (name, rest.trim())
}

/// What stands before, inside and after the first `$(...)`.
fn next_reference(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once("$(")?;
    let mut depth = 1;
    let end = rest.find(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    })?;
    Some((before, &rest[..end], &rest[end + 1..]))
}

/// Answers a test such as `>= 8.1`, to as many places as it gives.
fn version_is(test: &str) -> Result<bool> {
    let number = test.trim_start_matches(['<', '>', '=', '!']);
    let parts: Option<Vec<u32>> = number.trim().split('.').map(|part| part.parse().ok()).collect();
    let order = parts.map(|parts| VERSION.iter().take(parts.len()).cmp(&parts));
    match (&test[..test.len() - number.len()], order) {
        ("==", Some(order)) => Ok(order.is_eq()),
        ("!=", Some(order)) => Ok(order.is_ne()),
        (">=", Some(order)) => Ok(order.is_ge()),
        ("<=", Some(order)) => Ok(order.is_le()),
        (">", Some(order)) => Ok(order.is_gt()),
        ("<", Some(order)) => Ok(order.is_lt()),
        _ => Err(Error::bad_input("expected a test such as `if version >= 8.1`")),
    }
}
