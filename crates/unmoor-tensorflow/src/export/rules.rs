//! A rule states each op as a formula of TensorFlow's ops and of the model's simpler ones, which
//! are lowered in turn when the formula's result is asked for.

use unmoor_graph::DType;
use unmoor_model::ops::Op;
use unmoor_model::{Applied, Code, Expr, Finding, Transposes};

use super::lowering::{Lowered, Lowering, narrow};
use super::unwritable;

impl<'b> Lowering<'b> {
    /// The values that stand for a node's outputs.
    pub(super) fn rule(&mut self, applied: &Applied<'b>) -> Lowered<Vec<Expr<'b>>> {
        let op = &applied.node.op;
        let x = &applied.inputs()[..];
        let result = applied.outputs()[0];
        if let Some(sunk) = self.sink(applied) {
            return Ok(sunk);
        }
        let single = match op {
            Op::Unary(kind) => self.unary(*kind, x[0]),
            Op::Binary(kind) => self.binary(*kind, x),
            Op::Select => self.op("SelectV2", x, attrs![]),
            Op::Cast(dtype) => self.cast(x[0], *dtype)?,
            Op::Reduce { kind, keep } => self.reduce(*kind, *keep, x),
            Op::ArgReduce { axis, greatest } => {
                let op = if *greatest { "ArgMax" } else { "ArgMin" };
                self.op(
                    op,
                    &[x[0], self.int(*axis)],
                    attrs![output_type = DType::I64],
                )
            }
            Op::CumSum {
                axis,
                exclusive,
                reverse,
            } => self.op(
                "Cumsum",
                &[x[0], self.int(*axis)],
                attrs![exclusive = *exclusive, reverse = *reverse],
            ),
            Op::Softmax { axis, log } => self.softmax(x[0], *axis, *log),
            Op::MatMul => self.matmul(x[0], x[1]),
            Op::Einsum(equation) => self.einsum(equation, x)?,
            Op::Determinant => self.op("MatrixDeterminant", x, attrs![]),
            Op::Fourier { inverse, one_sided } => self.fourier(x[0], *inverse, *one_sided),
            Op::Random { normal } => {
                let op = if *normal {
                    "RandomStandardNormal"
                } else {
                    "RandomUniform"
                };
                self.op(op, &[x[0].shape()], attrs![dtype = result.dtype()])
            }
            Op::LayerNorm { axis, epsilon } => super::math::layer_norm(x, *axis, epsilon.0),

            Op::Shape => self.shape(x[0]),
            Op::Reshape { copy } => self.reshape(x[0], x[1], *copy)?,
            Op::Transpose(order) => self.transposed(x[0], order),
            Op::Squeeze(axes) => self.op("Squeeze", x, attrs![squeeze_dims = axes.clone()]),
            Op::Unsqueeze(axes) => self.unsqueeze(x[0], axes),
            Op::Broadcast => self.broadcast(x[0], x[1]),
            Op::Tile => self.op("Tile", &[x[0], narrow(x[1])], attrs![]),
            Op::Concat(axis) => self.op(
                "ConcatV2",
                &[x, &[self.int(*axis)]].concat(),
                attrs![N = x.len() as i64],
            ),
            Op::Split { axis, parts } => return Ok(self.split(x, *axis, *parts)),
            Op::Slice(axes) => self.slice(x, axes, result)?,
            Op::Pad(border) => self.pad(x, *border),
            Op::Range => self.op("Range", x, attrs![]),

            Op::Gather(axis) => self.gather(x[0], x[1], *axis),
            Op::GatherNd(batch) => self.gather_nd(x[0], x[1], *batch)?,
            Op::GatherElements(axis) => self.gather_elements(x[0], x[1], *axis)?,
            Op::Scatter(reduction) => self.scatter(x, *reduction),
            Op::NonZero => self.op("Where", x, attrs![]).transpose(&[1, 0]),
            Op::Unique => return Ok(self.unique(x[0])),
            Op::TopK { greatest } => return Ok(self.top(x[0], x[1], *greatest)),
            Op::ReverseSequence => {
                self.op("ReverseSequence", x, attrs![seq_dim = 0, batch_dim = 1])
            }
            Op::Lookup(keys) => self.lookup(x[0], keys),
            Op::Text(text) => return Ok(self.text(text, x[0])),

            Op::Conv { window, groups } => self.conv(x, window, *groups)?,
            Op::ConvTranspose {
                window,
                groups,
                extra,
            } => self.conv_transpose(x, window, *groups, extra)?,
            Op::Pool { window, kind } => return self.pool(x[0], window, *kind),
            Op::Lrn {
                radius,
                bias,
                alpha,
                beta,
            } => {
                let attr = attrs![
                    depth_radius = *radius,
                    bias = bias.0,
                    alpha = alpha.0,
                    beta = beta.0
                ];
                self.on_image("LRN", x[0], &[], attr)
            }
            Op::Resize {
                linear,
                coordinates,
            } => self.resize(x, *linear, *coordinates)?,
            Op::DepthToSpace(block) => {
                self.on_image("DepthToSpace", x[0], &[], attrs![block_size = *block])
            }
            Op::SpaceToDepth(block) => {
                self.on_image("SpaceToDepth", x[0], &[], attrs![block_size = *block])
            }
            Op::NonMaxSuppression => self.suppress(x),

            Op::ListReserve(_)
            | Op::ListFrom
            | Op::ListStack
            | Op::ListConcat
            | Op::ListLength
            | Op::ListGet
            | Op::ListSet { .. }
            | Op::ListPush
            | Op::ListPop => self.list(op, x, result),
            Op::If => return Ok(self.branch(applied)),
            Op::Loop => return Ok(self.repeat(applied)),

            Op::Custom(custom) => {
                let cause = format!(
                    "{} was kept as a custom ONNX op, so no TensorFlow graph can hold it",
                    custom.name
                );
                return Err(Finding::new(
                    Code::CustomOp,
                    cause,
                    "Convert to ONNX only, or end the model before this op with --outputs.",
                ));
            }
            Op::Refused(Some(finding)) => return Err((**finding).clone()),
            Op::Refused(None) => {
                // The input that was refused gives the reason.
                for &input in x {
                    self.held(input);
                }
                return Ok(Vec::new());
            }
            // Only the ONNX optimiser makes the first three, and the others are spelled out by now.
            Op::Gemm
            | Op::ChannelAffine
            | Op::Prelu
            | Op::Rnn(_)
            | Op::Quantise(_)
            | Op::Dequantise(_) => {
                return Err(unwritable(format!(
                    "unmoor cannot write {op:?} as TensorFlow ops"
                )));
            }
        };
        Ok(vec![single])
    }
}
