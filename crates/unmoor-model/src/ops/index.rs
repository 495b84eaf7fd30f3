//! Ops that make or follow indices, and those on strings.

use itertools::Itertools;
use unmoor_graph::{DType, Dim, Fact, Symbols, Tensor, row_major_strides};

use super::{Checked, Inputs, Text, position, same_dtype};

pub fn range(x: Inputs, s: &mut Symbols) -> Checked<Fact> {
    let dtype = same_dtype(x)?;
    if x.iter().any(|x| x.rank().is_some_and(|rank| rank > 0))
        || !(dtype.is_float() || dtype.is_integer())
    {
        return Err("the bounds of a range must be single numbers".into());
    }
    let length = match [0, 1, 2].map(|at| x[at].constant.as_ref()) {
        [.., Some(step)] if step.floats() == [0.0] => return Err("the step of a range is 0".into()),
        [Some(start), Some(limit), Some(step)] if dtype.is_integer() => {
            let distance = limit.wide_ints()[0] - start.wide_ints()[0];
            let step = step.wide_ints()[0];
            let count = ((distance * step.signum()).max(0) as u128).div_ceil(step.unsigned_abs());
            Some(Dim::Known(count.try_into().unwrap_or(i64::MAX)))
        }
        [Some(start), Some(limit), Some(step)] => {
            let rounded = |number: f64| Tensor::from_floats(dtype, &[number]).floats()[0];
            let steps = rounded(rounded(limit.floats()[0] - start.floats()[0]) / step.floats()[0]);
            Some(Dim::Known(steps.ceil().max(0.0) as i64))
        }
        _ if x[0].element() == Some(Dim::Known(0)) && x[2].element() == Some(Dim::ONE) => {
            x[1].element()
        }
        _ => None,
    };
    Ok(Fact::new(dtype, vec![s.or_fresh(length)]))
}

pub fn gather(x: Inputs, axis: i64) -> Checked<Fact> {
    let shape = match (position(&x[0], axis)?, &x[0].shape, &x[1].shape) {
        (Some(at), Some(data), Some(indices)) => {
            Some([&data[..at], indices, &data[at + 1..]].concat())
        }
        _ => None,
    };
    Ok(Fact::new(x[0].dtype, shape))
}

pub fn gather_nd(x: Inputs, batch: usize) -> Checked<Fact> {
    let shape = match (&x[0].shape, x[1].shape.as_deref()) {
        (Some(data), Some([outer @ .., Dim::Known(depth)])) => {
            let inner = data.get(batch + *depth as usize..);
            let inner = inner.ok_or("each index has more coordinates than the tensor has axes")?;
            Some([outer, inner].concat())
        }
        _ => None,
    };
    Ok(Fact::new(x[0].dtype, shape))
}

pub fn non_zero(x: &Fact, s: &mut Symbols) -> Fact {
    Fact::new(
        DType::I64,
        vec![
            s.or_fresh(x.rank().map(|rank| Dim::Known(rank as i64))),
            s.fresh(),
        ],
    )
}

pub fn unique(x: &Fact, s: &mut Symbols) -> Vec<Fact> {
    let distinct = vec![s.fresh()];
    let all = vec![s.or_fresh(x.dim(0))];
    let indices = |shape: &Vec<Dim>| Fact::new(DType::I64, shape.clone());
    vec![
        Fact::new(x.dtype, distinct.clone()),
        indices(&distinct),
        indices(&all),
        indices(&distinct),
    ]
}

pub fn top_k(x: Inputs, s: &mut Symbols) -> Checked<Vec<Fact>> {
    let mut shape = x[0].shape.clone();
    if let (Some(at), Some(shape)) = (position(&x[0], -1)?, &mut shape) {
        shape[at] = s.or_fresh(x[1].element());
    }
    Ok(vec![
        Fact::new(x[0].dtype, shape.clone()),
        Fact::new(DType::I64, shape),
    ])
}

pub fn lookup(x: &Fact, keys: &Tensor) -> Checked<Fact> {
    if x.dtype != keys.dtype() {
        return Err(format!(
            "a value of type {} is looked up in a table whose keys are {}",
            x.dtype,
            keys.dtype()
        ));
    }
    Ok(Fact::new(DType::I64, x.shape.clone()))
}

pub fn text(text: &Text, x: &Fact, s: &mut Symbols) -> Checked<Vec<Fact>> {
    let like = |dtype| Fact::new(dtype, x.shape.clone());
    Ok(match text {
        _ if x.dtype != DType::Str => {
            return Err(format!("this op takes strings, but is given {}", x.dtype));
        }
        Text::Case { .. } => vec![like(DType::Str)],
        Text::Matches(_) => vec![like(DType::Bool)],
        Text::Split { .. } => {
            let shape = x
                .shape
                .as_ref()
                .map(|shape| [&shape[..], &[s.fresh()]].concat());
            vec![Fact::new(DType::Str, shape), like(DType::I64)]
        }
    })
}

pub fn evaluate_range(x: &[&Tensor], count: usize) -> Tensor {
    let dtype = x[0].dtype();
    if dtype.is_integer() {
        let start = x[0].wide_ints()[0];
        let step = x[2].wide_ints()[0];
        return Tensor::from_ints(dtype, (0..count as i128).map(|at| start + at * step));
    }
    let start = x[0].floats()[0];
    let step = x[2].floats()[0];
    Tensor::from_floats(
        dtype,
        &(0..count).map(|at| start + at as f64 * step).collect_vec(),
    )
}

/// An index that may count from the end, if it is in range.
pub(super) fn wrapped(index: i64, size: usize) -> Option<usize> {
    let size = size as i64;
    (-size..size)
        .contains(&index)
        .then(|| index.rem_euclid(size) as usize)
}

pub fn evaluate_gather_one(x: &[&Tensor], axis: usize) -> Option<Tensor> {
    Some(x[0].slice(axis, wrapped(x[1].ints()[0], x[0].shape()[axis])?, 1, 1))
}

pub fn evaluate_gather(x: &[&Tensor], axis: usize) -> Option<Tensor> {
    let shape = x[0].shape();
    let outer = shape[..axis].iter().product();
    let size = shape[axis];
    let inner = row_major_strides(shape)[axis];
    let indices = x[1]
        .ints()
        .into_iter()
        .map(|index| wrapped(index, size))
        .collect::<Option<Vec<_>>>()?;
    let outer = if inner * indices.len() == 0 { 0 } else { outer };
    let positions = itertools::iproduct!(0..outer, &indices, 0..inner)
        .map(|(o, i, at)| (o * size + i) * inner + at);
    Some(x[0].pick(&positions.collect_vec()))
}

pub fn evaluate_non_zero(x: &Tensor) -> Option<Tensor> {
    if x.len() > super::MAX_GROWN || x.dtype() == DType::Str {
        return None;
    }
    let found = x
        .floats()
        .into_iter()
        .positions(|element| element != 0.0)
        .collect_vec();
    let axes = row_major_strides(x.shape()).into_iter().zip(x.shape());
    let indices =
        axes.flat_map(|(stride, size)| found.iter().map(move |at| (at / stride % size) as i64));
    Some(Tensor::from_ints(DType::I64, indices).reshape(&[x.shape().len(), found.len()]))
}
