//! Shrinks a failing script by deleting parts of it while the same check still fails.

use std::time::{Duration, Instant};

use fairlog::model::config::{Change, Section};

use crate::{
    failure::capture_failure,
    run::play_script,
    script::{Action, Script},
};

struct Shrinker<'a> {
    script: Script,
    failure_location: &'a str,
    deadline: Instant,
}

/// Returns the smallest script that fails at `failure_location` and is found within `timeout`.
pub fn shrink_script(script: Script, failure_location: &str, timeout: Duration) -> Script {
    let mut shrinker = Shrinker { script, failure_location, deadline: Instant::now() + timeout };
    let mut single_writer = shrinker.script.clone();
    for step in &mut single_writer.steps {
        (step.writer_index, step.fails_once) = (0, false);
    }
    shrinker.try_candidate(single_writer);
    loop {
        let previous_length = shrinker.script.to_string().len();
        shrinker.delete_items(|script| Some(&mut script.steps));
        for index in 0..shrinker.script.steps.len() {
            shrinker.delete_items(|script| match &mut script.steps[index].action {
                Some(Action::Demand(demands)) if demands.len() > 1 => Some(demands),
                _ => None,
            });
            shrinker.delete_items(|script| match &mut script.steps[index].action {
                Some(Action::Release(grants)) if grants.len() > 1 => Some(grants),
                _ => None,
            });
        }
        shrinker.delete_items(|script| Some(&mut script.config));
        if shrinker.script.to_string().len() == previous_length {
            shrinker.script.renumber_demands();
            return shrinker.script;
        }
    }
}

impl Shrinker<'_> {
    /// Deletes chunks of the list that `select_list` returns, halving their size down to one item.
    fn delete_items<T>(&mut self, select_list: impl Fn(&mut Script) -> Option<&mut Vec<T>>) {
        let count_items = |script: &mut Script| select_list(script).map_or(0, |list| list.len());
        let mut chunk_size = count_items(&mut self.script);
        while chunk_size > 0 {
            chunk_size = chunk_size.div_ceil(2);
            let mut end = count_items(&mut self.script);
            while end > 0 {
                let start = end.saturating_sub(chunk_size);
                let mut candidate = self.script.clone();
                if let Some(list) = select_list(&mut candidate) {
                    list.drain(start..end);
                    self.try_candidate(candidate);
                }
                end = start;
            }
            if chunk_size == 1 {
                return;
            }
        }
    }

    fn try_candidate(&mut self, candidate: Script) {
        // The ledger reads the topology key of every anti-affinity rule from this label.
        let is_apart_label =
            |entry: &Change| entry.section == Section::Labels && entry.name == "apart";
        if Instant::now() >= self.deadline || !candidate.config.iter().any(is_apart_label) {
            return;
        }
        let directory = tempfile::tempdir().unwrap();
        let result = capture_failure(|| play_script(&candidate, &directory.path().join("run.db")));
        if let Err(failure) = result
            && failure.location == self.failure_location
        {
            self.script = Script { comment: failure.format_summary(), ..candidate };
        }
    }
}
