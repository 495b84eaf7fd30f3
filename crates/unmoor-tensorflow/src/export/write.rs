//! Lays the files out as pieces, so that each weight is computed straight into its place.

use std::collections::BTreeMap;

use prost::Message;
use unmoor_formats::Piece;
use unmoor_formats::proto::tensorflow::*;
use unmoor_graph::{DType, Tensor};
use unmoor_model::{Code, Finding, Names};

use super::body::Written;
use super::variables::Thawed;

/// The version of GraphDef that TensorFlow 1.15 writes.
const PRODUCER: i32 = 134;

/// A TensorFlow graph whose weights are still recipes.
pub struct Graph {
    pub(super) nodes: Vec<Written>,
    /// Those that the nodes have.
    pub(super) names: Names,
    pub(super) functions: Vec<FunctionDef>,
    pub(super) signature: SignatureDef,
}

/// What a SavedModel's folder holds.
pub struct SavedModelFiles {
    /// `saved_model.pb`.
    pub graph: Vec<Piece>,
    /// The tensors of its checkpoint.
    pub variables: BTreeMap<String, Tensor>,
}

impl Graph {
    /// The graph as a GraphDef that holds its weights.
    pub fn frozen(&self) -> Result<Vec<Piece>, Finding> {
        within_limit(
            self.graph_def(&self.nodes),
            "Leave --output_frozen_graph out. A SavedModel (--to saved-model) may be larger.",
        )
    }

    /// A warning for each input or output whose tensor could not have its name.
    pub fn renamed_tensors(&self) -> Vec<Finding> {
        let ends = self.signature.inputs.iter().chain(&self.signature.outputs);
        let renamed = ends
            .filter(|end| end.value.name != end.key && end.value.name != format!("{}:0", end.key));
        let warning = |end: &TensorInfoEntry| {
            let cause = format!(
                "in the frozen graph this tensor is called '{}'",
                end.value.name
            );
            Finding::new(
                Code::RenamedOutput,
                cause,
                "Choose a name with --rename-inputs or --rename-outputs.",
            )
            .at(&end.key)
        };
        renamed.map(warning).collect()
    }

    /// The graph as a SavedModel, with its weights as variables.
    pub fn into_saved_model(mut self) -> Result<SavedModelFiles, Finding> {
        let thawed = Thawed::of(
            std::mem::take(&mut self.nodes),
            std::mem::take(&mut self.names),
        );
        let graph = self.graph_def(&thawed.nodes);
        let meta_graph = MetaGraphDef {
            meta_info_def: MetaInfoDef {
                tags: vec!["serve".into()],
                ..MetaInfoDef::default()
            },
            signature_def: vec![SignatureEntry {
                key: "serving_default".into(),
                value: self.signature,
            }],
            ..MetaGraphDef::default()
        };
        let meta_graph = [
            meta_graph.encode_to_vec(),
            thawed.restoration.encode_to_vec(),
        ]
        .concat();
        let meta_graph = Piece::nest(meta_graph, field::META_GRAPH_GRAPH, graph);
        let head = SavedModel {
            saved_model_schema_version: 1,
            meta_graphs: Vec::new(),
        };
        let whole = Piece::nest(
            head.encode_to_vec(),
            field::SAVED_MODEL_META_GRAPH,
            meta_graph,
        );
        Ok(SavedModelFiles {
            graph: within_limit(whole, "Convert to ONNX instead, which has no such limit.")?,
            variables: thawed.weights,
        })
    }

    fn graph_def(&self, nodes: &[Written]) -> Vec<Piece> {
        let function = self
            .functions
            .iter()
            .map(|function| function.encode_to_vec().into())
            .collect();
        let rest = GraphDef {
            node: Vec::new(),
            library: Some(FunctionDefLibrary { function }),
            versions: Some(VersionDef { producer: PRODUCER }),
        };
        let nodes = nodes.iter().flat_map(|(node, tensor)| {
            Piece::nest(Vec::new(), field::GRAPH_NODE, node_def(node, tensor))
        });
        nodes.chain([Piece::Bytes(rest.encode_to_vec())]).collect()
    }
}

fn node_def(node: &NodeDef, tensor: &Option<Tensor>) -> Vec<Piece> {
    let Some(tensor) = tensor else {
        return vec![Piece::Bytes(node.encode_to_vec())];
    };
    let proto = match tensor.dtype() {
        DType::Str => vec![Piece::Bytes(TensorProto::of(tensor).encode_to_vec())],
        _ => Piece::nest(
            TensorProto::outline(tensor).encode_to_vec(),
            field::TENSOR_CONTENT,
            vec![Piece::Tensor(tensor.clone())],
        ),
    };
    let key = StringEntry {
        key: "value".into(),
        value: String::new(),
    }
    .encode_to_vec();
    let entry = Piece::nest(
        key,
        field::ENTRY_VALUE,
        Piece::nest(Vec::new(), field::ATTR_TENSOR, proto),
    );
    Piece::nest(node.encode_to_vec(), field::NODE_ATTR, entry)
}

fn within_limit(message: Vec<Piece>, advice: &str) -> Result<Vec<Piece>, Finding> {
    match Piece::total_size(&message) {
        ..=Piece::MAX_MESSAGE => Ok(message),
        size => {
            let cause = format!(
                "the graph takes {size} bytes, and TensorFlow cannot read a graph of over 2 GB"
            );
            Err(Finding::new(Code::TooLarge, cause, advice))
        }
    }
}
