//! Writes a model as TensorFlow's formats.

use std::path::Path;

use unmoor_model::{Code, Finding, Model};

use crate::error::Refusal;

/// Files that are complete, and not yet in their place. Dropping this removes them.
pub(crate) struct Pending {
    pub warnings: Vec<Finding>,
}

impl Pending {
    pub fn commit(self) -> Result<(), Finding> {
        Ok(())
    }
}

/// Stages a SavedModel folder.
pub(crate) fn saved_model(_model: &mut Model, output: &Path) -> Result<Pending, Refusal> {
    Err(Finding::new(Code::UnsupportedOption, "unmoor does not write this format", "Write ONNX.")
        .at(output.display())
        .into())
}

/// Stages a frozen GraphDef.
pub(crate) fn frozen_graph(model: &mut Model, output: &Path) -> Result<Pending, Refusal> {
    saved_model(model, output)
}
