//! Quantisation, by which integers stand for `scale * (integer - zero)`.

use unmoor_graph::{DType, Dim, Fact, Tensor};

use super::{Checked, Inputs};

/// How the scales and zeros of a quantised tensor are laid out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Grid {
    /// They are vectors along this axis, or else scalars.
    pub axis: Option<usize>,
    /// Whether the integers fit four bits, though their type has eight.
    pub is_four_bit: bool,
    /// Whether the source rounds the floats that this weight is multiplied by, so that a runtime
    /// may do so too.
    pub is_dynamic_range: bool,
}

/// The facts of quantising or dequantising to this type.
pub fn convert(x: Inputs, grid: Grid, dtype: DType) -> Checked<Fact> {
    let along = |axis: usize| x[0].dim(axis as i64).filter(|dim| dim.known().is_some());
    let layout: Option<Vec<Dim>> = grid.axis.into_iter().map(along).collect();
    let source = if dtype.is_float() {
        x[2].dtype
    } else {
        DType::F32
    };
    let types_fit = x[0].dtype == source && x[1].dtype == DType::F32 && x[2].dtype.is_integer();
    if !types_fit || layout.is_none() || x[1].shape != layout || x[2].shape != layout {
        return Err("the scales and zero points do not fit the tensor".into());
    }
    Ok(Fact::new(dtype, x[0].shape.clone()))
}

/// Quantises weights a block at a time, since they may be large.
pub fn evaluate_quantise(x: &[&Tensor], grid: Grid) -> Option<Tensor> {
    let dtype = x[2].dtype();
    let (least, greatest) = dtype.bounds();
    let scales = x[1].floats();
    let zeros = x[2].floats();
    let run: usize = x[0].shape()[grid.axis.map_or(0, |axis| axis + 1)..]
        .iter()
        .product();
    let flat = x[0].reshape(&[x[0].len()]);
    let mut bytes = Vec::new();
    for block in flat.blocks() {
        let mut numbers = flat.slice(0, block.start, block.len(), 1).floats();
        for (number, position) in numbers.iter_mut().zip(block) {
            let channel = position / run % scales.len();
            let steps = (*number as f32 / scales[channel] as f32).round_ties_even();
            *number = (f64::from(steps) + zeros[channel]).clamp(least, greatest);
        }
        bytes.extend(Tensor::from_floats(dtype, &numbers).to_bytes());
    }
    Tensor::from_bytes(dtype, x[0].shape().to_vec(), bytes)
}
