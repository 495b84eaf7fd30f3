//! Work on all cores.

/// Each thread holds a block or two, and a disk keeps no more than this many busy.
const MAX_THREADS: usize = 8;

/// How many threads are worth starting.
pub fn count() -> usize {
    std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MAX_THREADS)
}

/// The result for each item, each from a thread of its own. The first is the caller's.
pub fn each<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let (mut items, work) = (items.into_iter(), &work);
    let own = items.next();
    std::thread::scope(|scope| {
        let helpers: Vec<_> = items.map(|item| scope.spawn(move || work(item))).collect();
        let joined = helpers.into_iter().map(|helper| {
            helper
                .join()
                .unwrap_or_else(|p| std::panic::resume_unwind(p))
        });
        own.map(work).into_iter().chain(joined).collect()
    })
}
