//! One state for each column of a long window, mostly straight from snapshots.

use itertools::Itertools;

use super::curves::Curves;
use crate::{
    Result,
    audit::{Moment, Window},
    engine::{SNAPSHOT_VERSION, state_at},
    model::{Span, Timestamp},
    state::State,
    store::Store,
};

/// Gives each column the levels of one moment, folding about `budget` events in all.
pub(super) fn draw(
    store: &mut Store,
    window: Window,
    curves: &mut Curves,
    columns: usize,
    budget: u64,
) -> Result<()> {
    let snapshots = store.snapshot_seqs(SNAPSHOT_VERSION)?;
    let after = |seq: u64| snapshots.partition_point(|snapshot| *snapshot <= seq);
    let mut state = State::default();
    for (column, seq) in plan(store, window, &snapshots, columns, budget)?.into_iter().enumerate() {
        let place = column as f64;
        if column > 0 && state.seq <= seq && after(state.seq) == after(seq) {
            let mut records = store.records(state.seq + 1..=seq);
            records.try_for_each(|record| curves.fold(&mut state, &record?, place))?;
        } else {
            state = state_at(store, seq)?;
            curves.restart(&state, place);
        }
    }
    Ok(())
}

/// The event whose state stands for each column.
///
/// Snapshots are spaced by events and columns by time, so a quiet stretch has many columns and no
/// snapshot. Such gaps are folded, the widest first; what the budget leaves takes the nearest.
fn plan(
    store: &mut Store,
    Window { from, to, .. }: Window,
    snapshots: &[u64],
    columns: usize,
    budget: u64,
) -> Result<Vec<u64>> {
    // What happened at the window's very start, such as the first config, is in force in it.
    let from = Moment { seq: store.seq_at(from.time)?.clamp(from.seq, to.seq), ..from };
    let mut stops = vec![from];
    for &seq in snapshots.iter().filter(|seq| (from.seq + 1..to.seq).contains(seq)) {
        stops.push(Moment { seq, time: store.time_of(seq)? });
    }
    stops.push(to);

    let half = (to.time - from.time).millis() as f64 / columns as f64 / 2.0;
    let distance = |a: Timestamp, b: Timestamp| a.millis().abs_diff(b.millis());
    let (mut seqs, mut far) = (Vec::new(), Vec::new());
    for column in 0..columns {
        let middle = from.time + Span::from_millis((half * (2 * column + 1) as f64) as i64);
        let gap = stops.partition_point(|stop| stop.time <= middle).clamp(1, stops.len() - 1);
        let (before, after) = (stops[gap - 1], stops[gap]);
        let nearest = std::cmp::min_by_key(before, after, |stop| distance(stop.time, middle));
        seqs.push(nearest.seq);
        if distance(nearest.time, middle) as f64 > half {
            far.push((after.seq - before.seq, gap, column, middle));
        }
    }

    let mut spent = 0;
    let gaps = far.chunk_by(|a, b| a.1 == b.1);
    for gap in gaps.sorted_by_key(|gap| std::cmp::Reverse(gap.len())) {
        if spent >= budget {
            break;
        }
        spent += gap[0].0;
        for &(_, _, column, middle) in gap {
            seqs[column] = store.seq_at(middle)?.clamp(from.seq, to.seq);
        }
    }
    Ok(seqs)
}
