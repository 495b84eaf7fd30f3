//! Tensors from the command line, from files, and at random.

use std::path::Path;

use serde_json::Value;
use unmoor::{Dim, TensorInfo};
use unmoor_formats::{Location, npy};
use unmoor_graph::{DType, Tensor};

use super::Named;
use super::runtime::{Session, Wanted};
use crate::terminal::{Message, plain};

type Result<T> = std::result::Result<T, Message>;

/// Larger tensors are printed in part.
const MAX_SHOWN: usize = 200;
/// The most elements that are drawn for one input.
const MAX_DRAWN: usize = 1 << 28;

fn invalid(place: impl ToString, cause: impl ToString) -> Message {
    let advice = "Give each input as --input NAME=FILE.npy or NAME=JSON; `unmoor inspect` \
                  shows names, types and shapes.";
    Message::error(
        "invalid-value",
        &place.to_string(),
        &cause.to_string(),
        advice,
    )
}

/// Nested lists of numbers, booleans or strings.
fn from_json(value: &Value) -> Option<Tensor> {
    let mut shape = Vec::new();
    let mut level = vec![value];
    while let Some(Value::Array(first)) = level.first() {
        let rows = level
            .iter()
            .map(|row| row.as_array().filter(|row| row.len() == first.len()))
            .collect::<Option<Vec<_>>>()?;
        shape.push(first.len());
        level = rows.into_iter().flatten().collect();
    }
    Some(vector_of(&level)?.reshape(&shape))
}

/// Scalars as a vector of the first type that holds them all.
fn vector_of(items: &[&Value]) -> Option<Tensor> {
    let int = |item: &&Value| item.as_i64().or(item.as_bool().map(i64::from));
    if let Some(ints) = items.iter().map(int).collect::<Option<Vec<_>>>() {
        return Some(Tensor::from_ints(DType::I64, ints));
    }
    let floats: Option<Vec<_>> = items.iter().map(|item| item.as_f64()).collect();
    if let Some(floats) = floats {
        return Some(Tensor::from_floats(DType::F64, &floats));
    }
    let string = |item: &&Value| Some(item.as_str()?.to_owned().into());
    let strings = items.iter().map(string).collect::<Option<_>>()?;
    Some(Tensor::from_strings(strings))
}

/// The tensors in JSON: an object of them, or one with no name.
fn parse_json(place: &str, text: &[u8]) -> Result<Named> {
    let json = serde_json::from_slice(text).map_err(|error| {
        invalid(
            place,
            format!("this is not a .npy file, a .npz file or valid JSON: {error}"),
        )
    })?;
    let entries = match json {
        Value::Object(entries) => entries.into_iter().collect(),
        sole => vec![(String::new(), sole)],
    };
    let tensor = |(name, value)| {
        Ok((
            name,
            from_json(&value).ok_or_else(|| {
                invalid(
                    place,
                    "the nested lists have different lengths, or mix strings and numbers",
                )
            })?,
        ))
    };
    entries.into_iter().map(tensor).collect()
}

fn read(path: &Path) -> Result<Named> {
    let place = path.display().to_string();
    let failed = |error: unmoor_formats::Error| invalid(error.place(), &error);
    let blob = Location::on_disk(path).read().map_err(failed)?;
    match &blob[..] {
        [b'P', b'K', ..] => npy::read_archive(&place, &blob).map_err(failed),
        bytes if npy::is_npy(bytes) => Ok(vec![(
            String::new(),
            npy::read(&place, &blob).map_err(failed)?,
        )]),
        text => parse_json(&place, text),
    }
}

fn position(name: &str, declared: &[TensorInfo]) -> Option<usize> {
    declared
        .iter()
        .position(|info| info.name == name || info.name.strip_suffix(":0") == Some(name))
}

