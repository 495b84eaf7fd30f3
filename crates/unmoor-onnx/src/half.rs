//! Makes a model compute in float16 where that is safe.
//!
//! A layer whose kernel survives halving starts such a stretch, and ops that keep the size of their
//! numbers continue it. Sums, powers, exponentials, norms and divisions end it.

use unmoor_graph::DType;
use unmoor_model::ops::{Binary, Op, Unary};
use unmoor_model::{Code, Expr, Finding};
use unmoor_options::Request;

use crate::lower::float16::{MAX_WEIGHT, MIN_NORMAL, survives};

pub fn is_asked(request: &Request) -> Result<bool, Finding> {
    let precision = request.precision().as_deref().unwrap_or("float32");
    match &*precision.trim().to_lowercase() {
        "float16" | "fp16" => Ok(true),
        "float32" | "fp32" => Ok(false),
        _ => {
            let cause = format!("unmoor does not compute in '{precision:.40}'");
            Err(
                Finding::new(Code::InvalidOption, cause, "Pass float16 or float32.")
                    .at("--precision"),
            )
        }
    }
}

/// The float16 value that this one only widens.
fn before_widening(value: Expr) -> Option<Expr> {
    let operand = value.operand_if(|op| *op == Op::Cast(DType::F32))?;
    (operand.dtype() == DType::F16).then_some(operand)
}

/// The position of the weights by which an op starts a stretch.
fn position_of_kernel(op: &Op) -> Option<usize> {
    match op {
        Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul | Op::Gemm => Some(1),
        Op::Gather(0) => Some(0),
        _ => None,
    }
}

fn continues_stretch(op: &Op, inputs: &[Expr]) -> bool {
    use Unary::*;
    match op {
        Op::Unary(kind) => matches!(
            kind,
            Relu | LeakyRelu(_)
                | Clip { .. }
                | Sigmoid
                | Tanh
                | HardSigmoid { .. }
                | HardSwish
                | Gelu
                | Neg
                | Abs
        ),
        Op::Binary(Binary::Mul) => inputs[0] != inputs[1],
        Op::Binary(kind) => matches!(kind, Binary::Add | Binary::Sub | Binary::Min | Binary::Max),
        Op::Prelu
        | Op::Pool { .. }
        | Op::Transpose(_)
        | Op::Concat(_)
        | Op::Pad(_)
        | Op::Slice(_) => true,
        _ => op.is_reshape(),
    }
}

/// Whether an operand is a constant that float16 holds. A factor must keep its digits too.
fn is_moderate(op: &Op, operand: Expr) -> bool {
    let least = if *op == Op::Binary(Binary::Mul) {
        MIN_NORMAL
    } else {
        0.0
    };
    let is_held =
        |number: f64| number == 0.0 || (least..=MAX_WEIGHT).contains(&(number.abs() as f32));
    operand.constant().is_some_and(|tensor| tensor.all(is_held))
}

pub fn halve(value: Expr) -> Option<Expr> {
    let applied = value.def()?;
    let op = &applied.node.op;
    if value.dtype() != DType::F32 || value.is_list() || applied.node.outputs.len() != 1 {
        return None;
    }
    let inputs = applied.inputs();
    let is_float = |input: &Expr| !input.is_absent() && input.dtype() == DType::F32;
    let is_halved = match position_of_kernel(op) {
        Some(kernel) => {
            let mut biases = inputs[2..].iter().copied().filter(is_float);
            survives(&inputs[kernel].constant()?) && biases.all(|bias| is_moderate(op, bias))
        }
        None => {
            let mut floats = inputs.iter().copied().filter(is_float);
            let may_be_half = |input| before_widening(input).is_some() || is_moderate(op, input);
            continues_stretch(op, &inputs) && floats.all(may_be_half)
        }
    };
    if !is_halved {
        return None;
    }
    let narrowed = |&input: &_| match before_widening(input) {
        Some(half) => half,
        None if is_float(&input) => input.cast(DType::F16),
        None => input,
    };
    let inputs: Vec<Expr> = inputs.iter().map(narrowed).collect();
    Some(value.builder().emit(op.clone(), &inputs).cast(DType::F32))
}
