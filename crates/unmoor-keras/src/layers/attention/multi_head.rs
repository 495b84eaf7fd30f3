//! MultiHeadAttention and GroupQueryAttention.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::Reduction;

use super::{distances, dropout, outputs};
use crate::Result;
use crate::config::Layer;
use crate::layers::Formula::Many;
use crate::layers::activation_layers::{MASKED_LOGIT, masked_softmax};
use crate::layers::basic::size_or_any;
use crate::layers::masks::{given, given_uncast};
use crate::layers::reshaping::repeated;
use crate::layers::slots::kernel_and_bias;
use crate::layers::{Call, Entry, Flow, Keras3, Mask, Slots};
use crate::version::Version;

pub const MULTI_HEAD: Entry = Entry {
    classes: &["MultiHeadAttention"],
    telltale: Some("key_dim"),
    options: &[
        &["num_heads", "key_dim", "value_dim", "use_bias"],
        &["output_shape", "attention_axes", "dropout", "seed"],
    ],
    weights: |slots| projection_weights(slots, ""),
    formula: Many(|c| attend(c, ["num_heads", "num_heads", "key_dim"])),
    mask: Mask::OfQuery,
    can_always_train: true,
    ..Entry::PLAIN
};

pub const GROUPED_QUERY: Entry = Entry {
    classes: &["GroupedQueryAttention"],
    earlier_names: &["GroupQueryAttention"],
    weights: |slots| projection_weights(slots, "_"),
    formula: Many(|c| attend(c, ["num_query_heads", "num_key_value_heads", "head_dim"])),
    mask: Mask::OfQuery,
    keras_3: Keras3::New,
    module: "keras.src.layers.attention.grouped_query_attention",
    ..Entry::PLAIN
};

/// Each projection is a dense layer, under an attribute that starts with `privacy`.
fn projection_weights(slots: &mut Slots, privacy: &str) {
    for part in ["query", "key", "gate", "value", "output"] {
        let is_gate = part == "gate";
        if is_gate && !slots.layer.flag("use_gate", false) {
            continue;
        }
        let privacy = if is_gate { "_" } else { privacy };
        slots.under_attribute(&format!("{privacy}{part}_dense"));
        slots.of_part(part);
        kernel_and_bias(slots);
    }
}

/// Whether the layer takes the masks off its inputs, and puts the query's own in place of
/// `query_mask`.
pub fn takes_masks_away(layer: &Layer, version: Version) -> bool {
    layer.is(&MULTI_HEAD) && version >= Version(3, 8)
}

/// A product with the kernel of one part, which takes the last `summed` axes of `x` to `shape`.
fn project<'b>(
    c: &Call<'_, 'b>,
    part: &str,
    x: Expr<'b>,
    summed: i64,
    shape: &[i64],
) -> Result<Expr<'b>> {
    let inputs = (-summed..0).map(|axis| size_or_any(x, axis)).collect_vec();
    let kernel = c.weight(&format!("{part}/kernel"), &[&inputs, shape].concat())?;
    let rows = kernel.sizes(0, summed).reduce_all(Reduction::Prod);
    let outputs = kernel.sizes(summed, i64::MAX);
    let flat = x.reshape_as(&[x.sizes(0, -summed), rows]);
    let mut y = flat.matmul(kernel.reshape_as(&[rows, c.b.int(-1)]));
    if let Some(bias) = c.weight_if("use_bias", &format!("{part}/bias"), shape)? {
        y = y + bias.flatten();
    }
    Ok(y.reshape_as(&[x.sizes(0, -summed), outputs]))
}

/// Which keys each query may attend to, if not all.
fn attention_mask<'b>(
    c: &Call<'_, 'b>,
    [query, value, key]: [Flow<'b>; 3],
) -> Result<Option<Expr<'b>>> {
    // Masks have reached this layer on their own since TensorFlow 2.10.
    let reads_own_masks = c.version >= Version(2, 10);
    let along = |axis, given: Option<Expr<'b>>, input: Flow<'b>| {
        let own = if reads_own_masks { input.mask } else { None };
        given.or(own).map(|mask| mask.unsqueeze(&[axis]))
    };
    let distances = || distances(query.value.size(1), value.value.size(1));
    let window = c.optional_size("sliding_window")?;
    let mut query_mask = given(c, 3, "query_mask")?;
    if takes_masks_away(c.layer, c.version) {
        query_mask = None;
    }
    let is_causal = c.is_asked("use_causal_mask");
    let masks = [
        along(-1, query_mask, query),
        along(-2, given(c, 4, "value_mask")?, value),
        along(-2, given(c, 5, "key_mask")?, key),
        is_causal.then(|| distances().greater_equal(0)),
        window.map(|window| distances().abs().less(window)),
        given_uncast(c, 6, "attention_mask")?,
    ];
    let masks = masks.into_iter().flatten();
    let mask = masks.reduce(|a, b| a & b.cast(DType::Bool));
    // A sole mask reaches the softmax in its own dtype, but for MultiHeadAttention from Keras 3.7.
    if c.layer.is(&MULTI_HEAD) && c.version >= Version(3, 7) {
        return Ok(mask.map(|mask| mask.cast(DType::Bool)));
    }
    Ok(mask)
}

