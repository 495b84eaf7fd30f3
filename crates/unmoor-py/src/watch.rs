//! Runs a call of the library while Python goes on: its threads, its signals and a callback.

use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use unmoor::{Options, Progress};

use crate::findings::raise;
use crate::options::extract;

/// How long Python may have to wait to hear of Ctrl-C or of progress.
const INTERVAL: Duration = Duration::from_millis(50);

/// Does the work with these keyword arguments. The one named `progress` is called with the bytes
/// written and planned, or the models done and found. If it or a signal handler raises, the work is
/// cancelled.
pub fn watch<T: Send>(
    keywords: &Bound<'_, PyDict>,
    work: impl FnOnce(&Options) -> Result<T, unmoor::Error> + Send,
) -> PyResult<T> {
    let mut work = Some(work);
    let mut value = None;
    watch_thread(keywords, &mut |options| {
        value = work.take().map(|work| work(options)).transpose()?;
        Ok(())
    })?;
    Ok(value.expect("the work has run"))
}

/// This part is not generic, so that it is compiled once.
fn watch_thread(
    keywords: &Bound<'_, PyDict>,
    work: &mut (dyn FnMut(&Options) -> Result<(), unmoor::Error> + Send),
) -> PyResult<()> {
    let py = keywords.py();
    let keywords = keywords.copy()?;
    let callback = keywords.call_method1("pop", ("progress", py.None()))?;
    let progress = Progress::default();
    let mut options = extract(&keywords)?;
    options.progress = Some(progress.clone());

    let report = || {
        if !callback.is_none() {
            callback.call1(match progress.models() {
                (_, 0) => (progress.written(), progress.planned()),
                models => models,
            })?;
        }
        py.check_signals()
    };
    report()?;
    let (sender, receiver) = mpsc::channel();
    // Waiting without the interpreter needs a receiver that threads may share.
    let receiver = Mutex::new(receiver);
    let wait = || py.detach(|| receiver.lock().ok().map(|lock| lock.recv_timeout(INTERVAL)));
    thread::scope(|scope| {
        scope.spawn(move || sender.send(work(&options)).ok());
        let mut raised = None;
        let result = loop {
            match wait() {
                Some(Ok(result)) => break result,
                Some(Err(mpsc::RecvTimeoutError::Timeout)) => {}
                _ => unreachable!("the library catches its own faults, so it always answers"),
            }
            if raised.is_none()
                && let Err(error) = report()
            {
                progress.cancel();
                raised = Some(error);
            }
        };
        if let Some(error) = raised {
            return Err(error);
        }
        result.map_err(raise)?;
        report()
    })
}
