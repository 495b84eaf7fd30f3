//! Functions that compute.

use serde_json::{Value, json};

use super::is_among;
use super::{Op, as_operand};
use crate::graph::Given;
use unmoor_keras::config::Argument;

/// Those that have the same name in both libraries.
const UNARY: &str = "abs ceil cos cosh elu erf erfc exp expm1 floor log log1p log_sigmoid logical_not negative \
    reciprocal relu relu6 round rsqrt selu sigmoid sign silu sin sinh softplus softsign sqrt square stop_gradient tan tanh";
const BINARY: &str = "add divide divide_no_nan equal greater greater_equal less less_equal logical_and logical_or \
    logical_xor maximum minimum mod multiply not_equal subtract";

fn camel_case(name: &str) -> String {
    name.split('_')
        .flat_map(|word| word.split_at_checked(1))
        .map(|(first, rest)| first.to_uppercase() + rest)
        .collect()
}

fn unary_class(name: &str) -> Option<String> {
    Some(match name {
        "identity" => "Copy".into(),
        "neg" => "Negative".into(),
        "rint" => "Round".into(),
        "swish" => "Silu".into(),
        "is_nan" | "is_inf" | "is_finite" => camel_case(&name.replace('_', "")),
        _ if is_among(name, "asin acos atan asinh acosh atanh") => format!("Arc{}", &name[1..]),
        _ => is_among(name, UNARY).then(|| camel_case(name))?,
    })
}

fn binary_class(name: &str) -> Option<String> {
    Some(camel_case(match name {
        "sub" => "subtract",
        "mul" => "multiply",
        "truediv" | "real_div" | "realdiv" => "divide",
        "div_no_nan" => "divide_no_nan",
        "floordiv" | "floor_div" => "floor_divide",
        "floormod" | "floor_mod" => "mod",
        "pow" => "power",
        "eq" => "equal",
        "ne" => "not_equal",
        _ => Some(name).filter(|name| is_among(name, BINARY))?,
    }))
}

fn number(value: f64) -> Given {
    Argument::Plain(value.into())
}

fn pair(op: &mut Op) -> Option<[Given; 2]> {
    op.read.insert("incompatible_shape_error");
    Some([op.subject()?, op.operand(1, "y other")?])
}

fn sum_of_squares(op: &mut Op, axis: Value, keepdims: bool) -> Option<Given> {
    let squares = op.unary("Square", Value::Null)?;
    op.emit(
        "Sum",
        json!({"axis": axis, "keepdims": keepdims}),
        [squares],
    )
}

fn matmul(op: &mut Op) -> Option<Given> {
    let mut operands = [op.subject()?, op.operand(1, "b")?];
    for (at, names) in ["transpose_a adj_x", "transpose_b adj_y"]
        .into_iter()
        .enumerate()
    {
        if op.flag(2 + at, names)? {
            operands[at].tensors().pop()?;
            operands[at] = op.emit(
                "Swapaxes",
                json!({"axis1": -1, "axis2": -2}),
                [operands[at].clone()],
            )?;
        }
    }
    op.plain("Matmul", operands)
}

