//! The command line. `convert` takes tf2onnx's options under tf2onnx's spellings.

use std::path::{Path, PathBuf};

use clap::{ArgAction, ArgGroup, Args, Parser, Subcommand, ValueEnum};
use unmoor::{Input, Options, Target};

use crate::terminal::Message;

const CONVERT_EXAMPLES: &str = "\
Examples:
  unmoor convert saved_model -o model.onnx
  unmoor convert model.ckpt.meta -o model.onnx --inputs 'x:0[1,28,28,1]' --outputs logits:0
  unmoor convert agent.zip -o exported --to saved-model
  unmoor convert old.h5 -o new.keras
  unmoor convert --saved-model saved_model --output model.onnx --opset 15";

const INSPECT_EXAMPLES: &str = "\
Examples:
  unmoor inspect saved_model
  unmoor inspect model.ckpt --html model.html
  unmoor inspect model.h5 --check --json";

/// Gets a TensorFlow or Keras model out of the process that made it, without TensorFlow
#[derive(Parser)]
#[command(name = "unmoor", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Show no warnings, progress or summary: only errors, and what was asked for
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
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// List the TensorFlow ops that convert
    Ops,
}

/// The items of comma-separated lists.
fn items(lists: &[String]) -> Vec<String> {
    lists
        .iter()
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .map(str::to_owned)
        .collect()
}

#[derive(Args)]
#[command(next_help_heading = "Which part of the model")]
pub struct Part {
    /// Tensors to feed, each with an optional shape: 'x:0[-1,28,28,1],mask'
    #[arg(long, value_name = "NAMES")]
    inputs: Vec<String>,
    /// Tensors to compute
    #[arg(long, value_name = "NAMES")]
    outputs: Vec<String>,
    /// The signature of a SavedModel [default: serving_default, or the only one]
    #[arg(long = "signature_def", aliases = ["signature-def", "signature"], value_name = "KEY")]
    signature: Option<String>,
    /// The tags of its meta graph [default: the only one, or serve]
    #[arg(long, value_name = "TAGS")]
    tag: Option<String>,
    /// In place of a signature, this concrete function of the saved object's __call__
    #[arg(long = "concrete_function", alias = "concrete-function", value_name = "INDEX", conflicts_with_all = ["inputs", "outputs"])]
    concrete_function: Option<usize>,
    /// For a Keras architecture in JSON, the file that holds its weights
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// For a pickle with several models, the one to take
    #[arg(long, value_name = "NAME")]
    select: Option<String>,
    /// For a Stable Baselines agent, the saved VecNormalize to apply to observations
    #[arg(long, alias = "vec_normalize", value_name = "PATH")]
    vec_normalize: Option<PathBuf>,
    /// For a Stable Baselines agent with a policy class of its own, that policy's activation
    #[arg(long, value_name = "NAME")]
    activation: Option<String>,
    /// Placeholders that take their default, and are no inputs
    #[arg(long = "use_default", alias = "use-default", value_name = "NAMES")]
    use_default: Vec<String>,
    /// Placeholders that become inputs without their default
    #[arg(
        long = "ignore_default",
        alias = "ignore-default",
        value_name = "NAMES"
    )]
    ignore_default: Vec<String>,
}

impl Part {
    pub fn options(&self) -> Result<Options, unmoor::Error> {
        let mut options = Options::default();
        options.inputs = Input::parse_list(&self.inputs.join(","))?;
        options.outputs = items(&self.outputs);
        options.signature.clone_from(&self.signature);
        options.tags = self
            .tag
            .as_ref()
            .map(|tags| items(std::slice::from_ref(tags)));
        options.concrete_function = self.concrete_function;
        options.weights.clone_from(&self.weights);
        options.select.clone_from(&self.select);
        options.vec_normalize.clone_from(&self.vec_normalize);
        options.activation.clone_from(&self.activation);
        options.use_default = items(&self.use_default);
        options.ignore_default = items(&self.ignore_default);
        Ok(options)
    }
}

/// An input as `--inputs` takes it.
pub fn spell_input(input: &Input) -> String {
    let size = |size: &Option<u64>| size.map_or("-1".to_owned(), |size| size.to_string());
    let shape = input
        .shape
        .as_ref()
        .map(|shape| format!("[{}]", shape.iter().map(size).collect::<Vec<_>>().join(",")));
    input.name.clone() + &shape.unwrap_or_default()
}

