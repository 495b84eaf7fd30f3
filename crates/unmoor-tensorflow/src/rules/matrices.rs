//! Products, diagonals and inverses.

use unmoor_model::ops::{Op, Reduction};
use unmoor_model::{Expr, Finding};

use crate::import::{Call, Result};

rules! {
    "MatMul" => |op| {
        let operand = |at, flag| op.input(at).map(|x| if op.flag(flag, false) { x.transpose(&[1, 0]) } else { x.with_rank(2) });
        operand(0, "transpose_a")?.matmul(operand(1, "transpose_b")?)
    },
    "BatchMatMul BatchMatMulV2 BatchMatMulV3" => |op| {
        let dtype = op.dtype("Tout", op.input(0)?.dtype())?;
        let operand = |at, flag| op.input(at).map(|x| if op.flag(flag, false) { transposed(x) } else { x }.cast(dtype));
        operand(0, "adj_x")?.matmul(operand(1, "adj_y")?)
    },
    "Einsum" => |op| op.b.emit(Op::Einsum(op.text("equation", "").replace(' ', "")), &op.all_inputs()?),
    "Cross" => |op| {
        let ([a, b], turned) = (op.first()?, |x, order: [i64; 3]| Expr::gather(x, op.b.ints(&order), -1));
        turned(a, [1, 2, 0]) * turned(b, [2, 0, 1]) - turned(a, [2, 0, 1]) * turned(b, [1, 2, 0])
    },
    "MatrixDeterminant" => |op| op.input(0)?.apply(Op::Determinant),
    "MatrixInverse" => |op| op.input(0).map(|x| inverse(if op.flag("adjoint", false) { transposed(x) } else { x }))?,
    "MatrixBandPart" => |op| {
        let [x, below, above] = op.first()?;
        let (offsets, below, above) = (diagonal_numbers(x), below.long(), above.long());
        ((below.less(0) | (-offsets).less_equal(below)) & (above.less(0) | offsets.less_equal(above))).select(x, 0)
    },
    "Diag" => |op| {
        let (x, flat) = (op.input(0)?, op.input(0)?.flatten());
        flat.positions(0).one_hot(flat.size(0)).select(flat, 0).reshape_as(&[x.shape(), x.shape()])
    },
    "DiagPart" => |op| {
        let (x, half) = (op.input(0)?, op.input(0)?.known_rank()? as i64 / 2);
        let side = x.sizes(0, half).reduce_all(Reduction::Prod);
        x.flatten().gather(side.range() * (side + 1), 0).reshape(x.sizes(0, half))
    },
    "MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3" => |op| {
        let x = op.input(0)?;
        Band::of(op, 1)?.take(x, op.input(2).unwrap_or(op.b.scalar(x.dtype(), 0.0)))
    },
    "MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3" => |op| Band::of(op, 2)?.put(op.input(0)?, op.input(1)?),
    "MatrixDiag MatrixDiagV2 MatrixDiagV3" => |op| {
        let (diagonals, band) = (op.input(0)?, Band::of(op, 1)?);
        let [rows, columns] = [2, 3].map(|at| op.input(at).map_or(op.b.int(-1), |size| size.sole().long()));
        let (least_rows, least_columns) = (diagonals.size(-1) - band.high.min(0), diagonals.size(-1) + band.low.max(0));
        let is_square = rows.less(0) & columns.less(0);
        let size = |given, least| is_square.select(least_rows.max(least_columns), Expr::less(given, 0).select(least, given));
        let shape = op.b.sizes(&[size(rows, least_rows), size(columns, least_columns)]);
        band.put(op.input(4).unwrap_or(op.b.scalar(diagonals.dtype(), 0.0)).broadcast(shape), diagonals)
    },
}

/// Swaps the last two axes, whatever the rank.
fn transposed(x: Expr) -> Expr {
    if x.rank().is_some() {
        x.move_axis(-1, -2)
    } else {
        x.apply(Op::Einsum("...ij->...ji".into()))
    }
}

/// For each element of the last two axes, its column less its row.
fn diagonal_numbers(x: Expr) -> Expr {
    x.positions(-1) - x.positions(-2).unsqueeze(&[1])
}

/// The last `count` axes as one.
fn merged(x: Expr, count: i64) -> Expr {
    x.reshape_as(&[
        x.sizes(0, -count),
        x.sizes(-count, i64::MAX).reduce_all(Reduction::Prod),
    ])
}

