//! Functions that move elements.

use itertools::Itertools;
use serde_json::{Value, json};

use super::is_among;
use super::{Op, as_operand};
use crate::graph::Given;
use unmoor_keras::config::Argument;
use unmoor_keras::config::json::{integer, leaves};

fn ints(json: Value) -> Option<Vec<i64>> {
    leaves(&json).into_iter().map(integer).collect()
}

fn range(bounds: [Option<i64>; 3]) -> Given {
    Argument::Slice(Box::new(bounds.map(|bound| Argument::Plain(bound.into()))))
}

fn ellipsis() -> Given {
    Argument::Plain(json!({"class_name": "__ellipsis__", "config": {}}))
}

fn subscript(op: &mut Op, key: Vec<Given>) -> Option<Given> {
    let x = op.subject()?;
    op.plain("GetItem", [x, Argument::List(key)])
}

fn get_item(op: &mut Op) -> Option<Given> {
    let entry = |entry: Given| match &entry {
        Argument::Plain(json) if json["class_name"] == "__ellipsis__" => Some(ellipsis()),
        Argument::Plain(json) => (json.is_null() || json.is_i64()).then_some(entry),
        _ => entry.tensors().is_empty().then_some(entry),
    };
    op.read.insert("var");
    let key = op
        .given(1, "slice_spec")?
        .items()
        .into_iter()
        .map(entry)
        .collect::<Option<_>>()?;
    subscript(op, key)
}

fn strided_slice(op: &mut Op) -> Option<Given> {
    let (begin, end) = (ints(op.needed(1, "begin")?)?, ints(op.needed(2, "end")?)?);
    let strides = ints(op.fixed(3, "strides", vec![1; begin.len()].into())?)?;
    let mut masks = [0; 5];
    for (at, name) in [
        "begin_mask",
        "end_mask",
        "ellipsis_mask",
        "new_axis_mask",
        "shrink_axis_mask",
    ]
    .into_iter()
    .enumerate()
    {
        masks[at] = op.fixed(4 + at, name, json!(0))?.as_u64()?;
    }
    let entry = |(at, (start, stop, step)): (usize, (i64, i64, i64))| match masks
        .map(|mask| mask >> at.min(63) & 1 == 1)
    {
        [_, _, true, _, _] => ellipsis(),
        [_, _, _, true, _] => Argument::Plain(Value::Null),
        [.., true] => Argument::Plain(start.into()),
        [from_start, to_end, ..] => range([
            (!from_start).then_some(start),
            (!to_end).then_some(stop),
            Some(step),
        ]),
    };
    subscript(
        op,
        itertools::izip!(begin, end, strides)
            .enumerate()
            .map(entry)
            .collect(),
    )
}

fn join(op: &mut Op, name: &str) -> Option<Given> {
    let mut parts = if op.is_node() {
        op.node.positional.clone()
    } else {
        op.given(0, "values")?.items()
    };
    // A node has each part as an input, and ConcatV2 has the axis after them.
    let position = match name {
        "concat" if op.is_node() => parts.pop().map(|_| parts.len())?,
        _ => usize::MAX,
    };
    let options = json!({"axis": op.fixed(position, "axis", json!(0))?});
    let parts = parts.into_iter().map(as_operand).collect::<Option<_>>()?;
    op.emit(
        if name == "concat" {
            "Concatenate"
        } else {
            "Stack"
        },
        options,
        [Argument::List(parts)],
    )
}

fn split(op: &mut Op, name: &str) -> Option<Given> {
    op.read.extend(["num", "num_split"]);
    let (x, parts, axis) = match op.is_node() && name == "split" {
        true => (
            op.operand(1, "")?,
            op.needed(usize::MAX, "num_split")?,
            op.needed(0, "")?,
        ),
        false => (
            op.subject()?,
            op.needed(1, "num_or_size_splits")?,
            op.fixed(2, "axis", json!(0))?,
        ),
    };
    let cuts = match parts {
        Value::Array(_) => {
            let sizes = ints(parts)?;
            let (_, earlier) = sizes
                .split_last()
                .filter(|(_, earlier)| earlier.iter().all(|size| (0..1 << 31).contains(size)))?;
            earlier
                .iter()
                .scan(0, |end, size| Some(*end + size).inspect(|new| *end = *new))
                .collect()
        }
        count => count,
    };
    op.emit(
        "Split",
        json!({"indices_or_sections": cuts, "axis": axis}),
        [x],
    )
}

fn pad(op: &mut Op) -> Option<Given> {
    let (x, amounts) = (op.subject()?, op.needed(1, "paddings")?);
    let mode = match &*op
        .fixed(usize::MAX, "mode", "constant".into())?
        .as_str()?
        .to_lowercase()
    {
        "constant" => "constant",
        // A node spells them in base64.
        "reflect" | "ukvgtevdva==" => "reflect",
        "symmetric" | "u1lntuvuukld" => "symmetric",
        _ => return None,
    };
    let value = op
        .operand(2, "constant_values")
        .filter(|_| mode == "constant");
    op.emit(
        "Pad",
        json!({"pad_width": amounts, "mode": mode}),
        [x].into_iter().chain(value),
    )
}

