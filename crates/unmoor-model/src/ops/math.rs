//! Arithmetic: element by element, along axes, and on matrices.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use unmoor_graph::{DType, Dim, Fact, Kind, Symbols, Tensor};

use super::{
    Checked, Inputs, Real, broadcast_shapes, position, ranked, same_dim, same_dtype, without_axes,
};

/// A function of each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Unary {
    Abs,
    Neg,
    Sign,
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    Sqrt,
    Rsqrt,
    Reciprocal,
    Exp,
    Log,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Erfc,
    Sigmoid,
    Relu,
    LeakyRelu(Real),
    Elu(Real),
    Selu,
    Softplus,
    Softsign,
    Gelu,
    /// The approximation of GELU by tanh.
    GeluTanh,
    /// `slope * x + offset`, clipped to \[0, 1\].
    HardSigmoid {
        slope: Real,
        offset: Real,
    },
    HardSwish,
    Clip {
        min: Real,
        max: Real,
    },
    IsNan,
    IsInf,
    Not,
}

/// A function of two elements of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers are rounded toward zero.
    Div,
    /// The remainder with the sign of the divisor.
    FloorMod,
    /// The remainder with the sign of the dividend.
    TruncMod,
    Pow,
    Min,
    Max,
    Equal,
    Less,
    LessEqual,
    And,
    Or,
    Xor,
    BitAnd,
    BitOr,
    BitXor,
    /// For unsigned integers.
    ShiftLeft,
    /// For unsigned integers.
    ShiftRight,
    /// Two strings as one.
    Join,
}

/// How many elements become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Reduction {
    Sum,
    Mean,
    Prod,
    Min,
    Max,
}

pub fn unary(kind: Unary, x: &Fact) -> Checked<Fact> {
    let fits = match kind {
        Unary::Not => x.dtype == DType::Bool,
        Unary::Abs | Unary::Neg | Unary::Sign | Unary::Relu => {
            x.dtype.is_integer() || x.dtype.is_float()
        }
        _ => x.dtype.is_float(),
    };
    let dtype = if matches!(kind, Unary::IsNan | Unary::IsInf) {
        DType::Bool
    } else {
        x.dtype
    };
    if !fits {
        return Err(format!("{kind:?} does not take {}", x.dtype));
    }
    Ok(Fact::new(dtype, x.shape.clone()))
}

fn broadcast_all(x: Inputs, s: &mut Symbols) -> Checked<Option<Vec<Dim>>> {
    let Some(shapes) = x
        .iter()
        .map(|x| x.shape.as_ref())
        .collect::<Option<Vec<_>>>()
    else {
        return Ok(None);
    };
    shapes
        .into_iter()
        .try_fold(Vec::new(), |all, shape| broadcast_shapes(&all, shape, s))
        .map(Some)
}

pub fn binary(kind: Binary, x: Inputs, s: &mut Symbols) -> Checked<Fact> {
    use Binary::*;
    let dtype = same_dtype(x)?;
    let fits = match kind {
        Equal => true,
        Join => dtype == DType::Str,
        And | Or | Xor => dtype == DType::Bool,
        BitAnd | BitOr | BitXor => dtype.is_integer(),
        ShiftLeft | ShiftRight => dtype.is_unsigned(),
        Add | Sub | Mul | Div | FloorMod | TruncMod | Pow | Min | Max | Less | LessEqual => {
            dtype.is_integer() || dtype.is_float()
        }
    };
    if !fits {
        return Err(format!("{kind:?} does not take {dtype}"));
    }
    let compares = matches!(kind, Equal | Less | LessEqual);
    let dtype = if compares { DType::Bool } else { dtype };
    Ok(Fact::new(dtype, broadcast_all(x, s)?))
}

pub fn select(x: Inputs, s: &mut Symbols) -> Checked<Fact> {
    if x[0].dtype != DType::Bool {
        return Err(format!("the condition is {}, not bool", x[0].dtype));
    }
    Ok(Fact::new(same_dtype(&x[1..])?, broadcast_all(x, s)?))
}

