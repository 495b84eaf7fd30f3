//! The ops of XLA, which jax2tf and the text generation of transformers put in a graph.

use itertools::Itertools;
use prost::Message;
use unmoor_graph::DType;
use unmoor_model::ops::{Border, Op, Reduction};
use unmoor_model::{Expr, Finding, Padding, Sliding};

use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("XlaDot XlaDotV2", Single(dot)),
    ("XlaConv XlaConvV2", Single(convolve)),
    ("XlaEinsum", Single(einsum)),
    ("XlaDynamicSlice", OfThree(dynamic_slice)),
    ("XlaDynamicUpdateSlice", OfThree(dynamic_update_slice)),
    ("XlaGather", Single(gather)),
    ("XlaPad", Single(pad)),
    ("XlaSort", OfOne(|x| x.sorted()[0])),
    ("XlaSharding XlaOptimizationBarrier", Multiple(pass_on)),
];

#[derive(Message)]
struct DotAxes {
    #[prost(int64, repeated, tag = "1")]
    left_summed: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    right_summed: Vec<i64>,
    #[prost(int64, repeated, tag = "3")]
    left_batch: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    right_batch: Vec<i64>,
}

#[derive(Message)]
struct ConvolutionAxes {
    #[prost(int64, tag = "3")]
    kernel_in: i64,
    #[prost(int64, tag = "4")]
    kernel_out: i64,
    #[prost(int64, repeated, tag = "6")]
    kernel_spatial: Vec<i64>,
    #[prost(int64, tag = "7")]
    input_batch: i64,
    #[prost(int64, tag = "8")]
    input_channels: i64,
    #[prost(int64, tag = "9")]
    output_batch: i64,
    #[prost(int64, tag = "10")]
    output_channels: i64,
    #[prost(int64, repeated, tag = "11")]
    input_spatial: Vec<i64>,
    #[prost(int64, repeated, tag = "12")]
    output_spatial: Vec<i64>,
}

#[derive(Message)]
struct GatherAxes {
    /// The axes of the result that run within a slice.
    #[prost(int64, repeated, tag = "1")]
    offsets: Vec<i64>,
    /// The axes of a slice that are dropped.
    #[prost(int64, repeated, tag = "2")]
    collapsed: Vec<i64>,
    /// The axes of the operand that an index names.
    #[prost(int64, repeated, tag = "3")]
    indexed: Vec<i64>,
    /// The axis of the indices along which one index lies.
    #[prost(int64, tag = "4")]
    index_axis: i64,
    #[prost(int64, repeated, tag = "5")]
    batch: Vec<i64>,
}

fn misfit() -> Finding {
    Finding::invalid("this op's dimension_numbers do not fit its inputs")
}

fn dimension_numbers<M: Message + Default>(call: &Call) -> Result<M> {
    M::decode(call.bytes("dimension_numbers")).map_err(|_| misfit())
}

/// Groups of axes as one order, in which each axis must occur once.
fn order(groups: &[&[i64]]) -> Result<Vec<usize>> {
    let axes = groups.concat();
    let is_axis = |axis: &i64| (0..axes.len() as i64).contains(axis);
    if !axes.iter().all(is_axis) || !axes.iter().all_unique() {
        return Err(misfit());
    }
    Ok(axes.iter().map(|&axis| axis as usize).collect())
}

/// The axes up to `rank` that are in none of these groups.
fn other_axes(rank: usize, groups: &[&[i64]]) -> Vec<i64> {
    let is_free = |axis: &i64| !groups.iter().any(|group| group.contains(axis));
    (0..rank as i64).filter(is_free).collect()
}

/// The two operands, in the type of the result.
fn operands<'b>(call: &Call<'_, 'b>) -> Result<[Expr<'b>; 2]> {
    // It lets an accelerator round more.
    call.ignore(&["precision_config"]);
    let operands = call.first::<2>()?;
    let dtype = call.dtype("preferred_element_type", operands[0].dtype())?;
    Ok(operands.map(|operand| operand.cast(dtype)))
}