pub fn apply(op: &mut Op, name: &str) -> Option<Given> {
    if let Some(class) = unary_class(name) {
        return op.unary(&class, Value::Null);
    } else if let Some(class) = binary_class(name) {
        return pair(op).and_then(|operands| op.plain(&class, operands));
    }
    match name.trim_start_matches("reduce_") {
        reduction @ ("sum" | "mean" | "prod" | "max" | "min" | "any" | "all" | "std"
        | "variance" | "logsumexp") => {
            let options = json!({"axis": op.fixed(1, "axis", Value::Null)?, "keepdims": op.flag(2, "keepdims keep_dims")?});
            let reduced = op.unary(&camel_case(reduction.trim_end_matches("iance")), options)?;
            // TensorFlow's mean of integers is an integer.
            match op.known.filter(|known| known.dtype.is_integer()) {
                Some(known) => op.cast(reduced, known.dtype.to_string().into()),
                None => Some(reduced),
            }
        }
        "softmax" | "log_softmax" => op
            .fixed(1, "axis", json!(-1))
            .and_then(|axis| op.unary(&camel_case(name), json!({"axis": axis}))),
        "leaky_relu" => op
            .fixed(1, "alpha", json!(0.2))
            .and_then(|slope| op.unary("LeakyRelu", json!({"negative_slope": slope}))),
        "gelu" => op
            .flag(1, "approximate")
            .and_then(|is| op.unary("Gelu", json!({"approximate": is}))),
        "cast" => op
            .dtype(1, "dtype DstT", Value::Null)
            .and_then(|dtype| op.unary("Cast", json!({"dtype": dtype}))),
        "convert_to_tensor" => match op.dtype(1, "dtype", Value::Null)? {
            Value::Null => op.unary("ConvertToTensor", Value::Null),
            dtype => op.unary("Cast", json!({"dtype": dtype})),
        },
        "atan2" => {
            let operands = [op.subject()?, op.operand(1, "x")?];
            op.plain("Arctan2", operands)
        }
        "squared_difference" => {
            let difference = pair(op).and_then(|operands| op.plain("Subtract", operands))?;
            op.plain("Square", [difference])
        }
        "bias_add" => {
            let operands = op
                .channels_last(2)
                .and([op.subject()?, op.operand(1, "bias")?].into())?;
            op.plain("Add", operands)
        }
        "add_n" => {
            let mut terms = op
                .node
                .positional
                .iter()
                .flat_map(Argument::items)
                .map(as_operand);
            let first = op.plain("Copy", [terms.next()??])?;
            terms.try_fold(first, |sum, term| op.plain("Add", [sum, term?]))
        }
        "clip_by_value" => {
            let [x, low, high] = [
                op.subject()?,
                op.operand(1, "clip_value_min")?,
                op.operand(2, "clip_value_max")?,
            ];
            let lowered = op.plain("Minimum", [x, high])?;
            op.plain("Maximum", [lowered, low])
        }
        // TensorFlow 1's picks whole rows by a vector.
        "where" | "select"
            if op
                .layer
                .option("function")
                .is_some_and(|own| own == "where" || own == "SelectV2") =>
        {
            let operands = [op.subject()?, op.operand(1, "x")?, op.operand(2, "y")?];
            op.plain("Where", operands)
        }
        "matmul" | "mat_mul" | "batch_mat_mul" => matmul(op),
        "argmax" | "arg_max" | "argmin" | "arg_min" => {
            let (axis, dtype) = (
                op.fixed(1, "axis", json!(0))?,
                op.dtype(2, "output_type", "int64".into())?,
            );
            let positions = op.unary(&camel_case(&name.replace('_', "")), json!({"axis": axis}))?;
            op.cast(positions, dtype)
        }
        "cumsum" | "cumprod" => op
            .fixed(1, "axis", json!(0))
            .and_then(|axis| op.unary(&camel_case(name), json!({"axis": axis}))),
        "l2_normalize" => {
            let (x, axis) = (op.subject()?, op.fixed(1, "axis dim", Value::Null)?);
            let (sum, least) = (
                sum_of_squares(op, axis, true)?,
                op.operand(2, "epsilon").unwrap_or(number(1e-12)),
            );
            let factor = op
                .plain("Maximum", [sum, least])
                .and_then(|sum| op.plain("Rsqrt", [sum]))?;
            op.plain("Multiply", [x, factor])
        }
        "norm" => {
            let (order, axis) = (
                op.fixed(1, "ord", "euclidean".into())?,
                op.fixed(2, "axis", Value::Null)?,
            );
            let keepdims = op
                .flag(3, "keepdims keep_dims")
                .filter(|_| order == "euclidean" || order == 2 && !axis.is_array())?;
            sum_of_squares(op, axis, keepdims).and_then(|sum| op.plain("Sqrt", [sum]))
        }
        _ => None,
    }
}
