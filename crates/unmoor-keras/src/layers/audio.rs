//! Spectrograms.

use std::f64::consts::{LN_10, TAU};

use itertools::Itertools;
use unmoor_model::Expr;
use unmoor_model::ops::{Border, Op, Reduction};

use super::convolution::{Layout, sliding};
use crate::Result;
use crate::import::Call;

/// The longest transform, and the most mel bands.
const MAX_LENGTH: i64 = 1 << 16;

/// STFTSpectrogram, which keeps its transform as two kernels.
pub fn short_time<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    c.ignoring("fft_length window periodic scaling");
    let (layout, length) = (
        Layout {
            axes: 1,
            ..Layout::of(c)?
        },
        c.size("frame_length")?,
    );
    let sliding = sliding(c, &[length], c.sizes("frame_step", 1, Some(length / 2))?)?;
    let x = layout.first(c.float()?);
    let signals = x.reshape_as(&[x.size(0) * x.size(1), c.b.int(1), x.size(2)]);
    let part = |name| {
        signals.conv(
            c.weight(name, &[length, 1, -1])?.transpose(&[2, 1, 0]),
            1,
            &sliding,
        )
    };
    let (real, imaginary) = (|| part("real_kernel"), || part("imag_kernel"));
    let power = || Ok::<_, unmoor_model::Finding>(real()? * real()? + imaginary()? * imaginary()?);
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
        return Ok(layout.restore(y.reshape_as(&[x.size(0), x.size(1) * y.size(1), y.size(2)])));
    }
    let images = y.reshape_as(&[x.sizes(0, 2), y.sizes(1, 3)]);
    Ok(images.transpose(if layout.is_first {
        &[0, 1, 3, 2]
    } else {
        &[0, 3, 2, 1]
    }))
}

/// TensorFlow's periodic window, in the middle of a frame.
fn window<'b>(c: &Call<'_, 'b>, frame: i64) -> Result<Expr<'b>> {
    let length = c.sizes("sequence_length", 1, Some(frame))?[0].min(frame);
    let base = match c.text("window", "")? {
        "" => return Ok(c.b.scalar(c.dtype, 1.0)),
        "hann" => 0.5,
        "hamming" => 0.54,
        _ => return Err(c.invalid("window")),
    };
    let period = (length - length % 2) as f64;
    let height = |at| {
        if length == 1 {
            1.0
        } else {
            base - (1.0 - base) * (TAU * at as f64 / period).cos()
        }
    };
    let margin = (frame - length) / 2;
    Ok(c.b
        .floats(c.dtype, &(0..length).map(height).collect_vec())
        .pad_axis(0, margin, frame - length - margin, None))
}

/// The triangular filters, \[frequencies, bands\].
fn mel_filters<'b>(c: &Call<'_, 'b>, frequencies: i64, bands: i64) -> Result<Expr<'b>> {
    let mel = |hertz: f64| 1127.0 * (hertz / 700.0).ln_1p();
    let nyquist = c.number("sampling_rate", 16000.0)? / 2.0;
    let (low, high) = (
        mel(c.number("min_freq", 20.0)?),
        mel(c.number("max_freq", nyquist)?),
    );
    let spacing = (high - low) / (bands + 1) as f64;
    let position = |at| (mel(nyquist * at as f64 / (frequencies - 1) as f64) - low) / spacing;
    let positions =
        c.b.floats(c.dtype, &(1..frequencies).map(position).collect_vec())
            .unsqueeze(&[1]);
    let centres = (c.b.int(bands).range() + 1).cast(c.dtype);
    Ok((1.0 - (positions - centres).abs())
        .max(0.0)
        .pad_axis(0, 1, 0, None))
}

pub fn mel<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let size = |key| {
        c.size(key)
            .ok()
            .filter(|&size| size <= MAX_LENGTH)
            .ok_or_else(|| c.invalid(key))
    };
    let (b, x, frame, stride) = (
        c.b,
        c.float()?,
        size("fft_length")?,
        c.size("sequence_stride")?,
    );
    b.count_work(frame as usize / 16);
    let signals = x.reshape_as(&[b.int(-1), x.size(-1)]).pad(
        Border::Reflect,
        b.ints(&[0, frame / 2, 0, frame / 2]),
        None,
    );
    let count = (signals.size(1) - frame) / stride + 1;
    let frames = signals.gather(
        count.range().unsqueeze(&[1]) * stride + b.int(frame).range(),
        1,
    ) * window(c, frame)?;
    let spectrum = frames.reshape_to(&[-1, frame, 1]).apply(Op::Fourier {
        inverse: false,
        one_sided: true,
    });
    let magnitudes = (spectrum * spectrum)
        .sum(-1)
        .sqrt()
        .pow(c.number("mag_exp", 2.0)?);
    let mut y = magnitudes.matmul(mel_filters(c, frame / 2 + 1, size("num_mel_bins")?)?);
    let (least, reference, range) = (
        c.number("min_power", 1e-10)?,
        c.number("ref_power", 1.0)?,
        c.number("top_db", 80.0)?,
    );
    if c.flag("power_to_db", true) {
        y = y.max(least).log() * (10.0 / LN_10) - 10.0 * reference.abs().max(least).log10();
        y = y.max(y.reduce_all(Reduction::Max) - range);
    }
    Ok(y.reshape_as(&[x.sizes(0, -1), count, y.size(1)])
        .move_axis(-1, -2))
}
