//! Layers that make one tensor of several.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::Binary;
use unmoor_model::{Expr, Finding};

use super::masks::along_features;
use super::normalisation::unit_length;
use crate::Result;
use crate::import::{Call, Flow};
use crate::version::Version;

/// From this version a step counts if any input has it. Before, all must.
const MASKS_UNITE: Version = Version(3, 4);

/// The inputs, all of one type.
fn operands<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let inputs = c.inputs()?;
    let is_alike = inputs.iter().map(|flow| flow.value.dtype()).all_equal();
    let cast = |x: Expr<'b>| {
        if is_alike || !inputs.iter().any(|flow| flow.value.dtype().is_float()) {
            c.autocast(x)
        } else {
            x.cast(c.dtype)
        }
    };
    Ok(inputs
        .iter()
        .map(|&flow| Flow {
            value: cast(flow.value),
            ..flow
        })
        .collect())
}

fn pair<'b>(c: &Call<'_, 'b>) -> Result<(Expr<'b>, Expr<'b>)> {
    let values = operands(c)?.into_iter().map(|flow| flow.value);
    values
        .collect_tuple()
        .ok_or_else(|| Finding::invalid("the layer takes two inputs"))
}

pub fn elementwise<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let mut inputs = operands(c)?;
    let rank = inputs
        .iter()
        .filter_map(|flow| flow.value.rank())
        .max()
        .unwrap_or(0);
    for Flow { value, .. } in &mut inputs {
        *value = (value.known_rank()?..rank).fold(*value, |x, _| x.unsqueeze(&[1]));
    }
    let kind = match &*c.layer.class {
        "Subtract" => Binary::Sub,
        "Multiply" => Binary::Mul,
        "Maximum" => Binary::Max,
        "Minimum" => Binary::Min,
        _ => Binary::Add,
    };
    let unites = c.version >= MASKS_UNITE;
    let merge = |a: Flow<'b>, b: Flow<'b>| {
        let or_else = |flow: Flow<'b>, other: Expr<'b>| {
            flow.mask.map_or(flow.value, |mask| {
                mask.unsqueeze(&[-1]).select(flow.value, other)
            })
        };
        let one = c.b.scalar(a.value.dtype(), 1.0);
        let (x, y) = match kind {
            Binary::Mul if unites => (or_else(a, one), or_else(b, one)),
            Binary::Max | Binary::Min if unites => {
                (or_else(a, or_else(b, a.value)), or_else(b, a.value))
            }
            _ => (a.value, b.value),
        };
        let mask = match a.mask.zip(b.mask) {
            Some((a, b)) => Some(if unites { a | b } else { a & b }),
            None => a.mask.or(b.mask).filter(|_| !unites),
        };
        Flow {
            value: x.binary(kind, y),
            mask,
        }
    };
    let Flow { value, mask } = inputs[1..].iter().copied().fold(inputs[0], merge);
    let value = match mask {
        Some(mask) if unites && kind == Binary::Mul => mask.unsqueeze(&[-1]).select(value, 0),
        _ if c.layer.class == "Average" => value.cast(c.dtype) / inputs.len() as f64,
        _ => value,
    };
    Ok(vec![Flow {
        value,
        mask: mask.filter(|_| c.version.passes_masks_from_lists()),
    }])
}

pub fn concatenate<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let inputs = operands(c)?;
    let axis = c.axis("axis", inputs[0].value)?;
    let mask = |flow: &Flow<'b>| match flow.mask {
        Some(mask) if mask.rank() == flow.value.rank() => mask,
        mask => mask
            .unwrap_or_else(|| c.b.filled(DType::Bool, 1.0, flow.value.sizes(0, -1)))
            .unsqueeze(&[-1]),
    };
    let joined = || {
        along_features(
            c.b.concat(&inputs.iter().map(mask).collect_vec(), axis),
            c.version >= MASKS_UNITE,
        )
    };
    let value =
        c.b.concat(&inputs.iter().map(|flow| flow.value).collect_vec(), axis);
    let is_masked =
        c.version.passes_masks_from_lists() && inputs.iter().any(|flow| flow.mask.is_some());
    Ok(vec![Flow {
        value,
        mask: is_masked.then(joined),
    }])
}

pub fn dot<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let ((x, y), axes) = (pair(c)?, c.ints("axes")?.unwrap_or_default());
    let (&[x_axis, y_axis] | &[x_axis @ y_axis]) = &axes[..] else {
        return Err(c.invalid("axes"));
    };
    let least = if c.version.is_keras_3() { 1e-14 } else { 1e-12 };
    // Each becomes [batch, all other axes, the summed axis].
    let as_rows = |x: Expr<'b>, axis: i64| {
        let x = if c.flag("normalize", false) {
            unit_length(x, &[axis], least)
        } else {
            x
        }
        .move_axis(axis, -1);
        (
            x.reshape_as(&[
                x.size(0),
                x.sizes(1, -1)
                    .reduce_all(unmoor_model::ops::Reduction::Prod),
                x.size(-1),
            ]),
            x.sizes(1, -1),
        )
    };
    let ((x, x_rest), (y, y_rest)) = (as_rows(x, x_axis), as_rows(y, y_axis));
    let product = x
        .matmul(y.transpose(&[0, 2, 1]))
        .reshape_as(&[x.size(0), x_rest, y_rest]);
    Ok(if product.rank() == Some(1) {
        product.unsqueeze(&[1])
    } else {
        product
    })
}

/// The residual connection of InceptionResNetV2.
pub fn scaled_sum<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, residual) = pair(c)?;
    Ok(x + residual * c.number("scale", 1.0)?)
}
