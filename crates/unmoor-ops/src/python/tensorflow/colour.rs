//! Functions on the colours and the brightness of images.

use std::f64::consts::LN_10;

use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::Reduction;

use super::math::saturated;
use crate::python::arguments::{Arguments, outputs};
use crate::python::function::{Body::*, Table};
use crate::{Data, Result};

pub const FUNCTIONS: Table = &[
    (
        "image.convert_image_dtype(image, dtype, saturate=False)",
        Single(convert_image_dtype),
    ),
    ("image.rgb_to_hsv", Op("RGBToHSV")),
    ("image.hsv_to_rgb", Op("HSVToRGB")),
    ("image.rgb_to_grayscale(images)", Single(to_grayscale)),
    (
        "image.grayscale_to_rgb(images)",
        Single(|f| Ok(f.b.concat(&[f.first()?; 3], -1))),
    ),
    (
        "image.rgb_to_yuv(images)",
        Single(|f| Ok(mixed(f.first()?, RGB_TO_YUV.as_flattened()))),
    ),
    (
        "image.yuv_to_rgb(images)",
        Single(|f| Ok(mixed(f.first()?, YUV_TO_RGB.as_flattened()))),
    ),
    (
        "image.rgb_to_yiq(images)",
        Single(|f| Ok(mixed(f.first()?, RGB_TO_YIQ.as_flattened()))),
    ),
    (
        "image.yiq_to_rgb(images)",
        Single(|f| Ok(mixed(f.first()?, YIQ_TO_RGB.as_flattened()))),
    ),
    (
        "image.adjust_brightness(image, delta)",
        With(adjust, "AddV2"),
    ),
    (
        "image.adjust_contrast(images, contrast_factor)",
        With(adjust, "AdjustContrastv2"),
    ),
    ("image.adjust_hue(image, delta)", With(adjust, "AdjustHue")),
    (
        "image.adjust_saturation(image, saturation_factor)",
        With(adjust, "AdjustSaturation"),
    ),
    (
        "image.adjust_gamma(image, gamma=1, gain=1)",
        Single(adjust_gamma),
    ),
    (
        "image.per_image_standardization(image)",
        Single(standardise),
    ),
    ("image.psnr(a, b, max_val)", Single(signal_to_noise)),
];

pub const RGB_TO_GRAY: [f64; 3] = [0.2989, 0.587, 0.114];
const RGB_TO_YUV: [[f64; 3]; 3] = [
    [0.299, -0.14714119, 0.61497538],
    [0.587, -0.28886916, -0.51496512],
    [0.114, 0.43601035, -0.10001026],
];
const YUV_TO_RGB: [[f64; 3]; 3] = [
    [1.0, 1.0, 1.0],
    [0.0, -0.394642334, 2.03206185],
    [1.13988303, -0.58062185, 0.0],
];
const RGB_TO_YIQ: [[f64; 3]; 3] = [
    [0.299, 0.59590059, 0.2115],
    [0.587, -0.27455667, -0.52273617],
    [0.114, -0.32134392, 0.31119955],
];
const YIQ_TO_RGB: [[f64; 3]; 3] = [
    [1.0, 1.0, 1.0],
    [0.95598634, -0.27201283, -1.10674021],
    [0.6208248, -0.64720424, 1.70423049],
];

/// The axes of one image.
const IMAGE: [i64; 3] = [-3, -2, -1];

/// Multiplies three channels by a matrix with a row for each.
pub fn mixed<'b>(x: Expr<'b>, matrix: &[f64]) -> Expr<'b> {
    x.matmul(x.builder().floats(x.dtype(), matrix).reshape_to(&[3, -1]))
}

/// Converts pixels, which as floats run from 0 to 1 and as integers fill their type.
fn converted(x: Expr, dtype: DType, saturate: bool) -> Expr {
    let cast = |x| {
        if saturate {
            saturated(x, dtype)
        } else {
            Expr::cast(x, dtype)
        }
    };
    let (_, own_most) = x.dtype().bounds();
    let (_, new_most) = dtype.bounds();
    match (x.dtype().is_float(), dtype.is_float()) {
        (true, true) => x.cast(dtype),
        (false, true) => x.cast(dtype) * (1.0 / own_most),
        (true, false) => cast(x * (new_most + 0.5)),
        _ if own_most > new_most => cast(x.floor_div((own_most + 1.0) / (new_most + 1.0))),
        _ => cast(x) * ((new_most + 1.0) / (own_most + 1.0)),
    }
}

fn convert_image_dtype<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    Ok(converted(
        f.first()?,
        f.dtype_or(DType::F32)?,
        f.flag("saturate")?,
    ))
}

fn to_grayscale<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let gray = mixed(converted(x, DType::F32, false), &RGB_TO_GRAY);
    Ok(converted(gray, x.dtype(), false))
}

fn adjust<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let x = f.first()?;
    let amount = f.tensor_as(f.name_at(1), DType::F32)?;
    let adjusted = f.apply(op, &[converted(x, DType::F32, false), amount])?;
    outputs([converted(adjusted, x.dtype(), true)])
}

fn adjust_gamma<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let raised = converted(x, DType::F32, false).pow(f.tensor_as("gamma", DType::F32)?);
    Ok(converted(
        raised * f.tensor_as("gain", DType::F32)?,
        x.dtype(),
        true,
    ))
}

fn standardise<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?.cast(DType::F32);
    let (mean, variance) = x.moments(&IMAGE);
    let pixels = x.sizes(-3, i64::MAX).reduce_all(Reduction::Prod);
    Ok((x - mean) / variance.sqrt().max(pixels.cast(DType::F32).rsqrt()))
}

/// The peak signal over the mean squared error, in decibels.
pub fn decibels<'b>(peak: Expr<'b>, error: Expr<'b>) -> Expr<'b> {
    peak.log() * (20.0 / LN_10) - error.log() * (10.0 / LN_10)
}

fn signal_to_noise<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let images = f.alike(["a", "b", "max_val"])?;
    let [a, b, peak] = images.map(|x| converted(x, DType::F32, false));
    let error = ((a - b) * (a - b)).reduce(Reduction::Mean, &IMAGE, false);
    Ok(decibels(peak, error))
}
