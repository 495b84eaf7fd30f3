//! Follows sizes from shapes through the arithmetic that models do on them, so that a shape which
//! is taken apart and put together again is still known.

use unmoor_graph::{DType, Dim, Fact, Symbols};

use super::index::wrapped;
use super::{Binary, Inputs, Op, Reduction, math, slice_range};

type Elements = Vec<Option<Dim>>;

/// Fills in the elements of those outputs that are short vectors of sizes.
pub fn track(op: &Op, x: Inputs, outputs: &mut [Fact], s: &mut Symbols) {
    let follows = *op == Op::Shape || x.iter().any(|x| x.sizes.is_some());
    if !follows
        || !outputs
            .iter()
            .all(|fact| matches!(fact.dtype, DType::I32 | DType::I64))
    {
        return;
    }
    let Some(mut elements) = elements(op, x, s).map(Vec::into_iter) else {
        return;
    };
    for fact in outputs {
        let Some(count) = fact.elements().map(|unknown| unknown.len()) else {
            return;
        };
        let fits = |element: &Dim| {
            fact.dtype == DType::I64 || i32::try_from(element.known().unwrap_or(0)).is_ok()
        };
        let own: Elements = elements
            .by_ref()
            .take(count)
            .map(|element| element.filter(fits))
            .collect();
        fact.sizes = (own.len() == count).then_some(own);
    }
}

fn is_size(element: &Dim) -> bool {
    !matches!(element, Dim::Known(..0))
}

fn elements(op: &Op, x: Inputs, s: &mut Symbols) -> Option<Elements> {
    if *op == Op::Shape {
        return Some(x[0].shape.as_ref()?.iter().copied().map(Some).collect());
    }
    let first = x[0].elements()?;
    Some(match op {
        Op::Cast(_) | Op::Split { .. } => first,
        _ if op.is_reshape() => first,
        Op::Concat(_) => x
            .iter()
            .map(|x| x.elements())
            .collect::<Option<Vec<_>>>()?
            .concat(),
        Op::Gather(_) => x[1]
            .ints()?
            .iter()
            .map(|&at| Some(first[wrapped(at, first.len())?]))
            .collect::<Option<_>>()?,
        Op::Slice(_) => {
            let [start, end, step] = [1, 2, 3].map(|at| x[at].element()?.known());
            let (start, count) = slice_range(first.len() as i64, start?, end?, step?)?;
            (0..count)
                .map(|at| first[(start + at * step.unwrap_or(1)) as usize])
                .collect()
        }
        Op::Reduce {
            kind: Reduction::Prod,
            ..
        } if x[1].constant.is_some() => {
            let sizes: Option<Vec<_>> =
                first.into_iter().map(|size| size.filter(is_size)).collect();
            vec![Some(s.product(&sizes?))]
        }
        Op::Binary(kind) => {
            let second = x[1].elements()?;
            let count = if first.len() == 1 {
                second.len()
            } else {
                first.len()
            };
            let element = |at: usize| {
                let a = first[at % first.len()]?;
                let b = second[at % second.len()]?;
                combine(*kind, a, b, s)
            };
            (0..count).map(element).collect()
        }
        _ => return None,
    })
}

fn combine(kind: Binary, a: Dim, b: Dim, s: &mut Symbols) -> Option<Dim> {
    match (kind, a, b) {
        (_, Dim::Known(a), Dim::Known(b)) => math::on_ints(kind, a.into(), b.into())?
            .try_into()
            .ok()
            .map(Dim::Known),
        (Binary::Sub | Binary::Max, _, Dim::Known(0)) => Some(a),
        (Binary::Sub, ..) if a == b => Some(Dim::Known(0)),
        (Binary::Min | Binary::Max, ..) if a == b => Some(a),
        _ if !is_size(&a) || !is_size(&b) => None,
        // Large numbers are no sizes, and may be meant to overflow.
        (_, Dim::Known(number), _) | (_, _, Dim::Known(number)) if number > 1 << 24 => None,
        (Binary::Add, ..) => Some(s.sum(&[a, b])),
        (Binary::Mul, ..) => Some(s.product(&[a, b])),
        (Binary::Div, ..) => Some(s.quotient(&[a], &[b]).unwrap_or_else(|| s.fresh())),
        (Binary::Min | Binary::Max | Binary::FloorMod, ..) => Some(s.fresh()),
        _ => None,
    }
}
