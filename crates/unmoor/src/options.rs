use std::path::PathBuf;

use unmoor_model::{Code, Finding};
use unmoor_tensorflow::{Feed, Request};

use crate::Error;
use crate::error::Refusal;

/// The domain of a kept op for which none is named. It is tf2onnx's.
const CUSTOM_DOMAIN: &str = "ai.onnx.converters.tensorflow";

/// Which part of a model to take, and what to make of it. The defaults need no name from you.
///
/// ```
/// let mut options = unmoor::Options::default();
/// options.inputs = unmoor::Input::parse_list("x:0[1,28,28,1]")?;
/// options.outputs = vec!["logits".into()];
/// options.opset = Some(15);
/// # Ok::<(), unmoor::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The tensors to feed, which may lie anywhere in the graph, or keys of the signature.
    pub inputs: Vec<Input>,
    /// The tensors to compute, or keys of the signature.
    pub outputs: Vec<String>,
    /// The signature of a SavedModel; otherwise `serving_default`, or the only one.
    pub signature: Option<String>,
    /// The tags of its meta graph; otherwise the only one, or `serve`.
    pub tags: Option<Vec<String>>,
    /// In place of a signature, this concrete function of the saved object's `__call__`.
    pub concrete_function: Option<usize>,
    /// For a Keras architecture in JSON, the file that holds its weights.
    pub weights: Option<PathBuf>,
    /// For a pickle with several models, the one to take.
    pub select: Option<String>,
    /// For a Stable Baselines agent, the saved `VecNormalize` to apply to observations.
    pub vec_normalize: Option<PathBuf>,
    /// For a Stable Baselines agent with a policy class of its own, that policy's activation.
    pub activation: Option<String>,
    /// Makes [`inspect`](crate::inspect()) read all weights, as converting does, to find damage, NaN and infinity.
    pub check_weights: bool,
    /// The format to write.
    pub target: Target,
    /// Where to write the model as a frozen GraphDef too.
    pub frozen_graph: Option<PathBuf>,
    /// The ONNX opset, from 13 to 23; otherwise 17, or a later one if the model needs it.
    pub opset: Option<u32>,
    /// Stores the weights as float16. Inputs, outputs and arithmetic keep their types.
    pub float16: bool,
    /// Inputs to take as NCHW where the model takes NHWC.
    pub inputs_as_nchw: Vec<String>,
    /// Outputs to give as NCHW where the model gives NHWC.
    pub outputs_as_nchw: Vec<String>,
    /// New names for all inputs, in order.
    pub rename_inputs: Vec<String>,
    /// New names for all outputs, in order.
    pub rename_outputs: Vec<String>,
    /// Names inputs and outputs after their tensors, not after the signature's keys.
    pub use_graph_names: bool,
    /// Placeholders that take their default, and are no inputs.
    pub use_default: Vec<String>,
    /// Placeholders that become inputs without their default.
    pub ignore_default: Vec<String>,
    /// Ops to keep as they are, for a runtime that has them: `Name` or `Name:domain`.
    pub custom_ops: Vec<String>,
    /// Keeps every unknown op in that way, with a warning, in place of refusing it.
    pub keep_unknown_ops: bool,
    /// More domains for the file to import, with their versions.
    pub extra_opsets: Vec<(String, u32)>,
    /// Puts the weights in a second file, as is done anyway over 2 GB. If the output's name ends in `.zip`,
    /// both go into that archive.
    pub external_data: bool,
}

/// A format to write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// An ONNX file.
    #[default]
    Onnx,
    /// A folder with a TensorFlow SavedModel.
    SavedModel,
    /// A `.keras` file for Keras 3, from a Keras model of any generation.
    Keras,
}

/// A tensor to feed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Input {
    /// Its name, with or without `:0`.
    pub name: String,
    /// Its shape, with `None` for a size that stays open. Without one, the model's own is used.
    pub shape: Option<Vec<Option<u64>>>,
}

