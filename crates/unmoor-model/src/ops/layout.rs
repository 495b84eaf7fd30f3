//! Ops that move elements without looking at them.

use itertools::Itertools;
use unmoor_graph::{Dim, Fact, Kind, Symbols, Tensor, show_shape};

use super::{
    Checked, Inputs, broadcast_shapes, position, ranked, same_dim, same_dtype, spelled,
    without_axes,
};

pub fn reshape(x: Inputs, copy: bool, s: &mut Symbols) -> Checked<Fact> {
    let Some(elements) = x[1].elements() else {
        return Ok(Fact::new(x[0].dtype, None));
    };
    let size = |(at, element)| match element {
        Some(Dim::Known(0)) if copy => x[0].dim(at as i64),
        Some(Dim::Known(-1)) => None,
        size => size,
    };
    let mut sizes = elements.iter().copied().enumerate().map(size).collect_vec();
    let given = sizes.iter().flatten().copied().collect_vec();
    if let Some(from) = &x[0].shape {
        let open = sizes.len() - given.len();
        let rest = s.quotient(from, &given);
        let is_static = |dims: &[Dim]| dims.iter().all(|dim| dim.known().is_some());
        let fits = match open {
            0 => s.product(from) == s.product(&given),
            _ => rest.is_some() || given.contains(&Dim::Known(0)),
        };
        if !fits && is_static(from) && is_static(&given) {
            let wanted = elements
                .iter()
                .map(|&element| element.unwrap_or(Dim::Known(-1)))
                .collect_vec();
            return Err(format!(
                "{} cannot be reshaped to {}",
                show_shape(from),
                show_shape(&wanted)
            ));
        }
        if open == 1 {
            for size in &mut sizes {
                *size = size.or(rest);
            }
        }
    }
    Ok(Fact::new(
        x[0].dtype,
        sizes
            .into_iter()
            .map(|size| size.unwrap_or_else(|| s.fresh()))
            .collect_vec(),
    ))
}

pub fn transpose(x: &Fact, order: &[usize], s: &mut Symbols) -> Checked<Fact> {
    if !order.iter().copied().sorted_unstable().eq(0..order.len()) {
        return Err(format!(
            "{order:?} is not a permutation of the tensor's axes"
        ));
    }
    let shape = ranked(x, order.len(), s)?;
    Ok(Fact::new(
        x.dtype,
        order.iter().map(|&axis| shape[axis]).collect_vec(),
    ))
}

/// For each axis before a transpose, where it is after.
pub fn inverse_order(order: &[usize]) -> Vec<usize> {
    // An axis that is missing gives an order that is refused in its turn.
    let position = |axis| {
        order
            .iter()
            .position(|&own| own == axis)
            .unwrap_or(order.len())
    };
    (0..order.len()).map(position).collect()
}

pub fn squeeze(x: &Fact, axes: &[i64]) -> Checked<Fact> {
    let is_long = |axis: i64| matches!(x.dim(axis), Some(Dim::Known(size)) if size != 1);
    match axes.iter().find(|&&axis| is_long(axis)) {
        Some(axis) => Err(format!(
            "axis {axis} cannot be squeezed, since its size is not 1"
        )),
        None => Ok(Fact::new(x.dtype, without_axes(x, axes)?)),
    }
}

pub fn unsqueeze(x: &Fact, axes: &[i64]) -> Checked<Fact> {
    let Some(mut shape) = x.shape.clone() else {
        return Ok(x.outline());
    };
    let rank = (shape.len() + axes.len()) as i64;
    if !axes.iter().all(|axis| (-rank..rank).contains(axis))
        || !axes.iter().map(|a| a.rem_euclid(rank)).all_unique()
    {
        return Err(format!(
            "the axes {axes:?} cannot be added to {}",
            show_shape(&shape)
        ));
    }
    for axis in axes
        .iter()
        .map(|axis| axis.rem_euclid(rank))
        .sorted_unstable()
    {
        shape.insert(axis as usize, Dim::ONE);
    }
    Ok(Fact::new(x.dtype, shape))
}

pub fn broadcast(x: Inputs, s: &mut Symbols) -> Checked<Fact> {
    let shape = match (&x[0].shape, spelled(&x[1], s)) {
        (Some(own), Some(wanted)) => Some(broadcast_shapes(own, &wanted, s)?),
        _ => None,
    };
    Ok(Fact::new(x[0].dtype, shape))
}

