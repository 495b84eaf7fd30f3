//! Resizing. ONNX's Resize is used where it computes what TensorFlow does. Elsewhere the pixels to take and
//! their weights are worked out as TensorFlow works them out, in float32; with fixed sizes that folds away.

use std::f64::consts::PI;

use unmoor_graph::DType;
use unmoor_model::Expr;
use unmoor_model::ops::{Coordinates, Op, Reduction, Unary};

use crate::import::{Call, Result};

rules! {
    "ResizeBilinear" => |op| {
        let resizing = Resizing::of(op)?;
        resizing.native(resizing.image.cast(DType::F32), true)
    },
    "ResizeNearestNeighbor" => |op| nearest(&Resizing::of(op)?),
    "ResizeBicubic" => |op| Resizing::of(op)?.each_axis(bicubic),
    "ResizeArea" => |op| Resizing::of(op)?.each_axis(area),
    "ScaleAndTranslate" => |op| {
        let (resizing, kernel, antialias) = (Resizing::of(op)?, op.text("kernel_type", "lanczos3"), op.flag("antialias", true));
        let (scales, shifts) = (op.input(2)?, op.input(3)?);
        if filter(kernel, scales).is_none() {
            return op.unsupported("kernel_type", kernel);
        }
        resizing.each_axis(|resizing, x, axis| {
            let (inverse, size) = (1.0 / scales.at(axis - 1, 0), x.size(axis));
            let centres = ((resizing.pixels(axis) + 0.5) * inverse - inverse * shifts.at(axis - 1, 0)).unsqueeze(&[1]);
            let distances = (size.range().cast(DType::F32) + 0.5 - centres) * if antialias { 1.0 / inverse.max(1.0) } else { op.b.scalar(DType::F32, 1.0) };
            let weights = filter(kernel, distances.abs()).unwrap_or(distances);
            let total = weights.reduce(Reduction::Sum, &[1], true);
            let counts = total.abs().greater_equal(1000.0 * f64::from(f32::MIN_POSITIVE)) & centres.greater_equal(0) & centres.less_equal(size.cast(DType::F32));
            mixed(x, axis, counts.select(weights / total, 0))
        })
    },
    "CropAndResize" => |op| crop_and_resize(op)?,
}

struct Resizing<'b> {
    /// Channels-last.
    image: Expr<'b>,
    size: Expr<'b>,
    coordinates: Coordinates,
}

impl<'b> Resizing<'b> {
    fn of(op: &Call<'_, '_, 'b>) -> Result<Self> {
        let coordinates = match (op.flag("align_corners", false), op.flag("half_pixel_centers", false)) {
            (true, _) => Coordinates::AlignCorners,
            (_, true) => Coordinates::HalfPixel,
            _ => Coordinates::Asymmetric,
        };
        Ok(Self { image: op.input(0)?.with_rank(4), size: op.input(1)?.long().reshape_to(&[2]), coordinates })
    }

    /// The whole number of times that each axis grows, if it is one.
    fn factors(&self) -> Option<[i64; 2]> {
        let sizes = self.size.fact().elements()?;
        let factor = |axis: usize| {
            self.image
                .builder()
                .symbols()
                .quotient(&[sizes[axis]?], &[self.image.dim(1 + axis as i64)?])?
                .known()
        };
        Some([factor(0)?, factor(1)?])
            .filter(|factors| factors.iter().all(|factor| (1..1 << 16).contains(factor)))
    }

    fn native(&self, image: Expr<'b>, linear: bool) -> Expr<'b> {
        let (b, x) = (image.builder(), image.move_axis(3, 1));
        let (scales, sizes) = match self.factors() {
            Some([height, width]) => {
                (b.floats(DType::F32, &[1.0, 1.0, height as f64, width as f64]), b.absent())
            }
            None => (b.absent(), b.sizes(&[x.sizes(0, 2), self.size])),
        };
        let coordinates = if linear { self.coordinates } else { Coordinates::Asymmetric };
        b.emit(Op::Resize { linear, coordinates }, &[x, scales, sizes]).move_axis(1, 3)
    }

    fn each_axis(&self, resize: impl Fn(&Self, Expr<'b>, i64) -> Expr<'b>) -> Expr<'b> {
        resize(self, resize(self, self.image.cast(DType::F32), 2), 1)
    }

    /// The numbers of the output's pixels along an axis.
    fn pixels(&self, axis: i64) -> Expr<'b> {
        self.size.at(axis - 1, 0).range().cast(DType::F32)
    }

