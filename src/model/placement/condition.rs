//! The language of `requires`, `prefers` and `admits`.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;
use itertools::Itertools;
use serde_json::{Map, Value};

use super::{Fact, Reading, Requires, Scalar, is_version};
use crate::{
    Error, Result,
    model::{Name, words},
};

/// The keys that join conditions, and so cannot name a fact.
pub(super) const KEYWORDS: [&str; 3] = ["any", "all", "not"];

/// Whatever a condition is tested on.
pub trait Facts {
    /// The values of `fact`.
    fn read(&self, fact: &Fact) -> Reading<'_>;
}

/// A test of facts.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition(Node);

#[derive(Clone, Debug, PartialEq)]
enum Node {
    All(Vec<Node>),
    Any(Vec<Node>),
    Not(Box<Node>),
    Exists(Fact),
    /// One value of the fact passes all the comparisons.
    Holds(Fact, Vec<(Operator, Vec<Operand>)>),
}

words! {
    /// How a value is compared with its operands.
    pub enum Operator {
        /// It equals one of them.
        Is = "is",
        /// It equals none of them.
        OtherThan = "other-than",
        /// As a number.
        Above = "above",
        /// As a number.
        AtLeast = "at-least",
        /// As a number.
        Below = "below",
        /// As a number.
        AtMost = "at-most",
        /// As text.
        Before = "before",
        /// As text.
        After = "after",
        /// Each is part of its text.
        Contains = "contains",
        /// Each is a whole word of its text.
        Words = "words",
        /// It is an address in one of these networks.
        Within = "within",
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Operand {
    Number(f64),
    Text(Name),
    Network(IpNet),
    /// The value of another fact, or failing that, a fixed one.
    From(Fact, Option<Box<Operand>>),
}

impl Condition {
    /// Reads a condition in which every entry must hold.
    pub fn parse(requires: &Requires) -> Result<Self> {
        entries(&mut requires.iter().map(|(key, value)| (key.as_str(), value))).map(Self)
    }

    /// As [`Self::parse`], for what is already in the log: one that cannot be read never holds.
    pub fn of(requires: &Requires) -> Self {
        Self::parse(requires).unwrap_or(Self(Node::Any(Vec::new())))
    }

    /// Whether it is true of `facts`.
    pub fn holds(&self, facts: &impl Facts) -> bool {
        self.0.holds(facts)
    }

    /// Each fact that it reads, perhaps more than once.
    pub fn facts(&self) -> Vec<&Fact> {
        let mut facts = Vec::new();
        self.0.gather(&mut facts);
        facts
    }

    /// The parts that must each hold.
    pub fn clauses(self) -> Vec<Self> {
        match self.0 {
            Node::All(nodes) => nodes.into_iter().flat_map(|node| Self(node).clauses()).collect(),
            node => vec![Self(node)],
        }
    }

    /// What it read, such as `zone = b, no rack`.
    pub fn evidence(&self, facts: &impl Facts) -> String {
        let each = self.facts().into_iter().map(|fact| match facts.read(fact) {
            Some(values) if !values.is_empty() => {
                format!("{fact} = {}", values.iter().map(|value| fact.show(value)).join(" | "))
            }
            _ => format!("no {fact}"),
        });
        each.unique().join(", ")
    }
}

fn joined(mut nodes: Vec<Node>, join: fn(Vec<Node>) -> Node) -> Node {
    if nodes.len() == 1 { nodes.remove(0) } else { join(nodes) }
}

/// Reads one value, or each of a list.
fn each<T>(value: &Value, read: impl Fn(&Value) -> Result<T>) -> Result<Vec<T>> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(read).collect()
}

fn keyword(key: &str, value: &Value, read: impl Fn(&Value) -> Result<Node>) -> Result<Node> {
    let nodes = each(value, read)?;
    Ok(match key {
        "all" => joined(nodes, Node::All),
        "any" => joined(nodes, Node::Any),
        _ => Node::Not(Box::new(joined(nodes, Node::Any))),
    })
}

fn entries(map: &mut dyn Iterator<Item = (&str, &Value)>) -> Result<Node> {
    let nested = |value: &Value| match value {
        Value::Object(map) => entries(&mut map.iter().map(|(key, value)| (key.as_str(), value))),
        _ => Err(Error::bad_input(format!("{value} is not a condition, such as {{zone: a}}"))),
    };
    let nodes = map.map(|(key, value)| {
        let node = match KEYWORDS.contains(&key) {
            true => keyword(key, value, nested),
            false => key.parse().and_then(|fact| test(&fact, value)),
        };
        node.map_err(|error| error.at(key))
    });
    Ok(joined(nodes.try_collect()?, Node::All))
}

fn test(fact: &Fact, value: &Value) -> Result<Node> {
    if fact.is_personal() || matches!(fact, Fact::Scarcity | Fact::DeviceUse) {
        return Err(Error::bad_input("only a weigher can read this fact"));
    }
    let compare = |operator, value| Ok((operator, each(value, |each| operand(operator, each))?));
    let Value::Object(map) = value else {
        return Ok(Node::Holds(fact.clone(), vec![compare(Operator::Is, value)?]));
    };
    let (mut nodes, mut comparisons) = (Vec::new(), Vec::new());
    for (key, value) in map {
        match (key.as_str(), value) {
            ("exists", Value::Bool(true)) => nodes.push(Node::Exists(fact.clone())),
            ("exists", Value::Bool(false)) => {
                nodes.push(Node::Not(Box::new(Node::Exists(fact.clone()))));
            }
            ("exists", _) => return Err(Error::bad_input("`exists` takes true or false")),
            ("any" | "all" | "not", _) => nodes.push(keyword(key, value, |each| test(fact, each))?),
            _ => comparisons.push(compare(key.parse()?, value)?),
        }
    }
    if !comparisons.is_empty() || nodes.is_empty() {
        nodes.push(Node::Holds(fact.clone(), comparisons));
    }
    Ok(joined(nodes, Node::All))
}

fn operand(operator: Operator, value: &Value) -> Result<Operand> {
    use Operator::{Above, AtLeast, AtMost, Below, Within};
    let fault = |what| Error::bad_input(format!("`{operator}` takes {what}, not {value}"));
    match (operator, Scalar::of(value), value.as_object()) {
        (Within, scalar, _) => {
            let network = scalar.and_then(|scalar| scalar.text().parse().ok());
            network.map(Operand::Network).ok_or_else(|| fault("a network such as 10.0.0.0/24"))
        }
        (_, _, Some(map)) => from(operator, map),
        (Above | AtLeast | Below | AtMost, scalar, _) => {
            let number = scalar.and_then(|scalar| scalar.number());
            number.map(Operand::Number).ok_or_else(|| fault("a number"))
        }
        (_, Some(Scalar::Number(number)), _) => Ok(Operand::Number(number)),
        (_, Some(Scalar::Text(text)), _) => Ok(Operand::Text(text.into())),
        (_, None, _) => Err(fault("text, a number or a boolean")),
    }
}

fn from(operator: Operator, map: &Map<String, Value>) -> Result<Operand> {
    let fact = map.get("from").and_then(Value::as_str);
    let fact = fact.filter(|_| map.keys().all(|key| key == "from" || key == "else"));
    let fact = fact.ok_or_else(|| {
        Error::bad_input(format!("`{operator}` takes a value, or {{from: FACT, else: VALUE}}"))
    })?;
    let fallback = map.get("else").map(|value| operand(operator, value)).transpose()?;
    Ok(Operand::From(fact.parse()?, fallback.map(Box::new)))
}

impl Node {
    fn holds(&self, facts: &impl Facts) -> bool {
        match self {
            Self::All(nodes) => nodes.iter().all(|node| node.holds(facts)),
            Self::Any(nodes) => nodes.iter().any(|node| node.holds(facts)),
            Self::Not(node) => !node.holds(facts),
            Self::Exists(fact) => facts.read(fact).is_some(),
            Self::Holds(fact, comparisons) => facts.read(fact).into_iter().flatten().any(|value| {
                comparisons.iter().all(|(operator, operands)| {
                    let passes = |operand: &Operand| operand.passes(*operator, value, fact, facts);
                    match operator {
                        Operator::Is | Operator::Within => operands.iter().any(passes),
                        _ => operands.iter().all(passes),
                    }
                })
            }),
        }
    }

    fn gather<'a>(&'a self, facts: &mut Vec<&'a Fact>) {
        match self {
            Self::All(nodes) | Self::Any(nodes) => nodes.iter().for_each(|node| node.gather(facts)),
            Self::Not(node) => node.gather(facts),
            Self::Exists(fact) => facts.push(fact),
            Self::Holds(fact, comparisons) => {
                facts.push(fact);
                for mut operand in comparisons.iter().flat_map(|(_, operands)| operands) {
                    while let Operand::From(other, fallback) = operand {
                        facts.push(other);
                        let Some(fallback) = fallback else { break };
                        operand = fallback;
                    }
                }
            }
        }
    }
}

