//! Small changes that turn a valid text into one that is nearly so.

use std::ops::Range;

use rand::{RngExt, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

const NUMBERS: &str = "0 -0 -1 1 00 0.5 .5 1. 1e-9 1e9 1e308 1e999 NaN inf .nan -.inf 0x10 255 256 \
    1025 65536 1000001 2147483647 -2147483648 4294967295 4294967296 99999999999 253402300800 \
    72057594037927936 9223372036854775807 -9223372036854775808 18446744073709551615 \
    170141183460469231731687303715884105727 1000000000000000000000000000000000000 \
    340282366920938463463374607431768211456 0.00000000000000000000000000000000000000001 1,200 63Pi 7E";

/// Some change their length with their case, or are digits or blanks only to Unicode.
const ODD: &[char] = &[
    'é', 'İ', 'ß', 'ﬁ', '٣', '２', '²', '😀', '\u{301}', '\u{a0}', '\u{2028}', '\u{3000}',
    '\u{202e}', '\u{feff}', '\u{fffd}', '\u{85}', '\0', '\u{1b}', '\r', '\n', '\t', ' ',
];

const MARKS: &str =
    r#"[ ] { } ( ) $( " ' , ; | : = - + * / % . ^ # & ! < > @ @= \ ~ null {} [] """#;

/// One of `samples`, changed in a few places.
pub fn mutant(samples: &[String], random: &mut ChaCha8Rng) -> String {
    let mut text = samples.choose(random).unwrap().clone();
    for _ in 0..*[1, 1, 1, 2, 2, 3, 6].choose(random).unwrap() {
        let place = part(&text, random);
        let (place, new) = match random.random_range(0..12) {
            0 => (place, String::new()),
            1 => (place.start..text.len(), String::new()),
            2 => (place.clone(), text[place].repeat(2)),
            // Short, so that nesting goes deep and the text stays small.
            3 => (
                place.start..place.start,
                text[place].chars().take(4).collect::<String>().repeat(300),
            ),
            4 => (place, text[part(&text, random)].to_owned()),
            5 => {
                let other = samples.choose(random).unwrap();
                (place, other[part(other, random)].to_owned())
            }
            6 => (place.start..place.start, ODD.choose(random).unwrap().to_string()),
            7 => (place.start..place.start, one_of(MARKS, random)),
            8 => (place, one_of(MARKS, random)),
            _ => {
                let digit = text[place.start..].find(|c: char| c.is_ascii_digit());
                let at = place.start + digit.unwrap_or(0);
                (run(&text, at, |c| c.is_ascii_digit()), one_of(NUMBERS, random))
            }
        };
        text.replace_range(place, &new);
    }
    text
}

fn one_of(words: &str, random: &mut ChaCha8Rng) -> String {
    words.split(' ').collect::<Vec<_>>().choose(random).unwrap().to_string()
}

/// A word, a line or a few characters.
fn part(text: &str, random: &mut ChaCha8Rng) -> Range<usize> {
    let at = text.floor_char_boundary(random.random_range(0..=text.len()));
    match random.random_range(0..4) {
        0 | 1 => run(text, at, char::is_alphanumeric),
        2 => {
            let line = run(text, at, |c| c != '\n');
            line.start..text.len().min(line.end + 1)
        }
        _ => at..text.floor_char_boundary(at + random.random_range(1..9)),
    }
}

/// The characters around `at` that all pass `test`.
fn run(text: &str, at: usize, test: fn(char) -> bool) -> Range<usize> {
    text[..at].trim_end_matches(test).len()..text.len() - text[at..].trim_start_matches(test).len()
}
