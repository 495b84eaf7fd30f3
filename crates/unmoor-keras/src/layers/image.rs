//! Resizing, cropping and other work on images.

use unmoor_graph::DType;
use unmoor_model::ops::{Coordinates, Reduction};
use unmoor_model::{Expr, Resizing};

use super::Formula::One;
use super::layout::Layout;
use super::noise::stays_random;
use super::reshaping::repeated;
use super::{Adjustment, Call, Entry, Keras3};
use crate::Result;
use crate::version::Version;

/// `UpSampling` with any number of axes.
pub const UP_SAMPLING: Entry = Entry {
    classes: &["UpSampling1D", "UpSampling2D", "UpSampling3D"],
    options: &[&["size", "data_format", "interpolation"]],
    formula: One(up_sampling),
    keras_3: Keras3::Adjusted(Adjustment::KeepSampling),
    ..Entry::PLAIN
};

pub const ENTRIES: &[&Entry] = &[
    &UP_SAMPLING,
    &Entry {
        classes: &["Resizing"],
        options: &[&["height", "width", "interpolation", "crop_to_aspect_ratio"]],
        unread_options: &["fill_mode"],
        formula: One(resizing),
        keras_3: Keras3::Adjusted(Adjustment::CastInput),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["CenterCrop"],
        options: &[&["height", "width"]],
        formula: One(centre_crop),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["RandomCrop"],
        options: &[&["height", "width", "seed"]],
        formula: One(random_crop),
        depends_on_mode: |_, _| true,
        keras_3: Keras3::Adjusted(Adjustment::KeepScaling),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["AutoContrast"],
        formula: One(auto_contrast),
        keras_3: Keras3::New,
        ..Entry::PLAIN
    },
];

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

pub const ROUNDS: &str = "this layer resizes integers and rounds them, and another runtime would \
    round them differently";

/// Whether `keras.ops.image.resize` rounds what it makes of these images.
pub fn rounds(x: Expr, method: &str) -> bool {
    !x.dtype().is_float() && method != "nearest"
}

/// Runs `change` on a batch of channels-last images, whatever the layer is given.
fn on_images<'b>(
    c: &Call<'_, 'b>,
    change: impl FnOnce(Expr<'b>) -> Result<Expr<'b>>,
) -> Result<Expr<'b>> {
    c.ignore(&["bounding_box_format"]);
    let x = c.float()?;
    let is_single = x.rank() == Some(3);
    let batch = if is_single {
        x.unsqueeze(&[0])
    } else {
        x.with_rank(4)
    };
    let y = if Layout::of(c)?.is_first {
        change(batch.move_axis(1, 3))?.move_axis(3, 1)
    } else {
        change(batch)?
    };
    let y = y.cast(c.dtype);
    Ok(if is_single { y.squeeze(&[0]) } else { y })
}

/// Whether UpSampling2D samples as TensorFlow 1 does, from the corners of pixels.
pub fn has_old_sampling(version: Version) -> bool {
    version < Version::TENSORFLOW_1_15
}

fn up_sampling<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let layout = Layout::of(c)?;
    let factors = c.sizes("size", layout.axes, Some(2))?;
    let method = c.text("interpolation", "nearest")?;
    if layout.axes != 2 {
        let mut x = c.x()?;
        for (axis, times) in layout.spatial().into_iter().zip(factors) {
            x = repeated(x, axis, times);
        }
        return Ok(x);
    }
    if c.version.is_keras_3() && rounds(c.x()?, method) {
        return Err(c.unsupported(ROUNDS));
    }
    on_images(c, |x| {
        let size = c.b.sizes(&[x.size(1) * factors[0], x.size(2) * factors[1]]);
        let old = Resizing::new(x, size, Coordinates::Asymmetric);
        match method {
            "nearest" if has_old_sampling(c.version) => Ok(old.nearest()),
            "bilinear" if has_old_sampling(c.version) => Ok(old.bilinear()),
            _ => resized(x, size, method, false).ok_or_else(|| c.invalid("interpolation")),
        }
    })
}