impl Input {
    /// An input with the model's own shape.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            shape: None,
        }
    }

    /// Reads a list as `--inputs` takes it. An open size is `-1`, `?` or `None`.
    ///
    /// ```
    /// let inputs = unmoor::Input::parse_list("image:0[-1, 28, 28], mask")?;
    /// assert_eq!(inputs[0].shape, Some(vec![None, Some(28), Some(28)]));
    /// assert_eq!(inputs[1], unmoor::Input::new("mask"));
    /// # Ok::<(), unmoor::Error>(())
    /// ```
    pub fn parse_list(list: &str) -> Result<Vec<Self>, Error> {
        let mut in_brackets = false;
        let items = list.split(|c| {
            in_brackets = c == '[' || in_brackets && c != ']';
            c == ',' && !in_brackets
        });
        let invalid = |item: &str| {
            let advice = "Write it as NAME or NAME[1,28,28,1], with -1 for a size that stays open.";
            Refusal::from(
                Finding::new(
                    Code::InvalidOption,
                    format!("'{item}' is not a name with an optional shape"),
                    advice,
                )
                .at("--inputs"),
            )
            .into()
        };
        items
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(|item| Self::parse(item).ok_or_else(|| invalid(item)))
            .collect()
    }

    fn parse(item: &str) -> Option<Self> {
        let Some((name, rest)) = item.split_once('[') else {
            return (!item.contains(']')).then(|| Self::new(item));
        };
        let size = |size: &str| match size.trim() {
            open if ["-1", "?", "none"]
                .iter()
                .any(|word| open.eq_ignore_ascii_case(word)) =>
            {
                Some(None)
            }
            number => number.parse().ok().map(Some),
        };
        let shape = rest
            .strip_suffix(']')?
            .trim()
            .split_terminator(',')
            .map(size)
            .collect::<Option<_>>()?;
        (!name.is_empty()).then(|| Self {
            name: name.trim_end().into(),
            shape: Some(shape),
        })
    }
}

impl Options {
    pub(crate) fn request(&self) -> Request {
        let size = |size: &Option<u64>| size.map_or(-1, |size| size.try_into().unwrap_or(i64::MAX));
        let feed = |input: &Input| Feed {
            name: input.name.clone(),
            shape: input
                .shape
                .as_ref()
                .map(|shape| shape.iter().map(size).collect()),
        };
        let custom = |op: &String| {
            op.split_once(':')
                .map_or((op.clone(), CUSTOM_DOMAIN.into()), |(op, domain)| {
                    (op.into(), domain.into())
                })
        };
        Request {
            tags: self.tags.clone(),
            signature: self.signature.clone(),
            concrete_function: self.concrete_function,
            inputs: self.inputs.iter().map(feed).collect(),
            outputs: self.outputs.clone(),
            graph_names: self.use_graph_names,
            use_default: self.use_default.clone(),
            ignore_default: self.ignore_default.clone(),
            custom_ops: self.custom_ops.iter().map(custom).collect(),
            keep_unknown_ops: self.keep_unknown_ops.then(|| CUSTOM_DOMAIN.into()),
        }
    }

    pub(crate) fn onnx_settings(&self) -> Result<unmoor_onnx::Settings, Finding> {
        let (opset, (first, last)) = (self.opset.map(i64::from), unmoor_onnx::OPSETS.into_inner());
        if let Some(opset) = opset.filter(|opset| !unmoor_onnx::OPSETS.contains(opset)) {
            let advice = format!("Pass one from {first} to {last}, or leave --opset out.");
            return Err(Finding::new(
                Code::UnsupportedOption,
                format!("unmoor does not write opset {opset}"),
                advice,
            )
            .at("--opset"));
        }
        let extra_opsets = self
            .extra_opsets
            .iter()
            .map(|(domain, version)| (domain.clone(), i64::from(*version)))
            .collect();
        Ok(unmoor_onnx::Settings {
            opset,
            extra_opsets,
            float16: self.float16,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_are_read_as_people_type_them() {
        let shapes = |list| {
            Input::parse_list(list)
                .unwrap()
                .into_iter()
                .map(|input| input.shape)
                .collect::<Vec<_>>()
        };
        assert_eq!(
            shapes(" a [None, ?,3,] , b[], c:1,"),
            [Some(vec![None, None, Some(3)]), Some(vec![]), None]
        );
        for bad in ["a[1", "a[x]", "[1]", "a[-2]", "a]", "a[1]b"] {
            assert_eq!(
                Input::parse_list(bad).unwrap_err().findings()[0].code,
                "invalid-option",
                "{bad}"
            );
        }
    }
}
