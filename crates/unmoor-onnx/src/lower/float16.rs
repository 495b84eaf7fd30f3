//! Chooses the tensors that `--float16` halves. A kernel or an embedding can do with three digits.
//! A mean, a boundary or a frequency cannot, and we know those only as tensors that are used in
//! some other way.

use unmoor_graph::{DType, Tensor, Value};
use unmoor_model::ops::Op;
use unmoor_model::{IdMap, Model};

/// Halving a smaller tensor saves less than its cast takes.
const MIN_HALVED: usize = 32;
/// Beyond this, float16 skips whole numbers. Trained weights are far smaller, so such a table holds
/// something else.
pub(crate) const MAX_WEIGHT: f32 = 2048.0;
/// Below this, float16 has fewer digits.
pub(crate) const MIN_NORMAL: f32 = 1.0 / 16384.0;

/// Whether an op takes a kernel or an embedding at this position.
fn takes_weights(op: &Op, position: usize) -> bool {
    match op {
        Op::MatMul | Op::Einsum(_) => true,
        Op::Gemm => position < 2,
        Op::Conv { .. } | Op::ConvTranspose { .. } => position == 1,
        Op::Rnn(_) => position == 1 || position == 2,
        Op::Gather(0) => position == 0,
        _ => false,
    }
}

/// For each value, whether the model uses it as anything but a kernel or an embedding.
pub(super) fn other_uses(model: &Model) -> IdMap<Value, bool> {
    let mut has_other_use = IdMap::default();
    for port in &model.outputs {
        has_other_use[port.value] = true;
    }
    let nodes: Vec<_> = model.live().nodes().collect();
    for id in nodes.into_iter().rev() {
        let node = model.builder.applied(id).node;
        let rearranges = node.op.is_reshape() || matches!(node.op, Op::Transpose(_));
        let leads_to_weights = rearranges && !has_other_use[node.outputs[0]];
        for (position, &input) in node.inputs.iter().enumerate() {
            has_other_use[input] |= !leads_to_weights && !takes_weights(&node.op, position);
        }
        for &result in node.regions.iter().flat_map(|region| &region.results) {
            has_other_use[result] = true;
        }
    }
    has_other_use
}

/// Whether float16 keeps three digits of the largest number in each row, column or channel. A row
/// of tiny weights may stand there to meet a huge input.
pub(crate) fn survives(tensor: &Tensor) -> bool {
    let sizes: Vec<usize> = tensor
        .shape()
        .iter()
        .copied()
        .filter(|&size| size > 1)
        .collect();
    // An outer product with a vector, such as of positions and frequencies, mixes nothing.
    if tensor.dtype() != DType::F32 || tensor.len() < MIN_HALVED || sizes.len() < 2 {
        return false;
    }
    let is_held = |&largest: &f32| largest == 0.0 || (MIN_NORMAL..=MAX_WEIGHT).contains(&largest);
    largest_of_slices(tensor, &sizes)
        .iter()
        .flatten()
        .all(is_held)
}

/// For each axis, the largest magnitude at each of its positions.
fn largest_of_slices(tensor: &Tensor, sizes: &[usize]) -> Vec<Vec<f32>> {
    let mut largest: Vec<_> = sizes.iter().map(|&size| vec![0f32; size]).collect();
    let (columns, outer_axes) = largest.split_last_mut().expect("there are axes");
    let width = columns.len();
    let mut scratch = Vec::new();
    for block in tensor.blocks() {
        let mut position = block.start;
        tensor.lend(block, &mut scratch, |bytes| {
            let mut rest = bytes.as_chunks().0;
            while !rest.is_empty() {
                let row;
                (row, rest) = rest.split_at(rest.len().min(width - position % width));
                let mut in_row = 0f32;
                for (column, &element) in columns[position % width..].iter_mut().zip(row) {
                    let magnitude = f32::from_le_bytes(element).abs();
                    *column = column.max(magnitude);
                    in_row = in_row.max(magnitude);
                }
                let mut index = position / width;
                for axis in outer_axes.iter_mut().rev() {
                    let at = index % axis.len();
                    axis[at] = axis[at].max(in_row);
                    index /= axis.len();
                }
                position += row.len();
            }
        });
    }
    largest
}
