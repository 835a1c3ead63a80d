//! Which of the settings that differ between two configs do the harm, found by replaying the same
//! demands under mixtures of the two.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Answer;
use crate::{
    Code, Error, Result,
    audit::{
        Window, first_value, is_true,
        replay::Past,
        why::{
            Edit, Starvation, Step, Subject, tally_replayed,
            words::{count, list},
        },
    },
    event::Event,
    model::{
        Config, Name, Span,
        config::{Change, Draft, Key},
    },
    simulate::Variant,
    store::Store,
};

/// With no more differences than this, each is also tried alone, since a set that has nothing to
/// spare may still not be the smallest.
const TRIED_ALONE: usize = 32;

/// One of the two configs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Side {
    /// A revision in the log.
    Revision(u32),
    /// What a file says. Hosts, labels and the like that it has none of are those in force.
    File(Draft),
}

/// Says whether the store at a path, which holds one replay, is bad.
pub type Judge<'a> = &'a dyn Fn(&Path) -> Result<Answer>;

/// What counts as harm in a replay.
pub enum Harm<'a> {
    /// The subject waits this long and is given nothing.
    Starved(Subject, Span),
    /// The first value of this query is true at the end.
    Query(String),
    /// A test of the caller's own finds it bad.
    Judged(Judge<'a>),
    /// Whichever label's wait grows most from the good config to the bad gets halfway there.
    Worst,
}

/// The settings that do the harm.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Blame {
    /// A set that does the harm, with none to spare. Empty: the two configs do not differ in it.
    pub culprits: Vec<Edit>,
    /// The conclusion, in a few sentences.
    pub verdict: Vec<String>,
    /// The other differences.
    pub harmless: Vec<Edit>,
    /// How many replays it took.
    pub replays: u64,
    /// What to run next.
    pub next: Vec<Step>,
}

/// The smallest set of differences from `good` to `bad` that brings about `harm` within `window`.
pub fn blame(
    store: &mut Store,
    window: Window,
    [good, bad]: [&Side; 2],
    harm: Harm<'_>,
) -> Result<Blame> {
    let past = window.past(store)?;
    let (good, bad) = (config_of(good, store, &past)?, config_of(bad, store, &past)?);
    // A setting that neither names is at its default in both, whatever the log made of it.
    let settings = past.config.keys().filter(|key| key.section.holds_settings());
    let keys: BTreeSet<Key> = good.keys().chain(bad.keys()).chain(settings).collect();
    let edits: Vec<Edit> = keys.iter().flat_map(|key| Edit::all(key, &good, &bad)).collect();
    if edits.is_empty() {
        return Err(Error::bad_input("the two configs do not differ"));
    }
    let base = keys.into_iter().map(|key| (good.entry(&key).unwrap_or_default(), key));
    let base = base.map(|(value, key)| (key, value)).collect();
    let mut trial = Trial {
        store,
        past: &past,
        window,
        base,
        edits: &edits,
        answers: BTreeMap::new(),
        replays: 0,
    };
    let all: Vec<usize> = (0..edits.len()).collect();
    let (culprits, verdict) = match trial.test(harm, &all)? {
        None => (
            Vec::new(),
            vec!["No label waits much longer under the bad config than under the good.".into()],
        ),
        Some((test, harm)) if !trial.harms(&test, &all)? => (
            Vec::new(),
            vec![format!("The bad config does not do the harm, which is that {harm}.")],
        ),
        Some((test, harm)) if trial.harms(&test, &[])? => {
            (Vec::new(), vec![format!("The good config also does the harm, which is that {harm}.")])
        }
        Some((test, harm)) => {
            let culprits = trial.smallest(&test, &all)?;
            let names = list(culprits.iter().map(|place| &edits[*place]), 8);
            let (differences, replays) =
                (count(edits.len() as u64, "difference"), count(trial.replays, "replay"));
            let (lead, need) = match culprits.len() {
                1 => ("The setting to blame is", "It alone"),
                _ => ("The settings to blame are", "Together, and with none to spare, they"),
            };
            let does = if culprits.len() == 1 { "does" } else { "do" };
            let proof =
                format!("{need} {does} the harm, which is that {harm} ({differences}, {replays}).");
            (culprits, vec![format!("{lead} {names}."), proof])
        }
    };
    let replays = trial.replays;
    let [culprits, harmless] = [true, false].map(|guilty| {
        let chosen =
            all.iter().filter(|place| culprits.contains(place) == guilty && !culprits.is_empty());
        chosen.map(|place| edits[*place].clone()).collect::<Vec<_>>()
    });
    let undo = culprits.iter().flat_map(|edit| ["--set".to_owned(), edit.undo()]);
    let next = (!culprits.is_empty()).then(|| {
        Step::new(["replay".to_owned()].into_iter().chain(undo), "what undoing it would do")
    });
    Ok(Blame { culprits, verdict, harmless, replays, next: next.into_iter().collect() })
}

