//! The arithmetic that HTCondor allows in a setting.

use crate::{Error, Result, fault_injection::is_injected, import::text::not};

/// How deep brackets and signs may nest.
const DEPTH: u32 = 64;

/// A number that remembers whether it is an integer, since `1/3` is 0 and `1.0/3` is not.
#[derive(Clone, Copy)]
struct Number {
    value: f64,
    is_integer: bool,
}

pub(super) fn number(text: &str) -> Result<f64> {
    let mut parser = Parser { rest: text, depth: 0 };
    let number =
        parser.sum().filter(|number| parser.rest.trim().is_empty() && number.value.is_finite());
    number.map(|number| number.value).ok_or_else(|| unreadable(text, "a number or arithmetic"))
}

pub(super) fn boolean(text: &str) -> Result<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" => Ok(true),
        "false" | "f" | "no" => Ok(false),
        _ => {
            number(text).map(|number| number != 0.0).map_err(|_| unreadable(text, "True or False"))
        }
    }
}

fn unreadable(text: &str, expected: &str) -> Error {
    let error = not(expected, text);
    match text.contains('#') {
        true => error.hint("HTCondor has no comments after a value; give it a line of its own"),
        false => error,
    }
}

struct Parser<'a> {
    rest: &'a str,
    depth: u32,
}

impl Parser<'_> {
    fn sum(&mut self) -> Option<Number> {
        self.chain(&['+', '-'], Self::product)
    }

    fn product(&mut self) -> Option<Number> {
        self.chain(&['*', '/', '%'], Self::factor)
    }

    fn chain(
        &mut self,
        signs: &[char],
        operand: fn(&mut Self) -> Option<Number>,
    ) -> Option<Number> {
        let mut left = operand(self)?;
        while let Some(sign) = self.take(signs) {
            let right = operand(self)?;
            let is_integer = left.is_integer && right.is_integer;
            let value = match sign {
                '+' => left.value + right.value,
                '-' => left.value - right.value,
                '*' => left.value * right.value,
                '/' if is_integer => (left.value / right.value).trunc(),
                '/' => left.value / right.value,
                _ => left.value % right.value,
            };
            left = Number { value, is_integer };
        }
        Some(left)
    }

    fn factor(&mut self) -> Option<Number> {
        self.depth = Some(self.depth + 1).filter(|depth| *depth <= DEPTH)?;
        let number = match self.take(&['(', '-', '+']) {
            Some('(') => self.sum().filter(|_| self.take(&[')']).is_some()),
            Some('-') => self.factor().map(|number| Number { value: -number.value, ..number }),
            Some(_) => self.factor(),
            None => self.literal(),
        };
        self.depth -= 1;
        number
    }

    fn literal(&mut self) -> Option<Number> {
        let mut previous = ' ';
        let end = self.rest.find(|c: char| {
            let is_exponent_sign = "+-".contains(c) && "eE".contains(previous);
            previous = c;
            !(c.is_ascii_digit() || ".eE".contains(c) || is_exponent_sign)
        });
        let (digits, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        Some(Number { value: digits.parse().ok()?, is_integer: !digits.contains(['.', 'e', 'E']) })
    }

    fn take(&mut self, signs: &[char]) -> Option<char> {
        self.rest = self.rest.trim_start();
        if is_injected("split-inside-character") && !self.rest.is_empty() {
            _ = &self.rest[..1];
        }
        let sign = self.rest.chars().next().filter(|c| signs.contains(c))?;
        self.rest = &self.rest[1..];
        Some(sign)
    }
}
