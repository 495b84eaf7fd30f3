//! Products, norms, diagonals and linear systems.

use itertools::Itertools;
use unmoor_model::Expr;
use unmoor_model::ops::Reduction;

use super::math::conjugate;
use super::reductions::along_axis;
use crate::python::Value;
use crate::python::arguments::{Arguments, outputs};
use crate::python::constants::map_parts;
use crate::python::function::{Body::*, Table};
use crate::{Data, Result};

pub const FUNCTIONS: Table = &[
    (
        "matmul linalg.matmul(a, b, transpose_a=False, transpose_b=False, adjoint_a=False, \
         adjoint_b=False, _a_is_sparse=False, _b_is_sparse=False, output_type=None, \
         _grad_a=False, _grad_b=False)",
        Single(matmul),
    ),
    (
        "linalg.matvec(a, b, transpose_a=False, adjoint_a=False, _a_is_sparse=False, \
         _b_is_sparse=False)",
        Single(matvec),
    ),
    ("tensordot linalg.tensordot(a, b, axes)", Single(tensordot)),
    (
        "einsum linalg.einsum(equation, *inputs, _optimize=None)",
        Single(einsum),
    ),
    ("linalg.cross", Op("Cross")),
    (
        "linalg.matrix_transpose(a, _name=None, conjugate=False)",
        Multiple(|f| matrix_transpose(f, f.flag("conjugate")?)),
    ),
    (
        "linalg.adjoint(matrix)",
        Multiple(|f| matrix_transpose(f, true)),
    ),
    ("linalg.band_part", Op("MatrixBandPart")),
    (
        "linalg.diag(diagonal, _name=None, k=0, num_rows=-1, num_cols=-1, padding_value=0, \
         align='RIGHT_LEFT')",
        Op("MatrixDiagV3"),
    ),
    (
        "linalg.diag_part(input, _name=None, k=0, padding_value=0, align='RIGHT_LEFT')",
        Op("MatrixDiagPartV3"),
    ),
    (
        "linalg.set_diag(input, diagonal, _name=None, k=0, align='RIGHT_LEFT')",
        Op("MatrixSetDiagV3"),
    ),
    ("linalg.tensor_diag", Op("Diag")),
    ("linalg.tensor_diag_part", Op("DiagPart")),
    (
        "linalg.trace(x)",
        Single(|f| Ok(f.apply("MatrixDiagPart", &[f.first()?])?.sum(-1))),
    ),
    ("linalg.det", Op("MatrixDeterminant")),
    ("linalg.slogdet", Op("LogMatrixDeterminant")),
    ("linalg.logdet(matrix)", With(log_determinant, "Cholesky")),
    ("linalg.inv", Op("MatrixInverse")),
    ("linalg.cholesky", Op("Cholesky")),
    ("linalg.solve", Op("MatrixSolve")),
    ("linalg.triangular_solve", Op("MatrixTriangularSolve")),
    (
        "linalg.cholesky_solve(chol, rhs)",
        With(cholesky_solve, "MatrixTriangularSolve"),
    ),
    (
        "norm linalg.norm(tensor, ord='euclidean', axis=None, keepdims|keep_dims=False)",
        Single(|f| norm(f, f.flag("keepdims")?)),
    ),
    (
        "linalg.normalize(tensor, ord='euclidean', axis=None)",
        Multiple(normalize),
    ),
    ("linalg.global_norm(t_list)", Single(global_norm)),
    (
        "l2_normalize linalg.l2_normalize(x, axis|dim=None, epsilon=1e-12)",
        Single(l2_normalize),
    ),
    (
        "clip_by_norm(t, clip_norm, axes|axis=None)",
        Single(clip_by_norm),
    ),
];

fn matmul<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [a, b] = f.pair()?;
    let call = f.op("BatchMatMulV3").inputs(&[a, b]);
    let call = call.attr("adj_x", f.flag("transpose_a")? | f.flag("adjoint_a")?);
    let call = call.attr("adj_y", f.flag("transpose_b")? | f.flag("adjoint_b")?);
    call.attr("Tout", f.dtype("output_type")?.unwrap_or(a.dtype()))
        .single()
}

fn matvec<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [matrix, vector] = f.pair()?;
    let call = f
        .op("BatchMatMulV2")
        .inputs(&[matrix, vector.unsqueeze(&[-1])]);
    let call = call.attr("adj_x", f.flag("transpose_a")? | f.flag("adjoint_a")?);
    Ok(call.single()?.squeeze(&[-1]))
}

/// `x` with these axes last, its other sizes, and the number of elements along these axes.
fn contracted_last<'b>(x: Expr<'b>, axes: &[i64]) -> Option<[Expr<'b>; 3]> {
    let summed = axes.iter().map(|&axis| x.fact().axis(axis));
    let summed = summed.collect::<Option<Vec<_>>>()?;
    let free = (0..x.rank()?)
        .filter(|axis| !summed.contains(axis))
        .collect_vec();
    let moved = x.transpose(&[&free[..], &summed].concat());
    let split = free.len() as i64;
    let depth = moved.sizes(split, i64::MAX).reduce_all(Reduction::Prod);
    Some([moved, moved.sizes(0, split), depth])
}

