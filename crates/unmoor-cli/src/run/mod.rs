//! `unmoor run`: converts in memory, and runs the result in onnxruntime.

mod runtime;
mod values;

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use unmoor::TensorInfo;
use unmoor_formats::{Piece, Staged, npy};
use unmoor_graph::{DType, Tensor};

use crate::Failure;
use crate::args::Part;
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
    /// A model's folder, any file of it, a checkpoint's prefix, or an archive
    model: PathBuf,
    /// NAME=FILE (.npy, .npz or JSON), NAME=JSON, or a file of several by name. A sole input needs no name
    #[arg(short, long, value_name = "NAME=VALUE")]
    input: Vec<String>,
    /// Draw the inputs that are not given, the same on every run. Open sizes are 1 for the first axis, else 32
    #[arg(long)]
    random: bool,
    /// Save the outputs as .npz, in place of printing them
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Compare the outputs with those in this file, and exit with 1 if they differ
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// The error that --expect allows, relative to the expected value
    #[arg(long, default_value_t = 1e-3)]
    rtol: f64,
    /// The error that it allows on top of that
    #[arg(long, default_value_t = 1e-4)]
    atol: f64,
    #[command(flatten)]
    part: Part,
}

type Named = Vec<(String, Tensor)>;

pub fn run(args: &Run, terminal: &Terminal, out: &mut impl Write) -> Result<(), Failure> {
    let options = args.part.options()?;
    let (bytes, model) = terminal.during("Converting", || {
        unmoor::to_onnx_bytes(&args.model, &options)
    })?;
    terminal.tell(model.warnings.iter().map(Message::from));
    let mut session = runtime::Session::open(&bytes)?;
    drop(bytes);
    let inputs = values::inputs(&args.input, &model.inputs, &session, args.random)?;
    let outputs = terminal.during("Running", || session.run(&inputs, &model.outputs))?;
    if let Some(path) = &args.save {
        let cannot_write = |error: &dyn std::error::Error| {
            Message::error(
                "cannot-write",
                &path.display().to_string(),
                &error.to_string(),
                "Choose another path.",
            )
        };
        let archive = npy::write_archive(&outputs).map_err(|error| cannot_write(&error))?;
        Staged::write(path, &[Piece::Bytes(archive)])
            .and_then(Staged::commit)
            .map_err(|error| cannot_write(&error))?;
    }
    match &args.expect {
        Some(path) => compare(args, path, &model.outputs, &outputs, out),
        None if args.save.is_some() => Ok(()),
        None => Ok(outputs.iter().try_for_each(|(name, tensor)| {
            writeln!(
                out,
                "{}: {} {:?}\n{}",
                plain(name),
                tensor.dtype(),
                tensor.shape(),
                values::show(tensor)
            )
        })?),
    }
}

/// How two tensors differ, and whether that is within the tolerance.
fn difference(args: &Run, got: &Tensor, wanted: &Tensor) -> (String, bool) {
    if got.shape() != wanted.shape() {
        return (
            format!("shape {:?}, expected {:?}", got.shape(), wanted.shape()),
            false,
        );
    }
    if got.dtype() == DType::Str
        || wanted.dtype() == DType::Str
        || !got.dtype().is_float() && !wanted.dtype().is_float()
    {
        let is_text = [got, wanted].map(|tensor| tensor.dtype() == DType::Str);
        let is_equal = if is_text == [false; 2] {
            got.wide_ints() == wanted.wide_ints()
        } else {
            is_text == [true; 2] && got.strings() == wanted.strings()
        };
        return (
            if is_equal { "equal" } else { "other values" }.to_owned(),
            is_equal,
        );
    }
    let (mut worst, mut is_close) = (0.0f64, true);
    for (got, wanted) in got
        .floats()
        .into_iter()
        .zip(wanted.floats())
        .filter(|(a, b)| a != b && !(a.is_nan() && b.is_nan()))
    {
        let error = Some((got - wanted).abs()).filter(|error| error.is_finite());
        worst = worst.max(error.unwrap_or(f64::INFINITY));
        is_close &= error.is_some_and(|error| error <= args.atol + args.rtol * wanted.abs());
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
    let (mut differing, mut report) = (Vec::new(), String::new());
    for (position, wanted) in values::by_name(path, declared, "out_")? {
        let (name, got) = &outputs[position];
        let (how, is_close) = difference(args, got, &wanted);
        report += &format!(
            "{} {}: {how}\n",
            if is_close { "ok      " } else { "MISMATCH" },
            plain(name)
        );
        differing.extend((!is_close).then_some(&**name));
    }
    // A reader that has gone must not hide a mismatch.
    let reported = out.write_all(report.as_bytes());
    let cause = format!("the outputs differ from those in {}", path.display());
    let advice = "Check that the inputs are those that were recorded, and that the model is in inference mode.";
    if differing.is_empty() {
        Ok(reported?)
    } else {
        Err(Message::error("mismatch", &differing.join(", "), &cause, advice).into())
    }
}
