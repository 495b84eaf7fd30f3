//! Attention.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::Reduction;
use unmoor_model::{Expr, Finding};

use super::activation::{MASKED_LOGIT, masked_softmax};
use super::basic::{size_or_any, stays_random};
use super::masks::{given, given_uncast, masked_inputs};
use super::reshaping::repeated;
use crate::Result;
use crate::config::Layer;
use crate::import::{Call, Flow};
use crate::version::Version;

/// How far each query lies after each key, \[1, queries, keys\].
fn distances<'b>(queries: Expr<'b>, keys: Expr<'b>) -> Expr<'b> {
    (queries.range().unsqueeze(&[1]) - keys.range()).unsqueeze(&[0])
}

fn dropout(c: &Call) -> Result<f64> {
    Some(c.number("dropout", 0.0)?)
        .filter(|&rate| rate == 0.0 || !c.training)
        .ok_or_else(stays_random)
}

fn outputs<'b>(output: Flow<'b>, scores: Option<Expr<'b>>) -> Vec<Flow<'b>> {
    std::iter::once(output)
        .chain(scores.map(Flow::from))
        .collect()
}

/// Attention and AdditiveAttention.
pub fn single_head<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    dropout(c)?;
    let (&[query, value @ key] | &[query, value, key]) = &masked_inputs(c, 1)?[..] else {
        return Err(Finding::invalid(
            "the layer takes a query, a value and perhaps a key",
        ));
    };
    let [q, v, k] = [query, value, key].map(|flow| flow.value.cast(c.dtype));
    let is_additive = c.layer.class == "AdditiveAttention";
    let scale = c.weight_if(
        "use_scale",
        "scale",
        &if is_additive {
            vec![size_or_any(v, -1)]
        } else {
            vec![]
        },
    )?;
    let scaled = |x: Expr<'b>| scale.map_or(x, |scale| x * scale);
    let sums = || q.unsqueeze(&[-2]) + k.unsqueeze(&[-3]);
    let scores = match c.text("score_mode", "dot")? {
        _ if is_additive => scaled(sums().tanh()).sum(-1),
        "dot" => scaled(q.matmul(k.move_axis(-1, -2))),
        "concat" => scaled(sums()).tanh().sum(-1) * c.weight("concat_score_weight", &[])?,
        _ => return Err(c.invalid("score_mode")),
    };
    let is_causal = c.flag("causal", false) | c.is_asked("use_causal_mask");
    let causal = is_causal.then(|| distances(q.size(-2), k.size(-2)).greater_equal(0));
    let mask = value
        .mask
        .map(|mask| mask.unsqueeze(&[-2]))
        .into_iter()
        .chain(causal)
        .reduce(|a, b| a & b);
    let weights = mask
        .map_or(scores, |mask| scores + (!mask).cast(c.dtype) * MASKED_LOGIT)
        .softmax(-1);
    let y = weights.matmul(v);
    let value = query
        .mask
        .map_or(y, |mask| mask.unsqueeze(&[-1]).select(y, 0));
    let mask = c.inputs()?[0]
        .mask
        .filter(|_| c.version.passes_masks_from_lists());
    Ok(outputs(
        Flow { value, mask },
        c.is_asked("return_attention_scores").then_some(weights),
    ))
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
    let (rows, outputs) = (
        kernel.sizes(0, summed).reduce_all(Reduction::Prod),
        kernel.sizes(summed, i64::MAX),
    );
    let y = x
        .reshape_as(&[x.sizes(0, -summed), rows])
        .matmul(kernel.reshape_as(&[rows, c.b.int(-1)]));
    let y = c
        .weight_if("use_bias", &format!("{part}/bias"), shape)?
        .map_or(y, |bias| y + bias.flatten());
    Ok(y.reshape_as(&[x.sizes(0, -summed), outputs]))
}

/// Whether the layer takes the masks off its inputs, and puts the query's own in place of `query_mask`.
pub fn takes_masks_away(layer: &Layer, version: Version) -> bool {
    layer.class == "MultiHeadAttention" && version >= Version(3, 8)
}

