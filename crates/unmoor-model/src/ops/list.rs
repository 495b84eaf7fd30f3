//! Lists of tensors. Of the elements' shape only the rank and the known sizes count: the rest may differ.

use unmoor_graph::{DType, Dim, Fact, Kind, Symbols};

use super::{Checked, Inputs, Op, position, same_dtype};

fn list(dtype: DType, shape: Option<Vec<Dim>>, length: Dim, blank: bool) -> Fact {
    Fact::new(dtype, shape).with_kind(Kind::List { length, blank })
}

fn element_shape(list: &Fact, s: &mut Symbols) -> Option<Vec<Dim>> {
    Some(
        list.shape
            .as_ref()?
            .iter()
            .map(|dim| s.or_fresh(dim.known().map(Dim::Known)))
            .collect(),
    )
}

/// The list with one more element of this kind.
fn holding(list: &Fact, element: &Fact, length: Dim, s: &mut Symbols) -> Fact {
    let shape = match (&list.shape, &element.shape) {
        _ if matches!(list.kind, Kind::List { blank: true, .. }) => {
            element.shape.clone().or(list.shape.clone())
        }
        (Some(old), Some(new)) if old.len() == new.len() => Some(
            old.iter()
                .zip(new)
                .map(|(old, new)| s.or_fresh((old == new).then_some(*old)))
                .collect(),
        ),
        _ => None,
    };
    self::list(list.dtype, shape, length, false)
}

pub fn infer(op: &Op, x: Inputs, s: &mut Symbols) -> Checked<Fact> {
    let dtype = x[0].dtype;
    let length = match x[0].kind {
        Kind::List { length, .. } => length,
        _ => s.or_fresh(x[0].dim(0)),
    };
    Ok(match op {
        Op::ListReserve(shape) => {
            let shape = shape.as_ref().map(|sizes| {
                sizes
                    .iter()
                    .map(|size| s.or_fresh(size.map(Dim::Known)))
                    .collect()
            });
            list(x[1].dtype, shape, s.or_fresh(x[0].element()), true)
        }
        Op::ListFrom => {
            let rest = position(&x[0], 0)?.and_then(|_| Some(x[0].shape.as_ref()?[1..].to_vec()));
            match x[1].kind {
                Kind::Absent => list(dtype, rest, length, false),
                _ => list(
                    dtype,
                    rest.map(|rest| [vec![s.fresh()], rest].concat()),
                    s.or_fresh(x[1].dim(0)),
                    false,
                ),
            }
        }
        Op::ListStack => Fact::new(
            dtype,
            element_shape(&x[0], s).map(|shape| [vec![length], shape].concat()),
        ),
        Op::ListConcat => {
            position(&x[0], 0)?;
            Fact::new(
                dtype,
                element_shape(&x[0], s).map(|shape| [&[s.fresh()], &shape[1..]].concat()),
            )
        }
        Op::ListLength => Fact {
            sizes: Some(vec![Some(length)]),
            ..Fact::new(DType::I64, Vec::new())
        },
        Op::ListGet => Fact::new(dtype, element_shape(&x[0], s)),
        Op::ListSet { .. } | Op::ListPush => {
            let element = &x[x.len() - 1];
            same_dtype(&[x[0].clone(), element.clone()])?;
            let length = match (op, length.known(), x[1].element().and_then(Dim::known)) {
                (Op::ListPush, ..) => s.sum(&[length, Dim::ONE]),
                (Op::ListSet { grow: false }, ..) => length,
                (_, Some(length), Some(position)) => {
                    Dim::Known(length.max(position.saturating_add(1)))
                }
                _ => s.fresh(),
            };
            holding(&x[0], element, length, s)
        }
        Op::ListPop => list(
            dtype,
            x[0].shape.clone(),
            s.or_fresh(length.known().map(|n| Dim::Known(n - 1))),
            false,
        ),
        _ => unreachable!("{op:?} is not built from its inputs alone"),
    })
}
