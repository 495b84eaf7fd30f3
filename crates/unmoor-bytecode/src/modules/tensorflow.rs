//! TensorFlow. Nearly all its functions are the op table's, under the names of TensorFlow 1 or 2.

use unmoor_ops::python::{Function, Library, Value};

use super::native::{self, Body::*, Bound, Table};
use crate::Result;
use crate::instruction::{Kind, Operator};
use crate::machine::{Arguments, Machine, Object};

/// Names of TensorFlow 1, each with today's.
const RENAMED: [(&str, &str); 16] = [
    ("arg_max", "argmax"),
    ("arg_min", "argmin"),
    ("extract_image_patches", "image.extract_patches"),
    ("fft", "signal.fft"),
    ("fft2d", "signal.fft2d"),
    ("ifft", "signal.ifft"),
    ("ifft2d", "signal.ifft2d"),
    ("manip.roll", "roll"),
    ("matrix_band_part", "linalg.band_part"),
    ("matrix_diag", "linalg.diag"),
    ("matrix_diag_part", "linalg.diag_part"),
    ("matrix_inverse", "linalg.inv"),
    ("matrix_transpose", "linalg.matrix_transpose"),
    ("random_normal", "random.normal"),
    ("random_uniform", "random.uniform"),
    ("reverse_v2", "reverse"),
];

/// The resizing methods, in the order in which TensorFlow 1 numbers them.
const METHODS: [&str; 4] = ["BILINEAR", "NEAREST_NEIGHBOR", "BICUBIC", "AREA"];

const FUNCTIONS: Table = &[
    (
        "constant(value, dtype=None, shape=None)",
        Own(make_constant),
    ),
    ("cond(pred, true_fn|fn1, false_fn|fn2)", Own(cond)),
    ("TensorShape(dims)", Own(tensor_shape)),
    (
        "is_tensor(x)",
        Own(|_, a| Ok(Object::Bool(a["x"].is_tensor()))),
    ),
];

/// The constant that a member of one of TensorFlow's modules is, if it is one.
pub fn constant(m: &mut Machine, module: &str, name: &str) -> Option<Object> {
    if module.ends_with(".ResizeMethod") {
        let method = name.trim_end_matches("_NEIGHBOR").to_lowercase();
        return Some(m.heap.text(&method));
    }
    if name == "newaxis" {
        return Some(Object::None);
    }
    let dtype = Value::<()>::text(name).as_type()?;
    Some(
        m.heap
            .text(&dtype.plain().map_or(name.into(), |plain| plain.to_string())),
    )
}

/// The public path of a function that lies in this file of TensorFlow's source.
pub fn path_of_function(file: &str, name: &str) -> String {
    let module = match file {
        "image_ops_impl" | "gen_image_ops" => "image.",
        _ => "",
    };
    match name.strip_suffix("_v2") {
        Some("resize_images") => "tensorflow.compat.v2.image.resize".into(),
        Some(name) => format!("tensorflow.compat.v2.{module}{name}"),
        None => format!(
            "tensorflow.compat.v1.{module}{}",
            name.trim_end_matches("_v1")
        ),
    }
}

fn is_known(name: &str) -> bool {
    Function::find(Library::TensorFlow, name).is_some()
}

pub fn call(m: &mut Machine, path: &str, mut arguments: Arguments) -> Result<Object> {
    let (is_old, name) = match (
        path.strip_prefix("compat.v1."),
        path.strip_prefix("compat.v2."),
    ) {
        (Some(name), _) => (Some(true), name),
        (_, Some(name)) => (Some(false), name),
        _ => (None, path),
    };
    if native::has(FUNCTIONS, name) {
        return native::call(m, ("tf", FUNCTIONS), name, arguments);
    }
    let renamed = RENAMED.iter().find(|(old, _)| *old == name);
    let name = renamed.map_or(name, |(_, new)| new);
    let name = name
        .replace("contrib.signal.", "signal.")
        .replace("spectral.", "signal.");
    let name = name.trim_start_matches("math.").trim_start_matches("nn.");
    let old_name = format!("v1.{name}");
    let has_old_meaning = is_known(&old_name) || name == "dropout";
    let means_old =
        has_old_meaning && (!is_known(name) || is_old.unwrap_or_else(|| m.asks_if_tensorflow_1()));
    if !means_old {
        return m.apply(Library::TensorFlow, name, arguments);
    }
    if name == "dropout" {
        return old_dropout(m, arguments);
    }
    if name.starts_with("image.resize") {
        number_methods(m, &mut arguments);
    }
    m.apply(Library::TensorFlow, &old_name, arguments)
}

fn number_methods(m: &mut Machine, arguments: &mut Arguments) {
    let named = arguments.keywords.iter_mut().map(|(_, value)| value);
    for value in arguments.positional.iter_mut().chain(named) {
        let mut methods = METHODS.iter();
        let is_it = |method: &&str| constant(m, ".ResizeMethod", method) == Some(*value);
        if let Some(number) = methods.position(is_it) {
            *value = Object::Int(number as i64);
        }
    }
}

/// TensorFlow 1 takes the share to keep where TensorFlow 2 takes the share to drop.
fn old_dropout(m: &mut Machine, arguments: Arguments) -> Result<Object> {
    const DROPOUT: Table = &[(
        "dropout(x, keep_prob=None, noise_shape=None, _seed=None, rate=None)",
        Own(|m, a| {
            let rate = match a.given("keep_prob") {
                Some(kept) => m.binary(Operator::Subtract, Object::Float(1.0), kept)?,
                None => a["rate"],
            };
            m.tf("dropout", &[a["x"], rate, a["noise_shape"]])
        }),
    )];
    native::call(m, ("tf.nn", DROPOUT), "dropout", arguments)
}

pub fn constant_of(m: &mut Machine, value: Object, dtype: Object, shape: Object) -> Result<Object> {
    let tensor = m.tf("convert_to_tensor", &[value, dtype])?;
    match shape {
        Object::None => Ok(tensor),
        _ if m.rank(tensor)? == 0 => m.tf("broadcast_to", &[tensor, shape]),
        _ => m.tf("reshape", &[tensor, shape]),
    }
}

fn make_constant(m: &mut Machine, a: &Bound) -> Result<Object> {
    constant_of(m, a["value"], a["dtype"], a["shape"])
}

/// The result of a function without arguments. Any other value is its own result.
pub fn result_of(m: &mut Machine, value: Object) -> Result<Object> {
    match value.kind() {
        Some(Kind::Function) => m.call(value, Arguments::default()),
        _ => Ok(value),
    }
}

fn cond(m: &mut Machine, a: &Bound) -> Result<Object> {
    let branch = if m.truth(a["pred"])? {
        "true_fn"
    } else {
        "false_fn"
    };
    result_of(m, a[branch])
}

fn tensor_shape(m: &mut Machine, a: &Bound) -> Result<Object> {
    let sizes = m.iterate(a["dims"])?;
    Ok(m.heap.group(Kind::Shape, sizes))
}
