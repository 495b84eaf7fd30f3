//! Resizing, cropping, turning and searching images. The last three axes are the height, the
//! width and the channels.

use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::Reduction;

use crate::python::arguments::{Arguments, outputs};
use crate::python::function::{Body::*, Table};
use crate::{Data, Result};

pub const FUNCTIONS: Table = &[
    (
        "image.resize(images, size, method='bilinear', preserve_aspect_ratio=False, \
         antialias=False)",
        Single(resize),
    ),
    (
        "v1.image.resize_images v1.image.resize(images, size, method=0, align_corners=False, \
         preserve_aspect_ratio=False)",
        Single(resize_as_version_1),
    ),
    (
        "v1.image.resize_bilinear(images, size, align_corners=False, _name=None, \
         half_pixel_centers=False)",
        Op("ResizeBilinear"),
    ),
    (
        "v1.image.resize_bicubic(images, size, align_corners=False, _name=None, \
         half_pixel_centers=False)",
        Op("ResizeBicubic"),
    ),
    (
        "v1.image.resize_nearest_neighbor(images, size, align_corners=False, _name=None, \
         half_pixel_centers=False)",
        Op("ResizeNearestNeighbor"),
    ),
    ("v1.image.resize_area", Op("ResizeArea")),
    (
        "image.resize_with_pad(image, target_height, target_width, method='bilinear', \
         antialias=False)",
        Single(resize_with_pad),
    ),
    (
        "image.resize_with_crop_or_pad(image, target_height, target_width)",
        Single(crop_or_pad),
    ),
    (
        "image.crop_and_resize(image, boxes, box_indices|box_ind, crop_size, method='bilinear', \
         extrapolation_value=0.0)",
        Op("CropAndResize"),
    ),
    (
        "image.central_crop(image, central_fraction)",
        Single(central_crop),
    ),
    (
        "image.crop_to_bounding_box(image, offset_height, offset_width, target_height, \
         target_width)",
        Single(|f| Ok(cropped(f.first()?, offsets(f)?, targets(f)?))),
    ),
    (
        "image.pad_to_bounding_box(image, offset_height, offset_width, target_height, \
         target_width)",
        Single(|f| Ok(padded(f.first()?, offsets(f)?, targets(f)?))),
    ),
    (
        "image.flip_left_right(image)",
        Single(|f| Ok(f.first()?.reverse(&[WIDTH]))),
    ),
    (
        "image.flip_up_down(image)",
        Single(|f| Ok(f.first()?.reverse(&[HEIGHT]))),
    ),
    (
        "image.transpose(image)",
        Single(|f| Ok(f.first()?.move_axis(HEIGHT, WIDTH))),
    ),
    (
        "image.rot90(image, k=1)",
        Single(|f| Ok(rotated(f.first()?, f.int("k")?, [HEIGHT, WIDTH]))),
    ),
    ("image.image_gradients(image)", Multiple(gradients)),
    ("image.total_variation(images)", Single(total_variation)),
    (
        "image.sobel_edges(image)",
        Single(|f| sobel_edges(f, f.first()?)),
    ),
    (
        "image.non_max_suppression(boxes, scores, max_output_size, iou_threshold=0.5, \
         score_threshold=-inf)",
        Op("NonMaxSuppressionV3"),
    ),
    (
        "image.non_max_suppression_with_scores(boxes, scores, max_output_size, \
         iou_threshold=0.5, score_threshold=-inf, soft_nms_sigma=0.0)",
        With(suppress_softly, "NonMaxSuppressionV5"),
    ),
    (
        "image.combined_non_max_suppression(boxes, scores, max_output_size_per_class, \
         max_total_size, iou_threshold=0.5, score_threshold=-inf, pad_per_class=False, \
         clip_boxes=True)",
        Op("CombinedNonMaxSuppression"),
    ),
];

const HEIGHT: i64 = -3;
const WIDTH: i64 = -2;

/// Something of the height, and the same of the width.
pub type Both<'b> = [Expr<'b>; 2];

pub fn sizes(x: Expr) -> Both {
    [x.size(HEIGHT), x.size(WIDTH)]
}

