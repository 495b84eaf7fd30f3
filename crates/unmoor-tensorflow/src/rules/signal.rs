//! Fourier transforms, and the audio features built on them.

use std::f64::consts::{PI, TAU};

use unmoor_graph::DType;
use unmoor_model::ops::{Op, Reduction};
use unmoor_model::{Expr, Finding};

use super::complex::parts;
use crate::import::{Call, Item, Result};

rules! {
    "FFT FFT2D FFT3D IFFT IFFT2D IFFT3D" => |op| {
        let (real, imaginary) = (1..=axes(op)).fold(parts(op, 0)?, |x, axis| transform_axis(x, -axis, op.kind().starts_with('I')));
        Item::Complex(real, imaginary)
    },
    "RFFT RFFT2D RFFT3D" => |op| {
        let lengths = op.input(1)?;
        let x = (1..=axes(op)).fold(op.input(0)?, |x, axis| x.fit_axis(-axis, lengths.at(-axis, 0)));
        let (real, imaginary) = (2..=axes(op)).fold(transform(&[x], false, true), |x, axis| transform_axis(x, -axis, false));
        Item::Complex(real, imaginary)
    },
    "IRFFT IRFFT2D IRFFT3D" => |op| {
        let (lengths, (real, imaginary)) = (op.input(1)?.long(), parts(op, 0)?);
        let (length, wanted) = (lengths.at(-1, 0), |axis: i64| if axis == 1 { lengths.at(-1, 0) / 2 + 1 } else { lengths.at(-axis, 0) });
        let [real, imaginary] = [real, imaginary].map(|part| (1..=axes(op)).fold(part, |part, axis| part.fit_axis(-axis, wanted(axis))));
        let (real, imaginary) = (2..=axes(op)).fold((real, imaginary), |x, axis| transform_axis(x, -axis, true));
        // The missing half of the spectrum is the mirrored conjugate of the other.
        let whole = |part, mirrored| op.b.concat(&[part, Expr::slice(mirrored, -1, 1, (length + 1) / 2).reverse(&[-1])], -1);
        transform(&[whole(real, real), whole(imaginary, -imaginary)], true, false).0
    },
    "AudioSpectrogram" => |op| spectrogram(op)?,
    "Mfcc" => |op| mfcc(op)?,
}

fn axes(op: &Call) -> i64 {
    [("2D", 2), ("3D", 3)]
        .into_iter()
        .find(|(suffix, _)| op.kind().ends_with(suffix))
        .map_or(1, |(_, axes)| axes)
}

/// The transform along the last axis of a real tensor, or of the two parts of a complex one.
fn transform<'b>(parts: &[Expr<'b>], inverse: bool, one_sided: bool) -> (Expr<'b>, Expr<'b>) {
    let (b, batch) = (parts[0].builder(), parts[0].sizes(0, -1));
    let rows = b.stack(parts, -1).reshape_as(&[
        batch.reduce_all(Reduction::Prod),
        parts[0].size(-1),
        b.int(parts.len() as i64),
    ]);
    let spectrum = rows.apply(Op::Fourier { inverse, one_sided });
    [0, 1]
        .map(|part| spectrum.at(part, 2).reshape_as(&[batch, spectrum.size(1)]))
        .into()
}

fn transform_axis<'b>(
    (real, imaginary): (Expr<'b>, Expr<'b>),
    axis: i64,
    inverse: bool,
) -> (Expr<'b>, Expr<'b>) {
    let moved =
        |x: Expr<'b>, from: i64, to: i64| if from == to { x } else { x.move_axis(from, to) };
    let (real, imaginary) = transform(
        &[moved(real, axis, -1), moved(imaginary, axis, -1)],
        inverse,
        false,
    );
    (moved(real, -1, axis), moved(imaginary, -1, axis))
}

fn spectrogram<'b>(op: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let (b, samples, size, stride) = (
        op.b,
        op.input(0)?.transpose(&[1, 0]),
        op.count("window_size")?,
        op.small("stride", 0),
    );
    if size < 2 || stride < 1 {
        return Err(Finding::invalid("the window or the stride is too short"));
    }
    let (offsets, length) = (b.int(size as i64).range(), size.next_power_of_two() as i64);
    let starts = (samples.size(1) - size as i64 + stride)
        .max(0)
        .floor_div(stride)
        .range()
        * stride;
    let hann = 0.5 - (offsets.cast(DType::F64) * (TAU / size as f64)).cos() * 0.5;
    let frames = samples.gather(starts.unsqueeze(&[1]) + offsets, 1) * hann.cast(DType::F32);
    let (real, imaginary) = transform(&[frames.fit_axis(2, b.int(length))], false, true);
    let power = real * real + imaginary * imaginary;
    Ok(if op.flag("magnitude_squared", false) {
        power
    } else {
        power.sqrt()
    })
}

/// Triangular mel filters on the magnitudes, a logarithm, and a cosine transform.
fn mfcc<'b>(op: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let (b, power, rate) = (
        op.b,
        op.input(0)?.with_rank(3),
        op.input(1)?.sole().cast(DType::F64),
    );
    let [low, high] = [
        ("lower_frequency_limit", 20.0),
        ("upper_frequency_limit", 4000.0),
    ]
    .map(|(name, default)| b.scalar(DType::F64, op.float(name, default).into()));
    let (filters, coefficients) = (
        op.small("filterbank_channel_count", 40),
        op.small("dct_coefficient_count", 13),
    );
    let numbers = |count: Expr<'b>| count.range().cast(DType::F64);
    let mel = |hertz: Expr<'b>| (hertz / 700.0 + 1.0).log() * 1127.0;

    let (bins, hertz_per_bin) = (
        numbers(power.size(2)).unsqueeze(&[1]),
        rate * 0.5 / (power.size(2) - 1).cast(DType::F64),
    );
    let is_used = bins.greater_equal((low / hertz_per_bin + 1.5).floor())
        & bins.less_equal((high / hertz_per_bin).floor());
    // In units of the distance between the filters' centres.
    let positions =
        (mel(bins * hertz_per_bin) - mel(low)) / ((mel(high) - mel(low)) / (filters + 1));
    let bank = is_used.select(
        (1.0 - (positions - (numbers(b.int(filters)) + 1.0)).abs()).max(0),
        0,
    );
    let cosines = ((numbers(b.int(filters)).unsqueeze(&[1]) + 0.5)
        * numbers(b.int(coefficients))
        * (PI / filters as f64))
        .cos();
    let energies = power.sqrt().matmul(bank.cast(DType::F32)).max(1e-12).log();
    Ok(energies.matmul((cosines * (2.0 / filters as f64).sqrt()).cast(DType::F32)))
}
