//! Gives quantised convolutions and products the form in which runtimes find their integer kernels:
//! one node, all of whose inputs have just been dequantised.

use unmoor_graph::{DType, Tensor};
use unmoor_model::ops::{Binary, Op};
use unmoor_model::{Expr, Quantisation, Uses};

/// Makes a quantised bias an input of the convolution or product before it.
pub(super) fn join_bias<'b>(value: Expr<'b>, uses: &Uses) -> Option<Expr<'b>> {
    let (x, bias) = value.either_of(Binary::Add).next()?;
    bias.quantised_weight()?;
    let b = x.builder();
    let op = match x.op()? {
        Op::MatMul if x.rank() == Some(2) => Op::Gemm,
        op @ (Op::Conv { .. } | Op::ConvTranspose { .. }) if x.input(2).is_absent() => op,
        _ => return None,
    };
    let channels = x.known_size(1)?;
    let from_end = 1 - x.rank()? as i64;
    let is_along_channels = bias.known_size(from_end) == Some(channels)
        && bias.count().number() == Some(channels as f64);
    if !uses.once(x) || !is_along_channels || value.dims() != x.dims() {
        return None;
    }
    let vector = bias.reshape_to(&[channels]);
    b.set_origin(x.origin());
    Some(b.emit(op, &[x.input(0), x.input(1), vector]))
}

/// The padded image itself, where rounding it changes nothing since it was rounded before.
pub(super) fn before_idle_rounding(image: Expr) -> Option<Expr> {
    let (integers, rounding) = image.dequantised_from()?;
    let (padded, same) = Quantisation::of(integers)?;
    let bare = padded.operand_if(|op| matches!(op, Op::Pad(_)))?;
    let (_, earlier) = bare.dequantised_from()?;
    (rounding == same && rounding == earlier && padded.input(2).is_absent()).then_some(padded)
}

/// The type of the integers that a value is made of, perhaps rearranged since.
fn integer_type(mut value: Expr) -> Option<DType> {
    let only_moves = |op: &Op| op.is_reshape() || matches!(op, Op::Transpose(_) | Op::Slice(_));
    // Such chains are short, and the bound keeps a hostile one from costing its square.
    for _ in 0..8 {
        value = value.operand_if(only_moves).unwrap_or(value);
    }
    Some(value.dequantised_from()?.0.dtype())
}

/// Stores int8 weights as uint8 where the activations have eight bits. On x86 without VNNI,
/// onnxruntime multiplies by int8 with an instruction that saturates, and so gives wrong sums.
pub(super) fn match_signs(value: Expr) -> Option<Expr> {
    let op = value.op()?;
    if !matches!(op, Op::Conv { .. } | Op::MatMul | Op::Gemm) {
        return None;
    }
    let mut inputs = value.def()?.inputs();
    let (weights, own) = inputs[1].quantised_weight()?;
    let is_signed = weights.dtype() == DType::I8 && !own.grid.is_four_bit;
    if !is_signed || integer_type(inputs[0])? != DType::U8 || is_depthwise(&op, weights) {
        return None;
    }
    let b = value.builder();
    let signed = weights.constant()?;
    let mut bytes = signed.to_bytes();
    bytes.iter_mut().for_each(|byte| *byte ^= 0x80);
    let unsigned = Tensor::from_bytes(DType::U8, signed.shape().to_vec(), bytes)?;
    b.set_origin(weights.origin());
    inputs[1] = own.unsigned().dequantise(b.constant(unsigned));
    b.set_origin(value.origin());
    Some(b.emit(op, &inputs))
}

/// The kernel for one channel at a time adds no pairs, and so does not saturate.
fn is_depthwise(op: &Op, weights: Expr) -> bool {
    let &Op::Conv { groups, .. } = op else {
        return false;
    };
    groups > 1 && weights.known_size(0) == Some(groups) && weights.known_size(1) == Some(1)
}

/// Gives a quantised matrix a leading axis where the other factor has more than eight bits.
/// Otherwise onnxruntime would round that factor to eight.
pub(super) fn keep_factor_unrounded(value: Expr) -> Option<Expr> {
    if !matches!(value.op()?, Op::MatMul | Op::Gemm) {
        return None;
    }
    let (x, kernel) = (value.input(0), value.input(1));
    let (_, own) = kernel.quantised_weight()?;
    let has_eight_bits = integer_type(x).is_some_and(|dtype| dtype.width() == 1);
    if kernel.rank() != Some(2) || own.grid.is_dynamic_range || has_eight_bits {
        return None;
    }
    let b = value.builder();
    let mut product = b.emit(Op::MatMul, &[x, kernel.unsqueeze(&[0])]);
    if x.rank()? <= 2 {
        product = product.squeeze(&[0]);
    }
    let bias = value.def()?.inputs().get(2).copied();
    Some(
        bias.filter(|bias| !bias.is_absent())
            .map_or(product, |bias| product + bias),
    )
}
