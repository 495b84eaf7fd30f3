//! Turns a model into an ONNX file: optimise, legalise, lower, write.

mod half;
mod legalize;
mod lower;
mod optimize;
mod portable;
mod write;

use std::ops::RangeInclusive;

use unmoor_model::{Finding, Model};
use unmoor_options::Request;
pub use write::Onnx;

/// The opsets that we write.
pub const OPSETS: RangeInclusive<i64> = 11..=23;
/// The opset that we write unless the model needs a later one.
const USUAL_OPSET: i64 = 17;

/// Plans the ONNX file for a model that has no refusals. No weight is read that is not needed to
/// decide. Warnings about nodes are left with the model, and the others are returned.
pub fn export(model: &mut Model, request: &Request) -> Result<(Onnx, Vec<Finding>), Vec<Finding>> {
    let runtimes = portable::Runtimes::asked(request).map_err(|finding| vec![finding])?;
    let is_half = half::is_asked(request).map_err(|finding| vec![finding])?;
    optimize::optimize(model);
    portable::adapt(model, &runtimes);
    model.store_weights_once();
    if is_half {
        model.rewrite(|value, _| half::halve(value));
    }
    let opset = legalize::choose_opset(model, request.opset().map(i64::from), USUAL_OPSET)?;
    legalize::legalize(model, opset);
    let refusals = model.refusals();
    if !refusals.is_empty() {
        return Err(refusals);
    }
    let warnings = portable::warnings(model, &runtimes);
    Ok((lower::lower(model, opset, request), warnings))
}
