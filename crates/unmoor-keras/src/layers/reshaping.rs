//! Layers that only move elements.

use itertools::Itertools;
use unmoor_model::Expr;
use unmoor_model::ops::{Border, Reduction};

use super::convolution::Layout;
use crate::Result;
use crate::import::Call;

/// Gives each example a shape, in which -1 is worked out without the batch, so that an empty one does too.
fn each_as<'b>(x: Expr<'b>, shape: &[i64]) -> Expr<'b> {
    let b = x.builder();
    let known = shape
        .iter()
        .filter(|&&size| size > 0)
        .fold(1i64, |count, &size| count.saturating_mul(size));
    let size = |&size: &i64| {
        if size == -1 {
            x.sizes(1, i64::MAX).reduce_all(Reduction::Prod) / known
        } else {
            b.int(size)
        }
    };
    x.reshape_as(
        &std::iter::once(x.size(0))
            .chain(shape.iter().map(size))
            .collect_vec(),
    )
}

pub fn flatten<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.x()?;
    Ok(each_as(
        if Layout::of(c)?.is_first && x.rank() > Some(2) {
            x.move_axis(1, -1)
        } else {
            x
        },
        &[-1],
    ))
}

pub fn reshape<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    Ok(each_as(
        c.x()?,
        &c.ints("target_shape")?
            .ok_or_else(|| c.invalid("target_shape"))?,
    ))
}

pub fn permute<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.x()?;
    let order = c.sizes("dims", x.known_rank()?.saturating_sub(1), None)?;
    Ok(x.transpose(
        &std::iter::once(0)
            .chain(order.into_iter().map(|axis| axis as usize))
            .collect_vec(),
    ))
}

/// Each spatial axis, with the amounts before and after it.
fn margins(c: &Call, key: &str) -> Result<Vec<(i64, [i64; 2])>> {
    let (layout, amounts) = (Layout::of(c)?, c.ints(key)?.unwrap_or_default());
    let pairs = match amounts.len() {
        _ if amounts.iter().any(|&amount| amount < 0) => return Err(c.invalid(key)),
        1 => vec![[amounts[0]; 2]; layout.axes],
        count if count == layout.axes => amounts.iter().map(|&amount| [amount; 2]).collect(),
        count if count == 2 * layout.axes => {
            amounts.chunks(2).map(|pair| [pair[0], pair[1]]).collect()
        }
        _ => return Err(c.invalid(key)),
    };
    Ok(layout.spatial().into_iter().zip(pairs).collect())
}

pub fn zero_padding<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let margins = margins(c, "padding")?;
    let rank = margins.len() + 2;
    let mut amounts = vec![0; 2 * rank];
    for (axis, [before, after]) in margins {
        (amounts[axis as usize], amounts[rank + axis as usize]) = (before, after);
    }
    Ok(c.x()?.pad(Border::Constant, c.b.ints(&amounts), None))
}

pub fn cropping<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let bounds = |(axis, [before, after]): (i64, [i64; 2])| {
        (axis, before, if after == 0 { i64::MAX } else { -after })
    };
    let (axes, starts, ends): (Vec<_>, Vec<_>, Vec<_>) =
        margins(c, "cropping")?.into_iter().map(bounds).multiunzip();
    Ok(c.x()?.slice_axes(
        &axes,
        c.b.ints(&starts),
        c.b.ints(&ends),
        c.b.ints(&vec![1; axes.len()]),
    ))
}

/// Repeats each element along an axis.
pub fn repeated(x: Expr, axis: i64, times: i64) -> Expr {
    let (b, Some(axis)) = (x.builder(), x.fact().axis(axis)) else {
        return x.move_axis(axis, axis);
    };
    if times == 1 {
        return x;
    }
    let (axis, before, after) = (
        axis as i64,
        x.sizes(0, axis as i64),
        x.sizes(axis as i64 + 1, i64::MAX),
    );
    let copies =
        x.unsqueeze(&[axis + 1])
            .broadcast(b.sizes(&[before, x.size(axis), b.int(times), after]));
    copies.reshape_as(&[before, x.size(axis) * times, after])
}
