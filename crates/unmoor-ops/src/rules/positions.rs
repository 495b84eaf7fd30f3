//! Ops that compute positions, or that write at given ones.

use itertools::Itertools;
use unmoor_model::ops::Reduction;
use unmoor_model::{Expr, Finding, Subscript};

use super::indexing::scatter_nd;
use super::slicing::MASKS;
use crate::Result;
use crate::call::Call;
use crate::rule::{Rule::*, Table};

pub const RULES: Table = &[
    ("UnravelIndex", Single(unravel)),
    ("DataFormatDimMap", Single(map_axes)),
    ("DataFormatVecPermute", Single(permute_vector)),
    ("ScatterNdNonAliasingAdd", Single(scatter_add)),
    (
        "TensorStridedSliceUpdate",
        Single(|call| write_slice(call, call.input(0)?)),
    ),
    ("StridedSliceGrad", Single(strided_slice_gradient)),
];

/// The coordinates of row-major positions, one row for each axis.
fn unravel<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [positions, shape] = call.first()?;
    let extra_axes = positions.known_rank()?;
    let sizes = shape.long();
    let strides = sizes.cumprod(0, true, true).trailing_axes(extra_axes);
    let coordinates = positions.long() / strides % sizes.trailing_axes(extra_axes);
    Ok(coordinates.cast(positions.dtype()))
}

/// For each letter of one format, its position in another.
fn positions_in(letters: &str, format: &str) -> Result<Vec<i64>> {
    let positions = letters
        .chars()
        .map(|letter| Some(format.find(letter)? as i64));
    match positions.collect::<Option<Vec<_>>>() {
        Some(positions) if letters.len() == format.len() => Ok(positions),
        _ => Err(Finding::invalid(
            "src_format and dst_format name different axes",
        )),
    }
}

fn formats<'a>(call: &Call<'a, '_>) -> [&'a str; 2] {
    [
        call.text("src_format", "NHWC"),
        call.text("dst_format", "NCHW"),
    ]
}

fn map_axes<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let axes = call.input(0)?;
    let [source, target] = formats(call);
    let table = call.builder().ints(&positions_in(source, target)?);
    Ok(table
        .gather(axes.long() % table.size(0), 0)
        .cast(axes.dtype()))
}

/// A vector with two entries fewer than the formats has only the spatial ones.
fn permute_vector<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let b = call.builder();
    let x = call.input(0)?;
    let [source, target] = formats(call);
    let [spatial_source, spatial_target] =
        [source, target].map(|format| format.replace(['N', 'C'], ""));
    let whole = positions_in(target, source)?;
    let spatial = positions_in(&spatial_target, &spatial_source)?;
    let is_whole = x.size(0).equal(whole.len() as i64);
    let start = is_whole.select(b.int(0), whole.len() as i64);
    let both = b.ints(&whole.into_iter().chain(spatial).collect_vec());
    Ok(x.gather(both.slice(0, start, start + x.size(0)), 0))
}

fn scatter_add<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let [x, indices, updates] = call.first()?;
    scatter_nd(x, indices, updates, Some(Reduction::Sum))
}

/// Writes input 4 over the slice of `x` that inputs 1 to 3 and the masks describe.
fn write_slice<'b>(call: &Call<'_, 'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    let [_, begin, end, strides, new] = call.first()?;
    let bounds = [begin, end, strides];
    let Some(count @ ..63) = bounds.iter().find_map(|vector| vector.known_size(0)) else {
        return Err(Finding::unsupported(
            "the number of axes that are sliced must be fixed",
        ));
    };
    let entries = Subscript::of_masks(bounds, count, MASKS.map(|name| call.int(name, 0)));
    let positions = x.count().range().reshape(x.shape()).subscript(&entries);
    let new = new.broadcast(positions.shape()).flatten();
    Ok(x.flatten()
        .scatter(positions.flatten(), new, None)
        .reshape(x.shape()))
}

fn strided_slice_gradient<'b>(call: &Call<'_, 'b>) -> Result<Expr<'b>> {
    let zeros = call
        .builder()
        .filled(call.input(4)?.dtype(), 0.0, call.input(0)?);
    write_slice(call, zeros)
}
