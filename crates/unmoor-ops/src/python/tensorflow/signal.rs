//! Frames, windows, and Fourier and cosine transforms.

use std::f64::consts::{PI, TAU};

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::Expr;

use crate::python::arguments::Arguments;
use crate::python::constants::real_part;
use crate::python::function::{Body::*, Table};
use crate::{Data, Result};

pub const FUNCTIONS: Table = &[
    ("signal.fft", Op("FFT")),
    ("signal.fft2d", Op("FFT2D")),
    ("signal.fft3d", Op("FFT3D")),
    ("signal.ifft", Op("IFFT")),
    ("signal.ifft2d", Op("IFFT2D")),
    ("signal.ifft3d", Op("IFFT3D")),
    (
        "signal.rfft(input_tensor, fft_length=None)",
        With(real_transform, "RFFT"),
    ),
    (
        "signal.rfft2d(input_tensor, fft_length=None)",
        With(real_transform, "RFFT2D"),
    ),
    (
        "signal.rfft3d(input_tensor, fft_length=None)",
        With(real_transform, "RFFT3D"),
    ),
    (
        "signal.irfft(input_tensor, fft_length=None)",
        With(real_transform, "IRFFT"),
    ),
    (
        "signal.irfft2d(input_tensor, fft_length=None)",
        With(real_transform, "IRFFT2D"),
    ),
    (
        "signal.irfft3d(input_tensor, fft_length=None)",
        With(real_transform, "IRFFT3D"),
    ),
    ("signal.fftshift(x, axes=None)", Multiple(|f| shift(f, 1))),
    ("signal.ifftshift(x, axes=None)", Multiple(|f| shift(f, -1))),
    (
        "signal.frame(signal, frame_length, frame_step, pad_end=False, pad_value=0, axis=-1)",
        Single(frame),
    ),
    (
        "signal.overlap_and_add(signal, frame_step)",
        Single(|f| overlapped(f, f.first()?)),
    ),
    (
        "signal.hann_window(window_length, periodic=True, dtype='float32')",
        Single(|f| window(f, HANN)),
    ),
    (
        "signal.hamming_window(window_length, periodic=True, dtype='float32')",
        Single(|f| window(f, HAMMING)),
    ),
    (
        "signal.stft(signals, frame_length, frame_step, fft_length=None, \
         window_fn='hann_window', pad_end=False)",
        Multiple(short_time),
    ),
    (
        "signal.inverse_stft(stfts, frame_length, frame_step, fft_length=None, \
         window_fn='hann_window')",
        Single(inverse_short_time),
    ),
    (
        "signal.dct(input, type=2, n=None, axis=-1, norm=None)",
        Single(|f| cosine(f, false)),
    ),
    (
        "signal.idct(input, type=2, n=None, axis=-1, norm=None)",
        Single(|f| cosine(f, true)),
    ),
    (
        "signal.mfccs_from_log_mel_spectrograms(log_mel_spectrograms)",
        Single(cepstrum),
    ),
];

/// The mean of each window. The rest of it is a cosine.
const HANN: f64 = 0.5;
const HAMMING: f64 = 0.54;

fn real_transform<'b>(f: &Arguments<'b>, op: &str) -> Result<Vec<Data<'b>>> {
    let x = f.first_data()?;
    let axes = match op {
        "RFFT" | "IRFFT" => 1,
        "RFFT2D" | "IRFFT2D" => 2,
        _ => 3,
    };
    let mut own = (-axes..0).map(|axis| real_part(x).size(axis)).collect_vec();
    if let (true, Some(last)) = (op.starts_with('I'), own.last_mut()) {
        *last = (*last - 1).max(0) * 2;
    }
    let lengths = f.optional("fft_length", DType::I64)?;
    let lengths = lengths.unwrap_or_else(|| f.b.sizes(&own));
    Ok(f.op(op).input(x).input(lengths).apply()?.data())
}

fn shift<'b>(f: &Arguments<'b>, direction: i64) -> Result<Vec<Data<'b>>> {
    let x = f.first_data()?;
    let axes = f.axes("axes", real_part(x))?;
    let halves = axes
        .iter()
        .map(|&axis| real_part(x).size(axis) / 2 * direction);
    let call = f
        .op("Roll")
        .input(x)
        .input(f.b.sizes(&halves.collect_vec()));
    Ok(call.input(f.b.ints(&axes)).apply()?.data())
}

/// For each of so many frames, the positions of its samples.
fn frame_positions<'b>(count: Expr<'b>, length: Expr<'b>, step: Expr<'b>) -> Expr<'b> {
    (count.range() * step).unsqueeze(&[1]) + length.range()
}

/// The frames that fit along an axis. With a value to pad with, all that begin inside it.
pub fn frames<'b>(
    x: Expr<'b>,
    axis: i64,
    [length, step]: [Expr<'b>; 2],
    padding: Option<Expr<'b>>,
) -> Expr<'b> {
    let size = x.size(axis);
    if padding.is_none() {
        let count = (size + step - length).max(0) / step;
        return x.gather(frame_positions(count, length, step), axis);
    }
    let count = (size + step - 1) / step;
    let padded = x.pad_axis(axis, 0, length, padding);
    padded.gather(frame_positions(count, length, step), axis)
}

fn framing<'b>(f: &Arguments<'b>) -> Result<[Expr<'b>; 2]> {
    Ok([f.long("frame_length")?, f.long("frame_step")?])
}

