//! Work on all cores, with scoped threads. A lasting pool would hang in a process that forks.

use std::convert::Infallible;
use std::sync::{Mutex, PoisonError};
use std::thread;

use crate::Call;

/// How many threads can run at once.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Does every task, on at most `workers` threads of which the caller is one.
pub fn for_each<T>(workers: usize, tasks: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let Ok(()) = try_for_each(workers, tasks, |(), task| {
        work(task);
        Ok::<(), Infallible>(())
    });
}

/// The same for work that can fail. Each thread has a scratch value of its own, and stops at its
/// first failure.
pub fn try_for_each<T, Scratch: Default, E: Send>(
    workers: usize,
    tasks: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut Scratch, T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let tasks = Mutex::new(tasks);
    let next = || tasks.lock().unwrap_or_else(PoisonError::into_inner).next();
    let drain = || {
        let mut scratch = Scratch::default();
        std::iter::from_fn(next).try_for_each(|task| work(&mut scratch, task))
    };
    if workers < 2 {
        return drain();
    }
    on_threads(workers.min(cores()), &drain)
}

/// Runs the same work on so many threads, which all belong to the caller's call.
fn on_threads<E: Send>(count: usize, work: &(dyn Fn() -> Result<(), E> + Sync)) -> Result<(), E> {
    let call = Call::current();
    let help = || {
        if let Some(call) = call.clone() {
            call.adopt_thread();
        }
        work()
    };
    thread::scope(|scope| {
        // If the system has no thread to spare, the others do its share.
        let helpers: Vec<_> = (1..count)
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, help).ok())
            .collect();
        let mut result = work();
        for helper in helpers {
            match helper.join() {
                Ok(theirs) => result = result.and(theirs),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
        result
    })
}
