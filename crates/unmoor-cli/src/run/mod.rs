//! `unmoor run`: runs an ONNX file in onnxruntime. Any other model is converted in memory first.

mod runtime;
mod tensors;
mod values;

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use unmoor::{OpenModel, Options, TensorInfo};
use unmoor_formats::npy;
use unmoor_graph::{DType, Tensor};

use crate::failure::Failure;
use crate::options::PartFlags;
use crate::terminal::{Message, Terminal, plain};

const EXAMPLES: &str = "\
Examples:
  unmoor run saved_model --random
  unmoor run model.h5 --input image=cat.npy --save outputs.npz
  unmoor run agent.zip --input 'obs=[[0, 0.1, 0, -0.2]]'
  unmoor run saved_model --input inputs.npz --expect outputs.npz";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Run {
    /// A model's file or folder, a checkpoint's prefix, an archive that holds a model, or an ONNX
    /// file
    model: PathBuf,
    /// The value of an input: NAME=FILE (.npy, .npz or JSON) or NAME=JSON. Leave NAME= out if the
    /// model has one input, or if the file holds several inputs by name
    #[arg(short, long, value_name = "NAME=VALUE")]
    input: Vec<String>,
    /// Fill the inputs that are not given with random values, the same on every run. A size that
    /// the model leaves open is 1 on the first axis and 32 on the others
    #[arg(long)]
    random: bool,
    /// Save the outputs as .npz instead of printing them
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Compare the outputs with those in this file, and exit with 1 if they differ
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// The error that --expect allows, relative to the expected value
    #[arg(long, default_value_t = 1e-3)]
    rtol: f64,
    /// The absolute error that --expect allows, in addition to the relative one
    #[arg(long, default_value_t = 1e-4)]
    atol: f64,
    #[command(flatten)]
    part: PartFlags,
}

type Named = Vec<(String, Tensor)>;

/// The model in onnxruntime, with its inputs and its outputs.
fn open_session(
    args: &Run,
    model: &OpenModel,
    options: &Options,
    terminal: &Terminal,
) -> Result<(runtime::Session, [Vec<TensorInfo>; 2]), Failure> {
    if model.is_onnx() {
        let report = model.inspect(options)?;
        terminal.tell(report.findings.iter().map(Message::from));
        let session = runtime::Session::open_file(&args.model)?;
        return Ok((session, [report.inputs, report.outputs]));
    }
    let (bytes, converted) = terminal.watch("Converting", options, |options| {
        model.to_onnx_bytes(options)
    })?;
    terminal.tell(converted.warnings.iter().map(Message::from));
    Ok((
        runtime::Session::open(&bytes)?,
        [converted.inputs, converted.outputs],
    ))
}

pub fn run(args: &Run, terminal: &Terminal, out: &mut impl Write) -> Result<(), Failure> {
    let mut options = Options::default();
    args.part.apply(&mut options)?;
    let model = terminal.watch("Reading", &options, |options| {
        OpenModel::from_path(&args.model, options)
    })?;
    let (mut session, [takes, gives]) = open_session(args, &model, &options, terminal)?;
    let inputs = values::inputs(&args.input, &takes, &session, args.random)?;
    let outputs = terminal.during("Running", || session.run(&inputs, &gives))?;

    // This comes first, because the outputs may be saved in the place of the expected ones.
    let compared = match &args.expect {
        Some(path) => compare(args, path, &gives, &outputs, out),
        None => Ok(()),
    };
    if let Some(path) = &args.save {
        let archive = npy::write_archive(&outputs).map_err(|error| {
            let place = path.display().to_string();
            Message::error(
                "cannot-write",
                &place,
                &error.to_string(),
                "Choose another path.",
            )
        })?;
        terminal.watch("Saving", &options, |options| {
            model.write_file(path, archive, options)
        })?;
    } else if args.expect.is_none() {
        for (name, tensor) in &outputs {
            writeln!(
                out,
                "{}: {} {:?}",
                plain(name),
                tensor.dtype(),
                tensor.shape()
            )?;
            writeln!(out, "{}", values::show(tensor))?;
        }
    }
    compared
}

/// How two tensors differ, and whether that is within the tolerance.
fn difference(args: &Run, got: &Tensor, wanted: &Tensor) -> (String, bool) {
    if got.shape() != wanted.shape() {
        let how = format!("shape {:?}, expected {:?}", got.shape(), wanted.shape());
        return (how, false);
    }
    let is_equal = match (got.dtype(), wanted.dtype()) {
        (DType::Str, DType::Str) => got.strings() == wanted.strings(),
        (DType::Str, _) | (_, DType::Str) => false,
        (one, other) if one.is_float() || other.is_float() => {
            return difference_of_floats(args, got, wanted);
        }
        _ => got.wide_ints() == wanted.wide_ints(),
    };
    let how = if is_equal { "equal" } else { "other values" };
    (how.to_owned(), is_equal)
}

fn difference_of_floats(args: &Run, got: &Tensor, wanted: &Tensor) -> (String, bool) {
    let mut worst = 0.0f64;
    let mut is_close = true;
    for (got, wanted) in got.floats().into_iter().zip(wanted.floats()) {
        if got == wanted || got.is_nan() && wanted.is_nan() {
            continue;
        }
        let error = (got - wanted).abs();
        if error.is_finite() {
            worst = worst.max(error);
            is_close &= error <= args.atol + args.rtol * wanted.abs();
        } else {
            worst = f64::INFINITY;
            is_close = false;
        }
    }
    (format!("largest error {worst:.2e}"), is_close)
}

fn compare(
    args: &Run,
    path: &Path,
    declared: &[TensorInfo],
    outputs: &Named,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let mut differing = Vec::new();
    let mut report = String::new();
    let advice = "Give --expect a .npz, .npy or JSON file of outputs, such as --save writes.";
    let expected = values::by_name(path, declared, "out_")
        .map_err(|message| message.with_advice_for("invalid-value", advice))?;
    for (position, wanted) in expected {
        let (name, got) = &outputs[position];
        let (how, is_close) = difference(args, got, &wanted);
        let verdict = if is_close { "ok" } else { "MISMATCH" };
        report += &format!("{verdict:8} {}: {how}\n", plain(name));
        if !is_close {
            differing.push(&**name);
        }
    }
    // A reader that has gone must not hide a mismatch.
    let reported = out.write_all(report.as_bytes());
    if differing.is_empty() {
        return Ok(reported?);
    }
    let cause = format!("the outputs differ from those in {}", path.display());
    let advice = "Check that the inputs are those that were recorded, and that the model is in \
                  inference mode.";
    Err(Message::error("mismatch", &differing.join(", "), &cause, advice).into())
}