    /// How many pixels of the input one of the output spans.
    fn scale(&self, axis: i64) -> Expr<'b> {
        let [from, to] = [self.image.size(axis), self.size.at(axis - 1, 0)].map(|size| size.cast(DType::F32));
        if self.coordinates == Coordinates::AlignCorners {
            to.greater(1).select((from - 1.0) / (to - 1.0), from / to)
        } else {
            from / to
        }
    }
}

fn nearest<'b>(resizing: &Resizing<'b>) -> Expr<'b> {
    let (image, coordinates) = (resizing.image, resizing.coordinates);
    // Where a rounded 1 / factor is too small, TensorFlow starts some runs one pixel late.
    let repeats = |factor: &i64| {
        coordinates == Coordinates::HalfPixel || f64::from(1.0 / *factor as f32) * *factor as f64 >= 1.0
    };
    if image.dtype() == DType::F32
        && coordinates != Coordinates::AlignCorners
        && resizing.factors().is_some_and(|factors| factors.iter().all(repeats))
    {
        return resizing.native(image, false);
    }
    [1, 2].into_iter().fold(image, |x, axis| {
        let (pixels, scale) = (resizing.pixels(axis), resizing.scale(axis));
        let positions = match coordinates {
            Coordinates::Asymmetric => (pixels * scale).floor(),
            Coordinates::AlignCorners => round_half_up(pixels * scale),
            Coordinates::HalfPixel => ((pixels + 0.5) * scale).floor(),
        };
        x.gather(positions.long().min(image.size(axis) - 1), axis)
    })
}

/// Adding a half first would round too.
fn round_half_up(x: Expr) -> Expr {
    x.floor() + (x - x.floor()).greater_equal(0.5).cast(x.dtype())
}

/// Mixes the pixels along an axis, by a matrix with a row for each new one.
fn mixed<'b>(x: Expr<'b>, axis: i64, weights: Expr<'b>) -> Expr<'b> {
    if axis == 2 { weights.matmul(x) } else { weights.matmul(x.move_axis(1, 2)).move_axis(2, 1) }
}

fn area<'b>(resizing: &Resizing<'b>, x: Expr<'b>, axis: i64) -> Expr<'b> {
    let (pixels, scale, sources) =
        (resizing.pixels(axis).unsqueeze(&[1]), resizing.scale(axis), x.positions(axis));
    // The last pixel stands for everything beyond it.
    let ends = sources
        .equal(x.size(axis) - 1)
        .select(x.builder().scalar(DType::F32, f64::INFINITY), sources.cast(DType::F32) + 1.0);
    mixed(
        x,
        axis,
        (ends.min((pixels + 1.0) * scale) - sources.cast(DType::F32).max(pixels * scale)).max(0) / scale,
    )
}

/// The cubic convolution kernel of Keys at distances from 0 to 2.
fn keys(x: Expr, a: f64) -> Expr {
    x.less_equal(1)
        .select(((a + 2.0) * x - (a + 3.0)) * x * x + 1.0, ((a * x - 5.0 * a) * x + 8.0 * a) * x - 4.0 * a)
}

