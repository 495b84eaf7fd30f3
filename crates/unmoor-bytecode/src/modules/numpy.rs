//! NumPy, on constants. The op table computes them, in 64 bits.

use unmoor_ops::python::Library;

use super::native::{self, Body::*, Bound, Table};
use crate::Result;
use crate::machine::{Arguments, Machine, Object};

/// These mean the same in `keras.ops`, and keep integers.
const OF_ANY_TYPE: &str = "abs absolute argmax argmin clip cumprod cumsum diag expand_dims flip \
    max maximum min minimum negative prod ravel repeat reshape sign square squeeze sum swapaxes \
    tile transpose tril triu";
/// These give floats.
const OF_FLOATS: &str = "arccos arcsin arctan ceil cos cosh deg2rad exp floor log log10 log1p \
    log2 mean rad2deg round sin sinh sqrt std tan tanh var";

const FUNCTIONS: Table = &[
    ("array asarray astype(object|a, dtype=None)", Own(array)),
    (
        "float16 float32 float64 int32 int64 uint8(object)",
        Own(array),
    ),
    ("arange(start, stop=None, step=1, dtype=None)", Own(arange)),
    ("concatenate stack(arrays, axis=0)", Own(joined)),
    ("dot matmul power(a, b)", Own(of_two)),
    ("eye identity(N|n, dtype='float64')", Own(eye)),
    ("linspace(start, stop, num=50)", Own(linspace)),
    ("ones zeros(shape, dtype='float64')", Own(filled)),
];

pub fn call(m: &mut Machine, name: &str, mut arguments: Arguments) -> Result<Object> {
    let is_among = |names: &str| names.split_whitespace().any(|own| own == name);
    let (true, Some(first)) = (
        is_among(OF_ANY_TYPE) || is_among(OF_FLOATS),
        arguments.positional.first_mut(),
    ) else {
        return native::call(m, ("numpy", FUNCTIONS), name, arguments);
    };
    *first = if is_among(OF_FLOATS) {
        doubles(m, *first)?
    } else {
        m.array_as_tensor(*first)?
    };
    let result = m.apply(Library::KerasOps, name, arguments)?;
    m.tensor_as_array(result)
}

fn doubles(m: &mut Machine, array: Object) -> Result<Object> {
    let arguments = [m.array_as_tensor(array)?, m.heap.text("float64")];
    m.tf("cast", &arguments)
}

/// A tensor as an array of the type that a call asks for, if any.
fn typed(m: &mut Machine, mut tensor: Object, dtype: Option<Object>) -> Result<Object> {
    if let Some(mut dtype) = dtype {
        if dtype == m.heap.name("builtins.float") || dtype == m.heap.text("float") {
            dtype = m.heap.text("float64");
        }
        tensor = m.tf("cast", &[tensor, dtype])?;
    }
    m.tensor_as_array(tensor)
}

fn array(m: &mut Machine, a: &Bound) -> Result<Object> {
    let tensor = m.array_as_tensor(a["object"])?;
    let dtype = match &*a.name {
        "array" | "asarray" | "astype" => a.given("dtype"),
        dtype => Some(m.heap.text(dtype)),
    };
    typed(m, tensor, dtype)
}

fn arange(m: &mut Machine, a: &Bound) -> Result<Object> {
    let has_floats = a.values.iter().any(|&value| m.is_float(value));
    let dtype = m.heap.text(if has_floats { "float64" } else { "int64" });
    let numbers = m.tf("range", &[a["start"], a["stop"], a["step"], dtype])?;
    typed(m, numbers, a.given("dtype"))
}

fn joined(m: &mut Machine, a: &Bound) -> Result<Object> {
    let mut parts = Vec::new();
    for part in m.iterate(a["arrays"])? {
        parts.push(m.array_as_tensor(part)?);
    }
    let arguments = Arguments::of(&[m.heap.list(parts), a["axis"]]);
    let result = m.apply(Library::KerasOps, &a.name, arguments)?;
    m.tensor_as_array(result)
}

fn of_two(m: &mut Machine, a: &Bound) -> Result<Object> {
    let operands = [m.array_as_tensor(a["a"])?, m.array_as_tensor(a["b"])?];
    let result = m.apply(Library::KerasOps, &a.name, Arguments::of(&operands))?;
    m.tensor_as_array(result)
}

fn eye(m: &mut Machine, a: &Bound) -> Result<Object> {
    let matrix = m.tf("eye", &[a["n"]])?;
    typed(m, matrix, a.given("dtype"))
}

fn linspace(m: &mut Machine, a: &Bound) -> Result<Object> {
    let arguments = [doubles(m, a["start"])?, doubles(m, a["stop"])?, a["num"]];
    let numbers = m.tf("linspace", &arguments)?;
    m.tensor_as_array(numbers)
}

fn filled(m: &mut Machine, a: &Bound) -> Result<Object> {
    let shape = match a["shape"] {
        size @ Object::Int(_) => m.heap.list([size]),
        sizes => sizes,
    };
    let tensor = m.tf(&a.name, &[shape])?;
    typed(m, tensor, a.given("dtype"))
}
