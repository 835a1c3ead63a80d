//! The README, the docs and the help say what the binary does.
//!
//! A page's blocks run in order: `yaml` is applied, `sql` is asked, `sh` goes to a shell, and so
//! does each `$` line of `console`, which must print the lines shown under it.

mod reader;
mod scenes;

use std::{fs, path::Path};

use self::reader::Reader;
use crate::common::Pool;

/// Programs that `make test` does not count on.
const EXTRA_PROGRAMS: [&str; 2] = ["curl ", "jq "];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Each page's name and text.
fn pages() -> Vec<(String, String)> {
    let names = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let names = names.map(|name| format!("docs/{}", name.display())).chain(["README.md".into()]);
    let page = |name: String| (name.clone(), fs::read_to_string(root().join(name)).unwrap());
    names.filter(|name| name.ends_with(".md")).map(page).collect()
}

/// Each block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

fn needs_more(block: &str) -> bool {
    EXTRA_PROGRAMS.iter().any(|program| block.contains(program))
}

fn follow(name: &str, page: &str, has_extra_programs: bool) {
    let mut reader = Reader::new(scenes::of(name, "").next());
    let mut scenes_met = 0;
    for (language, block) in blocks(page) {
        if let Some(scene) = scenes::of(name, block).find(|scene| !scene.from.is_empty()) {
            reader = reader.move_to(scene);
            scenes_met += 1;
        }
        // The first two build fairlog itself, and the third is a file to save.
        let is_not_run = ["make ", "cargo ", "#!"].iter().any(|start| block.starts_with(start));
        match language {
            "sh" if is_not_run || needs_more(block) && !has_extra_programs => reader.parse(block),
            "sh" => reader.script(block),
            "console" => reader.transcript(block),
            "yaml" | "json" => reader.config(block),
            "sql" => reader.query(block),
            "ini" => {
                let start = block.split_once("ExecStart=").unwrap().1.lines().next().unwrap();
                reader.script(start.trim_start_matches("/usr/local/bin/"));
            }
            "text" => {}
            _ => panic!("{name}: a block is marked `{language}`, so it is not run:\n{block}"),
        }
    }
    assert_eq!(scenes_met, scenes::later_in(name), "{name} no longer has the block of a scene");
}

/// Each page has a thread of its name, which a failure shows.
fn follow_all(pages: impl IntoIterator<Item = (String, String)>, has_extra_programs: bool) {
    std::thread::scope(|scope| {
        for (name, page) in pages {
            let thread = std::thread::Builder::new().name(name.clone());
            thread.spawn_scoped(scope, move || follow(&name, &page, has_extra_programs)).unwrap();
        }
    });
}

#[test]
fn every_page_can_be_followed_and_prints_what_it_shows() {
    follow_all(pages(), false);
}

#[test]
#[ignore = "needs curl and jq"]
fn so_can_the_examples_that_call_curl_and_jq() {
    let pages: Vec<_> = pages().into_iter().filter(|(_, page)| needs_more(page)).collect();
    assert!(!pages.is_empty());
    follow_all(pages, true);
}

/// With `--help` added last, a command or flag that does not exist is still an error.
fn assert_parses(pool: &Pool, line: &str) {
    let words = shlex::split(line).unwrap_or_else(|| panic!("fairlog {line}"));
    let words =
        words.iter().map(String::as_str).take_while(|word| !["--", "|", ">"].contains(word));
    let ran = pool.run_args(&words.chain(["--help"]).collect::<Vec<_>>());
    let refused =
        ran.err.strip_prefix("error: invalid value '").and_then(|it| it.split('\'').next());
    let is_placeholder = refused
        .is_some_and(|value| value.starts_with('$') || value.chars().all(char::is_uppercase));
    assert!(ran.status == 0 || is_placeholder, "fairlog {line}: {}", ran.err);
}

#[test]
fn every_command_in_a_sentence_has_real_flags() {
    let pool = Pool::empty();
    for (_, page) in pages() {
        let spans =
            page.split("```").step_by(2).flat_map(|prose| prose.split('`').skip(1).step_by(2));
        let lines = spans.filter_map(|span| span.strip_prefix("fairlog "));
        lines.filter(|line| line.contains(" --")).for_each(|line| assert_parses(&pool, line));
    }
}

#[test]
fn the_help_of_every_command_has_an_example_with_real_flags() {
    let (pool, mut commands, mut seen) = (Pool::empty(), vec![String::new()], 0);
    while let Some(command) = commands.pop() {
        let help = pool.ok(&format!("{command} --help"));
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed
            .take_while(|line| !line.is_empty())
            .filter_map(|line| line[2..].split(' ').next());
        let names = names.filter(|name| !["", "help"].contains(name));
        commands.extend(names.map(|name| format!("{command} {name}")));

        let examples = help.lines().filter_map(|line| line.strip_prefix("  fairlog "));
        // A remark may follow, after a gap.
        let examples: Vec<_> = examples.filter_map(|line| line.split("  ").next()).collect();
        assert!(examples.iter().any(|line| line.starts_with(command.trim())), "fairlog{command}");
        examples.iter().for_each(|line| assert_parses(&pool, line));
        seen += 1;
    }
    assert!(seen > 30, "{seen}");
}

#[test]
fn every_link_leads_to_a_file() {
    for (page, text) in pages() {
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.is_empty() && !target.starts_with("http")) {
            assert!(root().join(&page).with_file_name(target).exists(), "{page} links to {target}");
        }
    }
}

#[test]
fn there_are_completions_and_a_man_page_for_every_command() {
    let pool = Pool::empty();
    for shell in ["bash", "zsh", "fish"] {
        assert!(pool.ok(&format!("completions {shell}")).contains("queue-anyway"));
    }
    assert!(pool.ok("man").contains(".TH fairlog 1"));
    pool.ok("man pages");
    assert!(pool.path("pages/fairlog-why.1").exists());
}
