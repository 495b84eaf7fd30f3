//! Runs one call of the library.

use std::any::Any;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use unmoor_graph::Call;
use unmoor_model::{Code, Finding};
use unmoor_options::{Error, Options, Request, meter_of, to_error};

/// Room for the deepest nesting that our limits allow, whatever stack the caller has.
const STACK_BYTES: usize = 32 << 20;

/// Reasons for a refusal, inside this crate.
#[derive(Clone)]
pub(crate) struct Refusal(pub Vec<Finding>);

impl<T: Into<Finding>> From<T> for Refusal {
    fn from(finding: T) -> Self {
        Self(vec![finding.into()])
    }
}

/// Does the work on a thread of its own, so that it can be cancelled and a fault of ours is a
/// finding too. `place` names the model in those two findings.
pub(crate) fn run<T: Send>(
    place: &Path,
    options: &Options,
    work: impl FnOnce(&Request) -> Result<T, Refusal> + Send,
) -> Result<T, Error> {
    let mut work = Some(work);
    let mut value = None;
    run_on_thread(place, options, &mut |request| {
        value = work.take().map(|work| work(request)).transpose()?;
        Ok(())
    })?;
    Ok(value.expect("the work has run"))
}

/// This part is not generic, so that it is compiled once.
fn run_on_thread(
    place: &Path,
    options: &Options,
    work: &mut (dyn FnMut(&Request) -> Result<(), Refusal> + Send),
) -> Result<(), Error> {
    let meter = options.progress.as_ref().map(meter_of).unwrap_or_default();
    let call = Call::new(meter.clone());
    let start = || {
        call.adopt_thread();
        check_not_cancelled()?;
        work(&Request::from(options.clone()))
    };
    let result = thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        match builder
            .spawn_scoped(scope, start)
            .map(|worker| worker.join())
        {
            Ok(Ok(result)) => result,
            Ok(Err(panic)) => Err(fault(&cause_of(&*panic), place)),
            Err(error) => Err(fault(&error.to_string(), place)),
        }
    });
    result.map_err(|Refusal(reasons)| {
        if meter.is_cancelled.load(Relaxed) {
            return to_error(vec![cancelled().at(place.display())]);
        }
        to_error(reasons)
    })
}

/// Fails if the caller has cancelled this call.
pub(crate) fn check_not_cancelled() -> Result<(), Finding> {
    if Call::is_cancelled() {
        return Err(cancelled());
    }
    Ok(())
}

fn cancelled() -> Finding {
    let cause = "the call was cancelled, and wrote nothing";
    Finding::new(
        Code::Cancelled,
        cause,
        "Run it again if you still need the result.",
    )
}

fn cause_of(panic: &(dyn Any + Send)) -> String {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    match formatted.or(panic.downcast_ref::<&str>().copied()) {
        Some(message) => format!("unmoor failed on this model: {message:.500}"),
        None => "unmoor failed on this model".to_owned(),
    }
}

fn fault(cause: &str, place: &Path) -> Refusal {
    let advice = "This is a bug in unmoor. Please report it, with the model if you can.";
    let finding = Finding::new(Code::InternalError, cause, advice);
    finding.at(place.display()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_finding_that_keeps_its_message() {
        let count = 3;
        let result = run::<()>(Path::new("model"), &Options::default(), |_| {
            panic!("{count} axes")
        });
        let finding = result.unwrap_err().findings()[0].clone();
        assert_eq!(finding.code, "internal-error");
        assert!(finding.cause.ends_with(": 3 axes"));
    }
}
