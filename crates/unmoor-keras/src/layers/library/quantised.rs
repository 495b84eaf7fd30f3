//! Wrappers, and the rounding by which a model is trained for quantisation. A tensor is rounded if
//! its layer has a range for it, in the weights `NAME_min` and `NAME_max`.

use unmoor_model::Expr;
use unmoor_ops::NamedCall;

use crate::Result;
use crate::layers::Formula::{Many, One};
use crate::layers::activation::activated;
use crate::layers::{Call, Entry, Flow, Mask};

pub const RANGE_ENDS: [&str; 2] = ["_min", "_max"];

/// It calls the layer inside it, whose weights have been changed already.
pub const WRAPPER: Entry = Entry {
    classes: &["Wrapper"],
    formula: Many(wrapper),
    mask: Mask::OfWrapped,
    ..Entry::PLAIN
};

pub const QUANTISER: Entry = Entry {
    classes: &["QuantizeLayer"],
    formula: One(|c| {
        let bits = c.size("num_bits")?;
        rounded(c, "output", c.float()?, bits, c.flag("narrow_range", false))
    }),
    ..Entry::PLAIN
};

pub const QUANTISED_ACTIVATION: Entry = Entry {
    classes: &["QuantizeAwareActivation"],
    formula: One(|c| {
        let x = rounded(c, "pre_activation", c.float()?, 8, false)?;
        rounded(c, "post_activation", activated(c, x)?, 8, false)
    }),
    ..Entry::PLAIN
};

fn rounded<'b>(
    c: &Call<'_, 'b>,
    name: &str,
    x: Expr<'b>,
    bits: i64,
    is_narrow: bool,
) -> Result<Expr<'b>> {
    let [low, high] = RANGE_ENDS.map(|end| format!("{name}{end}"));
    let Some(stored) = c.stored(&low)? else {
        return Ok(x);
    };
    let (op, shape): (&str, &[i64]) = match stored.shape() {
        [] => ("FakeQuantWithMinMaxVars", &[]),
        _ => ("FakeQuantWithMinMaxVarsPerChannel", &[-1]),
    };
    NamedCall::new(c.b, op)
        .inputs(&[x, c.weight(&low, shape)?, c.weight(&high, shape)?])
        .attr("num_bits", bits)
        .attr("narrow_range", is_narrow)
        .single()
}

/// A weight as its layer uses it.
pub fn as_trained<'b>(c: &Call<'_, 'b>, name: &str, weight: Expr<'b>) -> Result<Expr<'b>> {
    rounded(c, name, weight, 8, true)
}

fn wrapper<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    for key in c.node.named.keys() {
        c.ignore(&[key]);
    }
    let mut outputs = c.delegate(c.wrapped()?, c.node);
    // Each wrapper has its own way with masks, and releases differ.
    if c.training
        || c.node
            .tensors()
            .iter()
            .chain(&outputs)
            .any(|flow| flow.mask.is_some())
    {
        return Err(c.unsupported(
            "unmoor does not convert this wrapper when its layer has a mask, or is called \
                with training=True",
        ));
    }
    for output in &mut outputs {
        output.value = rounded(c, "output", output.value, 8, false)?;
    }
    Ok(outputs)
}
