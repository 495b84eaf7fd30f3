//! Writes ONNX as one file, as a pair of files or as an archive.

use std::path::{Path, PathBuf};

use unmoor_formats::Staged;
use unmoor_model::{Code, Finding};
use unmoor_onnx::Onnx;
use unmoor_options::Request;

use super::Written;
use crate::destination::{Destination, cannot_write};

/// Extensions that promise another format, each with the way to get that.
const OTHER_FORMATS: [(&str, &str); 3] = [
    ("tflite", FOR_LITE),
    ("pb", FOR_TENSORFLOW),
    ("pbtxt", FOR_TENSORFLOW),
];
const FOR_LITE: &str = "For TensorFlow Lite, write a SavedModel (--to saved-model) and give that \
                        to TensorFlow's converter.";
const FOR_TENSORFLOW: &str = "For TensorFlow, write a SavedModel (--to saved-model), or a \
                              GraphDef with --output_frozen_graph.";

/// Files that are complete, and not yet in their places. Dropping this removes them.
pub(super) struct StagedOnnx {
    model: Staged,
    weights: Option<Staged>,
}

impl StagedOnnx {
    pub fn commit(self) -> Result<(), Finding> {
        let committed = match self.weights {
            Some(weights) => self.model.commit_with_weights(weights),
            None => self.model.commit(),
        };
        committed.map_err(cannot_write)
    }
}

/// The second file, for weights that do not go into the model's own.
pub(super) fn weights_path(output: &Path) -> PathBuf {
    output.with_file_name(weights_name(output))
}

fn weights_name(output: &Path) -> String {
    let name = output.file_name().unwrap_or_default();
    format!("{}.data", name.to_string_lossy())
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension()
        .is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn warn_of_name(output: &Path) -> Option<Finding> {
    let is_promised = |(extension, _): &&(&str, &str)| has_extension(output, extension);
    let (extension, way) = OTHER_FORMATS.iter().find(is_promised)?;
    let cause = format!("the file holds ONNX, although its name ends in .{extension}");
    let advice = format!("Name it .onnx. {way}");
    Some(Finding::new(Code::MisnamedOutput, cause, advice).at(output.display()))
}

/// Writes the files beside their places, and adds them and any warnings to `written`.
pub(super) fn stage(
    onnx: &Onnx,
    output: &Destination,
    weights_file: &Destination,
    request: &Request,
    written: &mut Written,
) -> Result<StagedOnnx, Finding> {
    let path = output.path();
    written.files.push(path.to_owned());
    written.warnings.extend(warn_of_name(path));
    let alone = |model| StagedOnnx {
        model,
        weights: None,
    };

    let is_external = *request.external_data();
    if !is_external && let Some(pieces) = onnx.single_file() {
        return output.stage(&pieces).map(alone);
    }
    if is_external && has_extension(path, "zip") {
        // Scripts written for tf2onnx look for this name.
        const MODEL_MEMBER: &str = "__MODEL_PROTO.onnx";
        let (model, weights) = onnx.with_external_data("weights.data");
        let members = [(MODEL_MEMBER, &model[..]), ("weights.data", &weights[..])];
        return output.stage_zip(&members).map(alone);
    }

    let name = weights_name(path);
    let (model, weights) = onnx.with_external_data(&name);
    let cause = format!("the weights are in a second file, {name}");
    let advice = "Keep that file in the same folder as the model, and do not rename it.";
    let warning = Finding::new(Code::ExternalData, cause, advice).at(path.display());
    written.warnings.push(warning);
    written.files.push(weights_file.path().to_owned());
    Ok(StagedOnnx {
        model: output.stage(&model)?,
        weights: Some(weights_file.stage(&weights)?),
    })
}