/// The command that converts the part of a model which these options choose, quoted for a shell.
pub fn convert_command(model: &Path, options: &Options) -> String {
    let list = |names: &[String]| (!names.is_empty()).then(|| names.join(","));
    let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
    let given = [
        (
            "--inputs",
            list(&options.inputs.iter().map(spell_input).collect::<Vec<_>>()),
        ),
        ("--outputs", list(&options.outputs)),
        ("--signature_def", options.signature.clone()),
        ("--tag", options.tags.as_ref().map(|tags| tags.join(","))),
        (
            "--concrete_function",
            options.concrete_function.map(|index| index.to_string()),
        ),
        ("--weights", path(&options.weights)),
        ("--select", options.select.clone()),
        ("--vec-normalize", path(&options.vec_normalize)),
        ("--activation", options.activation.clone()),
        ("--use_default", list(&options.use_default)),
        ("--ignore_default", list(&options.ignore_default)),
    ];
    let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
    let given = given
        .into_iter()
        .filter_map(|(option, value)| Some(format!(" {option} {}", quoted(&value?))));
    format!(
        "unmoor convert {} -o model.onnx{}",
        quoted(&model.display().to_string()),
        given.collect::<String>()
    )
}

#[derive(Args)]
pub struct Inspect {
    /// A model's folder, any file of it, a checkpoint's prefix, or an archive
    pub model: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Show every layer, op and tensor, not just one screen
    #[arg(long)]
    pub all: bool,
    /// Read all weights, to find damage, NaN and infinity
    #[arg(long)]
    pub check: bool,
    /// Also write a page that draws the graph
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    #[command(flatten)]
    pub part: Part,
}

#[derive(Args)]
#[command(group(ArgGroup::new("source").required(true).args(["model", "named_model", "tflite", "tfjs"])), args_override_self = true)]
pub struct Convert {
    /// A model's folder, any file of it, a checkpoint's prefix, or an archive
    model: Option<PathBuf>,
    /// The file or folder to write
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// The format to write [default: keras for an output named .keras, and otherwise onnx]
    #[arg(long, value_enum, ignore_case = true)]
    to: Option<Format>,
    /// The ONNX opset, 13 to 23 [default: 17, or later if the model needs it]
    #[arg(long)]
    opset: Option<u32>,
    /// Store the weights as float16; inputs, outputs and arithmetic keep their types
    #[arg(long)]
    float16: bool,
    /// Run the model and the result on random inputs and compare; needs the Python package
    #[arg(long)]
    pub verify: bool,
    /// Also say how long it took
    #[arg(short, long, alias = "debug", action = ArgAction::Count)]
    pub verbose: u8,
    #[command(flatten)]
    part: Part,
    #[command(flatten)]
    ends: Ends,
    #[command(flatten)]
    pub tf2onnx: Tf2onnx,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Onnx,
    #[value(alias = "saved_model", alias = "savedmodel")]
    SavedModel,
    Keras,
}

#[derive(Args)]
#[command(next_help_heading = "Inputs and outputs of the result")]
struct Ends {
    /// Inputs to take as NCHW where the model takes NHWC
    #[arg(long, alias = "inputs_as_nchw", value_name = "NAMES")]
    inputs_as_nchw: Vec<String>,
    /// Outputs to give as NCHW where the model gives NHWC
    #[arg(long, alias = "outputs_as_nchw", value_name = "NAMES")]
    outputs_as_nchw: Vec<String>,
    /// New names for all inputs, in order
    #[arg(long, alias = "rename_inputs", value_name = "NAMES")]
    rename_inputs: Vec<String>,
    /// New names for all outputs, in order
    #[arg(long, alias = "rename_outputs", value_name = "NAMES")]
    rename_outputs: Vec<String>,
    /// Name them after their tensors, not after the signature's keys
    #[arg(long, alias = "use_graph_names")]
    use_graph_names: bool,
}

#[derive(Args)]
#[command(next_help_heading = "For scripts written for tf2onnx")]
pub struct Tf2onnx {
    /// The same as MODEL: the format is told by content
    #[arg(long = "saved-model", visible_aliases = ["graphdef", "input", "checkpoint", "keras"], alias = "saved_model", value_name = "MODEL")]
    named_model: Option<PathBuf>,
    /// Ops to keep as they are, for a runtime that has them: NAME or NAME:DOMAIN
    #[arg(long, alias = "custom_ops", value_name = "OPS")]
    custom_ops: Vec<String>,
    /// Keep every unknown op in that way, with a warning
    #[arg(long = "continue_on_error", alias = "continue-on-error")]
    continue_on_error: bool,
    /// More domains for the file to import
    #[arg(long = "extra_opset", alias = "extra-opset", value_name = "DOMAIN:VERSION", value_delimiter = ',', value_parser = extra_opset)]
    extra_opset: Vec<(String, u32)>,
    /// Put the weights in a second file, or both in a zip if the output's name ends in .zip
    #[arg(long = "large_model", alias = "large-model")]
    large_model: bool,
    /// Also write the model as a frozen GraphDef
    #[arg(
        long = "output_frozen_graph",
        alias = "output-frozen-graph",
        value_name = "FILE"
    )]
    output_frozen_graph: Option<PathBuf>,
    /// Accepted, and changes nothing: the file is standard ONNX
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = ["rs4", "rs5", "rs6", "caffe2", "tensorrt", "nhwc"])]
    target: Vec<String>,
    #[arg(long, hide = true)]
    tflite: Option<PathBuf>,
    #[arg(long, hide = true)]
    tfjs: Option<PathBuf>,
    #[arg(long = "load_op_libraries", alias = "load-op-libraries", hide = true)]
    load_op_libraries: Option<String>,
    #[arg(long, hide = true)]
    dequantize: bool,
}

