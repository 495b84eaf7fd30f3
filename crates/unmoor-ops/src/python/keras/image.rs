//! `keras.ops.image`.

use unmoor_graph::DType;
use unmoor_model::{Expr, Finding};

use crate::python::arguments::{Arguments, outputs};
use crate::python::function::{Body::*, Table};
use crate::python::tensorflow::colour::{RGB_TO_GRAY, mixed};
use crate::python::tensorflow::convolution::is_channels_first;
use crate::python::tensorflow::image::{Both, as_batch, cropped, padded, resized, sizes};
use crate::python::tensorflow::nn::floating;
use crate::{Data, Result};

pub const FUNCTIONS: Table = &[
    (
        "resize(images|image, size, interpolation|method='bilinear', antialias=False, \
         crop_to_aspect_ratio=False, pad_to_aspect_ratio=False, _fill_mode='constant', \
         _fill_value=0.0, data_format=None)",
        Single(resize),
    ),
    (
        "pad_images(images, top_padding=None, left_padding=None, bottom_padding=None, \
         right_padding=None, target_height=None, target_width=None, data_format=None)",
        Single(pad),
    ),
    (
        "crop_images(images, top_cropping=None, left_cropping=None, bottom_cropping=None, \
         right_cropping=None, target_height=None, target_width=None, data_format=None)",
        Single(crop),
    ),
    (
        "extract_patches(images|image, size, strides=None, dilation_rate=1, padding='valid', \
         data_format=None)",
        Single(extract_patches),
    ),
    (
        "rgb_to_grayscale(images|image, data_format=None)",
        Single(to_grayscale),
    ),
    (
        "rgb_to_hsv(images, data_format=None)",
        With(recolour, "RGBToHSV"),
    ),
    (
        "hsv_to_rgb(images, data_format=None)",
        With(recolour, "HSVToRGB"),
    ),
];

/// Runs `change` on the first argument, with its channels last.
fn with_channels_last<'b>(
    f: &Arguments<'b>,
    change: impl FnOnce(Expr<'b>) -> Result<Expr<'b>>,
) -> Result<Expr<'b>> {
    let x = f.first()?;
    if is_channels_first(f)? {
        Ok(change(x.move_axis(-3, -1))?.move_axis(-1, -3))
    } else {
        change(x)
    }
}

fn resize<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    with_channels_last(f, |x| {
        if !x.dtype().is_float() && f.text("interpolation")? != "nearest" {
            return Err(Finding::unsupported(
                "this op resizes integers and rounds them, which another runtime would do \
                 differently",
            ));
        }
        Ok(resized(f, x, f.long("size")?)?.cast(x.dtype()))
    })
}

/// The leading margins and the new sizes. Each axis has two margins and a target, of which two
/// are given. A margin adds to the size, times `sign`.
fn margins<'b>(f: &Arguments<'b>, x: Expr<'b>, sign: i64) -> Result<(Both<'b>, Both<'b>)> {
    let of_axis = |axis: usize| {
        let size = sizes(x)[axis];
        let [before, after, target] = [1, 3, 5].map(|position| f.name_at(position + axis));
        let given = |name| f.optional(name, DType::I64);
        match (given(before)?, given(after)?, given(target)?) {
            (Some(before), Some(after), None) => Ok((before, size + (before + after) * sign)),
            (Some(before), None, Some(target)) => Ok((before, target)),
            (None, Some(after), Some(target)) => Ok(((target - size) * sign - after, target)),
            _ => Err(f.unsupported(target)),
        }
    };
    let (top, height) = of_axis(0)?;
    let (left, width) = of_axis(1)?;
    Ok(([top, left], [height, width]))
}

fn pad<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    with_channels_last(f, |x| {
        let (offsets, targets) = margins(f, x, 1)?;
        Ok(padded(x, offsets, targets))
    })
}

fn crop<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    with_channels_last(f, |x| {
        let (offsets, targets) = margins(f, x, -1)?;
        Ok(cropped(x, offsets, targets))
    })
}

fn extract_patches<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let per_axis = |name| match f.ints(name)?[..] {
        [both] => Ok(vec![1, both, both, 1]),
        [rows, columns] => Ok(vec![1, rows, columns, 1]),
        _ => Err(f.unsupported(name)),
    };
    let strides = if f.has("strides") { "strides" } else { "size" };
    let mut call = f
        .op("ExtractImagePatches")
        .attr("ksizes", per_axis("size")?);
    call = call.attr("strides", per_axis(strides)?);
    call = call.attr("rates", per_axis("dilation_rate")?);
    call = call.attr("padding", &*f.text("padding")?.to_uppercase());
    with_channels_last(f, |x| as_batch(x, |x| call.input(x).single()))
}

fn to_grayscale<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    with_channels_last(f, |x| match x.known_size(-1) {
        Some(1) => Ok(x),
        _ => Ok(mixed(floating(x), &RGB_TO_GRAY).cast(x.dtype())),
    })
}

fn recolour<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    outputs([with_channels_last(f, |x| f.apply(op, &[x]))?])
}
