//! Older and rarer forms of ops that other files have.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::Expr;

use super::convolution::Layout;
use super::matrices::transposed;
use super::space_to_batch::{blocks_into_batch, blocks_out_of_batch};
use crate::Result;
use crate::call::Call;
use crate::node::Spaced;
use crate::rule::{Rule::*, Table};

pub const OF_CONVOLUTION: Table = &[
    ("SpaceToBatch", Single(space_to_batch)),
    ("BatchToSpace", Single(batch_to_space)),
    ("ExtractVolumePatches", Single(volume_patches)),
];
pub const OF_MATRICES: Table = &[("SparseMatMul", Single(sparse_matmul))];
pub const OF_SLICING: Table = &[("Reverse", Single(reverse))];

fn square_block(call: &Call) -> Result<Vec<i64>> {
    match call.int("block_size", 0) {
        size @ 1..=128 => Ok(vec![size; 2]),
        other => call.unsupported("block_size", other),
    }
}

fn space_to_batch<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    blocks_into_batch(&Spaced {
        x: call.input(0)?.with_rank(4),
        block: square_block(call)?,
        paddings: call.input(1)?.long(),
    })
}

fn batch_to_space<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, crops] = call.first()?;
    blocks_out_of_batch(x.with_rank(4), &square_block(call)?, crops.long())
}

fn volume_patches<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let layout = Layout::of(call, 3)?;
    let window = layout.spatial(call, "ksizes", &call.list("ksizes").i)?;
    let x = layout.channels_first(call.input(0)?);
    let views = x.shifted_views(&window, &layout.sliding(call)?, 0.0)?;
    Ok(layout.restore(call.builder().concat(&views, 1)))
}

/// Its operands are dense. That they hold many zeros is only a hint.
fn sparse_matmul<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    call.ignore(&["a_is_sparse", "b_is_sparse"]);
    let [left, right] = call.first()?.map(|x| x.with_rank(2).cast(DType::F32));
    let operand = |x, flag| {
        if call.flag(flag, false) {
            transposed(x)
        } else {
            x
        }
    };
    Ok(operand(left, "transpose_a").matmul(operand(right, "transpose_b")))
}

/// It has a flag for each axis.
fn reverse<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let Some(flags) = call.input(1)?.long().fact().ints() else {
        return call.unsupported("dims", "a computed tensor");
    };
    let axes = flags.iter().positions(|&flag| flag != 0);
    Ok(call
        .input(0)?
        .reverse(&axes.map(|axis| axis as i64).collect_vec()))
}