fn extra_opset(text: &str) -> Result<(String, u32), &'static str> {
    let parsed = text
        .trim()
        .rsplit_once(':')
        .and_then(|(domain, version)| Some((domain.to_owned(), version.parse().ok()?)));
    parsed
        .filter(|(domain, _)| !domain.is_empty())
        .ok_or("write it as DOMAIN:VERSION, such as ai.onnx.contrib:1")
}

impl Tf2onnx {
    /// The options that were given and that we cannot honour.
    fn refusals(&self) -> Vec<Message> {
        const FROM_SOURCE: &str =
            "Convert the SavedModel that it was made from, or use tf2onnx for this file.";
        let refused = [
            (
                self.tflite.is_some(),
                "--tflite",
                "unmoor does not read TensorFlow Lite files",
                FROM_SOURCE,
            ),
            (
                self.dequantize,
                "--dequantize",
                "this applies to TensorFlow Lite files, which unmoor does not read",
                FROM_SOURCE,
            ),
            (
                self.tfjs.is_some(),
                "--tfjs",
                "unmoor does not read TensorFlow.js files",
                FROM_SOURCE,
            ),
            (
                self.load_op_libraries.is_some(),
                "--load_op_libraries",
                "unmoor runs no TensorFlow, so it loads no library",
                "Leave it out, and name the ops with --custom-ops.",
            ),
        ];
        let given = refused.into_iter().filter(|&(is_given, ..)| is_given);
        given
            .map(|(_, option, cause, advice)| {
                Message::error("unsupported-option", option, cause, advice)
            })
            .collect()
    }

    pub fn notices(&self) -> Option<Message> {
        let notice = || {
            Message::error(
                "unsupported-option",
                "--target",
                "the file is the same standard ONNX for every target",
                "Leave the option out.",
            )
        };
        (!self.target.is_empty()).then(|| notice().into_warning())
    }
}

impl Convert {
    fn is_named(&self, extension: &str) -> bool {
        self.output
            .extension()
            .is_some_and(|own| own.eq_ignore_ascii_case(extension))
    }

    /// What was asked for that we cannot do.
    pub fn refusals(&self) -> Vec<Message> {
        let is_hdf5 = self.is_named("h5") || self.is_named("hdf5");
        let misnamed = (is_hdf5 && matches!(self.to, None | Some(Format::Keras))).then(|| {
            let advice = "Name the output .keras or .onnx, or pass --to saved-model.";
            Message::error(
                "unsupported-option",
                "--output",
                "unmoor does not write Keras's HDF5 format",
                advice,
            )
        });
        self.tf2onnx
            .refusals()
            .into_iter()
            .chain(misnamed)
            .collect()
    }

    pub fn source(&self) -> &Path {
        self.model
            .as_deref()
            .or(self.tf2onnx.named_model.as_deref())
            .unwrap_or(Path::new(""))
    }

    pub fn options(&self) -> Result<Options, unmoor::Error> {
        let mut options = self.part.options()?;
        options.target = match self.to {
            Some(Format::Keras) => Target::Keras,
            None if self.is_named("keras") => Target::Keras,
            Some(Format::Onnx) | None => Target::Onnx,
            Some(Format::SavedModel) => Target::SavedModel,
        };
        options
            .frozen_graph
            .clone_from(&self.tf2onnx.output_frozen_graph);
        options.opset = self.opset;
        options.float16 = self.float16;
        options.inputs_as_nchw = items(&self.ends.inputs_as_nchw);
        options.outputs_as_nchw = items(&self.ends.outputs_as_nchw);
        options.rename_inputs = items(&self.ends.rename_inputs);
        options.rename_outputs = items(&self.ends.rename_outputs);
        options.use_graph_names = self.ends.use_graph_names;
        options.custom_ops = items(&self.tf2onnx.custom_ops);
        options.keep_unknown_ops = self.tf2onnx.continue_on_error;
        options.extra_opsets.clone_from(&self.tf2onnx.extra_opset);
        options.external_data = self.tf2onnx.large_model;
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
