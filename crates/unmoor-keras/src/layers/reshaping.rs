//! Layers that only move elements.

use itertools::Itertools;
use unmoor_model::Expr;
use unmoor_model::ops::{Border, Reduction};

use super::Formula::One;
use super::layout::Layout;
use super::{Adjustment, Call, Entry, Keras3};
use crate::Result;

pub const ENTRIES: &[&Entry] = &[
    &Entry {
        classes: &["Flatten"],
        options: &[&["data_format"]],
        formula: One(flatten),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["Reshape"],
        options: &[&["target_shape"]],
        formula: One(reshape),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["Permute"],
        options: &[&["dims"]],
        formula: One(permute),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["RepeatVector"],
        options: &[&["n"]],
        formula: One(repeat_vector),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["ZeroPadding1D", "ZeroPadding2D", "ZeroPadding3D"],
        options: &[&["padding", "data_format"]],
        formula: One(zero_padding),
        ..Entry::PLAIN
    },
    &Entry {
        classes: &["Cropping1D", "Cropping2D", "Cropping3D"],
        options: &[&["cropping", "data_format"]],
        formula: One(cropping),
        keras_3: Keras3::Adjusted(Adjustment::SliceIfEmpty),
        ..Entry::PLAIN
    },
];

/// Gives each example a shape. A size of -1 is worked out without the batch, which may be empty.
fn each_as<'b>(x: Expr<'b>, shape: &[i64]) -> Expr<'b> {
    let stated = shape.iter().copied().filter(|&size| size > 0);
    let known = stated.fold(1, i64::saturating_mul);
    let size = |&size: &i64| match size {
        -1 => x.sizes(1, i64::MAX).reduce_all(Reduction::Prod) / known,
        _ => x.builder().int(size),
    };
    let mut sizes = vec![x.size(0)];
    sizes.extend(shape.iter().map(size));
    x.reshape_as(&sizes)
}

fn flatten<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let mut x = c.x()?;
    if Layout::of(c)?.is_first && x.rank() > Some(2) {
        x = x.move_axis(1, -1);
    }
    Ok(each_as(x, &[-1]))
}

fn reshape<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.x()?;
    let Some(shape) = c.ints("target_shape")? else {
        return Err(c.invalid("target_shape"));
    };
    Ok(each_as(x, &shape))
}

fn permute<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.x()?;
    let axes = c.sizes("dims", x.known_rank()?.saturating_sub(1), None)?;
    let mut order = vec![0];
    order.extend(axes.into_iter().map(|axis| axis as usize));
    Ok(x.transpose(&order))
}

fn repeat_vector<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let x = c.x()?.unsqueeze(&[1]);
    Ok(x.tile(c.b.ints(&[1, c.size("n")?, 1])))
}

/// Each spatial axis, with the amounts before and after it.
fn margins(c: &Call, key: &str) -> Result<Vec<(i64, [i64; 2])>> {
    let layout = Layout::of(c)?;
    let amounts = c.ints(key)?.unwrap_or_default();
    if amounts.iter().any(|&amount| amount < 0) {
        return Err(c.invalid(key));
    }
    let pairs = match amounts.len() {
        1 => vec![[amounts[0]; 2]; layout.axes],
        count if count == layout.axes => amounts.iter().map(|&amount| [amount; 2]).collect(),
        count if count == 2 * layout.axes => amounts.as_chunks().0.to_vec(),
        _ => return Err(c.invalid(key)),
    };
    Ok(layout.spatial().into_iter().zip(pairs).collect())
}

fn zero_padding<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let margins = margins(c, "padding")?;
    let rank = margins.len() + 2;
    let mut amounts = vec![0; 2 * rank];
    for (axis, [before, after]) in margins {
        amounts[axis as usize] = before;
        amounts[rank + axis as usize] = after;
    }
    Ok(c.x()?.pad(Border::Constant, c.b.ints(&amounts), None))
}

fn cropping<'b>(c: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let bounds = |(axis, [before, after]): (i64, [i64; 2])| {
        (axis, before, if after == 0 { i64::MAX } else { -after })
    };
    let (axes, starts, ends): (Vec<_>, Vec<_>, Vec<_>) =
        margins(c, "cropping")?.into_iter().map(bounds).multiunzip();
    let x = c.x()?;
    let [starts, ends, steps] = [starts, ends, vec![1; axes.len()]].map(|ints| c.b.ints(&ints));
    Ok(x.slice_axes(&axes, starts, ends, steps))
}

/// Repeats each element along an axis.
pub fn repeated(x: Expr, axis: i64, times: i64) -> Expr {
    let Some(axis) = x.fact().axis(axis) else {
        // This gives the finding for an axis that is not there.
        return x.move_axis(axis, axis);
    };
    if times == 1 {
        return x;
    }
    let b = x.builder();
    let axis = axis as i64;
    let before = x.sizes(0, axis);
    let after = x.sizes(axis + 1, i64::MAX);
    let single = x.unsqueeze(&[axis + 1]);
    let copies = single.broadcast(b.sizes(&[before, x.size(axis), b.int(times), after]));
    copies.reshape_as(&[before, x.size(axis) * times, after])
}
