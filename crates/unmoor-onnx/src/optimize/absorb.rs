//! Folds constant scalings, shifts and padding into the weights of their neighbours.

use itertools::Itertools;
use unmoor_graph::{DType, Dim};
use unmoor_model::ops::{Binary, Border, Op, Window};
use unmoor_model::{Expr, Uses};

/// What a constant does to a value.
#[derive(Clone, Copy)]
enum Change<'b> {
    Times(Expr<'b>),
    Plus(Expr<'b>),
}

/// A value and what a constant does to it, without changing its shape.
fn change_of(value: Expr) -> Option<(Expr, Change)> {
    let Op::Binary(kind) = value.op().filter(|_| value.dtype() == DType::F32)? else { return None };
    let commutes = matches!(kind, Binary::Add | Binary::Mul);
    let (x, constant) =
        value.either_of(kind).take(1 + usize::from(commutes)).find(|(_, c)| c.constant().is_some())?;
    let is_small = constant.constant()?.len() <= 1 << 16 && x.dims().is_some() && x.dims() == value.dims();
    let (change, applied) = match kind {
        _ if !is_small => return None,
        Binary::Mul => (Change::Times as fn(_) -> _, constant),
        Binary::Div => (Change::Times as _, 1.0 / constant),
        Binary::Add => (Change::Plus as _, constant),
        Binary::Sub => (Change::Plus as _, -constant),
        _ => return None,
    };
    applied.constant()?.all(f64::is_finite).then(|| (x, change(applied)))
}

/// A constant as a vector along one axis of `x`, if it varies along no other.
fn along<'b>(constant: Expr<'b>, x: Expr<'b>, axis: i64) -> Option<Expr<'b>> {
    let (from_end, size) = (x.fact().axis(axis)? as i64 - x.rank()? as i64, x.known_size(axis)?);
    let is_flat = (-(constant.rank()? as i64)..0)
        .all(|other| other == from_end || constant.dim(other) == Some(Dim::ONE));
    is_flat
        .then(|| constant.flatten().broadcast(x.builder().ints(&[size])))
        .filter(|vector| vector.constant().is_some())
}

/// Constant weights times a vector along one of their axes.
fn scaled<'b>(weights: Expr<'b>, axis: usize, factors: Expr<'b>) -> Option<Expr<'b>> {
    let (b, tensor, factors) = (weights.builder(), weights.constant()?, factors.constant()?.floats());
    b.set_origin(weights.origin());
    (tensor.shape().get(axis) == Some(&factors.len())).then(|| b.constant(tensor.scale(axis, &factors)))
}

pub(super) fn absorb<'b>(value: Expr<'b>, uses: &Uses) -> Option<Expr<'b>> {
    let origin = value.builder().origin();
    let absorbed = match value.op()? {
        Op::Conv { window, groups } => absorb_before_conv(value, window, groups, uses),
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
        Op::MatMul | Op::Gemm { transpose_b: false, .. } if inputs[1].rank() == Some(2) => (-1, 1),
        _ => return absorb_into_change(x, change, uses),
    };
    let (Change::Times(constant) | Change::Plus(constant)) = change;
    let vector = along(constant, x, channels)?;
    if op == Op::MatMul && matches!(change, Change::Plus(_)) {
        op = Some(Op::Gemm { transpose_a: false, transpose_b: false }).filter(|_| x.rank() == Some(2))?;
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
        merged.constant().is_some_and(|c| c.all(|n| n == 0.0 || (1e-30..1e30).contains(&n.abs())))
    };
    match (earlier, change) {
        (Change::Times(first), Change::Times(second)) => Some(inner * Some(first * second).filter(is_tame)?),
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

fn absorb_before_conv<'b>(value: Expr<'b>, mut window: Window, groups: i64, uses: &Uses) -> Option<Expr<'b>> {
    let (b, mut inputs) = (value.builder(), value.def()?.inputs());
    let unchanged = inputs.clone();
    let is_zero_pad = inputs[0].op() == Some(Op::Pad(Border::Constant)) && inputs[0].input(2).is_absent();
    if let (Some(pads), Some(amounts)) =
        (&mut window.pads, is_zero_pad.then(|| inputs[0].input(1).fact().ints()).flatten())
    {
        let (before, after) = amounts.split_at(amounts.len() / 2);
        if [&before[..2], &after[..2]] == [[0, 0]; 2]
            && amounts.iter().all(|amount| (0..1 << 24).contains(amount))
        {
            pads.iter_mut()
                .enumerate()
                .for_each(|(axis, pad)| *pad = [pad[0] + before[2 + axis], pad[1] + after[2 + axis]]);
            inputs[0] = inputs[0].input(0);
        }
    }
    if let Some((x, Change::Times(factor))) = change_of(inputs[0]).filter(|_| uses.once(inputs[0]))
        && let Some(kernel) = along(factor, x, 1).and_then(|factors| match groups {
            1 => scaled(inputs[1], 1, factors),
            _ => scaled(inputs[1], 0, factors).filter(|kernel| kernel.dim(1) == Some(Dim::ONE)),
        })
    {
        inputs.splice(..2, [x, kernel]);
    }
    b.set_origin(value.origin());
    (inputs != unchanged).then(|| b.emit(Op::Conv { window, groups }, &inputs))
}

/// `(x - mean) * scale + offset` for each channel of an image, where no convolution could take it.
pub(super) fn batch_norm<'b>(value: Expr<'b>, uses: &Uses) -> Option<Expr<'b>> {
    let (product, Change::Plus(offset)) =
        change_of(value).filter(|(x, _)| uses.once(*x) && x.rank() > Some(2))?
    else {
        return None;
    };
    let (centred, Change::Times(scale)) = change_of(product)? else { return None };
    let (x, mean) = match change_of(centred) {
        Some((x, Change::Plus(shift))) if uses.once(centred) => (x, -shift),
        _ => (centred, value.builder().scalar(DType::F32, 0.0)),
    };
    let vectors = [scale, offset, mean]
        .into_iter()
        .map(|constant| along(constant, x, 1))
        .collect::<Option<Vec<_>>>()?;
    let is_per_channel = scale.number().is_none();
    is_per_channel
        .then(|| value.builder().emit(Op::ChannelAffine, &[x].into_iter().chain(vectors).collect_vec()))
}
