//! The rounding by which a model is trained for quantisation. Where its range is fixed and eight
//! bits hold it, it becomes real quantisation. Otherwise it stays arithmetic on floats.

use unmoor_graph::DType;
use unmoor_model::ops::{Grid, Reduction, Unary};
use unmoor_model::{Expr, Quantisation};

use crate::Result;
use crate::call::Call;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("FakeQuantWithMinMaxArgs", Single(fake_quant_by_attributes)),
    ("FakeQuantWithMinMaxVars", Single(fake_quant_by_inputs)),
    (
        "FakeQuantWithMinMaxVarsPerChannel",
        Single(fake_quant_per_channel),
    ),
    (
        "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4",
        Single(quantise_and_dequantise),
    ),
];

/// The steps that a tensor is rounded to. Each value is a scalar, or a vector along the axis.
struct Steps<'b> {
    size: Expr<'b>,
    /// The number of the step that stands for 0.
    zero: Expr<'b>,
    /// The numbers of the first and the last step.
    span: (f64, f64),
    axis: Option<usize>,
}

impl<'b> Steps<'b> {
    /// The rounding as quantisation, if it can be. `limited` is `x` within the range, and `rounded`
    /// is what TensorFlow gives.
    fn as_quantisation(&self, [x, limited, rounded]: [Expr<'b>; 3]) -> Option<Expr<'b>> {
        let sizes = self.size.constant()?;
        let fits =
            |dtype: &DType| dtype.bounds().0 <= self.span.0 && self.span.1 <= dtype.bounds().1;
        let dtype = [DType::U8, DType::I8].into_iter().find(fits)?;
        let has_steps = sizes.all(|size| size > 0.0 && (size as f32).is_normal());
        let count = self
            .axis
            .map_or(Some(1), |axis| x.known_size(axis as i64))?;
        if x.dtype() != DType::F32 || !has_steps || count != sizes.len() as i64 {
            return None;
        }
        let shape = Vec::from_iter(self.axis.map(|_| count));
        let zero = self.zero.broadcast(self.size.shape());
        let own = Quantisation {
            grid: Grid {
                axis: self.axis,
                is_four_bit: false,
                ..Grid::default()
            },
            scale: self.size.reshape_to(&shape),
            zero: zero.reshape_to(&shape).cast(dtype),
        };
        own.zero.constant()?;
        // Weights keep the very steps that TensorFlow gives them, ties included.
        Some(own.round(match rounded.constant() {
            Some(_) => rounded,
            None if self.span == dtype.bounds() => x,
            None if x.constant().is_some() => return Some(self.round_large_weight(own, x)),
            None => limited,
        }))
    }

    /// The builder would not fold the limiting of a large weight, so its integers are limited.
    fn round_large_weight(&self, own: Quantisation<'b>, weight: Expr<'b>) -> Expr<'b> {
        let integers = own.quantise(weight);
        let is_within = |step| (self.span.0..=self.span.1).contains(&step);
        if integers.constant().is_some_and(|all| all.all(is_within)) {
            return own.dequantise(integers);
        }
        let limited = integers.cast(DType::I32).clamp(self.span.0, self.span.1);
        own.dequantise(limited.cast(integers.dtype()))
    }
}

fn fake_quant_by_attributes<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = call.builder();
    let min = b.scalar(DType::F32, call.float("min", -6.0).into());
    let max = b.scalar(DType::F32, call.float("max", 6.0).into());
    Ok(fake_quant(call, [call.input(0)?, min, max], None))
}

fn fake_quant_by_inputs<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, min, max] = call.first()?;
    let has_range = !(min.equal(0) & max.equal(0));
    Ok(has_range.select(fake_quant(call, [x, min, max], None), 0))
}

fn fake_quant_per_channel<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let inputs @ [x, ..] = call.first::<3>()?;
    let last_axis = x.rank().and_then(|rank| rank.checked_sub(1));
    Ok(fake_quant(call, inputs, last_axis))
}

