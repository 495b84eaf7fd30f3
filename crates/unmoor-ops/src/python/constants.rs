//! Turns Python's values into tensors, with the types that TensorFlow and Keras give them.

use itertools::Itertools;
use unmoor_graph::{DType, Tensor};
use unmoor_model::{Builder, Expr};

use super::{Library, Value};
use crate::Data;

/// How many elements of a constant count as one step of work.
const ELEMENTS_PER_STEP: usize = 16;

pub type Argument<'b> = Value<Data<'b>>;

/// A real tensor, or the real part of a complex one. It has the shape of the whole.
pub fn real_part(data: Data) -> Expr {
    match data {
        Data::Real(real) | Data::Complex(real, _) => real,
    }
}

/// Changes both parts of a complex tensor alike.
pub fn map_parts<'b>(data: Data<'b>, change: impl Fn(Expr<'b>) -> Expr<'b>) -> Data<'b> {
    match data {
        Data::Real(real) => Data::Real(change(real)),
        Data::Complex(real, imaginary) => Data::Complex(change(real), change(imaginary)),
    }
}

/// The type that holds two others, as Keras chooses it.
pub fn promoted(one: DType, other: DType) -> DType {
    if one.is_integer() && other.is_integer() && one.is_unsigned() != other.is_unsigned() {
        let holds_both = |&wider: &DType| one.fits_in(wider) && other.fits_in(wider);
        let narrow = [DType::I16, DType::I32].into_iter().find(holds_both);
        return narrow.unwrap_or(DType::I64);
    }
    std::cmp::max_by_key(one, other, |&dtype| {
        (dtype.is_float(), dtype != DType::Bool, dtype.width())
    })
}

/// The type of a constant that stands alone.
fn natural_type(leaf: &Argument) -> Option<DType> {
    match leaf {
        Value::Bool(_) => Some(DType::Bool),
        Value::Int(int) if i32::try_from(*int).is_ok() => Some(DType::I32),
        Value::Int(_) => Some(DType::I64),
        Value::Float(_) => Some(DType::F32),
        Value::Text(_) => Some(DType::Str),
        _ => None,
    }
}

/// Whether a constant keeps its value in a type, but for the rounding of floats.
fn fits(leaf: &Argument, dtype: DType) -> bool {
    let Some(number) = leaf.as_number() else {
        return dtype == DType::Str;
    };
    let (least, greatest) = dtype.bounds();
    let is_exact = number.fract() == 0.0 && (least..=greatest).contains(&number);
    dtype.is_float() || is_exact && dtype != DType::Str
}

/// The type of the tensors among values, if there are any.
pub fn type_of_tensors(values: &[&Argument]) -> Option<DType> {
    let tensors = values.iter().flat_map(|value| value.tensors());
    let types = tensors.map(|&data| real_part(data).dtype());
    types.reduce(promoted)
}

/// The type in which values are combined. Constants take the type of the tensors beside them.
/// Where that cannot hold them, Keras widens it, and TensorFlow fails.
pub fn common_type(values: &[&Argument], library: Library) -> DType {
    let leaves = values.iter().flat_map(|value| value.leaves());
    let Some(own) = type_of_tensors(values) else {
        return leaves.filter_map(natural_type).max().unwrap_or(DType::I32);
    };
    if library == Library::TensorFlow {
        return own;
    }
    let widens = |leaf: &&Argument| match leaf {
        Value::Float(_) => !own.is_float(),
        Value::Int(_) => own == DType::Bool || !fits(leaf, own),
        _ => false,
    };
    let wider = leaves.filter(widens).filter_map(natural_type);
    wider.fold(own, promoted)
}

/// A value as a tensor. Its constants get `dtype`, and so do the tensors in a list.
pub fn to_data<'b>(b: &'b Builder, value: &Argument<'b>, dtype: DType) -> Option<Data<'b>> {
    match value {
        Value::Tensor(data) => Some(*data),
        Value::List(items) if !value.tensors().is_empty() => {
            let parts = items.iter().map(|item| to_data(b, item, dtype));
            Some(stack(b, &parts.collect::<Option<Vec<_>>>()?, dtype))
        }
        _ => constant(b, value, dtype).map(Data::Real),
    }
}

fn stack<'b>(b: &'b Builder, parts: &[Data<'b>], dtype: DType) -> Data<'b> {
    let real = parts.iter().map(|&part| real_part(part).cast(dtype));
    let real = b.stack(&real.collect_vec(), 0);
    if parts.iter().all(|part| matches!(part, Data::Real(_))) {
        return Data::Real(real);
    }
    let imaginary = parts.iter().map(|part| match *part {
        Data::Real(real) => real.cast(dtype).filled_like(0.0),
        Data::Complex(_, imaginary) => imaginary.cast(dtype),
    });
    Data::Complex(real, b.stack(&imaginary.collect_vec(), 0))
}

/// The shape of nested lists, unless they are ragged.
fn shape_of(value: &Argument) -> Option<Vec<usize>> {
    let Value::List(items) = value else {
        return Some(Vec::new());
    };
    let mut shape = match items.iter().map(shape_of).dedup().at_most_one().ok()? {
        Some(inner) => inner?,
        None => Vec::new(),
    };
    shape.insert(0, items.len());
    Some(shape)
}

fn constant<'b>(b: &'b Builder, value: &Argument, dtype: DType) -> Option<Expr<'b>> {
    let leaves = value.leaves();
    b.count_work(leaves.len() / ELEMENTS_PER_STEP);
    if !leaves.iter().all(|leaf| fits(leaf, dtype)) {
        return None;
    }
    let text = |leaf: &&Argument| match leaf {
        Value::Text(bytes) => Some(bytes.clone()),
        _ => None,
    };
    let int = |leaf: &&Argument| match leaf {
        Value::Int(int) => Some(*int),
        other => other.as_number().map(|number| number as i128),
    };
    let tensor = if dtype == DType::Str {
        Tensor::from_strings(leaves.iter().map(text).collect::<Option<_>>()?)
    } else if dtype.is_integer() {
        Tensor::from_ints(dtype, leaves.iter().map(int).collect::<Option<Vec<_>>>()?)
    } else {
        let numbers = leaves.iter().map(|leaf| leaf.as_number());
        Tensor::from_floats(dtype, &numbers.collect::<Option<Vec<_>>>()?)
    };
    Some(b.constant(tensor.reshape(&shape_of(value)?)))
}
