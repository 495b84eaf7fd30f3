//! Code, and reaches into the file system, that a model would set off if TensorFlow loaded it.

use unmoor_formats::proto::tensorflow::MetaGraphDef;
use unmoor_model::{Code, Finding};

use crate::Source;
use crate::import::Library;

const OPS: [&str; 4] = ["PyFunc", "PyFuncStateless", "EagerPyFunc", "WriteFile"];

impl Source {
    pub(crate) fn embedded_code(
        &self,
        meta_graph: &MetaGraphDef,
        library: &Library,
    ) -> Option<Finding> {
        let is_used = |op: &&str| {
            meta_graph.graph_def.node.iter().any(|node| node.op == *op) || library.has_op(op)
        };
        let mut found: Vec<_> = OPS
            .into_iter()
            .filter(is_used)
            .map(|op| format!("a {op} node"))
            .collect();
        let layers = self
            .found
            .file
            .parent()
            .child("keras_metadata.pb")
            .filter(|_| self.format() == crate::Format::SavedModel);
        let has_lambda = |bytes: unmoor_graph::Blob| {
            memchr::memmem::find(&bytes, br#""class_name": "Lambda""#).is_some()
        };
        found.extend(
            layers
                .and_then(|file| file.read().ok())
                .is_some_and(has_lambda)
                .then(|| "the bytecode of a Lambda layer".to_owned()),
        );
        let cause = format!(
            "the files hold {}, which TensorFlow or Keras may run",
            found.join(" and ")
        );
        let advice = "unmoor runs none of it. Load the original only if you trust its author.";
        (!found.is_empty())
            .then(|| Finding::new(Code::EmbeddedCode, cause, advice).at(&self.found.file))
    }
}
