//! Cutting and joining strings.

use bytes::Bytes;
use itertools::Itertools;
use unmoor_graph::DType;

use super::Expr;
use crate::ops::{Binary, Op, Reduction, Text};

/// What TensorFlow takes for white space.
const SPACES: &[u8] = b" \t\n\x0b\x0c\r";

/// Rows of strings that differ in length.
#[derive(Clone, Copy)]
pub struct Tokens<'b> {
    /// The strings of each row in turn.
    pub text: Expr<'b>,
    /// The row of each string.
    pub rows: Expr<'b>,
    /// The number of rows.
    pub count: Expr<'b>,
}

impl<'b> Tokens<'b> {
    /// Those for which a vector is true.
    pub fn keep(self, is_kept: Expr<'b>) -> Self {
        let [text, rows] =
            [self.text, self.rows].map(|all| all.gather(is_kept.true_positions(), 0));
        Self { text, rows, ..self }
    }

    /// The parts of each, cut at most `limit` times.
    pub fn split(self, separator: Bytes, limit: Option<i64>) -> Self {
        // One more string keeps the matrix of parts from being empty. An empty string has one part,
        // not none.
        let longer = self.text.followed_by(self.text.b.text("a"));
        let [parts, counts] = self
            .text
            .b
            .emit_n(Op::Text(Text::Split { separator, limit }), &[longer]);
        let found = parts
            .positions(1)
            .less(counts.slice(0, 0, -1).max(1).unsqueeze(&[1]))
            .true_indices();
        Self {
            text: parts.gather_nd(found, 0),
            rows: self.rows.gather(found.at(0, 1), 0),
            ..self
        }
    }

    /// What stands between any of these characters, leaving out what is empty.
    pub fn between(self, separators: &[u8]) -> Self {
        let split = |tokens: Self, &separator: &u8| tokens.split(vec![separator].into(), None);
        let tokens = separators.iter().unique().fold(self, split);
        tokens.keep(!tokens.text.equal(self.text.b.text("")))
    }

    /// What stands between white space.
    pub fn words(self) -> Self {
        self.between(SPACES)
    }

    /// The number of strings in each row.
    pub fn lengths(self) -> Expr<'b> {
        let b = self.text.b;
        let zeros = b.filled(DType::I64, 0.0, b.sizes(&[self.count]));
        zeros.scatter(self.rows, self.rows.filled_like(1.0), Some(Reduction::Sum))
    }

    /// A matrix of values, of which there is one for each string. Its rows are cut or filled to a
    /// width, or else to that of the longest.
    pub fn padded(self, values: Expr<'b>, width: Option<Expr<'b>>, filler: Expr<'b>) -> Expr<'b> {
        let lengths = self.lengths();
        let columns = width
            .unwrap_or_else(|| (lengths - 1).count_through())
            .range();
        let positions = lengths.cumsum(0, true).unsqueeze(&[1]) + columns;
        let positions = columns
            .less(lengths.unsqueeze(&[1]))
            .select(positions, values.size(0));
        values.followed_by(filler).gather(positions, 0)
    }

    /// The indices, the values and the shape of a sparse matrix.
    pub fn sparse(self) -> [Expr<'b>; 3] {
        let b = self.text.b;
        let [_, firsts, row_numbers, _] = b.emit_n(Op::Unique, &[self.rows]);
        let columns = self.rows.positions(0) - firsts.gather(row_numbers, 0);
        [
            b.stack(&[self.rows, columns], 1),
            self.text,
            b.sizes(&[self.count, columns.count_through()]),
        ]
    }
}

impl<'b> Expr<'b> {
    fn followed_by(self, scalar: Self) -> Self {
        self.b.concat(&[self, scalar.unsqueeze(&[0])], 0)
    }

    /// Each string of a vector as a row of its own.
    pub fn tokens(self) -> Tokens<'b> {
        Tokens {
            text: self.with_rank(1),
            rows: self.positions(0),
            count: self.size(0),
        }
    }

    /// The strings with their ASCII letters in upper case, or else in lower case.
    pub fn with_case(self, upper: bool) -> Self {
        // The op refuses an empty vector, so one more string goes along.
        let longer = self.flatten().followed_by(self.b.text("a"));
        longer
            .apply(Op::Text(Text::Case { upper }))
            .slice(0, 0, -1)
            .reshape(self.shape())
    }

    /// The strings without these ASCII characters. No ONNX op rewrites one, so they are cut there
    /// and joined again.
    pub fn without(self, characters: &[u8]) -> Self {
        let pieces = self.flatten().tokens().between(characters);
        pieces
            .padded(pieces.text, None, self.b.text(""))
            .join_columns(&Bytes::new())
            .reshape(self.shape())
    }

    /// Each string, the separator, and the string of `next`.
    pub fn join(self, separator: &Bytes, next: Self) -> Self {
        let first = if separator.is_empty() {
            self
        } else {
            self.binary(Binary::Join, self.b.text(separator.clone()))
        };
        first.binary(Binary::Join, next)
    }

    /// Joins the columns of a matrix.
    pub fn join_columns(self, separator: &Bytes) -> Self {
        let b = self.b;
        let empty = b.filled(DType::Str, 0.0, b.sizes(&[self.size(0), b.int(1)]));
        b.repeat_times(
            self.size(1) - 1,
            &[b.concat(&[self, empty], 1).at(0, 1)],
            |step, joined| vec![joined[0].join(separator, self.gather(step + 1, 1))],
        )[0]
    }

    /// The n-grams of words that lie in rows of these lengths, those of each width in turn. Each
    /// row has up to `pad_width` of the two pads at its ends.
    pub fn ngrams(
        self,
        lengths: Self,
        widths: &[i64],
        separator: &Bytes,
        pad_width: i64,
        pads: [Bytes; 2],
    ) -> Tokens<'b> {
        let b = self.b;
        let starts = lengths.cumsum(0, true);
        // The two pads stand after the words, where a position beyond a row's ends can name them.
        let padded = pads
            .into_iter()
            .fold(self, |words, pad| words.followed_by(b.text(pad)));
        let of_width = |&width: &i64| {
            let pad = pad_width.min(width - 1);
            let counts = (lengths + (2 * pad - width + 1)).max(0);
            let found = (counts - 1)
                .count_through()
                .range()
                .less(counts.unsqueeze(&[1]))
                .true_indices();
            let rows = found.at(0, 1);
            let first = found.at(1, 1) - pad;
            let word = |offset: i64| {
                let inside = (first + offset)
                    .less(lengths.gather(rows, 0))
                    .select(starts.gather(rows, 0) + first + offset, self.size(0) + 1);
                padded.gather((first + offset).less(0).select(self.size(0), inside), 0)
            };
            let grams = (1..width).fold(word(0), |joined, offset| {
                joined.join(separator, word(offset))
            });
            (grams, rows)
        };
        let (grams, rows): (Vec<_>, Vec<_>) = widths.iter().map(of_width).unzip();
        let [rows, order] = b.concat(&rows, 0).sorted();
        Tokens {
            text: b.concat(&grams, 0).gather(order, 0),
            rows,
            count: lengths.size(0),
        }
    }
}
