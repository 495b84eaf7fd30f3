//! keras-tcn's network, and its residual blocks.

use unmoor_model::Expr;

use super::through;
use crate::Result;
use crate::config::Node;
use crate::layers::Formula::{Many, One};
use crate::layers::activation::activated;
use crate::layers::{Call, Entry, Flow, Mask};

pub const TEMPORAL_NETWORK: Entry = Entry {
    classes: &["TCN"],
    formula: One(network),
    ..Entry::PLAIN
};

/// It gives its result, and then the same without the shortcut.
pub const RESIDUAL_BLOCK: Entry = Entry {
    classes: &["ResidualBlock"],
    formula: Many(block),
    mask: Mask::Drops,
    ..Entry::PLAIN
};

fn block<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let Some((shortcut, steps)) = c.layer.inner.split_last() else {
        return Err(c.invalid("layers"));
    };
    let x = c.float()?;
    let mut y = x;
    for step in steps.chunks(2) {
        y = activated(c, step.iter().fold(y, |y, part| through(c, part, y)))?;
    }
    // The library applies the activation once more here.
    y = activated(c, y)?;
    let result = activated(c, through(c, shortcut, x) + y)?;
    Ok(vec![result.into(), y.into()])
}

fn network<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    if c.training {
        return Err(c.unsupported(
            "unmoor does not convert this layer when it is called with training=True",
        ));
    }
    let mut x = c.float()?;
    if c.flag("go_backwards", false) {
        x = x.reverse(&[1]);
    }
    let mut skipped = Vec::new();
    for block in &c.layer.inner {
        let outputs = c.delegate(block, &Node::of(x.into()));
        x = outputs[0].value;
        skipped.push(outputs[outputs.len() - 1].value);
    }
    if c.flag("use_skip_connections", false) {
        x = skipped
            .into_iter()
            .reduce(|sum, term| sum + term)
            .unwrap_or(x);
    }
    let is_centred = c.text("padding", "causal")? == "same";
    Ok(match c.flag("return_sequences", false) {
        true => x,
        false if is_centred => x.gather((x.size(1) / 2).sole(), 1),
        false => x.at(-1, 1),
    })
}
