//! Sentences and commands on a screen.

use unicode_width::UnicodeWidthStr;

use crate::{audit::why::Step, cli::output::Screen};

pub(super) fn verdict(screen: &mut Screen, sentences: &[String]) {
    sentences.iter().for_each(|sentence| screen.paragraph("", 0, sentence));
    screen.gap();
}

pub(super) fn points(screen: &mut Screen, sentences: &[String]) {
    sentences.iter().for_each(|sentence| screen.paragraph("- ", 2, sentence));
    screen.gap();
}

/// Each purpose is a shell comment, so that a whole line can be pasted.
pub(super) fn steps(screen: &mut Screen, steps: &[Step]) {
    let commands: Vec<String> = steps.iter().map(|step| screen.command(&step.command)).collect();
    let width = commands.iter().map(|command| command.width()).max().unwrap_or(0);
    if !steps.is_empty() {
        screen.line("Next:");
    }
    for (command, step) in commands.iter().zip(steps) {
        let padding = " ".repeat(width - command.width());
        screen.line(format_args!("  {command}{padding}  # {}", step.purpose));
    }
}
