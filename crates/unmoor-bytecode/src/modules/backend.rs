//! `keras.backend` of Keras 1 and 2, which TensorFlow keeps for Keras 3 too.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_ops::python::Library;

use super::native::{Body::*, Bound, SAME, Table};
use super::tensorflow::{constant_of, result_of};
use crate::instruction::{Kind, Operator};
use crate::machine::{Arguments, Machine, Object};
use crate::{Result, refusal};

pub const MODULE: (&str, Table) = ("K", FUNCTIONS);

const FUNCTIONS: Table = &[
    ("abs cos exp log round sign sin square tanh(x)", SAME),
    (
        "identity shape sigmoid softplus softsign transpose(x)",
        SAME,
    ),
    ("stop_gradient(variables)", SAME),
    (
        "equal greater greater_equal less less_equal not_equal(x, y)",
        SAME,
    ),
    ("maximum minimum(x, y)", SAME),
    ("pow(x, a)", SAME),
    ("cast(x, dtype)", SAME),
    ("cumprod cumsum stack(x, axis=0)", SAME),
    ("expand_dims(x, axis|dim=-1)", SAME),
    ("gather(reference, indices)", SAME),
    ("l2_normalize(x, axis=None)", SAME),
    ("one_hot(indices, num_classes|nb_classes)", SAME),
    ("ones ones_like zeros zeros_like(shape|x, dtype=None)", SAME),
    ("reshape(x, shape)", SAME),
    ("slice(x, start, size)", SAME),
    ("argmax argmin softmax(x, axis=-1)", SAME),
    ("squeeze(x, axis)", SAME),
    ("concatenate(tensors, axis=-1)", Tf("concat")),
    ("permute_dimensions(x, pattern)", Tf("transpose")),
    ("repeat_elements(x, rep, axis)", Tf("repeat")),
    (
        "random_normal(shape, mean=0.0, stddev|std=1.0, dtype=None, seed=None)",
        Tf("random.normal"),
    ),
    (
        "random_uniform(shape, minval|low=0.0, maxval|high=1.0, dtype=None, seed=None)",
        Tf("random.uniform"),
    ),
    ("dropout(x, level, noise_shape=None, seed=None)", SAME),
    (
        "all any logsumexp max mean min prod std sum var(x, axis=None, keepdims=False)",
        Own(reduced),
    ),
    (
        "arange(start, stop=None, step=1, dtype='int32')",
        Own(arange),
    ),
    ("batch_dot(x, y, axes=None)", Own(batch_dot)),
    ("batch_flatten(x)", Own(batch_flatten)),
    ("cast_to_floatx(x, dtype='float32')", Tf("cast")),
    ("clip(x, min_value, max_value)", Own(clip)),
    (
        "constant variable(value, dtype='float32', shape=None)",
        Own(constant),
    ),
    ("dot(x, y)", Own(dot)),
    ("elu(x, alpha=1.0)", Own(elu)),
    ("eye(size)", SAME),
    ("flatten(x)", Own(flatten)),
    ("hard_sigmoid(x)", Own(hard_sigmoid)),
    (
        "in_train_phase in_test_phase(x, alt, training=None)",
        Own(in_phase),
    ),
    (
        "pool2d(x, pool_size, strides=None, padding='valid', data_format=None, pool_mode='max')",
        Own(pool),
    ),
    ("print_tensor(x, message=None)", Own(|_, a| Ok(a["x"]))),
    (
        "relu(x, alpha|negative_slope=0.0, max_value=None, threshold=0.0)",
        Own(relu),
    ),
    ("repeat(x, n)", Own(repeat)),
    (
        "resize_images(x, height_factor, width_factor, data_format|dim_ordering, \
         interpolation='nearest')",
        Own(resize_images),
    ),
    ("reverse(x, axes)", Own(reverse)),
    (
        "spatial_2d_padding(x, padding, data_format=None)",
        Own(spatial_padding),
    ),
    ("sqrt(x)", Own(sqrt)),
    (
        "switch(condition, then_expression, else_expression)",
        Own(switch),
    ),
    ("temporal_padding(x, padding)", Own(temporal_padding)),
    ("tile(x, n)", Own(tile)),
    ("backend()", Own(|m, _| Ok(m.heap.text("tensorflow")))),
    ("dtype(x)", Own(|m, a| m.dtype_name(a["x"]))),
    ("epsilon()", Own(|_, _| Ok(Object::Float(1e-7)))),
    ("floatx()", Own(|m, _| Ok(m.heap.text("float32")))),
    ("image_data_format image_dim_ordering()", Own(data_format)),
    ("int_shape(x)", Own(int_shape)),
    (
        "learning_phase()",
        Own(|m, _| Ok(Object::Bool(m.setting.training))),
    ),
    ("ndim(x)", Own(|m, a| m.rank(a["x"]).map(Object::Int))),
];