pub fn tile(x: Inputs, s: &mut Symbols) -> Checked<Fact> {
    let Some(multiples) = spelled(&x[1], s) else {
        return Ok(Fact::new(
            x[0].dtype,
            x[0].rank().map(|rank| s.fresh_shape(rank)),
        ));
    };
    if multiples
        .iter()
        .any(|times| matches!(times, Dim::Known(..0)))
    {
        return Err("the number of times to tile an axis is negative".into());
    }
    let shape = ranked(&x[0], multiples.len(), s)?;
    Ok(Fact::new(
        x[0].dtype,
        shape
            .into_iter()
            .zip(multiples)
            .map(|(size, times)| s.product(&[size, times]))
            .collect_vec(),
    ))
}

pub fn concat(x: Inputs, axis: i64, s: &mut Symbols) -> Checked<Fact> {
    let dtype = same_dtype(x)?;
    let Some(first) = x.iter().find(|x| x.shape.is_some()) else {
        return Ok(Fact::new(dtype, None));
    };
    let mut shape = first.shape.clone().unwrap_or_default();
    let mut lengths = Vec::new();
    let axis = position(first, axis)?.unwrap_or(0);
    for part in x {
        for (at, dim) in ranked(part, shape.len(), s)?.into_iter().enumerate() {
            if at == axis {
                lengths.push(dim);
            } else {
                shape[at] = same_dim(shape[at], dim, s)?;
            }
        }
    }
    shape[axis] = s.sum(&lengths);
    Ok(Fact::new(dtype, shape))
}

pub fn split(x: Inputs, axis: i64, parts: usize, s: &mut Symbols) -> Checked<Vec<Fact>> {
    let Some(at) = position(&x[0], axis)? else {
        return Ok(vec![x[0].outline(); parts]);
    };
    let shape = x[0].shape.clone().unwrap_or_default();
    let sizes = match x[1].ints() {
        _ if x[1].kind == Kind::Absent => {
            let each = s.quotient(&[shape[at]], &[Dim::Known(parts as i64)]);
            vec![s.or_fresh(each.or(shape[at].known().map(|_| Dim::Known(0)))); parts]
        }
        Some(sizes) => sizes.into_iter().map(Dim::Known).collect(),
        None => spelled(&x[1], s).unwrap_or_else(|| s.fresh_shape(parts)),
    };
    let total = s.sum(&sizes);
    let adds_up = total == shape[at] || total.known().is_none() || shape[at].known().is_none();
    if sizes.len() != parts || !adds_up {
        return Err(format!(
            "axis {axis} of {} cannot be split into these {parts} parts",
            show_shape(&shape)
        ));
    }
    Ok(sizes
        .into_iter()
        .map(|size| {
            Fact::new(
                x[0].dtype,
                [&shape[..at], &[size], &shape[at + 1..]].concat(),
            )
        })
        .collect())
}

/// The first position and the number of positions that a slice takes of an axis.
pub fn slice_range(size: i64, start: i64, end: i64, step: i64) -> Option<(i64, i64)> {
    let from_start = |position: i64| {
        if position < 0 {
            position.saturating_add(size)
        } else {
            position
        }
    };
    let (start, distance) = match step {
        0 => return None,
        _ if size == 0 => (0, 0),
        1.. => {
            let start = from_start(start).clamp(0, size);
            (start, from_start(end).clamp(0, size) - start)
        }
        _ => {
            let start = from_start(start).clamp(0, size - 1);
            (start, start - from_start(end).clamp(-1, size - 1))
        }
    };
    let count = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as i64;
    Some((if count == 0 { 0 } else { start }, count))
}