/// Rounds to a grid over the range, which is first nudged so that zero lies on the grid.
fn fake_quant<'b>(call: &Call, [x, min, max]: [Expr<'b>; 3], axis: Option<usize>) -> Expr<'b> {
    let lowest = f64::from(call.flag("narrow_range", false));
    let highest = 2_f64.powi(call.small("num_bits", 8) as i32) - 1.0;
    let step = (max - min) / (highest - lowest);
    let steps_per_unit = (highest - lowest) / (max - min);
    let zero_point = ((lowest - min / step).clamp(lowest, highest) + 0.5).floor();
    let nudged_min = (lowest - zero_point) * step;
    let nudged_max = (highest - zero_point) * step;
    let limited = x.clamp(nudged_min, nudged_max);
    let steps = (limited - nudged_min) * steps_per_unit;
    let steps_to_zero = (-nudged_min * steps_per_unit + 0.5).floor();
    let rounded = (steps - steps_to_zero + 0.5).floor() * step;

    // A symmetric range becomes int8 with a zero of 0, which every toolchain takes.
    let shift = if zero_point.is_all(128.0) && highest == 255.0 {
        128.0
    } else {
        0.0
    };
    let steps = Steps {
        size: step,
        zero: zero_point - shift,
        span: (lowest - shift, highest - shift),
        axis,
    };
    steps
        .as_quantisation([x, limited, rounded])
        .unwrap_or(rounded)
}

/// The least and the greatest integer of a QuantizeAndDequantize.
fn integer_span(call: &Call) -> Result<(f64, f64)> {
    let bits = match call.op() {
        "QuantizeAndDequantizeV3" => call.fixed_int(3, "number of bits")?,
        _ => call.small("num_bits", 8),
    };
    let count = 2_f64.powi(bits as i32);
    let narrowing = f64::from(call.flag("narrow_range", false));
    if call.flag("signed_input", true) {
        return Ok((narrowing - count / 2.0, count / 2.0 - 1.0));
    }
    Ok((0.0, count - 1.0))
}

fn quantise_and_dequantise<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, mut min, mut max] = call.first()?;
    let (lowest, highest) = integer_span(call)?;
    let axis = usize::try_from(call.small("axis", -1)).ok();
    let is_range_given = call.flag("range_given", call.op().ends_with('3'));
    if let Some(axis) = axis {
        let rank = x.known_rank()?;
        let later_axes = rank.checked_sub(axis + 1).ok_or(Call::missing("axis"))?;
        [min, max] = [min, max].map(|bound| bound.trailing_axes(later_axes));
    }
    if !is_range_given {
        let others = (0..x.known_rank()?).filter(|&other| Some(other) != axis);
        let others = Vec::from_iter(others.map(|other| other as i64));
        [min, max] = [Reduction::Min, Reduction::Max].map(|kind| x.reduce(kind, &others, true));
    }

    // The end of the range that needs the larger steps decides their size.
    let steps_per_unit = |integer: f64, bound: Expr<'b>| {
        let is_usable = (bound * integer).greater(0);
        is_usable.select(integer / bound, f64::from(f32::MAX))
    };
    let by_min = steps_per_unit(lowest, min);
    let by_max = steps_per_unit(highest, max);
    let min_decides = by_min.less(by_max);
    let size = min_decides.select(min / lowest, max / highest);
    let low = min_decides.select(min, size * lowest);
    let high = min_decides.select(size * highest, max);
    let limited = if is_range_given {
        x.clamp(low, high)
    } else {
        x
    };
    let scaled = limited * by_min.min(by_max);
    let rounded = match call.text("round_mode", "HALF_TO_EVEN") {
        "HALF_TO_EVEN" => scaled.unary(Unary::Round) * size,
        "HALF_UP" => return Ok((scaled + 0.5).floor() * size),
        other => return call.unsupported("round_mode", other),
    };
    let steps = Steps {
        size,
        zero: call.builder().scalar(x.dtype(), 0.0),
        span: (lowest, highest),
        axis,
    };
    Ok(steps
        .as_quantisation([x, limited, rounded])
        .unwrap_or(rounded))
}
