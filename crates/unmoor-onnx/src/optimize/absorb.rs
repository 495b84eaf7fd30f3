//! Folds constant scalings, shifts and padding into the weights of their neighbours.

use itertools::Itertools;
use unmoor_graph::{DType, Dim};
use unmoor_model::ops::{Binary, Border, Op, Pooling, Unary, Window};
use unmoor_model::{Expr, Uses};

/// The largest shift that becomes part of a bias. Runtimes fold a later scale into that bias,
/// whatever its size.
const MAX_SHIFT: f64 = 4096.0;
/// The largest bias that folding may make of a scale, or add another shift to. A sum is rounded to
/// the size of its bias, which at this size costs less than 1e-5.
const MAX_BIAS: f64 = 128.0;
/// With a factor beyond this or its reciprocal, weights could overflow or vanish.
const MAX_FACTOR: f64 = 1e15;

fn is_within(value: Expr, bound: f64) -> bool {
    value
        .constant()
        .is_some_and(|tensor| tensor.all(|number| number.abs() <= bound))
}

/// Whether `x * factor + shift * factor` keeps the digits of `(x + shift) * factor`, where `x` all
/// but cancels the shift.
fn distributes<'b>(shift: Expr<'b>, factor: Expr<'b>) -> bool {
    is_within(shift, MAX_SHIFT) && is_within(shift * factor, MAX_BIAS)
}

/// Whether `x + (first + second)` keeps the digits of `(x + first) + second`.
fn adds_up(first: Expr, second: Expr) -> bool {
    is_within(first, MAX_BIAS) && is_within(second, MAX_SHIFT)
}

/// What a constant does to a value.
#[derive(Clone, Copy)]
enum Change<'b> {
    Times(Expr<'b>),
    Plus(Expr<'b>),
}

/// A value and what a constant does to it, without changing its shape.
fn change_of(value: Expr) -> Option<(Expr, Change)> {
    let Op::Binary(kind) = value.op()? else {
        return None;
    };
    if value.dtype() != DType::F32 {
        return None;
    }
    let commutes = matches!(kind, Binary::Add | Binary::Mul);
    let (x, constant) = value
        .either_of(kind)
        .take(1 + usize::from(commutes))
        .find(|(_, c)| c.constant().is_some())?;
    let is_small =
        constant.constant()?.len() <= 1 << 16 && x.dims().is_some() && x.dims() == value.dims();
    let change = match kind {
        _ if !is_small => return None,
        Binary::Mul => Change::Times(constant),
        Binary::Div => Change::Times(1.0 / constant),
        Binary::Add => Change::Plus(constant),
        Binary::Sub => Change::Plus(-constant),
        _ => return None,
    };
    let (Change::Times(applied) | Change::Plus(applied)) = change;
    applied
        .constant()?
        .all(f64::is_finite)
        .then_some((x, change))
}

/// A constant as a vector along one axis of `x`, if it varies along no other.
fn along<'b>(constant: Expr<'b>, x: Expr<'b>, axis: i64) -> Option<Expr<'b>> {
    let from_end = x.fact().axis(axis)? as i64 - x.rank()? as i64;
    let size = x.known_size(axis)?;
    let is_flat = (-(constant.rank()? as i64)..0)
        .all(|other| other == from_end || constant.dim(other) == Some(Dim::ONE));
    if !is_flat {
        return None;
    }
    let vector = constant.flatten().broadcast(x.builder().ints(&[size]));
    vector.constant().is_some().then_some(vector)
}

/// Constant weights times a vector along one of their axes, if no other node needs them as they
/// are.
fn scaled<'b>(weights: Expr<'b>, axis: usize, factors: Expr<'b>, uses: &Uses) -> Option<Expr<'b>> {
    let is_extreme = !is_within(factors, MAX_FACTOR) || is_within(factors, 1.0 / MAX_FACTOR);
    if is_extreme || uses.is_shared(weights) {
        return None;
    }
    let b = weights.builder();
    let tensor = weights.constant()?;
    let factors = factors.constant()?.floats();
    b.set_origin(weights.origin());
    b.scaled(&tensor, axis, &factors)
}

pub(super) fn absorb<'b>(value: Expr<'b>, uses: &Uses) -> Option<Expr<'b>> {
    let origin = value.builder().origin();
    let absorbed = match value.op()? {
        Op::Conv { window, groups } => absorb_before_conv(value, window, groups, uses),
        Op::Pool {
            window,
            kind: Pooling::Max,
        } => absorb_before_max_pool(value, &window),
        _ => change_of(value)
            .filter(|(x, _)| uses.once(*x))
            .and_then(|(x, change)| absorb_after(x, change, uses)),
    };
    value.builder().set_origin(origin);
    absorbed
}

