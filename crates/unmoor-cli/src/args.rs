//! The command line. `convert` takes tf2onnx's options under tf2onnx's spellings.

use std::path::{Path, PathBuf};

use clap::{ArgAction, ArgGroup, Args, Parser, Subcommand};
use unmoor::{Options, Target};

use crate::options::{
    EndsFlags, FormatFlags, InspectionFlags, PartFlags, TF2ONNX_HEADING, Tf2onnxFlags,
};
use crate::terminal::Message;

const CONVERT_EXAMPLES: &str = "\
Examples:
  unmoor convert saved_model -o model.onnx
  unmoor convert model.ckpt.meta -o model.onnx --inputs 'x:0[1,28,28,1]' --outputs logits:0
  unmoor convert agent.zip -o exported --to saved-model
  unmoor convert old.h5 -o new.keras
  unmoor convert models --all -o converted --json
  unmoor convert --saved-model saved_model --output model.onnx --opset 15";

const INSPECT_EXAMPLES: &str = "\
Examples:
  unmoor inspect saved_model
  unmoor inspect model.ckpt --html model.html
  unmoor inspect model.h5 --check --json
  unmoor inspect models --all-models";

/// Converts TensorFlow and Keras models to ONNX, SavedModel or Keras 3, without TensorFlow
#[derive(Parser)]
#[command(name = "unmoor", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print only errors and the results that you asked for: no warnings, progress or summary
    #[arg(short, long, global = true)]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Convert a model to ONNX, SavedModel or Keras 3
    #[command(after_help = CONVERT_EXAMPLES)]
    Convert(Box<Convert>),
    /// Say what a model is, and whether it converts
    #[command(after_help = INSPECT_EXAMPLES)]
    Inspect(Box<Inspect>),
    /// Run a model in onnxruntime
    Run(Box<crate::run::Run>),
    /// Say what the code of an error or a warning means, and what to do
    Explain {
        /// The word in brackets in the message, such as missing-weights
        code: String,
    },
    /// Print the script that completes these commands in a shell
    Completions {
        /// The shell to write the script for
        shell: clap_complete::Shell,
    },
    /// List the TensorFlow ops that convert
    Ops,
    /// Print the manual's page on these commands
    #[command(hide = true)]
    Reference,
}

#[derive(Args)]
pub struct Inspect {
    /// A model's file or folder, a checkpoint's prefix, or an archive that holds a model
    #[arg(value_name = "MODEL", required = true)]
    pub models: Vec<PathBuf>,
    /// Inspect every model in the folder, and exit with 1 if any of them does not convert
    #[arg(long, conflicts_with = "html")]
    pub all_models: bool,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
    /// List every layer, op and tensor, instead of shortening long lists
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    checks: InspectionFlags,
    /// Also write an HTML page that draws the graph
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    #[command(flatten)]
    part: PartFlags,
}

impl Inspect {
    pub fn options(&self) -> Result<Options, unmoor::Error> {
        let mut options = Options::default();
        self.checks.apply(&mut options)?;
        self.part.apply(&mut options)?;
        Ok(options)
    }
}

/// One of these must name the model.
fn ways_to_name_the_model() -> ArgGroup {
    ArgGroup::new("source")
        .required(true)
        .args(["model", "named_model"])
}

#[derive(Args)]
#[command(group(ways_to_name_the_model()), args_override_self = true)]
pub struct Convert {
    /// A model's file or folder, a checkpoint's prefix, or an archive that holds a model
    model: Vec<PathBuf>,
    /// Convert every model in the folder, into the folder that --output names. Giving several
    /// models implies this option
    #[arg(long)]
    all: bool,
    /// Print the result, or the errors, as JSON
    #[arg(long)]
    pub json: bool,
    /// The file or folder to write. Without --to, a name that ends in .keras gives Keras 3, and any
    /// other gives ONNX
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    format: FormatFlags,
    /// Run the original and the result on random inputs, and compare their outputs. Needs the
    /// Python package
    #[arg(long)]
    pub verify: bool,
    /// The script, notebook or module that defines a Keras model's custom layers. unmoor runs this
    /// code, but never code from the model's file. Needs the Python package
    #[arg(long, value_name = "FILE.py|MODULE")]
    pub code: Option<String>,
    /// Also print how long the conversion took
    #[arg(short, long, alias = "debug", action = ArgAction::Count)]
    pub verbose: u8,
    #[command(flatten)]
    part: PartFlags,
    #[command(flatten)]
    ends: EndsFlags,
    #[command(flatten)]
    pub tf2onnx: Tf2onnx,
}

#[derive(Args)]
#[command(next_help_heading = TF2ONNX_HEADING)]
pub struct Tf2onnx {
    /// The same as MODEL. unmoor detects the format from the content, whichever spelling you use
    #[arg(long = "saved-model", alias = "saved_model", value_name = "MODEL")]
    #[arg(visible_aliases = ["graphdef", "input", "checkpoint", "keras", "tflite", "tfjs"])]
    named_model: Option<PathBuf>,
    #[command(flatten)]
    flags: Tf2onnxFlags,
    #[arg(long = "load_op_libraries", alias = "load-op-libraries", hide = true)]
    load_op_libraries: Option<String>,
}

impl Tf2onnx {
    /// The options that were given and that we cannot honour.
    fn refusals(&self) -> Vec<Message> {
        if self.load_op_libraries.is_none() {
            return Vec::new();
        }
        let cause = "unmoor does not run TensorFlow, so it cannot load a library of ops";
        let advice = "Leave it out, and name the ops with --custom-ops.";
        vec![Message::error(
            "unsupported-option",
            "--load_op_libraries",
            cause,
            advice,
        )]
    }
}

impl Convert {
    fn is_named(&self, extension: &str) -> bool {
        self.output
            .extension()
            .is_some_and(|own| own.eq_ignore_ascii_case(extension))
    }

    /// What was asked for that we cannot do.
    pub fn refusals(&self, target: Target) -> Vec<Message> {
        let mut refusals = self.tf2onnx.refusals();
        let is_hdf5 = self.is_named("h5") || self.is_named("hdf5");
        if is_hdf5 && (target == Target::Keras || !self.format.has("--to")) {
            let cause = "unmoor does not write Keras's HDF5 format";
            let advice = "Name the output .keras or .onnx, or pass --to saved-model.";
            refusals.push(Message::error(
                "unsupported-option",
                "--output",
                cause,
                advice,
            ));
        }
        let of_one_model = [("--verify", self.verify), ("--code", self.code.is_some())];
        for (flag, _) in of_one_model
            .iter()
            .filter(|(_, is_given)| *is_given && self.is_batch())
        {
            let cause = "this option takes one model at a time";
            let advice = "Leave the option out, or convert each model with a command of its own.";
            refusals.push(Message::error("unsupported-option", flag, cause, advice));
        }
        refusals
    }

    pub fn is_batch(&self) -> bool {
        self.all || self.model.len() > 1
    }

    /// The paths that were given. There is at least one.
    pub fn sources(&self) -> Vec<&Path> {
        let paths = self.model.iter().chain(&self.tf2onnx.named_model);
        paths.map(PathBuf::as_path).collect()
    }

    pub fn options(&self) -> Result<Options, unmoor::Error> {
        let mut options = Options::default();
        if self.is_named("keras") && !self.is_batch() {
            options.target = Target::Keras;
        }
        self.format.apply(&mut options)?;
        self.part.apply(&mut options)?;
        self.ends.apply(&mut options)?;
        self.tf2onnx.flags.apply(&mut options)?;
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_arguments_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
