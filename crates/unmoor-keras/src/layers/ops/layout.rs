//! Op layers that move elements.

use itertools::Itertools;
use serde_json::Value;
use unmoor_graph::DType;
use unmoor_model::ops::{Border, Coordinates, Op};
use unmoor_model::{Expr, Resizing, Subscript};

use super::{Given, function};
use crate::Result;
use crate::config::Argument;
use crate::layers::Formula::{self, Many, One};
use crate::layers::image::{ROUNDS, resized, rounds};
use crate::layers::reshaping::repeated;
use crate::layers::{Call, Flow};

pub fn rule(name: &str) -> Option<Formula> {
    Some(One(match name {
        "split" | "split_v" => return Some(Many(split)),
        "unstack" | "unpack" => return Some(Many(unstack)),
        "shape" => |c| {
            Ok(c.subject()?
                .shape()
                .cast(c.fixed_type(1, "out_type")?.unwrap_or(DType::I32)))
        },
        "reshape" => |c| {
            Ok(c.subject()?
                .reshape(c.operand(1, "shape newshape")?.flatten()))
        },
        "broadcast_to" => |c| Ok(c.subject()?.broadcast(target_shape(c)?)),
        "expand_dims" => |c| {
            Ok(c.subject()?
                .unsqueeze(&c.fixed_ints(1, "axis")?.ok_or_else(|| c.invalid("axis"))?))
        },
        "squeeze" => |c| {
            let x = c.subject()?;
            let ones = (0..x.known_rank()? as i64)
                .filter(|&axis| x.known_size(axis) == Some(1))
                .collect();
            Ok(x.squeeze(
                &c.fixed_ints(1, "axis squeeze_dims")?
                    .filter(|axes| !axes.is_empty())
                    .unwrap_or(ones),
            ))
        },
        "transpose" => |c| {
            let (x, rank) = (c.subject()?, c.subject()?.known_rank()? as i64);
            let order = c
                .fixed_ints(1, "perm axes")?
                .unwrap_or((0..rank).rev().collect());
            Ok(x.transpose(
                &order
                    .into_iter()
                    .map(|axis| axis.rem_euclid(rank.max(1)) as usize)
                    .collect_vec(),
            ))
        },
        "moveaxis" => |c| {
            Ok(c.subject()?
                .move_axis(needed(c, 1, "source")?, needed(c, 2, "destination")?))
        },
        "swapaxes" => |c| {
            let x = c.subject()?;
            let axis = |position, name| {
                x.fact()
                    .axis(needed(c, position, name)?)
                    .ok_or_else(|| c.invalid(name))
            };
            let mut order = (0..x.known_rank()?).collect_vec();
            order.swap(axis(1, "axis1")?, axis(2, "axis2")?);
            Ok(x.transpose(&order))
        },
        "reverse" | "flip" => |c| {
            let x = c.subject()?;
            Ok(x.reverse(
                &c.fixed_ints(1, "axis")?
                    .unwrap_or((0..x.known_rank()? as i64).collect()),
            ))
        },
        "concat" | "concatenate" | "stack" | "pack" => join,
        "tile" => |c| {
            let (x, times) = (c.subject()?, c.operand(1, "multiples repeats")?.flatten());
            let missing = x.known_rank()? as i64 - times.known_size(0).unwrap_or(0);
            Ok(x.tile(c.b.sizes(&[c.b.ints(&vec![1; missing.max(0) as usize]), times])))
        },
        "repeat" => |c| {
            let (x, axis) = (c.subject()?, c.fixed_int(2, "axis")?);
            Ok(repeated(
                if axis.is_some() { x } else { x.flatten() },
                axis.unwrap_or(0),
                needed(c, 1, "repeats")?,
            ))
        },
        "pad" | "mirror_pad" => pad,
        "slice" => |c| {
            let (x, starts, sizes) = (
                c.subject()?,
                c.operand(1, "begin start_indices")?.long(),
                c.operand(2, "size shape")?.long(),
            );
            let ends = sizes.greater_equal(0).select(starts + sizes, i64::MAX);
            Ok(x.slice_axes(
                &(0..x.known_rank()? as i64).collect_vec(),
                starts,
                ends,
                starts.filled_like(1.0),
            ))
        },
        "range" => |c| {
            let [start, limit] = match c.given(1, "limit") {
                Some(_) => c.operands(0, ["start", "limit"])?,
                None => [c.b.scalar(c.subject()?.dtype(), 0.0), c.subject()?],
            };
            let step = c
                .given(2, "delta")
                .map_or(Ok(c.b.int(1)), |_| c.operand(2, "delta"))?;
            let dtype = c.fixed_type(3, "dtype")?.unwrap_or(
                if step.dtype().is_float() && !start.dtype().is_float() {
                    step.dtype()
                } else {
                    start.dtype()
                },
            );
            let computed = if dtype.is_float() { dtype } else { DType::I64 };
            Ok(c.b
                .emit(
                    Op::Range,
                    &[start, limit, step].map(|bound| bound.cast(computed)),
                )
                .cast(dtype))
        },
        "resize_bilinear" | "resize_nearest_neighbor" => |c| {
            let coordinates = match (
                c.fixed_flag(2, "align_corners")?,
                c.fixed_flag(4, "half_pixel_centers")?,
            ) {
                (true, _) => Coordinates::AlignCorners,
                (_, true) => Coordinates::HalfPixel,
                _ => Coordinates::Asymmetric,
            };
            let resizing = Resizing::new(c.subject()?, c.operand(1, "size")?, coordinates);
            Ok(if function(c.layer) == "resize_bilinear" {
                resizing.bilinear()
            } else {
                resizing.nearest()
            })
        },
        "zeros_like" | "ones_like" => |c| {
            let (x, number) = (c.subject()?, f64::from(function(c.layer) == "ones_like"));
            c.ignore(&["optimize"]);
            Ok(c.b.filled(
                c.fixed_type(1, "dtype")?.unwrap_or(x.dtype()),
                number,
                x.shape(),
            ))
        },
        "zeros" | "ones" => |c| {
            let number = f64::from(function(c.layer) == "ones");
            Ok(c.b.filled(
                c.fixed_type(1, "dtype")?.unwrap_or(DType::F32),
                number,
                c.operand(0, "shape")?.flatten(),
            ))
        },
        "fill" => |c| Ok(c.operand(1, "value")?.broadcast(c.operand(0, "dims")?)),
        "gather" | "take" => |c| {
            let (x, indices, axis) = (
                c.subject()?,
                c.operand(1, "indices")?,
                c.fixed_int(if c.layer.class == "TFOpLambda" { 3 } else { 2 }, "axis")?,
            );
            if c.fixed_int(4, "batch_dims")?
                .is_some_and(|count| count != 0)
            {
                return Err(c.invalid("batch_dims"));
            }
            Ok(if axis.is_none() && c.is_keras_op() {
                x.flatten()
            } else {
                x
            }
            .gather(indices, axis.unwrap_or(0)))
        },
        "one_hot" => |c| match c.fixed_int(usize::MAX, "axis")? {
            None | Some(-1) if c.node.positional.len() <= 2 => {
                let hot = c.subject()?.one_hot(c.operand(1, "depth num_classes")?);
                Ok(hot.cast(c.fixed_type(usize::MAX, "dtype")?.unwrap_or(DType::F32)))
            }
            _ => Err(c.invalid("axis")),
        },
        "getitem" | "get_item" => |c| {
            c.ignore(&["var"]);
            let key = c
                .given(1, "slice_spec key")
                .ok_or_else(|| c.invalid("key"))?;
            let entries = key
                .items()
                .iter()
                .map(|entry| subscript(c, entry))
                .collect::<Option<Vec<_>>>();
            Ok(c.subject()?.subscript(
                &entries.ok_or_else(|| c.unsupported("it indexes by a list or a tensor"))?,
            ))
        },
        "strided_slice" => strided_slice,
        "depth_to_space" | "space_to_depth" => |c| {
            let block = needed(c, 1, "block_size")?;
            let op = if function(c.layer) == "depth_to_space" {
                Op::DepthToSpace(block)
            } else {
                Op::SpaceToDepth(block)
            };
            c.check_channels_last(usize::MAX)?;
            Ok(c.subject()?
                .with_rank(4)
                .move_axis(3, 1)
                .apply(op)
                .move_axis(1, 3))
        },
        "resize" => |c| {
            let method = c
                .fixed(2, "method interpolation")?
                .unwrap_or("bilinear".into());
            let is_old = c
                .option("function")
                .is_some_and(|name| name != "image.resize");
            c.ignore(&["fill_mode", "fill_value"]);
            if is_old || c.text("data_format", "channels_last")? != "channels_last" {
                return Err(c.unsupported(
                    "only TensorFlow 2's resize of channels-last images is converted",
                ));
            }
            if c.is_keras_op() && rounds(c.subject()?, method.as_str().unwrap_or_default()) {
                return Err(c.unsupported(ROUNDS));
            }
            let antialias = c.fixed_flag(4, "antialias")?;
            resized(
                c.subject()?,
                c.operand(1, "size")?,
                method.as_str().unwrap_or_default(),
                antialias,
            )
            .ok_or_else(|| c.invalid("method"))
        },
        _ => return None,
    }))
}

