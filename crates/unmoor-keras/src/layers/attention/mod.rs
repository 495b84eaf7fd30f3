//! Attention. This file has the layers with one head.

mod multi_head;

pub use multi_head::takes_masks_away;
use multi_head::{GROUPED_QUERY, MULTI_HEAD};
use unmoor_model::{Expr, Finding};

use super::Formula::Many;
use super::activation_layers::MASKED_LOGIT;
use super::basic::size_or_any;
use super::masks::masked_inputs;
use super::noise::stays_random;
use super::{Call, Entry, Flow, Mask, Slots};
use crate::Result;
use crate::version::Version;

const SINGLE_HEAD: Entry = Entry {
    telltale: Some("use_scale"),
    weights: single_head_weights,
    mask: Mask::OfListedQuery,
    ..Entry::PLAIN
};

pub const ENTRIES: &[&Entry] = &[
    &MULTI_HEAD,
    &GROUPED_QUERY,
    &Entry {
        classes: &["Attention"],
        options: &[&["use_scale", "score_mode", "dropout", "seed"]],
        formula: Many(|c| single_head(c, plain_scores)),
        ..SINGLE_HEAD
    },
    &Entry {
        classes: &["AdditiveAttention"],
        options: &[&["use_scale", "dropout", "seed"]],
        unread_options: &["score_mode"],
        formula: Many(|c| single_head(c, additive_scores)),
        ..SINGLE_HEAD
    },
];

fn single_head_weights(slots: &mut Slots) {
    if slots.layer.flag("use_scale", false) {
        slots.add("scale");
    }
    if slots.layer.text("score_mode") == Some("concat") {
        slots.add("concat_score_weight");
    }
}

/// How far each query lies after each key, \[1, queries, keys\].
fn distances<'b>(queries: Expr<'b>, keys: Expr<'b>) -> Expr<'b> {
    (queries.range().unsqueeze(&[1]) - keys.range()).unsqueeze(&[0])
}

/// The rate of the layer's dropout, which must not be at work.
fn dropout(c: &Call) -> Result<f64> {
    let rate = c.number("dropout", 0.0)?;
    if c.training && rate != 0.0 {
        return Err(stays_random());
    }
    Ok(rate)
}

/// The output, followed by the weights of the attention if the call asks for them.
fn outputs<'b>(c: &Call<'_, 'b>, output: Flow<'b>, weights: Expr<'b>) -> Vec<Flow<'b>> {
    if c.is_asked("return_attention_scores") {
        vec![output, weights.into()]
    } else {
        vec![output]
    }
}

/// The sum of each query with each key.
fn pairwise_sums<'b>(queries: Expr<'b>, keys: Expr<'b>) -> Expr<'b> {
    queries.unsqueeze(&[-2]) + keys.unsqueeze(&[-3])
}

fn plain_scores<'b>(c: &Call<'_, 'b>, [q, _, k]: [Expr<'b>; 3]) -> Result<Expr<'b>> {
    let scale = c.weight_if("use_scale", "scale", &[])?;
    let scaled = |x: Expr<'b>| scale.map_or(x, |scale| x * scale);
    match c.text("score_mode", "dot")? {
        "dot" => Ok(scaled(q.matmul(k.move_axis(-1, -2)))),
        "concat" => {
            let sums = scaled(pairwise_sums(q, k)).tanh().sum(-1);
            Ok(sums * c.weight("concat_score_weight", &[])?)
        }
        _ => Err(c.invalid("score_mode")),
    }
}

fn additive_scores<'b>(c: &Call<'_, 'b>, [q, v, k]: [Expr<'b>; 3]) -> Result<Expr<'b>> {
    let scale = c.weight_if("use_scale", "scale", &[size_or_any(v, -1)])?;
    let terms = pairwise_sums(q, k).tanh();
    Ok(scale.map_or(terms, |scale| terms * scale).sum(-1))
}

/// `score` is given the queries, the values and the keys.
fn single_head<'b>(
    c: &Call<'_, 'b>,
    score: fn(&Call<'_, 'b>, [Expr<'b>; 3]) -> Result<Expr<'b>>,
) -> Result<Vec<Flow<'b>>> {
    dropout(c)?;
    let (&[query, value @ key] | &[query, value, key]) = &masked_inputs(c, 1)?[..] else {
        let cause = "the layer must be called with a query, a value and optionally a key";
        return Err(Finding::invalid(cause));
    };
    let [q, v, k] = [query, value, key].map(|flow| flow.value.cast(c.dtype));
    let scores = score(c, [q, v, k])?;
    let is_causal = c.flag("causal", false) | c.is_asked("use_causal_mask");
    let causal = is_causal.then(|| distances(q.size(-2), k.size(-2)).greater_equal(0));
    let of_values = value.mask.map(|mask| mask.unsqueeze(&[-2]));
    let weights = match of_values.into_iter().chain(causal).reduce(|a, b| a & b) {
        Some(mask) if c.version >= Version(3, 16) => {
            mask.select(mask.select(scores, MASKED_LOGIT).softmax(-1), 0)
        }
        Some(mask) => (scores + (!mask).cast(c.dtype) * MASKED_LOGIT).softmax(-1),
        None => scores.softmax(-1),
    };
    let mut y = weights.matmul(v);
    if let Some(mask) = query.mask {
        y = mask.unsqueeze(&[-1]).select(y, 0);
    }
    let mask = c.inputs()?[0].mask;
    Ok(outputs(c, Flow { value: y, mask }, weights))
}
