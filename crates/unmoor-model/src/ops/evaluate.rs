//! Computes an op on constants. One that is not listed is left to the runtime.

use unmoor_graph::{DType, Fact, Tensor};

use super::{Binary, Border, MAX_COMPUTED, MAX_GROWN, Op, grid, index, layout, math};

impl Op {
    /// The outputs for constant inputs, where that is cheap. `facts` are those that
    /// [`infer`](Self::infer) gave.
    pub(crate) fn evaluate(&self, x: &[&Tensor], facts: &[Fact]) -> Option<Vec<Tensor>> {
        match self {
            Op::Split { axis, .. } => return layout::evaluate_split(x[0], facts, *axis),
            Op::NonZero => return Some(vec![index::evaluate_non_zero(x[0])?]),
            _ => {}
        }
        let sizes = facts.first()?.known_shape()?;
        let shape: &Vec<usize> = &sizes.into_iter().map(|size| size as usize).collect();
        let dtype = facts[0].dtype;
        // Moving elements is lazy at any size. Computing them is not, and repeating them swells the
        // file.
        let count: usize = shape.iter().product();
        let largest = x.iter().map(|x| x.len()).max().unwrap_or(0);
        let result = match self {
            _ if self.is_reshape() => x[0].clone(),
            Op::Transpose(order) => x[0].permute(order),
            Op::Cast(to) if x[0].dtype() != DType::Str && *to != DType::Str => x[0].cast(*to),
            Op::Concat(axis) => Tensor::concat(
                &x.iter().copied().cloned().collect::<Vec<_>>(),
                *axis as usize,
            ),
            Op::Quantise(own) => grid::evaluate_quantise(x, *own)?,
            Op::Slice(axes) => layout::evaluate_slice(x, axes)?,
            Op::Gather(axis) if x[1].len() == 1 => index::evaluate_gather_one(x, *axis as usize)?,
            Op::Binary(Binary::Mul) if largest > MAX_COMPUTED => math::evaluate_scaling(x, shape)?,
            _ if largest > MAX_COMPUTED || count > largest.max(MAX_GROWN) => return None,
            Op::Unary(kind) => math::evaluate_unary(*kind, x[0], dtype)?,
            Op::Binary(kind) => math::evaluate_binary(*kind, x, shape, dtype)?,
            Op::Select => math::evaluate_select(x, shape),
            Op::Reduce { kind, .. } => math::evaluate_reduce(*kind, x, count)?,
            Op::Broadcast => x[0].broadcast(shape),
            Op::Tile => layout::evaluate_tile(x),
            Op::Pad(Border::Constant) => layout::evaluate_pad(x)?,
            Op::Range => index::evaluate_range(x, count),
            Op::Gather(axis) => index::evaluate_gather(x, *axis as usize)?,
            _ => return None,
        };
        Some(vec![result.reshape(shape)])
    }
}
