//! Calls that compute.

use serde_json::{Value as Json, json};

use super::Op;
use crate::graph::Given;

/// The class of `keras.ops` that does to one operand what a call does.
fn unary_class(name: &str) -> Option<&str> {
    Some(match name {
        "Abs" | "Ceil" | "Cos" | "Cosh" | "Elu" | "Erf" | "Erfc" | "Exp" | "Expm1" | "Floor"
        | "Log" | "Log1p" | "LogicalNot" | "Reciprocal" | "Relu" | "Relu6" | "Round" | "Rsqrt"
        | "Selu" | "Sigmoid" | "Sign" | "Sin" | "Sinh" | "Softplus" | "Softsign" | "Sqrt"
        | "Square" | "StopGradient" | "Tan" | "Tanh" => name,
        "abs" => "Abs",
        "Identity" => "Copy",
        "Neg" => "Negative",
        "Rint" => "Round",
        "Asin" => "Arcsin",
        "Acos" => "Arccos",
        "Atan" => "Arctan",
        "Asinh" => "Arcsinh",
        "Acosh" => "Arccosh",
        "Atanh" => "Arctanh",
        "IsNan" => "Isnan",
        "IsInf" => "Isinf",
        "IsFinite" => "Isfinite",
        "log_sigmoid" => "LogSigmoid",
        // A call with another beta is refused, since that is not read.
        "silu" => "Silu",
        _ => return None,
    })
}

/// The same for two operands.
fn binary_class(name: &str) -> Option<&str> {
    Some(match name {
        "Add" | "Equal" | "Greater" | "GreaterEqual" | "Less" | "LessEqual" | "LogicalAnd"
        | "LogicalOr" | "Maximum" | "Minimum" | "NotEqual" => name,
        "AddV2" => "Add",
        "Sub" => "Subtract",
        "Mul" => "Multiply",
        "RealDiv" | "truediv" => "Divide",
        "DivNoNan" | "divide_no_nan" => "DivideNoNan",
        "FloorDiv" => "FloorDivide",
        "FloorMod" => "Mod",
        "Mod" | "TruncateMod" => "Fmod",
        "Pow" => "Power",
        "Atan2" => "Arctan2",
        _ => return None,
    })
}

fn reduction_class(name: &str) -> Option<&'static str> {
    Some(match name {
        "Sum" | "reduce_sum" => "Sum",
        "Mean" | "reduce_mean" => "Mean",
        "Prod" | "reduce_prod" => "Prod",
        "Max" | "reduce_max" => "Max",
        "Min" | "reduce_min" => "Min",
        "Any" | "reduce_any" => "Any",
        "All" | "reduce_all" => "All",
        "reduce_std" => "Std",
        "reduce_variance" => "Var",
        "reduce_logsumexp" => "Logsumexp",
        _ => return None,
    })
}

pub fn spell(op: &mut Op) -> Option<Given> {
    let name = op.call.name();
    if let Some(class) = unary_class(name) {
        return op.unary(class, Json::Null);
    }
    if let Some(class) = binary_class(name) {
        // It matters only for operands that do not broadcast.
        op.call.get("incompatible_shape_error");
        return Some(op.plain(class, op.first::<2>()?));
    }
    if let Some(class) = reduction_class(name) {
        return reduce(op, class);
    }
    match name {
        "Softmax" | "LogSoftmax" => op.unary(name, json!({"axis": -1})),
        "softmax" => op.unary("Softmax", json!({"axis": op.int("axis")?})),
        "log_softmax" => op.unary("LogSoftmax", json!({"axis": op.int("axis")?})),
        "LeakyRelu" | "leaky_relu" => {
            op.unary("LeakyRelu", json!({"negative_slope": op.fixed("alpha")?}))
        }
        "gelu" => op.unary("Gelu", json!({"approximate": op.flag("approximate")?})),
        "Cast" => op.unary("Cast", json!({"dtype": op.fixed("DstT")?})),
        "convert_to_tensor" => match op.fixed("dtype")? {
            Json::Null => op.unary("ConvertToTensor", Json::Null),
            dtype => op.unary("Cast", json!({"dtype": dtype})),
        },
        "SquaredDifference" => {
            let difference = op.plain("Subtract", op.first::<2>()?);
            Some(op.plain("Square", [difference]))
        }
        "BiasAdd" | "bias_add" => {
            op.channels_last()?;
            Some(op.plain("Add", op.first::<2>()?))
        }
        "AddN" => add_all(op),
        "ClipByValue" => {
            let [x, low, high] = op.first()?;
            let lowered = op.plain("Minimum", [x, high]);
            Some(op.plain("Maximum", [lowered, low]))
        }
        // TensorFlow 1's Select picks whole rows by a vector, and so is not among these.
        "SelectV2" | "where" => Some(op.plain("Where", op.first::<3>()?)),
        "MatMul" | "BatchMatMul" | "BatchMatMulV2" | "matmul" => matmul(op),
        "ArgMax" => position(op, "Argmax"),
        "ArgMin" => position(op, "Argmin"),
        "Cumsum" | "Cumprod" => op.unary(name, json!({"axis": op.int("axis")?})),
        "v1.div" if op.known?.dtype.is_float() => Some(op.plain("Divide", op.first::<2>()?)),
        "v1.div" => Some(op.plain("FloorDivide", op.first::<2>()?)),
        "moments" => {
            let options = json!({"axes": op.ints("axes")?, "keepdims": op.flag("keepdims")?});
            op.unary("Moments", options)
        }
        "TopKV2" => op.unary(
            "TopK",
            json!({"k": op.int("k")?, "sorted": op.flag("sorted")?}),
        ),
        "tensordot" => {
            let options = json!({"axes": op.fixed("axes")?});
            Some(op.emit("Tensordot", options, op.first::<2>()?))
        }
        "einsum" | "Einsum" => einsum(op),
        "image.rgb_to_grayscale" if op.known?.dtype.is_float() => {
            op.unary("RGBToGrayscale", json!({"data_format": "channels_last"}))
        }
        "l2_normalize" => l2_normalize(op),
        "norm" => norm(op),
        _ => None,
    }
}

