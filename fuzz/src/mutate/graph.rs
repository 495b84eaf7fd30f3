//! Changes to the ops, edges and attributes of a TensorFlow graph.

use std::sync::LazyLock;

use fastrand::Rng;
use prost::Message;
use unmoor_formats::proto::decode;
use unmoor_formats::proto::tensorflow::*;

use super::{change_list, edge, pick};

static OPS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    unmoor::supported_ops()
        .into_iter()
        .flat_map(|(_, ops)| ops)
        .collect()
});
/// Float32, int32, uint8, string, complex64, int64, bool and float16.
const DATA_TYPES: [i32; 8] = [1, 3, 4, 7, 8, 9, 10, 19];

pub fn change(rng: &mut Rng, name: &str, bytes: &[u8]) -> Option<Vec<u8>> {
    let bytes = bytes.to_vec().into();
    if name.starts_with("saved_model.pb") {
        let mut model: SavedModel = decode(bytes).ok()?;
        change_graph(rng, &mut model.meta_graphs.first_mut()?.graph_def)
            .map(|()| model.encode_to_vec())
    } else if name.ends_with(".meta") {
        let mut meta_graph: MetaGraphDef = decode(bytes).ok()?;
        change_graph(rng, &mut meta_graph.graph_def).map(|()| meta_graph.encode_to_vec())
    } else {
        let mut graph: GraphDef = decode(bytes).ok()?;
        change_graph(rng, &mut graph).map(|()| graph.encode_to_vec())
    }
}

fn change_graph(rng: &mut Rng, graph: &mut GraphDef) -> Option<()> {
    let function = match &mut graph.library {
        Some(library) if rng.bool() => pick(rng, &mut library.function),
        _ => None,
    };
    let Some(encoded) = function else {
        return change_node(rng, &mut graph.node);
    };
    let mut function: FunctionDef = decode(encoded.clone()).ok()?;
    change_node(rng, &mut function.node_def).map(|()| *encoded = function.encode_to_vec().into())
}

fn change_node(rng: &mut Rng, nodes: &mut [NodeDef]) -> Option<()> {
    let mut other = pick(rng, nodes)?.clone();
    let node = pick(rng, nodes)?;
    match rng.u8(..10) {
        0 => {
            node.op = rng.choice(&*OPS)?.to_string();
            node.attr.retain(|_| rng.bool());
        }
        1 | 2 => {
            let input = pick(rng, &mut other.input).map_or(other.name, |input| input.clone());
            change_list(rng, &mut node.input, input);
        }
        3 => {
            let attribute = pick(rng, &mut other.attr)?.clone();
            change_list(rng, &mut node.attr, attribute);
        }
        _ => {
            let value = &mut pick(rng, &mut node.attr)?.value;
            change_attribute(rng, value)?;
        }
    }
    Some(())
}

fn change_shape(rng: &mut Rng, shape: &mut TensorShapeProto) {
    let size = edge(rng);
    shape.unknown_rank = rng.u8(..10) == 0;
    change_list(rng, &mut shape.dim, ShapeDim { size });
}

fn change_tensor(rng: &mut Rng, tensor: &mut TensorProto) -> Option<()> {
    let old = tensor
        .constant(&Default::default())
        .ok()
        .map(|constant| constant.tensor);
    let mut ints = old
        .filter(|old| old.len() < 100)
        .map(|old| old.ints())
        .unwrap_or_default();
    let number = edge(rng);
    let mut tensor_shape = tensor.tensor_shape.clone();
    let mut dtype = tensor.dtype;
    match rng.u8(..8) {
        0 => dtype = rng.choice(DATA_TYPES)?,
        1..=3 => {
            change_shape(rng, &mut tensor_shape);
            ints.truncate(1);
        }
        _ => *pick(rng, &mut ints)? = number,
    }
    *tensor = TensorProto {
        dtype,
        tensor_shape,
        ..TensorProto::default()
    };
    match dtype {
        1 => tensor.float_val = ints.into_iter().map(|int| int as f32).collect(),
        9 => tensor.int64_val = ints,
        _ => {
            tensor.int_val = ints
                .into_iter()
                .map(|int| int.clamp(-1 << 31, i32::MAX.into()) as i32)
                .collect()
        }
    }
    Some(())
}

fn change_attribute(rng: &mut Rng, value: &mut AttrValue) -> Option<()> {
    let number = edge(rng);
    match value {
        AttrValue {
            tensor: Some(tensor),
            ..
        } => change_tensor(rng, tensor)?,
        AttrValue {
            shape: Some(shape), ..
        } => change_shape(rng, shape),
        AttrValue {
            list: Some(list), ..
        } => match pick(rng, &mut list.shape) {
            Some(shape) => change_shape(rng, shape),
            None => change_list(rng, &mut list.i, number),
        },
        AttrValue {
            r#type: Some(data_type),
            ..
        } => *data_type = rng.choice(DATA_TYPES)?,
        AttrValue { b: Some(truth), .. } => *truth = !*truth,
        AttrValue { f: Some(float), .. } => *float = number as f32,
        AttrValue { s: Some(text), .. } => {
            let mut bytes = text.to_vec();
            let letter = *rng.choice(b"abN.,->\xc3")?;
            change_list(rng, &mut bytes, letter);
            *text = rng
                .choice([bytes, "NCHW".into(), "SAME".into(), "EXPLICIT".into()])?
                .into();
        }
        _ => value.i = Some(number),
    }
    Some(())
}
