//! Takes quantisation out of a model, for users and formats that want floats.

use crate::{Expr, Model, Quantisation};

/// Spells quantising and dequantising in plain arithmetic. The results stay as they are.
pub fn spell_in_floats(value: Expr) -> Option<Expr> {
    let (operand, own) = Quantisation::of(value)?;
    if value.dtype().is_float() {
        return Some(own.dequantise_in_floats(operand));
    }
    Some(own.quantise_in_floats(operand))
}

/// The value that is rounded, within the range of its integers. The range may stand for a ReLU.
fn without_rounding(value: Expr) -> Option<Expr> {
    let (integers, own) = value.dequantised_from()?;
    let (real, rounding) = Quantisation::of(integers)?;
    (rounding == own).then(|| own.limit(real))
}

/// Makes all weights floats, and stops rounding between ops. Inputs and outputs keep their types.
pub fn dequantise(model: &mut Model) {
    model.rewrite(|value, _| without_rounding(value));
    model.rewrite(|value, _| spell_in_floats(value));
}
