//! Finds the facts of an op's outputs, by the rule in its family's file.

use unmoor_graph::{DType, Dim, Fact, Kind, Symbols};

use super::{Checked, Inputs, Op, check_shape, position, without_axes};
use super::{grid, index, layout, list, math, nn, sizes};

impl Op {
    /// What is known of the outputs, or why the inputs do not fit. Not for ops with regions.
    pub(crate) fn infer(&self, x: Inputs, s: &mut Symbols) -> Checked<Vec<Fact>> {
        let takes_list = matches!(
            self,
            Op::ListStack
                | Op::ListConcat
                | Op::ListLength
                | Op::ListGet
                | Op::ListSet { .. }
                | Op::ListPush
                | Op::ListPop
        );
        if x.iter()
            .enumerate()
            .any(|(at, x)| matches!(x.kind, Kind::List { .. }) != (takes_list && at == 0))
        {
            return Err(
                "this op is given a list where it takes a tensor, or a tensor where it takes a list"
                    .into(),
            );
        }
        let mut facts = self.infer_outputs(x, s)?;
        facts.iter().try_for_each(check_shape)?;
        sizes::track(self, x, &mut facts, s);
        Ok(facts)
    }

    fn infer_outputs(&self, x: Inputs, s: &mut Symbols) -> Checked<Vec<Fact>> {
        let sole = match self {
            Op::Unary(kind) => math::unary(*kind, &x[0])?,
            Op::Binary(kind) => math::binary(*kind, x, s)?,
            Op::Select => math::select(x, s)?,
            Op::Cast(dtype) => Fact::new(*dtype, x[0].shape.clone()),
            Op::Quantise(own) => grid::convert(x, *own, x[2].dtype)?,
            Op::Dequantise(own) => grid::convert(x, *own, DType::F32)?,
            Op::Reduce { keep, .. } => math::reduce(x, *keep, s)?,
            Op::ArgReduce { axis, .. } => Fact::new(DType::I64, without_axes(&x[0], &[*axis])?),
            Op::CumSum { axis, .. } | Op::Softmax { axis, .. } | Op::LayerNorm { axis, .. } => {
                position(&x[0], *axis)?;
                x[0].outline()
            }
            Op::MatMul => math::matmul(x, s)?,
            Op::Gemm => math::gemm(x, s)?,
            Op::Einsum(equation) => math::einsum(equation, x, s)?,
            Op::Determinant => Fact::new(x[0].dtype, without_axes(&x[0], &[-2, -1])?),
            Op::Fourier { one_sided, .. } => math::fourier(&x[0], *one_sided, s)?,
            Op::Random { .. }
            | Op::Scatter(_)
            | Op::ReverseSequence
            | Op::ChannelAffine
            | Op::Prelu
            | Op::Lrn { .. } => x[0].outline(),

            Op::Shape => {
                let rank = x[0].rank().map(|rank| Dim::Known(rank as i64));
                Fact::new(DType::I64, vec![s.or_fresh(rank)])
            }
            Op::Reshape { copy } => layout::reshape(x, *copy, s)?,
            Op::Transpose(order) => layout::transpose(&x[0], order, s)?,
            Op::Squeeze(axes) => layout::squeeze(&x[0], axes)?,
            Op::Unsqueeze(axes) => layout::unsqueeze(&x[0], axes)?,
            Op::Broadcast => layout::broadcast(x, s)?,
            Op::Tile => layout::tile(x, s)?,
            Op::Concat(axis) => layout::concat(x, *axis, s)?,
            Op::Split { axis, parts } => return layout::split(x, *axis, *parts, s),
            Op::Slice(axes) => layout::slice(x, axes, s)?,
            Op::Pad(_) => layout::pad(x, s)?,
            Op::Range => index::range(x, s)?,

            Op::Gather(axis) => index::gather(x, *axis)?,
            Op::GatherNd(batch) => index::gather_nd(x, *batch)?,
            Op::GatherElements(_) => Fact::new(x[0].dtype, x[1].shape.clone()),
            Op::NonZero => index::non_zero(&x[0], s),
            Op::Unique => return Ok(index::unique(&x[0], s)),
            Op::TopK { .. } => return index::top_k(x, s),
            Op::Lookup(keys) => index::lookup(&x[0], keys)?,
            Op::Text(text) => return index::text(text, &x[0], s),

            Op::Conv { window, groups } => nn::conv(x, window, *groups, s)?,
            Op::ConvTranspose {
                window,
                groups,
                extra,
            } => nn::conv_transpose(x, window, *groups, extra, s)?,
            Op::Pool { window, kind } => return nn::pool(&x[0], window, *kind, s),
            Op::Resize { .. } => nn::resize(x, s)?,
            Op::DepthToSpace(block) => nn::shuffle(&x[0], *block, true, s)?,
            Op::SpaceToDepth(block) => nn::shuffle(&x[0], *block, false, s)?,
            Op::NonMaxSuppression => Fact::new(DType::I64, vec![s.fresh(), Dim::Known(3)]),
            Op::Rnn(rnn) => return nn::rnn(x, rnn, s),

            Op::ListReserve(sizes) => list::reserve(x, sizes.as_deref(), s),
            Op::ListFrom => list::from_tensor(x, s)?,
            Op::ListStack => list::stack(&x[0], s),
            Op::ListConcat => list::concat(&x[0], s)?,
            Op::ListLength => list::length(&x[0], s),
            Op::ListGet => list::get(&x[0], s),
            Op::ListSet { grow } => list::set(x, *grow, s)?,
            Op::ListPush => list::push(x, s)?,
            Op::ListPop => list::pop(&x[0], s),

            Op::Custom(custom) => {
                let unknown = |&dtype: &DType| Fact::new(dtype, None);
                return Ok(custom.outputs.iter().map(unknown).collect());
            }
            Op::If | Op::Loop | Op::Refused(_) => {
                unreachable!("the builder makes the facts of {self:?}")
            }
        };
        Ok(vec![sole])
    }
}