fn bicubic<'b>(resizing: &Resizing<'b>, x: Expr<'b>, axis: i64) -> Expr<'b> {
    let (pixels, scale, is_half) =
        (resizing.pixels(axis), resizing.scale(axis), resizing.coordinates == Coordinates::HalfPixel);
    let positions = if is_half { (pixels + 0.5) * scale - 0.5 } else { pixels * scale };
    // TensorFlow looks its weights up in a table of 1024 steps.
    let fraction = ((positions - positions.floor()) * 1024.0).unary(Unary::Round) / 1024.0;
    let taps = [-1, 0, 1, 2].map(|offset: i64| {
        let source = positions.floor().long() + offset;
        let (inside, weight) = (
            source.clamp(0, x.size(axis) - 1),
            keys((fraction - offset).abs(), if is_half { -0.5 } else { -0.75 }),
        );
        (inside, if is_half { inside.equal(source).select(weight, 0) } else { weight })
    });
    let total = taps[1..].iter().fold(taps[0].1, |total, (_, weight)| total + *weight);
    let terms = taps.map(|(sources, weight)| {
        x.gather(sources, axis)
            * if is_half { weight / total } else { weight }.trailing_axes(3 - axis as usize)
    });
    terms[0] + terms[1] + terms[2] + terms[3]
}

/// The weight of a pixel at a distance.
fn filter<'b>(kernel: &str, x: Expr<'b>) -> Option<Expr<'b>> {
    let lanczos = |radius: f64| {
        let wave = radius * (x * PI).sin() * (x * PI / radius).sin() / (x * x * (PI * PI));
        x.less_equal(radius).select(x.greater(1e-3).select(wave, 1), 0)
    };
    Some(match kernel {
        "lanczos1" => lanczos(1.0),
        "lanczos3" => lanczos(3.0),
        "lanczos5" => lanczos(5.0),
        "gaussian" => x.less(1.5).select((x * x * -2.0).exp(), 0),
        "box" => (x.less(0.5).cast(DType::F32) + x.less_equal(0.5).cast(DType::F32)) * 0.5,
        "triangle" => (1.0 - x).max(0),
        "keyscubic" => x.less(2).select(keys(x, -0.5), 0),
        "mitchellcubic" => {
            let outer = ((x * (-7.0 / 18.0) + 2.0) * x - 10.0 / 3.0) * x + 16.0 / 9.0;
            x.less(1).select((x * (7.0 / 6.0) - 2.0) * x * x + 8.0 / 9.0, x.less(2).select(outer, 0))
        }
        _ => return None,
    })
}

fn crop_and_resize<'b>(op: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let [image, boxes, owners, size] = op.first()?;
    let (image, boxes, size) =
        (image.with_rank(4).cast(DType::F32), boxes.with_rank(2), size.long().reshape_to(&[2]));
    // Where each row, and each column, of each crop lies in the image, and whether that is inside.
    let [(rows, rows_inside), (columns, columns_inside)] = [0, 1].map(|axis| {
        let (start, end) = (boxes.slice(1, axis, axis + 1), boxes.slice(1, axis + 2, axis + 3));
        let (last, count) = ((image.size(1 + axis) - 1).cast(DType::F32), size.at(axis, 0));
        let spread = start * last
            + count.range().cast(DType::F32) * ((end - start) * last / (count - 1).cast(DType::F32));
        let positions = count.greater(1).select(spread, (start + end) * 0.5 * last).unsqueeze(&[2 - axis]);
        let is_inside = positions.greater_equal(0) & positions.less_equal(last);
        (is_inside.select(positions, 0), is_inside)
    });
    let pixels = image.reshape_as(&[image.size(0) * image.size(1) * image.size(2), image.size(3)]);
    let at = |row: Expr<'b>, column: Expr<'b>| {
        pixels.gather(
            (owners.long().with_rank(1).trailing_axes(2) * image.size(1) + row.long()) * image.size(2)
                + column.long(),
            0,
        )
    };
    let between = |a: Expr<'b>, b: Expr<'b>, position: Expr<'b>| {
        a + (b - a) * (position - position.floor()).unsqueeze(&[3])
    };
    let along_row = |row: Expr<'b>| between(at(row, columns.floor()), at(row, columns.ceil()), columns);
    let sampled = match op.text("method", "bilinear") {
        "bilinear" => between(along_row(rows.floor()), along_row(rows.ceil()), rows),
        "nearest" => at(round_half_up(rows), round_half_up(columns)),
        other => return op.unsupported("method", other),
    };
    Ok((rows_inside & columns_inside)
        .unsqueeze(&[3])
        .select(sampled, f64::from(op.float("extrapolation_value", 0.0))))
}
