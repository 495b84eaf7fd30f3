//! Arithmetic on values.

use std::f64::consts::PI;

use unmoor_graph::DType;

use super::{Expr, Operand};
use crate::ops::{Binary, Op, Reduction, Unary};

macro_rules! operators {
    ($($trait:ident $method:ident $kind:ident,)*) => {$(
        impl<'b, T: Operand<'b>> std::ops::$trait<T> for Expr<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$kind, other)
            }
        }

        impl<'b> std::ops::$trait<Expr<'b>> for f64 {
            type Output = Expr<'b>;

            fn $method(self, other: Expr<'b>) -> Expr<'b> {
                self.beside(other).binary(Binary::$kind, other)
            }
        }
    )*};
}

operators! {
    Add add Add,
    Sub sub Sub,
    Mul mul Mul,
    Div div Div,
    Rem rem FloorMod,
    BitAnd bitand And,
    BitOr bitor Or,
}

impl std::ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl std::ops::Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}

macro_rules! shorthands {
    ($($unary:ident $unary_kind:ident),*; $($binary:ident $binary_kind:ident),*) => {
        $(
            #[doc = concat!("[`Unary::", stringify!($unary_kind), "`].")]
            pub fn $unary(self) -> Self {
                self.unary(Unary::$unary_kind)
            }
        )*
        $(
            #[doc = concat!("[`Binary::", stringify!($binary_kind), "`].")]
            pub fn $binary(self, other: impl Operand<'b>) -> Self {
                self.binary(Binary::$binary_kind, other)
            }
        )*
    };
}

impl<'b> Expr<'b> {
    shorthands! {
        abs Abs, floor Floor, ceil Ceil, sqrt Sqrt, rsqrt Rsqrt, exp Exp, log Log,
        sin Sin, cos Cos, tanh Tanh, erf Erf, sigmoid Sigmoid, relu Relu;
        pow Pow, min Min, max Max, equal Equal, less Less, less_equal LessEqual
    }

    /// A function of each element.
    pub fn unary(self, kind: Unary) -> Self {
        self.apply(Op::Unary(kind))
    }

    /// A function of each pair of elements.
    pub fn binary(self, kind: Binary, other: impl Operand<'b>) -> Self {
        self.b.emit(Op::Binary(kind), &[self, other.beside(self)])
    }

    /// `self > other`.
    pub fn greater(self, other: impl Operand<'b>) -> Self {
        other.beside(self).less(self)
    }

    /// `self >= other`.
    pub fn greater_equal(self, other: impl Operand<'b>) -> Self {
        other.beside(self).less_equal(self)
    }

    /// Limits the elements to a range.
    pub fn clamp(self, low: impl Operand<'b>, high: impl Operand<'b>) -> Self {
        self.min(high).max(low)
    }

    /// `if self { then } else { otherwise }`, element by element.
    pub fn select(self, then: Self, otherwise: impl Operand<'b>) -> Self {
        self.b
            .emit(Op::Select, &[self, then, otherwise.beside(then)])
    }

    /// Division, rounded down.
    pub fn floor_div(self, divisor: impl Operand<'b>) -> Self {
        match divisor.beside(self) {
            divisor if self.dtype().is_float() => (self / divisor).floor(),
            divisor if self.is_size() && divisor.is_size() => self / divisor,
            // Subtracting the remainder first could overflow.
            divisor => {
                let quotient = self / divisor;
                let is_inexact = !(quotient * divisor).equal(self);
                let is_negative = self.less(0).binary(Binary::Xor, divisor.less(0));
                quotient - (is_inexact & is_negative).cast(self.dtype())
            }
        }
    }

    /// Division that gives 0 where the divisor is 0.
    pub fn div_or_zero(self, divisor: Self) -> Self {
        (!divisor.equal(0)).select(self / divisor, 0)
    }

    /// `log(1 + self)`. Dividing by the rounded `(1 + self) - 1` cancels the rounding of the
    /// argument.
    pub fn log1p(self) -> Self {
        let sum = self + 1.0;
        (sum.equal(1.0) | sum.equal(f64::INFINITY)).select(self, sum.log() * (self / (sum - 1.0)))
    }

    /// `exp(self) - 1`, keeping its digits near zero.
    pub fn expm1(self) -> Self {
        self.abs()
            .less(0.5)
            .select((self * 0.5).tanh() * (self.exp() + 1.0), self.exp() - 1.0)
    }

    /// The angle of the point `(x, self)`.
    pub fn atan2(self, x: Self) -> Self {
        // The reciprocal shows the sign of a zero.
        let is_negative = |value: Self| (value + 1.0 / value).less(0);
        let angle = self.equal(0).select(self, self / x).unary(Unary::Atan);
        is_negative(x).select(is_negative(self).select(angle - PI, angle + PI), angle)
    }

    /// Rounds halves upward. Adding a half first would round too.
    pub fn round_half_up(self) -> Self {
        self.floor() + (self - self.floor()).greater_equal(0.5).cast(self.dtype())
    }

