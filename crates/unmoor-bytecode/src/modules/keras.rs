//! The modules of Keras that compute: `ops`, `activations`, `random`, the merging functions of
//! `layers`, and the preprocessing of `applications`.

use unmoor_graph::DType;
use unmoor_ops::python::Library;

use super::backend::{self, cast, is_channels_first};
use super::native::{self, Body::*, Bound, SAME, Table};
use crate::instruction::{Kind, Operator};
use crate::machine::{Arguments, Machine, Object};
use crate::{Result, refusal};

/// The functions of `keras.ops` that make no op layer, and so are not in the op table.
const OPS: Table = &[
    ("shape(x)", Own(shape)),
    ("ndim(x)", Own(|m, a| m.rank(a["x"]).map(Object::Int))),
    ("dtype(x)", Own(|m, a| m.dtype_name(a["x"]))),
    ("ones zeros(shape, dtype=None)", SAME),
    ("full(shape, fill_value)", Tf("fill")),
    ("eye(N)", SAME),
];

const RANDOM: Table = &[
    (
        "normal(shape, mean=0.0, stddev=1.0, dtype=None, seed=None)",
        Tf("random.normal"),
    ),
    (
        "uniform(shape, minval=0.0, maxval=1.0, dtype=None, seed=None)",
        Tf("random.uniform"),
    ),
];

/// Those that are not the same as in `keras.backend` or `keras.ops`.
const ACTIVATIONS: Table = &[
    ("linear(x)", Own(|_, a| Ok(a["x"]))),
    ("exponential(x)", Tf("exp")),
    ("gelu(x, approximate=False)", SAME),
];

const LAYERS: Table = &[
    ("concatenate(inputs, axis=-1)", Tf("concat")),
    (
        "add average maximum minimum multiply subtract(inputs)",
        Own(merged),
    ),
];

const IMAGENET: Table = &[(
    "preprocess_input(x, data_format=None, mode='caffe')",
    Own(preprocess),
)];

const CAFFE_MEANS: [f64; 3] = [103.939, 116.779, 123.68];
const TORCH_MEANS: [f64; 3] = [0.485, 0.456, 0.406];
const TORCH_DEVIATIONS: [f64; 3] = [0.229, 0.224, 0.225];

pub fn call(m: &mut Machine, path: &str, arguments: Arguments) -> Result<Object> {
    let (module, name) = path.rsplit_once('.').unwrap_or(("", path));
    let of_backend = |m: &mut Machine, arguments| native::call(m, backend::MODULE, name, arguments);
    match (module, name) {
        ("ops", _) if native::has(OPS, name) => native::call(m, ("ops", OPS), name, arguments),
        ("ops" | "ops.nn" | "ops.numpy" | "ops.image" | "ops.linalg", _) => {
            m.apply(Library::KerasOps, name, arguments)
        }
        ("backend" | "config", _) => of_backend(m, arguments),
        ("activations", "relu" | "elu") => of_backend(m, arguments),
        ("activations", "hard_sigmoid") if !m.setting.is_keras_3() => of_backend(m, arguments),
        ("activations", _) if native::has(ACTIVATIONS, name) => {
            native::call(m, ("keras.activations", ACTIVATIONS), name, arguments)
        }
        ("activations", _) => m.apply(Library::KerasOps, name, arguments),
        ("random", _) => native::call(m, ("keras.random", RANDOM), name, arguments),
        ("layers", _) => native::call(m, ("keras.layers", LAYERS), name, arguments),
        (_, "preprocess_input") if module.starts_with("applications.") => {
            preprocess_for(m, &module["applications.".len()..], arguments)
        }
        _ => Err(refusal(format!(
            "uses keras.{path}, which unmoor does not know"
        ))),
    }
}

fn shape(m: &mut Machine, a: &Bound) -> Result<Object> {
    let sizes = m.sizes(a["x"])?;
    Ok(m.heap.group(Kind::Tuple, sizes))
}

fn merged(m: &mut Machine, a: &Bound) -> Result<Object> {
    let inputs = m.iterate(a["inputs"])?;
    let [first, others @ ..] = &inputs[..] else {
        return Err(a["inputs"].misused("a list of tensors"));
    };
    let mut result = *first;
    for &other in others {
        // Keras's layers add axes after the batch, where TensorFlow adds them before it.
        if m.rank(other)? != m.rank(*first)? {
            return Err(refusal("merges tensors of different ranks"));
        }
        result = m.tf(&a.name.replace("average", "add"), &[result, other])?;
    }
    if a.name == "average" {
        result = m.binary(Operator::Divide, result, Object::Int(inputs.len() as i64))?;
    }
    Ok(result)
}

fn preprocess_for(m: &mut Machine, network: &str, mut arguments: Arguments) -> Result<Object> {
    let mode = match network {
        "imagenet_utils" => None,
        "resnet" | "resnet50" | "vgg16" | "vgg19" => Some("caffe"),
        "densenet" => Some("torch"),
        "inception_resnet_v2"
        | "inception_v3"
        | "mobilenet"
        | "mobilenet_v2"
        | "nasnet"
        | "resnet_v2"
        | "xception" => Some("tf"),
        // These networks scale their images themselves.
        "convnext" | "efficientnet" | "efficientnet_v2" | "mobilenet_v3" | "regnet"
        | "resnet_rs" => Some("none"),
        _ => {
            return Err(refusal(format!(
                "prepares images for {network}, which unmoor does not know"
            )));
        }
    };
    if let Some(mode) = mode {
        arguments = arguments.with("mode", m.heap.text(mode));
    }
    native::call(
        m,
        ("imagenet_utils", IMAGENET),
        "preprocess_input",
        arguments,
    )
}

fn preprocess(m: &mut Machine, a: &Bound) -> Result<Object> {
    let mode = m.heap.string(a["mode"])?;
    if &*mode == "none" {
        return Ok(a["x"]);
    }
    let is_first = is_channels_first(m, a)?;
    let per_channel = |m: &mut Machine, numbers: [f64; 3]| {
        let mut items = numbers.map(Object::Float);
        for _ in 0..2 * usize::from(is_first) {
            items = items.map(|item| m.heap.list([item]));
        }
        m.heap.list(items)
    };
    let mut x = a["x"];
    if !m.is_float(x) {
        x = cast(m, x, DType::F32)?;
    }
    match &*mode {
        "tf" => {
            let scaled = m.tf("truediv", &[x, Object::Float(127.5)])?;
            m.tf("subtract", &[scaled, Object::Float(1.0)])
        }
        "torch" => {
            let [means, deviations] =
                [TORCH_MEANS, TORCH_DEVIATIONS].map(|own| per_channel(m, own));
            let scaled = m.tf("truediv", &[x, Object::Float(255.0)])?;
            let centred = m.tf("subtract", &[scaled, means])?;
            m.tf("truediv", &[centred, deviations])
        }
        "caffe" => {
            let channel_axis = m.heap.ints([if is_first { -3 } else { -1 }]);
            let reversed = m.tf("reverse", &[x, channel_axis])?;
            let means = per_channel(m, CAFFE_MEANS);
            m.tf("subtract", &[reversed, means])
        }
        _ => Err(refusal(
            "prepares images in a mode that unmoor does not know",
        )),
    }
}
