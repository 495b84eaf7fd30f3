//! An ONNX file. It is described, so that users can check what they ship, and is not converted.

use std::collections::BTreeMap;

use unmoor_formats::Location;
use unmoor_formats::proto::decode;
use unmoor_formats::proto::onnx::{
    Dimension, GraphOutline, ModelOutline, TensorProto, ValueInfoProto, dtype_of,
};
use unmoor_graph::DType;
use unmoor_model::{Code, Finding, Imported, Summary};
use unmoor_options::Request;

use super::{Opened, Source};
use crate::tensor::{Dim, Ends, TensorInfo};

struct OnnxFile {
    place: Location,
    model: ModelOutline,
    graph: GraphOutline,
}

/// Opens a file, if it is one.
pub(crate) fn open(place: &Location) -> Opened {
    if !place.is_file() {
        return Ok(None);
    }
    let blob = place.read()?;
    // Its first field is the version of the format.
    if !matches!(blob[..], [8, 3..=20, ..]) {
        return Ok(None);
    }
    let mut model: ModelOutline = decode(blob.bytes()).unwrap_or_default();
    let Some(graph) = model.graph.take() else {
        return Ok(None);
    };
    let place = place.clone();
    Ok(Some(Box::new(OnnxFile {
        place,
        model,
        graph,
    })))
}

fn describe(value: &ValueInfoProto) -> TensorInfo {
    let tensor = value.r#type.tensor_type.as_ref();
    let dtype = tensor.and_then(|tensor| dtype_of(tensor.elem_type));
    let dim = |own: &Dimension| match (&own.dim_param, own.dim_value) {
        (Some(name), _) => Dim::Named(name.clone()),
        (None, size) => Dim::of_size(size.unwrap_or(-1)),
    };
    let shape = tensor.and_then(|tensor| tensor.shape.as_ref());
    TensorInfo {
        name: value.name.clone(),
        dtype: dtype.map_or("other".to_owned(), |dtype| dtype.to_string()),
        shape: shape.map(|shape| shape.dim.iter().map(dim).collect()),
    }
}

/// The number of elements and of bytes in a tensor, unless it is a scalar or holds positions.
fn weight_size(tensor: &TensorProto) -> Option<(u64, u64)> {
    let dtype = dtype_of(tensor.data_type);
    if tensor.dims.is_empty() || matches!(dtype, Some(DType::I64 | DType::Str)) {
        return None;
    }
    let count = tensor.dims.iter().try_fold(1_u64, |count, &size| {
        count.checked_mul(size.try_into().ok()?)
    })?;
    // The types that we lack have a byte for each element at most.
    Some((
        count,
        count.checked_mul(dtype.map_or(1, DType::width) as u64)?,
    ))
}

impl Source for OnnxFile {
    fn format(&self) -> &'static str {
        "onnx"
    }

    fn files(&self) -> Vec<Location> {
        vec![self.place.clone()]
    }

    fn summary(&self, _: &Request) -> Summary {
        let mut op_counts = BTreeMap::new();
        let (mut count, mut bytes) = (0_u64, 0_u64);
        let mut waiting = vec![&self.graph];
        while let Some(graph) = waiting.pop() {
            for node in &graph.node {
                *op_counts.entry(node.op_type.clone()).or_default() += 1;
                waiting.extend(
                    node.attribute
                        .iter()
                        .filter_map(|attribute| attribute.g.as_deref()),
                );
            }
            for (own_count, own_bytes) in graph.initializer.iter().filter_map(weight_size) {
                count = count.saturating_add(own_count);
                bytes = bytes.saturating_add(own_bytes);
            }
        }
        let model = &self.model;
        let opset = model
            .opset_import
            .iter()
            .find(|opset| opset.domain.is_empty());
        let opset = opset.map_or(0, |opset| opset.version);
        let producer = format!("{:.80} {:.40}", model.producer_name, model.producer_version);
        let said = model.metadata_props.iter();
        Summary {
            producer: Some(format!("{}, opset {opset}", producer.trim())),
            op_counts,
            metadata: said
                .map(|entry| (entry.key.clone(), entry.value.clone()))
                .collect(),
            stored: (count, bytes),
            ..Summary::default()
        }
    }

    fn import(&self, _: &Request) -> Result<Imported, Finding> {
        let advice =
            "Convert the model that it was made from. `inspect` and `run` take this file as it is.";
        Err(Finding::new(Code::NotAModel, "this is an ONNX file already", advice).at(&self.place))
    }

    fn finished_ends(&self) -> Option<Ends> {
        Some(Ends {
            inputs: self.graph.input.iter().map(describe).collect(),
            outputs: self.graph.output.iter().map(describe).collect(),
        })
    }
}
