//! Calls that make tensors, or that move their elements.

use itertools::Itertools;
use serde_json::{Value as Json, json};
use unmoor_keras::config::Argument;
use unmoor_ops::python::Value;

use super::Op;
use crate::graph::Given;

/// More axes than any tensor has.
const MAX_RANK: i64 = 64;

pub fn spell(op: &mut Op) -> Option<Given> {
    let name = op.call.name();
    let (class, options) = match name {
        "ConcatV2" => return join(op, "Concatenate"),
        "Pack" | "stack" if matches!(op.call.at(0), Value::List(_)) => return join(op, "Stack"),
        "Split" => return split(op, op.fixed("num_split")?),
        "SplitV" => return split(op, op.fixed("num_split").and(op.fixed("size_splits"))?),
        "split" => return split(op, op.fixed("num_or_size_splits")?),
        "Pad" | "PadV2" | "MirrorPad" | "pad" => return pad(op),
        "Reshape" => return reshape(op),
        "Shape" => return shape(op),
        "Range" | "range" => return range(op),
        "image.resize" => return resize(op, op.call.get("method").as_text()?),
        "ResizeBilinear" if op.flag("half_pixel_centers")? => return resize(op, "bilinear"),
        "ResizeNearestNeighbor" if op.flag("half_pixel_centers")? => return resize(op, "nearest"),
        "ExpandDims" => (name, json!({"axis": op.int("axis")?})),
        "Squeeze" => (name, json!({"axis": squeezed_axes(op)?})),
        "Transpose" | "transpose" => ("Transpose", json!({"axes": op.fixed("perm")?})),
        "ReverseV2" => ("Flip", json!({"axis": op.ints("axis")?})),
        "image.flip_left_right" => ("Flip", json!({"axis": -2})),
        "image.flip_up_down" => ("Flip", json!({"axis": -3})),
        "image.grayscale_to_rgb" => ("Repeat", json!({"repeats": 3, "axis": -1})),
        "Tile" => (name, json!({"repeats": op.ints("multiples")?})),
        "repeat" => (
            "Repeat",
            json!({"repeats": op.fixed("repeats")?, "axis": op.fixed("axis")?}),
        ),
        "BroadcastTo" => (name, json!({"shape": op.ints("shape")?})),
        "Unpack" | "unstack" => (
            "Unstack",
            json!({"num": op.fixed("num")?, "axis": op.int("axis")?}),
        ),
        "ZerosLike" | "zeros_like" => ("ZerosLike", json!({"dtype": op.fixed("dtype")?})),
        "OnesLike" | "ones_like" => ("OnesLike", json!({"dtype": op.fixed("dtype")?})),
        "one_hot" => ("OneHot", one_hot_options(op)?),
        "OneHot" if op.fixed("on_value")? == 1.0 && op.fixed("off_value")? == 0.0 => {
            let mut options = one_hot_options(op)?;
            options["dtype"] = op.known?.dtype.to_string().into();
            (name, options)
        }
        "DepthToSpace" | "SpaceToDepth" => {
            op.channels_last()?;
            let size = op.int("block_size")?;
            (
                name,
                json!({"block_size": size, "data_format": "channels_last"}),
            )
        }
        _ => return None,
    };
    op.unary(class, options)
}

/// Without axes, both libraries drop every axis whose size turns out to be 1.
fn squeezed_axes(op: &Op) -> Option<Json> {
    let axes = op.fixed("axis")?;
    Some(if axes == json!([]) { Json::Null } else { axes })
}

fn one_hot_options(op: &Op) -> Option<Json> {
    let dtype = match op.fixed("dtype")? {
        Json::Null => "float32".into(),
        given => given,
    };
    Some(json!({"num_classes": op.int("depth")?, "axis": op.int("axis")?, "dtype": dtype}))
}

fn join(op: &mut Op, class: &str) -> Option<Given> {
    let options = json!({"axis": op.int("axis")?});
    Some(op.emit(class, options, [Argument::List(op.items()?)]))
}

/// `parts` is their number, or a list of their sizes.
fn split(op: &mut Op, parts: Json) -> Option<Given> {
    let cuts = match parts.as_array() {
        Some(sizes) => cuts_between(sizes)?.into(),
        None => parts,
    };
    let options = json!({"indices_or_sections": cuts, "axis": op.int("axis")?});
    Some(op.emit("Split", options, [op.operand("value")?]))
}

/// Where each part but the last ends. Only the last may leave its size open.
fn cuts_between(sizes: &[Json]) -> Option<Vec<u64>> {
    let (_, earlier) = sizes.split_last()?;
    let mut end = 0u64;
    let mut cuts = Vec::new();
    for size in earlier {
        end = end.checked_add(size.as_u64()?)?;
        cuts.push(end);
    }
    Some(cuts)
}

