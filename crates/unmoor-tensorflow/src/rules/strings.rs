//! The string ops that ONNX can express.

use bytes::Bytes;
use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::ops::{Binary, Op, Reduction, Text};
use unmoor_model::{Expr, Finding};

use super::indexing::count_through;
use crate::import::{Call, Outputs, Result};

rules! {
    "StringJoin" => |op| {
        let separator = op.bytes("separator").unwrap_or_default();
        op.inputs(1..op.items.len())?.into_iter().fold(op.input(0)?, |joined, next| join(joined, &separator, next))
    },
    "ReduceJoin" => |op| reduce_join(op)?,
    "StringLower StringUpper" => |op| match op.text("encoding", "") {
        // The op refuses an empty vector, so one more string goes along.
        "" => op.input(0).map(|x| {
            let longer = op.b.concat(&[x.flatten(), op.b.text("a").unsqueeze(&[0])], 0);
            longer.apply(Op::Text(Text::Case { upper: op.kind() == "StringUpper" })).slice(0, 0, -1).reshape(x.shape())
        })?,
        other => return op.unsupported("encoding", other),
    },
    "StringSplit" => |op| {
        let (x, separators) = (op.input(0)?, op.fixed_strings(1, "delimiter")?.remove(0));
        match (op.flag("skip_empty", true), separators.len()) {
            _ if !separators.is_ascii() => return op.unsupported("delimiter", "other characters than ASCII"),
            (_, 0) => return op.unsupported("delimiter", "''"),
            (true, _) => Tokens::words(x, &separators).sparse(x),
            (false, 1) => Tokens::of(x).keep(!x.equal(op.b.text(""))).split(separators, None).sparse(x),
            (false, _) => return op.unsupported("skip_empty", "false and several delimiters"),
        }
    },
    "StringSplitV2" => |op| {
        let (x, separator) = (op.input(0)?, op.fixed_strings(1, "separator")?.remove(0));
        match Some(op.int("maxsplit", -1)).filter(|&limit| limit > 0) {
            Some(limit) if separator.is_empty() => return op.unsupported("maxsplit", format!("{limit} and no separator")),
            None if separator.is_empty() => Tokens::words(x, b" \t\n\x0b\x0c\r").sparse(x),
            limit => Tokens::of(x).split(separator, limit).sparse(x),
        }
    },
    "StringNGrams" => |op| ngrams(op)?,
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

fn join<'b>(first: Expr<'b>, separator: &Bytes, second: Expr<'b>) -> Expr<'b> {
    let first = if separator.is_empty() {
        first
    } else {
        first.binary(Binary::Join, first.builder().text(separator.clone()))
    };
    first.binary(Binary::Join, second)
}

/// Joins the columns of a matrix.
fn join_columns<'b>(matrix: Expr<'b>, separator: &Bytes) -> Expr<'b> {
    let b = matrix.builder();
    let first =
        b.concat(&[matrix, b.filled(DType::Str, 0.0, b.sizes(&[matrix.size(0), b.int(1)]))], 1).at(0, 1);
    b.repeat_times(matrix.size(1) - 1, &[first], |step, joined| {
        vec![join(joined[0], separator, matrix.gather(step + 1, 1))]
    })[0]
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
    let [outer, inner] = [moved.sizes(0, kept.len() as i64), moved.sizes(kept.len() as i64, i64::MAX)];
    let matrix = moved.reshape_as(&[outer, inner].map(|sizes| sizes.reduce_all(Reduction::Prod)));
    let joined = join_columns(matrix, &op.bytes("separator").unwrap_or_default()).reshape(outer);
    Ok(if op.flag("keep_dims", false) {
        joined.unsqueeze(&axes.iter().map(|&axis| axis as i64).collect_vec())
    } else {
        joined
    })
}

/// A vector of strings, with the row of the input that each came from.
#[derive(Clone, Copy)]
struct Tokens<'b> {
    text: Expr<'b>,
    rows: Expr<'b>,
}

