//! Vocabularies.

use itertools::Itertools;
use serde_json::Value;
use unmoor_graph::{DType, Tensor};
use unmoor_model::{Code, Expr, Finding};

use super::Formula::One;
use super::categories::encoded;
use super::{Adjustment, Call, DtypeOption, Entry, Extras, Keras3};
use crate::Result;
use crate::config::json;

/// The options of every layer that has a vocabulary.
pub const VOCABULARY_OPTIONS: &[&str] = &[
    "max_tokens",
    "output_mode",
    "pad_to_max_tokens",
    "sparse",
    "vocabulary",
    "idf_weights",
    "vocabulary_size",
];

const LOOKUP_OPTIONS: &[&str] = &["num_oov_indices", "mask_token", "oov_token", "invert"];

/// What all those layers share.
pub const LOOKUP: Entry = Entry {
    unread_options: &[
        "encoding",
        "has_input_vocabulary",
        "idf_weights",
        "max_tokens",
        "oov_method",
        "salt",
        "vocabulary_dtype",
        "vocabulary_size",
    ],
    dtype: DtypeOption::Implied,
    extras: Extras::Vocabulary,
    formula: One(lookup),
    keras_3: Keras3::Adjusted(Adjustment::ListVocabulary),
    ..Entry::PLAIN
};

pub const ENTRIES: &[&Entry] = &[
    &INTEGER_LOOKUP,
    &Entry {
        classes: &["StringLookup"],
        options: &[VOCABULARY_OPTIONS, LOOKUP_OPTIONS, &["encoding"]],
        ..LOOKUP
    },
];

/// `IntegerLookup`.
pub const INTEGER_LOOKUP: Entry = Entry {
    classes: &["IntegerLookup"],
    options: &[VOCABULARY_OPTIONS, LOOKUP_OPTIONS, &["vocabulary_dtype"]],
    ..LOOKUP
};

/// The finding for a vocabulary, or its `idf_weights`, that the file lacks.
pub fn missing_from_file(what: &str) -> Finding {
    let cause = format!("the file does not hold this layer's {what}");
    let advice = "Give the layer its vocabulary as a list or with adapt(), and save the model as \
        .keras or as a SavedModel.";
    Finding::new(Code::MissingWeights, cause, advice)
}

/// A token as text, so that those of a config and of a vocabulary file compare.
fn spelt(token: &Value) -> String {
    match token {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The layer's tokens, without those that Keras puts before them.
fn own_tokens(c: &Call, leading: &[String]) -> Result<Vec<String>> {
    let mut tokens: Vec<_> = match (c.option("vocabulary"), c.stored("vocabulary")?) {
        (Some(listed @ Value::Array(_)), _) => {
            json::leaves(listed).into_iter().map(spelt).collect()
        }
        (_, Some(file)) => {
            let lines = file.strings();
            let texts = lines.iter().map(|line| String::from_utf8_lossy(line));
            texts.map(String::from).collect()
        }
        _ => return Err(missing_from_file("vocabulary")),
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
        if !(0..1 << 20).contains(&buckets) || buckets as usize * unknown.len() > 1 << 24 {
            return Err(c.invalid("num_oov_indices"));
        }
        let gives_index = c.text("output_mode", "int")? == "int";
        let mut leading = Vec::new();
        if gives_index {
            leading.extend(mask.clone());
        }
        leading.extend(vec![unknown.clone(); buckets as usize]);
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
        let first = self.leading.len() as i64;
        let count = self.tokens.len() as i64;
        let is_hashed = c.text("oov_method", "floormod")? == "farmhash" || is_text(c);
        let otherwise = match self.buckets {
            0 => c.b.int(-1),
            1 => c.b.int(first - 1),
            _ if is_hashed => {
                let cause =
                    "this layer hashes unknown tokens, and ONNX has no op for that hash function";
                return Err(c.unsupported(cause));
            }
            buckets => x.long() % buckets + (first - buckets),
        };
        let position = x.position_in(&tensor(c, self.tokens.iter().chain(&self.mask))?);
        let indices = position.less(count).select(position + first, otherwise);
        if self.mask.is_none() {
            return Ok(indices);
        }
        let masked = if self.gives_index { 0 } else { -1 };
        Ok((!position.equal(count)).select(indices, masked))
    }

    /// The token of each index.
    fn inverted<'b>(&self, c: &Call<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
        let known = self.leading.iter().chain(&self.tokens);
        let table = c.b.constant(tensor(c, known.chain([&self.unknown]))?);
        let is_known = x.greater_equal(0) & x.less(self.size());
        Ok(table.gather(is_known.select(x, self.size()), 0))
    }
}

fn is_text(c: &Call) -> bool {
    !c.layer.is(&INTEGER_LOOKUP)
}

fn tensor<'a>(c: &Call, tokens: impl Iterator<Item = &'a String>) -> Result<Tensor> {
    if is_text(c) {
        let texts = tokens.map(|token| token.clone().into());
        return Ok(Tensor::from_strings(texts.collect()));
    }
    let int = |token: &String| token.parse().map_err(|_| c.invalid("vocabulary"));
    let ints: Vec<i64> = tokens.map(int).try_collect()?;
    Ok(Tensor::from_ints(DType::I64, ints))
}

fn lookup<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let mask = c.option("mask_token").map(spelt);
    let unknown = c.option("oov_token").map(spelt).unwrap_or_default();
    let buckets = c.ints("num_oov_indices")?.unwrap_or_default();
    let buckets = buckets.first().copied().unwrap_or(1);
    let vocabulary = Vocabulary::of(c, mask, unknown, buckets)?;
    let x = c.input()?.value;
    let depth = vocabulary.depth(c)?;
    if c.flag("invert", false) {
        return vocabulary.inverted(c, x.long());
    }
    let indices = vocabulary.indices(c, x)?;
    encoded(c, indices, depth, "int", Vocabulary::count_type(c))
}