fn pad(op: &mut Op) -> Option<Given> {
    let mode = op
        .call
        .get("mode")
        .as_text()
        .unwrap_or("constant")
        .to_lowercase();
    let mut operands = op.first::<1>()?.to_vec();
    let value = op.call.get("constant_values");
    match &*mode {
        "constant" if value.is_none() || value.as_int() == Some(0) => {}
        "constant" => operands.push(op.as_operand(value)?),
        "reflect" | "symmetric" => {}
        _ => return None,
    }
    let options = json!({"pad_width": op.fixed("paddings")?, "mode": mode});
    Some(op.emit("Pad", options, operands))
}

/// `keras.ops` takes only fixed shapes. One that the model computes will do if at most one size
/// stays open.
fn reshape(op: &mut Op) -> Option<Given> {
    let sizes = match op.ints("shape") {
        Some(fixed) => fixed,
        None => {
            let inferred = &op.known?.shape;
            inferred
                .iter()
                .filter(|size| size.is_none())
                .at_most_one()
                .ok()?;
            inferred.iter().map(|size| size.unwrap_or(-1)).collect()
        }
    };
    op.unary("Reshape", json!({"newshape": sizes}))
}

/// `keras.ops` has no op for a shape, but has one that counts elements. The size of an axis is
/// the number that is left when all others are reduced.
fn shape(op: &mut Op) -> Option<Given> {
    let [Some(rank @ 1..MAX_RANK)] = op.known?.shape[..] else {
        return None;
    };
    let blank = op.unary("ZerosLike", json!({"dtype": "bool"}))?;
    let mut sizes = Vec::new();
    for axis in 0..rank {
        let others = (0..rank).filter(|&other| other != axis).collect_vec();
        let line = op.emit(
            "Any",
            json!({"axis": others, "keepdims": false}),
            [blank.clone()],
        );
        sizes.push(op.plain("Size", [line]));
    }
    let shape = op.emit("Stack", json!({"axis": 0}), [Argument::List(sizes)]);
    Some(op.cast(shape, op.fixed("out_type")?))
}

/// Keras's own `arange` cannot be given tensors, so this computes `start + i * step`.
fn range(op: &mut Op) -> Option<Given> {
    let dtype = op.known?.dtype;
    let type_name = Json::from(dtype.to_string());
    // The known type is the one that this asks for.
    op.call.get("dtype");
    let bounds = match op.call.get("limit") {
        Value::None => [&Value::Int(0), op.call.get("start"), op.call.get("delta")],
        limit => [op.call.get("start"), limit, op.call.get("delta")],
    };
    let [start, limit, step] = bounds.map(|bound| match op.as_operand(bound)? {
        tensor @ Argument::Tensor(_) => Some(op.cast(tensor, type_name.clone())),
        number => Some(number),
    });
    let [start, limit, step] = [start?, limit?, step?];
    // An op of constants alone would not be part of the model.
    start.tensors().pop().or(limit.tensors().pop())?;
    let backward = op.plain("Subtract", [start.clone(), limit]);
    let backward_steps = op.plain("FloorDivide", [backward, step.clone()]);
    let count = op.plain("Abs", [backward_steps]);
    let positions = count_up(op, count);
    let positions = op.cast(positions, type_name);
    let offsets = op.plain("Multiply", [positions, step]);
    Some(op.plain("Add", [offsets, start]))
}

/// 0, 1, … up to a computed scalar. `bincount` is the op whose length a tensor can choose: it has
/// a bin for each number up to and including the greatest.
fn count_up(op: &mut Op, count: Given) -> Given {
    let count = op.cast(count, "int32".into());
    let greatest = op.emit("Reshape", json!({"newshape": [1]}), [count]);
    let bins = op.plain("Bincount", [greatest]);
    let ones = op.plain("OnesLike", [bins]);
    let from_one = op.emit("Cumsum", json!({"axis": 0}), [ones]);
    let from_zero = op.plain("Subtract", [from_one, Argument::Plain(1.into())]);
    let but_last = [Json::Null, (-1).into(), Json::Null].map(Argument::Plain);
    let key = Argument::List(vec![Argument::Slice(Box::new(but_last))]);
    op.plain("GetItem", [from_zero, key])
}

fn resize(op: &mut Op, method: &str) -> Option<Given> {
    let [mut x] = op.first()?;
    match method {
        "nearest" => {}
        // Keras would round what it makes of integers.
        "bilinear" | "bicubic" | "lanczos3" | "lanczos5" => x = op.cast(x, "float32".into()),
        _ => return None,
    }
    let options = json!({
        "size": op.ints("size")?,
        "interpolation": method,
        "antialias": op.flag("antialias")?,
        "data_format": "channels_last",
    });
    Some(op.emit("Resize", options, [x]))
}
