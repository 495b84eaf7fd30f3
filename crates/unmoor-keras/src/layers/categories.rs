//! Bins, and the ways to encode indices.

use serde_json::Value;
use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::Reduction;

use super::Formula::One;
use super::{Adjustment, Call, DtypeOption, Entry, Extras, Keras3};
use crate::Result;
use crate::config::dtype_named;
use crate::version::Version;

pub const ENTRIES: &[&Entry] = &[
    &Entry {
        classes: &["CategoryEncoding"],
        options: &[&["num_tokens", "output_mode", "sparse"]],
        renamed_options: &[("max_tokens", "num_tokens")],
        dtype: DtypeOption::Result,
        formula: One(category_encoding),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["Discretization"],
        options: &[
            &["bin_boundaries", "num_bins", "epsilon"],
            &["output_mode", "sparse"],
        ],
        unread_options: &["num_bins", "epsilon"],
        renamed_options: &[("bins", "bin_boundaries")],
        dtype: DtypeOption::Implied,
        extras: Extras::Unread,
        formula: One(discretisation),
        keras_3: Keras3::Adjusted(Adjustment::NeedBoundaries),
        ..Entry::PLAIN
    },
];

/// Encodes indices as the layer's `output_mode` says. A negative index counts for nothing.
pub fn encoded<'b>(
    c: &Call<'_, 'b>,
    indices: Expr<'b>,
    depth: i64,
    default_mode: &str,
    dtype: DType,
) -> Result<Expr<'b>> {
    let hot = |indices: Expr<'b>| indices.one_hot(c.b.int(depth)).cast(dtype);
    let mode = c.option("output_mode").and_then(Value::as_str);
    let is_column = indices.rank() > Some(1) && indices.known_size(-1) == Some(1);
    match mode.unwrap_or(default_mode) {
        "int" => Ok(indices),
        "one_hot" if is_column => Ok(hot(indices.squeeze(&[-1]))),
        "one_hot" => Ok(hot(indices)),
        _ if indices.rank() > Some(2) => {
            Err(c.unsupported("unmoor cannot count tokens in an input of more than two axes"))
        }
        mode => pooled(c, mode, depth, |kind| {
            hot(indices).reduce(kind, &[-2], false)
        }),
    }
}

/// The weight of each token under `tf_idf`, from the file or else from the config.
fn idf_weights<'b>(c: &Call<'_, 'b>, depth: i64) -> Result<Expr<'b>> {
    if let Ok(given) = c.constant("idf_weights", DType::F32)
        && given.known_size(0) == Some(depth)
        && c.stored("idf_weights")?.is_none()
    {
        return Ok(given);
    }
    Ok(c.weight("idf_weights", &[-1])?.fit_axis(0, c.b.int(depth)))
}

/// Encodes all tokens of an example at once. `reduced` reduces their one-hot rows.
pub fn pooled<'b>(
    c: &Call<'_, 'b>,
    mode: &str,
    depth: i64,
    reduced: impl Fn(Reduction) -> Expr<'b>,
) -> Result<Expr<'b>> {
    match mode {
        "multi_hot" | "binary" => Ok(reduced(Reduction::Max)),
        "count" => Ok(reduced(Reduction::Sum)),
        "tf_idf" => {
            let weights = idf_weights(c, depth)?;
            Ok(reduced(Reduction::Sum).cast(weights.dtype()) * weights)
        }
        _ => Err(c.invalid("output_mode")),
    }
}

/// The same for the layers that Keras 3 encodes itself, and not through TensorFlow. Before 3.4,
/// their `one_hot` keeps a last axis of size one.
fn encoded_by_keras<'b>(
    c: &Call<'_, 'b>,
    indices: Expr<'b>,
    depth: i64,
    default_mode: &str,
    dtype: DType,
) -> Result<Expr<'b>> {
    let is_early = (Version(3, 0)..Version(3, 4)).contains(&c.version);
    if is_early && c.text("output_mode", "")? == "one_hot" {
        return Ok(indices.one_hot(c.b.int(depth)).cast(dtype));
    }
    encoded(c, indices, depth, default_mode, dtype)
}

fn category_encoding<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let dtype = c.layer.policy().and_then(dtype_named).unwrap_or(c.dtype);
    let indices = c.input()?.value.long();
    encoded_by_keras(c, indices, c.size("num_tokens")?, "multi_hot", dtype)
}

fn discretisation<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let mut x = c.input()?.value;
    // Keras 3 always rounds to float32 first, and Keras 2 does if that is the layer's type.
    let is_rounded = c.version.is_keras_3() || c.layer.policy() == Some("float32");
    if is_rounded || x.dtype() != DType::F64 {
        x = x.cast(DType::F32);
    }
    let bounds = c.constant("bin_boundaries", DType::F32)?;
    let is_past = !x.unsqueeze(&[-1]).less(bounds.cast(x.dtype()));
    let mut bins = is_past.long().sum(-1);
    if c.version >= Version(3, 12) {
        bins = bins.cast(DType::I32);
    }
    let depth = bounds.known_size(0).unwrap_or(0) + 1;
    encoded_by_keras(c, bins, depth, "int", DType::F32)
}