pub fn reduce(x: Inputs, keep: bool, s: &mut Symbols) -> Checked<Fact> {
    let rank = x[0].rank();
    let shape = match x[1].ints() {
        _ if x[1].kind == Kind::Absent && !keep => Some(Vec::new()),
        _ if x[1].kind == Kind::Absent => rank.map(|rank| vec![Dim::ONE; rank]),
        Some(axes) if !keep => without_axes(&x[0], &axes)?,
        Some(axes) => {
            let mut shape = x[0].shape.clone();
            for axis in axes {
                if let (Some(at), Some(shape)) = (position(&x[0], axis)?, &mut shape) {
                    shape[at] = Dim::ONE;
                }
            }
            shape
        }
        None if keep => rank.map(|rank| s.fresh_shape(rank)),
        None if x[1].dim(0) == Some(Dim::ONE) => {
            rank.map(|rank| s.fresh_shape(rank.saturating_sub(1)))
        }
        None => None,
    };
    Ok(Fact::new(x[0].dtype, shape))
}

pub fn matmul(x: Inputs, s: &mut Symbols) -> Checked<Fact> {
    let shape = match (x[0].shape.as_deref(), x[1].shape.as_deref()) {
        (Some([batch_a @ .., rows, inner_a]), Some([batch_b @ .., inner_b, columns])) => {
            same_dim(*inner_a, *inner_b, s)?;
            Some(
                [
                    broadcast_shapes(batch_a, batch_b, s)?,
                    vec![*rows, *columns],
                ]
                .concat(),
            )
        }
        (Some([] | [_]), _) | (_, Some([] | [_])) => {
            return Err("an operand is not a matrix".into());
        }
        _ => None,
    };
    Ok(Fact::new(same_dtype(x)?, shape))
}

pub fn gemm(x: Inputs, s: &mut Symbols) -> Checked<Fact> {
    let a = ranked(&x[0], 2, s)?;
    let b = ranked(&x[1], 2, s)?;
    Ok(Fact::new(same_dtype(x)?, vec![a[0], b[1]]))
}

pub fn einsum(equation: &str, x: Inputs, s: &mut Symbols) -> Checked<Fact> {
    let misfit = || format!("the equation '{equation}' does not fit its inputs");
    let (terms, result) = equation
        .split_once("->")
        .filter(|e| e.0.split(',').count() == x.len())
        .ok_or_else(misfit)?;
    let mut dims = FxHashMap::default();
    let mut batch = Some(Vec::new());
    for (term, x) in terms.split(',').zip(x) {
        let (head, tail) = term.split_once("...").unwrap_or((term, ""));
        let Some(shape) = &x.shape else {
            if head != term {
                batch = None;
            }
            continue;
        };
        let spare = shape
            .len()
            .checked_sub(head.len() + tail.len())
            .filter(|&spare| spare == 0 || head != term);
        let middle = head.len()..head.len() + spare.ok_or_else(misfit)?;
        for (label, &dim) in head
            .bytes()
            .zip(shape)
            .chain(tail.bytes().zip(&shape[middle.end..]))
        {
            let merged = dims
                .get(&label)
                .map_or(Ok(dim), |&earlier| same_dim(earlier, dim, s))?;
            dims.insert(label, merged);
        }
        batch = batch
            .map(|batch| broadcast_shapes(&batch, &shape[middle], s))
            .transpose()?;
    }
    let mut spell = |labels: &str| {
        labels
            .bytes()
            .map(|label| s.or_fresh(dims.get(&label).copied()))
            .collect_vec()
    };
    let shape = match result.split_once("...") {
        Some((head, tail)) => batch.map(|batch| [spell(head), batch, spell(tail)].concat()),
        None => Some(spell(result)),
    };
    Ok(Fact::new(same_dtype(x)?, shape))
}