/// An operand as matrices with its summed axes last, and the sizes that their rows stand for.
fn as_matrices<'b>(x: Expr<'b>, batch: &[i64], summed: &[i64]) -> Result<[Expr<'b>; 2]> {
    let free = other_axes(x.known_rank()?, &[batch, summed]);
    let x = x.transpose(&order(&[batch, &free, summed])?);
    let start = batch.len() as i64;
    let end = start + free.len() as i64;
    let free_sizes = x.sizes(start, end);
    let product = |sizes: Expr<'b>| sizes.reduce_all(Reduction::Prod);
    let shape = [
        x.sizes(0, start),
        product(free_sizes),
        product(x.sizes(end, i64::MAX)),
    ];
    Ok([x.reshape_as(&shape), free_sizes])
}

fn dot<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let axes: DotAxes = dimension_numbers(call)?;
    let [left, right] = operands(call)?;
    let [left, left_sizes] = as_matrices(left, &axes.left_batch, &axes.left_summed)?;
    let [right, right_sizes] = as_matrices(right, &axes.right_batch, &axes.right_summed)?;
    let product = left.matmul(right.move_axis(-1, -2));
    Ok(product.reshape_as(&[left.sizes(0, -2), left_sizes, right_sizes]))
}

fn einsum<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let equation = call.text("equation", "").replace(' ', "");
    Ok(call
        .builder()
        .emit(Op::Einsum(equation), &call.first::<2>()?))
}

/// Puts `gap` copies of a value, or zeros, between the elements along an axis.
fn spread<'b>(x: Expr<'b>, axis: i64, gap: i64, value: Option<Expr<'b>>) -> Expr<'b> {
    if gap == 0 {
        return x;
    }
    let length = x.size(axis) * gap.saturating_add(1);
    let padded = x.unsqueeze(&[axis + 1]).pad_axis(axis + 1, 0, gap, value);
    let merged = padded.reshape_as(&[x.sizes(0, axis), length, x.sizes(axis + 1, i64::MAX)]);
    merged.slice(axis, 0, (length - gap).max(0))
}

/// Pads each axis by the amounts in two vectors. A negative amount crops.
fn pad_or_crop<'b>(
    x: Expr<'b>,
    before: Expr<'b>,
    after: Expr<'b>,
    value: Option<Expr<'b>>,
) -> Result<Expr<'b>> {
    let amounts = x.builder().sizes(&[before, after]).max(0);
    let mut y = x.pad(Border::Constant, amounts, value);
    for axis in other_axes(x.known_rank()?, &[]) {
        let [head, tail] = [before, after].map(|amounts| (-amounts.at(axis, 0)).max(0));
        if !(head.is_all(0.0) && tail.is_all(0.0)) {
            y = y.slice(axis, head, y.size(axis) - tail);
        }
    }
    Ok(y)
}

fn convolve<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let axes: ConvolutionAxes = dimension_numbers(call)?;
    if call.int("batch_group_count", 1) != 1 {
        return call.unsupported("batch_group_count", call.int("batch_group_count", 1));
    }
    let [x, kernel] = operands(call)?;
    let mut x = x.transpose(&order(&[
        &[axes.input_batch, axes.input_channels],
        &axes.input_spatial,
    ])?);
    let kernel = kernel.transpose(&order(&[
        &[axes.kernel_out, axes.kernel_in],
        &axes.kernel_spatial,
    ])?);
    let spatial = axes.input_spatial.len();
    // An empty list stands for ones.
    let steps = |position, what| match call.fixed_ints(position, what)? {
        none if none.is_empty() => Ok(vec![1; spatial]),
        steps if steps.len() == spatial && steps.iter().all(|&step| step > 0) => Ok(steps),
        _ => Err(misfit()),
    };
    for (axis, step) in (2..).zip(steps(4, "dilation of the input")?) {
        x = spread(x, axis, step - 1, None);
    }
    let amounts = call.input(3)?.long().pad_axis(0, 2, 0, None);
    let x = pad_or_crop(x, amounts.at(0, 1), amounts.at(1, 1), None)?;
    let sliding = Sliding {
        strides: steps(2, "strides")?,
        dilations: steps(5, "dilation of the kernel")?,
        padding: Padding::Valid,
    };
    let y = x.conv(kernel, call.fixed_int(6, "number of groups")?, &sliding)?;
    Ok(y.untranspose(&order(&[
        &[axes.output_batch, axes.output_channels],
        &axes.output_spatial,
    ])?))
}

