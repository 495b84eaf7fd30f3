//! Ops that take, set or keep the diagonals of matrices.

use unmoor_model::ops::Reduction;
use unmoor_model::{Expr, Finding};

use crate::Result;
use crate::call::Call;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("MatrixBandPart", OfThree(band_part)),
    ("Diag", OfOne(diag)),
    ("DiagPart", Single(diag_part)),
    ("MatrixDiag MatrixDiagV2 MatrixDiagV3", Single(matrix_diag)),
    (
        "MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3",
        Single(matrix_diag_part),
    ),
    (
        "MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3",
        Single(matrix_set_diag),
    ),
];

fn band_part<'b>(x: Expr<'b>, below: Expr<'b>, above: Expr<'b>) -> Expr<'b> {
    let numbers = diagonal_numbers(x);
    let [below, above] = [below, above].map(Expr::long);
    // A negative count keeps the whole triangle.
    let is_high_enough = below.less(0) | (-numbers).less_equal(below);
    let is_low_enough = above.less(0) | numbers.less_equal(above);
    (is_high_enough & is_low_enough).select(x, 0)
}

fn diag(x: Expr) -> Expr {
    let flat = x.flatten();
    let is_diagonal = flat.positions(0).one_hot(flat.size(0));
    is_diagonal
        .select(flat, 0)
        .reshape_as(&[x.shape(), x.shape()])
}

fn diag_part<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = call.input(0)?;
    let shape = x.sizes(0, x.known_rank()? as i64 / 2);
    let side = shape.reduce_all(Reduction::Prod);
    Ok(x.flatten()
        .gather(side.range() * (side + 1), 0)
        .reshape(shape))
}

/// What stands outside the diagonals. The first version of these ops has no input for it.
fn padding<'b>(call: &Call<'_, 'b>, position: usize) -> Result<Expr<'b>> {
    let zero = call.builder().scalar(call.input(0)?.dtype(), 0.0);
    Ok(call.optional_input(position)?.unwrap_or(zero))
}

fn matrix_diag<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = call.builder();
    let diagonals = call.input(0)?;
    let band = Band::of(call, 1)?;
    // A negative size is left to follow from the diagonals.
    let given = |size: Option<Expr<'b>>| size.map_or(b.int(-1), |size| size.sole().long());
    let rows = given(call.optional_input(2)?);
    let columns = given(call.optional_input(3)?);
    let least_rows = diagonals.size(-1) - band.high.min(0);
    let least_columns = diagonals.size(-1) + band.low.max(0);
    let is_square = rows.less(0) & columns.less(0);
    let side = least_rows.max(least_columns);
    let size = |given: Expr<'b>, least| is_square.select(side, given.less(0).select(least, given));
    let shape = b.sizes(&[size(rows, least_rows), size(columns, least_columns)]);
    Ok(band.put(padding(call, 4)?.broadcast(shape), diagonals))
}

fn matrix_diag_part<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = call.input(0)?;
    let band = Band::of(call, 1)?;
    Ok(band.take(x, padding(call, 2)?))
}

fn matrix_set_diag<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let band = Band::of(call, 2)?;
    let [x, diagonals] = call.first()?;
    Ok(band.put(x, diagonals))
}

/// For each element of the last two axes, its column less its row.
fn diagonal_numbers(x: Expr) -> Expr {
    x.positions(-1) - x.positions(-2).unsqueeze(&[1])
}

/// The last two axes as one.
fn flat_matrices(x: Expr) -> Expr {
    let batch = x.sizes(0, -2);
    let area = x.sizes(-2, i64::MAX).reduce_all(Reduction::Prod);
    x.reshape_as(&[batch, area])
}

/// The diagonals from `high` down to `low`, packed as rows of one length.
struct Band {
    low: i64,
    high: i64,
    /// Whether short diagonals above the main one end at the right of their row.
    is_upper_right: bool,
    /// The same for those below.
    is_lower_right: bool,
}

/// Where some diagonals lie in their packed rows.
struct Packing<'b> {
    row_length: Expr<'b>,
    lengths: Expr<'b>,
    starts: Expr<'b>,
}

impl Band {
    /// The band that the input at this position names, or without one the main diagonal.
    fn of(call: &Call, position: usize) -> Result<Self> {
        let numbers = if call.input_count() > position {
            call.fixed_ints(position, "choice of diagonals")?
        } else {
            vec![0]
        };
        let default = if call.op().ends_with("V3") {
            "RIGHT_LEFT"
        } else {
            "LEFT_LEFT"
        };
        let align = call.text("align", default);
        match numbers.first().zip(numbers.last()) {
            Some((&low, &high)) if low <= high && low > -(1 << 31) && high < 1 << 31 => Ok(Self {
                low,
                high,
                is_upper_right: align.starts_with("RIGHT"),
                is_lower_right: align.ends_with("RIGHT"),
            }),
            _ => Err(Finding::invalid(
                "the choice of diagonals (k) is not a range",
            )),
        }
    }

    fn packing<'b>(&self, matrix: Expr<'b>, numbers: Expr<'b>) -> Packing<'b> {
        let b = matrix.builder();
        let rows = matrix.size(-2);
        let columns = matrix.size(-1);
        let row_length = (rows + self.high.min(0)).min(columns - self.low.max(0));
        let lengths = (numbers.min(0) + rows).min(columns - numbers.max(0));
        let is_upper = numbers.greater(0);
        let is_right = is_upper.select(b.truth(self.is_upper_right), b.truth(self.is_lower_right));
        let starts = is_right.select(row_length - lengths, 0);
        Packing {
            row_length,
            lengths,
            starts,
        }
    }

    fn take<'b>(&self, x: Expr<'b>, padding: Expr<'b>) -> Expr<'b> {
        let count = x.builder().int(self.high - self.low + 1);
        let mut numbers = (-count.range() + self.high).unsqueeze(&[1]);
        if self.low == self.high {
            numbers = numbers.sole();
        }
        let packing = self.packing(x, numbers);
        let along = packing.row_length.range() - packing.starts;
        let is_inside = along.greater_equal(0) & along.less(packing.lengths);
        let positions = (along - numbers.min(0)) * x.size(-1) + along + numbers.max(0);
        let taken = flat_matrices(x).gather(is_inside.select(positions, 0), -1);
        is_inside.select(taken, padding)
    }

    fn put<'b>(&self, x: Expr<'b>, diagonals: Expr<'b>) -> Expr<'b> {
        let numbers = diagonal_numbers(x);
        let packing = self.packing(x, numbers);
        let is_inside = numbers.greater_equal(self.low) & numbers.less_equal(self.high);
        let row_starts = (-numbers + self.high) * packing.row_length;
        let along = x.positions(-1).min(x.positions(-2).unsqueeze(&[1]));
        let positions = row_starts + along + packing.starts;
        let packed = if self.low == self.high {
            diagonals
        } else {
            flat_matrices(diagonals)
        };
        is_inside.select(packed.gather(is_inside.select(positions, 0), -1), x)
    }
}