fn needed(c: &Call, position: usize, name: &str) -> Result<i64> {
    c.fixed_int(position, name)?.ok_or_else(|| c.invalid(name))
}

/// The shape to broadcast to. In the masks that Keras 3 records, `None` is a size that stays.
fn target_shape<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    match c.given(1, "shape") {
        Some(Argument::Plain(Value::Array(sizes))) => Ok(c.b.ints(
            &sizes
                .iter()
                .map(|size| size.as_i64().unwrap_or(1))
                .collect_vec(),
        )),
        _ => c.operand(1, "shape"),
    }
}

fn join<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (arguments, name) = (&c.node.positional, function(c.layer));
    // A node has each part as an input, and ConcatV2 has the axis after them.
    let (parts, axis) = match &*c.layer.class {
        "TensorFlowOpLayer" if name == "pack" => {
            (arguments.clone(), c.fixed_int(usize::MAX, "axis")?)
        }
        "TensorFlowOpLayer" => (
            arguments[..arguments.len().max(1) - 1].to_vec(),
            c.fixed_int(arguments.len().max(1) - 1, "axis")?,
        ),
        _ => (
            c.given(0, "values xs x")
                .map(|list| list.items())
                .unwrap_or_default(),
            c.fixed_int(1, "axis")?,
        ),
    };
    let parts = c.alike(&parts).ok_or_else(|| c.invalid("values"))?;
    Ok(if name.starts_with("concat") {
        c.b.concat(&parts, axis.unwrap_or(0))
    } else {
        c.b.stack(&parts, axis.unwrap_or(0))
    })
}

