//! Functions that make tensors from sizes and numbers.

use unmoor_graph::DType;
use unmoor_model::Expr;

use crate::Result;
use crate::python::Library;
use crate::python::arguments::Arguments;
use crate::python::constants::common_type;
use crate::python::function::{Body::*, Table};

pub const FUNCTIONS: Table = &[
    ("zeros(shape, dtype='float32')", Single(|f| filled(f, 0.0))),
    ("ones(shape, dtype='float32')", Single(|f| filled(f, 1.0))),
    (
        "zeros_like(input|tensor, dtype=None, _name=None, _optimize=True)",
        Single(|f| filled_like(f, 0.0)),
    ),
    (
        "ones_like(input|tensor, dtype=None, _name=None, _optimize=True)",
        Single(|f| filled_like(f, 1.0)),
    ),
    ("fill", Op("Fill")),
    (
        "range(start, limit=None, delta=1, dtype=None)",
        Single(range),
    ),
    (
        "linspace(start, stop, num, _name=None, axis=0)",
        Single(linspace),
    ),
    (
        "eye linalg.eye(num_rows, num_columns=None, batch_shape=None, dtype='float32')",
        Single(eye),
    ),
    (
        "one_hot(indices, depth, on_value=None, off_value=None, axis=-1, dtype=None)",
        Single(one_hot),
    ),
    (
        "sequence_mask(lengths, maxlen=None, dtype='bool')",
        Single(sequence_mask),
    ),
    (
        "random.normal(shape, mean=0.0, stddev=1.0, dtype='float32', _seed=None)",
        Single(random_normal),
    ),
    (
        "random.uniform(shape, minval=0, maxval=1, dtype='float32', _seed=None)",
        Single(random_uniform),
    ),
    ("random.shuffle(value, _seed=None)", Op("RandomShuffle")),
    (
        "random.categorical random.multinomial(logits, num_samples, dtype|output_dtype='int64', \
         _seed=None)",
        Op("Multinomial"),
    ),
];

fn filled<'b>(f: &Arguments<'b>, number: f64) -> Result<Expr<'b>> {
    let shape = f.long("shape")?.flatten();
    Ok(f.b.filled(f.dtype_or(DType::F32)?, number, shape))
}

pub fn filled_like<'b>(f: &Arguments<'b>, number: f64) -> Result<Expr<'b>> {
    let x = f.first()?;
    Ok(f.b.filled(f.dtype_or(x.dtype())?, number, x.shape()))
}

/// The range of the first three arguments. Without the second, the first is its end.
pub fn range<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let names = [0, 1, 2].map(|position| f.name_at(position));
    // Here TensorFlow too widens an integer tensor for a float beside it.
    let widest = common_type(&names.map(|name| f.get(name)), Library::KerasOps);
    let dtype = f.dtype_or(widest)?;
    let first = f.tensor_as(names[0], dtype)?;
    let (start, limit) = match f.optional(names[1], dtype)? {
        Some(limit) => (first, limit),
        None => (f.b.scalar(dtype, 0.0), first),
    };
    let step = f.optional(names[2], dtype)?;
    f.apply(
        "Range",
        &[start, limit, step.unwrap_or(f.b.scalar(dtype, 1.0))],
    )
}

fn linspace<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let ends = f.pair()?;
    let own = ends[0].dtype();
    let dtype = if own.is_float() { own } else { DType::F64 };
    let [start, stop] = ends.map(|end| end.cast(dtype).unsqueeze(&[-1]));
    let steps = f.apply("LinSpace", &[start, stop, f.long("num")?])?;
    Ok(steps.move_axis(-1, f.int("axis")?))
}

fn eye<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let rows = f.long("num_rows")?;
    let columns = f.optional("num_columns", DType::I64)?.unwrap_or(rows);
    let matrix = rows.range().one_hot(columns).cast(f.dtype_or(DType::F32)?);
    Ok(match f.optional("batch_shape", DType::I64)? {
        Some(batch) => matrix.broadcast(f.b.sizes(&[batch, rows, columns])),
        None => matrix,
    })
}

fn one_hot<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let default = if f.has("on_value") || f.has("off_value") {
        f.common_type(&[f.get("on_value"), f.get("off_value")])
    } else {
        DType::F32
    };
    let dtype = f.dtype_or(default)?;
    let on = f
        .optional("on_value", dtype)?
        .unwrap_or(f.b.scalar(dtype, 1.0));
    let off = f
        .optional("off_value", dtype)?
        .unwrap_or(f.b.scalar(dtype, 0.0));
    let call = f
        .op("OneHot")
        .inputs(&[f.first()?, f.long("depth")?, on, off]);
    call.attr("axis", f.int("axis")?).single()
}

fn sequence_mask<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let lengths = f.first()?;
    let width = if f.has("maxlen") {
        f.tensor("maxlen")?
    } else {
        let padded = lengths.flatten().pad_axis(0, 1, 0, None);
        f.apply("Max", &[padded, f.b.int(0)])?
    };
    let [zero, one] = [0.0, 1.0].map(|number| f.b.scalar(width.dtype(), number));
    let positions = f.apply("Range", &[zero, width, one])?;
    let mask = positions.less(lengths.unsqueeze(&[-1]).cast(width.dtype()));
    Ok(mask.cast(f.dtype_or(DType::Bool)?))
}

fn random_normal<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let dtype = f.dtype_or(DType::F32)?;
    let call = f.op("RandomStandardNormal").input(f.long("shape")?);
    let drawn = call.attr("dtype", dtype).single()?;
    Ok(drawn * f.tensor_as("stddev", dtype)? + f.tensor_as("mean", dtype)?)
}

fn random_uniform<'b>(f: &Arguments<'b>) -> Result<Expr<'b>> {
    let dtype = f.dtype_or(DType::F32)?;
    let shape = f.long("shape")?;
    let low = f.tensor_as("minval", dtype)?;
    let high = f.tensor_as("maxval", dtype)?;
    if dtype.is_integer() {
        return f.apply("RandomUniformInt", &[shape, low, high]);
    }
    let drawn = f
        .op("RandomUniform")
        .input(shape)
        .attr("dtype", dtype)
        .single()?;
    Ok(drawn * (high - low) + low)
}
