//! Layers that make one tensor of several.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::{Binary, Reduction};
use unmoor_model::{Expr, Finding};

use super::Formula::{Many, One};
use super::masks::{all_features, any_feature};
use super::normalisation::unit_length;
use super::{Adjustment, Call, Entry, Flow, Keras3, Mask};
use crate::Result;
use crate::version::Version;

/// From this version a step counts if any input has it. Before, all must.
const MASKS_UNITE: Version = Version(3, 4);

pub const ENTRIES: &[&Entry] = &[
    &ADD,
    &AVERAGE,
    &MULTIPLY,
    &MAXIMUM,
    &CONCATENATE,
    &DOT,
    &Entry {
        classes: &["Subtract"],
        formula: Many(|c| Ok(vec![elementwise(c, Binary::Sub)?])),
        mask: Mask::Joins,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["Minimum"],
        formula: Many(|c| Ok(vec![elementwise(c, Binary::Min)?])),
        mask: Mask::JoinsAndApplies,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["CustomScaleLayer"],
        earlier_names: &["Custom>CustomScaleLayer"],
        options: &[&["scale"]],
        formula: One(scaled_sum),
        module: "keras.src.applications.inception_resnet_v2",
        ..Entry::PLAIN
    },
];

/// `Add`.
pub const ADD: Entry = Entry {
    classes: &["Add"],
    formula: Many(|c| Ok(vec![elementwise(c, Binary::Add)?])),
    mask: Mask::Joins,
    ..Entry::PLAIN
};

/// `Average`.
pub const AVERAGE: Entry = Entry {
    classes: &["Average"],
    formula: Many(average),
    mask: Mask::Joins,
    ..Entry::PLAIN
};

/// `Multiply`.
pub const MULTIPLY: Entry = Entry {
    classes: &["Multiply"],
    formula: Many(multiply),
    mask: Mask::JoinsAndApplies,
    ..Entry::PLAIN
};

/// `Maximum`.
pub const MAXIMUM: Entry = Entry {
    classes: &["Maximum"],
    formula: Many(|c| Ok(vec![elementwise(c, Binary::Max)?])),
    mask: Mask::JoinsAndApplies,
    ..Entry::PLAIN
};

/// `Concatenate`.
pub const CONCATENATE: Entry = Entry {
    classes: &["Concatenate"],
    options: &[&["axis"]],
    formula: Many(concatenate),
    mask: Mask::JoinsAndApplies,
    ..Entry::PLAIN
};

/// `Dot`.
pub const DOT: Entry = Entry {
    classes: &["Dot"],
    options: &[&["axes", "normalize"]],
    formula: One(dot),
    keras_3: Keras3::Adjusted(Adjustment::NormaliseFirst),
    ..Entry::PLAIN
};

/// The inputs, all cast to the layer's type if any of them is float.
fn operands<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let mut inputs = c.inputs()?;
    if inputs.iter().any(|flow| flow.value.dtype().is_float()) {
        for input in &mut inputs {
            input.value = input.value.cast(c.dtype);
        }
    }
    Ok(inputs)
}

fn pair<'b>(c: &Call<'_, 'b>) -> Result<[Expr<'b>; 2]> {
    match operands(c)?[..] {
        [x, y] => Ok([x.value, y.value]),
        _ => Err(Finding::invalid(
            "the layer takes two inputs, but is called with another number of them",
        )),
    }
}

/// A tensor's values, with others at its masked steps.
fn unless_masked<'b>(flow: Flow<'b>, otherwise: Expr<'b>) -> Expr<'b> {
    match flow.mask {
        Some(mask) => mask.unsqueeze(&[-1]).select(flow.value, otherwise),
        None => flow.value,
    }
}

