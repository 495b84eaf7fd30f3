//! Finds activations that were spelled out in arithmetic.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use std::ops::RangeInclusive;

use itertools::Itertools;
use unmoor_graph::DType;

use crate::Expr;
use crate::ops::{Binary, Op, Real, Unary};

/// How many scalings and shifts are looked through.
const MAX_STEPS: usize = 4;

/// A scale outside this range could overflow or vanish on the way, so it is not looked through.
const SCALES: RangeInclusive<f64> = 1e-12..=1e12;
/// The largest shift that is folded together with a scale. `scale * x + shift` is rounded to the
/// size of the shift, and so would lose the digits that `scale * (x - mean)` keeps.
const MAX_SHIFT: f64 = 1.0;

/// `scale * of + shift`.
#[derive(Clone, Copy)]
struct Line<'b> {
    of: Expr<'b>,
    scale: f64,
    shift: f64,
}

fn scalar(value: Expr) -> Option<f64> {
    value
        .number()
        .filter(|number| value.rank() == Some(0) && number.is_finite())
}

/// Equal but for the rounding of a constant to float32.
fn is_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-6 * b.abs().max(1e-3)
}

/// The ways to read a value as a line in an earlier one, nearest first.
fn lines<'b>(value: Expr<'b>) -> impl Iterator<Item = Line<'b>> + Clone {
    let back = |&Line { of, scale, shift }: &Line<'b>| {
        let (of, times, plus) = match of.op()? {
            Op::Unary(Unary::Neg) => (of.input(0), -1.0, 0.0),
            Op::Binary(kind) => match (kind, scalar(of.input(0)), scalar(of.input(1))) {
                (Binary::Add, _, Some(number)) => (of.input(0), 1.0, number),
                (Binary::Add, Some(number), _) => (of.input(1), 1.0, number),
                (Binary::Sub, _, Some(number)) => (of.input(0), 1.0, -number),
                (Binary::Mul, _, Some(number)) => (of.input(0), number, 0.0),
                (Binary::Mul, Some(number), _) => (of.input(1), number, 0.0),
                (Binary::Div, _, Some(number)) => (of.input(0), number.recip(), 0.0),
                _ => return None,
            },
            _ => return None,
        };
        // Two shifts do not add up: adding and subtracting a large number rounds.
        if shift != 0.0 && plus != 0.0 {
            return None;
        }
        let line = Line {
            of,
            scale: scale * times,
            shift: scale * plus + shift,
        };
        SCALES.contains(&line.scale.abs()).then_some(line)
    };
    let itself = Line {
        of: value,
        scale: 1.0,
        shift: 0.0,
    };
    std::iter::successors(Some(itself), back).take(MAX_STEPS + 1)
}

