//! Resizing, cropping and other work on images.

use unmoor_graph::DType;
use unmoor_model::ops::{Coordinates, Reduction};
use unmoor_model::{Expr, Resizing};

use super::basic::stays_random;
use super::convolution::Layout;
use super::reshaping::repeated;
use crate::Result;
use crate::import::Call;
use crate::version::Version;

/// `tf.image.resize` of channels-last images. `None` for an unknown method.
pub fn resized<'b>(x: Expr<'b>, size: Expr<'b>, method: &str, antialias: bool) -> Option<Expr<'b>> {
    let resizing = Resizing::new(x, size, Coordinates::HalfPixel);
    let kernel = match method {
        "nearest" => return Some(resizing.nearest()),
        "area" => return Some(resizing.area()),
        "bilinear" if !antialias => return Some(resizing.bilinear()),
        "bicubic" if !antialias => return Some(resizing.bicubic()),
        "bilinear" => "triangle",
        "bicubic" => "keyscubic",
        other => other,
    };
    let scales = size.cast(DType::F32) / x.sizes(1, 3).cast(DType::F32);
    resizing.filtered(kernel, antialias, scales, scales.filled_like(0.0))
}

pub const ROUNDS: &str =
    "it resizes integers and rounds them, which another runtime would not do alike";

/// Whether `keras.ops.image.resize` rounds what it makes of these images.
pub fn rounds(x: Expr, method: &str) -> bool {
    !x.dtype().is_float() && method != "nearest"
}

/// Runs `change` on a batch of channels-last images, whatever the layer is given.
fn on_images<'b>(
    c: &Call<'_, 'b>,
    change: impl FnOnce(Expr<'b>) -> Result<Expr<'b>>,
) -> Result<Expr<'b>> {
    let (x, is_first) = (
        c.ignoring("bounding_box_format").float()?,
        Layout::of(c)?.is_first,
    );
    let is_single = x.rank() == Some(3);
    let batch = if is_single {
        x.unsqueeze(&[0])
    } else {
        x.with_rank(4)
    };
    let y = if is_first {
        change(batch.move_axis(1, 3))?.move_axis(3, 1)
    } else {
        change(batch)?
    }
    .cast(c.dtype);
    Ok(if is_single { y.squeeze(&[0]) } else { y })
}

pub fn up_sampling<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let layout = Layout::of(c)?;
    let (factors, method) = (
        c.sizes("size", layout.axes, Some(2))?,
        c.text("interpolation", "nearest")?,
    );
    if layout.axes != 2 {
        return Ok(layout
            .spatial()
            .into_iter()
            .zip(factors)
            .fold(c.x()?, |x, (axis, times)| repeated(x, axis, times)));
    }
    if c.version.is_keras_3() && rounds(c.x()?, method) {
        return Err(c.unsupported(ROUNDS));
    }
    on_images(c, |x| {
        let size = c.b.sizes(&[x.size(1) * factors[0], x.size(2) * factors[1]]);
        // Up to 2.2, Keras resized as TensorFlow 1 does.
        let (is_old, old) = (
            c.version < Version(2, 3),
            Resizing::new(x, size, Coordinates::Asymmetric),
        );
        match method {
            "nearest" if is_old => Ok(old.nearest()),
            "bilinear" if is_old => Ok(old.bilinear()),
            _ => resized(x, size, method, false).ok_or_else(|| c.invalid("interpolation")),
        }
    })
}

/// The middle of images.
fn middle<'b>(x: Expr<'b>, size: [Expr<'b>; 2]) -> Expr<'b> {
    [1, 2].into_iter().zip(size).fold(x, |x, (axis, size)| {
        let start = (x.size(axis) - size) / 2;
        x.slice(axis, start, start + size)
    })
}

/// The height that goes with the images' width, and the width that goes with their height, in a target's proportions.
fn in_proportion(x: Expr, [height, width]: [i64; 2]) -> [Expr; 2] {
    [x.size(2) * height / width, x.size(1) * width / height]
}

fn cropped_to_proportion(x: Expr, target: [i64; 2]) -> Expr {
    let [height, width] = in_proportion(x, target);
    middle(x, [height.clamp(1, x.size(1)), width.clamp(1, x.size(2))])
}

pub fn resizing<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (target, fill) = (
        [c.size("height")?, c.size("width")?],
        c.ignoring("fill_mode").number("fill_value", 0.0)?,
    );
    on_images(c, |mut x| {
        if c.flag("crop_to_aspect_ratio", false) {
            x = cropped_to_proportion(x, target);
        } else if c.flag("pad_to_aspect_ratio", false) {
            for (axis, size) in [1, 2].into_iter().zip(in_proportion(x, target)) {
                let margin = (size - x.size(axis)).max(0) / 2;
                x = x.pad_axis(axis, margin, margin, Some(c.b.scalar(c.dtype, fill)));
            }
        }
        let method = c.text("interpolation", "bilinear")?;
        resized(x, c.b.ints(&target), method, c.flag("antialias", false))
            .ok_or_else(|| c.invalid("interpolation"))
    })
}

/// CenterCrop, and RandomCrop at inference.
pub fn centre_crop<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let (target, is_random) = (
        [c.size("height")?, c.size("width")?],
        c.layer.class == "RandomCrop",
    );
    if is_random && c.training {
        return Err(stays_random());
    }
    on_images(c, |x| {
        let size = target.map(|size| c.b.int(size));
        let scaled = || {
            Resizing::new(
                cropped_to_proportion(x, target),
                c.b.ints(&target),
                Coordinates::HalfPixel,
            )
            .bilinear()
            .cast(c.dtype)
        };
        // Keras 2's RandomCrop scales whenever it does not train.
        if is_random && !c.version.is_keras_3() {
            return Ok(scaled());
        }
        if is_random && [x.known_size(1), x.known_size(2)] != target.map(Some) {
            return Err(c.unsupported(
                "at inference Keras 3's RandomCrop does not give the size that it declares",
            ));
        }
        let fits = x.size(1).greater_equal(size[0]) & x.size(2).greater_equal(size[1]);
        let y = c.b.branch(fits, |fits| {
            vec![if fits { middle(x, size) } else { scaled() }]
        })[0];
        Ok(y.reshape_as(&[x.size(0), size[0], size[1], x.size(3)]))
    })
}

pub fn auto_contrast<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let range = c
        .option("value_range")
        .and_then(|range| range[0].as_f64().zip(range[1].as_f64()));
    let (low, high) = range.ok_or_else(|| c.invalid("value_range"))?;
    on_images(c, |x| {
        let [least, greatest] =
            [Reduction::Min, Reduction::Max].map(|kind| x.reduce(kind, &[1, 2], true));
        let stretched = ((x - least) / (greatest - least)).clamp(0.0, 1.0) * (high - low) + low;
        Ok(greatest.greater(least).select(stretched, x))
    })
}

/// A layer that changes images only in training, so that none of its options matters.
pub fn augmentation<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    for key in c.layer.options.keys() {
        c.ignoring(key);
    }
    if c.training {
        Err(stays_random())
    } else {
        c.float()
    }
}
