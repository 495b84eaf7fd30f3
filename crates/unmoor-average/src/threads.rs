//! Scoped threads. A lasting pool would hang in a Python process that forks.

use std::sync::Mutex;
use std::thread;

/// Does every task, on at most `workers` threads of which the caller is one.
pub fn for_each<T>(workers: usize, tasks: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    if workers < 2 {
        return tasks.for_each(work);
    }
    let tasks = Mutex::new(tasks);
    let next = || tasks.lock().expect("no task runs under the lock").next();
    let drain = || std::iter::from_fn(next).for_each(&work);
    thread::scope(|scope| {
        for _ in 1..workers.min(thread::available_parallelism().map_or(1, usize::from)) {
            // If the system has no thread to spare, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
}
