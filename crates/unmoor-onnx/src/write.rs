//! Lays an ONNX file out as pieces, so that each weight is computed straight into its place.

use std::collections::HashMap;

use prost::Message;
use unmoor_formats::Piece;
use unmoor_formats::proto::onnx::*;
use unmoor_graph::{DType, Tensor};

use crate::lower::Packed;

/// Smaller tensors stay in the model's file, where shape inference can read them.
const MIN_EXTERNAL: usize = 1024;
/// External tensors start at multiples of this, so that runtimes can map them, on Windows too.
const ALIGNMENT: usize = 64 << 10;

/// An ONNX model whose weights are still recipes.
pub struct Onnx {
    pub(crate) graph: GraphProto,
    pub(crate) initializers: Vec<(String, Tensor)>,
    pub(crate) packed: HashMap<String, Packed>,
    pub(crate) opsets: Vec<(String, i64)>,
    /// What the file is to say of the model, as keys and texts.
    pub metadata: Vec<(String, String)>,
}

impl Onnx {
    /// The version of the default domain.
    pub fn opset(&self) -> i64 {
        self.opsets.first().map_or(0, |&(_, version)| version)
    }

    /// The model as one file, unless it is too large for that.
    pub fn single_file(&self) -> Option<Vec<Piece>> {
        Some(self.layout(None).0).filter(|pieces| Piece::total_size(pieces) <= Piece::MAX_MESSAGE)
    }

    /// The model, and the file of this name beside it that holds its weights.
    pub fn with_external_data(&self, name: &str) -> (Vec<Piece>, Vec<Piece>) {
        self.layout(Some(name))
    }

    fn layout(&self, data_name: Option<&str>) -> (Vec<Piece>, Vec<Piece>) {
        let mut graph = vec![Piece::Bytes(self.graph.encode_to_vec())];
        let mut data = Vec::new();
        let mut end = 0usize;
        for (name, tensor) in &self.initializers {
            let (data_type, shape) = match self.packed.get(name) {
                Some(packed) => (packed.data_type, &packed.shape[..]),
                None => (data_type(tensor.dtype()), tensor.shape()),
            };
            let mut proto = TensorProto {
                dims: shape.iter().map(|&size| size as i64).collect(),
                data_type,
                string_data: tensor.strings().to_vec(),
                name: name.clone(),
                ..TensorProto::default()
            };
            let elements = Piece::Tensor(tensor.clone());
            let length = tensor.byte_len();
            let body = match data_name {
                _ if tensor.dtype() == DType::Str => vec![Piece::Bytes(proto.encode_to_vec())],
                Some(location) if length >= MIN_EXTERNAL => {
                    let padding = (ALIGNMENT - end % ALIGNMENT) % ALIGNMENT;
                    let offset = end.saturating_add(padding);
                    let entries = [
                        ("location", location.to_owned()),
                        ("offset", offset.to_string()),
                        ("length", length.to_string()),
                    ];
                    proto.external_data = entries
                        .map(|(key, value)| StringStringEntryProto {
                            key: key.into(),
                            value,
                        })
                        .into();
                    proto.data_location = 1;
                    data.extend([Piece::Bytes(vec![0; padding]), elements]);
                    end = offset.saturating_add(length);
                    vec![Piece::Bytes(proto.encode_to_vec())]
                }
                _ => Piece::nest(
                    proto.encode_to_vec(),
                    field::TENSOR_RAW_DATA,
                    vec![elements],
                ),
            };
            graph.extend(Piece::nest(Vec::new(), field::GRAPH_INITIALIZER, body));
        }
        let model = ModelProto {
            ir_version: match self.opset() {
                ..=11 => 6,
                12..=14 => 7,
                15..=18 => 8,
                19..=20 => 9,
                21..=22 => 10,
                _ => 11,
            },
            producer_name: "unmoor".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            metadata_props: self
                .metadata
                .iter()
                .cloned()
                .map(|(key, value)| StringStringEntryProto { key, value })
                .collect(),
            opset_import: self
                .opsets
                .iter()
                .cloned()
                .map(|(domain, version)| OperatorSetIdProto { domain, version })
                .collect(),
        };
        (
            Piece::nest(model.encode_to_vec(), field::MODEL_GRAPH, graph),
            data,
        )
    }
}