impl<'b> Tokens<'b> {
    fn of(x: Expr<'b>) -> Self {
        Self { text: x.with_rank(1), rows: x.positions(0) }
    }

    /// What stands between any of these characters, leaving out what is empty.
    fn words(x: Expr<'b>, separators: &[u8]) -> Self {
        let tokens = separators
            .iter()
            .unique()
            .fold(Self::of(x), |tokens, &separator| tokens.split(vec![separator].into(), None));
        tokens.keep(!tokens.text.equal(x.builder().text("")))
    }

    fn keep(self, is_kept: Expr<'b>) -> Self {
        Self {
            text: self.text.gather(is_kept.true_positions(), 0),
            rows: self.rows.gather(is_kept.true_positions(), 0),
        }
    }

    fn split(self, separator: Bytes, limit: Option<i64>) -> Self {
        let b = self.text.builder();
        // One more string keeps the matrix of parts from being empty. An empty string has one part, not none.
        let longer = b.concat(&[self.text, b.text("a").unsqueeze(&[0])], 0);
        let [parts, counts] = b.emit_n(Op::Text(Text::Split { separator, limit }), &[longer]);
        let found = parts.positions(1).less(counts.slice(0, 0, -1).max(1).unsqueeze(&[1])).true_indices();
        Self { text: parts.gather_nd(found, 0), rows: self.rows.gather(found.at(0, 1), 0) }
    }

    fn sparse(self, input: Expr<'b>) -> Outputs<'b> {
        let b = input.builder();
        let [_, firsts, row_numbers, _] = b.emit_n(Op::Unique, &[self.rows]);
        let columns = self.rows.positions(0) - firsts.gather(row_numbers, 0);
        let shape = b.sizes(&[input.size(0), count_through(columns)]);
        [("indices", b.stack(&[self.rows, columns], 1)), ("values", self.text), ("shape", shape)].into()
    }
}

fn ngrams<'b>(op: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let (b, words, splits, widths) = (op.b, op.input(0)?, op.input(1)?.long(), &op.list("ngram_widths").i);
    let (separator, pad_width) = (op.bytes("separator").unwrap_or_default(), op.small("pad_width", 0));
    if op.flag("preserve_short_sequences", false)
        || widths.is_empty()
        || !widths.iter().all(|width| (1..=64).contains(width))
    {
        return op.unsupported("preserve_short_sequences", "true, or with no usual width");
    }
    // The two pads stand after the words, where a position beyond a row's ends can name them.
    let pads =
        ["left_pad", "right_pad"].map(|name| b.text(op.bytes(name).unwrap_or_default()).unsqueeze(&[0]));
    let (padded, starts) = (b.concat(&[words, pads[0], pads[1]], 0), splits.slice(0, 0, -1));
    let lengths = splits.slice(0, 1, i64::MAX) - starts;
    let of_width = |&width: &i64| {
        let pad = if pad_width < 0 { width - 1 } else { pad_width.min(width - 1) };
        let counts = (lengths + (2 * pad - width + 1)).max(0);
        let found = count_through(counts - 1).range().less(counts.unsqueeze(&[1])).true_indices();
        let (rows, first) = (found.at(0, 1), found.at(1, 1) - pad);
        let word = |offset: i64| {
            let inside = (first + offset)
                .less(lengths.gather(rows, 0))
                .select(starts.gather(rows, 0) + first + offset, words.size(0) + 1);
            padded.gather((first + offset).less(0).select(words.size(0), inside), 0)
        };
        ((1..width).fold(word(0), |joined, offset| join(joined, &separator, word(offset))), rows, counts)
    };
    let (grams, rows, counts): (Vec<_>, Vec<_>, Vec<_>) = widths.iter().map(of_width).multiunzip();
    let splits =
        b.stack(&counts, 0).sum(0).pad_axis(0, 1, 0, None).cumsum(0, false).cast(op.input(1)?.dtype());
    Ok([("ngrams", b.concat(&grams, 0).gather(b.concat(&rows, 0).sorted()[1], 0)), ("ngrams_splits", splits)]
        .into())
}