pub fn slice(x: Inputs, axes: &[i64], s: &mut Symbols) -> Checked<Fact> {
    let Some(mut shape) = x[0].shape.clone() else {
        return Ok(x[0].outline());
    };
    let bounds = [1, 2, 3].map(|input| {
        x[input]
            .elements()
            .unwrap_or_else(|| vec![None; axes.len()])
    });
    if bounds.iter().any(|bounds| bounds.len() != axes.len())
        || !axes.iter().map(|&a| x[0].axis(a)).all_unique()
    {
        return Err("the bounds of the slice do not fit its axes".into());
    }
    for (index, &axis) in axes.iter().enumerate() {
        use Dim::Known;
        let at = position(&x[0], axis)?.unwrap_or(0);
        shape[at] = match (shape[at], bounds.each_ref().map(|bounds| bounds[index])) {
            (Known(size), [Some(Known(start)), Some(Known(end)), Some(Known(step))]) => {
                let range = slice_range(size, start, end, step);
                let (_, count) = range.ok_or("a step of the slice is 0")?;
                Known(count)
            }
            (size, [Some(Known(0)), Some(end), Some(Known(1))])
                if end == size || end == Known(i64::MAX) =>
            {
                size
            }
            (size, [Some(Known(-1)), Some(Known(i64::MIN)), Some(Known(-1))]) => size,
            _ => s.fresh(),
        };
    }
    Ok(Fact::new(x[0].dtype, shape))
}

pub fn pad(x: Inputs, s: &mut Symbols) -> Checked<Fact> {
    let Some(amounts) = x[1].elements() else {
        return Ok(Fact::new(
            x[0].dtype,
            x[0].rank().map(|rank| s.fresh_shape(rank)),
        ));
    };
    let (before, after) = amounts.split_at(amounts.len() / 2);
    let shape = ranked(&x[0], before.len(), s)?;
    let dtype = same_dtype(&[x[0].clone(), x[2].clone()])?;
    let padded = itertools::izip!(shape, before, after).map(|sizes| match sizes {
        (size, &Some(before), &Some(after)) => s.sum(&[size, before, after]),
        _ => s.fresh(),
    });
    Ok(Fact::new(dtype, padded.collect_vec()))
}

pub fn evaluate_split(x: &Tensor, parts: &[Fact], axis: i64) -> Option<Vec<Tensor>> {
    let mut start = 0;
    let cut = |part: &Fact| {
        let count = part.dim(axis)?.known()? as usize;
        start += count;
        Some(x.slice(axis as usize, start - count, count, 1))
    };
    parts.iter().map(cut).collect()
}

pub fn evaluate_slice(x: &[&Tensor], axes: &[i64]) -> Option<Tensor> {
    let mut sliced = x[0].clone();
    for (&axis, start, end, step) in itertools::izip!(axes, x[1].ints(), x[2].ints(), x[3].ints()) {
        let axis = axis as usize;
        let (start, count) = slice_range(sliced.shape()[axis] as i64, start, end, step)?;
        sliced = sliced.slice(axis, start as usize, count as usize, step as isize);
    }
    Some(sliced)
}

pub fn evaluate_tile(x: &[&Tensor]) -> Tensor {
    let spread = x[0]
        .shape()
        .iter()
        .flat_map(|&size| [1, size])
        .collect_vec();
    let repeated = x[1]
        .ints()
        .into_iter()
        .zip(x[0].shape())
        .flat_map(|(times, &size)| [times as usize, size]);
    x[0].reshape(&spread).broadcast(&repeated.collect_vec())
}

pub fn evaluate_pad(x: &[&Tensor]) -> Option<Tensor> {
    let value = if x[2].len() == 1 {
        x[2].reshape(&[])
    } else {
        Tensor::zeros(x[0].dtype(), &[])
    };
    let amounts = x[1].ints();
    let rank = x[0].shape().len();
    (0..rank).try_fold(x[0].clone(), |inner, axis| {
        let border = |amount: i64| {
            let mut shape = inner.shape().to_vec();
            shape[axis] = amount.try_into().ok()?;
            Some(value.broadcast(&shape))
        };
        Some(Tensor::concat(
            &[
                border(amounts[axis])?,
                inner.clone(),
                border(amounts[rank + axis])?,
            ],
            axis,
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_clamp_in_both_directions() {
        assert_eq!(slice_range(5, 1, i64::MAX, 2), Some((1, 2)));
        assert_eq!(slice_range(5, -1, i64::MIN, -2), Some((4, 3)));
        assert_eq!(slice_range(5, 3, 1, 1), Some((0, 0)));
        assert_eq!(slice_range(0, -1, i64::MIN, -1), Some((0, 0)));
        assert_eq!(slice_range(5, 0, 5, 0), None);
    }
}
