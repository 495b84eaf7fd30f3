//! Lists of tensors. Of the elements' shape only the rank and the known sizes count: the rest may
//! differ.

use unmoor_graph::{DType, Dim, Fact, Kind, Symbols};

use super::{Checked, Inputs, position, same_dtype};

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

fn length_of(list: &Fact, s: &mut Symbols) -> Dim {
    match list.kind {
        Kind::List { length, .. } => length,
        _ => s.fresh(),
    }
}

pub fn reserve(x: Inputs, sizes: Option<&[Option<i64>]>, s: &mut Symbols) -> Fact {
    let dim = |size: &Option<i64>| s.or_fresh(size.map(Dim::Known));
    let shape = sizes.map(|sizes| sizes.iter().map(dim).collect());
    list(x[1].dtype, shape, s.or_fresh(x[0].element()), true)
}

pub fn from_tensor(x: Inputs, s: &mut Symbols) -> Checked<Fact> {
    position(&x[0], 0)?;
    let rest = x[0].shape.as_ref().map(|shape| shape[1..].to_vec());
    if x[1].kind == Kind::Absent {
        return Ok(list(x[0].dtype, rest, s.or_fresh(x[0].dim(0)), false));
    }
    let shape = rest.map(|rest| [vec![s.fresh()], rest].concat());
    Ok(list(x[0].dtype, shape, s.or_fresh(x[1].dim(0)), false))
}

pub fn stack(list: &Fact, s: &mut Symbols) -> Fact {
    let length = length_of(list, s);
    let shape = element_shape(list, s).map(|shape| [vec![length], shape].concat());
    Fact::new(list.dtype, shape)
}

pub fn concat(list: &Fact, s: &mut Symbols) -> Checked<Fact> {
    position(list, 0)?;
    let shape = element_shape(list, s).map(|shape| [&[s.fresh()], &shape[1..]].concat());
    Ok(Fact::new(list.dtype, shape))
}

pub fn length(list: &Fact, s: &mut Symbols) -> Fact {
    Fact {
        sizes: Some(vec![Some(length_of(list, s))]),
        ..Fact::new(DType::I64, Vec::new())
    }
}

pub fn get(list: &Fact, s: &mut Symbols) -> Fact {
    Fact::new(list.dtype, element_shape(list, s))
}

pub fn set(x: Inputs, grow: bool, s: &mut Symbols) -> Checked<Fact> {
    same_dtype(&[x[0].clone(), x[2].clone()])?;
    let length = match (length_of(&x[0], s), x[1].element()) {
        (length, _) if !grow => length,
        (Dim::Known(length), Some(Dim::Known(position))) => {
            Dim::Known(length.max(position.saturating_add(1)))
        }
        _ => s.fresh(),
    };
    Ok(holding(&x[0], &x[2], length, s))
}

pub fn push(x: Inputs, s: &mut Symbols) -> Checked<Fact> {
    same_dtype(x)?;
    let before = length_of(&x[0], s);
    let length = s.sum(&[before, Dim::ONE]);
    Ok(holding(&x[0], &x[1], length, s))
}

pub fn pop(x: &Fact, s: &mut Symbols) -> Fact {
    let length = length_of(x, s).known().map(|length| Dim::Known(length - 1));
    list(x.dtype, x.shape.clone(), s.or_fresh(length), false)
}
