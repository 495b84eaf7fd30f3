//! Products, determinants and inverses.

use unmoor_model::Expr;
use unmoor_model::ops::{Op, Reduction};

use crate::Result;
use crate::call::Call;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("MatMul", Single(matmul)),
    (
        "BatchMatMul BatchMatMulV2 BatchMatMulV3",
        Single(batch_matmul),
    ),
    ("Einsum", Single(einsum)),
    ("Cross", OfTwo(cross)),
    ("MatrixDeterminant", OfOne(|x| x.apply(Op::Determinant))),
    ("MatrixInverse", Single(matrix_inverse)),
];

/// Swaps the last two axes, whatever the rank.
pub(super) fn transposed(x: Expr) -> Expr {
    if x.rank().is_some() {
        x.move_axis(-1, -2)
    } else {
        x.apply(Op::Einsum("...ij->...ji".into()))
    }
}

/// An input, transposed if the attribute `flag` says so.
fn operand<'b>(call: &Call<'_, 'b>, position: usize, flag: &str) -> Result<Expr<'b>> {
    let x = call.input(position)?;
    if call.flag(flag, false) {
        Ok(transposed(x))
    } else {
        Ok(x)
    }
}

fn matmul<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let matrix = |x: Expr<'b>, flag| {
        if call.flag(flag, false) {
            x.transpose(&[1, 0])
        } else {
            x.with_rank(2)
        }
    };
    let left = matrix(call.input(0)?, "transpose_a");
    let right = matrix(call.input(1)?, "transpose_b");
    Ok(left.matmul(right))
}

fn batch_matmul<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let dtype = call.dtype("Tout", call.input(0)?.dtype())?;
    let left = operand(call, 0, "adj_x")?.cast(dtype);
    let right = operand(call, 1, "adj_y")?.cast(dtype);
    Ok(left.matmul(right))
}

fn einsum<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let equation = call.text("equation", "").replace(' ', "");
    let operands = call.all_inputs()?;
    Ok(call.builder().emit(Op::Einsum(equation), &operands))
}

fn cross<'b>(x: Expr<'b>, y: Expr<'b>) -> Expr<'b> {
    let b = x.builder();
    let next = |vector: Expr<'b>| vector.gather(b.ints(&[1, 2, 0]), -1);
    let previous = |vector: Expr<'b>| vector.gather(b.ints(&[2, 0, 1]), -1);
    next(x) * previous(y) - previous(x) * next(y)
}

fn matrix_inverse<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    Ok(inverse(operand(call, 0, "adjoint")?))
}

/// Gauss-Jordan elimination with partial pivoting, on all matrices at once.
pub(super) fn inverse(x: Expr) -> Expr {
    let b = x.builder();
    let size = x.size(-1);
    let matrices = x.reshape_as(&[x.sizes(0, -2).reduce_all(Reduction::Prod), size, size]);
    let identity = size.range().one_hot(size).cast(x.dtype());
    let identities = identity.broadcast(matrices.shape());
    let row_numbers = size.range().unsqueeze(&[0]);
    let augmented = b.concat(&[matrices, identities], 2);
    let solved = b.repeat_times(size, &[augmented], |step, carried| {
        vec![eliminate_column(carried[0], row_numbers, step)]
    });
    solved[0].slice(2, size, i64::MAX).reshape(x.shape())
}

/// Makes the column `step` of each matrix a unit vector, by operations on its rows.
fn eliminate_column<'b>(matrices: Expr<'b>, row_numbers: Expr<'b>, step: Expr<'b>) -> Expr<'b> {
    let is_open = row_numbers.greater_equal(step);
    let candidates = is_open.select(matrices.gather(step, 2).abs(), -1);
    let pivot = candidates.argmax(1).unsqueeze(&[1]);
    let is_current = row_numbers.equal(step);
    let order = is_current.select(pivot, row_numbers.equal(pivot).select(step, row_numbers));
    let swapped = matrices.gather_nd(order.unsqueeze(&[2]), 1);
    let row = swapped.gather(step, 1).unsqueeze(&[1]);
    let column = swapped.gather(step, 2).unsqueeze(&[2]);
    let unit_row = row / row.gather(step, 2).unsqueeze(&[2]);
    is_current
        .unsqueeze(&[2])
        .select(unit_row, swapped - column * unit_row)
}
