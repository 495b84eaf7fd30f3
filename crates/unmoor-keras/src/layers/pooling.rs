//! Pooling.

use itertools::Itertools;
use unmoor_model::Expr;
use unmoor_model::ops::{Pooling, Reduction};

use super::convolution::{Layout, sliding};
use super::masks::mask_of_input;
use crate::Result;
use crate::import::Call;

/// The most windows along one axis of an adaptive pool whose windows differ in size.
const MAX_WINDOWS: i64 = 1024;

pub fn windowed<'b>(c: &Call<'_, 'b>, kind: Pooling) -> Result<Expr<'b>> {
    let layout = Layout::of(c)?;
    let size = c.sizes("pool_size", layout.axes, Some(2))?;
    let strides = if c.option("strides").is_some() {
        c.sizes("strides", layout.axes, None)?
    } else {
        size.clone()
    };
    Ok(layout.restore(
        layout
            .first(c.float()?)
            .pool(kind, &size, &sliding(c, &size, strides)?)?[0],
    ))
}

pub fn global<'b>(c: &Call<'_, 'b>, kind: Reduction) -> Result<Expr<'b>> {
    let (layout, keep) = (Layout::of(c)?, c.flag("keepdims", false));
    let (x, axes) = (c.x()?.with_rank(layout.axes + 2), layout.spatial());
    let Some(mask) = mask_of_input(c, 1)?.filter(|_| kind == Reduction::Mean && layout.axes == 1)
    else {
        return Ok(x.reduce(kind, &axes, keep));
    };
    let weights = mask
        .unsqueeze(&[if layout.is_first { 1 } else { 2 }])
        .cast(x.dtype());
    Ok((x * weights).reduce(Reduction::Sum, &axes, keep)
        / weights.reduce(Reduction::Sum, &axes, keep))
}

pub fn adaptive<'b>(c: &Call<'_, 'b>, kind: Reduction) -> Result<Expr<'b>> {
    let layout = Layout::of(c)?;
    let mut axes = layout
        .spatial()
        .into_iter()
        .zip(c.sizes("output_size", layout.axes, None)?);
    axes.try_fold(c.float()?, |x, (axis, count)| {
        if count > MAX_WINDOWS {
            return Err(c.invalid("output_size"));
        }
        let size = x.size(axis);
        let window = |at: i64| {
            x.slice(
                axis,
                size * at / count,
                (size * (at + 1) + (count - 1)) / count,
            )
            .reduce(kind, &[axis], true)
        };
        Ok(c.b.concat(&(0..count).map(window).collect_vec(), axis))
    })
}
