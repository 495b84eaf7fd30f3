//! The custom ops of MediaPipe's models.

use itertools::Itertools;
use unmoor_formats::lite::Scalar;
use unmoor_graph::DType;
use unmoor_model::ops::{Reduction, Unary};
use unmoor_model::{Expr, Finding, Padding, Sliding};

use super::custom::Settings;
use super::{Call, Item, items};
use crate::Result;

const LANDMARK_OPTIONS: &str = "left_rotation_idx multiplier output_height output_width \
    right_rotation_idx scale_x scale_y subset_idxs target_rotation_radians";

/// Options that are a C struct: the padding, and then so many int32.
fn fields<const N: usize>(c: &Call) -> Result<(Padding, [i64; N])> {
    let field = |at: usize| i32::read(&c.operator.custom_options, 4 * at).map(i64::from);
    let all: Vec<i64> = (0..=N).map(field).try_collect().unwrap_or_default();
    let padding = match all.first() {
        Some(1) => Padding::Same,
        Some(2) => Padding::Valid,
        _ => return Err(Finding::invalid("this op's options cannot be read")),
    };
    Ok((padding, std::array::from_fn(|at| all[1 + at])))
}

pub fn convolve_backward<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let (padding, [stride_x, stride_y]) = fields(c)?;
    let [x, kernel, bias] = c.first()?;
    let size = |(axis, stride): (i64, i64)| match padding {
        Padding::Same => x.size(axis) * stride,
        _ => (x.size(axis) - 1) * stride + kernel.size(axis),
    };
    let sizes = c.b.sizes(&[(1, stride_y), (2, stride_x)].map(size));
    let call = c
        .op("Conv2DBackpropInput")
        .inputs(&[sizes, kernel.transpose(&[1, 2, 0, 3]), x])
        .attr(
            "padding",
            if padding == Padding::Same {
                "SAME"
            } else {
                "VALID"
            },
        )
        .attr("strides", vec![1, stride_y, stride_x, 1]);
    Ok(call.single()? + bias)
}

/// How a pool slides, and the size of its window.
fn pooling(c: &Call) -> Result<(Sliding, [i64; 2])> {
    let (padding, [stride_x, stride_y, width, height, activation]) = fields(c)?;
    if activation != 0 {
        return Err(Finding::unsupported(
            "an activation is fused into this op, which unmoor cannot convert",
        ));
    }
    let sliding = Sliding {
        strides: vec![stride_y, stride_x],
        dilations: vec![1, 1],
        padding,
    };
    Ok((sliding, [height, width]))
}

/// A position counts within its window. It is a float, raised so that it rounds down to itself.
pub fn pool_with_positions<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    let (sliding, window) = pooling(c)?;
    let image = c.input(0)?.with_rank(4).move_axis(3, 1);
    let views = c.b.stack(
        &image.shifted_views(&window, &sliding, f64::NEG_INFINITY)?,
        4,
    );
    let greatest = views.reduce(Reduction::Max, &[4], false);
    let positions = views.argmax(4).cast(DType::F32) + 0.1;
    Ok(items(
        [greatest, positions]
            .map(|part| part.move_axis(1, 3))
            .to_vec(),
    ))
}

pub fn unpool<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let (sliding, [height, width]) = pooling(c)?;
    let [x, positions] = c.first()?;
    if sliding.strides != [height, width] || !positions.dtype().is_float() {
        return Err(Finding::unsupported(
            "unmoor converts unpooling only if the strides equal the window's size and the \
             positions are floats",
        ));
    }
    let b = c.b;
    let is_taken = positions.long().one_hot(b.int(height * width));
    let windows = is_taken.select(x.unsqueeze(&[4]), 0);
    let pixels = windows.reshape_as(&[x.shape(), b.ints(&[height, width])]);
    let sizes = x.shape() * b.ints(&[1, height, width, 1]);
    Ok(pixels.transpose(&[0, 1, 4, 2, 5, 3]).reshape(sizes))
}

/// The 2 by 2 matrix that turns a column by an angle.
fn rotation(angle: Expr) -> Expr {
    let (cos, sin) = (angle.unary(Unary::Cos), angle.unary(Unary::Sin));
    let entries = angle.builder().stack(&[cos, -sin, sin, cos], 0);
    entries.reshape_to(&[2, 2])
}