fn unknown(place: &str, declared: &[TensorInfo]) -> Message {
    let names: Vec<_> = declared.iter().map(|info| &*info.name).collect();
    let advice = format!(
        "{}The model has: {}.",
        unmoor_model::suggest(place, names.iter().copied()),
        unmoor_model::list_names(&names)
    );
    Message::error(
        "unknown-name",
        place,
        "this does not name a tensor of the model",
        &advice,
    )
}

/// Gives each tensor the position of the one that it is for. It may go by name, or by `{prefix}0`,
/// `{prefix}1`, ….
fn assign(
    place: &str,
    tensors: Named,
    declared: &[TensorInfo],
    prefix: &str,
) -> Result<Vec<(usize, Tensor)>> {
    let is_sole = tensors.len() == 1 && declared.len() == 1;
    let mut assigned = Vec::new();
    for (name, tensor) in tensors {
        let numbered = |prefix: &str| name.strip_prefix(prefix)?.parse::<usize>().ok();
        let by_number = numbered(prefix).or(numbered("arr_"));
        let by_number = by_number.filter(|&at| at < declared.len());
        // One file may hold both the inputs and the outputs in this way.
        let other_side = if prefix == "in_" { "out_" } else { "in_" };
        match position(&name, declared).or(by_number) {
            Some(position) => assigned.push((position, tensor)),
            None if is_sole => assigned.push((0, tensor)),
            None if numbered(other_side).is_some() => {}
            None if name.is_empty() => return Err(unknown(place, declared)),
            None => return Err(unknown(&name, declared)),
        }
    }
    if assigned.is_empty() {
        Err(unknown(place, declared))
    } else {
        Ok(assigned)
    }
}

pub fn by_name(path: &Path, declared: &[TensorInfo], prefix: &str) -> Result<Vec<(usize, Tensor)>> {
    assign(&path.display().to_string(), read(path)?, declared, prefix)
}

/// The tensors that one `--input` gives.
fn given(argument: &str, declared: &[TensorInfo]) -> Result<Vec<(usize, Tensor)>> {
    let is_json = |text: &str| {
        serde_json::from_str::<Value>(text).is_ok() || text.trim_start().starts_with(['[', '{'])
    };
    let load = |text: &str| {
        if is_json(text) && !Path::new(text).is_file() {
            parse_json(argument, text.as_bytes())
        } else {
            read(Path::new(text))
        }
    };
    let is_whole = Path::new(argument).is_file() || is_json(argument);
    let (name, value) = match argument.split_once('=') {
        Some(named) if !is_whole => named,
        _ => return assign(argument, load(argument)?, declared, "in_"),
    };
    let at = position(name.trim(), declared).ok_or_else(|| unknown(name, declared))?;
    let mut tensors = load(value.trim())?;
    if tensors.len() > 1 {
        tensors.retain(|(key, _)| position(key, declared) == Some(at));
    }
    tensors
        .pop()
        .map(|(_, tensor)| vec![(at, tensor)])
        .ok_or_else(|| invalid(argument, "the file holds no array of this name"))
}

/// The tensor in the input's type, if it has its shape and loses no more than digits of a float.
fn fitted(tensor: Tensor, info: &TensorInfo, dtype: DType) -> Result<Tensor> {
    let fits =
        |(dim, &size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if *fixed != size as u64);
    let has_shape = info.shape.as_ref().is_none_or(|dims| {
        dims.len() == tensor.shape().len() && dims.iter().zip(tensor.shape()).all(fits)
    });
    if has_shape && let Some(cast) = cast_without_loss(&tensor, dtype) {
        return Ok(cast);
    }
    let given = format!("{} {:?}", tensor.dtype(), tensor.shape());
    Err(invalid(
        &info.name,
        format!("the value is {given}, and the model takes {info}"),
    ))
}

fn cast_without_loss(tensor: &Tensor, dtype: DType) -> Option<Tensor> {
    if (tensor.dtype() == DType::Str) != (dtype == DType::Str) {
        return None;
    }
    let cast = tensor.cast(dtype);
    (dtype.is_float() || dtype == DType::Str || cast.floats() == tensor.floats()).then_some(cast)
}

