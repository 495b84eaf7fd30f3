//! How functions and ops declare their parameters.
//!
//! A function is declared much as in Python: `silu swish(features, beta=1.0)`.
//! - Names with spaces between them are spellings of one function.
//! - `axis|dim` is one parameter with two names, and `*operands` takes all the rest.
//! - `_seed` makes no difference to the result. Callers write it without the underscore.
//! - Every function takes the keyword `name`.
//!
//! An op is a line of `ops.txt`: `Sum(input: T, axis: Tidx; keep_dims: bool=False)`.
//! - An input has a type, or the attribute that holds its type, with that attribute's default
//!   after a slash. `N*T` is a list of `N` tensors, and `*T` one with a type for each.
//! - Attributes follow the semicolon. Those that the inputs imply are left out.
//! - Of two names, the first is that of `tf.raw_ops` and the last is that of a graph.

use super::Value;

/// One parameter of a function or of an op.
#[derive(Clone, Copy)]
pub struct Parameter {
    names: &'static str,
    default: Option<&'static str>,
    pub(super) role: Role,
}

/// What a parameter is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// A function's argument.
    Argument,
    /// An argument that does not change the result.
    Ignored,
    /// The list of the remaining positional arguments.
    Rest,
    /// An op's input.
    Input(Input),
    /// An op's attribute of this kind, such as `int` or `floats`.
    Attribute(&'static str),
}

/// What an op takes as one input.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Input {
    /// The name of a type, or of the attribute that holds it.
    pub dtype: &'static str,
    /// The name of that attribute's default.
    pub default_dtype: Option<&'static str>,
    pub count: Count,
}

/// How many tensors an input is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Count {
    One,
    /// As many as this attribute says.
    Number(&'static str),
    /// As many as the input's type attribute lists.
    Types,
}

impl Parameter {
    /// Each of its names.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = &'static str> + use<> {
        self.names.split('|')
    }

    /// Whether it takes all the remaining arguments by position.
    pub fn is_rest(&self) -> bool {
        self.role == Role::Rest
    }

    /// Whether a caller may give it by this keyword.
    pub fn is_named(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    /// The name that Python's users know.
    pub fn name(&self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    /// The name in a graph.
    pub(super) fn graph_name(&self) -> &'static str {
        self.names().next_back().unwrap_or_default()
    }

    /// Its default, unless it is required.
    pub fn default<T>(&self) -> Option<Value<T>> {
        self.default.map(literal)
    }

    /// Whether a string that it is given may name a type.
    pub(super) fn takes_type(&self) -> bool {
        match self.role {
            Role::Attribute(kind) => kind == "type",
            _ => self.names().any(|name| name.ends_with("type")),
        }
    }
}

/// The names before the parenthesis.
pub fn names(declaration: &'static str) -> impl Iterator<Item = &'static str> {
    let (names, _) = declaration.split_once('(').unwrap_or((declaration, ""));
    names.split_whitespace()
}

/// What stands between the parentheses, if there are any.
fn enclosed(declaration: &'static str) -> Option<&'static str> {
    declaration.split_once('(')?.1.strip_suffix(')')
}

fn entries(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.split(", ").filter(|entry| !entry.is_empty())
}

fn split_default(entry: &'static str) -> (&'static str, Option<&'static str>) {
    match entry.split_once('=') {
        Some((declared, default)) => (declared, Some(default)),
        None => (entry, None),
    }
}

/// The parameters of a function, unless it declares none and so has those of its op.
pub fn of_function(declaration: &'static str) -> Option<Vec<Parameter>> {
    Some(entries(enclosed(declaration)?).map(argument).collect())
}

fn argument(entry: &'static str) -> Parameter {
    let (declared, default) = split_default(entry);
    let role = match declared.as_bytes() {
        [b'_', ..] => Role::Ignored,
        [b'*', ..] => Role::Rest,
        _ => Role::Argument,
    };
    Parameter {
        names: declared.trim_start_matches(['_', '*']),
        default,
        role,
    }
}

/// The parameters of an op: its inputs, and then its attributes.
pub(super) fn of_op(line: &'static str) -> Vec<Parameter> {
    let all = enclosed(line).unwrap_or_default();
    let (inputs, attributes) = all.split_once("; ").unwrap_or((all, ""));
    let inputs = entries(inputs).map(input);
    inputs.chain(entries(attributes).map(attribute)).collect()
}

fn input(entry: &'static str) -> Parameter {
    let (names, declared) = entry.split_once(": ").unwrap_or((entry, ""));
    let (count, declared) = match declared.split_once('*') {
        Some(("", types)) => (Count::Types, types),
        Some((number, dtype)) => (Count::Number(number), dtype),
        None => (Count::One, declared),
    };
    let (dtype, default_dtype) = match declared.split_once('/') {
        Some((dtype, default)) => (dtype, Some(default)),
        None => (declared, None),
    };
    Parameter {
        names,
        default: None,
        role: Role::Input(Input {
            dtype,
            default_dtype,
            count,
        }),
    }
}

fn attribute(entry: &'static str) -> Parameter {
    let (declared, default) = split_default(entry);
    let (names, kind) = declared.split_once(": ").unwrap_or((declared, ""));
    Parameter {
        names,
        default,
        role: Role::Attribute(kind),
    }
}

/// A default, written as in Python but with no spaces in a list.
fn literal<T>(text: &'static str) -> Value<T> {
    if let Some(items) = text.strip_prefix('[') {
        let items = items.trim_end_matches(']').split_terminator(',');
        return Value::List(items.map(literal).collect());
    }
    if let Ok(int) = text.parse() {
        return Value::Int(int);
    }
    if let Ok(float) = text.parse() {
        return Value::Float(float);
    }
    match text {
        "None" => Value::None,
        "True" => Value::Bool(true),
        "False" => Value::Bool(false),
        quoted => Value::Text(quoted.trim_matches('\'').into()),
    }
}
