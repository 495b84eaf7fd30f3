//! The `unmoor` command. Results go to stdout and messages to stderr. It exits with 0 on success,
//! 1 on a refusal or failure, and 2 on wrong usage.
//!
//! It is a library so that the Python package can hold it too. That interface may change in any
//! release.

mod args;
mod batch;
mod convert;
mod explain;
mod failure;
mod options;
mod python;
mod reference;
mod report;
mod run;
mod signals;
mod terminal;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use args::{Cli, Command, Inspect};
use clap::{CommandFactory, Parser};
use failure::Failure;
use terminal::{Message, Terminal};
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
            let advice = "Redirect the output to a file or pipe that can be written.";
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
        Command::Convert(args) => convert::convert(&args, python, terminal, &mut out)?,
        Command::Inspect(args) => inspect(&args, terminal, &mut out)?,
        Command::Run(args) => run::run(&args, terminal, &mut out)?,
        Command::Explain { code } => explain::explain(&code, &mut out)?,
        Command::Reference => reference::write(&Cli::command(), &mut out)?,
        Command::Ops => report::ops(&mut out)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "unmoor", &mut script);
            out.write_all(&script)?;
        }
    }
    Ok(out.flush()?)
}

fn inspect(args: &Inspect, terminal: &Terminal, out: &mut impl Write) -> Result<(), Failure> {
    let options = args.options()?;
    let ([path], false) = (&args.models[..], args.all_models) else {
        return batch::inspect(args, &options, terminal, out);
    };
    let file = terminal.watch("Reading", &options, |options| {
        let model = OpenModel::from_path(path, options)?;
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
    let command = options::convert_command(path, &options);
    let mut screen = report::Screen { out, all: args.all };
    Ok(screen.show(&file, &command)?)
}
