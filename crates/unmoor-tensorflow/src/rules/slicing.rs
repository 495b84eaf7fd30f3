//! Ops that cut, pad, turn and shuffle.

use itertools::Itertools;
use unmoor_model::ops::{Border, Op};
use unmoor_model::{Expr, Finding, Subscript};

use crate::import::{Call, Result};

rules! {
    "Slice" => |op| slice(op.first()?)?,
    "StridedSlice" => |op| strided_slice(op)?,
    "ReverseV2" => |op| op.input(0)?.reverse(&op.fixed_ints(1, "list of axes")?),
    "ReverseSequence" => |op| {
        let (x, time, batch) = (op.input(0)?, op.small("seq_dim", 0) as usize, op.small("batch_dim", 0) as usize);
        let order = [time, batch].into_iter().chain((0..x.known_rank()?).filter(|&axis| axis != time && axis != batch)).collect_vec();
        op.b.emit(Op::ReverseSequence, &[x.transpose(&order), op.input(1)?.long()]).untranspose(&order)
    },
    "Roll" => |op| {
        let shifts = op.input(1)?.flatten().long();
        op.fixed_ints(2, "list of axes")?.into_iter().zip(0..).fold(op.input(0)?, |x, (axis, at)| {
            let seam = x.size(axis) - shifts.at(at, 0) % x.size(axis).max(1);
            op.b.concat(&[x.slice(axis, seam, i64::MAX), x.slice(axis, 0, seam)], axis).reshape(x.shape())
        })
    },
    "Pad" => |op| op.input(0)?.pad(Border::Constant, amounts(op.input(1)?), None),
    "PadV2" => |op| op.input(0)?.pad(Border::Constant, amounts(op.input(1)?), Some(op.input(2)?)),
    "MirrorPad" => |op| match op.text("mode", "") {
        "REFLECT" => op.input(0)?.pad(Border::Reflect, amounts(op.input(1)?), None),
        "SYMMETRIC" => symmetric_pad(op.input(0)?, op.input(1)?.long())?,
        mode => return op.unsupported("mode", mode),
    },
    "DepthToSpace SpaceToDepth" => |op| {
        let block = Some(op.small("block_size", 0)).filter(|&block| block > 1).ok_or_else(|| Call::missing("block_size"))?;
        let layout = super::convolution::Layout::of(op, 2)?;
        layout.restore(layout.first(op.input(0)?).apply(if op.kind() == "DepthToSpace" { Op::DepthToSpace(block) } else { Op::SpaceToDepth(block) }))
    },
}

/// A matrix of paddings, a row for each axis, as all leading and then all trailing amounts.
pub(super) fn amounts(paddings: Expr) -> Expr {
    paddings.long().transpose(&[1, 0]).flatten()
}

fn symmetric_pad<'b>(x: Expr<'b>, paddings: Expr<'b>) -> Result<Expr<'b>> {
    let rank = paddings
        .known_size(0)
        .map_or_else(|| x.known_rank().map(|rank| rank as i64), Ok)?;
    let mirror = |x: Expr<'b>, axis: i64| {
        let (before, after) = (paddings.at(axis, 0).at(0, 0), paddings.at(axis, 0).at(1, 0));
        let (head, tail) = (
            x.slice(axis, 0, before),
            x.slice(axis, x.size(axis) - after, i64::MAX),
        );
        if paddings.at(axis, 0).is_all(0.0) {
            x
        } else {
            x.builder()
                .concat(&[head.reverse(&[axis]), x, tail.reverse(&[axis])], axis)
        }
    };
    Ok((0..rank.min(64)).fold(x, mirror))
}

fn slice<'b>([x, begin, size]: [Expr<'b>; 3]) -> Result<Expr<'b>> {
    let b = x.builder();
    let rank = begin
        .known_size(0)
        .or(size.known_size(0))
        .map_or_else(|| x.known_rank(), |rank| Ok(rank.min(65) as usize))?;
    let (x, begin, size) = (x.with_rank(rank), begin.long(), size.long());
    let bounds = |axis: i64| {
        let (start, length) = (begin.at(axis, 0), size.at(axis, 0));
        let end = if length.is_size() {
            start + length
        } else {
            length.less(0).select(b.int(i64::MAX), start + length)
        };
        let is_whole =
            start.is_all(0.0) && (end == b.int(i64::MAX) || end.fact().element() == x.dim(axis));
        (!is_whole).then_some((axis, start, end))
    };
    let (axes, starts, ends): (Vec<_>, Vec<_>, Vec<_>) =
        (0..rank as i64).filter_map(bounds).multiunzip();
    Ok(x.slice_axes(
        &axes,
        b.sizes(&starts),
        b.sizes(&ends),
        b.ints(&vec![1; axes.len()]),
    ))
}

fn strided_slice<'b>(op: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let [x, begin, end, strides] = op.first()?;
    let count = [begin, end, strides]
        .iter()
        .find_map(|bounds| bounds.known_size(0))
        .filter(|&count| count < 63);
    let count = count
        .ok_or_else(|| Finding::unsupported("the number of axes that are sliced must be fixed"))?;
    let masks = [
        "begin_mask",
        "end_mask",
        "ellipsis_mask",
        "new_axis_mask",
        "shrink_axis_mask",
    ]
    .map(|name| op.int(name, 0));
    Ok(x.subscript(&Subscript::of_masks([begin, end, strides], count, masks)))
}
