//! Products, norms, diagonals and Fourier transforms.

use unmoor_graph::DType;
use unmoor_model::Expr;

use super::math::{float, of_float};
use super::reductions::widened;
use crate::python::arguments::{Arguments, outputs};
use crate::python::function::{Body::*, Table};
use crate::python::tensorflow::linalg::{contract, einsum, norm_along, tensordot};
use crate::python::tensorflow::signal::frames;
use crate::{Data, Result};

pub const FUNCTIONS: Table = &[
    ("matmul(x1, x2)", Single(matmul)),
    ("dot(x1, x2)", Single(|f| dot(f, -2))),
    ("inner(x1, x2)", Single(|f| dot(f, -1))),
    (
        "vdot(x1, x2)",
        Single(|f| f.pair().map(|[x, y]| (x.flatten() * y.flatten()).sum(0))),
    ),
    (
        "outer(x1, x2)",
        Single(|f| f.pair().map(|[x, y]| x.reshape_to(&[-1, 1]) * y.flatten())),
    ),
    ("tensordot(x1, x2, axes=2)", Single(tensordot)),
    (
        "einsum(subscripts, *operands, _optimize=None)",
        Single(explicit_einsum),
    ),
    (
        "cross(x1, x2, axisa=-1, axisb=-1, axisc=-1, axis=None)",
        Single(cross),
    ),
    ("cdist(x, y)", Single(distances)),
    ("norm(x, ord=None, axis=None, keepdims=False)", Single(norm)),
    ("det(x)", With(of_float, "MatrixDeterminant")),
    ("inv(x)", With(of_float, "MatrixInverse")),
    ("cholesky(x, upper=False)", With(cholesky, "Cholesky")),
    ("solve(a, b)", With(solve, "MatrixSolve")),
    (
        "solve_triangular(a, b, lower=False)",
        With(solve, "MatrixTriangularSolve"),
    ),
    ("tril(x, k=0)", Single(|f| triangle(f, Expr::less_equal))),
    ("triu(x, k=0)", Single(|f| triangle(f, Expr::greater_equal))),
    ("diag(x, k|offset=0)", Single(diag)),
    ("diagonal(x, offset=0, axis1=0, axis2=1)", Single(diagonal)),
    (
        "trace(x, offset=0, axis1=0, axis2=1)",
        Single(|f| Ok(widened(diagonal(f)?).sum(-1))),
    ),
    ("fft(x)", With(transform, "FFT")),
    ("fft2(x)", With(transform, "FFT2D")),
    ("ifft2(x)", With(transform, "IFFT2D")),
    ("rfft(x, fft_length=None)", With(real_transform, "RFFT")),
    (
        "irfft(x, fft_length=None)",
        With(inverse_real_transform, "IRFFT"),
    ),
    (
        "extract_sequences(x, sequence_length, sequence_stride)",
        Single(extract_sequences),
    ),
];

fn matmul<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [mut x, mut y] = f.pair()?;
    let ranks = [x.rank(), y.rank()];
    if x.dtype() == DType::I8 && !ranks.contains(&Some(1)) {
        [x, y] = [x, y].map(|operand| operand.cast(DType::I32));
    }
    Ok(match ranks {
        [Some(1), Some(1)] => (x * y).sum(0),
        [_, Some(1)] => x.matmul(y.unsqueeze(&[1])).squeeze(&[-1]),
        [Some(1), _] => x.unsqueeze(&[0]).matmul(y).squeeze(&[-2]),
        _ => x.matmul(y),
    })
}

/// Sums products along the last axis of the first operand, and this axis of the second.
fn dot<'b>(f: &Arguments<'b>, axis: i64) -> Result<Expr<'b>> {
    let [x, y] = f.pair()?;
    let axis = match [x.known_rank()?, y.known_rank()?] {
        [0, _] | [_, 0] => return Ok(x * y),
        [_, 1] => -1,
        _ => axis,
    };
    contract(x, y, [&[-1], &[axis]]).ok_or_else(|| f.unsupported("x2"))
}

/// Without an arrow, the releases of Keras order the axes of the result in different ways.
fn explicit_einsum<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    if f.text("subscripts")?.contains("->") {
        einsum(f)
    } else {
        Err(f.unsupported("subscripts"))
    }
}