pub fn fourier(x: &Fact, one_sided: bool, s: &mut Symbols) -> Checked<Fact> {
    let shape = ranked(x, 3, s)?;
    let frequencies = match shape[1] {
        length if !one_sided => length,
        Dim::Known(length) => Dim::Known(length / 2 + 1),
        Dim::Symbol(_) => s.fresh(),
    };
    Ok(Fact::new(
        x.dtype,
        vec![shape[0], frequencies, Dim::Known(2)],
    ))
}

pub fn evaluate_unary(kind: Unary, x: &Tensor, dtype: DType) -> Option<Tensor> {
    use Unary::*;
    if !x.dtype().is_float() {
        let function: fn(i128) -> i128 = match kind {
            Abs => i128::abs,
            Neg => |x| -x,
            Sign => i128::signum,
            Relu => |x| x.max(0),
            Not => |x| 1 - x,
            _ => return None,
        };
        return Some(Tensor::from_ints(
            dtype,
            x.wide_ints().into_iter().map(function),
        ));
    }
    let function: fn(f64) -> f64 = match kind {
        Abs => f64::abs,
        Neg => |x| -x,
        Sign => |x| if x == 0.0 { 0.0 } else { x.signum() },
        Floor => f64::floor,
        Ceil => f64::ceil,
        Round => f64::round_ties_even,
        Sqrt => f64::sqrt,
        Rsqrt => |x| x.sqrt().recip(),
        Reciprocal => f64::recip,
        // The system's own functions would give other bytes on other machines.
        Exp => libm::exp,
        Log => libm::log,
        Sin => libm::sin,
        Cos => libm::cos,
        Tanh => libm::tanh,
        Erf => libm::erf,
        Erfc => libm::erfc,
        Sigmoid => |x| 1.0 / (1.0 + libm::exp(-x)),
        Relu => |x| if x < 0.0 { 0.0 } else { x },
        IsNan => |x| f64::from(x.is_nan()),
        IsInf => |x| f64::from(x.is_infinite()),
        _ => return None,
    };
    Some(Tensor::from_floats(
        dtype,
        &x.floats().into_iter().map(function).collect_vec(),
    ))
}

fn on_floats(kind: Binary, a: f64, b: f64) -> Option<f64> {
    Some(match kind {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::TruncMod => a % b,
        Binary::Pow => libm::pow(a, b),
        Binary::Min | Binary::Max if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::Equal => (a == b).into(),
        Binary::Less => (a < b).into(),
        Binary::LessEqual => (a <= b).into(),
        _ => return None,
    })
}

pub(super) fn on_ints(kind: Binary, a: i128, b: i128) -> Option<i128> {
    Some(match kind {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div => a.checked_div(b)?,
        Binary::TruncMod => a.checked_rem(b)?,
        Binary::FloorMod => (a.checked_rem(b)? + b) % b,
        Binary::Pow => a.wrapping_pow(b.try_into().ok()?),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::Equal => (a == b).into(),
        Binary::Less => (a < b).into(),
        Binary::LessEqual => (a <= b).into(),
        Binary::And | Binary::BitAnd => a & b,
        Binary::Or | Binary::BitOr => a | b,
        Binary::Xor | Binary::BitXor => a ^ b,
        _ => return None,
    })
}