/// Which keys each query may attend to, if not all.
fn attention_mask<'b>(
    c: &Call<'_, 'b>,
    [query, value, key]: [Flow<'b>; 3],
) -> Result<Option<Expr<'b>>> {
    // Masks have reached this layer on their own since TensorFlow 2.10.
    let own = |given: Option<Expr<'b>>, flow: Flow<'b>, axis| {
        given
            .or(flow.mask.filter(|_| c.version >= Version(2, 10)))
            .map(|mask| mask.unsqueeze(&[axis]))
    };
    let distances = || distances(query.value.size(1), value.value.size(1));
    let window = c
        .option("sliding_window")
        .map(|_| c.size("sliding_window"))
        .transpose()?;
    let masks = [
        own(
            given(c, 3, "query_mask")?.filter(|_| !takes_masks_away(c.layer, c.version)),
            query,
            -1,
        ),
        own(given(c, 4, "value_mask")?, value, -2),
        own(given(c, 5, "key_mask")?, key, -2),
        c.is_asked("use_causal_mask")
            .then(|| distances().greater_equal(0)),
        window.map(|window| distances().abs().less(window)),
        given_uncast(c, 6, "attention_mask")?,
    ];
    // A sole mask reaches the softmax in its own dtype, but for MultiHeadAttention from Keras 3.7.
    let is_cast = c.layer.class == "MultiHeadAttention" && c.version >= Version(3, 7);
    let mask = masks
        .into_iter()
        .flatten()
        .reduce(|a, b| a & b.cast(DType::Bool));
    Ok(mask.map(|mask| {
        if is_cast {
            mask.cast(DType::Bool)
        } else {
            mask
        }
    }))
}

/// MultiHeadAttention and GroupQueryAttention.
pub fn multi_head<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    let needed = |position, name| c.tensor(position, name)?.ok_or_else(|| c.invalid(name));
    let (query, value) = (needed(0, "query")?, needed(1, "value")?);
    let key = c.tensor(2, "key")?.unwrap_or(value.value.into());
    let (heads, key_heads, key_size) = match &*c.layer.class {
        "MultiHeadAttention" => (
            c.size("num_heads")?,
            c.size("num_heads")?,
            c.size("key_dim")?,
        ),
        _ => (
            c.size("num_query_heads")?,
            c.size("num_key_value_heads")?,
            c.size("head_dim")?,
        ),
    };
    let value_size = c.sizes("value_dim", 1, Some(key_size))?[0];
    let (x, rank) = (query.value.cast(c.dtype), query.value.known_rank()?);
    let shared = |part, flow: Flow<'b>, size| {
        project(c, part, flow.value.cast(c.dtype), 1, &[key_heads, size])
            .map(|y| repeated(y, -2, heads / key_heads))
    };
    let q = project(c, "query", x, 1, &[heads, key_size])? * (key_size as f64).powf(-0.5);
    let (k, v) = (
        shared("key", key, key_size)?,
        shared("value", value, value_size)?,
    );

    // The attended axes go after the heads, merged into one.
    let attended = match c.option("attention_axes") {
        Some(_) => c
            .axes("attention_axes", x)?
            .into_iter()
            .map(|axis| axis as usize)
            .collect(),
        None => (1..rank.saturating_sub(1)).collect_vec(),
    };
    let order = (0..rank)
        .filter(|axis| !attended.contains(axis))
        .chain(attended.clone())
        .chain([rank])
        .collect_vec();
    let (count, outer) = (attended.len() as i64, (rank - attended.len()) as i64);
    let [q, k, v] = [q, k, v].map(|x| x.transpose(&order));
    let steps = |x: Expr<'b>| x.sizes(outer, -1);
    let rows = |x: Expr<'b>| {
        x.reshape_as(&[
            x.sizes(0, outer),
            steps(x).reduce_all(Reduction::Prod),
            x.size(-1),
        ])
    };
    let merged = rows(q).matmul(rows(k).move_axis(-1, -2));
    let scores = merged.reshape_as(&[q.sizes(0, outer), steps(q), steps(k)]);

    let widened = |mask: Expr<'b>| {
        (mask.rank().unwrap_or(0) as i64..outer + 2 * count)
            .fold(mask, |mask, _| mask.unsqueeze(&[-2 * count - 1]))
    };
    let mask = attention_mask(c, [query, value, key])?.map(widened);
    if takes_masks_away(c.layer, c.version) {
        c.importer
            .unmasked
            .borrow_mut()
            .extend([query, value, key].map(|flow| flow.value.id()));
    }
    let gives_scores = c.is_asked("return_attention_scores");
    // Keras 3's fused attention leaves a query with no key to attend to all.
    let is_fused = dropout(c)? == 0.0 && c.version >= Version(3, 7) && rank == 3 && !gives_scores;
    let weights = match mask {
        Some(mask) if is_fused => mask
            .cast(DType::Bool)
            .select(scores, MASKED_LOGIT)
            .softmax(-1),
        _ => masked_softmax(c, scores, mask, &(-count..0).collect_vec()),
    };
    let y = weights
        .reshape(merged.shape())
        .matmul(rows(v))
        .reshape_as(&[q.sizes(0, -1), v.size(-1)]);
    let mut y = y.untranspose(&order);
    if c.flag("use_gate", false) {
        y = y * project(c, "gate", x, 1, &[heads, value_size])?.sigmoid();
    }
    let shape = c.ints("output_shape")?.unwrap_or(vec![size_or_any(x, -1)]);
    let mask = query.mask.filter(|_| c.version >= Version(2, 10));
    Ok(outputs(
        Flow {
            value: project(c, "output", y, 2, &shape)?,
            mask,
        },
        gives_scores.then_some(weights),
    ))
}
