//! Vocabularies, bins and categories.

use itertools::Itertools;
use serde_json::Value;
use unmoor_graph::{DType, Tensor};
use unmoor_model::ops::Reduction;
use unmoor_model::{Code, Expr, Finding};

use crate::Result;
use crate::config::json;
use crate::import::{Call, dtype_named};
use crate::version::Version;

/// Encodes indices as the layer's `output_mode` says. A negative index counts for nothing.
fn encoded<'b>(
    c: &Call<'_, 'b>,
    indices: Expr<'b>,
    depth: i64,
    default: &str,
    dtype: DType,
) -> Result<Expr<'b>> {
    let hot = |indices: Expr<'b>| indices.one_hot(c.b.int(depth)).cast(dtype);
    match c.option("output_mode").and_then(Value::as_str).unwrap_or(default) {
        "int" => Ok(indices),
        "one_hot" if indices.rank() > Some(1) && indices.known_size(-1) == Some(1) => {
            Ok(hot(indices.squeeze(&[-1])))
        }
        "one_hot" => Ok(hot(indices)),
        _ if indices.rank() > Some(2) => Err(c.unsupported("it counts tokens in an input of over two axes")),
        "multi_hot" | "binary" => Ok(hot(indices).reduce(Reduction::Max, &[-2], false)),
        "count" => Ok(hot(indices).sum(-2)),
        "tf_idf" => {
            let given = c.option("idf_weights").and_then(|json| c.array(json, DType::F32));
            let weights = match given.filter(|given| given.known_size(0) == Some(depth)) {
                Some(given) if c.stored("idf_weights")?.is_none() => given,
                _ => c.weight("idf_weights", &[-1])?.fit_axis(0, c.b.int(depth)),
            };
            Ok(hot(indices).sum(-2).cast(weights.dtype()) * weights)
        }
        _ => Err(c.invalid("output_mode")),
    }
}

pub fn category_encoding<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let dtype = c.layer.policy().and_then(dtype_named).unwrap_or(c.dtype);
    encoded(c, c.input()?.value.long(), c.size("num_tokens")?, "multi_hot", dtype)
}

pub fn discretisation<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.ignoring("num_bins epsilon").input()?.value;
    let x = if x.dtype() == DType::F64 { x } else { x.cast(DType::F32) };
    let bounds = c
        .option("bin_boundaries")
        .and_then(|json| c.array(json, DType::F32))
        .ok_or_else(|| c.invalid("bin_boundaries"))?;
    let bins = (!x.unsqueeze(&[-1]).less(bounds.cast(x.dtype()))).long().sum(-1);
    let bins = if c.version >= Version(3, 12) { bins.cast(DType::I32) } else { bins };
    encoded(c, bins, bounds.known_size(0).unwrap_or(0) + 1, "int", DType::F32)
}

/// A token as text, so that those of a config and of a vocabulary file compare.
fn spelt(token: &Value) -> String {
    token.as_str().map_or_else(|| token.to_string(), str::to_owned)
}

/// The vocabulary, without the tokens that Keras puts before it.
fn vocabulary(c: &Call, leading: &[String]) -> Result<Vec<String>> {
    let mut tokens = match (c.option("vocabulary"), c.stored("vocabulary")?) {
        (Some(listed @ Value::Array(_)), _) => json::leaves(listed).into_iter().map(spelt).collect_vec(),
        (_, Some(file)) => {
            file.strings().iter().map(|line| String::from_utf8_lossy(line).into_owned()).collect()
        }
        _ => {
            let advice = "Save the model as .keras or as a SavedModel, with the vocabulary given as a list or adapted.";
            return Err(Finding::new(Code::MissingWeights, "the file does not hold its vocabulary", advice));
        }
    };
    if tokens.starts_with(leading) {
        tokens.drain(..leading.len());
    }
    Ok(tokens)
}

pub fn lookup<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    c.ignoring("vocabulary_dtype vocabulary_size encoding has_input_vocabulary idf_weights salt");
    let (is_text, gives_index) = (c.layer.class == "StringLookup", c.text("output_mode", "int")? == "int");
    let (mask, unknown) =
        (c.option("mask_token").map(spelt), c.option("oov_token").map(spelt).unwrap_or_default());
    let buckets = c.ints("num_oov_indices")?.and_then(|count| count.first().copied()).unwrap_or(1);
    if !(0..1 << 20).contains(&buckets) || buckets as usize * unknown.len() > 1 << 24 {
        return Err(c.invalid("num_oov_indices"));
    }
    let leading = mask
        .iter()
        .filter(|_| gives_index)
        .cloned()
        .chain(vec![unknown.clone(); buckets as usize])
        .collect_vec();
    let (tokens, first) = (vocabulary(c, &leading)?, leading.len() as i64);
    c.b.count_work(leading.len() + tokens.len() / 16);
    let tensor = |tokens: Vec<String>| match is_text {
        true => Ok(Tensor::from_strings(tokens.into_iter().map(Into::into).collect())),
        false => {
            let ints: Vec<i64> = tokens
                .iter()
                .map(|token| token.parse().map_err(|_| c.invalid("vocabulary")))
                .try_collect()?;
            Ok::<_, Finding>(Tensor::from_ints(DType::I64, ints))
        }
    };
    let (x, count) = (c.input()?.value, tokens.len() as i64);
    let depth = if c.flag("pad_to_max_tokens", false) { c.size("max_tokens")? } else { first + count };
    let is_hashed = c.ignoring("max_tokens").text("oov_method", "floormod")? == "farmhash" || is_text;
    if c.flag("invert", false) {
        let (x, table) = (x.long(), tensor([leading, tokens, vec![unknown]].concat())?);
        return Ok(c
            .b
            .constant(table)
            .gather((x.greater_equal(0) & x.less(first + count)).select(x, first + count), 0));
    }
    let otherwise = match buckets {
        0 => c.b.int(-1),
        1 => c.b.int(first - 1),
        _ if is_hashed => {
            return Err(c.unsupported("it hashes unknown tokens, and ONNX has no op for that hash function"));
        }
        _ => x.long() % buckets + (first - buckets),
    };
    let position = x.position_in(&tensor(tokens.into_iter().chain(mask.clone()).collect())?);
    let mut indices = position.less(count).select(position + first, otherwise);
    if mask.is_some() {
        indices = (!position.equal(count)).select(indices, if gives_index { 0 } else { -1 });
    }
    encoded(c, indices, depth, "int", if c.version.is_keras_3() { DType::I64 } else { DType::F32 })
}
