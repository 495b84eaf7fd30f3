//! The `unmoor` command. Results go to stdout and messages to stderr. It exits with 0 on success, 1 on a
//! refusal or failure, and 2 on wrong usage.
//!
//! It is a library so that the Python package can hold it too. That interface may change in any release.

mod args;
mod report;
mod run;
mod terminal;
mod verify;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use args::{Cli, Command, Convert, Inspect};
use clap::{CommandFactory, Parser};
use terminal::{Message, Terminal};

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

impl From<Message> for Failure {
    fn from(message: Message) -> Self {
        Self::Refused(vec![message])
    }
}

/// Runs a command line and gives its exit code. `python` is an interpreter that is known to have the package.
pub fn main(arguments: impl IntoIterator<Item = OsString>, python: Option<&Path>) -> u8 {
    let (cli, mut out) = (Cli::parse_from(arguments), anstream::stdout().lock());
    let terminal = Terminal { quiet: cli.quiet };
    let result = match cli.command {
        Command::Convert(args) => convert(&args, python, &terminal, &mut out),
        Command::Inspect(args) => inspect(&args, &terminal, &mut out),
        Command::Run(args) => run::run(&args, &terminal, &mut out),
        Command::Ops => report::ops(&mut out).map_err(Failure::from),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "unmoor", &mut script);
            out.write_all(&script).map_err(Failure::from)
        }
    };
    terminal.tell(match result.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => return 0,
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => return 0,
        Err(Failure::Output(error)) => {
            vec![Message::error(
                "cannot-write",
                "stdout",
                &error.to_string(),
                "Send the output elsewhere.",
            )]
        }
        Err(Failure::Refused(messages)) => messages,
    });
    1
}

fn convert(
    args: &Convert,
    python: Option<&Path>,
    terminal: &Terminal,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let (started, refusals, options) = (Instant::now(), args.refusals(), args.options()?);
    if !refusals.is_empty() {
        return Err(Failure::Refused(refusals));
    }
    let verified = match args.verify {
        true => terminal.during("Verifying", || {
            verify::verify(args.source(), &options, python)
        })?,
        false => Vec::new(),
    };
    let converted = terminal.during("Converting", || {
        unmoor::convert(args.source(), &args.output, &options)
    })?;
    terminal.tell(
        converted
            .warnings
            .iter()
            .map(Message::from)
            .chain(args.tf2onnx.notices()),
    );
    if !terminal.quiet {
        report::converted(&converted, out)?;
        for (output, error) in verified {
            writeln!(
                out,
                "Verified {}: largest error {error:.1e}",
                terminal::plain(output)
            )?;
        }
    }
    if args.verbose > 0 {
        writeln!(out, "Took {:.3} s", started.elapsed().as_secs_f64())?;
    }
    Ok(())
}

fn inspect(args: &Inspect, terminal: &Terminal, out: &mut impl Write) -> Result<(), Failure> {
    let mut options = args.part.options()?;
    options.check_weights = args.check;
    let file = terminal.during("Reading", || match &args.html {
        Some(page) => unmoor::write_html(&args.model, page, &options),
        None => unmoor::inspect(&args.model, &options),
    })?;
    if args.json {
        serde_json::to_writer_pretty(&mut *out, &file).map_err(io::Error::from)?;
        return Ok(writeln!(out)?);
    }
    if terminal.quiet && args.html.is_some() {
        return Ok(());
    }
    // Of a training graph, the part to convert is the one that gives its likeliest output.
    let best = file
        .likely_outputs
        .first()
        .filter(|_| options.outputs.is_empty());
    if let Some(best) = best {
        options.outputs = vec![best.name.clone()];
        if options.inputs.is_empty() {
            options.inputs = best.needs.iter().map(unmoor::Input::new).collect();
        }
    }
    let part = best
        .map(|_| unmoor::inspect(&args.model, &options))
        .transpose()?;
    let command = args::convert_command(&args.model, &options);
    Ok(report::Screen { out, all: args.all }.show(
        &file,
        part.as_ref().unwrap_or(&file),
        &command,
    )?)
}