fn cross<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let axis = |own| f.int(if f.has("axis") { "axis" } else { own });
    let [x, y] = f.pair()?;
    let operands = [
        x.move_axis(axis("axisa")?, -1),
        y.move_axis(axis("axisb")?, -1),
    ];
    if operands
        .iter()
        .any(|operand| operand.known_size(-1) != Some(3))
    {
        return Err(f.unsupported("x1"));
    }
    Ok(f.apply("Cross", &operands)?.move_axis(-1, axis("axisc")?))
}

fn distances<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [x, y] = f.pair()?;
    let offsets = x.unsqueeze(&[-2]) - y.unsqueeze(&[-3]);
    f.apply("EuclideanNorm", &[offsets, f.b.int(-1)])
}

fn norm<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = float(f)?;
    let axes = f.axes("axis", x)?;
    let norm = norm_along(f, x, &axes, axes.len() > 1)?;
    Ok(if f.flag("keepdims")? {
        norm
    } else {
        norm.squeeze(&axes)
    })
}

fn cholesky<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let lower = f.apply(op, &[float(f)?])?;
    outputs([if f.flag("upper")? {
        lower.move_axis(-1, -2)
    } else {
        lower
    }])
}

/// Solves for the columns of `b`, or for `b` itself if it has an axis less than `a`.
fn solve<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let [a, b] = f.pair()?;
    let mut call = f.op(op).input(a);
    if op == "MatrixTriangularSolve" {
        call = call.attr("lower", f.flag("lower")?);
    }
    if b.known_rank()? + 1 == a.known_rank()? {
        outputs([call.input(b.unsqueeze(&[-1])).single()?.squeeze(&[-1])])
    } else {
        outputs([call.input(b).single()?])
    }
}

/// Keeps the elements whose column less their row compares so with `k`.
fn triangle<'b>(
    f: &Arguments<'b>,
    compare: fn(Expr<'b>, Expr<'b>) -> Expr<'b>,
) -> Result<Expr<'b>> {
    let x = f.first()?;
    let offsets = x.positions(-1) - x.positions(-2).unsqueeze(&[1]);
    Ok(compare(offsets, f.long("k")?).select(x, 0))
}

fn diagonal_of<'b>(f: &Arguments<'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    let zero = f.b.scalar(x.dtype(), 0.0);
    f.apply("MatrixDiagPartV3", &[x, f.long("offset")?, zero])
}

fn diag<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    if x.known_rank()? != 1 {
        return diagonal_of(f, x);
    }
    let any_size = f.b.int(-1);
    let zero = f.b.scalar(x.dtype(), 0.0);
    f.apply("MatrixDiagV3", &[x, f.long("k")?, any_size, any_size, zero])
}

fn diagonal<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let rows = f.axis("axis1", x)?;
    let columns = f.axis("axis2", x)?;
    let columns = if columns > rows { columns - 1 } else { columns };
    diagonal_of(f, x.move_axis(rows, -1).move_axis(columns, -1))
}

/// Keras passes a complex tensor as the pair of its parts.
fn complex<'b>(f: &Arguments<'b>) -> Result<Data<'b>> {
    match f.list("x")?[..] {
        [real, imaginary] => Ok(Data::Complex(real, imaginary)),
        _ => Err(f.unsupported("x")),
    }
}

fn parts(all: Vec<Data>) -> Result<Vec<Data>> {
    outputs(all.into_iter().flat_map(|data| match data {
        Data::Real(real) => vec![real],
        Data::Complex(real, imaginary) => vec![real, imaginary],
    }))
}

fn transform<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    parts(f.op(op).input(complex(f)?).apply()?.data())
}

fn real_transform<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let x = f.first()?;
    let length = f.optional("fft_length", DType::I64)?.unwrap_or(x.size(-1));
    parts(f.op(op).inputs(&[x, length.flatten()]).apply()?.data())
}

fn inverse_real_transform<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let own = (f.list("x")?[0].size(-1) - 1) * 2;
    let length = f.optional("fft_length", DType::I64)?.unwrap_or(own);
    outputs([f
        .op(op)
        .input(complex(f)?)
        .input(length.flatten())
        .single()?])
}

fn extract_sequences<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let framing = [f.long("sequence_length")?, f.long("sequence_stride")?];
    Ok(frames(x, x.known_rank()? as i64 - 1, framing, None))
}
