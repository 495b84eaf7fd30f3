//! The model as a TensorFlow graph, of ops that run on a CPU in TensorFlow 1.15 and later.

/// The attributes of a node.
macro_rules! attrs {
    ($($name:ident = $value:expr),*) => {
        vec![$(unmoor_formats::proto::tensorflow::AttrEntry {
            key: stringify!($name).into(),
            value: $value.into(),
        }),*]
    };
}

mod body;
mod control;
mod expand;
mod images;
mod indexing;
mod kernels;
mod layout;
mod lists;
mod lowering;
mod math;
mod ports;
mod rules;
mod sinking;
#[cfg(test)]
mod tests;
mod variables;
mod write;

pub use ports::rename_unloadable_inputs;
use unmoor_model::{Code, Finding, Model};
pub use write::{Graph, SavedModelFiles};

/// Plans the graph for a model that has no refusals. The model stays as it is, and no weight is
/// read.
pub fn export(model: &mut Model) -> Result<Graph, Vec<Finding>> {
    let outputs = model.outputs.clone();
    model.rewrite(|value, _| unmoor_model::simplify::spell_in_floats(value));
    model.rewrite_nodes(&|node, _| expand::into_loop(node));
    model.store_weights_once();
    let graph = ports::lower(model);
    model.outputs = outputs;
    graph
}

/// The refusal of something that was imported, but cannot be written as TensorFlow ops.
fn unwritable(cause: impl std::fmt::Display) -> Finding {
    let advice = "Convert to ONNX only, or leave this step out with --inputs or --outputs.";
    Finding::new(Code::UnsupportedOp, cause, advice)
}
