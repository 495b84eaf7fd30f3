//! Going between real numbers and the integers that stand for them.

use itertools::Itertools;
use unmoor_graph::{DType, Dim, Fact};

use super::Expr;
use crate::ops::{Grid, Op, Unary, inverse_order};

/// The real numbers that the integers of a tensor stand for.
#[derive(Clone, Copy, PartialEq)]
pub struct Quantisation<'b> {
    /// How the other two are laid out.
    pub grid: Grid,
    /// The distance between neighbours, in float32.
    pub scale: Expr<'b>,
    /// The integer that stands for 0. It has the type of the integers.
    pub zero: Expr<'b>,
}

impl<'b> Quantisation<'b> {
    /// The operand and the quantisation of a value that one of the two ops gives.
    pub fn of(value: Expr<'b>) -> Option<(Expr<'b>, Self)> {
        let (Op::Quantise(grid) | Op::Dequantise(grid)) = value.op()? else {
            return None;
        };
        let own = Self {
            grid,
            scale: value.input(1),
            zero: value.input(2),
        };
        Some((value.input(0), own))
    }

    /// The integers nearest to `x`.
    pub fn quantise(self, x: Expr<'b>) -> Expr<'b> {
        let inputs = [x, self.scale, self.zero];
        x.b.emit(Op::Quantise(self.grid), &inputs)
    }

    /// What some integers stand for.
    pub fn dequantise(self, integers: Expr<'b>) -> Expr<'b> {
        let inputs = [integers, self.scale, self.zero];
        integers.b.emit(Op::Dequantise(self.grid), &inputs)
    }

    /// The real numbers nearest to `x` that integers can stand for.
    pub fn round(self, x: Expr<'b>) -> Expr<'b> {
        self.dequantise(self.quantise(x))
    }

    /// The same real numbers, by uint8 in place of int8.
    pub fn unsigned(self) -> Self {
        if self.zero.dtype() != DType::I8 {
            return self;
        }
        Self {
            zero: (self.zero.cast(DType::I32) + 128).cast(DType::U8),
            ..self
        }
    }

    /// The scale and the zero as floats that broadcast against `x`.
    fn beside(self, x: Expr<'b>) -> [Expr<'b>; 2] {
        let later_axes = match (self.grid.axis, x.rank()) {
            (Some(axis), Some(rank)) => rank.saturating_sub(axis + 1),
            _ => 0,
        };
        [self.scale, self.zero.cast(DType::F32)].map(|part| part.trailing_axes(later_axes))
    }

    /// [`quantise`](Self::quantise), spelled in plain arithmetic.
    pub fn quantise_in_floats(self, x: Expr<'b>) -> Expr<'b> {
        let dtype = self.zero.dtype();
        let (least, greatest) = dtype.bounds();
        let [scale, zero] = self.beside(x);
        let steps = (x / scale).unary(Unary::Round) + zero;
        // In float32, the greatest int32 would round up and overflow.
        let wide_enough = if dtype.width() > 2 {
            DType::F64
        } else {
            DType::F32
        };
        steps.cast(wide_enough).clamp(least, greatest).cast(dtype)
    }

    /// [`dequantise`](Self::dequantise), spelled in plain arithmetic.
    pub fn dequantise_in_floats(self, integers: Expr<'b>) -> Expr<'b> {
        let [scale, zero] = self.beside(integers);
        (integers.cast(DType::F32) - zero) * scale
    }

    /// `x` within the range that the integers cover, and not rounded.
    pub fn limit(self, x: Expr<'b>) -> Expr<'b> {
        let (least, greatest) = self.zero.dtype().bounds();
        let [scale, zero] = self.beside(x);
        x.clamp((least - zero) * scale, (greatest - zero) * scale)
    }
}

impl<'b> Expr<'b> {
    /// The integers that it is the dequantised form of, and their quantisation.
    pub fn dequantised_from(self) -> Option<(Self, Quantisation<'b>)> {
        Quantisation::of(self).filter(|_| self.dtype().is_float())
    }

    /// The same, if those integers are a constant.
    pub fn quantised_weight(self) -> Option<(Self, Quantisation<'b>)> {
        self.dequantised_from()
            .filter(|(integers, _)| integers.constant().is_some())
    }
}

/// The axis of a new shape along which the same elements lie as along an axis of the old one.
fn reshaped_axis(old: &[Dim], axis: usize, new: &[Dim]) -> Option<usize> {
    let count = |dims: &[Dim]| dims.iter().map(|dim| dim.known()).product::<Option<i64>>();
    let is_same = |&at: &usize| new[at] == old[axis] && count(&new[..at]) == count(&old[..axis]);
    (0..new.len()).find(is_same)
}

/// Rearranges the integers of a weight in place of its real numbers. Runtimes find their integer
/// kernels only if the weight is dequantised right before its use.
pub(crate) fn rearranged<'b>(op: &Op, x: &[Expr<'b>], result: &Fact) -> Option<Expr<'b>> {
    let (integers, mut own) = x[0].quantised_weight()?;
    if let Some(axis) = &mut own.grid.axis {
        *axis = match op {
            Op::Transpose(order) => inverse_order(order)[*axis],
            _ => reshaped_axis(&integers.dims()?, *axis, result.shape.as_ref()?)?,
        };
    }
    let inputs = [integers].into_iter().chain(x[1..].iter().copied());
    Some(own.dequantise(integers.b.emit(op.clone(), &inputs.collect_vec())))
}

/// The integers that come back if a value is quantised as it was dequantised.
pub(crate) fn undone<'b>(grid: Grid, x: &[Expr<'b>]) -> Option<Expr<'b>> {
    let (integers, own) = x[0].dequantised_from()?;
    ((own.grid.axis, own.scale, own.zero) == (grid.axis, x[1], x[2])).then_some(integers)
}
