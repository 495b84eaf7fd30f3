//! Sparse weights. They are a tree with a level for each axis, and one for each axis of a block.

use unmoor_graph::{DType, Fact, Tensor, row_major_strides};

use super::flatbuffer::{Checked, Table};
use super::reader::Reader;

enum Level {
    /// Each parent has this many children.
    Dense(usize),
    /// Parent `n` has the children from `bounds[n]` up to `bounds[n + 1]`, at these indices.
    Listed {
        bounds: Vec<usize>,
        indices: Vec<usize>,
    },
}

pub(super) struct Levels {
    levels: Vec<Level>,
    /// The axis of each level. Those of the block come after the tensor's own.
    order: Vec<usize>,
    /// The tensor's axis that each axis of the block divides.
    block_axes: Vec<usize>,
}

fn widened<T: Into<u32>>(numbers: Vec<T>) -> Vec<usize> {
    let widen = |number: T| number.into() as usize;
    numbers.into_iter().map(widen).collect()
}

/// A vector whose type stands in the slot before it.
fn indices(reader: &Reader, level: &Table, slot: usize) -> Checked<Vec<usize>> {
    let vector = level.table(slot)?;
    match level.number(slot - 1, 0_u8)? {
        2 => reader.numbers::<u16>(&vector, 0).map(widened),
        3 => reader.numbers::<u8>(&vector, 0).map(widened),
        _ => reader.numbers::<u32>(&vector, 0).map(widened),
    }
}

/// Puts the stored values in their places.
struct Filling<'a> {
    /// Each level, with its size and the distance between its neighbours in the result.
    levels: Vec<(&'a Level, usize, usize)>,
    values: std::slice::Chunks<'a, u8>,
    dense: Vec<u8>,
    /// Bounds that overlap could make the walk far longer than the tensor.
    steps_left: usize,
}

impl Filling<'_> {
    fn visit(&mut self, depth: usize, parent: usize, position: usize) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        let Some(&(level, size, stride)) = self.levels.get(depth) else {
            let value = self.values.next()?;
            let place = self.dense.get_mut(position * value.len()..)?;
            place.get_mut(..value.len())?.copy_from_slice(value);
            return Some(());
        };
        match level {
            Level::Dense(count) if *count == size => {
                for index in 0..size {
                    let child = parent.checked_mul(size)?.checked_add(index)?;
                    self.visit(depth + 1, child, position + index * stride)?;
                }
            }
            Level::Dense(_) => return None,
            Level::Listed { bounds, indices } => {
                for child in *bounds.get(parent)?..*bounds.get(parent + 1)? {
                    let index = indices.get(child).filter(|&&index| index < size)?;
                    self.visit(depth + 1, child, position + index * stride)?;
                }
            }
        }
        Some(())
    }
}

impl Levels {
    /// The levels of a tensor, unless it is dense.
    pub fn read(reader: &Reader, sparsity: &Table) -> Checked<Option<Self>> {
        let mut levels = Vec::new();
        for level in reader.tables(sparsity, 2)? {
            levels.push(match level.number(0, 0_u8)? {
                0 => Level::Dense(level.number(1, 0_u32)? as usize),
                _ => Level::Listed {
                    bounds: indices(reader, &level, 3)?,
                    indices: indices(reader, &level, 5)?,
                },
            });
        }
        if levels.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            levels,
            order: widened(reader.numbers::<u32>(sparsity, 0)?),
            block_axes: widened(reader.numbers::<u32>(sparsity, 1)?),
        }))
    }

    /// The dense tensor, if the levels fit the values and the shape.
    pub fn fill(&self, values: &Tensor, shape: Vec<usize>) -> Option<Tensor> {
        let dtype = values.dtype();
        let depth = self.levels.len();
        let is_whole = depth == self.order.len() && depth == shape.len() + self.block_axes.len();
        if !is_whole || depth > Fact::MAX_RANK || dtype == DType::Str {
            return None;
        }
        let mut sizes = shape.clone();
        let mut strides = row_major_strides(&shape);
        for &axis in &self.block_axes {
            let own_level = self.order.iter().position(|&other| other == sizes.len())?;
            let Level::Dense(block @ 1..) = self.levels[own_level] else {
                return None;
            };
            if *sizes.get(axis)? < block || !sizes[axis].is_multiple_of(block) {
                return None;
            }
            sizes.push(block);
            strides.push(strides[axis]);
            sizes[axis] /= block;
            strides[axis] *= block;
        }
        let describe = |(level, &axis)| Some((level, *sizes.get::<usize>(axis)?, strides[axis]));
        let levels = self.levels.iter().zip(&self.order).map(describe);
        let count: usize = shape.iter().product();
        let bytes = values.to_bytes();
        let mut filling = Filling {
            levels: levels.collect::<Option<_>>()?,
            values: bytes.chunks(dtype.width()),
            dense: vec![0; count * dtype.width()],
            steps_left: count.saturating_mul(depth).saturating_add(1),
        };
        filling.visit(0, 0, 0)?;
        Tensor::from_bytes(dtype, shape, filling.dense)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(indices: Vec<usize>) -> Option<Vec<i64>> {
        let bounds = vec![0, 1, 2];
        let levels = Levels {
            levels: vec![
                Level::Dense(2),
                Level::Listed { bounds, indices },
                Level::Dense(2),
            ],
            order: vec![0, 1, 2],
            block_axes: vec![1],
        };
        let values = Tensor::from_ints(DType::I32, [1, 2, 3, 4]);
        Some(levels.fill(&values, vec![2, 4])?.ints())
    }

    #[test]
    fn blocks_go_to_their_indices_and_no_further() {
        assert_eq!(filled(vec![1, 0]).unwrap(), [0, 0, 1, 2, 3, 4, 0, 0]);
        assert_eq!(filled(vec![2, 0]), None);
    }
}
