//! What the commands print.

use std::cmp::Reverse;
use std::fmt::Display;
use std::io::{Result, Write};

use serde_json::Value as Json;
use unmoor::{Bundle, Candidate, Dim, Lambda, Layer, Report};

use crate::terminal::{BOLD, Message, plain};

/// What `convert` wrote.
pub struct Summary {
    files: Vec<String>,
    opset: Option<u64>,
    ends: Vec<String>,
}

impl Summary {
    /// `converted` has the fields of `convert --json`.
    pub fn of(converted: &Json) -> Self {
        let list = |key: &str| converted[key].as_array().into_iter().flatten();
        let [inputs, outputs] =
            ["inputs", "outputs"].map(|side| list(side).map(tensor).collect::<Vec<_>>());
        Self {
            files: list("files").map(word).map(plain).collect(),
            opset: converted["opset"].as_u64(),
            ends: ends(&inputs, &outputs),
        }
    }

    pub fn show(&self, out: &mut impl Write) -> Result<()> {
        let opset = self
            .opset
            .map_or_else(String::new, |opset| format!(" (opset {opset})"));
        writeln!(out, "Wrote {}{opset}", self.files.join(" and "))?;
        self.ends
            .iter()
            .try_for_each(|line| writeln!(out, "  {line}"))
    }
}

fn word(json: &Json) -> String {
    match json {
        Json::String(text) => text.clone(),
        Json::Null => "?".into(),
        other => other.to_string(),
    }
}

fn tensor(json: &Json) -> String {
    let shape = json["shape"]
        .as_array()
        .map(|sizes| sizes.iter().map(word).collect::<Vec<_>>());
    let shape = shape.map_or("(any shape)".into(), |sizes| {
        format!("[{}]", sizes.join(", "))
    });
    format!("{}: {} {shape}", word(&json["name"]), word(&json["dtype"]))
}

/// A Markdown table, which `docs/ops.md` holds too.
pub fn ops(out: &mut impl Write) -> Result<()> {
    writeln!(out, "| Family | Ops |\n|---|---|")?;
    unmoor::supported_ops()
        .into_iter()
        .try_for_each(|(family, ops)| writeln!(out, "| {family} | {} |", ops.join(", ")))
}

fn ends<T: Display>(inputs: &[T], outputs: &[T]) -> Vec<String> {
    let inputs = inputs
        .iter()
        .map(|input| format!("input   {}", plain(input)));
    inputs
        .chain(
            outputs
                .iter()
                .map(|output| format!("output  {}", plain(output))),
        )
        .collect()
}

fn size(bytes: u64) -> String {
    match [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")]
        .into_iter()
        .find(|&(unit, _)| bytes as f64 >= unit)
    {
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / unit),
        None => format!("{bytes} bytes"),
    }
}

/// Rows of cells, in columns.
pub fn table<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = rows.map(|row| row.map(plain)).collect();
    let widths: [usize; N] = std::array::from_fn(|at| {
        rows.iter()
            .map(|row| row[at].chars().count().min(48))
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
    };
    rows.iter()
        .map(|row| line(row).trim_end().to_owned())
        .collect()
}

fn layer(layer: &Layer) -> [String; 4] {
    let shape = layer.shape.as_ref().map(|dims| {
        format!(
            "[{}]",
            dims.iter()
                .map(Dim::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        )
    });
    let parameters = if layer.parameters > 0 {
        layer.parameters.to_string()
    } else {
        String::new()
    };
    [
        layer.name.clone(),
        layer.kind.clone(),
        shape.unwrap_or_default(),
        parameters,
    ]
}

/// A text on one line. Of a long one, such as a list of labels, only the start is shown.
fn shortened(text: &str, is_whole: bool) -> String {
    let line = Vec::from_iter(text.lines()).join(", ");
    match line.char_indices().nth(70) {
        Some((end, _)) if !is_whole => format!("{}…", &line[..end]),
        _ => line,
    }
}

/// What `unmoor inspect` shows: one screen, or with `all` everything.
pub struct Screen<'a, W> {
    pub out: &'a mut W,
    pub all: bool,
}

