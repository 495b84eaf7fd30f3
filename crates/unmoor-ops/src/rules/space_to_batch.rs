//! SpaceToBatchND and BatchToSpaceND. TensorFlow dilates a convolution by running a plain one
//! between the two.

use itertools::Itertools;
use unmoor_model::ops::{Border, Op};
use unmoor_model::{Expr, Padding, Sliding};

use super::slicing::amounts;
use crate::Result;
use crate::call::Call;
use crate::node::Spaced;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("SpaceToBatchND", Single(space_to_batch)),
    ("BatchToSpaceND", Single(batch_to_space)),
];

fn block_shape(call: &Call) -> Result<Vec<i64>> {
    let block = call.fixed_ints(1, "shape of the block")?;
    if block.len() > 8 || !block.iter().all(|size| (1..=128).contains(size)) {
        return call.unsupported("block_shape", format!("{block:?}"));
    }
    Ok(block)
}

fn space_to_batch<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let spaced = Spaced {
        x: call.input(0)?,
        block: block_shape(call)?,
        paddings: call.input(2)?.long(),
    };
    let batched = blocks_into_batch(&spaced)?;
    if let Some(record) = call.spaced_inputs() {
        let image = as_image(batched, &spaced.block);
        record.0.borrow_mut().insert(image.id(), spaced);
    }
    Ok(batched)
}

fn batch_to_space<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = call.input(0)?;
    let block = block_shape(call)?;
    let crops = call.input(2)?.long();
    match dilated_convolution(call, x, &block, crops) {
        Some(convolved) => Ok(convolved),
        None => blocks_out_of_batch(x, &block, crops),
    }
}

/// Pads the axes after the batch by the rows of a matrix. A negative amount crops.
fn pad_spatial<'b>(x: Expr<'b>, paddings: Expr<'b>, axes: usize) -> Result<Expr<'b>> {
    let further_axes = x.known_rank()?.saturating_sub(1 + axes) as i64;
    let paddings = paddings.pad_axis(0, 1, further_axes, None);
    Ok(x.pad(Border::Constant, amounts(paddings), None))
}

pub(super) fn blocks_into_batch<'b>(spaced: &Spaced<'b>) -> Result<Expr<'b>> {
    let b = spaced.x.builder();
    let axes = spaced.block.len();
    let x = pad_spatial(spaced.x, spaced.paddings, axes)?;
    let mut counts = Vec::new();
    let mut split_sizes = Vec::new();
    for (&block, axis) in spaced.block.iter().zip(1..) {
        let count = x.size(axis) / block;
        counts.push(count);
        split_sizes.extend([count, b.int(block)]);
    }
    let rest = x.sizes(1 + axes as i64, i64::MAX);
    let split = x.reshape_as(&[x.size(0), b.sizes(&split_sizes), rest]);

    let within_block = (0..axes).map(|axis| 2 * axis + 2);
    let among_blocks = (0..axes).map(|axis| 2 * axis + 1);
    let further = 2 * axes + 1..axes + x.known_rank()?;
    let order = within_block.chain([0]).chain(among_blocks).chain(further);
    let shuffled = split.transpose(&order.collect_vec());
    let batch = x.size(0) * spaced.block.iter().product::<i64>();
    Ok(shuffled.reshape_as(&[batch, b.sizes(&counts), rest]))
}

pub(super) fn blocks_out_of_batch<'b>(
    x: Expr<'b>,
    block: &[i64],
    crops: Expr<'b>,
) -> Result<Expr<'b>> {
    let b = x.builder();
    let axes = block.len();
    let batch = x.size(0) / block.iter().product::<i64>();
    let interleaved = (0..axes).flat_map(|axis| [axes + 1 + axis, axis]);
    let further = 2 * axes + 1..axes + x.known_rank()?;
    let order = [axes].into_iter().chain(interleaved).chain(further);
    let split = x.reshape_as(&[b.ints(block), batch, x.sizes(1, i64::MAX)]);
    let shuffled = split.transpose(&order.collect_vec());

    let sizes = x.sizes(1, 1 + axes as i64) * b.ints(block);
    let rest = x.sizes(1 + axes as i64, i64::MAX);
    let merged = shuffled.reshape_as(&[batch, sizes, rest]);
    let spatial = (1..=axes as i64).collect_vec();
    let starts = crops.at(0, 1);
    let ends = sizes - crops.at(1, 1);
    Ok(merged.slice_axes(&spatial, starts, ends, b.ints(&vec![1; axes])))
}

/// TensorFlow convolves along one axis by making it an image of one row.
fn as_image<'b>(x: Expr<'b>, block: &[i64]) -> Expr<'b> {
    if block.len() == 1 {
        x.unsqueeze(&[1])
    } else {
        x
    }
}

/// The image of one row that `x` was squeezed from.
fn image_of_row(x: Expr) -> Option<Expr> {
    if !x.op()?.is_reshape() {
        return None;
    }
    let image = x.input(0);
    (image.squeeze(&[1]) == x).then_some(image)
}

/// The tensor of which `x` is a transpose that moves this one axis.
fn before_move(x: Expr, from: i64, to: i64) -> Option<Expr> {
    let Op::Transpose(_) = x.op()? else {
        return None;
    };
    let source = x.input(0);
    (source.move_axis(from, to) == x).then_some(source)
}

/// One dilated convolution, if `x` is a plain convolution of what SpaceToBatchND gave.
fn dilated_convolution<'b>(
    call: &Call<'_, 'b>,
    x: Expr<'b>,
    block: &[i64],
    crops: Expr<'b>,
) -> Option<Expr<'b>> {
    let is_row = block.len() == 1;
    let image = if is_row { image_of_row(x)? } else { x };
    let conv = before_move(image, 1, -1)?;
    let Op::Conv { window, groups } = conv.op()? else {
        return None;
    };
    let batched = before_move(conv.input(0), -1, 1)?;
    let spaced = call.spaced_inputs()?.0.borrow().get(&batched.id())?.clone();
    let mut steps = window.strides.iter().chain(&window.dilations);
    let is_unpadded = window.pads == Some(vec![[0, 0]; window.size.len()]);
    if !(steps.all(|&step| step == 1) && is_unpadded && spaced.block == block) {
        return None;
    }

    let dilations = if is_row {
        vec![1, block[0]]
    } else {
        block.to_vec()
    };
    let sliding = Sliding {
        strides: window.strides,
        dilations,
        padding: Padding::Valid,
    };
    let padded = pad_spatial(spaced.x, spaced.paddings - crops, block.len()).ok()?;
    call.builder().set_origin(conv.origin());
    let input = as_image(padded, block).move_axis(-1, 1);
    let output = input.conv(conv.input(1), groups, &sliding).ok()?;
    let output = output.move_axis(1, -1);
    Some(if is_row { output.squeeze(&[1]) } else { output })
}