fn offsets<'b>(f: &Arguments<'b>) -> Result<Both<'b>> {
    Ok([f.long("offset_height")?, f.long("offset_width")?])
}

fn targets<'b>(f: &Arguments<'b>) -> Result<Both<'b>> {
    Ok([f.long("target_height")?, f.long("target_width")?])
}

/// Runs `change` on a batch, even if `x` is one image.
pub fn as_batch<'b>(
    x: Expr<'b>,
    change: impl FnOnce(Expr<'b>) -> Result<Expr<'b>>,
) -> Result<Expr<'b>> {
    if x.known_rank()? == 3 {
        Ok(change(x.unsqueeze(&[0]))?.squeeze(&[0]))
    } else {
        change(x)
    }
}

pub fn cropped<'b>(x: Expr<'b>, [top, left]: Both<'b>, [height, width]: Both<'b>) -> Expr<'b> {
    x.slice(HEIGHT, top, top + height)
        .slice(WIDTH, left, left + width)
}

pub fn padded<'b>(x: Expr<'b>, [top, left]: Both<'b>, [height, width]: Both<'b>) -> Expr<'b> {
    let taller = x.pad_axis(HEIGHT, top, height - top - x.size(HEIGHT), None);
    taller.pad_axis(WIDTH, left, width - left - x.size(WIDTH), None)
}

/// Resizes as TensorFlow 2 does, by the arguments `method` and `antialias`.
pub fn resized<'b>(f: &Arguments<'b>, x: Expr<'b>, size: Expr<'b>) -> Result<Expr<'b>> {
    let antialias = f.flag("antialias")?;
    let method = f.text("method")?;
    as_batch(x, |x| {
        let plain = |op| {
            f.op(op)
                .inputs(&[x, size])
                .attr("half_pixel_centers", true)
                .single()
        };
        let kernel = match method {
            "nearest" => return plain("ResizeNearestNeighbor"),
            "area" => return f.apply("ResizeArea", &[x, size]),
            "bilinear" if !antialias => return plain("ResizeBilinear"),
            "bicubic" if !antialias => return plain("ResizeBicubic"),
            "bilinear" => "triangle",
            "bicubic" => "keyscubic",
            "lanczos3" | "lanczos5" | "gaussian" | "mitchellcubic" => method,
            _ => return Err(f.unsupported("method")),
        };
        let scales = size.cast(DType::F32) / x.sizes(1, 3).cast(DType::F32);
        let call = f
            .op("ScaleAndTranslate")
            .inputs(&[x, size, scales, scales.filled_like(0.0)]);
        call.attr("kernel_type", kernel)
            .attr("antialias", antialias)
            .single()
    })
}

/// The argument `size`, or with `preserve_aspect_ratio` the largest size that fits in it.
fn wanted_size<'b>(f: &Arguments<'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    let size = f.long("size")?;
    if !f.flag("preserve_aspect_ratio")? {
        return Ok(size);
    }
    let own = f.b.sizes(&sizes(x)).cast(DType::F32);
    let scales = size.cast(DType::F32) / own;
    let scale = scales.at(0, 0).min(scales.at(1, 0));
    Ok(f.apply("Round", &[own * scale])?.long())
}

fn resize<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    resized(f, x, wanted_size(f, x)?)
}

fn resize_as_version_1<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let size = wanted_size(f, x)?;
    let method = f.get("method");
    let op = match (method.as_int(), method.as_text()) {
        (Some(0), _) | (_, Some("bilinear")) => "ResizeBilinear",
        (Some(1), _) | (_, Some("nearest")) => "ResizeNearestNeighbor",
        (Some(2), _) | (_, Some("bicubic")) => "ResizeBicubic",
        (Some(3), _) | (_, Some("area")) => "ResizeArea",
        _ => return Err(f.unsupported("method")),
    };
    let call = f.op(op).attr("align_corners", f.flag("align_corners")?);
    // With nothing to resize, the images also keep their type.
    let own = f.b.sizes(&sizes(x)).fact().ints();
    if own.is_some() && own == size.fact().ints() {
        return Ok(x);
    }
    as_batch(x, |x| call.inputs(&[x, size]).single())
}