fn drawn(info: &TensorInfo, dtype: DType, rng: &mut fastrand::Rng) -> Result<Tensor> {
    let size = |(axis, dim): (usize, &Dim)| {
        if let Dim::Fixed(size) = dim {
            *size as usize
        } else if axis == 0 {
            1
        } else {
            32
        }
    };
    let shape: Vec<usize> = info
        .shape
        .as_ref()
        .map_or(vec![1], |dims| dims.iter().enumerate().map(size).collect());
    let count = unmoor_graph::element_count(&shape)
        .filter(|&count| count <= MAX_DRAWN)
        .ok_or_else(|| {
            invalid(
                &info.name,
                "this input is too large to fill with random values",
            )
        })?;
    let tensor = match dtype {
        DType::Str => Tensor::from_strings(
            (0..count)
                .map(|_| rng.lowercase().to_string().into())
                .collect(),
        ),
        float if float.is_float() => {
            Tensor::from_floats(float, &(0..count).map(|_| rng.f64()).collect::<Vec<_>>())
        }
        DType::U8 => Tensor::from_ints(DType::U8, (0..count).map(|_| rng.u8(..))),
        // Small enough to be an index or a mask.
        other => Tensor::from_ints(other, (0..count).map(|_| rng.bool())),
    };
    Ok(tensor.reshape(&shape))
}

/// A value for each input that is given or required.
pub fn inputs(
    arguments: &[String],
    declared: &[TensorInfo],
    session: &Session,
    random: bool,
) -> Result<Named> {
    let mut values = vec![None; declared.len()];
    let mut rng = fastrand::Rng::with_seed(0);
    for argument in arguments {
        for (position, tensor) in given(argument, declared)? {
            values[position] = Some(tensor);
        }
    }
    let mut inputs = Vec::new();
    for (info, value) in declared.iter().zip(values) {
        let Some(Wanted { dtype, is_required }) = session.input(&info.name) else {
            continue;
        };
        let tensor = match value {
            Some(tensor) => fitted(tensor, info, dtype)?,
            None if !is_required => continue,
            None if random => drawn(info, dtype, &mut rng)?,
            None => {
                return Err(invalid(
                    &info.name,
                    format!("no value was given for {info}, and --random was not passed"),
                ));
            }
        };
        inputs.push((info.name.clone(), tensor));
    }
    Ok(inputs)
}

/// Nested lists, or the first elements of a large tensor.
pub fn show(tensor: &Tensor) -> String {
    let first = tensor
        .reshape(&[tensor.len()])
        .slice(0, 0, tensor.len().min(MAX_SHOWN), 1);
    let mut items: Vec<String> = match first.dtype() {
        DType::Str => first
            .strings()
            .iter()
            .map(|text| plain(Value::from(String::from_utf8_lossy(text))))
            .collect(),
        DType::Bool => first
            .ints()
            .into_iter()
            .map(|truth| (truth != 0).to_string())
            .collect(),
        DType::F64 => first
            .floats()
            .into_iter()
            .map(|float| format!("{float:?}"))
            .collect(),
        float if float.is_float() => first
            .floats()
            .into_iter()
            .map(|float| format!("{:?}", float as f32))
            .collect(),
        _ => first.wide_ints().iter().map(i128::to_string).collect(),
    };
    if tensor.len() > MAX_SHOWN {
        return format!(
            "[{}, …] (--save keeps all {})",
            items[..10].join(", "),
            tensor.len()
        );
    }
    if tensor.is_empty() {
        return "[]".to_owned();
    }
    for &size in tensor.shape().iter().rev() {
        items = items
            .chunks(size)
            .map(|row| format!("[{}]", row.join(", ")))
            .collect();
    }
    items.concat()
}