/// `x` with the change applied, at no cost of its own.
fn absorb_after<'b>(x: Expr<'b>, change: Change<'b>, uses: &Uses) -> Option<Expr<'b>> {
    let b = x.builder();
    let mut op = x.op()?;
    let mut inputs = x.def()?.inputs();
    // The axis of the channels in the result, and in the weights.
    let (channels, weight_axis) = match op {
        Op::Conv { .. } => (1, 0),
        Op::ConvTranspose { .. } => (1, 1),
        Op::LayerNorm { axis: -1, .. } => (-1, 0),
        Op::MatMul | Op::Gemm if inputs[1].rank() == Some(2) => (-1, 1),
        _ => return absorb_into_change(x, change, uses),
    };
    let (Change::Times(constant) | Change::Plus(constant)) = change;
    let vector = along(constant, x, channels)?;
    if op == Op::MatMul && matches!(change, Change::Plus(_)) {
        if x.rank() != Some(2) {
            return None;
        }
        op = Op::Gemm;
        inputs.push(b.absent());
    }
    let bias = inputs.get(2).copied().filter(|bias| !bias.is_absent());
    let keeps_digits = match (bias, change) {
        (None, Change::Plus(_)) => is_within(vector, MAX_SHIFT),
        (None, Change::Times(_)) => true,
        (Some(bias), Change::Plus(_)) => adds_up(bias, vector),
        (Some(bias), Change::Times(_)) => distributes(bias, vector),
    };
    if !keeps_digits {
        return None;
    }
    match change {
        Change::Plus(_) => inputs[2] = bias.map_or(vector, |bias| bias + vector),
        Change::Times(_) => {
            inputs[1] = scaled(inputs[1], weight_axis, vector, uses)?;
            if let Some(bias) = bias {
                inputs[2] = bias * vector;
            }
        }
    }
    b.set_origin(x.origin());
    Some(b.emit(op, &inputs))
}

/// Merges two changes in a row.
fn absorb_into_change<'b>(x: Expr<'b>, change: Change<'b>, uses: &Uses) -> Option<Expr<'b>> {
    let (inner, earlier) = change_of(x)?;
    let is_tame = |merged: &Expr| {
        merged
            .constant()
            .is_some_and(|c| c.all(|n| n == 0.0 || (1e-30..1e30).contains(&n.abs())))
    };
    match (earlier, change) {
        (Change::Times(first), Change::Times(second)) => {
            Some(inner * Some(first * second).filter(is_tame)?)
        }
        // A product's bias is a node of its own above rank two. Other sums keep their order, since
        // it can matter: adding and subtracting a large number rounds.
        _ if inner.op() != Some(Op::MatMul) => None,
        (Change::Plus(first), Change::Plus(second)) if adds_up(first, second) => {
            Some(inner + (first + second))
        }
        (Change::Plus(bias), Change::Times(factor))
            if uses.once(inner) && distributes(bias, factor) =>
        {
            Some(absorb_after(inner, change, uses)? + bias * factor)
        }
        _ => None,
    }
}

/// The same value with the transpose before the padding and scaling that it follows, where a window
/// can take them. Such a transpose stands at an input of the model, since any other has sunk.
fn transposed_first<'b>(value: Expr<'b>, uses: &Uses) -> Option<Expr<'b>> {
    let Op::Transpose(order) = value.op()? else {
        return None;
    };
    let b = value.builder();
    let inner = Some(value.input(0)).filter(|&inner| uses.once(inner))?;
    let earlier = |x: Expr<'b>| {
        transposed_first(x.transpose(&order), uses).unwrap_or_else(|| x.transpose(&order))
    };
    match change_of(inner) {
        Some((x, Change::Times(factor))) => Some(
            x.transpose(&order) * along(factor, x, order[1] as i64)?.trailing_axes(order.len() - 2),
        ),
        _ => {
            let amounts = zero_padding(inner)?;
            if zero_padding(inner.input(0)).is_some() {
                return None;
            }
            let moved = amounts
                .chunks(order.len())
                .flat_map(|side| order.iter().map(|&axis| side[axis]))
                .collect_vec();
            Some(earlier(inner.input(0)).pad(Border::Constant, b.ints(&moved), None))
        }
    }
}

