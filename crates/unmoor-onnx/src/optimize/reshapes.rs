//! Removes the reshapes and transposes that move nothing.

use itertools::Itertools;
use unmoor_graph::Dim;
use unmoor_model::ops::Op;
use unmoor_model::{Expr, Uses};

/// Whether a value is a transpose that leaves the elements in their order.
fn moves_nothing(value: Expr) -> bool {
    let (Some(Op::Transpose(order)), Some(dims)) = (value.op(), value.dims()) else {
        return false;
    };
    order
        .iter()
        .zip(dims)
        .filter(|(_, dim)| *dim != Dim::ONE)
        .map(|(axis, _)| axis)
        .is_sorted()
}

/// `value` in the shape of `like`, if a constant can say that shape.
fn shaped_like<'b>(value: Expr<'b>, like: Expr<'b>) -> Option<Expr<'b>> {
    let target = like
        .dims()?
        .into_iter()
        .map(|dim| dim.known().unwrap_or(-1))
        .collect_vec();
    (target.iter().filter(|&&size| size == -1).count() <= 1 && !target.contains(&0))
        .then(|| value.reshape_to(&target))
}

/// A reduction in the shape of `like`, if keeping or dropping its axes gives that shape.
fn reduced_to<'b>(reduction: Expr<'b>, like: Expr<'b>) -> Option<Expr<'b>> {
    let Op::Reduce { kind, keep } = reduction.op()? else {
        return None;
    };
    let other = reduction
        .input(0)
        .reduce_along(kind, reduction.input(1), !keep);
    (other.dims()? == like.dims()?).then_some(other)
}

pub(super) fn tidy<'b>(value: Expr<'b>, uses: &Uses) -> Option<Expr<'b>> {
    let keeps_order =
        |value: Expr| value.op().is_some_and(|op| op.is_reshape()) || moves_nothing(value);
    let inner = keeps_order(value).then(|| value.input(0))?;
    let source = if keeps_order(inner) {
        inner.input(0)
    } else {
        inner
    };
    if uses.once(source)
        && uses.once(inner)
        && let Some(reduced) = reduced_to(source, value)
    {
        return Some(reduced);
    }
    if source == inner {
        return None;
    }
    shaped_like(source, value)
}
