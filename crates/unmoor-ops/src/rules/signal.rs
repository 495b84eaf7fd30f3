//! Fourier transforms, and the audio features built on them.

use std::f64::consts::{PI, TAU};

use unmoor_graph::DType;
use unmoor_model::ops::{Op, Reduction};
use unmoor_model::{Expr, Finding};

use super::complex::{Parts, parts};
use crate::Result;
use crate::call::Call;
use crate::data::Outputs;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", Multiple(fft)),
    ("RFFT RFFT2D RFFT3D", Multiple(real_fft)),
    ("IRFFT IRFFT2D IRFFT3D", Single(inverse_real_fft)),
    ("AudioSpectrogram", Single(spectrogram)),
    ("Mfcc", Single(mfcc)),
];

/// How many of the last axes the op transforms.
fn axis_count(call: &Call) -> i64 {
    match call.op() {
        op if op.ends_with("3D") => 3,
        op if op.ends_with("2D") => 2,
        _ => 1,
    }
}

fn fft<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let is_inverse = call.op().starts_with('I');
    let mut x = parts(call, 0)?;
    for axis in 1..=axis_count(call) {
        x = transform_axis(x, -axis, is_inverse);
    }
    Ok(Outputs::complex(x.0, x.1))
}

fn real_fft<'b>(call: &Call<'_, 'b>) -> Result<Outputs<'b>> {
    let [mut x, lengths] = call.first()?;
    for axis in 1..=axis_count(call) {
        x = x.fit_axis(-axis, lengths.at(-axis, 0));
    }
    let mut spectrum = half_spectrum(x);
    for axis in 2..=axis_count(call) {
        spectrum = transform_axis(spectrum, -axis, false);
    }
    Ok(Outputs::complex(spectrum.0, spectrum.1))
}

fn inverse_real_fft<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let lengths = call.input(1)?.long();
    let (real, imaginary) = parts(call, 0)?;
    let length = lengths.at(-1, 0);
    let fitted = |part: Expr<'b>| {
        let mut part = part.fit_axis(-1, length / 2 + 1);
        for axis in 2..=axis_count(call) {
            part = part.fit_axis(-axis, lengths.at(-axis, 0));
        }
        part
    };
    let mut spectrum = (fitted(real), fitted(imaginary));
    for axis in 2..=axis_count(call) {
        spectrum = transform_axis(spectrum, -axis, true);
    }
    // The missing half of the spectrum is the mirrored conjugate of the other.
    let completed = |half: Expr<'b>, conjugate: Expr<'b>| {
        let mirrored = conjugate.slice(-1, 1, (length + 1) / 2).reverse(&[-1]);
        call.builder().concat(&[half, mirrored], -1)
    };
    let (real, imaginary) = spectrum;
    let whole = (completed(real, real), completed(imaginary, -imaginary));
    Ok(transform_axis(whole, -1, true).0)
}

/// The transform along the last axis of a real tensor, or of the two parts of a complex one.
fn transform<'b>(parts: &[Expr<'b>], inverse: bool, one_sided: bool) -> Parts<'b> {
    let b = parts[0].builder();
    let batch = parts[0].sizes(0, -1);
    let stacked = b.stack(parts, -1);
    let row_count = batch.reduce_all(Reduction::Prod);
    let rows = stacked.reshape_as(&[row_count, parts[0].size(-1), b.int(parts.len() as i64)]);
    let spectrum = rows.apply(Op::Fourier { inverse, one_sided });
    let part = |index| spectrum.at(index, 2).reshape_as(&[batch, spectrum.size(1)]);
    (part(0), part(1))
}

/// The frequencies from zero up of a real signal along the last axis.
fn half_spectrum(signal: Expr) -> Parts {
    transform(&[signal], false, true)
}

fn transform_axis((real, imaginary): Parts, axis: i64, inverse: bool) -> Parts {
    if axis == -1 {
        return transform(&[real, imaginary], inverse, false);
    }
    let moved = [real.move_axis(axis, -1), imaginary.move_axis(axis, -1)];
    let (real, imaginary) = transform(&moved, inverse, false);
    (real.move_axis(-1, axis), imaginary.move_axis(-1, axis))
}

fn spectrogram<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = call.builder();
    let samples = call.input(0)?.transpose(&[1, 0]);
    let size = call.count("window_size")?;
    let stride = call.small("stride", 0);
    if size < 2 || stride < 1 {
        return Err(Finding::invalid("the window or the stride is too short"));
    }
    let offsets = b.int(size as i64).range();
    let frame_count = (samples.size(1) - size as i64 + stride)
        .max(0)
        .floor_div(stride);
    let starts = frame_count.range() * stride;
    let hann = 0.5 - (offsets.cast(DType::F64) * (TAU / size as f64)).cos() * 0.5;
    let frames = samples.gather(starts.unsqueeze(&[1]) + offsets, 1) * hann.cast(DType::F32);
    let padded = frames.fit_axis(2, b.int(size.next_power_of_two() as i64));
    let (real, imaginary) = half_spectrum(padded);
    let power = real * real + imaginary * imaginary;
    if call.flag("magnitude_squared", false) {
        Ok(power)
    } else {
        Ok(power.sqrt())
    }
}

/// Triangular mel filters on the magnitudes, a logarithm, and a cosine transform.
fn mfcc<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = call.builder();
    let power = call.input(0)?.with_rank(3);
    let rate = call.input(1)?.sole().cast(DType::F64);
    let frequency = |name, default| b.scalar(DType::F64, call.float(name, default).into());
    let low = frequency("lower_frequency_limit", 20.0);
    let high = frequency("upper_frequency_limit", 4000.0);
    let filters = call.small("filterbank_channel_count", 40);
    let coefficients = call.small("dct_coefficient_count", 13);
    let numbers = |count: Expr<'b>| count.range().cast(DType::F64);
    let mel = |hertz: Expr<'b>| (hertz / 700.0 + 1.0).log() * 1127.0;

    let bins = numbers(power.size(2)).unsqueeze(&[1]);
    let hertz_per_bin = rate * 0.5 / (power.size(2) - 1).cast(DType::F64);
    let is_above_low = bins.greater_equal((low / hertz_per_bin + 1.5).floor());
    let is_used = is_above_low & bins.less_equal((high / hertz_per_bin).floor());
    // In units of the distance between the filters' centres.
    let above_low = mel(bins * hertz_per_bin) - mel(low);
    let positions = above_low / ((mel(high) - mel(low)) / (filters + 1));
    let filter_numbers = numbers(b.int(filters));
    let triangles = (1.0 - (positions - (filter_numbers + 1.0)).abs()).max(0);
    let bank = is_used.select(triangles, 0);

    let products = (filter_numbers.unsqueeze(&[1]) + 0.5) * numbers(b.int(coefficients));
    let cosines = (products * (PI / filters as f64)).cos();
    let energies = power.sqrt().matmul(bank.cast(DType::F32)).max(1e-12).log();
    let basis = cosines * (2.0 / filters as f64).sqrt();
    Ok(energies.matmul(basis.cast(DType::F32)))
}
