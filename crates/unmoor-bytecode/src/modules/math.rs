//! The module `math`.

use std::f64::consts;

use super::builtins::whole;
use super::native::{Body::*, Bound, Table};
use crate::Result;
use crate::instruction::Operator;
use crate::machine::{Machine, Object};

pub const MODULE: (&str, Table) = ("math", FUNCTIONS);

const FUNCTIONS: Table = &[
    (
        "acos asin atan cos cosh degrees erf exp fabs log2 log10 radians sin sinh sqrt tan tanh(x)",
        Own(of_one_number),
    ),
    ("ceil floor trunc(x)", Own(rounded)),
    ("log(x, base=None)", Own(logarithm)),
    (
        "pow(x, y)",
        Own(|_, a| Ok(Object::Float(a["x"].number()?.powf(a["y"].number()?)))),
    ),
    ("prod(items)", Own(product)),
];

/// The constants of `math` and of NumPy.
pub fn constant(name: &str) -> Option<Object> {
    Some(Object::Float(match name {
        "pi" => consts::PI,
        "tau" => consts::TAU,
        "e" => consts::E,
        "inf" | "Inf" | "infty" => f64::INFINITY,
        "nan" | "NaN" => f64::NAN,
        "newaxis" => return Some(Object::None),
        _ => return None,
    }))
}

fn of_one_number(_: &mut Machine, a: &Bound) -> Result<Object> {
    let function = match &*a.name {
        "acos" => f64::acos,
        "asin" => f64::asin,
        "atan" => f64::atan,
        "cos" => f64::cos,
        "cosh" => f64::cosh,
        "degrees" => f64::to_degrees,
        "erf" => libm::erf,
        "exp" => f64::exp,
        "fabs" => f64::abs,
        "log2" => f64::log2,
        "log10" => f64::log10,
        "radians" => f64::to_radians,
        "sin" => f64::sin,
        "sinh" => f64::sinh,
        "sqrt" => f64::sqrt,
        "tan" => f64::tan,
        _ => f64::tanh,
    };
    Ok(Object::Float(function(a["x"].number()?)))
}

fn rounded(m: &mut Machine, a: &Bound) -> Result<Object> {
    let number = a["x"].number()?;
    let rounded = match &*a.name {
        "ceil" => number.ceil(),
        "floor" => number.floor(),
        _ => return whole(number.trunc()),
    };
    if m.program.is_python_2 {
        return Ok(Object::Float(rounded));
    }
    whole(rounded)
}

fn logarithm(_: &mut Machine, a: &Bound) -> Result<Object> {
    let natural = a["x"].number()?.ln();
    Ok(Object::Float(match a.given("base") {
        Some(base) => natural / base.number()?.ln(),
        None => natural,
    }))
}

fn product(m: &mut Machine, a: &Bound) -> Result<Object> {
    let mut factors = m.iterate(a["items"])?.into_iter();
    factors.try_fold(Object::Int(1), |product, factor| {
        m.binary(Operator::Multiply, product, factor)
    })
}
