//! Functions of libraries that are written here, in terms of the op table's.

use std::ops::Index;

use unmoor_ops::python::Value;
use unmoor_ops::python::signature::{self, Parameter};

use crate::machine::{Arguments, Machine, Object};
use crate::{Result, refusal};

/// What a function does.
#[derive(Clone, Copy)]
pub enum Body {
    /// It hands its arguments, in order, to this function of TensorFlow 2.
    Tf(&'static str),
    Own(fn(&mut Machine, &Bound) -> Result<Object>),
}

/// Functions, each [declared](signature) beside what it does.
pub type Table = &'static [(&'static str, Body)];

/// A call's arguments by name, with their defaults.
pub struct Bound {
    /// The name by which the function was called.
    pub name: String,
    parameters: Vec<Parameter>,
    pub values: Vec<Object>,
}

impl Index<&str> for Bound {
    type Output = Object;

    fn index(&self, name: &str) -> &Object {
        let position = self.parameters.iter().position(|own| own.is_named(name));
        position.map_or(&Object::None, |position| &self.values[position])
    }
}

impl Bound {
    /// An argument, unless it is `None`.
    pub fn given(&self, name: &str) -> Option<Object> {
        Some(self[name]).filter(|&value| value != Object::None)
    }
}

fn default_of(m: &mut Machine, parameter: &Parameter) -> Option<Object> {
    Some(match parameter.default::<()>()? {
        Value::Bool(truth) => Object::Bool(truth),
        Value::Int(int) => Object::Int(int as i64),
        Value::Float(float) => Object::Float(float),
        other => other
            .as_text()
            .map_or(Object::None, |text| m.heap.text(text)),
    })
}

fn bind(m: &mut Machine, name: &str, declaration: &'static str, given: Arguments) -> Result<Bound> {
    let parameters = signature::of_function(declaration).unwrap_or_default();
    let mut positional = given.positional.into_iter();
    let mut keywords = given.keywords;
    keywords.retain(|(keyword, _)| &**keyword != "name");
    let mut values = Vec::new();
    for parameter in &parameters {
        let value = if parameter.is_rest() {
            Some(m.heap.list(positional.by_ref()))
        } else if let Some(at) = keywords.iter().position(|(own, _)| parameter.is_named(own)) {
            Some(keywords.remove(at).1)
        } else {
            positional.next().or_else(|| default_of(m, parameter))
        };
        let lacking = || refusal(format!("calls {name} without its '{}'", parameter.name()));
        values.push(value.ok_or_else(lacking)?);
    }
    if positional.next().is_some() || !keywords.is_empty() {
        return Err(refusal(format!(
            "gives {name} an argument that unmoor does not know"
        )));
    }
    Ok(Bound {
        name: name.into(),
        parameters,
        values,
    })
}

fn entry(table: Table, name: &str) -> Option<(&'static str, Body)> {
    let mut entries = table.iter().copied();
    entries.find(|(declaration, _)| signature::names(declaration).any(|own| own == name))
}

pub fn has(table: Table, name: &str) -> bool {
    entry(table, name).is_some()
}

/// Calls a function of a table. `module` is how a message names it.
pub fn call(
    m: &mut Machine,
    (module, table): (&str, Table),
    name: &str,
    arguments: Arguments,
) -> Result<Object> {
    let Some((declaration, body)) = entry(table, name) else {
        return Err(refusal(format!(
            "uses {module}.{name}, which unmoor does not know"
        )));
    };
    m.heap.spend(table.len())?;
    let bound = bind(m, name, declaration, arguments)?;
    match body {
        Body::Tf("") => m.tf(name, &bound.values),
        Body::Tf(function) => m.tf(function, &bound.values),
        Body::Own(body) => body(m, &bound),
    }
}

/// The body of a function that has the same name in TensorFlow.
pub const SAME: Body = Body::Tf("");
