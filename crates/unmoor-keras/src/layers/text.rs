//! TextVectorization.

use bytes::Bytes;
use itertools::Itertools;
use serde_json::Value;
use unmoor_graph::DType;
use unmoor_model::{Expr, Finding};

use super::Formula::One;
use super::categories::{encoded, pooled};
use super::lookup::{LOOKUP, VOCABULARY_OPTIONS, Vocabulary};
use super::{Adjustment, Call, Entry, Extras, Keras3, custom_code};
use crate::Result;

/// The most words in one n-gram.
const MAX_WIDTH: i64 = 64;

pub const ENTRIES: &[&Entry] = &[&Entry {
    classes: &["TextVectorization"],
    options: &[
        VOCABULARY_OPTIONS,
        &["standardize", "split", "ngrams", "encoding"],
        &["output_sequence_length", "ragged"],
    ],
    extras: Extras::VocabularyAndCopy("_lookup_layer"),
    formula: One(vectorised),
    keras_3: Keras3::Adjusted(Adjustment::ListVocabularyAndFunctions),
    ..LOOKUP
}];

/// How Keras is to take a step, or "" if it is left out.
fn step<'a>(c: &Call<'a, '_>, key: &str) -> Result<&'a str> {
    c.text(key, "").map_err(|_| {
        let function = c.option(key).and_then(crate::config::function_name);
        let what = format!("the {key} of '{}' is", c.layer.name);
        custom_code(what, function.unwrap_or("it"))
    })
}

fn standardised<'b>(c: &Call<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    let punctuation = (0..=u8::MAX).filter(u8::is_ascii_punctuation).collect_vec();
    Ok(match step(c, "standardize")? {
        "" => x,
        "lower" => x.with_case(false),
        "strip_punctuation" => x.without(&punctuation),
        "lower_and_strip_punctuation" => x.with_case(false).without(&punctuation),
        _ => return Err(c.invalid("standardize")),
    })
}

/// The widths of the n-grams. One number stands for all up to it.
fn widths(c: &Call) -> Result<Option<Vec<i64>>> {
    let Some(widths) = c.ints("ngrams")? else {
        return Ok(None);
    };
    if widths.is_empty() || !widths.iter().all(|width| (1..=MAX_WIDTH).contains(width)) {
        return Err(c.invalid("ngrams"));
    }
    if c.option("ngrams").is_some_and(Value::is_number) {
        return Ok(Some((1..=widths[0]).collect()));
    }
    Ok(Some(widths))
}

fn vectorised<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = c.b;
    let x = c.input()?.value;
    let widths = widths(c)?;
    let is_split = match step(c, "split")? {
        "" if widths.is_some() => {
            return Err(c.unsupported("unmoor makes n-grams only of text that it splits"));
        }
        "" => false,
        "whitespace" => true,
        _ => return Err(c.unsupported("ONNX has no op that splits text into characters")),
    };
    let vocabulary = Vocabulary::of(c, Some(String::new()), "[UNK]".into(), 1)?;
    if x.dtype() != DType::Str {
        return Err(Finding::invalid(
            "the layer takes text, but its input has another type",
        ));
    }
    let mut x = standardised(c, x)?;
    let depth = vocabulary.depth(c)?;
    let mode = c.text("output_mode", "int")?;
    let length = c.optional_size("output_sequence_length")?;
    let length = length.map(|length| b.int(length));
    let dtype = Vocabulary::count_type(c);
    if !is_split {
        let y = encoded(c, vocabulary.indices(c, x)?, depth, "int", dtype)?;
        return Ok(length.map_or(y, |length| y.fit_axis(-1, length)));
    }
    if x.known_rank()? > 2 || mode == "one_hot" {
        return Err(
            c.unsupported("unmoor cannot split text when the result has more than two axes")
        );
    }
    if x.rank() == Some(2) {
        x = x.squeeze(&[1]);
    }
    let mut tokens = x.tokens().words();
    if let Some(widths) = widths {
        let space = Bytes::from(" ");
        let words = tokens.text;
        tokens = words.ngrams(tokens.lengths(), &widths, &space, 0, Default::default());
    }
    let indices = vocabulary.indices(c, tokens.text)?;
    if mode == "int" {
        return Ok(tokens.padded(indices, length, b.int(0)));
    }
    // A row of the vocabulary's size for each token would not fit in memory.
    pooled(c, mode, depth, |kind| {
        let zeros = b.filled(dtype, 0.0, b.sizes(&[tokens.count * depth]));
        let ones = b.filled(dtype, 1.0, indices.shape());
        let counts = zeros.scatter(tokens.rows * depth + indices, ones, Some(kind));
        counts.reshape_as(&[tokens.count, b.int(depth)])
    })
}