fn config_of(side: &Side, store: &mut Store, past: &Past) -> Result<Config> {
    match side {
        Side::File(draft) => {
            let has = |key: &Key| draft.entries.iter().any(|entry| entry.section == key.section);
            let kept = past.config.keys().filter(|key| !key.section.holds_settings() && !has(key));
            let kept: Vec<Change> = kept
                .map(|key| change(&key, &past.config.entry(&key).unwrap_or_default()))
                .collect();
            Ok(Config::default().revised(&kept)?.plan(draft, false)?.config)
        }
        Side::Revision(number) => {
            let mut config = Config::default();
            for record in store.records_by_kind("configured") {
                if let Event::Configured(configured) = record?.event {
                    config = config.revised(&configured.changes)?;
                    if configured.revision == *number {
                        return Ok(config);
                    }
                }
            }
            Err(Error::not_found(format!("there is no config revision {number}"))
                .hint("`fairlog log --kind configured` lists them"))
        }
    }
}

fn change(key: &Key, value: &Value) -> Change {
    let value = Some(value.clone()).filter(|value| !value.is_null());
    Change {
        section: key.section,
        name: key.name.clone(),
        value,
        source: Name::new_static("bisect"),
    }
}

enum Test<'a> {
    Starvation(Subject, Span),
    Wait(Name, Span),
    Query(String),
    Judged(Judge<'a>),
}

/// Replays under the good config with some of the edits, which are given by their places.
struct Trial<'a> {
    store: &'a mut Store,
    past: &'a Past,
    window: Window,
    base: BTreeMap<Key, Value>,
    edits: &'a [Edit],
    answers: BTreeMap<Vec<usize>, bool>,
    replays: u64,
}