fn data_format(m: &mut Machine, a: &Bound) -> Result<Object> {
    let names = match &*a.name {
        "image_dim_ordering" => ["tf", "th"],
        _ => ["channels_last", "channels_first"],
    };
    Ok(m.heap.text(names[usize::from(m.setting.channels_first)]))
}

/// Whether the argument `data_format`, or else the model's own, puts the channels first.
pub fn is_channels_first(m: &Machine, a: &Bound) -> Result<bool> {
    match a.given("data_format") {
        Some(given) => Ok(matches!(&*m.heap.string(given)?, "channels_first" | "th")),
        None => Ok(m.setting.channels_first),
    }
}

fn int_shape(m: &mut Machine, a: &Bound) -> Result<Object> {
    let shape = m.shape(a["x"])?;
    Ok(m.heap.group(Kind::Tuple, m.heap.items(shape)))
}

pub fn cast(m: &mut Machine, x: Object, dtype: DType) -> Result<Object> {
    if m.real(x).is_ok_and(|x| x.dtype() == dtype) {
        return Ok(x);
    }
    let dtype = m.heap.text(&dtype.to_string());
    m.tf("cast", &[x, dtype])
}

fn reduced(m: &mut Machine, a: &Bound) -> Result<Object> {
    let is_of_truths = m.real(a["x"]).is_ok_and(|x| x.dtype() == DType::Bool);
    let x = match &*a.name {
        "all" | "any" => cast(m, a["x"], DType::Bool)?,
        "mean" | "std" | "var" if is_of_truths => cast(m, a["x"], DType::F32)?,
        _ => a["x"],
    };
    let function = format!("reduce_{}", a.name.replace("var", "variance"));
    m.tf(&function, &[x, a["axis"], a["keepdims"]])
}

fn arange(m: &mut Machine, a: &Bound) -> Result<Object> {
    let numbers = m.tf("range", &a.values[..3])?;
    m.tf("cast", &[numbers, a["dtype"]])
}

fn constant(m: &mut Machine, a: &Bound) -> Result<Object> {
    let dtype = a.given("dtype").unwrap_or(m.heap.text("float32"));
    constant_of(m, a["value"], dtype, a["shape"])
}

fn as_tensor(m: &mut Machine, x: Object) -> Result<Object> {
    if x.is_tensor() {
        return Ok(x);
    }
    m.tf("convert_to_tensor", &[x])
}

fn dot(m: &mut Machine, a: &Bound) -> Result<Object> {
    let [x, y] = [as_tensor(m, a["x"])?, as_tensor(m, a["y"])?];
    if m.rank(y)? == 2 {
        return m.tf("matmul", &[x, y]);
    }
    let axes = [m.heap.ints([m.rank(x)? - 1]), m.heap.ints([m.rank(y)? - 2])];
    let axes = m.heap.list(axes);
    m.tf("tensordot", &[x, y, axes])
}

