//! The `unmoor` command. Results go to stdout and messages to stderr. It exits with 0 on success, 1 on a
//! refusal or failure, and 2 on wrong usage.

mod args;
mod report;
mod terminal;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use args::{Cli, Command, Convert, Inspect};
use clap::Parser;
use terminal::Message;

/// Why a command failed.
enum Failure {
    Refused(Vec<Message>),
    Output(io::Error),
}

impl From<unmoor::Error> for Failure {
    fn from(error: unmoor::Error) -> Self {
        Self::Refused(error.findings().iter().map(Message::from).collect())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

fn main() -> ExitCode {
    let (cli, mut out) = (Cli::parse(), anstream::stdout().lock());
    let result = match cli.command {
        Command::Convert(convert) => run_convert(&convert, &mut out),
        Command::Inspect(inspect) => run_inspect(&inspect, &mut out),
        Command::Ops => report::ops(&mut out).map_err(Failure::from),
    };
    let messages = match result.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
        Err(Failure::Output(error)) => {
            vec![Message::error("cannot-write", "stdout", &error.to_string(), "Send the output elsewhere.")]
        }
        Err(Failure::Refused(messages)) => messages,
    };
    terminal::tell(&messages);
    ExitCode::FAILURE
}

fn run_convert(args: &Convert, out: &mut impl Write) -> Result<(), Failure> {
    let (started, refusals) = (Instant::now(), args.tf2onnx.refusals());
    if !refusals.is_empty() {
        return Err(Failure::Refused(refusals));
    }
    let converted = unmoor::convert(args.source(), &args.output, &args.options()?)?;
    terminal::tell(
        &converted.warnings.iter().map(Message::from).chain(args.tf2onnx.notices()).collect::<Vec<_>>(),
    );
    report::converted(&converted, out)?;
    if args.verbose > 0 {
        writeln!(out, "Took {:.3} s", started.elapsed().as_secs_f64())?;
    }
    Ok(())
}

fn run_inspect(args: &Inspect, out: &mut impl Write) -> Result<(), Failure> {
    let report = unmoor::inspect(&args.model, &args.part.options()?)?;
    if args.json {
        serde_json::to_writer_pretty(&mut *out, &report).map_err(io::Error::from)?;
        return Ok(writeln!(out)?);
    }
    Ok(report::inspected(&report, out)?)
}
