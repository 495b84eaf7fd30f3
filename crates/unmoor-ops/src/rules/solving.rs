//! Linear systems and factors, by elimination on all matrices at once. It takes a step for each
//! row, and so suits small matrices.

use unmoor_model::Expr;
use unmoor_model::ops::{Reduction, Unary};

use super::matrices::{inverse, transposed};
use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("Cholesky", OfOne(cholesky)),
    ("MatrixSolve", Single(|call| solve(call, call.input(0)?))),
    ("MatrixTriangularSolve", Single(solve_triangular)),
    ("LogMatrixDeterminant", Multiple(log_determinant)),
];

/// Square matrices with one batch axis.
fn as_batch(x: Expr) -> Expr {
    let count = x.sizes(0, -2).reduce_all(Reduction::Prod);
    x.reshape_as(&[count, x.size(-1), x.size(-1)])
}

/// Each step takes one column of the factor, and its product with itself, out of the matrix.
fn cholesky(x: Expr) -> Expr {
    let matrices = as_batch(x);
    let rows = x.positions(-1);
    let initial = [matrices, matrices.filled_like(0.0)];
    let done = x.builder().repeat_times(x.size(-1), &initial, |step, now| {
        let column = now[0].gather(step, 2);
        let pivot = column.gather(step, 1).unsqueeze(&[1]);
        let column = rows.greater_equal(step).select(column / pivot.sqrt(), 0);
        let upright = column.unsqueeze(&[2]);
        let rest = now[0] - upright * column.unsqueeze(&[1]);
        vec![rest, rows.equal(step).select(upright, now[1])]
    });
    done[1].reshape(x.shape())
}

fn solve<'b>(call: &Call<'_, 'b>, matrix: Expr<'b>) -> Result<Expr<'b>> {
    let matrix = if call.flag("adjoint", false) {
        transposed(matrix)
    } else {
        matrix
    };
    Ok(inverse(matrix).matmul(call.input(1)?))
}

/// Only one triangle of the matrix is read.
fn solve_triangular<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let matrix = call.input(0)?;
    let columns = matrix.positions(-1);
    let rows = columns.unsqueeze(&[1]);
    let is_read = if call.flag("lower", true) {
        columns.less_equal(rows)
    } else {
        rows.less_equal(columns)
    };
    solve(call, is_read.select(matrix, 0))
}

/// The determinant is the product of the pivots, which would overflow where its logarithm does not.
fn log_determinant<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let b = call.builder();
    let x = call.input(0)?;
    let matrices = as_batch(x);
    let rows = x.positions(-1).unsqueeze(&[0]);
    let ones = b.filled(x.dtype(), 1.0, matrices.sizes(0, 1));
    let initial = [matrices, ones, ones.filled_like(0.0)];
    let done = b.repeat_times(x.size(-1), &initial, |step, now| {
        let candidates = rows
            .greater_equal(step)
            .select(now[0].gather(step, 2).abs(), -1);
        let best = candidates.argmax(1);
        let swap = best.unsqueeze(&[1]);
        let order = rows
            .equal(step)
            .select(swap, rows.equal(swap).select(step, rows));
        let swapped = now[0].gather_nd(order.unsqueeze(&[2]), 1);
        let row = swapped.gather(step, 1);
        let pivot = row.gather(step, 1);
        let factors = swapped.gather(step, 2).div_or_zero(pivot.unsqueeze(&[1]));
        let rest = swapped - factors.unsqueeze(&[2]) * row.unsqueeze(&[1]);
        let sign = best.equal(step).select(now[1], -now[1]) * pivot.unary(Unary::Sign);
        vec![rest, sign, now[2] + pivot.abs().log()]
    });
    let batch = x.sizes(0, -2);
    Ok(Outputs::named(&[
        ("sign", done[1].reshape(batch)),
        ("log_abs_determinant", done[2].reshape(batch)),
    ]))
}