/// The diagonals from `high` down to `low`, packed as rows of one length.
struct Band {
    low: i64,
    high: i64,
    /// Whether short diagonals above, and below, the main one end at the right.
    right: [bool; 2],
}

impl Band {
    fn of(op: &Call, position: usize) -> Result<Self> {
        let numbers = if op.items.len() > position {
            op.fixed_ints(position, "choice of diagonals")?
        } else {
            vec![0]
        };
        let align = op.text(
            "align",
            if op.kind().ends_with("V3") {
                "RIGHT_LEFT"
            } else {
                "LEFT_LEFT"
            },
        );
        match numbers.first().zip(numbers.last()) {
            Some((&low, &high)) if low <= high && low > -(1 << 31) && high < 1 << 31 => Ok(Self {
                low,
                high,
                right: [align.starts_with("RIGHT"), align.ends_with("RIGHT")],
            }),
            _ => Err(Finding::invalid("the choice of diagonals is not a range")),
        }
    }

    /// The length of the packed rows, and for each of these diagonals its own length and where it starts in its row.
    fn packing<'b>(&self, matrix: Expr<'b>, numbers: Expr<'b>) -> [Expr<'b>; 3] {
        let (b, rows, columns) = (matrix.builder(), matrix.size(-2), matrix.size(-1));
        let longest = (rows + self.high.min(0)).min(columns - self.low.max(0));
        let lengths = (numbers.min(0) + rows).min(columns - numbers.max(0));
        let is_right = numbers
            .greater(0)
            .select(b.truth(self.right[0]), b.truth(self.right[1]));
        [longest, lengths, is_right.select(longest - lengths, 0)]
    }

    fn take<'b>(&self, x: Expr<'b>, padding: Expr<'b>) -> Expr<'b> {
        let numbers =
            (-x.builder().int(self.high - self.low + 1).range() + self.high).unsqueeze(&[1]);
        let numbers = if self.low == self.high {
            numbers.sole()
        } else {
            numbers
        };
        let [longest, lengths, starts] = self.packing(x, numbers);
        let along = longest.range() - starts;
        let is_inside = along.greater_equal(0) & along.less(lengths);
        let positions = (along - numbers.min(0)) * x.size(-1) + along + numbers.max(0);
        is_inside.select(
            merged(x, 2).gather(is_inside.select(positions, 0), -1),
            padding,
        )
    }

    fn put<'b>(&self, x: Expr<'b>, diagonals: Expr<'b>) -> Expr<'b> {
        let numbers = diagonal_numbers(x);
        let [longest, _, starts] = self.packing(x, numbers);
        let is_inside = numbers.greater_equal(self.low) & numbers.less_equal(self.high);
        let positions = (-numbers + self.high) * longest
            + x.positions(-1).min(x.positions(-2).unsqueeze(&[1]))
            + starts;
        let packed = if self.low == self.high {
            diagonals
        } else {
            merged(diagonals, 2)
        };
        is_inside.select(packed.gather(is_inside.select(positions, 0), -1), x)
    }
}

/// Gauss-Jordan elimination with partial pivoting, on all matrices at once.
fn inverse(x: Expr) -> Expr {
    let (b, size) = (x.builder(), x.size(-1));
    let matrices = x.reshape_as(&[x.sizes(0, -2).reduce_all(Reduction::Prod), size, size]);
    let identity = size
        .range()
        .one_hot(size)
        .cast(x.dtype())
        .broadcast(matrices.shape());
    let rows = size.range().unsqueeze(&[0]);
    let solved = b.repeat_times(size, &[b.concat(&[matrices, identity], 2)], |step, both| {
        let pivot = rows
            .greater_equal(step)
            .select(both[0].gather(step, 2).abs(), -1)
            .argmax(1)
            .unsqueeze(&[1]);
        let order = rows
            .equal(step)
            .select(pivot, rows.equal(pivot).select(step, rows));
        let swapped = both[0].gather_nd(order.unsqueeze(&[2]), 1);
        let (row, column) = (
            swapped.gather(step, 1).unsqueeze(&[1]),
            swapped.gather(step, 2).unsqueeze(&[2]),
        );
        let unit = row / row.gather(step, 2).unsqueeze(&[2]);
        vec![
            rows.equal(step)
                .unsqueeze(&[2])
                .select(unit, swapped - column * unit),
        ]
    });
    solved[0].slice(2, size, i64::MAX).reshape(x.shape())
}
