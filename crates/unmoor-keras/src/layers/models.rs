//! Models inside models, and wrappers.

use unmoor_model::Expr;

use super::Formula::Many;
use super::masks::{any_feature, mask_of_input, masked_inputs};
use super::{Call, Entry, Extras, Flow, Holds, Keras3, Mask};
use crate::Result;
use crate::config::Node;

pub const ENTRIES: &[&Entry] = &[
    &FUNCTIONAL,
    &SEQUENTIAL,
    &PIPELINE,
    &Entry {
        classes: &["TimeDistributed"],
        formula: Many(time_distributed),
        mask: Mask::OfSteps,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["SpectralNormalization"],
        options: &[&["power_iterations"]],
        unread_options: &["power_iterations"],
        weights: |slots| slots.add_fixed(&["vector_u"]),
        extras: Extras::WrappedKernel,
        formula: Many(spectral_normalisation),
        mask: Mask::OfWrapped,
        ..Entry::PLAIN
    },
];

/// A functional model.
pub const FUNCTIONAL: Entry = Entry {
    classes: &["Functional"],
    earlier_names: &["Model"],
    holds: Holds::Graph,
    formula: Many(model),
    mask: Mask::OfInnerLayers,
    module: "keras.src.models.functional",
    ..Entry::PLAIN
};

/// `Sequential`.
pub const SEQUENTIAL: Entry = Entry {
    classes: &["Sequential"],
    holds: Holds::Chain,
    formula: Many(model),
    mask: Mask::OfInnerLayers,
    module: "keras",
    ..Entry::PLAIN
};

/// `Pipeline`, which is a chain of layers but no model.
pub const PIPELINE: Entry = Entry {
    classes: &["Pipeline"],
    holds: Holds::Chain,
    formula: Many(model),
    mask: Mask::OfInnerLayers,
    keras_3: Keras3::New,
    ..Entry::PLAIN
};

fn model<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let inputs = masked_inputs(c, 2)?;
    let prefix = format!("{}/", c.path);
    c.walker.run(c.layer, &prefix, &inputs, c.training)
}

/// At inference the wrapped layer's kernel is normalised already.
fn spectral_normalisation<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    if c.training {
        return Err(c.unsupported(
            "this layer is called with training=True, so each call changes its kernel",
        ));
    }
    let output = c.delegate(c.wrapped()?, c.node)[0];
    let dtype = c.x()?.dtype();
    // Keras 3 casts the result to the input's type, and a new tensor has no mask.
    if c.version.is_keras_3() && output.value.dtype() != dtype {
        return Ok(vec![output.value.cast(dtype).into()]);
    }
    Ok(vec![output])
}

/// Runs a layer on all steps at once, as one longer batch.
fn time_distributed<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let wrapped = c.wrapped()?;
    if wrapped.has_flag_within("stateful") {
        return Err(
            c.unsupported("this layer wraps a stateful layer, so its steps depend on each other")
        );
    }
    let Flow { value: x, mask } = c.input()?;
    let steps = x.sizes(0, 2);
    let merged = |x: Expr<'b>| x.reshape_as(&[x.size(0) * x.size(1), x.sizes(2, i64::MAX)]);
    let parted = |y: Expr<'b>| y.reshape_as(&[steps, y.sizes(1, i64::MAX)]);
    // A mask of whole steps means nothing within one.
    let within = mask_of_input(c, 2)?.filter(|mask| mask.rank() > Some(2));
    let step = Flow {
        value: merged(x),
        mask: within.map(merged),
    };
    let output = |y: Flow<'b>| {
        let mask = if c.version.is_keras_3() {
            mask
        } else {
            y.mask.map(parted).or(mask.map(steps_with_anything))
        };
        let value = parted(y.value);
        Flow { value, mask }
    };
    let outputs = c.delegate(wrapped, &Node::of(step));
    Ok(outputs.into_iter().map(output).collect())
}

/// The steps of which a mask keeps any part.
fn steps_with_anything(mut mask: Expr) -> Expr {
    for _ in 2..mask.rank().unwrap_or(2) {
        mask = any_feature(mask);
    }
    mask
}
