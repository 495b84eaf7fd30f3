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
pub fn encoded<'b>(
    c: &Call<'_, 'b>,
    indices: Expr<'b>,
    depth: i64,
    default: &str,
    dtype: DType,
) -> Result<Expr<'b>> {
    let hot = |indices: Expr<'b>| indices.one_hot(c.b.int(depth)).cast(dtype);
    match c
        .option("output_mode")
        .and_then(Value::as_str)
        .unwrap_or(default)
    {
        "int" => Ok(indices),
        "one_hot" if indices.rank() > Some(1) && indices.known_size(-1) == Some(1) => {
            Ok(hot(indices.squeeze(&[-1])))
        }
        "one_hot" => Ok(hot(indices)),
        _ if indices.rank() > Some(2) => {
            Err(c.unsupported("it counts tokens in an input of over two axes"))
        }
        mode => pooled(c, mode, depth, |kind| {
            hot(indices).reduce(kind, &[-2], false)
        }),
    }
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
            let given = c
                .option("idf_weights")
                .and_then(|json| c.array(json, DType::F32));
            let weights = match given.filter(|given| given.known_size(0) == Some(depth)) {
                Some(given) if c.stored("idf_weights")?.is_none() => given,
                _ => c.weight("idf_weights", &[-1])?.fit_axis(0, c.b.int(depth)),
            };
            Ok(reduced(Reduction::Sum).cast(weights.dtype()) * weights)
        }
        _ => Err(c.invalid("output_mode")),
    }
}

pub fn category_encoding<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let dtype = c.layer.policy().and_then(dtype_named).unwrap_or(c.dtype);
    encoded(
        c,
        c.input()?.value.long(),
        c.size("num_tokens")?,
        "multi_hot",
        dtype,
    )
}

pub fn discretisation<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.ignoring("num_bins epsilon").input()?.value;
    let x = if x.dtype() == DType::F64 {
        x
    } else {
        x.cast(DType::F32)
    };
    let bounds = c
        .option("bin_boundaries")
        .and_then(|json| c.array(json, DType::F32))
        .ok_or_else(|| c.invalid("bin_boundaries"))?;
    let bins = (!x.unsqueeze(&[-1]).less(bounds.cast(x.dtype())))
        .long()
        .sum(-1);
    let bins = if c.version >= Version(3, 12) {
        bins.cast(DType::I32)
    } else {
        bins
    };
    encoded(
        c,
        bins,
        bounds.known_size(0).unwrap_or(0) + 1,
        "int",
        DType::F32,
    )
}

/// A token as text, so that those of a config and of a vocabulary file compare.
fn spelt(token: &Value) -> String {
    token
        .as_str()
        .map_or_else(|| token.to_string(), str::to_owned)
}

/// The layer's tokens, without those that Keras puts before them.
fn own_tokens(c: &Call, leading: &[String]) -> Result<Vec<String>> {
    let mut tokens = match (c.option("vocabulary"), c.stored("vocabulary")?) {
        (Some(listed @ Value::Array(_)), _) => {
            json::leaves(listed).into_iter().map(spelt).collect_vec()
        }
        (_, Some(file)) => file
            .strings()
            .iter()
            .map(|line| String::from_utf8_lossy(line).into_owned())
            .collect(),
        _ => {
            let advice = "Save the model as .keras or as a SavedModel, with the vocabulary given as a list or adapted.";
            return Err(Finding::new(
                Code::MissingWeights,
                "the file does not hold its vocabulary",
                advice,
            ));
        }
    };
    if tokens.starts_with(leading) {
        tokens.drain(..leading.len());
    }
    Ok(tokens)
}

/// The tokens of a layer, in the order of their indices.
pub struct Vocabulary {
    mask: Option<String>,
    unknown: String,
    /// The number of indices for unknown tokens.
    buckets: i64,
    /// What stands for the indices before those of `tokens`.
    leading: Vec<String>,
    tokens: Vec<String>,
    gives_index: bool,
}