/// The ways to read a value as a multiple of an earlier one.
fn multiples(value: Expr<'_>) -> impl Iterator<Item = Line<'_>> + Clone {
    lines(value).filter(|line| line.shift == 0.0)
}

/// Whether `value = scale * x + shift`.
fn is_line(value: Expr, x: Expr, scale: f64, shift: f64) -> bool {
    let agree = |(a, b): (Line, Line)| {
        a.of == b.of
            && is_close(a.scale, scale * b.scale)
            && is_close(a.shift, scale * b.shift + shift)
    };
    // Beside a large shift, any small one would seem close.
    let of_x = lines(x).filter(|line| line.shift.abs() <= MAX_SHIFT);
    lines(value).cartesian_product(of_x).any(agree)
}

pub(super) fn fuse(value: Expr) -> Option<Expr> {
    if !matches!(value.op()?, Op::Binary(_)) || !matches!(value.dtype(), DType::F32 | DType::F16) {
        return None;
    }
    gated(value)
        .or_else(|| hard_sigmoid(value))
        .or_else(|| clip(value).map(|clipped| hard_sigmoid(clipped).unwrap_or(clipped)))
}

fn real(number: f64) -> Real {
    (number as f32).into()
}

/// The operand and the bound, if a value is the minimum or maximum with a number.
fn bounded(value: Expr, kind: Binary) -> Option<(Expr, f64)> {
    if kind == Binary::Max
        && let Some(x) = value.unary_of(Unary::Relu)
    {
        return Some((x, 0.0));
    }
    value
        .either_of(kind)
        .find_map(|(x, bound)| Some((x, scalar(bound)?)))
}

/// A minimum and a maximum with numbers, in either order.
fn clip(value: Expr) -> Option<Expr> {
    let (x, min, max) = if let Some((inner, max)) = bounded(value, Binary::Min) {
        let (x, min) = bounded(inner, Binary::Max)?;
        (x, min, max)
    } else {
        let (inner, min) = bounded(value, Binary::Max)?;
        let (x, max) = bounded(inner, Binary::Min)?;
        (x, min, max)
    };
    let clip = Unary::Clip {
        min: real(min),
        max: real(max),
    };
    (min <= max).then(|| x.unary(clip))
}

/// `clip(line(x), 0, top) / top`.
fn hard_sigmoid(value: Expr) -> Option<Expr> {
    multiples(value).find_map(|clipped| {
        let Op::Unary(Unary::Clip { min, max }) = clipped.of.op()? else {
            return None;
        };
        let line = lines(clipped.of.input(0))
            .take(3)
            .filter(|line| (line.shift * clipped.scale).abs() <= MAX_SHIFT)
            .last()
            .filter(|line| line.shift != 0.0)?;
        let slope = real(line.scale * clipped.scale);
        let offset = real(line.shift * clipped.scale);
        (min == 0.0 && is_close(f64::from(max.0) * clipped.scale, 1.0))
            .then(|| line.of.unary(Unary::HardSigmoid { slope, offset }))
    })
}

/// `x * gate(x)`, with constant factors anywhere.
fn gated(value: Expr) -> Option<Expr> {
    for product in multiples(value) {
        for (x, gate) in product.of.either_of(Binary::Mul) {
            for (x, gate) in multiples(x).cartesian_product(lines(gate)) {
                if let Some(fused) = gated_by(x.of, gate, product.scale * x.scale) {
                    return Some(x.of.unary(fused));
                }
            }
        }
    }
    None
}

/// The activation of `x` that `factor * x * gate` is.
fn gated_by(x: Expr, gate: Line, factor: f64) -> Option<Unary> {
    let Op::Unary(function) = gate.of.op()? else {
        return None;
    };
    let argument = gate.of.input(0);
    let is_gate =
        |scale, shift| is_close(factor * gate.scale, scale) && is_close(factor * gate.shift, shift);
    let takes = |scale, shift| is_line(argument, x, scale, shift);
    match function {
        Unary::Erf if is_gate(0.5, 0.5) && takes(FRAC_1_SQRT_2, 0.0) => Some(Unary::Gelu),
        Unary::Erfc if is_gate(0.5, 0.0) && takes(-FRAC_1_SQRT_2, 0.0) => Some(Unary::Gelu),
        Unary::Tanh if is_gate(0.5, 0.5) && is_gelu_cubic(argument, x) => Some(Unary::GeluTanh),
        Unary::Clip { min, max } if min == 0.0 && max == 6.0 && is_gate(1.0 / 6.0, 0.0) => {
            takes(1.0, 3.0).then_some(Unary::HardSwish)
        }
        Unary::HardSigmoid { slope, offset } if is_gate(1.0, 0.0) => {
            let slope = f64::from(slope.0);
            let shift = (0.5 - f64::from(offset.0)) / slope;
            takes(1.0 / 6.0 / slope, shift).then_some(Unary::HardSwish)
        }
        _ => None,
    }
}

/// Whether `value = sqrt(2 / pi) * (x + 0.044715 * x ** 3)`.
fn is_gelu_cubic(value: Expr, x: Expr) -> bool {
    let is_cube = |value: Expr| {
        let is_power = value
            .binary_of(Binary::Pow)
            .is_some_and(|(base, power)| base == x && scalar(power) == Some(3.0));
        is_power
            || value
                .either_of(Binary::Mul)
                .any(|(a, square)| a == x && square.binary_of(Binary::Mul) == Some((x, x)))
    };
    let is_term =
        |term| multiples(term).any(|term| is_close(term.scale, 0.044715) && is_cube(term.of));
    multiples(value).any(|sum| {
        is_close(sum.scale, FRAC_2_PI.sqrt())
            && sum
                .of
                .either_of(Binary::Add)
                .any(|(a, term)| a == x && is_term(term))
    })
}
