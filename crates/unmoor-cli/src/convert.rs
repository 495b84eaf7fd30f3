//! `unmoor convert`.

use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use serde_json::{Value as Json, json};
use unmoor::{Converted, Options};

use crate::args::Convert;
use crate::failure::Failure;
use crate::terminal::{Message, Terminal, plain};
use crate::{batch, python, report};

/// The version of the layout of `--json`. Fields may be added within one.
pub const SCHEMA: u32 = 1;

/// The fields of `--json` for a model that converted.
pub fn to_json(converted: &Converted) -> Json {
    let files = converted.files.iter().map(|file| file.to_string_lossy());
    json!({
        "converted": true,
        "files": Vec::from_iter(files),
        "opset": converted.opset,
        "inputs": converted.inputs,
        "outputs": converted.outputs,
        "findings": converted.warnings,
    })
}

/// The same fields for one that was refused.
pub fn refusal_to_json(findings: Json) -> Json {
    json!({
        "converted": false,
        "files": [],
        "opset": null,
        "inputs": [],
        "outputs": [],
        "findings": findings,
    })
}

pub fn write_json(json: &Json, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, json)?;
    writeln!(out)
}

pub fn convert(
    args: &Convert,
    python: Option<&Path>,
    terminal: &Terminal,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let started = Instant::now();
    let mut write_own_json = |mut fields: Json| {
        fields["schema"] = SCHEMA.into();
        fields["model"] = args.sources()[0].to_string_lossy().into();
        write_json(&fields, out)
    };
    let result = match checked_options(args) {
        Ok(options) if args.is_batch() => return batch::convert(args, &options, terminal, out),
        Ok(options) => convert_one(args, &options, python, terminal),
        Err(failure) => Err(failure),
    };
    if args.json
        && let Err(Failure::Refused(messages)) = &result
    {
        let findings = messages.iter().map(Message::to_json).collect();
        // A reader that has gone must not hide the refusal.
        write_own_json(refusal_to_json(findings)).ok();
    }
    let converted = result?;
    let findings = converted["findings"].as_array().into_iter().flatten();
    terminal.tell(findings.map(python::to_message));
    if args.json {
        return Ok(write_own_json(converted)?);
    }
    if !terminal.quiet {
        report::Summary::of(&converted).show(out)?;
        for (output, error) in converted["verified"].as_object().into_iter().flatten() {
            let error = error.as_f64().unwrap_or(f64::NAN);
            writeln!(out, "Verified {}: largest error {error:.1e}", plain(output))?;
        }
    }
    if args.verbose > 0 {
        writeln!(out, "Took {:.3} s", started.elapsed().as_secs_f64())?;
    }
    Ok(())
}

fn checked_options(args: &Convert) -> Result<Options, Failure> {
    let options = args.options()?;
    let refusals = args.refusals(options.target);
    if !refusals.is_empty() {
        return Err(Failure::Refused(refusals));
    }
    Ok(options)
}

/// Gives the fields of `--json`.
fn convert_one(
    args: &Convert,
    options: &Options,
    python: Option<&Path>,
    terminal: &Terminal,
) -> Result<Json, Failure> {
    let job = python::Job {
        python,
        model: args.sources()[0],
        code: args.code.as_deref(),
    };
    let mut verified = None;
    if args.verify {
        verified = Some(terminal.watch("Verifying", options, |options| job.verify(options))?);
    }
    let mut converted = terminal.watch("Converting", options, |options| match job.code {
        Some(_) => job.convert(&args.output, options),
        None => Ok(to_json(&unmoor::convert(job.model, &args.output, options)?)),
    })?;
    if let Some(errors) = verified {
        converted["verified"] = errors;
    }
    Ok(converted)
}
