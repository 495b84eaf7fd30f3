//! What the commands print.

use std::cmp::Reverse;
use std::io::{Result, Write};

use unmoor::{Converted, Report, TensorInfo};

use crate::terminal::{BOLD, Message, plain};

fn tensors(inputs: &[TensorInfo], outputs: &[TensorInfo], out: &mut impl Write) -> Result<()> {
    inputs.iter().try_for_each(|input| writeln!(out, "  input   {}", plain(input)))?;
    outputs.iter().try_for_each(|output| writeln!(out, "  output  {}", plain(output)))
}

pub fn converted(converted: &Converted, out: &mut impl Write) -> Result<()> {
    let files: Vec<_> = converted.files.iter().map(|file| plain(file.display())).collect();
    let opset = converted.opset.map_or_else(String::new, |opset| format!(" (opset {opset})"));
    writeln!(out, "Wrote {}{opset}", files.join(" and "))?;
    tensors(&converted.inputs, &converted.outputs, out)
}

fn size(bytes: u64) -> String {
    match [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")].into_iter().find(|&(unit, _)| bytes as f64 >= unit) {
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / unit),
        None => format!("{bytes} bytes"),
    }
}

pub fn inspected(report: &Report, out: &mut impl Write) -> Result<()> {
    writeln!(out, "{BOLD}File{BOLD:#}        {}", plain(&report.file))?;
    writeln!(out, "{BOLD}Format{BOLD:#}      {}", report.format)?;
    writeln!(out, "{BOLD}Producer{BOLD:#}    {}", plain(report.producer.as_deref().unwrap_or("unknown")))?;
    writeln!(
        out,
        "{BOLD}Parameters{BOLD:#}  {} ({})",
        report.parameters.count,
        size(report.parameters.bytes)
    )?;
    let mut ops: Vec<_> = report.ops.iter().collect();
    ops.sort_by_key(|&(_, count)| Reverse(count));
    let ops: Vec<_> = ops.into_iter().map(|(op, count)| format!("{} {count}", plain(op))).collect();
    for (row, ops) in ops.chunks(5).enumerate() {
        writeln!(out, "{BOLD}{:12}{BOLD:#}{}", if row == 0 { "Ops" } else { "" }, ops.join(", "))?;
    }
    for signature in &report.signatures {
        writeln!(
            out,
            "\n{BOLD}Signature{BOLD:#} {} (tags: {})",
            plain(&signature.name),
            plain(signature.tags.join(","))
        )?;
        tensors(&signature.inputs, &signature.outputs, out)?;
    }
    writeln!(
        out,
        "\n{BOLD}{}{BOLD:#}",
        if report.converts { "Converts to ONNX" } else { "Does not convert" }
    )?;
    tensors(&report.inputs, &report.outputs, out)?;
    report.findings.iter().try_for_each(|finding| Message::from(finding).write(out))
}

/// A Markdown table, which `docs/ops.md` holds too.
pub fn ops(out: &mut impl Write) -> Result<()> {
    writeln!(out, "| Family | Ops |\n|---|---|")?;
    unmoor::supported_ops()
        .into_iter()
        .try_for_each(|(family, ops)| writeln!(out, "| {family} | {} |", ops.join(", ")))
}