fn resize_with_pad<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let targets = targets(f)?;
    let wanted = f.b.sizes(&targets).cast(DType::F32);
    let own = f.b.sizes(&sizes(x)).cast(DType::F32);
    let ratios = own / wanted;
    let fitting = own / ratios.at(0, 0).max(ratios.at(1, 0));
    let margins = ((wanted - fitting) / 2.0).floor().long().max(0);
    let smaller = resized(f, x, fitting.floor().long())?;
    Ok(padded(
        smaller,
        [margins.at(0, 0), margins.at(1, 0)],
        targets,
    ))
}

fn crop_or_pad<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let own = sizes(x);
    let targets = targets(f)?;
    let excess = [0, 1].map(|axis| (own[axis] - targets[axis]).max(0) / 2);
    let kept = [0, 1].map(|axis| own[axis].min(targets[axis]));
    let margins = [0, 1].map(|axis| (targets[axis] - own[axis]).max(0) / 2);
    Ok(padded(cropped(x, excess, kept), margins, targets))
}

fn central_crop<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let fraction = f.tensor_as("central_fraction", DType::F64)?;
    let own = sizes(x);
    let margins = own.map(|size| {
        let size = size.cast(DType::F64);
        ((size - size * fraction) / 2.0).long()
    });
    Ok(cropped(
        x,
        margins,
        [0, 1].map(|axis| own[axis] - margins[axis] * 2),
    ))
}

/// Exchanges two axes.
pub fn swapped(x: Expr, one: i64, other: i64) -> Expr {
    let fact = x.fact();
    let (Some(rank), Some(one), Some(other)) = (fact.rank(), fact.axis(one), fact.axis(other))
    else {
        // This gives the refusal that says what is wrong.
        return x.move_axis(one, other);
    };
    let mut order: Vec<_> = (0..rank).collect();
    order.swap(one, other);
    x.transpose(&order)
}

/// Makes quarter turns, from the first of two axes towards the second.
pub fn rotated(x: Expr, turns: i64, [rows, columns]: [i64; 2]) -> Expr {
    match turns.rem_euclid(4) {
        0 => x,
        1 => swapped(x.reverse(&[columns]), rows, columns),
        2 => x.reverse(&[rows, columns]),
        _ => swapped(x, rows, columns).reverse(&[columns]),
    }
}

/// Each element less the one before it.
pub fn differences(x: Expr, axis: i64) -> Expr {
    x.slice(axis, 1, i64::MAX) - x.slice(axis, 0, -1)
}

fn gradients<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let x = f.first()?;
    outputs([HEIGHT, WIDTH].map(|axis| differences(x, axis).pad_axis(axis, 0, 1, None)))
}

fn total_variation<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let total = |axis| {
        let steps = differences(x, axis).abs();
        steps.reduce(Reduction::Sum, &[HEIGHT, WIDTH, -1], false)
    };
    Ok(total(HEIGHT) + total(WIDTH))
}

/// The vertical and the horizontal edges, along a new last axis.
pub fn sobel_edges<'b>(f: &Arguments<'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    let amounts = f.b.ints(&[0, 0, 1, 1, 1, 1, 0, 0]).reshape_to(&[4, 2]);
    let call = f.op("MirrorPad").inputs(&[x, amounts]);
    let framed = call.attr("mode", "REFLECT").single()?;
    let edges = |across: i64, along: i64| {
        let slope = framed.slice(across, 2, i64::MAX) - framed.slice(across, 0, -2);
        slope.slice(along, 0, -2) + slope.slice(along, 1, -1) * 2 + slope.slice(along, 2, i64::MAX)
    };
    Ok(f.b.stack(&[edges(HEIGHT, WIDTH), edges(WIDTH, HEIGHT)], -1))
}

fn suppress_softly<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let mut call = f
        .op(op)
        .inputs(&f.pair()?)
        .input(f.long("max_output_size")?);
    for name in ["iou_threshold", "score_threshold", "soft_nms_sigma"] {
        call = call.input(f.tensor_as(name, DType::F32)?);
    }
    outputs(call.apply()?.real()?.into_iter().take(2))
}
