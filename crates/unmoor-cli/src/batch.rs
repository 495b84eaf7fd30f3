//! `convert --all` and `inspect --all-models`. Both end with a table, and fail unless all convert.

use std::io::{self, Write};

use serde_json::{Value as Json, json};
use unmoor::{Finding, Options, Outcome, Severity};

use crate::args::{Convert, Inspect};
use crate::convert::{SCHEMA, refusal_to_json, to_json, write_json};
use crate::failure::Failure;
use crate::report::table;
use crate::terminal::{Message, Terminal};

/// What is told of one model.
struct Row<'a> {
    name: String,
    converts: bool,
    /// The file that was written, or the format that was found.
    detail: String,
    findings: &'a [Finding],
    json: Json,
}

impl<'a> Row<'a> {
    /// The row for a refusal, or the start of any other.
    fn new<T>(outcome: &'a Outcome<T>, mut json: Json) -> Self {
        let mut name = outcome.model.display().to_string();
        json["model"] = name.clone().into();
        json["select"] = outcome.select.clone().into();
        if let Some(member) = &outcome.select {
            name += &format!(" ({member})");
        }
        Self {
            name,
            converts: false,
            detail: String::new(),
            findings: outcome
                .result
                .as_ref()
                .err()
                .map_or(&[], unmoor::Error::findings),
            json,
        }
    }

    fn cells(&self, success: &str) -> [String; 4] {
        let matters = |finding: &&Finding| self.converts || finding.severity == Severity::Error;
        let mut codes = Vec::from_iter(
            self.findings
                .iter()
                .filter(matters)
                .map(|finding| finding.code),
        );
        codes.sort_unstable();
        codes.dedup();
        let verdict = if self.converts { success } else { "refused" };
        [
            verdict.to_owned(),
            self.name.clone(),
            self.detail.clone(),
            codes.join(", "),
        ]
    }
}

pub fn convert(
    args: &Convert,
    options: &Options,
    terminal: &Terminal,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let outcomes = terminal.watch("Converting", options, |options| {
        unmoor::convert_all(&args.sources(), &args.output, options)
    })?;
    let rows = outcomes.iter().map(|outcome| match &outcome.result {
        Ok(converted) => Row {
            converts: true,
            detail: converted.files[0].display().to_string(),
            findings: &converted.warnings,
            ..Row::new(outcome, to_json(converted))
        },
        Err(error) => Row::new(outcome, refusal_to_json(json!(error.findings()))),
    });
    finish(rows.collect(), "converted", args.json, terminal, out)
}

pub fn inspect(
    args: &Inspect,
    options: &Options,
    terminal: &Terminal,
    out: &mut impl Write,
) -> Result<(), Failure> {
    if args.html.is_some() {
        let cause = "an HTML page draws only one model";
        return Err(Message::error(
            "unsupported-option",
            "--html",
            cause,
            "Pass one model, or leave --html out.",
        )
        .into());
    }
    let outcomes = terminal.watch("Reading", options, |options| {
        unmoor::inspect_all(&args.models, options)
    })?;
    let rows = outcomes.iter().map(|outcome| match &outcome.result {
        Ok(report) => Row {
            converts: report.converts,
            detail: format!("{}, {} parameters", report.format, report.parameters.count),
            findings: &report.findings,
            ..Row::new(outcome, json!(report))
        },
        Err(error) => Row::new(
            outcome,
            json!({"converts": false, "findings": error.findings()}),
        ),
    });
    finish(rows.collect(), "converts", args.json, terminal, out)
}

fn finish(
    rows: Vec<Row>,
    success: &str,
    as_json: bool,
    terminal: &Terminal,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let are_all_done = rows.iter().all(|row| row.converts);
    for row in &rows {
        let messages = row.findings.iter().map(Message::from);
        terminal.tell(messages.map(|message| message.within(&row.name)));
    }
    let written = match (as_json, terminal.quiet) {
        (true, _) => {
            let models = Vec::from_iter(rows.into_iter().map(|row| row.json));
            write_json(&json!({"schema": SCHEMA, "models": models}), out)
        }
        (false, false) => write_table(&rows, success, out),
        (false, true) => Ok(()),
    };
    // A reader that has gone must not hide a refusal.
    if !are_all_done {
        return Err(Failure::Refused(Vec::new()));
    }
    Ok(written?)
}

fn write_table(rows: &[Row], success: &str, out: &mut impl Write) -> io::Result<()> {
    for line in table(rows.iter().map(|row| row.cells(success))) {
        writeln!(out, "{line}")?;
    }
    let refused = rows.iter().filter(|row| !row.converts).count();
    writeln!(out, "Models: {}. Refused: {refused}.", rows.len())
}
