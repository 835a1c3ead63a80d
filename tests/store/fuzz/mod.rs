//! Every parser, given changed copies of valid text. Each must refuse a text as bad input, or give
//! something that the next step can use; it may never panic.
//!
//! `FAIRLOG_CASES` sets how many texts each parser of files gets, and `FAIRLOG_SEED` which.

mod config;
mod history;
mod mutate;
mod values;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fairlog::{Code, Result};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::common::fixture;

fn files(folder: &str, names: &str) -> Vec<String> {
    let read = |name| std::fs::read_to_string(fixture(&format!("{folder}/{name}"))).unwrap();
    names.split(' ').map(read).collect()
}

fn texts(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}

/// Gives `read` the samples, and then `times` the usual number of their mutants.
fn fuzz(samples: &[String], times: u64, read: impl Fn(&str) -> Result<()>) {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (cases, seed) = (setting("FAIRLOG_CASES", 100) * times, setting("FAIRLOG_SEED", 0));
    for sample in samples {
        assert_eq!(read(sample), Ok(()), "{sample}");
    }
    let (mut random, mut taken) = (ChaCha8Rng::seed_from_u64(seed), 0);
    for case in 0..cases {
        let text = mutate::mutant(samples, &mut random);
        match catch_unwind(AssertUnwindSafe(|| read(&text))) {
            Ok(Ok(())) => taken += 1,
            Ok(Err(error)) if error.code == Code::BadInput => {}
            Ok(Err(error)) => panic!("seed {seed}, case {case}: {error:?} for {text:?}"),
            Err(_) => panic!("seed {seed}, case {case}: a panic for {text:?}"),
        }
    }
    println!("{taken} of {cases} were taken");
    assert!(0 < taken && taken < cases, "the mutants do not lie on both sides of what is valid");
}

/// Passes on a result whose error, if it has one, begins with the place.
fn placed<T>(place: &str, result: Result<T>) -> Result<T> {
    result.inspect_err(|error| assert!(error.message.starts_with(place), "{error}"))
}
