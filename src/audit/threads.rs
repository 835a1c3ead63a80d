//! Keeping more than one processor busy.

use std::{
    mem::replace,
    panic::resume_unwind,
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc::sync_channel,
    },
};

use itertools::Itertools;

use crate::{Result, event::Record};

/// Events handed over at once.
const BATCH: usize = 256;

/// What work is given.
type Records<'a> = &'a mut dyn Iterator<Item = Result<Record>>;

/// Runs `work` on the events that `read` gives from another thread. Giving one says whether any
/// more are wanted.
pub(super) fn alongside<R: Send, T>(
    read: impl FnOnce(&mut dyn FnMut(Result<Record>) -> bool) -> R + Send,
    work: impl FnOnce(Records<'_>) -> T,
) -> (R, T) {
    std::thread::scope(|scope| {
        let (sender, batches) = sync_channel(16);
        let reader = scope.spawn(move || {
            let mut batch = Vec::with_capacity(BATCH);
            let outcome = read(&mut |record| {
                batch.push(record);
                batch.len() < BATCH
                    || sender.send(replace(&mut batch, Vec::with_capacity(BATCH))).is_ok()
            });
            _ = sender.send(batch);
            outcome
        });
        let value = work(&mut batches.into_iter().flatten());
        (reader.join().unwrap_or_else(|panic| resume_unwind(panic)), value)
    })
}

/// `work` on each of `items`, as many at once as there are processors, with the results in order.
pub(crate) fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take = || {
        let place = next.fetch_add(1, Ordering::Relaxed);
        items.get(place).map(|item| (place, work(item)))
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(items.len());
    let results = std::thread::scope(|scope| {
        let threads = (0..threads)
            .map(|_| scope.spawn(|| std::iter::from_fn(take).collect_vec()))
            .collect_vec();
        let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|panic| resume_unwind(panic))
        };
        threads.into_iter().flat_map(join).collect_vec()
    });
    results.into_iter().sorted_by_key(|(place, _)| *place).map(|(_, result)| result).collect()
}