/// `keras.ops` takes only fixed shapes. One that the model computes will do if at most one size stays open.
fn reshape(op: &mut Op) -> Option<Given> {
    let inferred = op
        .known
        .map(|known| &known.shape)
        .filter(|shape| shape.iter().filter(|size| size.is_none()).count() <= 1);
    let inferred = inferred.map(|shape| shape.iter().map(|size| size.unwrap_or(-1)).collect_vec());
    let sizes = op.needed(1, "shape").and_then(ints).or(inferred)?;
    op.unary("Reshape", json!({"newshape": sizes}))
}

fn resize(op: &mut Op, name: &str) -> Option<Given> {
    let method = match name {
        "resize" if op.layer.option("function")? == "image.resize" => {
            op.fixed(2, "method", "bilinear".into())?
        }
        "resize_bilinear" if op.flag(4, "half_pixel_centers")? => "bilinear".into(),
        "resize_nearest_neighbor" if op.flag(4, "half_pixel_centers")? => "nearest".into(),
        _ => return None,
    };
    is_among(
        method.as_str()?,
        "bilinear nearest bicubic lanczos3 lanczos5",
    )
    .then_some(())?;
    let (size, antialias) = (op.needed(1, "size")?, op.flag(usize::MAX, "antialias")?);
    // Keras would round what it makes of integers.
    let x = if method == "nearest" {
        op.subject()?
    } else {
        op.unary("Cast", json!({"dtype": "float32"}))?
    };
    let options = json!({"size": size, "interpolation": method, "antialias": antialias, "data_format": "channels_last"});
    op.emit("Resize", options, [x])
}

pub fn apply(op: &mut Op, name: &str) -> Option<Given> {
    let (class, options) = match name {
        "getitem" => return get_item(op),
        "strided_slice" => return strided_slice(op),
        "concat" | "stack" | "pack" => return join(op, name),
        "split" | "split_v" => return split(op, name),
        "pad" | "mirror_pad" => return pad(op),
        "reshape" => return reshape(op),
        "resize" | "resize_bilinear" | "resize_nearest_neighbor" => return resize(op, name),
        "slice" => {
            let (starts, sizes) = (ints(op.needed(1, "begin")?)?, ints(op.needed(2, "size")?)?);
            let entry = |(start, size): (i64, i64)| {
                range([
                    Some(start),
                    (size >= 0).then(|| start.saturating_add(size)),
                    None,
                ])
            };
            return subscript(op, starts.into_iter().zip(sizes).map(entry).collect());
        }
        "gather" => {
            op.fixed(usize::MAX, "batch_dims", json!(0))
                .filter(|count| count == 0)?;
            let operands = [op.subject()?, op.operand(1, "indices")?];
            return op
                .fixed(2, "axis", json!(0))
                .and_then(|axis| op.emit("Take", json!({"axis": axis}), operands));
        }
        "expand_dims" => ("ExpandDims", json!({"axis": op.needed(1, "axis")?})),
        "squeeze" => {
            let axes = op.fixed(1, "axis squeeze_dims", Value::Null)?;
            (
                "Squeeze",
                json!({"axis": Some(axes).filter(|axes| *axes != json!([]))}),
            )
        }
        "transpose" => (
            "Transpose",
            json!({"axes": op.fixed(1, "perm", Value::Null)?}),
        ),
        "reverse" => ("Flip", json!({"axis": op.needed(1, "axis")?})),
        "tile" => ("Tile", json!({"repeats": op.needed(1, "multiples")?})),
        "repeat" => (
            "Repeat",
            json!({"repeats": op.needed(1, "repeats")?, "axis": op.fixed(2, "axis", Value::Null)?}),
        ),
        "broadcast_to" => ("BroadcastTo", json!({"shape": op.needed(1, "shape")?})),
        "unstack" | "unpack" => (
            "Unstack",
            json!({"num": op.fixed(1, "num", Value::Null)?, "axis": op.fixed(2, "axis", json!(0))?}),
        ),
        "zeros_like" => (
            "ZerosLike",
            json!({"dtype": op.dtype(1, "dtype", Value::Null)?}),
        ),
        "ones_like" => (
            "OnesLike",
            json!({"dtype": op.dtype(1, "dtype", Value::Null)?}),
        ),
        "one_hot" if !op.is_node() => {
            let (depth, dtype) = (
                op.needed(1, "depth")?,
                op.dtype(usize::MAX, "dtype", "float32".into())?,
            );
            (
                "OneHot",
                json!({"num_classes": depth, "axis": op.fixed(usize::MAX, "axis", json!(-1))?, "dtype": dtype}),
            )
        }
        "depth_to_space" | "space_to_depth" => {
            let options =
                json!({"block_size": op.needed(1, "block_size")?, "data_format": "channels_last"});
            op.channels_last(usize::MAX)?;
            (
                if name == "depth_to_space" {
                    "DepthToSpace"
                } else {
                    "SpaceToDepth"
                },
                options,
            )
        }
        _ => return None,
    };
    op.unary(class, options)
}
