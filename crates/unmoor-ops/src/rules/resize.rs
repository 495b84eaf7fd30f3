//! Resizing and cropping images.

use unmoor_graph::DType;
use unmoor_model::ops::Coordinates;
use unmoor_model::{Expr, Resizing};

use crate::Result;
use crate::call::Call;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    (
        "ResizeBilinear",
        Single(|call| Ok(resizing(call)?.bilinear())),
    ),
    (
        "ResizeNearestNeighbor",
        Single(|call| Ok(resizing(call)?.nearest())),
    ),
    (
        "ResizeBicubic",
        Single(|call| Ok(resizing(call)?.bicubic())),
    ),
    ("ResizeArea", Single(|call| Ok(resizing(call)?.area()))),
    ("ScaleAndTranslate", Single(scale_and_translate)),
    ("CropAndResize", Single(crop_and_resize)),
];

fn resizing<'b>(call: &Call<'_, 'b>) -> Result<Resizing<'b>> {
    let has_half_pixels = call.flag("half_pixel_centers", false);
    let coordinates = if call.flag("align_corners", false) {
        Coordinates::AlignCorners
    } else if has_half_pixels {
        Coordinates::HalfPixel
    } else {
        Coordinates::Asymmetric
    };
    let [image, size] = call.first()?;
    Ok(Resizing::new(image, size, coordinates))
}

fn scale_and_translate<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let kernel = call.text("kernel_type", "lanczos3");
    let antialias = call.flag("antialias", true);
    let [_, _, scale, translation] = call.first()?;
    match resizing(call)?.filtered(kernel, antialias, scale, translation) {
        Some(resized) => Ok(resized),
        None => call.unsupported("kernel_type", kernel),
    }
}

/// Where each row (axis 0) or column (axis 1) of each crop lies in the image, and whether that is
/// inside it.
fn sample_positions<'b>(
    image: Expr<'b>,
    boxes: Expr<'b>,
    size: Expr<'b>,
    axis: i64,
) -> (Expr<'b>, Expr<'b>) {
    let start = boxes.slice(1, axis, axis + 1);
    let end = boxes.slice(1, axis + 2, axis + 3);
    let last = (image.size(1 + axis) - 1).cast(DType::F32);
    let count = size.at(axis, 0);
    let first = start * last;
    let indices = count.range().cast(DType::F32);
    let step = (end - start) * last / (count - 1).cast(DType::F32);
    let spread = first + indices * step;
    // A single sample lies in the middle of the box.
    let positions = count.greater(1).select(spread, (start + end) * 0.5 * last);
    let positions = positions.unsqueeze(&[2 - axis]);
    let is_inside = positions.greater_equal(0) & positions.less_equal(last);
    (is_inside.select(positions, 0), is_inside)
}

fn crop_and_resize<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [image, boxes, image_of_box, size] = call.first()?;
    let image = image.with_rank(4).cast(DType::F32);
    let boxes = boxes.with_rank(2);
    let size = size.long().reshape_to(&[2]);
    let (rows, is_row_inside) = sample_positions(image, boxes, size, 0);
    let (columns, is_column_inside) = sample_positions(image, boxes, size, 1);

    let pixels = image.reshape_as(&[image.size(0) * image.size(1) * image.size(2), image.size(3)]);
    let first_row = image_of_box.long().with_rank(1).trailing_axes(2) * image.size(1);
    let pixel = |row: Expr<'b>, column: Expr<'b>| {
        let position = (first_row + row.long()) * image.size(2) + column.long();
        pixels.gather(position, 0)
    };
    let interpolate = |low: Expr<'b>, high: Expr<'b>, position: Expr<'b>| {
        low + (high - low) * (position - position.floor()).unsqueeze(&[3])
    };
    let along_row = |row: Expr<'b>| {
        let left = pixel(row, columns.floor());
        let right = pixel(row, columns.ceil());
        interpolate(left, right, columns)
    };
    let sampled = match call.text("method", "bilinear") {
        "bilinear" => interpolate(along_row(rows.floor()), along_row(rows.ceil()), rows),
        "nearest" => pixel(rows.round_half_up(), columns.round_half_up()),
        other => return call.unsupported("method", other),
    };
    let is_inside = (is_row_inside & is_column_inside).unsqueeze(&[3]);
    let outside = f64::from(call.float("extrapolation_value", 0.0));
    Ok(is_inside.select(sampled, outside))
}
