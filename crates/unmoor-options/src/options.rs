//! The one declaration of each option.
//!
//! A field's name is its keyword in Python, and the first paragraph of its comment is its help on
//! the command line. Its type says how it is written (see [`crate::Kind`]).
//!
//! - `#[flag]` gives its [`Group`], its flag, and any settings of a [`Declaration`].
//! - `#[refused]` lists each [`Situation`] in which giving it is an error. Anywhere else, an option
//!   that nothing read draws a warning.

mod request;

use std::path::PathBuf;

pub use request::{Reads, Recording, Request};

use crate::declaration::{Declaration, Group, Situation, declare_options};
use crate::value::OptionType;
use crate::{Input, Progress, Target};

/// The declaration of one of the [`Options`].
pub type OptionDeclaration = Declaration<Options>;

declare_options!(
    /// Which part of a model to take, and what to make of it. The defaults need no name from you.
    ///
    /// An option that does not apply to the model or the target is reported, never passed over.
    /// Findings name an option by its flag on the command line.
    #[derive(Clone, Debug, Default)]
    #[non_exhaustive]
    pub struct Options {
        /// Lets another thread watch the call, and cancel it.
        pub progress: Option<Progress>,

        /// The inputs, as names of tensors, Keras layers or signature keys, each with an optional
        /// shape: `x:0[-1,28,28,1],mask`. A size of -1 stays open.
        ///
        /// They may lie anywhere in the graph.
        #[flag(Part, "--inputs", placeholder = "NAMES")]
        pub inputs: Vec<Input>,

        /// The outputs, as names of tensors, Keras layers or signature keys.
        #[flag(Part, "--outputs", placeholder = "NAMES")]
        #[refused(KerasOutput)]
        pub outputs: Vec<String>,

        /// Replace inputs of a TensorFlow graph with constants: `is_training=false,keep_prob=1`.
        #[flag(Part, "--set", placeholder = "NAME=VALUE")]
        #[refused(KerasModel, Agent, KerasOutput)]
        pub set: Vec<String>,

        /// The signature to convert. The default is `serving_default`, or the only signature.
        #[flag(Part, "--signature_def", placeholder = "KEY", alias = "--signature")]
        #[refused(KerasModel, KerasOutput)]
        pub signature: Option<String>,

        /// The tags of the SavedModel's meta graph. The default is the only meta graph, or `serve`.
        #[flag(Part, "--tag", placeholder = "TAGS")]
        #[refused(KerasModel, KerasOutput)]
        pub tags: Option<Vec<String>>,

        /// Convert this concrete function of the saved object's `__call__` instead of a signature.
        #[flag(
            Part,
            "--concrete_function",
            placeholder = "INDEX",
            conflicts = "inputs outputs"
        )]
        #[refused(KerasModel, KerasOutput)]
        pub concrete_function: Option<usize>,

        /// For a Keras architecture in JSON, the file that holds its weights.
        #[flag(Part, "--weights", placeholder = "FILE")]
        #[refused(Graph, Agent)]
        pub weights: Option<PathBuf>,

        /// The version of Keras that wrote the model, if the file does not show it.
        #[flag(Part, "--keras-version", placeholder = "VERSION")]
        pub keras_version: Option<String>,

        /// The values of the global names that a Lambda layer uses:
        /// `latent_dim=2,mean=[0.5,0.4],F=tensorflow.nn`.
        #[flag(Part, "--define", placeholder = "NAME=VALUE")]
        pub define: Vec<String>,

        /// For a pickle, archive or `.task` bundle with several models, the one to take.
        #[flag(Part, "--select", placeholder = "NAME")]
        pub select: Option<String>,

        /// For a Stable Baselines agent, the saved `VecNormalize` to apply to observations.
        #[flag(Part, "--vec-normalize", placeholder = "PATH")]
        #[refused(Graph, KerasModel, KerasOutput)]
        pub vec_normalize: Option<PathBuf>,

        /// For a Stable Baselines agent with a policy class of its own, that policy's activation.
        #[flag(Part, "--activation", placeholder = "NAME")]
        #[refused(Graph, KerasModel, KerasOutput)]
        pub activation: Option<String>,

        /// Placeholders to replace with their default values, so that they are not inputs.
        #[flag(Part, "--use_default", placeholder = "NAMES")]
        #[refused(KerasModel, KerasOutput)]
        pub use_default: Vec<String>,

        /// Placeholders with a default value that become ordinary inputs, without the default.
        #[flag(Part, "--ignore_default", placeholder = "NAMES")]
        #[refused(KerasModel, KerasOutput)]
        pub ignore_default: Vec<String>,

        /// Read all weights when inspecting, to find damage, NaN and infinity.
        ///
        /// Converting always does.
        #[flag(Inspection, "--check")]
        pub check_weights: bool,

        /// The format to write.
        #[flag(Format, "--to", placeholder = "FORMAT", keyword = "to")]
        pub target: Target,

        /// The ONNX opset, from 11 to 23. The default is 17, or a later one if the model needs it.
        #[flag(Format, "--opset", placeholder = "OPSET")]
        #[refused(KerasOutput)]
        pub opset: Option<u32>,

        /// The runtime that will run the file: `openvino`, `opencv` or `onnxruntime-web`. --verify
        /// then uses that runtime.
        ///
        /// The values of tf2onnx's option are accepted, and change nothing.
        #[flag(Format, "--target", placeholder = "RUNTIME", keyword = "target")]
        pub runtimes: Vec<String>,

        /// Set the first axis of each input to this size, unless the model already fixes it.
        #[flag(Format, "--batch", placeholder = "SIZE")]
        #[refused(KerasOutput)]
        pub batch: Option<u32>,

        /// `float16` computes in half precision. Inputs, outputs and the ops that would overflow
        /// stay in float32.
        #[flag(Format, "--precision", placeholder = "TYPE")]
        #[refused(KerasOutput)]
        pub precision: Option<String>,

        /// Treat warnings as errors, and write nothing for a model that gives one.
        #[flag(Format, "--deny-warnings")]
        pub deny_warnings: bool,

        /// Store the weights as float16. Inputs, outputs and arithmetic keep their types.
        #[flag(Format, "--float16")]
        #[refused(KerasOutput)]
        pub float16: bool,

        /// Make a quantised model compute in floats. Inputs and outputs keep their types.
        #[flag(Format, "--dequantize")]
        #[refused(KerasOutput)]
        pub dequantize: bool,

        /// Image inputs that the result takes as NCHW, where the original takes NHWC.
        #[flag(Ends, "--inputs-as-nchw", placeholder = "NAMES")]
        #[refused(KerasOutput)]
        pub inputs_as_nchw: Vec<String>,

        /// Image outputs that the result gives as NCHW, where the original gives NHWC.
        #[flag(Ends, "--outputs-as-nchw", placeholder = "NAMES")]
        #[refused(KerasOutput)]
        pub outputs_as_nchw: Vec<String>,

        /// New names for all inputs, in order.
        #[flag(Ends, "--rename-inputs", placeholder = "NAMES")]
        #[refused(KerasOutput)]
        pub rename_inputs: Vec<String>,

        /// New names for all outputs, in order.
        #[flag(Ends, "--rename-outputs", placeholder = "NAMES")]
        #[refused(KerasOutput)]
        pub rename_outputs: Vec<String>,

        /// Name inputs and outputs after their tensors, not after the signature's keys.
        #[flag(Ends, "--use-graph-names")]
        #[refused(KerasModel, KerasOutput)]
        pub use_graph_names: bool,

        /// Ops to keep as they are, for a runtime that has them: `NAME` or `NAME:DOMAIN`.
        #[flag(Tf2onnx, "--custom-ops", placeholder = "OPS")]
        #[refused(KerasModel, KerasOutput)]
        pub custom_ops: Vec<String>,

        /// Keep every unknown op as a custom op, with a warning, instead of refusing the model.
        #[flag(Tf2onnx, "--continue_on_error")]
        #[refused(KerasOutput)]
        pub keep_unknown_ops: bool,

        /// More operator domains for the ONNX file to import, with their versions.
        #[flag(Tf2onnx, "--extra_opset", placeholder = "DOMAIN:VERSION")]
        #[refused(KerasOutput)]
        pub extra_opsets: Vec<(String, u32)>,

        /// Put the weights in a second file, which happens anyway for a model over 2 GB. If the
        /// output's name ends in `.zip`, both files go into that archive.
        #[flag(Tf2onnx, "--large_model")]
        #[refused(KerasOutput)]
        pub external_data: bool,

        /// Also write the model as a frozen GraphDef, to this file.
        #[flag(Tf2onnx, "--output_frozen_graph", placeholder = "FILE")]
        #[refused(KerasOutput)]
        pub frozen_graph: Option<PathBuf>,
    }
);