pub fn evaluate_binary(
    kind: Binary,
    x: &[&Tensor],
    shape: &[usize],
    dtype: DType,
) -> Option<Tensor> {
    let a = x[0].broadcast(shape);
    let b = x[1].broadcast(shape);
    let strings = a.strings().iter().zip(b.strings());
    Some(match a.dtype() {
        DType::Str if kind == Binary::Equal => {
            Tensor::from_ints(dtype, strings.map(|(a, b)| a == b))
        }
        DType::Str => {
            Tensor::from_strings(strings.map(|(a, b)| [&a[..], b].concat().into()).collect())
        }
        float if float.is_float() => {
            let results = a
                .floats()
                .into_iter()
                .zip(b.floats())
                .map(|(a, b)| on_floats(kind, a, b));
            Tensor::from_floats(dtype, &results.collect::<Option<Vec<_>>>()?)
        }
        _ => {
            let results = a
                .wide_ints()
                .into_iter()
                .zip(b.wide_ints())
                .map(|(a, b)| on_ints(kind, a, b));
            Tensor::from_ints(dtype, results.collect::<Option<Vec<_>>>()?)
        }
    })
}

/// A large float32 tensor times factors along one axis, left pending.
pub fn evaluate_scaling(x: &[&Tensor], shape: &[usize]) -> Option<Tensor> {
    let (large, factors) = if x[0].len() >= x[1].len() {
        (x[0], x[1])
    } else {
        (x[1], x[0])
    };
    let long_axis = factors
        .shape()
        .iter()
        .rev()
        .positions(|&size| size != 1)
        .at_most_one()
        .ok()?;
    let axis = shape.len() - 1 - long_axis.unwrap_or(0);
    let factors = factors.reshape(&[factors.len()]).broadcast(&[shape[axis]]);
    let fits = large.dtype() == DType::F32
        && large.shape() == shape
        && factors.len() <= super::MAX_COMPUTED;
    fits.then(|| large.scale(axis, &factors.floats()))
}

pub fn evaluate_select(x: &[&Tensor], shape: &[usize]) -> Tensor {
    let count = shape.iter().product::<usize>();
    let both = Tensor::concat(
        &[x[2], x[1]].map(|x| x.broadcast(shape).reshape(&[count])),
        0,
    );
    let taken = x[0].broadcast(shape).ints().into_iter().enumerate();
    both.pick(
        &taken
            .map(|(at, taken)| at + count * taken as usize)
            .collect_vec(),
    )
}

pub fn evaluate_reduce(kind: Reduction, x: &[&Tensor], count: usize) -> Option<Tensor> {
    let rank = x[0].shape().len() as i64;
    let dtype = x[0].dtype();
    let axes = x[1].ints();
    let is_reduced = |at: &usize| axes.iter().any(|axis| axis.rem_euclid(rank) == *at as i64);
    let (reduced, kept): (Vec<_>, Vec<_>) = (0..rank as usize).partition(is_reduced);
    let order = [kept, reduced].concat();
    let rows = x[0].permute(&order);
    let run = x[0].len().checked_div(count)?;
    let step = match kind {
        _ if run == 0 && !matches!(kind, Reduction::Sum | Reduction::Prod) => return None,
        _ if run == 0 => {
            return Some(Tensor::from_ints(
                dtype,
                vec![kind == Reduction::Prod; count],
            ));
        }
        Reduction::Sum | Reduction::Mean => Binary::Add,
        Reduction::Prod => Binary::Mul,
        Reduction::Min => Binary::Min,
        Reduction::Max => Binary::Max,
    };
    let divisor = if kind == Reduction::Mean { run } else { 1 };
    if dtype.is_float() {
        let total = |row: &[f64]| {
            let total = row[1..]
                .iter()
                .try_fold(row[0], |a, &b| on_floats(step, a, b))?;
            Some(total / divisor as f64)
        };
        let totals: Option<Vec<_>> = rows.floats().chunks(run).map(total).collect();
        return Some(Tensor::from_floats(dtype, &totals?));
    }
    let total = |row: &[i128]| {
        let total = row[1..]
            .iter()
            .try_fold(row[0], |a, &b| on_ints(step, a, b))?;
        Some(total / divisor as i128)
    };
    let totals = rows
        .wide_ints()
        .chunks(run)
        .map(total)
        .collect::<Option<Vec<_>>>()?;
    (dtype != DType::Str).then(|| Tensor::from_ints(dtype, totals))
}