    /// Converts the elements.
    pub fn cast(self, dtype: DType) -> Self {
        self.apply(Op::Cast(dtype))
    }

    /// Converts the elements to int64, the type of indices and sizes.
    pub fn long(self) -> Self {
        self.cast(DType::I64)
    }

    /// Reduces along the axes in a vector, or along all if it is absent.
    pub fn reduce_along(self, kind: Reduction, axes: Self, keep: bool) -> Self {
        match self.dtype() {
            DType::Bool => self
                .cast(DType::I32)
                .reduce_along(kind, axes, keep)
                .greater(0),
            _ => self.b.emit(Op::Reduce { kind, keep }, &[self, axes]),
        }
    }

    /// Reduces along these axes.
    pub fn reduce(self, kind: Reduction, axes: &[i64], keep: bool) -> Self {
        let mut axes: Vec<i64> = axes
            .iter()
            .map(|&axis| self.fact().axis(axis).map_or(axis, |at| at as i64))
            .collect();
        axes.sort_unstable();
        axes.dedup();
        self.reduce_along(kind, self.b.ints(&axes), keep)
    }

    /// Reduces all elements to a scalar.
    pub fn reduce_all(self, kind: Reduction) -> Self {
        self.reduce_along(kind, self.b.absent(), false)
    }

    /// The sum along one axis, which is dropped.
    pub fn sum(self, axis: i64) -> Self {
        self.reduce(Reduction::Sum, &[axis], false)
    }

    /// The mean and the variance along these axes, which are kept.
    pub fn moments(self, axes: &[i64]) -> (Self, Self) {
        let mean = self.reduce(Reduction::Mean, axes, true);
        let deviation = self - mean;
        let variance = (deviation * deviation).reduce(Reduction::Mean, axes, true);
        (mean, variance)
    }

    /// The position of the first greatest element along an axis.
    pub fn argmax(self, axis: i64) -> Self {
        self.apply(Op::ArgReduce {
            axis,
            greatest: true,
        })
    }

    /// Running sums along an axis, with or without each element itself.
    pub fn cumsum(self, axis: i64, exclusive: bool) -> Self {
        self.apply(Op::CumSum {
            axis,
            exclusive,
            reverse: false,
        })
    }

    /// Running products along an axis.
    pub fn cumprod(self, axis: i64, exclusive: bool, reverse: bool) -> Self {
        let turned = |x: Self| if reverse { x.reverse(&[axis]) } else { x };
        let mut factors = turned(self);
        if exclusive {
            factors = factors.delayed(axis, self.b.int(1));
        }
        if !self.dtype().is_float() {
            return turned(factors.products_by_doubling(axis));
        }
        // Doubling multiplies in another order. That is the same unless the product of some stretch
        // can leave the range of floats, where a zero before it would give NaN.
        let safe_growth = if self.dtype() == DType::F16 {
            16.0
        } else {
            1e15
        };
        let growth = factors
            .abs()
            .max(1.0)
            .reduce(Reduction::Prod, &[axis], false);
        let unsafe_rows = (!growth.less(safe_growth)).cast(DType::F32);
        let is_safe = unsafe_rows.reduce_all(Reduction::Sum).equal(0);
        let products = self.b.branch(is_safe, |is_safe| {
            vec![if is_safe {
                factors.products_by_doubling(axis)
            } else {
                factors.products_in_order(axis)
            }]
        });
        turned(products[0])
    }

    /// The elements so many positions later along an axis, with ones before them.
    fn delayed(self, axis: i64, by: Self) -> Self {
        let padded = self.pad_axis(axis, by, 0, Some(1.0.beside(self)));
        padded.slice(axis, 0, self.size(axis)).reshape(self.shape())
    }

    /// Each round multiplies by what lies twice as far back, so there are few.
    fn products_by_doubling(self, axis: i64) -> Self {
        let size = self.size(axis);
        let last = self.b.repeat_while(
            &[self, self.b.int(1)],
            |now| now[1].less(size),
            |now| vec![now[0] * now[0].delayed(axis, now[1]), now[1] * 2],
        );
        last[0]
    }

    /// One round for each position, of which there must be at least one.
    fn products_in_order(self, axis: i64) -> Self {
        let size = self.size(axis);
        let outer = self.sizes(0, axis).reduce_all(Reduction::Prod);
        let rows = self.reshape_as(&[outer, size, self.b.int(-1)]);
        let ones = rows.at(0, 1).filled_like(1.0);
        let results = self.b.repeat_times(size, &[ones], |step, product| {
            vec![product[0] * rows.gather(step, 1); 2]
        });
        results[1].transpose(&[1, 0, 2]).reshape(self.shape())
    }

    /// The softmax along an axis.
    pub fn softmax(self, axis: i64) -> Self {
        self.apply(Op::Softmax { axis, log: false })
    }

    /// The matrix product over the last two axes.
    pub fn matmul(self, other: Self) -> Self {
        self.b.emit(Op::MatMul, &[self, other])
    }
}
