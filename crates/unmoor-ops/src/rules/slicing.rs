//! Ops that cut, pad, turn and shuffle.

use itertools::Itertools;
use unmoor_model::ops::{Border, Op};
use unmoor_model::{Expr, Finding, Subscript};

use super::convolution::Layout;
use crate::Result;
use crate::call::Call;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("Slice", Single(slice)),
    ("StridedSlice", Single(strided_slice)),
    ("ReverseV2", Single(reverse)),
    ("ReverseSequence", Single(reverse_sequence)),
    ("Roll", Single(roll)),
    ("Pad PadV2", Single(pad)),
    ("MirrorPad", Single(mirror_pad)),
    (
        "DepthToSpace",
        Single(|call| move_blocks(call, Op::DepthToSpace)),
    ),
    (
        "SpaceToDepth",
        Single(|call| move_blocks(call, Op::SpaceToDepth)),
    ),
];

/// The attributes of StridedSlice, each with one bit for each subscript.
pub(super) const MASKS: [&str; 5] = [
    "begin_mask",
    "end_mask",
    "ellipsis_mask",
    "new_axis_mask",
    "shrink_axis_mask",
];

fn slice<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = call.builder();
    let [x, begin, size] = call.first()?;
    let rank = match begin.known_size(0).or(size.known_size(0)) {
        // The builder refuses a rank this high, so a higher one need not be spelled out.
        Some(rank) => rank.min(65) as usize,
        None => x.known_rank()?,
    };
    let x = x.with_rank(rank);
    let [begin, size] = [begin, size].map(Expr::long);
    let mut axes = Vec::new();
    let mut starts = Vec::new();
    let mut ends = Vec::new();
    for axis in 0..rank as i64 {
        let start = begin.at(axis, 0);
        let length = size.at(axis, 0);
        let end = if length.is_size() {
            start + length
        } else {
            length.less(0).select(b.int(i64::MAX), start + length)
        };
        let reaches_end = end == b.int(i64::MAX) || end.fact().element() == x.dim(axis);
        if !(start.is_all(0.0) && reaches_end) {
            axes.push(axis);
            starts.push(start);
            ends.push(end);
        }
    }
    let steps = b.ints(&vec![1; axes.len()]);
    Ok(x.slice_axes(&axes, b.sizes(&starts), b.sizes(&ends), steps))
}

fn strided_slice<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, begin, end, strides] = call.first()?;
    let bounds = [begin, end, strides];
    let Some(count @ ..63) = bounds.iter().find_map(|vector| vector.known_size(0)) else {
        return Err(Finding::unsupported(
            "the number of axes that are sliced must be fixed",
        ));
    };
    let masks = MASKS.map(|name| call.int(name, 0));
    Ok(x.subscript(&Subscript::of_masks(bounds, count, masks)))
}

fn reverse<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = call.input(0)?;
    Ok(x.reverse(&call.fixed_ints(1, "list of axes")?))
}

fn reverse_sequence<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, lengths] = call.first()?;
    let time = call.small("seq_dim", 0) as usize;
    let batch = call.small("batch_dim", 0) as usize;
    let others = (0..x.known_rank()?).filter(|&axis| axis != time && axis != batch);
    let order = [time, batch].into_iter().chain(others).collect_vec();
    let inputs = [x.transpose(&order), lengths.long()];
    let reversed = call.builder().emit(Op::ReverseSequence, &inputs);
    Ok(reversed.untranspose(&order))
}

fn roll<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [mut x, shifts] = call.first()?;
    let shifts = shifts.flatten().long();
    for (axis, index) in call.fixed_ints(2, "list of axes")?.into_iter().zip(0..) {
        let size = x.size(axis);
        let seam = size - shifts.at(index, 0) % size.max(1);
        let swapped = [x.slice(axis, seam, i64::MAX), x.slice(axis, 0, seam)];
        x = call.builder().concat(&swapped, axis).reshape(x.shape());
    }
    Ok(x)
}

/// A matrix of paddings, a row for each axis, as all leading and then all trailing amounts.
pub(super) fn amounts(paddings: Expr) -> Expr {
    paddings.long().transpose(&[1, 0]).flatten()
}

fn pad<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, paddings] = call.first()?;
    let value = call.optional_input(2)?;
    Ok(x.pad(Border::Constant, amounts(paddings), value))
}

fn mirror_pad<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, paddings] = call.first()?;
    match call.text("mode", "") {
        "REFLECT" => Ok(x.pad(Border::Reflect, amounts(paddings), None)),
        "SYMMETRIC" => symmetric_pad(x, paddings.long()),
        mode => call.unsupported("mode", mode),
    }
}

fn symmetric_pad<'b>(mut x: Expr<'b>, paddings: Expr<'b>) -> Result<Expr<'b>> {
    let rank = match paddings.known_size(0) {
        Some(rank) => rank.min(64),
        None => x.known_rank()? as i64,
    };
    for axis in 0..rank {
        let pair = paddings.at(axis, 0);
        if pair.is_all(0.0) {
            continue;
        }
        let head = x.slice(axis, 0, pair.at(0, 0));
        let tail = x.slice(axis, x.size(axis) - pair.at(1, 0), i64::MAX);
        let parts = [head.reverse(&[axis]), x, tail.reverse(&[axis])];
        x = x.builder().concat(&parts, axis);
    }
    Ok(x)
}

/// Moves square blocks of pixels into the channels, or out of them.
fn move_blocks<'b>(call: &Call<'_, 'b>, op: fn(i64) -> Op) -> Result<Expr<'b>> {
    let block = call.small("block_size", 0);
    if block < 2 {
        return Err(Call::missing("block_size"));
    }
    let layout = Layout::of(call, 2)?;
    let x = layout.channels_first(call.input(0)?);
    Ok(layout.restore(x.apply(op(block))))
}
