//! The string ops that ONNX can express.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::{Op, Reduction, Text};
use unmoor_model::{Expr, Finding};

use super::ragged::lengths;
use crate::import::{Call, Outputs, Result};

rules! {
    "StringJoin" => |op| {
        let separator = op.bytes("separator").unwrap_or_default();
        op.inputs(1..op.items.len())?.into_iter().fold(op.input(0)?, |joined, next| joined.join(&separator, next))
    },
    "ReduceJoin" => |op| reduce_join(op)?,
    "StringLower StringUpper" => |op| match op.text("encoding", "") {
        "" => op.input(0)?.with_case(op.kind() == "StringUpper"),
        other => return op.unsupported("encoding", other),
    },
    "StringSplit" => |op| {
        let (x, separators) = (op.input(0)?, op.fixed_strings(1, "delimiter")?.remove(0));
        match (op.flag("skip_empty", true), separators.len()) {
            _ if !separators.is_ascii() => return op.unsupported("delimiter", "other characters than ASCII"),
            (_, 0) => return op.unsupported("delimiter", "''"),
            (true, _) => sparse(x.tokens().between(&separators).sparse()),
            (false, 1) => sparse(x.tokens().keep(!x.equal(op.b.text(""))).split(separators, None).sparse()),
            (false, _) => return op.unsupported("skip_empty", "false and several delimiters"),
        }
    },
    "StringSplitV2" => |op| {
        let (x, separator) = (op.input(0)?, op.fixed_strings(1, "separator")?.remove(0));
        match Some(op.int("maxsplit", -1)).filter(|&limit| limit > 0) {
            Some(limit) if separator.is_empty() => return op.unsupported("maxsplit", format!("{limit} and no separator")),
            None if separator.is_empty() => sparse(x.tokens().words().sparse()),
            limit => sparse(x.tokens().split(separator, limit).sparse()),
        }
    },
    "StringNGrams" => |op| ngrams(op)?,
    "StaticRegexReplace" => |op| match op.bytes("pattern").as_deref().and_then(character_class) {
        Some(class) if op.text("rewrite", "").is_empty() && op.flag("replace_global", true) => op.input(0)?.without(&class),
        _ => return Err(Finding::unsupported("StaticRegexReplace rewrites strings, and ONNX can only remove a class of ASCII characters")),
    },
    "StaticRegexFullMatch" => |op| op.input(0)?.apply(Op::Text(Text::Matches(op.bytes("pattern").unwrap_or_default()))),
    "RegexFullMatch" => |op| op.input(0)?.apply(Op::Text(Text::Matches(op.fixed_strings(1, "pattern")?.remove(0)))),
    "StringToNumber" => |op| op.input(0)?.cast(op.dtype("out_type", DType::F32)?),
    "AsString" => |op| match op.ignore(&["precision", "scientific", "shortest", "fill"]).input(0)? {
        _ if op.int("width", -1) > 1 => return op.unsupported("width", op.int("width", -1)),
        x if x.dtype() == DType::Bool => x.select(op.b.text("true"), op.b.text("false")),
        x if x.dtype().is_float() => return op.unsupported("T", x.dtype()),
        x => x.cast(DType::Str),
    },
}

fn sparse([indices, values, shape]: [Expr; 3]) -> Outputs {
    [("indices", indices), ("values", values), ("shape", shape)].into()
}

/// The characters that a pattern matches, if it is one class of printable ASCII such as `[a-f\.]`.
fn character_class(pattern: &[u8]) -> Option<Vec<u8>> {
    fn character(text: &[u8]) -> Option<(u8, &[u8])> {
        match *text {
            [b'\\', escaped, ref rest @ ..] if escaped.is_ascii_punctuation() => {
                Some((escaped, rest))
            }
            [b'\\' | b'[' | b']', ..] => None,
            [plain @ b' '..=b'~', ref rest @ ..] => Some((plain, rest)),
            _ => None,
        }
    }
    let inside = pattern
        .strip_suffix(b"+")
        .unwrap_or(pattern)
        .strip_prefix(b"[")?
        .strip_suffix(b"]");
    let (mut rest, mut class) = (
        inside.filter(|inside| !matches!(inside, [] | [b'^', ..]))?,
        Vec::new(),
    );
    while !rest.is_empty() {
        let (first, after) = character(rest)?;
        let (last, after) = match after {
            [b'-', end @ ..] if !end.is_empty() => {
                character(end).filter(|&(last, _)| first <= last)?
            }
            _ => (first, after),
        };
        class.extend(first..=last);
        rest = after;
    }
    Some(class)
}

fn reduce_join<'b>(op: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let (x, rank) = (op.input(0)?, op.input(0)?.known_rank()?);
    let axes = op
        .fixed_ints(1, "list of axes")?
        .into_iter()
        .map(|axis| x.fact().axis(axis))
        .collect::<Option<Vec<_>>>();
    let axes = axes.ok_or_else(|| Finding::invalid("an axis is out of range"))?;
    let kept = (0..rank).filter(|axis| !axes.contains(axis)).collect_vec();
    // The axis that is named first varies fastest.
    let moved = x.transpose(&kept.iter().chain(axes.iter().rev()).copied().collect_vec());
    let [outer, inner] = [
        moved.sizes(0, kept.len() as i64),
        moved.sizes(kept.len() as i64, i64::MAX),
    ];
    let matrix = moved.reshape_as(&[outer, inner].map(|sizes| sizes.reduce_all(Reduction::Prod)));
    let joined = matrix
        .join_columns(&op.bytes("separator").unwrap_or_default())
        .reshape(outer);
    Ok(if op.flag("keep_dims", false) {
        joined.unsqueeze(&axes.iter().map(|&axis| axis as i64).collect_vec())
    } else {
        joined
    })
}

fn ngrams<'b>(op: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let ([words, splits], widths) = (op.first()?, &op.list("ngram_widths").i);
    if op.flag("preserve_short_sequences", false)
        || widths.is_empty()
        || !widths.iter().all(|width| (1..=64).contains(width))
    {
        return op.unsupported("preserve_short_sequences", "true, or with no usual width");
    }
    let text = |name| op.bytes(name).unwrap_or_default();
    let pad_width = Some(op.small("pad_width", 0))
        .filter(|&width| width >= 0)
        .unwrap_or(i64::MAX);
    let pads = ["left_pad", "right_pad"].map(text);
    let grams = words.ngrams(
        lengths(splits.long()),
        widths,
        &text("separator"),
        pad_width,
        pads,
    );
    let ends = grams.lengths().pad_axis(0, 1, 0, None).cumsum(0, false);
    Ok([
        ("ngrams", grams.text),
        ("ngrams_splits", ends.cast(splits.dtype())),
    ]
    .into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_plain_class_is_read() {
        assert_eq!(
            super::character_class(br"[a-c\]^,-\.-]+").unwrap(),
            b"abc]^,-.-"
        );
        for other in [
            "[^a]",
            r"[\d]",
            "[a][b]",
            "[[:punct:]]",
            "[é]",
            "[]",
            "a",
            "[a]*",
            "[b-a]",
            r"[a\]",
        ] {
            assert_eq!(super::character_class(other.as_bytes()), None, "{other}");
        }
    }
}
