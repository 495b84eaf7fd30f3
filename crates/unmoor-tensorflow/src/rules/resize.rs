//! Resizing and cropping images.

use unmoor_graph::DType;
use unmoor_model::ops::Coordinates;
use unmoor_model::{Expr, Resizing};

use crate::import::{Call, Result};

rules! {
    "ResizeBilinear" => |op| resizing(op)?.bilinear(),
    "ResizeNearestNeighbor" => |op| resizing(op)?.nearest(),
    "ResizeBicubic" => |op| resizing(op)?.bicubic(),
    "ResizeArea" => |op| resizing(op)?.area(),
    "ScaleAndTranslate" => |op| {
        let (kernel, antialias) = (op.text("kernel_type", "lanczos3"), op.flag("antialias", true));
        let filtered = resizing(op)?.filtered(kernel, antialias, op.input(2)?, op.input(3)?);
        filtered.map_or_else(|| op.unsupported("kernel_type", kernel), Ok)?
    },
    "CropAndResize" => |op| crop_and_resize(op)?,
}

fn resizing<'b>(op: &Call<'_, '_, 'b>) -> Result<Resizing<'b>> {
    let coordinates = match (
        op.flag("align_corners", false),
        op.flag("half_pixel_centers", false),
    ) {
        (true, _) => Coordinates::AlignCorners,
        (_, true) => Coordinates::HalfPixel,
        _ => Coordinates::Asymmetric,
    };
    Ok(Resizing::new(op.input(0)?, op.input(1)?, coordinates))
}

fn crop_and_resize<'b>(op: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let [image, boxes, owners, size] = op.first()?;
    let (image, boxes, size) = (
        image.with_rank(4).cast(DType::F32),
        boxes.with_rank(2),
        size.long().reshape_to(&[2]),
    );
    // Where each row, and each column, of each crop lies in the image, and whether that is inside.
    let [(rows, rows_inside), (columns, columns_inside)] = [0, 1].map(|axis| {
        let (start, end) = (
            boxes.slice(1, axis, axis + 1),
            boxes.slice(1, axis + 2, axis + 3),
        );
        let (last, count) = (
            (image.size(1 + axis) - 1).cast(DType::F32),
            size.at(axis, 0),
        );
        let spread = start * last
            + count.range().cast(DType::F32)
                * ((end - start) * last / (count - 1).cast(DType::F32));
        let positions = count
            .greater(1)
            .select(spread, (start + end) * 0.5 * last)
            .unsqueeze(&[2 - axis]);
        let is_inside = positions.greater_equal(0) & positions.less_equal(last);
        (is_inside.select(positions, 0), is_inside)
    });
    let pixels = image.reshape_as(&[image.size(0) * image.size(1) * image.size(2), image.size(3)]);
    let at = |row: Expr<'b>, column: Expr<'b>| {
        pixels.gather(
            (owners.long().with_rank(1).trailing_axes(2) * image.size(1) + row.long())
                * image.size(2)
                + column.long(),
            0,
        )
    };
    let between = |a: Expr<'b>, b: Expr<'b>, position: Expr<'b>| {
        a + (b - a) * (position - position.floor()).unsqueeze(&[3])
    };
    let along_row =
        |row: Expr<'b>| between(at(row, columns.floor()), at(row, columns.ceil()), columns);
    let sampled = match op.text("method", "bilinear") {
        "bilinear" => between(along_row(rows.floor()), along_row(rows.ceil()), rows),
        "nearest" => at(rows.round_half_up(), columns.round_half_up()),
        other => return op.unsupported("method", other),
    };
    Ok((rows_inside & columns_inside)
        .unsqueeze(&[3])
        .select(sampled, f64::from(op.float("extrapolation_value", 0.0))))
}