/// The axes of the query over which the layer attends.
fn attended_axes(c: &Call, query: Expr) -> Result<Vec<usize>> {
    if c.option("attention_axes").is_none() {
        return Ok((1..query.known_rank()?.saturating_sub(1)).collect());
    }
    let axes = c.axes("attention_axes", query)?;
    Ok(axes.into_iter().map(|axis| axis as usize).collect())
}

/// Turns scores, whose last `count` axes run over the keys, into weights.
fn normalised<'b>(
    c: &Call<'_, 'b>,
    scores: Expr<'b>,
    mask: Option<Expr<'b>>,
    count: i64,
    query_rank: usize,
) -> Result<Expr<'b>> {
    // Keras 3's fused attention leaves a query with no key to attend to all.
    let is_fused = dropout(c)? == 0.0
        && c.version >= Version(3, 7)
        && query_rank == 3
        && !c.is_asked("return_attention_scores");
    if is_fused && let Some(mask) = mask {
        let logits = mask.cast(DType::Bool).select(scores, MASKED_LOGIT);
        return Ok(logits.softmax(-1));
    }
    Ok(masked_softmax(c, scores, mask, &(-count..0).collect_vec()))
}

/// `sizes` names the options with the number of heads for queries, the number for keys, and the
/// size of a key.
fn attend<'b>(c: &Call<'_, 'b>, sizes: [&str; 3]) -> Result<Vec<Flow<'b>>> {
    let needed = |position, name| c.tensor(position, name)?.ok_or_else(|| c.invalid(name));
    let query = needed(0, "query")?;
    let value = needed(1, "value")?;
    let key = c.tensor(2, "key")?.unwrap_or(value.value.into());
    let heads = c.size(sizes[0])?;
    let key_heads = c.size(sizes[1])?;
    let key_size = c.size(sizes[2])?;
    let value_size = c.size_or("value_dim", key_size)?;

    let x = query.value.cast(c.dtype);
    let rank = query.value.known_rank()?;
    let for_each_head = |part, input: Flow<'b>, size| -> Result<_> {
        let y = project(c, part, input.value.cast(c.dtype), 1, &[key_heads, size])?;
        Ok(repeated(y, -2, heads / key_heads))
    };
    let q = project(c, "query", x, 1, &[heads, key_size])? * (key_size as f64).powf(-0.5);
    let k = for_each_head("key", key, key_size)?;
    let v = for_each_head("value", value, value_size)?;

    // The attended axes go after the heads, merged into one.
    let attended = attended_axes(c, x)?;
    let others = (0..rank).filter(|axis| !attended.contains(axis));
    let order = others.chain(attended.clone()).chain([rank]).collect_vec();
    let count = attended.len() as i64;
    let outer = rank as i64 - count;
    let [q, k, v] = [q, k, v].map(|x| x.transpose(&order));
    let steps = |x: Expr<'b>| x.sizes(outer, -1);
    let rows = |x: Expr<'b>| {
        let leading = x.sizes(0, outer);
        x.reshape_as(&[leading, steps(x).reduce_all(Reduction::Prod), x.size(-1)])
    };
    let merged = rows(q).matmul(rows(k).move_axis(-1, -2));
    let scores = merged.reshape_as(&[q.sizes(0, outer), steps(q), steps(k)]);

    let widened = |mut mask: Expr<'b>| {
        for _ in mask.rank().unwrap_or(0) as i64..outer + 2 * count {
            mask = mask.unsqueeze(&[-2 * count - 1]);
        }
        mask
    };
    let mask = attention_mask(c, [query, value, key])?.map(widened);
    if takes_masks_away(c.layer, c.version) {
        let inputs = [query, value, key].map(|flow| flow.value.id());
        c.context().unmasked.borrow_mut().extend(inputs);
    }
    let weights = normalised(c, scores, mask, count, rank)?;

    let y = weights.reshape(merged.shape()).matmul(rows(v));
    let y = y.reshape_as(&[q.sizes(0, -1), v.size(-1)]);
    let mut y = y.untranspose(&order);
    if c.flag("use_gate", false) {
        y = y * project(c, "gate", x, 1, &[heads, value_size])?.sigmoid();
    }
    let shape = c.ints("output_shape")?.unwrap_or(vec![size_or_any(x, -1)]);
    let output = Flow {
        value: project(c, "output", y, 2, &shape)?,
        mask: query.mask,
    };
    Ok(outputs(c, output, weights))
}