impl<W: Write> Screen<'_, W> {
    fn field(&mut self, name: &str, value: impl ToString) -> Result<()> {
        writeln!(self.out, "{BOLD}{name:12}{BOLD:#}{}", plain(value))
    }

    /// A list under a title. A long one keeps its start and its end.
    fn list(&mut self, title: &str, mut lines: Vec<String>) -> Result<()> {
        if !self.all && lines.len() > 12 {
            let hidden = 7..lines.len() - 4;
            lines.splice(
                hidden.clone(),
                [format!("… {} more; --all shows them", hidden.len())],
            );
        }
        if !lines.is_empty() {
            writeln!(self.out, "\n{BOLD}{}{BOLD:#}", plain(title))?;
        }
        lines
            .iter()
            .try_for_each(|line| writeln!(self.out, "  {line}"))
    }

    fn bundle(&mut self, bundle: &Bundle) -> Result<()> {
        let libraries: Vec<_> = bundle
            .libraries
            .iter()
            .map(|(name, version)| format!("{name} {version}"))
            .collect();
        self.field(
            "Packed with",
            format!("{} ({})", libraries.join(", "), size(bundle.bytes)),
        )?;
        self.field(
            "Status",
            format!("{}; epochs done: {}", bundle.status, bundle.epochs_done),
        )?;
        let given = bundle
            .data
            .iter()
            .chain(&bundle.arguments)
            .map(|(name, value)| [name.clone(), value.clone()]);
        let callbacks = (!bundle.callbacks.is_empty())
            .then(|| ["callbacks".into(), bundle.callbacks.join(", ")]);
        self.list(
            "The fit call (running the bundle runs its code)",
            table(given.chain(callbacks)),
        )
    }

    /// `command` is the one that converts what the report describes.
    pub fn show(&mut self, file: &Report, command: &str) -> Result<()> {
        self.field("File", &file.file)?;
        self.field("Format", file.format)?;
        self.field("Producer", file.producer.as_deref().unwrap_or("unknown"))?;
        self.field(
            "Parameters",
            format!(
                "{} ({})",
                file.parameters.count,
                size(file.parameters.bytes)
            ),
        )?;
        if let Some(training) = &file.training {
            self.field("Training", training)?;
        }
        let mut ops: Vec<_> = file.ops.iter().collect();
        ops.sort_by_key(|&(_, count)| Reverse(count));
        let ops: Vec<_> = ops
            .into_iter()
            .map(|(op, count)| format!("{op} {count}"))
            .collect();
        let rows = if self.all { usize::MAX } else { 2 };
        for (row, ops) in ops.chunks(5).take(rows).enumerate() {
            self.field(if row == 0 { "Ops" } else { "" }, ops.join(", "))?;
        }
        if let Some(bundle) = &file.bundle {
            self.bundle(bundle)?;
        }
        // Signatures that say the same are shown once.
        for alike in file
            .signatures
            .chunk_by(|a, b| (&a.tags, &a.inputs, &a.outputs) == (&b.tags, &b.inputs, &b.outputs))
        {
            let names: Vec<_> = alike.iter().map(|signature| &*signature.name).collect();
            let mut title = format!("Signature {}", names.join(", "));
            if !alike[0].tags.is_empty() {
                title += &format!(" (tags: {})", alike[0].tags.join(","));
            }
            self.list(&title, ends(&alike[0].inputs, &alike[0].outputs))?;
        }
        let said = |(key, text): (&String, &String)| [key.clone(), shortened(text, self.all)];
        self.list("Metadata", table(file.metadata.iter().map(said)))?;
        let candidate = |candidate: &Candidate| [candidate.name.clone(), candidate.reason.clone()];
        self.list(
            "Likely inputs",
            table(file.likely_inputs.iter().map(candidate)),
        )?;
        self.list(
            "Likely outputs",
            table(file.likely_outputs.iter().map(candidate)),
        )?;
        self.list("Tensors", file.tensors.iter().map(plain).collect())?;
        self.list(
            "Layers, with their results and parameters",
            table(file.layers.iter().map(layer)),
        )?;
        let lambda = |lambda: &Lambda| [lambda.name.clone(), lambda.function.clone()];
        self.list("Lambdas", table(file.lambdas.iter().map(lambda)))?;
        if file.converts {
            self.list("Converts to ONNX", ends(&file.inputs, &file.outputs))?;
        } else if file.format == "onnx" {
            self.list("Inputs and outputs", ends(&file.inputs, &file.outputs))?;
        } else {
            writeln!(self.out, "\n{BOLD}Does not convert{BOLD:#}")?;
        }
        for finding in &file.findings {
            Message::from(finding).write(self.out)?;
        }
        if file.converts {
            self.list("Next", vec![plain(command)])?;
        }
        Ok(())
    }
}