/// The amounts, if a value is another one with a fixed border of zeros.
fn zero_padding(value: Expr) -> Option<Vec<i64>> {
    let is_zeros = value.op()? == Op::Pad(Border::Constant) && value.input(2).is_absent();
    if !is_zeros {
        return None;
    }
    let amounts = value.input(1).fact().ints()?;
    let is_plain = amounts.iter().all(|amount| (0..1 << 24).contains(amount));
    is_plain.then_some(amounts)
}

/// An image without its border of zeros, and the window that adds that border itself.
fn unpadded<'b>(image: Expr<'b>, window: &Window) -> Option<(Expr<'b>, Window)> {
    let amounts = zero_padding(image)?;
    let (before, after) = amounts.split_at(amounts.len() / 2);
    let pads = window
        .pads
        .as_ref()?
        .iter()
        .zip(2..)
        .map(|(pad, axis)| [pad[0] + before[axis], pad[1] + after[axis]]);
    if before[..2] != [0, 0] || after[..2] != [0, 0] {
        return None;
    }
    let window = Window {
        pads: Some(pads.collect()),
        ..window.clone()
    };
    Some((image.input(0), window))
}

fn absorb_before_conv<'b>(
    value: Expr<'b>,
    window: Window,
    groups: i64,
    uses: &Uses,
) -> Option<Expr<'b>> {
    let b = value.builder();
    let [given, kernel, bias] = value.def()?.inputs().try_into().ok()?;
    let padded = super::quantised::before_idle_rounding(given);
    let image = padded.or_else(|| transposed_first(given, uses));
    let image = image.unwrap_or(given);
    let (bare, window) = unpadded(image, &window).unwrap_or((image, window));
    let unscaled = || {
        let (x, Change::Times(factor)) = change_of(bare)? else {
            return None;
        };
        if !uses.once(bare) {
            return None;
        }
        let is_depthwise = groups > 1 && kernel.dim(1) == Some(Dim::ONE);
        let channels = usize::from(!is_depthwise);
        Some((x, scaled(kernel, channels, along(factor, x, 1)?, uses)?))
    };
    let (x, kernel) = match unscaled() {
        Some(unscaled) => unscaled,
        None if bare != image => (bare, kernel),
        None => return None,
    };
    b.set_origin(value.origin());
    Some(b.emit(Op::Conv { window, groups }, &[x, kernel, bias]))
}

/// A border of zeros changes no maximum of numbers that are not negative.
fn absorb_before_max_pool<'b>(value: Expr<'b>, window: &Window) -> Option<Expr<'b>> {
    let (x, window) =
        unpadded(value.input(0), window).filter(|(x, _)| x.unary_of(Unary::Relu).is_some())?;
    let sees_image = window
        .pads
        .iter()
        .flatten()
        .zip(&window.size)
        .all(|([before, after], size)| before.max(after) < size);
    sees_image.then(|| {
        x.apply(Op::Pool {
            window,
            kind: Pooling::Max,
        })
    })
}

/// `(x - mean) * scale + offset` for each channel of an image, where no convolution could take it.
pub(super) fn batch_norm<'b>(value: Expr<'b>, uses: &Uses) -> Option<Expr<'b>> {
    let (product, Change::Plus(offset)) =
        change_of(value).filter(|(x, _)| uses.once(*x) && x.rank() > Some(2))?
    else {
        return None;
    };
    let (centred, Change::Times(scale)) = change_of(product)? else {
        return None;
    };
    let (x, mean) = match change_of(centred) {
        // Runtimes fold the mean into the offset.
        Some((x, Change::Plus(shift))) if uses.once(centred) && distributes(shift, scale) => {
            (x, -shift)
        }
        _ => (centred, value.builder().scalar(DType::F32, 0.0)),
    };
    let vectors = [scale, offset, mean]
        .into_iter()
        .map(|constant| along(constant, x, 1))
        .collect::<Option<Vec<_>>>()?;
    let is_per_channel = scale.number().is_none();
    is_per_channel.then(|| {
        value.builder().emit(
            Op::ChannelAffine,
            &[x].into_iter().chain(vectors).collect_vec(),
        )
    })
}