fn batch_dot(m: &mut Machine, a: &Bound) -> Result<Object> {
    let ranks = [m.rank(a["x"])?, m.rank(a["y"])?];
    let most = if m.setting.keras < (2, 2) { 3 } else { 8 };
    if ranks.iter().any(|rank| !(2..=most).contains(rank)) {
        return Err(refusal(
            "uses K.batch_dot on ranks for which releases of Keras differ",
        ));
    }
    let axes = match (a["axes"], m.heap.view(a["axes"])) {
        (Object::None, _) => [ranks[0] - 1, (ranks[1] - 2).max(1)],
        (_, [of_x, of_y]) => [of_x.int()?, of_y.int()?],
        (both, _) => [both.int()?; 2],
    };
    // `z` is the batch, and `s` the axis that is summed.
    let mut free = 'a'..'s';
    let mut terms = Vec::new();
    for (rank, summed) in ranks.into_iter().zip(axes) {
        let label = |axis| {
            if axis == summed.rem_euclid(rank) {
                Some('s')
            } else {
                free.next()
            }
        };
        terms.push(format!("z{}", (1..rank).filter_map(label).join("")));
    }
    let kept = terms.concat().replace(['z', 's'], "");
    let equation = m.heap.text(&format!("{}->z{kept}", terms.join(",")));
    let product = m.tf("einsum", &[equation, a["x"], a["y"]])?;
    if kept.is_empty() {
        return m.tf("expand_dims", &[product, Object::Int(1)]);
    }
    Ok(product)
}

fn batch_flatten(m: &mut Machine, a: &Bound) -> Result<Object> {
    let sizes = m.sizes(a["x"])?;
    let mut width = Object::Int(1);
    for &size in sizes.iter().skip(1) {
        width = m.binary(Operator::Multiply, width, size)?;
    }
    let shape = m.heap.list([Object::Int(-1), width]);
    m.tf("reshape", &[a["x"], shape])
}

fn flatten(m: &mut Machine, a: &Bound) -> Result<Object> {
    let shape = m.heap.ints([-1]);
    m.tf("reshape", &[a["x"], shape])
}

fn clip(m: &mut Machine, a: &Bound) -> Result<Object> {
    // With the lower bound last, it wins over a smaller upper one, as in Keras.
    let mut x = a["x"];
    for (function, bound) in [("minimum", "max_value"), ("maximum", "min_value")] {
        if let Some(bound) = a.given(bound) {
            x = m.tf(function, &[x, bound])?;
        }
    }
    Ok(x)
}

fn sqrt(m: &mut Machine, a: &Bound) -> Result<Object> {
    let x = as_tensor(m, a["x"])?;
    let positive = m.tf("maximum", &[x, Object::Int(0)])?;
    m.tf("sqrt", &[positive])
}

fn elu(m: &mut Machine, a: &Bound) -> Result<Object> {
    let y = m.tf("elu", &[a["x"]])?;
    if a["alpha"].number()? == 1.0 {
        return Ok(y);
    }
    let is_positive = m.tf("greater", &[a["x"], Object::Int(0)])?;
    let scaled = m.tf("multiply", &[y, a["alpha"]])?;
    m.tf("where", &[is_positive, y, scaled])
}

fn hard_sigmoid(m: &mut Machine, a: &Bound) -> Result<Object> {
    let scaled = m.tf("multiply", &[a["x"], Object::Float(0.2)])?;
    let shifted = m.tf("add", &[scaled, Object::Float(0.5)])?;
    m.tf("clip_by_value", &[shifted, Object::Int(0), Object::Int(1)])
}

fn relu(m: &mut Machine, a: &Bound) -> Result<Object> {
    let [x, threshold] = [a["x"], a["threshold"]];
    let mut y = m.tf("relu", &[x])?;
    if threshold.number()? != 0.0 {
        let is_above = m.tf("greater", &[x, threshold])?;
        y = m.tf("where", &[is_above, x, Object::Int(0)])?;
    }
    if let Some(limit) = a.given("max_value") {
        y = m.tf("clip_by_value", &[y, Object::Int(0), limit])?;
    }
    if a["alpha"].number()? != 0.0 {
        let distance = m.tf("subtract", &[threshold, x])?;
        let below = m.tf("relu", &[distance])?;
        let leak = m.tf("multiply", &[below, a["alpha"]])?;
        y = m.tf("subtract", &[y, leak])?;
    }
    Ok(y)
}

fn in_phase(m: &mut Machine, a: &Bound) -> Result<Object> {
    let is_training = match a.given("training") {
        Some(given) => m.truth(given)?,
        None => m.setting.training,
    };
    let takes_first = is_training == (a.name == "in_train_phase");
    result_of(m, a[if takes_first { "x" } else { "alt" }])
}