impl Operand {
    fn passes(&self, op: Operator, value: Scalar<'_>, fact: &Fact, facts: &impl Facts) -> bool {
        match self {
            Self::Number(number) => op.compare(value, Scalar::Number(*number)),
            Self::Text(text) => op.compare(value, Scalar::Text(text)),
            Self::Network(network) => {
                value.text().parse::<IpAddr>().is_ok_and(|address| network.contains(&address))
            }
            Self::From(other, fallback) => {
                let values = facts.read(other);
                let found = match op {
                    Operator::Above | Operator::AtLeast | Operator::Below | Operator::AtMost => {
                        Scalar::smallest(values, fact.is_count()).map(Scalar::Number)
                    }
                    _ => values.and_then(|values| values.first().copied()),
                };
                match found {
                    Some(operand) => op.compare(value, operand),
                    None => fallback.as_ref().is_some_and(|own| own.passes(op, value, fact, facts)),
                }
            }
        }
    }

    fn show(&self, fact: &Fact) -> String {
        match self {
            Self::Number(number) => fact.show(&Scalar::Number(*number)),
            Self::Text(text) if text.is_empty() => "anything".to_owned(),
            Self::Text(text) => text.to_string(),
            Self::Network(network) => network.trunc().to_string(),
            Self::From(other, None) => other.to_string(),
            Self::From(other, Some(fallback)) => format!("{other} (else {})", fallback.show(fact)),
        }
    }
}