impl Vocabulary {
    pub fn of(c: &Call, mask: Option<String>, unknown: String, buckets: i64) -> Result<Self> {
        c.ignoring(
            "vocabulary_dtype vocabulary_size encoding has_input_vocabulary idf_weights max_tokens",
        );
        if !(0..1 << 20).contains(&buckets) || buckets as usize * unknown.len() > 1 << 24 {
            return Err(c.invalid("num_oov_indices"));
        }
        let gives_index = c.text("output_mode", "int")? == "int";
        let masked = mask.iter().filter(|_| gives_index).cloned();
        let leading = masked
            .chain(vec![unknown.clone(); buckets as usize])
            .collect_vec();
        let tokens = own_tokens(c, &leading)?;
        c.b.count_work(leading.len() + tokens.len() / 16);
        Ok(Self {
            mask,
            unknown,
            buckets,
            leading,
            tokens,
            gives_index,
        })
    }

    /// The type in which a lookup counts tokens.
    pub fn count_type(c: &Call) -> DType {
        if c.version.is_keras_3() {
            DType::I64
        } else {
            DType::F32
        }
    }

    fn size(&self) -> i64 {
        (self.leading.len() + self.tokens.len()) as i64
    }

    /// The length of an encoded row.
    pub fn depth(&self, c: &Call) -> Result<i64> {
        if c.flag("pad_to_max_tokens", false) {
            c.size("max_tokens")
        } else {
            Ok(self.size())
        }
    }

    /// The index of each token.
    pub fn indices<'b>(&self, c: &Call<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
        let (first, count) = (self.leading.len() as i64, self.tokens.len() as i64);
        let is_hashed = c.text("oov_method", "floormod")? == "farmhash" || is_text(c);
        let otherwise = match self.buckets {
            0 => c.b.int(-1),
            1 => c.b.int(first - 1),
            _ if is_hashed => {
                return Err(c.unsupported(
                    "it hashes unknown tokens, and ONNX has no op for that hash function",
                ));
            }
            buckets => x.long() % buckets + (first - buckets),
        };
        let position = x.position_in(&tensor(c, self.tokens.iter().chain(&self.mask))?);
        let indices = position.less(count).select(position + first, otherwise);
        Ok(match self.mask {
            Some(_) => {
                (!position.equal(count)).select(indices, if self.gives_index { 0 } else { -1 })
            }
            None => indices,
        })
    }

    /// The token of each index.
    fn inverted<'b>(&self, c: &Call<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
        let table = tensor(
            c,
            self.leading
                .iter()
                .chain(&self.tokens)
                .chain([&self.unknown]),
        )?;
        Ok(c.b.constant(table).gather(
            (x.greater_equal(0) & x.less(self.size())).select(x, self.size()),
            0,
        ))
    }
}

fn is_text(c: &Call) -> bool {
    c.layer.class != "IntegerLookup"
}

fn tensor<'a>(c: &Call, tokens: impl Iterator<Item = &'a String>) -> Result<Tensor> {
    if is_text(c) {
        return Ok(Tensor::from_strings(
            tokens.map(|token| token.clone().into()).collect(),
        ));
    }
    let ints: Vec<i64> = tokens
        .map(|token| token.parse().map_err(|_| c.invalid("vocabulary")))
        .try_collect()?;
    Ok(Tensor::from_ints(DType::I64, ints))
}

pub fn lookup<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [mask, unknown] = ["mask_token", "oov_token"].map(|key| c.option(key).map(spelt));
    let buckets = c
        .ints("num_oov_indices")?
        .and_then(|count| count.first().copied())
        .unwrap_or(1);
    let vocabulary = Vocabulary::of(
        c.ignoring("salt oov_method"),
        mask,
        unknown.unwrap_or_default(),
        buckets,
    )?;
    let (x, depth) = (c.input()?.value, vocabulary.depth(c)?);
    if c.flag("invert", false) {
        return vocabulary.inverted(c, x.long());
    }
    encoded(
        c,
        vocabulary.indices(c, x)?,
        depth,
        "int",
        Vocabulary::count_type(c),
    )
}
