//! Small bars and sparklines. Each is empty unless the screen is a terminal, so a table column
//! headed `?` that holds them is left out when the output is piped.

use super::output::Screen;

/// A bar `width` cells wide, filled up to `fraction`.
pub(super) fn bar(screen: &Screen, fraction: f64, width: usize) -> String {
    if !screen.is_terminal() {
        return String::new();
    }
    let full = steps(fraction, width);
    "█".repeat(full) + &"░".repeat(width - full)
}

/// A cell for each value, scaled to the largest. Empty if all are zero.
pub(super) fn sparkline(screen: &Screen, values: &[f64]) -> String {
    const HEIGHTS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let most = values.iter().copied().fold(0.0, f64::max);
    if !screen.is_terminal() || most == 0.0 {
        return String::new();
    }
    values.iter().map(|value| HEIGHTS[steps(value / most, HEIGHTS.len() - 1)]).collect()
}

/// `fraction` of `all` steps. Only nothing looks like nothing, and only all like all.
fn steps(fraction: f64, all: usize) -> usize {
    match fraction {
        1.0.. => all,
        _ if fraction > 0.0 => ((fraction * all as f64).round() as usize).min(all - 1).max(1),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::steps;

    #[test]
    fn a_little_is_never_none_and_nearly_all_is_never_all() {
        let fractions = [f64::NAN, -1.0, 0.0, 1e-9, 0.5, 0.999, 1.0, 7.0];
        assert_eq!(fractions.map(|fraction| steps(fraction, 8)), [0, 0, 0, 1, 4, 7, 8, 8]);
    }
}
