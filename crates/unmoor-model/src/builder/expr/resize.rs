//! Resizing. The model's Resize is used where it computes what TensorFlow does. Elsewhere the
//! pixels to take and their weights are worked out as TensorFlow works them out, in float32; with
//! fixed sizes that folds away.

use std::f64::consts::PI;

use unmoor_graph::DType;

use super::Expr;
use crate::ops::{Coordinates, Op, Reduction, Unary};

/// Channels-last images, and the height and width to bring them to.
pub struct Resizing<'b> {
    image: Expr<'b>,
    size: Expr<'b>,
    coordinates: Coordinates,
}

impl<'b> Resizing<'b> {
    /// `size` is a vector of the height and the width.
    pub fn new(image: Expr<'b>, size: Expr<'b>, coordinates: Coordinates) -> Self {
        Self {
            image: image.with_rank(4),
            size: size.long().reshape_to(&[2]),
            coordinates,
        }
    }

    /// Linear interpolation, in float32.
    pub fn bilinear(&self) -> Expr<'b> {
        self.native(self.image.cast(DType::F32), true)
    }

    /// The nearest pixel, in the image's own type.
    pub fn nearest(&self) -> Expr<'b> {
        nearest(self)
    }

    /// Cubic interpolation, in float32.
    pub fn bicubic(&self) -> Expr<'b> {
        self.each_axis(bicubic)
    }

    /// The mean of the pixels that each new one covers, in float32.
    pub fn area(&self) -> Expr<'b> {
        self.each_axis(area)
    }

    /// TensorFlow's ScaleAndTranslate, by float32 vectors of two scales and two shifts. `None` for
    /// an unknown kernel.
    pub fn filtered(
        &self,
        kernel: &str,
        antialias: bool,
        scales: Expr<'b>,
        shifts: Expr<'b>,
    ) -> Option<Expr<'b>> {
        let mut x = self.image.cast(DType::F32);
        for axis in [2, 1] {
            let inverse = 1.0 / scales.at(axis - 1, 0);
            let size = x.size(axis);
            let centres = (self.pixels(axis) + 0.5) * inverse - inverse * shifts.at(axis - 1, 0);
            let centres = centres.unsqueeze(&[1]);
            let mut distances = (size.range().cast(DType::F32) + 0.5 - centres).abs();
            if antialias {
                distances = distances * (1.0 / inverse.max(1.0));
            }
            let weights = filter(kernel, distances)?;
            let total = weights.reduce(Reduction::Sum, &[1], true);
            let is_inside = centres.greater_equal(0) & centres.less_equal(size.cast(DType::F32));
            let least_total = 1000.0 * f64::from(f32::MIN_POSITIVE);
            let counts = is_inside & total.abs().greater_equal(least_total);
            x = mixed(x, axis, counts.select(weights / total, 0));
        }
        Some(x)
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
        let b = image.builder();
        let x = image.move_axis(3, 1);
        let (scales, sizes) = match self.factors() {
            Some([height, width]) => (
                b.floats(DType::F32, &[1.0, 1.0, height as f64, width as f64]),
                b.absent(),
            ),
            None => (b.absent(), b.sizes(&[x.sizes(0, 2), self.size])),
        };
        let coordinates = if linear {
            self.coordinates
        } else {
            Coordinates::Asymmetric
        };
        b.emit(
            Op::Resize {
                linear,
                coordinates,
            },
            &[x, scales, sizes],
        )
        .move_axis(1, 3)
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
        let [from, to] =
            [self.image.size(axis), self.size.at(axis - 1, 0)].map(|size| size.cast(DType::F32));
        if self.coordinates == Coordinates::AlignCorners {
            to.greater(1).select((from - 1.0) / (to - 1.0), from / to)
        } else {
            from / to
        }
    }
}

