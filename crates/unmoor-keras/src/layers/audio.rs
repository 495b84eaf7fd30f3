//! Spectrograms.

use std::f64::consts::{LN_10, TAU};

use itertools::Itertools;
use unmoor_model::Expr;
use unmoor_model::ops::{Border, Op, Reduction};

use super::Formula::One;
use super::layout::{Layout, sliding};
use super::{Call, Entry, Keras3, Slots};
use crate::Result;

/// The longest transform, and the most mel bands.
const MAX_LENGTH: i64 = 1 << 16;

pub const ENTRIES: &[&Entry] = &[
    &Entry {
        classes: &["STFTSpectrogram"],
        unread_options: &["fft_length", "window", "periodic", "scaling"],
        weights: short_time_weights,
        formula: One(short_time),
        keras_3: Keras3::New,
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["MelSpectrogram"],
        formula: One(mel),
        keras_3: Keras3::New,
        ..Entry::PLAIN
    },
];

/// The transform is kept as two kernels.
fn short_time_weights(slots: &mut Slots) {
    let mode = slots.layer.text("mode");
    if mode != Some("imag") {
        slots.add("real_kernel");
    }
    if mode != Some("real") {
        slots.add("imag_kernel");
    }
}

fn short_time<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let layout = Layout {
        axes: 1,
        ..Layout::of(c)?
    };
    let length = c.size("frame_length")?;
    let sliding = sliding(c, &[length], vec![c.size_or("frame_step", length / 2)?])?;
    let x = layout.first(c.float()?);
    let signals = x.reshape_as(&[x.size(0) * x.size(1), c.b.int(1), x.size(2)]);
    let part = |name| {
        let kernel = c.weight(name, &[length, 1, -1])?;
        signals.conv(kernel.transpose(&[2, 1, 0]), 1, &sliding)
    };
    let real = || part("real_kernel");
    let imaginary = || part("imag_kernel");
    let power = || -> Result<_> { Ok(real()? * real()? + imaginary()? * imaginary()?) };
    let y = match c.text("mode", "log")? {
        "real" => real()?,
        "imag" => imaginary()?,
        "angle" => imaginary()?.atan2(real()?),
        "stft" => c.b.concat(&[real()?, imaginary()?], 1),
        "psd" => power()? + power()?.slice(1, 1, -1).pad_axis(1, 1, 1, None),
        "magnitude" => power()?.max(1e-7).sqrt(),
        "log" => power()?.max(1e-7).sqrt().log(),
        _ => return Err(c.invalid("mode")),
    };
    if !c.flag("expand_dims", false) {
        let y = y.reshape_as(&[x.size(0), x.size(1) * y.size(1), y.size(2)]);
        return Ok(layout.restore(y));
    }
    let images = y.reshape_as(&[x.sizes(0, 2), y.sizes(1, 3)]);
    if layout.is_first {
        Ok(images.transpose(&[0, 1, 3, 2]))
    } else {
        Ok(images.transpose(&[0, 3, 2, 1]))
    }
}

/// TensorFlow's periodic window, in the middle of a frame.
fn window<'b>(c: &Call<'_, 'b>, frame: i64) -> Result<Expr<'b>> {
    let length = c.size_or("sequence_length", frame)?.min(frame);
    let base = match c.text("window", "")? {
        "" => return Ok(c.b.scalar(c.dtype, 1.0)),
        "hann" => 0.5,
        "hamming" => 0.54,
        _ => return Err(c.invalid("window")),
    };
    let period = (length - length % 2) as f64;
    let height = |at| base - (1.0 - base) * (TAU * at as f64 / period).cos();
    let heights = match length {
        1 => vec![1.0],
        _ => (0..length).map(height).collect(),
    };
    let margin = (frame - length) / 2;
    let window = c.b.floats(c.dtype, &heights);
    Ok(window.pad_axis(0, margin, frame - length - margin, None))
}

/// The triangular filters, \[frequencies, bands\].
fn mel_filters<'b>(c: &Call<'_, 'b>, frequencies: i64, bands: i64) -> Result<Expr<'b>> {
    let mel = |hertz: f64| 1127.0 * (hertz / 700.0).ln_1p();
    let nyquist = c.number("sampling_rate", 16000.0)? / 2.0;
    let low = mel(c.number("min_freq", 20.0)?);
    let high = mel(c.number("max_freq", nyquist)?);
    let spacing = (high - low) / (bands + 1) as f64;
    let position = |at| (mel(nyquist * at as f64 / (frequencies - 1) as f64) - low) / spacing;
    let positions = (1..frequencies).map(position).collect_vec();
    let positions = c.b.floats(c.dtype, &positions).unsqueeze(&[1]);
    let centres = (c.b.int(bands).range() + 1).cast(c.dtype);
    let triangles = (1.0 - (positions - centres).abs()).max(0.0);
    Ok(triangles.pad_axis(0, 1, 0, None))
}

/// A size that is at most [`MAX_LENGTH`].
fn length(c: &Call, key: &str) -> Result<i64> {
    match c.size(key)? {
        size @ ..=MAX_LENGTH => Ok(size),
        _ => Err(c.invalid(key)),
    }
}

fn mel<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = c.b;
    let x = c.float()?;
    let frame = length(c, "fft_length")?;
    let stride = c.size("sequence_stride")?;
    b.count_work(frame as usize / 16);
    let signals = x.reshape_as(&[b.int(-1), x.size(-1)]);
    let signals = signals.pad(Border::Reflect, b.ints(&[0, frame / 2, 0, frame / 2]), None);
    let count = (signals.size(1) - frame) / stride + 1;
    let positions = count.range().unsqueeze(&[1]) * stride + b.int(frame).range();
    let frames = signals.gather(positions, 1) * window(c, frame)?;
    let spectrum = frames.reshape_to(&[-1, frame, 1]).apply(Op::Fourier {
        inverse: false,
        one_sided: true,
    });
    let magnitudes = (spectrum * spectrum).sum(-1).sqrt();
    let powers = magnitudes.pow(c.number("mag_exp", 2.0)?);
    let mut y = powers.matmul(mel_filters(c, frame / 2 + 1, length(c, "num_mel_bins")?)?);
    let least = c.number("min_power", 1e-10)?;
    let reference = c.number("ref_power", 1.0)?;
    let range = c.number("top_db", 80.0)?;
    if c.flag("power_to_db", true) {
        y = y.max(least).log() * (10.0 / LN_10) - 10.0 * reference.abs().max(least).log10();
        y = y.max(y.reduce_all(Reduction::Max) - range);
    }
    let y = y.reshape_as(&[x.sizes(0, -1), count, y.size(1)]);
    Ok(y.move_axis(-1, -2))
}