impl Operator {
    fn compare(self, value: Scalar<'_>, operand: Scalar<'_>) -> bool {
        let numbers = || value.number().zip(operand.number());
        let equal = || match (value, operand) {
            (Scalar::Text(text), Scalar::Number(_)) if is_version(text) => Some(false),
            (_, Scalar::Number(_)) => numbers().map(|(a, b)| a == b),
            // A flag's value is always text, and must find the `12.0` that a file gave as a number.
            (Scalar::Number(number), Scalar::Text(text)) => {
                Some(!is_version(text) && text.parse() == Ok(number))
            }
            (Scalar::Text(value), Scalar::Text(text)) => Some(value == text),
        };
        match self {
            Self::Is => equal() == Some(true),
            Self::OtherThan => equal() == Some(false),
            Self::Above => numbers().is_some_and(|(a, b)| a > b),
            Self::AtLeast => numbers().is_some_and(|(a, b)| a >= b),
            Self::Below => numbers().is_some_and(|(a, b)| a < b),
            Self::AtMost => numbers().is_some_and(|(a, b)| a <= b),
            Self::Before => value.text() < operand.text(),
            Self::After => value.text() > operand.text(),
            Self::Contains => value.text().contains(operand.text().as_ref()),
            Self::Words => {
                let (text, words) = (value.text(), operand.text());
                words.split_whitespace().all(|word| text.split_whitespace().contains(&word))
            }
            Self::Within => false,
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |node: &Self| match node {
            Self::All(nodes) | Self::Any(nodes) if !nodes.is_empty() => format!("({node})"),
            _ => node.to_string(),
        };
        match self {
            Self::All(nodes) if nodes.is_empty() => f.write_str("anything"),
            Self::Any(nodes) if nodes.is_empty() => f.write_str("the impossible"),
            Self::All(nodes) => f.write_str(&nodes.iter().map(part).join(" and ")),
            Self::Any(nodes) => f.write_str(&nodes.iter().map(part).join(" or ")),
            Self::Not(node) => match node.as_ref() {
                Self::Exists(fact) => write!(f, "no {fact}"),
                node => write!(f, "not ({node})"),
            },
            Self::Exists(fact) => write!(f, "any {fact}"),
            Self::Holds(fact, comparisons) => {
                let mut comparisons = comparisons.iter().map(|(operator, operands)| {
                    let either = matches!(operator, Operator::Is | Operator::Within);
                    let mut operands = operands.iter().map(|operand| operand.show(fact));
                    let operands = operands.join(if either { " or " } else { ", " });
                    match operator {
                        Operator::Words => format!("has {operands}"),
                        _ => format!("{} {operands}", operator.as_str().replace('-', " ")),
                    }
                });
                write!(f, "{fact} {}", comparisons.join(" and "))
            }
        }
    }
}