/// The sum of products along pairs of axes, unless one is out of range.
pub fn contract<'b>(a: Expr<'b>, b: Expr<'b>, axes: [&[i64]; 2]) -> Option<Expr<'b>> {
    let [a, a_sizes, depth] = contracted_last(a, axes[0])?;
    let [b, b_sizes, _] = contracted_last(b, axes[1])?;
    let rows = a.reshape_as(&[a_sizes.reduce_all(Reduction::Prod), depth]);
    let columns = b.reshape_as(&[b_sizes.reduce_all(Reduction::Prod), depth]);
    let product = rows.matmul(columns.transpose(&[1, 0]));
    Some(product.reshape_as(&[a_sizes, b_sizes]))
}

pub fn tensordot<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let [a, b] = f.pair()?;
    let most = a.known_rank()?.min(b.known_rank()?) as i64;
    let axes = match f.get("axes").items() {
        [of_a, of_b] => [f.ints_of("axes", of_a)?, f.ints_of("axes", of_b)?],
        _ => match f.int("axes")? {
            count if (0..=most).contains(&count) => [(-count..0).collect(), (0..count).collect()],
            _ => return Err(f.unsupported("axes")),
        },
    };
    contract(a, b, [&axes[0], &axes[1]]).ok_or_else(|| f.unsupported("axes"))
}

/// Without an arrow, the result has the axes that occur once, in the order of the alphabet.
fn with_result(equation: &str) -> String {
    if equation.contains("->") {
        return equation.to_owned();
    }
    let counts = equation.chars().filter(char::is_ascii_alphabetic).counts();
    let single = counts.into_iter().filter(|&(_, count)| count == 1);
    let letters: String = single.map(|(letter, _)| letter).sorted().collect();
    let batch = if equation.contains("...") { "..." } else { "" };
    format!("{equation}->{batch}{letters}")
}

pub fn einsum<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let equation = with_result(f.text(f.name_at(0))?);
    let call = f.op("Einsum").inputs(&f.list(f.name_at(1))?);
    call.attr("equation", &*equation).single()
}

fn matrix_transpose<'b>(f: &Arguments<'b>, conjugates: bool) -> Result<Vec<Data<'b>>> {
    let y = map_parts(f.first_data()?, |part| part.move_axis(-1, -2));
    Ok(vec![if conjugates { conjugate(y) } else { y }])
}

pub fn log_determinant<'b>(f: &Arguments<'b>, cholesky: &str) -> Result<Vec<Data<'b>>> {
    let factor = f.apply(cholesky, &[f.first()?])?;
    outputs([f.apply("MatrixDiagPart", &[factor])?.log().sum(-1) * 2.0])
}

fn cholesky_solve<'b>(f: &Arguments<'b>, solve: &str) -> Result<Vec<Data<'b>>> {
    let [factor, sides] = f.pair()?;
    let halfway = f.apply(solve, &[factor, sides])?;
    let call = f.op(solve).inputs(&[factor, halfway]);
    outputs([call.attr("adjoint", true).single()?])
}

/// The norm of the elements along some axes, which are kept.
pub fn vector_norm<'b>(x: Expr<'b>, axes: &[i64], order: f64) -> Expr<'b> {
    let total = |terms: Expr<'b>| terms.reduce(Reduction::Sum, axes, true);
    match order {
        0.0 => total((!x.equal(0)).cast(x.dtype())),
        1.0 => total(x.abs()),
        2.0 => total(x * x).sqrt(),
        f64::INFINITY => x.abs().reduce(Reduction::Max, axes, true),
        f64::NEG_INFINITY => x.abs().reduce(Reduction::Min, axes, true),
        _ => total(x.abs().pow(order)).pow(1.0 / order),
    }
}

/// The norm of the order `ord` along some axes, which are kept. Two axes may be a matrix.
pub fn norm_along<'b>(
    f: &Arguments<'b>,
    x: Expr<'b>,
    axes: &[i64],
    is_matrix: bool,
) -> Result<Expr<'b>> {
    let order = f.get("ord");
    if matches!(order, Value::None) || matches!(order.as_text(), Some("euclidean" | "fro")) {
        return Ok(vector_norm(x, axes, 2.0));
    }
    let order = f.number("ord")?;
    let (summed, compared) = match *axes {
        _ if !is_matrix => return Ok(vector_norm(x, axes, order)),
        [rows, columns] if order.abs() == 1.0 => (rows, columns),
        [rows, columns] if order.is_infinite() => (columns, rows),
        _ => return Err(f.unsupported("ord")),
    };
    let sums = vector_norm(x, &[summed], 1.0);
    Ok(vector_norm(
        sums,
        &[compared],
        f64::INFINITY.copysign(order),
    ))
}

fn norm<'b>(f: &Arguments<'b>, keep: bool) -> Result<Expr<'b>> {
    let x = f.first()?;
    let axes = f.axes("axis", x)?;
    let norm = norm_along(f, x, &axes, f.has("axis") && axes.len() == 2)?;
    Ok(if keep { norm } else { norm.squeeze(&axes) })
}

fn normalize<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let norm = norm(f, true)?;
    outputs([f.first()? / norm, norm])
}

fn global_norm<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let tensors = f.list("t_list")?.into_iter();
    let sums = tensors.map(|x| (x * x).reduce_all(Reduction::Sum));
    Ok(f.apply("AddN", &sums.collect_vec())?.sqrt())
}

fn l2_normalize<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let least = f.tensor_as("epsilon", x.dtype())?;
    Ok(x * along_axis(f, "Sum", x * x, true)?.max(least).rsqrt())
}

fn clip_by_norm<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let limit = f.tensor_as("clip_norm", x.dtype())?.max(0);
    let norm = along_axis(f, "Sum", x * x, true)?.sqrt();
    Ok(x * limit / norm.max(limit))
}