/// The matrix that takes the pixels of an upright crop around some landmarks into the whole image.
pub fn matrix_of_landmarks<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let b = c.b;
    let settings = Settings::of(c, LANDMARK_OPTIONS)?;
    let pair = |keys: [&str; 2]| -> Result<Expr> {
        Ok(b.floats(
            DType::F32,
            &[settings.number(keys[0])?, settings.number(keys[1])?],
        ))
    };
    let landmarks = c.input(0)?.reshape_to(&[-1, 3]).slice(1, 0, 2);
    let landmarks = landmarks * settings.number_or("multiplier", 1.0)?;
    let left = landmarks.at(settings.count("left_rotation_idx")?, 0);
    let across = landmarks.at(settings.count("right_rotation_idx")?, 0) - left;
    let slope = across.at(1, 0).atan2(across.at(0, 0));
    let back = rotation(slope - settings.number_or("target_rotation_radians", 0.0)?);

    let subset = landmarks.gather(b.ints(&settings.ints("subset_idxs")?), 0);
    let upright = subset.matmul(back);
    let [low, high] =
        [Reduction::Min, Reduction::Max].map(|kind| upright.reduce(kind, &[0], false));
    let output_size = pair(["output_width", "output_height"])?;
    let crop_size = (high - low) * pair(["scale_x", "scale_y"])?;
    let corner = ((low + high - crop_size) * 0.5).unsqueeze(&[1]);

    let depth = b.floats(DType::F32, &[0.0; 2]).unsqueeze(&[1]);
    let upper = b.concat(
        &[back * (crop_size / output_size), depth, back.matmul(corner)],
        1,
    );
    let lower = b.floats(DType::F32, &[0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0]);
    Ok(b.concat(&[upper, lower.reshape_to(&[2, 4])], 0)
        .unsqueeze(&[0]))
}

/// Applies a 4 by 4 matrix to rows of x and y.
fn transformed<'b>(points: Expr<'b>, matrix: Expr<'b>) -> Expr<'b> {
    let upper = matrix.reshape_to(&[4, 4]).slice(0, 0, 2);
    points.matmul(upper.slice(1, 0, 2).transpose(&[1, 0])) + upper.at(3, 1)
}

pub fn transform_landmarks<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let [landmarks, matrix] = c.first()?;
    if !c.operator.custom_options.is_empty() || !matches!(landmarks.known_size(-1), Some(2 | 3)) {
        return Err(Finding::unsupported(
            "this is an early version of the op, which unmoor cannot convert",
        ));
    }
    let moved = transformed(landmarks.slice(-1, 0, 2), matrix);
    Ok(c.b.concat(&[moved, landmarks.slice(-1, 2, 3)], -1))
}

/// Samples an image where a matrix takes each pixel of the result. Outside it lie zeros.
pub fn transform_image<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let b = c.b;
    let settings = Settings::of(c, "output_height output_width")?;
    let [image, matrix] = c.first()?;
    let image = image.squeeze(&[0]);
    let size = [
        settings.count("output_height")?,
        settings.count("output_width")?,
    ];
    let [rows, columns] = size.map(|count| b.int(count).range());
    let pixels = [columns, rows.unsqueeze(&[1])].map(|axis| axis.broadcast(b.ints(&size)));
    // The matrix is applied to the centre of each pixel.
    let centres = b.stack(&pixels, 2).cast(DType::F32) + 0.5;
    let points = transformed(centres, matrix) - 0.5;

    let last = b.sizes(&[image.size(1), image.size(0)]).cast(DType::F32) - 1.0;
    let within = points.clamp(0, last);
    let [is_x_within, is_y_within] = within.equal(points).split_n(2);
    let [x_share, y_share] = (within - within.floor()).split_n(2);
    let [left, top] = within.floor().long().split_n(2);
    let [right, bottom] = within.ceil().long().split_n(2);
    let at = |row, column| image.gather_nd(b.concat(&[row, column], 2), 0);
    let along_row = |row| at(row, left) * (1.0 - x_share) + at(row, right) * x_share;
    let sampled = along_row(top) * (1.0 - y_share) + along_row(bottom) * y_share;
    Ok((is_x_within & is_y_within)
        .select(sampled, 0)
        .unsqueeze(&[0]))
}
