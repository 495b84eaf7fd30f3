//! Arithmetic.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use itertools::Itertools;
use unmoor_formats::proto::DataType;
use unmoor_graph::DType;
use unmoor_model::ops::{Binary, Op, Reduction, Unary};
use unmoor_model::{Expr, Finding};

use super::lowering::{Lowered, Lowering, narrow};
use super::unwritable;

impl<'b> Lowering<'b> {
    pub(super) fn unary(&mut self, kind: Unary, x: Expr<'b>) -> Expr<'b> {
        let op = match kind {
            // TensorFlow 1.15 takes the greater of x and alpha * x.
            Unary::LeakyRelu(alpha) if (0.0..=1.0).contains(&alpha.0) => {
                return self.op("LeakyRelu", &[x], attrs![alpha = alpha.0]);
            }
            Unary::LeakyRelu(alpha) => return x.less(0).select(x * f64::from(alpha.0), x),
            Unary::Elu(alpha) if alpha.0 == 1.0 => "Elu",
            Unary::Elu(alpha) => {
                return x
                    .less(0)
                    .select(x.unary(Unary::Elu(1.0.into())) * f64::from(alpha.0), x);
            }
            Unary::Gelu => return x * 0.5 * (x / -SQRT_2).unary(Unary::Erfc),
            Unary::GeluTanh => {
                return x * 0.5 * (((x + x * x * x * 0.044715) * FRAC_2_PI.sqrt()).tanh() + 1.0);
            }
            Unary::HardSigmoid { slope, offset } => {
                return (x * f64::from(slope.0) + f64::from(offset.0)).clamp(0, 1);
            }
            Unary::HardSwish => return x * self.op("Relu6", &[x + 3.0], attrs![]) / 6.0,
            Unary::Clip { min, max } if (min.0, max.0) == (0.0, 6.0) => "Relu6",
            Unary::Clip { min, max } => return x.max(f64::from(min.0)).min(f64::from(max.0)),
            Unary::Abs | Unary::Relu if x.dtype().is_unsigned() => return x,
            // TensorFlow 1.15 gives 0 for NaN.
            Unary::Sign if x.dtype().is_float() => {
                return x
                    .unary(Unary::IsNan)
                    .select(x, self.op("Sign", &[x], attrs![]));
            }
            Unary::Not => "LogicalNot",
            Unary::Abs => "Abs",
            Unary::Neg => "Neg",
            Unary::Sign => "Sign",
            Unary::Floor => "Floor",
            Unary::Ceil => "Ceil",
            Unary::Round => "Round",
            Unary::Sqrt => "Sqrt",
            Unary::Rsqrt => "Rsqrt",
            Unary::Reciprocal => "Reciprocal",
            Unary::Exp => "Exp",
            Unary::Log => "Log",
            Unary::Sin => "Sin",
            Unary::Cos => "Cos",
            Unary::Tan => "Tan",
            Unary::Asin => "Asin",
            Unary::Acos => "Acos",
            Unary::Atan => "Atan",
            Unary::Sinh => "Sinh",
            Unary::Cosh => "Cosh",
            Unary::Tanh => "Tanh",
            Unary::Asinh => "Asinh",
            Unary::Acosh => "Acosh",
            Unary::Atanh => "Atanh",
            Unary::Erf => "Erf",
            Unary::Erfc => "Erfc",
            Unary::Sigmoid => "Sigmoid",
            Unary::Relu => "Relu",
            Unary::Selu => "Selu",
            Unary::Softplus => "Softplus",
            Unary::Softsign => "Softsign",
            Unary::IsNan => "IsNan",
            Unary::IsInf => "IsInf",
        };
        self.op(op, &[x], attrs![])
    }

    pub(super) fn binary(&mut self, kind: Binary, x: &[Expr<'b>]) -> Expr<'b> {
        let op = match kind {
            Binary::Add => "AddV2",
            Binary::Join => "Add",
            Binary::Div if x[0].dtype().is_float() => "RealDiv",
            Binary::Div => "TruncateDiv",
            Binary::TruncMod => "TruncateMod",
            Binary::Min => "Minimum",
            Binary::Max => "Maximum",
            Binary::And => "LogicalAnd",
            Binary::Or => "LogicalOr",
            Binary::Xor => "NotEqual",
            Binary::BitAnd => "BitwiseAnd",
            Binary::BitOr => "BitwiseOr",
            Binary::BitXor => "BitwiseXor",
            Binary::ShiftLeft => "LeftShift",
            Binary::ShiftRight => "RightShift",
            Binary::Sub => "Sub",
            Binary::Mul => "Mul",
            Binary::FloorMod => "FloorMod",
            Binary::Pow => "Pow",
            Binary::Equal => "Equal",
            Binary::Less => "Less",
            Binary::LessEqual => "LessEqual",
        };
        self.op(op, x, attrs![])
    }

    pub(super) fn cast(&mut self, x: Expr<'b>, to: DType) -> Lowered<Expr<'b>> {
        Ok(match (x.dtype(), to) {
            (DType::Str, DType::I32 | DType::I64 | DType::F32 | DType::F64) => {
                self.op("StringToNumber", &[x], attrs![out_type = to])
            }
            (DType::Str, DType::U32) => x.long().cast(to),
            (from, DType::Str) if from.is_integer() => self.op("AsString", &[x], attrs![]),
            (from @ DType::Str, _) | (from, DType::Str) => {
                return Err(unwritable(format!(
                    "TensorFlow 1.15 has no op for this conversion from {from} to {to}"
                )));
            }
            _ => self.op("Cast", &[x], attrs![DstT = to]),
        })
    }

    pub(super) fn reduce(&mut self, kind: Reduction, keep: bool, x: &[Expr<'b>]) -> Expr<'b> {
        let axes = if x[1].is_absent() {
            x[0].shape().positions(0)
        } else {
            x[1]
        };
        // TensorFlow sums in the type of the elements, and would overflow where the mean does not.
        let is_narrow =
            kind == Reduction::Mean && x[0].dtype().is_integer() && x[0].dtype().width() < 8;
        let terms = if is_narrow { x[0].long() } else { x[0] };
        let op = match kind {
            Reduction::Sum => "Sum",
            Reduction::Mean => "Mean",
            Reduction::Prod => "Prod",
            Reduction::Min => "Min",
            Reduction::Max => "Max",
        };
        self.op(op, &[terms, narrow(axes)], attrs![keep_dims = keep])
            .cast(x[0].dtype())
    }

    pub(super) fn softmax(&mut self, x: Expr<'b>, axis: i64, log: bool) -> Expr<'b> {
        let op = if log { "LogSoftmax" } else { "Softmax" };
        match x.rank() {
            _ if axis == -1 => self.op(op, &[x], attrs![]),
            Some(rank) => self
                .op(op, &[x.move_axis(axis, -1)], attrs![])
                .with_rank(rank)
                .move_axis(-1, axis),
            None => {
                let shifted = x - x.reduce(Reduction::Max, &[axis], true);
                let total = shifted.exp().reduce(Reduction::Sum, &[axis], true);
                if log {
                    shifted - total.log()
                } else {
                    shifted.exp() / total
                }
            }
        }
    }

    pub(super) fn matmul(&mut self, x: Expr<'b>, y: Expr<'b>) -> Expr<'b> {
        match (x.rank(), y.rank(), x.known_size(-1)) {
            (Some(2), Some(2), _) => self.multiply_matrices(x, y),
            // One large product is quicker than one for each matrix of the batch.
            (Some(3..), Some(2), Some(depth @ 1..)) => {
                let shape = self.b.sizes(&[x.sizes(0, -1), y.size(1)]);
                let product = self.multiply_matrices(x.reshape_to(&[-1, depth]), y);
                self.op("Reshape", &[product, narrow(shape)], attrs![])
            }
            _ => self.op("BatchMatMulV2", &[x, y], attrs![]),
        }
    }

    /// The op can read its second matrix either way round, so a tied embedding is not transposed on
    /// each call.
    fn multiply_matrices(&mut self, x: Expr<'b>, y: Expr<'b>) -> Expr<'b> {
        match y.operand_if(|op| matches!(op, Op::Transpose(_))) {
            Some(weights) if weights.constant().is_some() => {
                self.op("MatMul", &[x, weights], attrs![transpose_b = true])
            }
            _ => self.op("MatMul", &[x, y], attrs![]),
        }
    }

    /// TensorFlow's op takes two operands at most.
    pub(super) fn einsum(&mut self, equation: &str, x: &[Expr<'b>]) -> Lowered<Expr<'b>> {
        let (terms, result) = equation.split_once("->").ok_or_else(|| {
            Finding::invalid("the einsum equation has no '->' to name its result")
        })?;
        let terms = terms.split(',').collect_vec();
        if x.len() <= 2 {
            return Ok(self.op("Einsum", x, attrs![equation = equation, N = x.len() as i64]));
        }
        let pair = terms[..2].join(",");
        let rest = terms[2..].join(",");
        let is_needed = |label: &char| {
            label.is_alphabetic() && (rest.contains(*label) || result.contains(*label))
        };
        let batch = if pair.contains("...") { "..." } else { "" };
        let kept = format!(
            "{batch}{}",
            pair.chars().filter(is_needed).unique().join("")
        );
        let product = self.einsum(&format!("{pair}->{kept}"), &x[..2])?;
        self.einsum(
            &format!("{kept},{rest}->{result}"),
            &[&[product], &x[2..]].concat(),
        )
    }

    pub(super) fn fourier(&mut self, x: Expr<'b>, inverse: bool, one_sided: bool) -> Expr<'b> {
        let part = if x.dtype() == DType::F64 {
            DType::F64
        } else {
            DType::F32
        };
        let real = x.cast(part).at(0, 2);
        let imaginary = if x.known_size(2) == Some(1) {
            self.b.scalar(part, 0.0)
        } else {
            x.cast(part).at(1, 2)
        };
        let signal = self.op(
            "Complex",
            &[real, imaginary],
            attrs![Tout = DataType::complex_of(part)],
        );
        let spectrum = self.op(if inverse { "IFFT" } else { "FFT" }, &[signal], attrs![]);
        let parts = ["Real", "Imag"].map(|op| self.op(op, &[spectrum], attrs![Tout = part]));
        let whole = self.b.stack(&parts, 2).cast(x.dtype());
        if one_sided {
            whole.slice(1, 0, x.size(1) / 2 + 1)
        } else {
            whole
        }
    }
}

pub(super) fn layer_norm<'b>(x: &[Expr<'b>], axis: i64, epsilon: f32) -> Expr<'b> {
    let dtype = x[0].dtype();
    let wide = if dtype == DType::F64 {
        x[0]
    } else {
        x[0].cast(DType::F32)
    };
    let (mean, variance) = wide.moments(&(axis..0).collect_vec());
    let scaled = ((wide - mean) * (variance + f64::from(epsilon)).rsqrt()).cast(dtype) * x[1];
    if x[2].is_absent() {
        scaled
    } else {
        scaled + x[2]
    }
}
