//! Respells what the target opset or onnxruntime lacks. It changes no meaning, or warns where it
//! must.

mod dtypes;
mod early;
mod recurrent;
mod respell;
#[cfg(test)]
mod tests;

use unmoor_graph::DType;
use unmoor_model::ops::{Binary, Op, Reduction, Text};
use unmoor_model::{Applied, Code, Finding, Model};

/// The first opset in which a node can be spelled at all.
fn first_opset(applied: &Applied) -> i64 {
    let x = applied.inputs();
    match &applied.node.op {
        Op::Scatter(Some(Reduction::Min | Reduction::Max)) => 18,
        Op::Scatter(Some(_)) => 16,
        Op::Binary(Binary::BitAnd | Binary::BitOr | Binary::BitXor) => 18,
        Op::Reduce { kind, .. } if *kind != Reduction::Sum && x[1].fact().constant.is_none() => 18,
        Op::Binary(Binary::Equal)
            if x[0].dtype() == DType::Str && respell::known_string(&x).is_none() =>
        {
            19
        }
        Op::Binary(Binary::Join) | Op::Text(Text::Split { .. } | Text::Matches(_)) => 20,
        Op::Quantise(_) | Op::Dequantise(_) if x[2].dtype().width() == 2 => 21,
        Op::Dequantise(grid) if grid.is_four_bit => 21,
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Select
        | Op::Cast(_)
        | Op::Quantise(_)
        | Op::Dequantise(_)
        | Op::Reduce { .. }
        | Op::ArgReduce { .. }
        | Op::CumSum { .. }
        | Op::Softmax { .. }
        | Op::MatMul
        | Op::Gemm
        | Op::Einsum(_)
        | Op::Determinant
        | Op::Fourier { .. }
        | Op::Random { .. }
        | Op::Shape
        | Op::Reshape { .. }
        | Op::Transpose(_)
        | Op::Squeeze(_)
        | Op::Unsqueeze(_)
        | Op::Broadcast
        | Op::Tile
        | Op::Concat(_)
        | Op::Split { .. }
        | Op::Slice(_)
        | Op::Pad(_)
        | Op::Range
        | Op::Gather(_)
        | Op::GatherNd(_)
        | Op::GatherElements(_)
        | Op::Scatter(None)
        | Op::NonZero
        | Op::Unique
        | Op::TopK { .. }
        | Op::ReverseSequence
        | Op::Lookup(_)
        | Op::Text(Text::Case { .. })
        | Op::Conv { .. }
        | Op::ConvTranspose { .. }
        | Op::Pool { .. }
        | Op::LayerNorm { .. }
        | Op::ChannelAffine
        | Op::Prelu
        | Op::Lrn { .. }
        | Op::Resize { .. }
        | Op::DepthToSpace(_)
        | Op::SpaceToDepth(_)
        | Op::NonMaxSuppression
        | Op::Rnn(_)
        | Op::ListReserve(_)
        | Op::ListFrom
        | Op::ListStack
        | Op::ListConcat
        | Op::ListLength
        | Op::ListGet
        | Op::ListSet { .. }
        | Op::ListPush
        | Op::ListPop
        | Op::If
        | Op::Loop
        | Op::Custom(_)
        | Op::Refused(_) => early::first_opset(applied),
    }
}

/// The opset that was asked for if the model fits it, or else the usual one or the first that it
/// fits.
pub fn choose_opset(model: &Model, asked: Option<i64>, usual: i64) -> Result<i64, Vec<Finding>> {
    let needs: Vec<_> = model
        .live()
        .nodes()
        .map(|id| model.builder.applied(id))
        .map(|node| (first_opset(&node), node))
        .collect();
    let needed = needs.iter().map(|&(opset, _)| opset).max().unwrap_or(0);
    let Some(asked) = asked else {
        return Ok(needed.max(usual));
    };
    if asked >= needed {
        return Ok(asked);
    }
    let refusal = |(opset, applied): &(i64, Applied)| {
        let cause =
            format!("ONNX can express this from opset {opset} on, but you asked for opset {asked}");
        let advice = format!("Pass --opset {needed}, or leave --opset out.");
        Finding::new(Code::NeedsOpset, cause, advice).at_node(&applied.node.origin)
    };
    let too_new = needs.iter().filter(|(opset, _)| *opset > asked);
    Err(Finding::merge(too_new.map(refusal)))
}

pub fn legalize(model: &mut Model, opset: i64) {
    model.rewrite(|value, _| respell::respell(value, opset));
    if opset < 13 {
        model.rewrite(|value, _| early::respell(value, opset));
    }
    // Last, since respelling adds ops.
    model.rewrite_nodes(&|node, _| {
        recurrent::allow_no_steps(node).or_else(|| dtypes::widen(node, opset))
    });
}
