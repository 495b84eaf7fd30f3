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

/// Stores int8 weights as uint8 where the activations are uint8. On x86 without VNNI, onnxruntime
/// multiplies those two types by an instruction that saturates, and so gives wrong sums.
pub(super) fn match_signs(value: Expr) -> Option<Expr> {
    let op = value.op()?;
    if !matches!(op, Op::Conv { .. } | Op::MatMul | Op::Gemm) || std::env::var_os("KEEP").is_some()
    {
        return None;
    }
    let mut inputs = value.def()?.inputs();
    let (activations, _) = inputs[0].dequantised_from()?;
    let (weights, own) = inputs[1].quantised_weight()?;
    if (activations.dtype(), weights.dtype()) != (DType::U8, DType::I8) || own.grid.is_four_bit {
        return None;
    }
    // The kernel for one channel at a time adds no pairs, and so does not saturate.
    if matches!(op, Op::Conv { groups, .. } if Some(groups) == weights.known_size(0) && weights.known_size(1) == Some(1))
    {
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
