//! The `unmoor` command. Results go to stdout and messages to stderr. It exits with 0 on success,
//! 1 on a refusal or failure, and 2 on wrong usage.
//!
//! It is a library so that the Python package can hold it too. That interface may change in any
//! release.

mod args;
mod failure;
mod options;
mod python;
mod report;
mod run;
mod signals;
mod terminal;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use args::{Cli, Command, Convert, Inspect};
use clap::{CommandFactory, Parser};
use failure::Failure;
use terminal::{Message, Terminal, plain};
use unmoor::OpenModel;

/// Runs a command line and gives its exit code. `python` is an interpreter that is known to have
/// the package.
pub fn main(arguments: impl IntoIterator<Item = OsString>, python: Option<&Path>) -> u8 {
    let cli = Cli::parse_from(arguments);
    let terminal = Terminal { quiet: cli.quiet };
    signals::report_truncated_files();
    let messages = match dispatch(cli.command, python, &terminal) {
        Ok(()) => return 0,
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => return 0,
        Err(Failure::Output(error)) => {
            let advice = "Send the output elsewhere.";
            vec![Message::error(
                "cannot-write",
                "stdout",
                &error.to_string(),
                advice,
            )]
        }
        Err(Failure::Refused(messages)) => messages,
    };
    terminal.tell(messages);
    1
}

fn dispatch(command: Command, python: Option<&Path>, terminal: &Terminal) -> Result<(), Failure> {
    let mut out = anstream::stdout().lock();
    match command {
        Command::Convert(args) => convert(&args, python, terminal, &mut out)?,
        Command::Inspect(args) => inspect(&args, terminal, &mut out)?,
        Command::Run(args) => run::run(&args, terminal, &mut out)?,
        Command::Ops => report::ops(&mut out)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "unmoor", &mut script);
            out.write_all(&script)?;
        }
    }
    Ok(out.flush()?)
}

fn convert(
    args: &Convert,
    python: Option<&Path>,
    terminal: &Terminal,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let started = Instant::now();
    let options = args.options()?;
    let refusals = args.refusals(options.target);
    if !refusals.is_empty() {
        return Err(Failure::Refused(refusals));
    }
    let job = python::Job {
        python,
        model: args.source(),
        code: args.code.as_deref(),
    };
    let mut verified = Vec::new();
    if args.verify {
        verified = terminal.watch("Verifying", &options, |options| job.verify(options))?;
    }
    let summary = if job.code.is_some() {
        let converted = terminal.watch("Converting", &options, |options| {
            job.convert(&args.output, options)
        })?;
        let warnings = converted["warnings"].as_array().into_iter().flatten();
        terminal.tell(warnings.map(python::to_message));
        report::Summary::of_json(&converted)
    } else {
        let converted = terminal.watch("Converting", &options, |options| {
            unmoor::convert(args.source(), &args.output, options)
        })?;
        terminal.tell(converted.warnings.iter().map(Message::from));
        report::Summary::of(&converted)
    };
    terminal.tell(args.tf2onnx.notice());
    if !terminal.quiet {
        summary.show(out)?;
        for (output, error) in verified {
            writeln!(out, "Verified {}: largest error {error:.1e}", plain(output))?;
        }
    }
    if args.verbose > 0 {
        writeln!(out, "Took {:.3} s", started.elapsed().as_secs_f64())?;
    }
    Ok(())
}

fn inspect(args: &Inspect, terminal: &Terminal, out: &mut impl Write) -> Result<(), Failure> {
    let options = args.options()?;
    let file = terminal.watch("Reading", &options, |options| {
        let model = OpenModel::from_path(&args.model, options)?;
        match &args.html {
            Some(page) => model.write_html(page, options),
            None => model.inspect(options),
        }
    })?;
    if args.json {
        serde_json::to_writer_pretty(&mut *out, &file).map_err(io::Error::from)?;
        return Ok(writeln!(out)?);
    }
    if terminal.quiet && args.html.is_some() {
        return Ok(());
    }
    let command = options::convert_command(&args.model, &options);
    let mut screen = report::Screen { out, all: args.all };
    Ok(screen.show(&file, &command)?)
}