/// The middle of images.
fn middle<'b>(mut x: Expr<'b>, size: [Expr<'b>; 2]) -> Expr<'b> {
    for (axis, size) in (1..).zip(size) {
        let start = (x.size(axis) - size) / 2;
        x = x.slice(axis, start, start + size);
    }
    x
}

/// In a target's proportions, the height that goes with the images' width, and the width that
/// goes with their height.
fn in_proportion(x: Expr, [height, width]: [i64; 2]) -> [Expr; 2] {
    [x.size(2) * height / width, x.size(1) * width / height]
}

fn cropped_to_proportion(x: Expr, target: [i64; 2]) -> Expr {
    let [height, width] = in_proportion(x, target);
    middle(x, [height.clamp(1, x.size(1)), width.clamp(1, x.size(2))])
}

/// The height and the width that the layer is to give.
fn target(c: &Call) -> Result<[i64; 2]> {
    Ok([c.size("height")?, c.size("width")?])
}

fn resizing<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let target = target(c)?;
    let fill = c.number("fill_value", 0.0)?;
    on_images(c, |mut x| {
        if c.flag("crop_to_aspect_ratio", false) {
            x = cropped_to_proportion(x, target);
        } else if c.flag("pad_to_aspect_ratio", false) {
            for (axis, size) in (1..).zip(in_proportion(x, target)) {
                let margin = (size - x.size(axis)).max(0) / 2;
                x = x.pad_axis(axis, margin, margin, Some(c.b.scalar(c.dtype, fill)));
            }
        }
        let method = c.text("interpolation", "bilinear")?;
        let y = resized(x, c.b.ints(&target), method, c.flag("antialias", false));
        y.ok_or_else(|| c.invalid("interpolation"))
    })
}

/// The largest middle part in the target's proportions, scaled to its size.
fn scaled_middle<'b>(c: &Call<'_, 'b>, x: Expr<'b>, target: [i64; 2]) -> Expr<'b> {
    let cropped = cropped_to_proportion(x, target);
    let resizing = Resizing::new(cropped, c.b.ints(&target), Coordinates::HalfPixel);
    resizing.bilinear().cast(c.dtype)
}

/// The middle of images that are large enough. Smaller ones are scaled.
fn cropped_or_scaled<'b>(c: &Call<'_, 'b>, x: Expr<'b>, target: [i64; 2]) -> Expr<'b> {
    let [height, width] = target.map(|size| c.b.int(size));
    let fits = x.size(1).greater_equal(height) & x.size(2).greater_equal(width);
    let results = c.b.branch(fits, |fits| {
        if fits {
            vec![middle(x, [height, width])]
        } else {
            vec![scaled_middle(c, x, target)]
        }
    });
    results[0].reshape_as(&[x.size(0), height, width, x.size(3)])
}

fn centre_crop<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let target = target(c)?;
    on_images(c, |x| Ok(cropped_or_scaled(c, x, target)))
}

fn random_crop<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let target = target(c)?;
    if c.training {
        return Err(stays_random());
    }
    on_images(c, |x| {
        // Keras 2 scales whenever it does not train.
        if !c.version.is_keras_3() {
            return Ok(scaled_middle(c, x, target));
        }
        if [x.known_size(1), x.known_size(2)] != target.map(Some) {
            let cause = "at inference Keras 3's RandomCrop does not give the size that it declares";
            return Err(c.unsupported(cause));
        }
        Ok(cropped_or_scaled(c, x, target))
    })
}

fn auto_contrast<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let bound = |at: usize| c.option("value_range")?[at].as_f64();
    let (Some(low), Some(high)) = (bound(0), bound(1)) else {
        return Err(c.invalid("value_range"));
    };
    on_images(c, |x| {
        let least = x.reduce(Reduction::Min, &[1, 2], true);
        let greatest = x.reduce(Reduction::Max, &[1, 2], true);
        let stretched = ((x - least) / (greatest - least)).clamp(0.0, 1.0) * (high - low) + low;
        Ok(greatest.greater(least).select(stretched, x))
    })
}
