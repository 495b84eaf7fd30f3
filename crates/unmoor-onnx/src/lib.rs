//! Turns a model into an ONNX file: optimise, legalise, lower, write.

mod legalize;
mod lower;
mod optimize;
mod write;

use std::ops::RangeInclusive;

use unmoor_model::{Finding, Model};
use unmoor_options::Request;
pub use write::Onnx;

/// The opsets that we write.
pub const OPSETS: RangeInclusive<i64> = 13..=23;
/// The opset that we write unless the model needs a later one.
const USUAL_OPSET: i64 = 17;

/// Plans the ONNX file for a model that has no refusals. No weight is read that is not needed to
/// decide. Warnings are left with the model.
pub fn export(model: &mut Model, request: &Request) -> Result<Onnx, Vec<Finding>> {
    optimize::optimize(model);
    model.store_weights_once();
    let opset = legalize::choose_opset(model, request.opset().map(i64::from), USUAL_OPSET)?;
    legalize::legalize(model, opset);
    match model.refusals() {
        refusals if refusals.is_empty() => Ok(lower::lower(model, opset, request)),
        refusals => Err(refusals),
    }
}