fn frame<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    let value = f.tensor_as("pad_value", x.dtype())?;
    let padding = f.flag("pad_end")?.then_some(value);
    Ok(frames(x, f.axis("axis", x)?, framing(f)?, padding))
}

/// Adds up frames that begin `frame_step` apart.
fn overlapped<'b>(f: &Arguments<'b>, frames: Expr<'b>) -> Result<Expr<'b>> {
    let step = f.long("frame_step")?;
    let count = frames.size(-2);
    let length = frames.size(-1);
    let positions = frame_positions(count, length, step);
    let samples_first = frames.move_axis(-1, 0).move_axis(-1, 0);
    let total = (count - 1) * step + length;
    let sums = f.apply("UnsortedSegmentSum", &[samples_first, positions, total])?;
    Ok(sums.move_axis(0, -1))
}

/// TensorFlow makes a window periodic only if its length is even.
fn raised_cosine(length: Expr, mean: f64, is_periodic: bool, dtype: DType) -> Expr {
    let period = if is_periodic {
        length - length % 2
    } else {
        length - 1
    };
    let angles = length.range().cast(dtype) * TAU / period.max(1).cast(dtype);
    length
        .greater(1)
        .select(mean - angles.cos() * (1.0 - mean), 1)
}

fn window<'b>(f: &Arguments<'b>, mean: f64) -> Result<Expr<'b>> {
    let length = f.long("window_length")?;
    Ok(raised_cosine(
        length,
        mean,
        f.flag("periodic")?,
        f.dtype_or(DType::F32)?,
    ))
}

/// Frames, times the window that the argument `window_fn` names.
fn windowed<'b>(f: &Arguments<'b>, frames: Expr<'b>) -> Result<Expr<'b>> {
    if !f.has("window_fn") {
        return Ok(frames);
    }
    let mean = match f.text("window_fn")? {
        "hann_window" => HANN,
        "hamming_window" => HAMMING,
        _ => return Err(f.unsupported("window_fn")),
    };
    Ok(frames * raised_cosine(f.long("frame_length")?, mean, true, frames.dtype()))
}

/// The argument `fft_length` as a vector, or else the least power of two that holds a frame.
fn transform_length<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    if let Some(length) = f.optional("fft_length", DType::I64)? {
        return Ok(length.flatten());
    }
    let power = f.int("frame_length")?.unsigned_abs().next_power_of_two();
    Ok(f.b.ints(&[power as i64]))
}

fn short_time<'b>(f: &Arguments<'b>) -> Result<Vec<Data<'b>>> {
    let x = f.first()?;
    let last = x.known_rank()? as i64 - 1;
    let padding = f.flag("pad_end")?.then(|| f.b.scalar(x.dtype(), 0.0));
    let frames = windowed(f, frames(x, last, framing(f)?, padding))?;
    Ok(f.op("RFFT")
        .inputs(&[frames, transform_length(f)?])
        .apply()?
        .data())
}

fn inverse_short_time<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let call = f
        .op("IRFFT")
        .input(f.first_data()?)
        .input(transform_length(f)?);
    let frames = call.single()?.fit_axis(-1, f.long("frame_length")?);
    overlapped(f, windowed(f, frames)?)
}

/// A cosine transform of type 1 to 4 along the last axis, as a product with its matrix.
fn cosine_transform(x: Expr, kind: i64, is_orthonormal: bool) -> Expr {
    let size = x.size(-1).cast(DType::F64);
    let k = x.positions(-1).cast(DType::F64);
    let n = k.unsqueeze(&[1]);
    // 1 for the first position, and 2 for the others.
    let doubled = |position| Expr::min(position, 1.0) + 1.0;
    let (turns, weights) = match (kind, is_orthonormal) {
        (1, _) => (n * k / (size - 1.0), doubled(n.min(size - 1.0 - n))),
        (2, false) => ((n + 0.5) * k / size, size.filled_like(2.0)),
        (2, true) => ((n + 0.5) * k / size, (doubled(k) / size).sqrt()),
        (3, false) => (n * (k + 0.5) / size, doubled(n)),
        (3, true) => (n * (k + 0.5) / size, (doubled(n) / size).sqrt()),
        (_, false) => ((n + 0.5) * (k + 0.5) / size, size.filled_like(2.0)),
        (_, true) => ((n + 0.5) * (k + 0.5) / size, (2.0 / size).sqrt()),
    };
    let matrix = ((turns % 2.0 * PI).cast(x.dtype())).cos() * weights.cast(x.dtype());
    x.unsqueeze(&[-2]).matmul(matrix).squeeze(&[-2])
}

fn cosine<'b>(f: &Arguments<'b>, is_inverse: bool) -> Result<Expr<'b>> {
    let mut x = f.first()?;
    if let Some(length) = f.optional("n", DType::I64)? {
        x = x.fit_axis(-1, length);
    }
    let kind = match f.int("type")? {
        kind @ (2 | 3) if is_inverse => 5 - kind,
        kind @ 1..=4 => kind,
        _ => return Err(f.unsupported("type")),
    };
    if f.has("norm") && f.text("norm")? != "ortho" {
        return Err(f.unsupported("norm"));
    }
    Ok(cosine_transform(x, kind, f.has("norm")))
}

fn cepstrum<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let x = f.first()?;
    Ok(cosine_transform(x, 2, false) * (x.size(-1).cast(x.dtype()) * 2.0).rsqrt())
}