fn switch(m: &mut Machine, a: &Bound) -> Result<Object> {
    if !a["condition"].is_tensor() {
        let is_met = m.truth(a["condition"])?;
        return result_of(
            m,
            a[if is_met {
                "then_expression"
            } else {
                "else_expression"
            }],
        );
    }
    let mut condition = cast(m, a["condition"], DType::Bool)?;
    let then = result_of(m, a["then_expression"])?;
    let otherwise = result_of(m, a["else_expression"])?;
    for _ in m.rank(condition)?..m.rank(then).unwrap_or(0) {
        condition = m.tf("expand_dims", &[condition, Object::Int(-1)])?;
    }
    m.tf("where", &[condition, then, otherwise])
}

fn as_list(m: &mut Machine, one_or_more: Object) -> Object {
    match one_or_more {
        Object::Int(_) => m.heap.list([one_or_more]),
        several => several,
    }
}

fn reverse(m: &mut Machine, a: &Bound) -> Result<Object> {
    let axes = as_list(m, a["axes"]);
    m.tf("reverse", &[a["x"], axes])
}

fn tile(m: &mut Machine, a: &Bound) -> Result<Object> {
    let multiples = as_list(m, a["n"]);
    m.tf("tile", &[a["x"], multiples])
}

fn repeat(m: &mut Machine, a: &Bound) -> Result<Object> {
    let steps = m.tf("expand_dims", &[a["x"], Object::Int(1)])?;
    let multiples = m.heap.list([Object::Int(1), a["n"], Object::Int(1)]);
    m.tf("tile", &[steps, multiples])
}

/// Applies a function for images with the channels last, whichever the call has.
fn on_channels_last(
    m: &mut Machine,
    a: &Bound,
    function: impl FnOnce(&mut Machine, Object) -> Result<Object>,
) -> Result<Object> {
    if !is_channels_first(m, a)? {
        return function(m, a["x"]);
    }
    let [there, back] = [[0, 2, 3, 1], [0, 3, 1, 2]].map(|order| m.heap.ints(order));
    let x = m.tf("transpose", &[a["x"], there])?;
    let y = function(m, x)?;
    m.tf("transpose", &[y, back])
}

fn pool(m: &mut Machine, a: &Bound) -> Result<Object> {
    let function = format!("{}_pool2d", m.heap.string(a["pool_mode"])?);
    let padding = m.heap.string(a["padding"])?.to_uppercase();
    let padding = m.heap.text(&padding);
    let strides = a.given("strides").unwrap_or(Object::Int(1));
    on_channels_last(m, a, |m, x| {
        m.tf(&function, &[x, a["pool_size"], strides, padding])
    })
}

fn resize_images(m: &mut Machine, a: &Bound) -> Result<Object> {
    let has_old_sampling = m.setting.keras < (2, 1);
    on_channels_last(m, a, |m, x| {
        let [_, height, width, _] = m.sizes(x)?[..] else {
            return Err(x.misused("a batch of images"));
        };
        let size = [
            m.binary(Operator::Multiply, height, a["height_factor"])?,
            m.binary(Operator::Multiply, width, a["width_factor"])?,
        ];
        let arguments = Arguments::of(&[x, m.heap.list(size)]);
        if has_old_sampling && &*m.heap.string(a["interpolation"])? == "bilinear" {
            return m.apply(Library::TensorFlow, "v1.image.resize_bilinear", arguments);
        }
        let arguments = arguments.with("method", a["interpolation"]);
        m.apply(Library::TensorFlow, "image.resize", arguments)
    })
}

/// Pads the axes between the batch and the channels. Keras 1 takes one amount for both sides.
fn padded(m: &mut Machine, x: Object, amounts: Vec<Object>) -> Result<Object> {
    let mut pairs = vec![m.heap.ints([0, 0])];
    for amount in amounts {
        pairs.push(match amount {
            Object::Int(both) => m.heap.ints([both, both]),
            pair => pair,
        });
    }
    pairs.push(pairs[0]);
    let paddings = m.heap.list(pairs);
    m.tf("pad", &[x, paddings])
}

fn spatial_padding(m: &mut Machine, a: &Bound) -> Result<Object> {
    let amounts = m.iterate(a["padding"])?;
    on_channels_last(m, a, |m, x| padded(m, x, amounts))
}

fn temporal_padding(m: &mut Machine, a: &Bound) -> Result<Object> {
    padded(m, a["x"], vec![a["padding"]])
}