/// XLA moves a slice until all of it lies inside.
fn clamped<'b>(starts: Expr<'b>, sizes: Expr<'b>, whole: Expr<'b>) -> Expr<'b> {
    starts.long().clamp(0, whole - sizes)
}

fn dynamic_slice<'b>(x: Expr<'b>, starts: Expr<'b>, sizes: Expr<'b>) -> Expr<'b> {
    let Some(rank) = x.rank() else {
        return x.builder().refuse(Finding::unknown_rank());
    };
    let sizes = sizes.long();
    let starts = clamped(starts, sizes, x.shape());
    let axes = other_axes(rank, &[]);
    x.slice_axes(&axes, starts, starts + sizes, sizes.filled_like(1.0))
        .reshape(sizes)
}

fn dynamic_update_slice<'b>(x: Expr<'b>, update: Expr<'b>, starts: Expr<'b>) -> Expr<'b> {
    let b = x.builder();
    let before = clamped(starts, update.shape(), x.shape());
    let amounts = b.sizes(&[before, x.shape() - update.shape() - before]);
    let placed = |part: Expr<'b>| part.pad(Border::Constant, amounts, None).reshape(x.shape());
    let is_new = placed(b.filled(DType::U8, 1.0, update.shape())).cast(DType::Bool);
    is_new.select(placed(update), x)
}

/// Reads each element of each slice by its row-major position.
fn gather<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let axes: GatherAxes = dimension_numbers(call.ignore(&["indices_are_sorted"]))?;
    if !axes.batch.is_empty() {
        return call.unsupported("dimension_numbers", "batching dimensions");
    }
    let [x, indices, sizes] = call.first()?;
    let sizes = sizes.long();
    let rank = x.known_rank()?;
    let indices = if axes.index_axis == indices.known_rank()? as i64 {
        indices.unsqueeze(&[-1])
    } else {
        indices.move_axis(axes.index_axis, -1)
    };
    let stride = |axis: i64| x.sizes(axis + 1, i64::MAX).reduce_all(Reduction::Prod);
    let mut positions = call.builder().filled(DType::I64, 0.0, indices.sizes(0, -1));
    for (entry, &axis) in (0..).zip(&axes.indexed) {
        if !(0..rank as i64).contains(&axis) {
            return Err(misfit());
        }
        let start = clamped(indices.at(entry, -1), sizes.at(axis, 0), x.size(axis));
        positions = positions + start * stride(axis);
    }
    for axis in other_axes(rank, &[&axes.collapsed]) {
        positions = positions.unsqueeze(&[-1]) + sizes.at(axis, 0).range() * stride(axis);
    }
    let batch = other_axes(positions.known_rank()?, &[&axes.offsets]);
    let gathered = x.flatten().gather(positions, 0);
    Ok(gathered.untranspose(&order(&[&batch, &axes.offsets])?))
}

/// Pads between the elements, and then at the edges.
fn pad<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [mut x, value, before, after] = call.first()?;
    for (axis, gap) in (0..).zip(call.fixed_ints(4, "interior padding")?) {
        x = spread(x, axis, gap, Some(value));
    }
    pad_or_crop(x, before.long(), after.long(), Some(value))
}

/// These only advise the compiler.
fn pass_on<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    Ok(call.ignore_all().all_inputs()?.into_iter().collect())
}