fn nearest<'b>(resizing: &Resizing<'b>) -> Expr<'b> {
    let &Resizing {
        image, coordinates, ..
    } = resizing;
    // Where a rounded 1 / factor is too small, TensorFlow starts some runs one pixel late.
    let repeats = |factor: &i64| {
        coordinates == Coordinates::HalfPixel
            || f64::from(1.0 / *factor as f32) * *factor as f64 >= 1.0
    };
    if image.dtype() == DType::F32
        && coordinates != Coordinates::AlignCorners
        && resizing
            .factors()
            .is_some_and(|factors| factors.iter().all(repeats))
    {
        return resizing.native(image, false);
    }
    [1, 2].into_iter().fold(image, |x, axis| {
        let pixels = resizing.pixels(axis);
        let scale = resizing.scale(axis);
        let positions = match coordinates {
            Coordinates::Asymmetric => (pixels * scale).floor(),
            Coordinates::AlignCorners => (pixels * scale).round_half_up(),
            Coordinates::HalfPixel => ((pixels + 0.5) * scale).floor(),
        };
        x.gather(positions.long().min(image.size(axis) - 1), axis)
    })
}

/// Mixes the pixels along an axis, by a matrix with a row for each new one.
fn mixed<'b>(x: Expr<'b>, axis: i64, weights: Expr<'b>) -> Expr<'b> {
    if axis == 2 {
        weights.matmul(x)
    } else {
        weights.matmul(x.move_axis(1, 2)).move_axis(2, 1)
    }
}

fn area<'b>(resizing: &Resizing<'b>, x: Expr<'b>, axis: i64) -> Expr<'b> {
    let pixels = resizing.pixels(axis).unsqueeze(&[1]);
    let scale = resizing.scale(axis);
    let sources = x.positions(axis);
    // The last pixel stands for everything beyond it.
    let ends = sources.equal(x.size(axis) - 1).select(
        x.builder().scalar(DType::F32, f64::INFINITY),
        sources.cast(DType::F32) + 1.0,
    );
    let overlap_end = ends.min((pixels + 1.0) * scale);
    let overlap_start = sources.cast(DType::F32).max(pixels * scale);
    mixed(x, axis, (overlap_end - overlap_start).max(0) / scale)
}

/// The cubic convolution kernel of Keys at distances from 0 to 2.
fn keys(x: Expr, a: f64) -> Expr {
    x.less_equal(1).select(
        ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        ((a * x - 5.0 * a) * x + 8.0 * a) * x - 4.0 * a,
    )
}

fn bicubic<'b>(resizing: &Resizing<'b>, x: Expr<'b>, axis: i64) -> Expr<'b> {
    let pixels = resizing.pixels(axis);
    let scale = resizing.scale(axis);
    let is_half = resizing.coordinates == Coordinates::HalfPixel;
    let positions = if is_half {
        (pixels + 0.5) * scale - 0.5
    } else {
        pixels * scale
    };
    // TensorFlow looks its weights up in a table of 1024 steps.
    let fraction = ((positions - positions.floor()) * 1024.0).unary(Unary::Round) / 1024.0;
    let taps = [-1, 0, 1, 2].map(|offset: i64| {
        let source = positions.floor().long() + offset;
        let inside = source.clamp(0, x.size(axis) - 1);
        let distance = (fraction - offset).abs();
        if is_half {
            let weight = keys(distance, -0.5);
            (inside, inside.equal(source).select(weight, 0))
        } else {
            (inside, keys(distance, -0.75))
        }
    });
    let total = taps[1..]
        .iter()
        .fold(taps[0].1, |total, (_, weight)| total + *weight);
    let terms = taps.map(|(sources, weight)| {
        let pixels = x.gather(sources, axis);
        let weight = if is_half { weight / total } else { weight };
        pixels * weight.trailing_axes(3 - axis as usize)
    });
    terms[0] + terms[1] + terms[2] + terms[3]
}

/// The weight of a pixel at a distance.
fn filter<'b>(kernel: &str, x: Expr<'b>) -> Option<Expr<'b>> {
    let lanczos = |radius: f64| {
        let wave = radius * (x * PI).sin() * (x * PI / radius).sin() / (x * x * (PI * PI));
        x.less_equal(radius)
            .select(x.greater(1e-3).select(wave, 1), 0)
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
            x.less(1).select(
                (x * (7.0 / 6.0) - 2.0) * x * x + 8.0 / 9.0,
                x.less(2).select(outer, 0),
            )
        }
        _ => return None,
    })
}