fn merged<'b>(c: &Call<'_, 'b>, kind: Binary, a: Flow<'b>, b: Flow<'b>) -> Flow<'b> {
    let unites = c.version >= MASKS_UNITE;
    let one = c.b.scalar(a.value.dtype(), 1.0);
    let [x, y] = match kind {
        Binary::Mul if unites => [unless_masked(a, one), unless_masked(b, one)],
        Binary::Max | Binary::Min if unites => {
            let y = unless_masked(b, a.value);
            [unless_masked(a, y), y]
        }
        _ => [a.value, b.value],
    };
    let mask = match (a.mask, b.mask) {
        (Some(a), Some(b)) if unites => Some(a | b),
        (Some(a), Some(b)) => Some(a & b),
        _ if unites => None,
        (a, b) => a.or(b),
    };
    let value = x.binary(kind, y);
    Flow { value, mask }
}

fn elementwise<'b>(c: &Call<'_, 'b>, kind: Binary) -> Result<Flow<'b>> {
    let mut inputs = operands(c)?;
    let ranks = inputs.iter().filter_map(|flow| flow.value.rank());
    let rank = ranks.max().unwrap_or(0);
    for Flow { value, .. } in &mut inputs {
        for _ in value.known_rank()?..rank {
            *value = value.unsqueeze(&[1]);
        }
    }
    let others = inputs[1..].iter();
    Ok(others.fold(inputs[0], |result, &next| merged(c, kind, result, next)))
}

fn average<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let mut output = elementwise(c, Binary::Add)?;
    output.value = output.value.cast(c.dtype) / c.inputs()?.len() as f64;
    Ok(vec![output])
}

fn multiply<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let mut output = elementwise(c, Binary::Mul)?;
    if c.version >= MASKS_UNITE
        && let Some(mask) = output.mask
    {
        output.value = mask.unsqueeze(&[-1]).select(output.value, 0);
    }
    Ok(vec![output])
}

/// An input's mask with as many axes as the input.
fn mask_to_join(flow: Flow) -> Expr {
    let x = flow.value;
    match flow.mask {
        Some(mask) if mask.rank() == x.rank() => mask,
        Some(mask) => mask.unsqueeze(&[-1]),
        None => {
            let everything = x.builder().filled(DType::Bool, 1.0, x.sizes(0, -1));
            everything.unsqueeze(&[-1])
        }
    }
}

fn concatenate<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let inputs = operands(c)?;
    let axis = c.axis("axis", inputs[0].value)?;
    let values = inputs.iter().map(|flow| flow.value).collect_vec();
    let mut output = Flow::from(c.b.concat(&values, axis));
    if inputs.iter().any(|flow| flow.mask.is_some()) {
        let masks = inputs.into_iter().map(mask_to_join).collect_vec();
        let joined = c.b.concat(&masks, axis);
        output.mask = if c.version >= MASKS_UNITE {
            Some(any_feature(joined))
        } else {
            Some(all_features(joined))
        };
    }
    Ok(vec![output])
}

/// An operand of Dot as \[batch, all other axes, the summed axis\], and the sizes of those others.
fn as_rows<'b>(c: &Call<'_, 'b>, mut x: Expr<'b>, axis: i64) -> (Expr<'b>, Expr<'b>) {
    if c.flag("normalize", false) {
        let least = if c.version.is_keras_3() { 1e-14 } else { 1e-12 };
        x = unit_length(x, &[axis], least);
    }
    let x = x.move_axis(axis, -1);
    let batch = x.size(0);
    let others = x.sizes(1, -1);
    let rows = x.reshape_as(&[batch, others.reduce_all(Reduction::Prod), x.size(-1)]);
    (rows, others)
}

fn dot<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, y] = pair(c)?;
    let axes = c.ints("axes")?.unwrap_or_default();
    let (&[x_axis, y_axis] | &[x_axis @ y_axis]) = &axes[..] else {
        return Err(c.invalid("axes"));
    };
    let (x, x_others) = as_rows(c, x, x_axis);
    let (y, y_others) = as_rows(c, y, y_axis);
    let product = x.matmul(y.transpose(&[0, 2, 1]));
    let product = product.reshape_as(&[x.size(0), x_others, y_others]);
    if product.rank() == Some(1) {
        return Ok(product.unsqueeze(&[1]));
    }
    Ok(product)
}

/// The residual connection of InceptionResNetV2.
fn scaled_sum<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, residual] = pair(c)?;
    Ok(x + residual * c.number("scale", 1.0)?)
}