fn reduce(op: &mut Op, class: &str) -> Option<Given> {
    let keepdims = op.flag("keep_dims")? | op.flag("keepdims")?;
    let options = json!({"axis": op.fixed("axis")?, "keepdims": keepdims});
    let reduced = op.unary(class, options)?;
    Some(match op.known {
        // TensorFlow's mean of integers is an integer.
        Some(known) if known.dtype.is_integer() => op.cast(reduced, known.dtype.to_string().into()),
        _ => reduced,
    })
}

fn add_all(op: &mut Op) -> Option<Given> {
    let mut terms = op.items()?.into_iter();
    let first = op.plain("Copy", [terms.next()?]);
    Some(terms.fold(first, |sum, term| op.plain("Add", [sum, term])))
}

fn matmul(op: &mut Op) -> Option<Given> {
    let mut operands = op.first::<2>()?;
    let flags = [
        ["transpose_a", "adjoint_a", "adj_x"],
        ["transpose_b", "adjoint_b", "adj_y"],
    ];
    for (operand, names) in operands.iter_mut().zip(flags) {
        if names.iter().any(|name| op.flag(name) != Some(false)) {
            // An op of constants alone would not be part of the model.
            operand.tensors().pop()?;
            let axes = json!({"axis1": -1, "axis2": -2});
            *operand = op.emit("Swapaxes", axes, [operand.clone()]);
        }
    }
    Some(op.plain("Matmul", operands))
}

fn einsum(op: &mut Op) -> Option<Given> {
    let options = json!({"subscripts": op.fixed("equation")?});
    let operands = op.call.get("inputs").items().iter();
    let operands: Option<Vec<_>> = operands.map(|item| op.as_operand(item)).collect();
    Some(op.emit("Einsum", options, operands?))
}

fn position(op: &mut Op, class: &str) -> Option<Given> {
    let positions = op.unary(class, json!({"axis": op.int("dimension")?}))?;
    Some(op.cast(positions, op.fixed("output_type")?))
}

fn sum_of_squares(op: &mut Op, keepdims: bool) -> Option<Given> {
    let squares = op.unary("Square", Json::Null)?;
    let options = json!({"axis": op.fixed("axis")?, "keepdims": keepdims});
    Some(op.emit("Sum", options, [squares]))
}

fn l2_normalize(op: &mut Op) -> Option<Given> {
    let [x] = op.first()?;
    let sum = sum_of_squares(op, true)?;
    let bounded = op.plain("Maximum", [sum, op.operand("epsilon")?]);
    let factor = op.plain("Rsqrt", [bounded]);
    Some(op.plain("Multiply", [x, factor]))
}

fn norm(op: &mut Op) -> Option<Given> {
    let order = op.call.get("ord");
    let is_of_vectors = !op.fixed("axis")?.is_array();
    let is_euclidean =
        order.as_text() == Some("euclidean") || order.as_int() == Some(2) && is_of_vectors;
    if !is_euclidean {
        return None;
    }
    let sum = sum_of_squares(op, op.flag("keepdims")?)?;
    Some(op.plain("Sqrt", [sum]))
}