/// The most outputs that one op may have.
const MAX_PARTS: i64 = 1 << 16;

fn part_count(c: &Call, count: Option<i64>) -> Result<usize> {
    count
        .filter(|count| (1..=MAX_PARTS).contains(count))
        .map(|count| count as usize)
        .ok_or_else(|| c.invalid("number of parts"))
}

fn split<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    c.ignore(&["num_split", "num"]);
    let is_node = c.option("function").is_some_and(|name| name == "Split");
    let (x, axis) = if is_node {
        (c.operand(1, "value")?, c.fixed_int(0, "axis")?)
    } else {
        (c.subject()?, c.fixed_int(2, "axis")?)
    };
    let (names, axis) = (
        if is_node {
            "num_split"
        } else {
            "num_or_size_splits indices_or_sections"
        },
        axis.unwrap_or(0),
    );
    let numbers = c.fixed_ints(1, names)?.unwrap_or_default();
    let parts = match c.fixed(1, names)? {
        Some(Value::Array(_)) if c.is_keras_op() => {
            let bounds = [0].into_iter().chain(numbers).chain([i64::MAX]);
            bounds
                .tuple_windows()
                .map(|(start, end)| x.slice(axis, start, end))
                .collect()
        }
        Some(Value::Array(_)) => {
            let rest = x.size(axis) - numbers.iter().filter(|&&size| size > 0).sum::<i64>();
            let sizes = numbers
                .iter()
                .map(|&size| if size < 0 { rest } else { c.b.int(size) })
                .collect_vec();
            x.split(
                axis,
                part_count(c, Some(sizes.len() as i64))?,
                Some(c.b.sizes(&sizes)),
            )
        }
        _ => x.split(axis, part_count(c, numbers.first().copied())?, None),
    };
    Ok(parts.into_iter().map(Flow::from).collect())
}

