//! Code, and reaches into the file system, that a model would set off if TensorFlow loaded it.

use unmoor_formats::proto::tensorflow::MetaGraphDef;
use unmoor_model::{Code, Finding};

use crate::library::Library;
use crate::sniff::Format;
use crate::source::Source;

const OPS: [&str; 4] = ["PyFunc", "PyFuncStateless", "EagerPyFunc", "WriteFile"];

/// The warning about such things, if the model has any.
pub fn embedded_code(
    source: &Source,
    meta_graph: &MetaGraphDef,
    library: &Library,
) -> Option<Finding> {
    let mut found = Vec::new();
    for op in OPS {
        if meta_graph.graph_def.node.iter().any(|node| node.op == op) || library.has_op(op) {
            found.push(format!("a {op} node"));
        }
    }
    if source.format() == Format::SavedModel && has_lambda(source) {
        found.push("the bytecode of a Lambda layer".to_owned());
    }
    if found.is_empty() {
        return None;
    }
    let cause = format!(
        "the files hold {}, which TensorFlow or Keras may run",
        found.join(" and ")
    );
    let advice = "unmoor runs none of it. Load the original only if you trust its author.";
    Some(Finding::new(Code::EmbeddedCode, cause, advice).at(&source.found.file))
}

fn has_lambda(source: &Source) -> bool {
    let file = source.found.file.parent().child("keras_metadata.pb");
    let layers = file.and_then(|file| file.read().ok());
    layers.is_some_and(|bytes| memchr::memmem::find(&bytes, br#""class_name": "Lambda""#).is_some())
}
