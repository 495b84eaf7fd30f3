//! Folds constant scalings, shifts and padding into the weights of their neighbours.

use itertools::Itertools;
use unmoor_graph::{DType, Dim};
use unmoor_model::ops::{Binary, Border, Op, Pooling, Unary, Window};
use unmoor_model::{Expr, Uses};

/// What a constant does to a value.
#[derive(Clone, Copy)]
enum Change<'b> {
    Times(Expr<'b>),
    Plus(Expr<'b>),
}

/// A value and what a constant does to it, without changing its shape.
fn change_of(value: Expr) -> Option<(Expr, Change)> {
    let Op::Binary(kind) = value.op().filter(|_| value.dtype() == DType::F32)? else {
        return None;
    };
    let commutes = matches!(kind, Binary::Add | Binary::Mul);
    let (x, constant) = value
        .either_of(kind)
        .take(1 + usize::from(commutes))
        .find(|(_, c)| c.constant().is_some())?;
    let is_small =
        constant.constant()?.len() <= 1 << 16 && x.dims().is_some() && x.dims() == value.dims();
    let (change, applied) = match kind {
        _ if !is_small => return None,
        Binary::Mul => (Change::Times as fn(_) -> _, constant),
        Binary::Div => (Change::Times as _, 1.0 / constant),
        Binary::Add => (Change::Plus as _, constant),
        Binary::Sub => (Change::Plus as _, -constant),
        _ => return None,
    };
    applied
        .constant()?
        .all(f64::is_finite)
        .then(|| (x, change(applied)))
}

/// A constant as a vector along one axis of `x`, if it varies along no other.
fn along<'b>(constant: Expr<'b>, x: Expr<'b>, axis: i64) -> Option<Expr<'b>> {
    let (from_end, size) = (
        x.fact().axis(axis)? as i64 - x.rank()? as i64,
        x.known_size(axis)?,
    );
    let is_flat = (-(constant.rank()? as i64)..0)
        .all(|other| other == from_end || constant.dim(other) == Some(Dim::ONE));
    is_flat
        .then(|| constant.flatten().broadcast(x.builder().ints(&[size])))
        .filter(|vector| vector.constant().is_some())
}

/// Constant weights times a vector along one of their axes.
fn scaled<'b>(weights: Expr<'b>, axis: usize, factors: Expr<'b>) -> Option<Expr<'b>> {
    let (b, tensor, factors) = (
        weights.builder(),
        weights.constant()?,
        factors.constant()?.floats(),
    );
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
    let (b, applied) = (x.builder(), x.def()?);
    let (mut op, mut inputs) = (applied.node.op.clone(), applied.inputs());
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
        op = Some(Op::Gemm).filter(|_| x.rank() == Some(2))?;
        inputs.push(b.absent());
    }
    let bias = inputs.get(2).copied().filter(|bias| !bias.is_absent());
    match change {
        Change::Plus(_) => inputs[2] = bias.map_or(vector, |bias| bias + vector),
        Change::Times(_) => {
            inputs[1] = scaled(inputs[1], weight_axis, vector)?;
            bias.into_iter().for_each(|bias| inputs[2] = bias * vector);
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
        // A product's bias is a node of its own above rank two. Other sums keep their order, since it can
        // matter: adding and subtracting a large number rounds.
        _ if inner.op() != Some(Op::MatMul) => None,
        (Change::Plus(first), Change::Plus(second)) => Some(inner + (first + second)),
        (Change::Plus(bias), Change::Times(factor)) if uses.once(inner) => {
            Some(absorb_after(inner, change, uses)? + bias * factor)
        }
        _ => None,
    }
}

/// The same value with the transpose before the padding and scaling that it follows, where a window can take them.
/// Such a transpose stands at an input of the model, since any other has sunk.
fn transposed_first<'b>(value: Expr<'b>, uses: &Uses) -> Option<Expr<'b>> {
    let (Op::Transpose(order), b) = (value.op()?, value.builder()) else {
        return None;
    };
    let inner = Some(value.input(0)).filter(|&inner| uses.once(inner))?;
    let earlier = |x: Expr<'b>| {
        transposed_first(x.transpose(&order), uses).unwrap_or_else(|| x.transpose(&order))
    };
    match change_of(inner) {
        Some((x, Change::Times(factor))) => Some(
            x.transpose(&order) * along(factor, x, order[1] as i64)?.trailing_axes(order.len() - 2),
        ),
        _ => {
            let amounts = zero_padding(inner).filter(|_| zero_padding(inner.input(0)).is_none())?;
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
    is_zeros
        .then(|| value.input(1).fact().ints())?
        .filter(|amounts| amounts.iter().all(|amount| (0..1 << 24).contains(amount)))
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
    ([&before[..2], &after[..2]] == [[0, 0]; 2]).then(|| {
        (
            image.input(0),
            Window {
                pads: Some(pads.collect()),
                ..window.clone()
            },
        )
    })
}

fn absorb_before_conv<'b>(
    value: Expr<'b>,
    window: Window,
    groups: i64,
    uses: &Uses,
) -> Option<Expr<'b>> {
    let (b, [given, kernel, bias]) = (value.builder(), value.def()?.inputs().try_into().ok()?);
    let image = transposed_first(given, uses).unwrap_or(given);
    let (bare, window) = unpadded(image, &window).unwrap_or((image, window));
    let unscaled = || {
        let (x, Change::Times(factor)) = change_of(bare).filter(|_| uses.once(bare))? else {
            return None;
        };
        let is_depthwise = groups > 1 && kernel.dim(1) == Some(Dim::ONE);
        Some((
            x,
            scaled(kernel, usize::from(!is_depthwise), along(factor, x, 1)?)?,
        ))
    };
    let (x, kernel) = unscaled().or((bare != image).then_some((bare, kernel)))?;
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
        Some((x, Change::Plus(shift))) if uses.once(centred) => (x, -shift),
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