fn unstack<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let (x, axis) = (c.subject()?, c.fixed_int(2, "axis")?.unwrap_or(0));
    let count = part_count(c, c.fixed_int(1, "num")?.or(x.known_size(axis)))?;
    Ok((0..count as i64).map(|at| x.at(at, axis).into()).collect())
}

fn pad<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, is_node) = (c.subject()?, c.layer.class == "TensorFlowOpLayer");
    let amounts = c
        .operand(1, "paddings pad_width")?
        .broadcast(c.b.ints(&[x.known_rank()? as i64, 2]))
        .transpose(&[1, 0])
        .flatten();
    let mode = c
        .fixed(if is_node { usize::MAX } else { 2 }, "mode")?
        .unwrap_or("constant".into());
    let position = if is_node {
        2
    } else if c.is_keras_op() {
        2 + usize::from(c.node.positional.len() > 3)
    } else {
        3
    };
    let value = c
        .given(position, "constant_values")
        .and_then(|given| c.as_tensor(&given, Some(x.dtype())));
    match mode.as_str().map(str::to_lowercase).as_deref() {
        Some("constant") => Ok(x.pad(Border::Constant, amounts, value)),
        // A node spells it in base64.
        Some("reflect" | "ukvgtevdva==") => Ok(x.pad(Border::Reflect, amounts, None)),
        _ => Err(c.unsupported(format_args!(
            "unmoor pads in the mode {mode} only from a SavedModel"
        ))),
    }
}

fn subscript<'b>(c: &Call<'_, 'b>, entry: &Given<'b>) -> Option<Subscript<'b>> {
    let scalar = |given: &Given<'b>| {
        c.as_tensor(given, None)
            .filter(|index| index.rank() == Some(0) && index.dtype().is_integer())
            .map(Expr::long)
    };
    let bound = |given: &Given<'b>| {
        if given.is_none() {
            Some(None)
        } else {
            scalar(given).map(Some)
        }
    };
    Some(match entry {
        Argument::Plain(Value::Null) => Subscript::NewAxis,
        Argument::Plain(json) if json["class_name"] == "__ellipsis__" => Subscript::Ellipsis,
        Argument::Slice(bounds) => Subscript::Range(
            bound(&bounds[0])?,
            bound(&bounds[1])?,
            bound(&bounds[2])?.unwrap_or(c.b.int(1)),
        ),
        index => Subscript::Index(scalar(index)?),
    })
}

fn strided_slice<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (begin, end) = (c.operand(1, "begin")?, c.operand(2, "end")?);
    let strides = c
        .operand(3, "strides")
        .unwrap_or_else(|_| begin.filled_like(1.0));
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
        masks[at] = c.fixed_int(4 + at, name)?.unwrap_or(0);
    }
    let count = begin.known_size(0).ok_or_else(|| c.invalid("begin"))?;
    Ok(c.subject()?
        .subscript(&Subscript::of_masks([begin, end, strides], count, masks)))
}