impl Trial<'_> {
    fn variant(&mut self, chosen: &[usize]) -> Variant {
        self.replays += 1;
        let mut entries = self.base.clone();
        for edit in chosen.iter().map(|place| &self.edits[*place]) {
            let entry = entries.entry(edit.key.clone()).or_default();
            match (&edit.field, entry) {
                (Some(field), Value::Object(fields)) if edit.after.is_null() => {
                    _ = fields.remove(field.as_str())
                }
                (Some(field), entry) => entry[field.as_str()] = edit.after.clone(),
                (None, entry) => *entry = edit.after.clone(),
            }
        }
        let entries = entries.iter().map(|(key, value)| change(key, value)).collect();
        Variant { config: Draft { entries, notes: Vec::new() }, ..Variant::default() }
    }

    /// The test for `harm`, and that harm in words.
    fn test<'a>(&mut self, harm: Harm<'a>, all: &[usize]) -> Result<Option<(Test<'a>, String)>> {
        let test = match harm {
            Harm::Query(sql) => Some(Test::Query(sql)),
            Harm::Starved(subject, length) => Some(Test::Starvation(subject, length)),
            Harm::Judged(judge) => Some(Test::Judged(judge)),
            Harm::Worst => self.worst(all)?,
        };
        Ok(test.map(|test| {
            let words = match &test {
                Test::Query(_) => "the query is true".to_owned(),
                Test::Judged(_) => "the test fails".to_owned(),
                Test::Starvation(subject, length) => {
                    format!("{subject} waits {length} with no grant")
                }
                Test::Wait(label, length) => format!("a demand for {label} waits {length}"),
            };
            (test, words)
        }))
    }

    fn worst(&mut self, all: &[usize]) -> Result<Option<Test<'static>>> {
        let (good, bad) = (self.past.run(&self.variant(&[]))?, self.past.run(&self.variant(all))?);
        let growths = bad.labels.iter().flat_map(|(label, after)| {
            let before = good
                .labels
                .get(label)
                .map(|it| (it.longest_starvation_s, it.longest_wait_s))
                .unwrap_or_default();
            [
                (label, true, before.0, after.longest_starvation_s),
                (label, false, before.1, after.longest_wait_s),
            ]
        });
        let grown = growths.filter(|(.., before, after)| *after * 4 > *before * 5);
        let worst = grown.max_by_key(|(_, is_starvation, before, after)| {
            (after.millis() - before.millis(), *is_starvation)
        });
        Ok(worst.map(|(label, is_starvation, before, after)| {
            let halfway = Span::from_millis(before.millis().midpoint(after.millis() + 1));
            match is_starvation {
                true => Test::Starvation(
                    Subject { label: Some(label.clone()), ..Subject::default() },
                    halfway,
                ),
                false => Test::Wait(label.clone(), halfway),
            }
        }))
    }

    fn harms(&mut self, test: &Test<'_>, chosen: &[usize]) -> Result<bool> {
        let mut chosen = chosen.to_vec();
        chosen.sort_unstable();
        if let Some(answer) = self.answers.get(&chosen) {
            return Ok(*answer);
        }
        let (variant, past) = (self.variant(&chosen), self.past);
        let is_mixture = !chosen.is_empty() && chosen.len() < self.edits.len();
        // Half of a change can be no config at all, such as a group with a quota and a share.
        let checked = || past.config.plan(&variant.config, false);
        let answer = match test {
            _ if is_mixture && checked().is_err_and(|error| error.code == Code::BadInput) => false,
            Test::Starvation(subject, length) => {
                let (tally, _) = tally_replayed(past, &variant, subject, self.window, |_, _| {})?;
                tally.starvations.longest().map(Starvation::length) >= Some(*length)
            }
            Test::Wait(label, length) => {
                past.run(&variant)?.labels.get(label).is_some_and(|it| it.longest_wait_s >= *length)
            }
            Test::Query(sql) => {
                let ask = |path: &Path| first_value(&mut Store::open(path)?, sql, None);
                is_true(&past.examine(&variant, self.store, ask)?.1)
            }
            Test::Judged(judge) => match past.examine(&variant, self.store, judge)?.1 {
                Answer::Skip if !is_mixture => {
                    let side = if chosen.is_empty() { "good" } else { "bad" };
                    return Err(Error::bad_input(format!(
                        "the test cannot judge the {side} config"
                    )));
                }
                answer => answer == Answer::Bad,
            },
        };
        self.answers.insert(chosen, answer);
        Ok(answer)
    }

    fn smallest(&mut self, test: &Test<'_>, all: &[usize]) -> Result<Vec<usize>> {
        let needed = self.needed(test, &[], all)?;
        if needed.len() > 1 && all.len() <= TRIED_ALONE {
            for place in all {
                if self.harms(test, &[*place])? {
                    return Ok(vec![*place]);
                }
            }
        }
        Ok(needed)
    }

    /// Those of `suspects` that the harm needs besides `given`, by halves. All of them do it.
    fn needed(
        &mut self,
        test: &Test<'_>,
        given: &[usize],
        suspects: &[usize],
    ) -> Result<Vec<usize>> {
        if suspects.is_empty() || self.harms(test, given)? {
            return Ok(Vec::new());
        }
        if suspects.len() == 1 {
            return Ok(suspects.to_vec());
        }
        let (left, right) = suspects.split_at(suspects.len() / 2);
        let of_right = self.needed(test, &[given, left].concat(), right)?;
        let of_left = self.needed(test, &[given, &of_right].concat(), left)?;
        Ok([of_left, of_right].concat())
    }
}
