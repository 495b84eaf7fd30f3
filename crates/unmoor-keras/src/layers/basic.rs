//! Nested models, dense layers, embeddings and masks.

use itertools::Itertools;
use unmoor_model::ops::Op;
use unmoor_model::{Code, Expr, Finding};

use super::activation::activated;
use super::masks::{along_features, mask_of_input, masked_inputs};
use crate::Result;
use crate::config::Node;
use crate::import::{Call, Flow};

/// The size that a weight must have to fit an axis: any, if the axis is open.
pub fn size_or_any(x: Expr, axis: i64) -> i64 {
    x.known_size(axis).unwrap_or(-1)
}

pub fn model<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    c.importer.run(
        c.layer,
        &format!("{}/", c.path),
        &masked_inputs(c, 2)?,
        c.training,
    )
}

/// Runs a layer on all steps at once, as one longer batch.
pub fn time_distributed<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    if c.wrapped()?
        .descendants()
        .iter()
        .any(|layer| layer.flag("stateful", false))
    {
        return Err(c.unsupported("it wraps a stateful layer, so its steps depend on each other"));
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
    let of_steps = |mask: Expr<'b>| {
        (2..mask.rank().unwrap_or(2)).fold(mask, |mask, _| along_features(mask, true))
    };
    let output = |y: Flow<'b>| {
        let mask = if c.version.is_keras_3() {
            mask
        } else {
            y.mask.map(parted).or(mask.map(of_steps))
        };
        Flow {
            value: parted(y.value),
            mask: mask.filter(|_| c.version.passes_masks_along_sequences()),
        }
    };
    Ok(c.delegate(c.wrapped()?, &Node::of(step))
        .into_iter()
        .map(output)
        .collect())
}

/// The finding for a layer that stays random when the model predicts.
pub fn stays_random() -> Finding {
    let cause = "the model calls this layer with training=True, so its output is random";
    Finding::new(
        Code::TrainingMode,
        cause,
        "Build the model without training=True, load the weights, and save it.",
    )
}

/// Dropout and its kin, which do nothing at inference.
pub fn noise<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    c.ignoring("noise_shape data_format");
    let strength =
        c.number("rate", 0.0)? + c.number("stddev", 0.0)? + c.number("drop_path_rate", 0.0)?;
    if c.training && strength > 0.0 {
        Err(stays_random())
    } else {
        c.x()
    }
}

pub fn dense<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, units) = (c.float()?, c.size("units")?);
    let kernel = c.weight("kernel", &[size_or_any(x, -1), units])?;
    activated(c, c.biased(x.matmul(kernel), &[units])?)
}

pub fn einsum_dense<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (x, equation) = (c.ignoring("output_shape").float()?, c.text("equation", "")?);
    let terms = equation
        .split_once("->")
        .and_then(|(operands, result)| Some((operands.split_once(',')?.1, result)));
    let (kernel, result) = terms.ok_or_else(|| c.invalid("equation"))?;
    let y = c.b.emit(
        Op::Einsum(spelt_out(equation, x)?),
        &[x, c.weight("kernel", &vec![-1; kernel.len()])?],
    );
    let axes = c.text("bias_axes", "")?;
    let letters = result.trim_matches('.');
    let Some(first) = letters.find(|letter| axes.contains(letter)) else {
        return activated(c, y);
    };
    let hidden = y.known_rank()?.saturating_sub(letters.len());
    let (before, after) = if result.starts_with('.') {
        (hidden, 0)
    } else {
        (0, hidden)
    };
    let size = |(at, letter): (usize, char)| {
        if axes.contains(letter) {
            size_or_any(y, (before + at) as i64)
        } else {
            1
        }
    };
    let shape = letters
        .char_indices()
        .skip(first)
        .map(size)
        .chain(vec![1; after])
        .collect_vec();
    activated(c, y + c.weight("bias", &shape)?)
}

/// An equation with letters in place of the dots in its first term.
fn spelt_out(equation: &str, x: Expr) -> Result<String> {
    let named = equation
        .chars()
        .take_while(|&letter| letter != ',')
        .filter(char::is_ascii_alphabetic)
        .count();
    let free = ('a'..='z')
        .chain('A'..='Z')
        .filter(|&letter| !equation.contains(letter));
    Ok(equation.replace(
        "...",
        &free
            .take(x.known_rank()?.saturating_sub(named))
            .collect::<String>(),
    ))
}

pub fn embedding<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let (x, shape) = (
        c.input()?.value,
        [c.size("input_dim")?, c.size("output_dim")?],
    );
    let (table, is_tied) = (c.weight("embeddings", &shape)?, c.flag("tie_weights", true));
    let (cap, masks_zero) = (
        c.ignoring("reverse_dtype").number("logit_soft_cap", 0.0)?,
        c.flag("mask_zero", false),
    );
    if c.is_asked("reverse") {
        let kernel = if is_tied {
            table.transpose(&[1, 0])
        } else {
            c.weight("reverse_embeddings", &[shape[1], shape[0]])?
        };
        let logits = x.cast(c.dtype).matmul(kernel);
        return Ok(vec![
            if cap == 0.0 {
                logits
            } else {
                (logits / cap).tanh() * cap
            }
            .into(),
        ]);
    }
    Ok(vec![Flow {
        value: table.gather(x, 0),
        mask: masks_zero.then(|| !x.equal(0)),
    }])
}
