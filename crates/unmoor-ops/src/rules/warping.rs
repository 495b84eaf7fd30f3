//! The warp behind the layers that rotate, shift and zoom images.

use unmoor_graph::DType;
use unmoor_model::Expr;

use crate::Result;
use crate::call::Call;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[(
    "ImageProjectiveTransformV2 ImageProjectiveTransformV3",
    Single(warp),
)];

/// Mirrors a coordinate into an axis of this length, with the edge pixels doubled.
fn reflected<'b>(at: Expr<'b>, length: Expr<'b>) -> Expr<'b> {
    let period = length * 2.0;
    let before = at + period * (-at / period).floor();
    let before = before.less(-length).select(before + period, -before - 1.0);
    let after = at - period * (at / period).floor();
    let after = after.less(length).select(after, period - after - 1.0);
    at.less(0)
        .select(before, at.greater(length - 1.0).select(after, at))
}

/// TensorFlow counts the turns by the last position, and takes them off by the length.
fn wrapped<'b>(at: Expr<'b>, length: Expr<'b>) -> Expr<'b> {
    let last = length - 1.0;
    let turns = (at.abs() / last.max(1.0)).floor();
    let before = at + length * (turns + 1.0);
    at.less(0)
        .select(before, at.greater(last).select(at - length * turns, at))
}

/// Where a coordinate is read, as the attribute `fill_mode` says.
fn extended<'b>(call: &Call<'_, 'b>, at: Expr<'b>, size: Expr<'b>) -> Result<Expr<'b>> {
    let length = size.cast(DType::F32);
    let mapped = match call.text("fill_mode", "CONSTANT") {
        "CONSTANT" => return Ok(at),
        "NEAREST" => at,
        "REFLECT" => reflected(at, length),
        "WRAP" => wrapped(at, length),
        other => return call.unsupported("fill_mode", other),
    };
    Ok(mapped.clamp(0.0, length - 1.0))
}

/// Images, which have a value to fill with outside their edges.
struct Canvas<'b> {
    images: Expr<'b>,
    fill: Expr<'b>,
}

impl<'b> Canvas<'b> {
    /// The pixels at whole coordinates, which have the axes batch, height and width.
    fn at(&self, row: Expr<'b>, column: Expr<'b>) -> Expr<'b> {
        let [count, height, width, channels] = [0, 1, 2, 3].map(|axis| self.images.size(axis));
        let is_within =
            |at: Expr<'b>, size: Expr<'b>| at.greater_equal(0) & at.less(size.cast(DType::F32));
        let is_inside = is_within(row, height) & is_within(column, width);
        let [row, column] = [row, column].map(|at| is_inside.select(at, 0).long());
        let positions = (count.range().trailing_axes(2) * height + row) * width + column;
        let pixels = self.images.reshape_as(&[count * height * width, channels]);
        is_inside
            .unsqueeze(&[3])
            .select(pixels.gather(positions, 0), self.fill)
    }

    fn nearest(&self, row: Expr<'b>, column: Expr<'b>) -> Expr<'b> {
        // Halves round away from zero.
        let round = |at: Expr<'b>| {
            at.less(0)
                .select(-(-at).round_half_up(), at.round_half_up())
        };
        self.at(round(row), round(column))
    }

    /// TensorFlow interpolates in float32, whatever the type of the images.
    fn bilinear(&self, row: Expr<'b>, column: Expr<'b>) -> Expr<'b> {
        let between = |at: Expr<'b>, value: &dyn Fn(Expr<'b>) -> Expr<'b>| {
            let low = at.floor();
            let high = low + 1.0;
            (high - at).unsqueeze(&[3]) * value(low) + (at - low).unsqueeze(&[3]) * value(high)
        };
        let along_row = |row| between(column, &|column| self.at(row, column).cast(DType::F32));
        between(row, &along_row).cast(self.images.dtype())
    }
}

/// Each transform is the first eight entries of a matrix, which takes a pixel of the result to
/// the place in the image that it shows.
fn warp<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [images, transforms, size] = call.first()?;
    let images = images.with_rank(4);
    let fill = call.optional_input(3)?.unwrap_or(call.builder().int(0));
    let canvas = Canvas {
        images,
        fill: fill.cast(images.dtype()),
    };

    let y = size.at(0, 0).range().cast(DType::F32).unsqueeze(&[1]);
    let x = size.at(1, 0).range().cast(DType::F32);
    let entry = |index| transforms.with_rank(2).at(index, 1).trailing_axes(2);
    let projection = entry(6) * x + entry(7) * y + 1.0;
    let column = (entry(0) * x + entry(1) * y + entry(2)) / projection;
    let row = (entry(3) * x + entry(4) * y + entry(5)) / projection;
    let column = extended(call, column, images.size(2))?;
    let row = extended(call, row, images.size(1))?;

    let warped = match call.text("interpolation", "") {
        "NEAREST" => canvas.nearest(row, column),
        "BILINEAR" => canvas.bilinear(row, column),
        other => return call.unsupported("interpolation", other),
    };
    Ok((!projection.equal(0))
        .unsqueeze(&[3])
        .select(warped, canvas.fill))
}
