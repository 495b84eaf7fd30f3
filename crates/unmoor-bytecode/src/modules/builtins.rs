//! Python's own functions.

use super::native::{self, Body::*, Bound, Table};
use crate::instruction::{Kind, Operator};
use crate::machine::{Arguments, Machine, Object};
use crate::{Result, refusal};

pub const MODULE: (&str, Table) = ("builtins", FUNCTIONS);

const FUNCTIONS: Table = &[
    ("abs(x)", Own(absolute)),
    ("all any(items)", Own(all_or_any)),
    ("bool(x)", Own(|m, a| m.truth(a["x"]).map(Object::Bool))),
    ("enumerate(items, start=0)", Own(enumerate)),
    ("float(x)", Own(float)),
    ("int long(x)", Own(|_, a| whole(a["x"].number()?.trunc()))),
    ("isinstance(x, classes)", Own(is_instance)),
    ("len(x)", Own(|m, a| m.length(a["x"]).map(Object::Int))),
    ("list tuple reversed sorted(items=None)", Own(listed)),
    ("map(function, items)", Own(map)),
    ("max min(*items)", Own(extreme)),
    (
        "pow(x, y)",
        Own(|m, a| m.binary(Operator::Power, a["x"], a["y"])),
    ),
    ("print(*items)", Own(|_, _| Ok(Object::None))),
    ("range xrange(start, stop=None, step=1)", Own(range)),
    ("round(x)", Own(round)),
    ("slice(start, stop='absent', step=None)", Own(slice)),
    ("str(x)", Own(|m, a| Ok(text(m, a["x"])))),
    ("sum(items, start=0)", Own(sum)),
    ("type(x)", Own(|m, a| Ok(class_of(m, a["x"])))),
    ("zip(*sequences)", Own(zip)),
];

/// These are only raised, or compared with, or are constants in Python 2.
const OTHER_NAMES: &str = "AssertionError Ellipsis Exception False None NotImplementedError \
    RuntimeError True TypeError ValueError dict";

pub fn has(name: &str) -> bool {
    native::has(FUNCTIONS, name) || OTHER_NAMES.split(' ').any(|own| own == name)
}

/// A float without a fraction, as an integer.
pub fn whole(number: f64) -> Result<Object> {
    if number.abs() < 2_f64.powi(53) {
        return Ok(Object::Int(number as i64));
    }
    Err(refusal(format!("makes an integer of {number}")))
}

fn absolute(m: &mut Machine, a: &Bound) -> Result<Object> {
    match a["x"] {
        Object::Tensor(_) => m.tf("abs", &a.values),
        Object::Float(float) => Ok(Object::Float(float.abs())),
        other => whole(other.number()?.abs()),
    }
}

fn all_or_any(m: &mut Machine, a: &Bound) -> Result<Object> {
    let decisive = a.name == "any";
    for item in m.iterate(a["items"])? {
        if m.truth(item)? == decisive {
            return Ok(Object::Bool(decisive));
        }
    }
    Ok(Object::Bool(!decisive))
}

fn enumerate(m: &mut Machine, a: &Bound) -> Result<Object> {
    let mut count = a["start"];
    let mut pairs = Vec::new();
    for item in m.iterate(a["items"])? {
        pairs.push(m.heap.group(Kind::Tuple, vec![count, item]));
        count = m.binary(Operator::Add, count, Object::Int(1))?;
    }
    Ok(m.heap.list(pairs))
}

fn float(m: &mut Machine, a: &Bound) -> Result<Object> {
    let parsed = m
        .heap
        .string(a["x"])
        .ok()
        .and_then(|text| text.parse().ok());
    parsed.map_or(a["x"].number(), Ok).map(Object::Float)
}

fn text(m: &mut Machine, x: Object) -> Object {
    match x {
        Object::Text(_) => x,
        _ => m.formatted_text(),
    }
}

fn class_of(m: &mut Machine, x: Object) -> Object {
    m.heap.name(match x {
        Object::Bool(_) => "builtins.bool",
        Object::Int(_) => "builtins.int",
        Object::Float(_) => "builtins.float",
        Object::Text(_) => "builtins.str",
        Object::Tensor(_) => "tensorflow.Tensor",
        Object::Group(Kind::Tuple, _) => "builtins.tuple",
        Object::Group(Kind::List, _) => "builtins.list",
        Object::Group(Kind::Dict, _) => "builtins.dict",
        Object::Group(Kind::Array, _) => "numpy.ndarray",
        _ => "builtins.object",
    })
}

