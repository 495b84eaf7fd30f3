//! The string ops that ONNX can express.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::{Op, Reduction, Text};
use unmoor_model::{Expr, Finding, Tokens};

use super::ragged::lengths;
use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("StringJoin", Single(join)),
    ("ReduceJoin", Single(reduce_join)),
    ("StringLower StringUpper", Single(change_case)),
    ("StringSplit", Multiple(split_at_characters)),
    ("StringSplitV2", Multiple(split_at_separator)),
    ("StringNGrams", Multiple(ngrams)),
    ("StaticRegexReplace", Single(remove_characters)),
    ("StaticRegexFullMatch RegexFullMatch", Single(full_match)),
    ("StringToNumber", Single(to_number)),
    ("AsString", Single(to_string)),
];

fn join<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let separator = call.bytes("separator");
    let parts = call.all_inputs()?;
    Ok(parts[1..]
        .iter()
        .fold(parts[0], |joined, &next| joined.join(&separator, next)))
}

fn reduce_join<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = call.input(0)?;
    let rank = x.known_rank()?;
    let axes = call.fixed_ints(1, "list of axes")?;
    let axes: Option<Vec<usize>> = axes.iter().map(|&axis| x.fact().axis(axis)).collect();
    let axes = axes.ok_or_else(|| Finding::invalid("an axis is out of range"))?;
    let mut order = (0..rank).filter(|axis| !axes.contains(axis)).collect_vec();
    let kept_count = order.len() as i64;
    // The axis that is named first varies fastest.
    order.extend(axes.iter().rev());
    let moved = x.transpose(&order);
    let outer = moved.sizes(0, kept_count);
    let inner = moved.sizes(kept_count, i64::MAX);
    let matrix = moved.reshape_as(&[outer, inner].map(|sizes| sizes.reduce_all(Reduction::Prod)));
    let joined = matrix.join_columns(&call.bytes("separator")).reshape(outer);
    if call.flag("keep_dims", false) {
        return Ok(joined.unsqueeze(&axes.iter().map(|&axis| axis as i64).collect_vec()));
    }
    Ok(joined)
}

fn change_case<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    match call.text("encoding", "") {
        "" => Ok(call.input(0)?.with_case(call.op() == "StringUpper")),
        other => call.unsupported("encoding", other),
    }
}

fn sparse(tokens: Tokens) -> Outputs {
    let [indices, values, shape] = tokens.sparse();
    Outputs::named(&[("indices", indices), ("values", values), ("shape", shape)])
}

fn split_at_characters<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let x = call.input(0)?;
    let delimiters = call.fixed_string(1, "delimiter")?;
    if !delimiters.is_ascii() {
        return call.unsupported("delimiter", "characters outside ASCII");
    }
    if delimiters.is_empty() {
        return call.unsupported("delimiter", "''");
    }
    if call.flag("skip_empty", true) {
        return Ok(sparse(x.tokens().between(&delimiters)));
    }
    if delimiters.len() > 1 {
        return call.unsupported("skip_empty", "false and several delimiters");
    }
    let filled = x.tokens().keep(!x.equal(call.builder().text("")));
    Ok(sparse(filled.split(delimiters, None)))
}

fn split_at_separator<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let x = call.input(0)?;
    let separator = call.fixed_string(1, "separator")?;
    let most_splits = call.int("maxsplit", -1);
    let limit = (most_splits > 0).then_some(most_splits);
    if !separator.is_empty() {
        return Ok(sparse(x.tokens().split(separator, limit)));
    }
    if limit.is_some() {
        return call.unsupported("maxsplit", format!("{most_splits} and no separator"));
    }
    Ok(sparse(x.tokens().words()))
}

fn ngrams<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let [words, splits] = call.first()?;
    let widths = &call.list("ngram_widths").i;
    let has_usual_widths =
        !widths.is_empty() && widths.iter().all(|width| (1..=64).contains(width));
    if call.flag("preserve_short_sequences", false) || !has_usual_widths {
        return call.unsupported("preserve_short_sequences", "true, or with no usual width");
    }
    let pad_width = match call.small("pad_width", 0) {
        ..0 => i64::MAX,
        width => width,
    };
    let pads = [call.bytes("left_pad"), call.bytes("right_pad")];
    let separator = call.bytes("separator");
    let grams = words.ngrams(lengths(splits.long()), widths, &separator, pad_width, pads);
    let ends = grams.lengths().pad_axis(0, 1, 0, None).cumsum(0, false);
    Ok(Outputs::named(&[
        ("ngrams", grams.text),
        ("ngrams_splits", ends.cast(splits.dtype())),
    ]))
}

fn remove_characters<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let removes_all = call.bytes("rewrite").is_empty() && call.flag("replace_global", true);
    if removes_all && let Some(class) = character_class(&call.bytes("pattern")) {
        return Ok(call.input(0)?.without(&class));
    }
    let cause = "StaticRegexReplace rewrites strings, and ONNX can only remove a class of ASCII \
        characters";
    Err(Finding::unsupported(cause))
}

/// The first character inside a class, and the text after it.
fn first_character(text: &[u8]) -> Option<(u8, &[u8])> {
    match *text {
        [b'\\', escaped, ref rest @ ..] if escaped.is_ascii_punctuation() => Some((escaped, rest)),
        [b'\\' | b'[' | b']', ..] => None,
        [plain @ b' '..=b'~', ref rest @ ..] => Some((plain, rest)),
        _ => None,
    }
}

/// The characters that a pattern matches, if it is one class of printable ASCII such as `[a-f\.]`.
fn character_class(pattern: &[u8]) -> Option<Vec<u8>> {
    let pattern = pattern.strip_suffix(b"+").unwrap_or(pattern);
    let mut rest = pattern.strip_prefix(b"[")?.strip_suffix(b"]")?;
    if matches!(rest, [] | [b'^', ..]) {
        return None;
    }
    let mut class = Vec::new();
    while !rest.is_empty() {
        let (first, after) = first_character(rest)?;
        let (last, after) = match after {
            [b'-', end @ ..] if !end.is_empty() => first_character(end)?,
            _ => (first, after),
        };
        if last < first {
            return None;
        }
        class.extend(first..=last);
        rest = after;
    }
    Some(class)
}

fn full_match<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = call.input(0)?;
    let pattern = match call.op() {
        "StaticRegexFullMatch" => call.bytes("pattern"),
        _ => call.fixed_string(1, "pattern")?,
    };
    Ok(x.apply(Op::Text(Text::Matches(pattern))))
}

fn to_number<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let dtype = call.dtype("out_type", DType::F32)?;
    Ok(call.input(0)?.cast(dtype))
}

fn to_string<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    // These shape only floats, or a width that is refused.
    call.ignore(&["precision", "scientific", "shortest", "fill"]);
    let b = call.builder();
    let x = call.input(0)?;
    let width = call.int("width", -1);
    if width > 1 {
        return call.unsupported("width", width);
    }
    match x.dtype() {
        DType::Bool => Ok(x.select(b.text("true"), b.text("false"))),
        dtype if dtype.is_float() => call.unsupported("T", dtype),
        _ => Ok(x.cast(DType::Str)),
    }
}

#[cfg(test)]
mod tests {
    use super::character_class;

    #[test]
    fn only_a_plain_class_is_read() {
        assert_eq!(character_class(br"[a-c\]^,-\.-]+").unwrap(), b"abc]^,-.-");
        let others = r"[^a] [\d] [a][b] [[:punct:]] [é] [] a [a]* [b-a] [a\]";
        for other in others.split(' ') {
            assert_eq!(character_class(other.as_bytes()), None, "{other}");
        }
    }
}
