//! Holds the lines that `docs/architecture.md` draws between modules.

use std::{fs, path::Path};

const LAYERS: [&str; 14] = [
    "model", "event", "state", "decide", "store", "engine", "import", "simulate", "audit", "api",
    "driver", "web", "server", "cli",
];

/// The code of each file under `folder`, without comments or unit tests.
fn sources(folder: &Path) -> Vec<(String, String)> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| match path.extension() {
        None => sources(&path),
        Some(extension) if extension == "rs" => {
            let text = fs::read_to_string(&path).unwrap();
            let code = text
                .lines()
                .take_while(|line| *line != "#[cfg(test)]")
                .filter(|line| !line.trim_start().starts_with("//"));
            vec![(path.display().to_string(), code.collect::<Vec<_>>().join("\n"))]
        }
        Some(_) => Vec::new(),
    });
    files.collect()
}

fn assert_never_says(layer: &str, words: &[String]) {
    let sources = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer));
    assert!(!sources.is_empty(), "{layer} has no source");
    for (path, code) in sources {
        for word in words {
            assert!(!code.contains(word), "{path} must not use `{}`", word.trim());
        }
    }
}

#[test]
fn each_module_uses_only_those_above_it() {
    for (place, layer) in LAYERS.iter().enumerate() {
        let below = LAYERS[place + 1..]
            .iter()
            .flat_map(|other| [format!("crate::{other}"), format!("\n    {other}::")]);
        // A module may have a part of its own that shares a layer's name.
        let own = |word: &String| {
            Path::new("src")
                .join(layer)
                .join(word.trim().trim_end_matches(':'))
                .with_extension("rs")
                .exists()
        };
        assert_never_says(layer, &below.filter(|word| !own(word)).collect::<Vec<_>>());
    }
}

#[test]
fn the_core_sees_no_clock_no_io_and_no_platform_maths() {
    let impure = [
        "sqlx",
        "tokio",
        "std::fs",
        "std::env",
        "::now(",
        "SystemTime",
        "rand::random",
        "rand::rng(",
        ".exp(",
        ".exp2(",
        ".ln(",
        ".powf(",
    ];
    for layer in &LAYERS[..4] {
        assert_never_says(layer, &impure.map(String::from));
    }
}

#[test]
fn only_the_command_line_prints() {
    for layer in &LAYERS[..13] {
        assert_never_says(layer, &["println!(", "print!(", "dbg!("].map(String::from));
    }
}