fn is_instance(m: &mut Machine, a: &Bound) -> Result<Object> {
    let mut classes = m.heap.items(a["classes"]);
    if classes.is_empty() {
        classes.push(a["classes"]);
    }
    if classes.contains(&class_of(m, a["x"])) {
        return Ok(Object::Bool(true));
    }
    for class in classes {
        let is_known =
            matches!(class, Object::Name(path) if m.heap.read(path).starts_with("builtins."));
        if !is_known && a["x"].is_tensor() {
            return Err(refusal("asks for a class that unmoor does not know"));
        }
    }
    Ok(Object::Bool(false))
}

fn listed(m: &mut Machine, a: &Bound) -> Result<Object> {
    let mut items = match a.given("items") {
        Some(items) => m.iterate(items)?,
        None => Vec::new(),
    };
    match &*a.name {
        "tuple" => return Ok(m.heap.group(Kind::Tuple, items)),
        "reversed" => items.reverse(),
        "sorted" => {
            items.iter().try_for_each(|item| item.int().map(drop))?;
            items.sort_by_key(|item| item.as_int());
        }
        _ => {}
    }
    Ok(m.heap.list(items))
}

fn map(m: &mut Machine, a: &Bound) -> Result<Object> {
    let mut results = Vec::new();
    for item in m.iterate(a["items"])? {
        results.push(m.call(a["function"], Arguments::of(&[item]))?);
    }
    Ok(m.heap.list(results))
}

fn extreme(m: &mut Machine, a: &Bound) -> Result<Object> {
    let items = match m.heap.items(a["items"])[..] {
        [sole] if !sole.is_tensor() => m.iterate(sole)?,
        ref several => several.to_vec(),
    };
    let sign = if a.name == "max" { 1.0 } else { -1.0 };
    let mut best = items.first().copied().unwrap_or(Object::None);
    for item in items {
        if item.number()? * sign > best.number()? * sign {
            best = item;
        }
    }
    best.number().and(Ok(best))
}

fn range(m: &mut Machine, a: &Bound) -> Result<Object> {
    let (start, stop) = match a.given("stop") {
        Some(stop) => (a["start"].int()?, stop.int()?),
        None => (0, a["start"].int()?),
    };
    let step = a["step"].int()?;
    let count = ((stop as f64 - start as f64) / step as f64).ceil() as usize;
    m.heap.spend(count)?;
    let numbers = std::iter::successors(Some(start), |number| number.checked_add(step));
    Ok(m.heap.ints(numbers.take(count)))
}

fn round(m: &mut Machine, a: &Bound) -> Result<Object> {
    let number = a["x"].number()?;
    if m.program.is_python_2 {
        return Ok(Object::Float(number.round()));
    }
    whole(number.round_ties_even())
}

fn slice(m: &mut Machine, a: &Bound) -> Result<Object> {
    let bounds = match a["stop"] {
        Object::Text(_) => vec![Object::None, a["start"], Object::None],
        _ => a.values.clone(),
    };
    Ok(m.heap.group(Kind::Slice, bounds))
}

fn sum(m: &mut Machine, a: &Bound) -> Result<Object> {
    // With a tensor this would be the `sum` of a library, imported under that name.
    if a["items"].is_tensor() {
        return Err(a["items"].misused("a list"));
    }
    let mut terms = m.iterate(a["items"])?.into_iter();
    terms.try_fold(a["start"], |total, term| {
        m.binary(Operator::Add, total, term)
    })
}

fn zip(m: &mut Machine, a: &Bound) -> Result<Object> {
    let mut columns = Vec::new();
    for sequence in m.heap.items(a["sequences"]) {
        m.heap.spend(1)?;
        columns.push(m.iterate(sequence)?);
    }
    let mut rows = Vec::new();
    for row in 0..columns.iter().map(Vec::len).min().unwrap_or(0) {
        let items = columns.iter().map(|column| column[row]).collect();
        rows.push(m.heap.group(Kind::Tuple, items));
    }
    Ok(m.heap.list(rows))
}
