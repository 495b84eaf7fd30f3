use std::ops::Range;

use super::row_major_strides;

/// The side of the square in which elements are transposed: a cache line of float32.
const TILE: usize = 16;

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    stride: isize,
}

/// A permuted, sliced or broadcast window on a flat run of elements.
#[derive(Clone)]
pub(super) struct Strided {
    offset: isize,
    axes: Vec<Axis>,
}

impl Strided {
    pub fn whole(shape: &[usize]) -> Self {
        let axes = shape.iter().zip(row_major_strides(shape));
        Self { offset: 0, axes: axes.map(|(&size, stride)| Axis { size, stride: stride as isize }).collect() }
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.size).collect()
    }

    /// The same window in a shape that differs only by dimensions of size one.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut long = self.axes.iter().copied().filter(|axis| axis.size != 1);
        let axis = |&size: &usize| match size {
            1 => Some(Axis { size, stride: 0 }),
            _ => long.next().filter(|axis| axis.size == size),
        };
        Some(Self { offset: self.offset, axes: shape.iter().map(axis).collect::<Option<_>>()? })
    }

    pub fn permute(self, order: &[usize]) -> Self {
        Self { axes: order.iter().map(|&axis| self.axes[axis]).collect(), ..self }
    }

    pub fn slice(mut self, axis: usize, start: usize, count: usize, step: isize) -> Self {
        let stride = self.axes[axis].stride;
        self.offset += start as isize * stride;
        self.axes[axis] = Axis { size: count, stride: if count > 1 { stride * step } else { 0 } };
        self
    }

    pub fn broadcast(self, shape: &[usize]) -> Self {
        let mut axes: Vec<_> = shape.iter().map(|&size| Axis { size, stride: 0 }).collect();
        for (new, old) in axes.iter_mut().rev().zip(self.axes.iter().rev()) {
            new.stride = if old.size == 1 { 0 } else { old.stride };
        }
        Self { axes, ..self }
    }

    /// The fewest axes that walk the same elements; at least one.
    fn merged(&self) -> Vec<Axis> {
        let mut merged: Vec<Axis> = Vec::new();
        for &axis in self.axes.iter().filter(|axis| axis.size != 1) {
            match merged.last_mut() {
                Some(outer) if outer.stride == axis.stride * axis.size as isize => {
                    *outer = Axis { size: outer.size * axis.size, stride: axis.stride };
                }
                _ => merged.push(axis),
            }
        }
        if merged.is_empty() { vec![Axis { size: 1, stride: 1 }] } else { merged }
    }

    pub fn is_all_of(&self, count: usize) -> bool {
        self.offset == 0 && matches!(self.merged()[..], [Axis { size, stride: 1 }] if size == count)
    }

    /// The position of every element in the base.
    pub fn positions(&self) -> Vec<usize> {
        offsets(&self.axes).into_iter().map(|offset| (self.offset + offset) as usize).collect()
    }

    /// The same window, split at the axis along which the base is read most densely.
    pub fn plan(&self) -> Plan {
        let mut outer = self.merged();
        let density = |&position: &usize| (outer[position].stride == 0, outer[position].stride.abs());
        let dense = (0..outer.len()).rev().min_by_key(density).unwrap_or(0);
        let inner = outer.split_off(dense + 1);
        let dense = outer.remove(dense);
        Plan { offset: self.offset, outer, dense, inner }
    }
}

fn offsets(axes: &[Axis]) -> Vec<isize> {
    axes.iter().fold(vec![0], |offsets, axis| {
        let along = |offset| (0..axis.size as isize).map(move |at| offset + at * axis.stride);
        offsets.into_iter().flat_map(along).collect()
    })
}

/// A window as rows: one for each position on the outer and dense axes, holding the inner axes.
pub(super) struct Plan {
    offset: isize,
    outer: Vec<Axis>,
    dense: Axis,
    inner: Vec<Axis>,
}

impl Plan {
    pub fn row_length(&self) -> usize {
        self.inner.iter().map(|axis| axis.size).product()
    }

    /// The number of elements that are best read together.
    pub fn grain(&self) -> usize {
        self.row_length() * TILE
    }

    /// Stretches of rows along the dense axis: the position of the first, and how many.
    fn stretches(&self, rows: Range<usize>) -> impl Iterator<Item = (isize, usize)> {
        let mut row = rows.start;
        std::iter::from_fn(move || {
            let (mut rest, along) = (row / self.dense.size, row % self.dense.size);
            let mut position = self.offset + along as isize * self.dense.stride;
            for axis in self.outer.iter().rev() {
                position += (rest % axis.size) as isize * axis.stride;
                rest /= axis.size;
            }
            let count = (self.dense.size - along).min(rows.end - row);
            row += count;
            (count > 0).then_some((position, count))
        })
    }

    /// The part of the base that these rows touch.
    pub fn span(&self, rows: Range<usize>) -> Range<usize> {
        let reach = || self.inner.iter().map(|axis| (axis.size as isize - 1) * axis.stride);
        let (mut low, mut high) = (isize::MAX, 0);
        for (first, count) in self.stretches(rows) {
            let last = first + (count as isize - 1) * self.dense.stride;
            (low, high) = (low.min(first).min(last), high.max(first).max(last));
        }
        low += reach().filter(|&reach| reach < 0).sum::<isize>();
        high += reach().filter(|&reach| reach > 0).sum::<isize>();
        low as usize..high as usize + 1
    }

    /// Copies rows out of `source`, which holds the base from position `start`.
    pub fn copy<const WIDTH: usize>(&self, rows: Range<usize>, source: &[u8], start: usize, out: &mut [u8]) {
        let (source, mut out) = (source.as_chunks::<WIDTH>().0, out.as_chunks_mut::<WIDTH>().0);
        let columns = offsets(&self.inner);
        for (first, count) in self.stretches(rows) {
            let first = first - start as isize;
            let target;
            (target, out) = out.split_at_mut(count * columns.len());
            if self.dense.stride == 1 && columns.len() == 1 {
                target.copy_from_slice(&source[first as usize..][..count]);
                continue;
            }
            for (index, strip) in target.chunks_mut(TILE * columns.len()).enumerate() {
                let first = first + (index * TILE) as isize * self.dense.stride;
                copy_strip(source, first, self.dense.stride, &columns, strip);
            }
        }
    }
}

/// Fills up to `TILE` rows. Whole tiles go through a buffer, so that both sides move full cache lines.
fn copy_strip<T: Copy>(source: &[T], first: isize, stride: isize, columns: &[isize], strip: &mut [T]) {
    let tiled = stride == 1 && strip.len() == TILE * columns.len();
    let tiles = if tiled { columns.as_chunks::<TILE>().0 } else { &[] };
    let mut buffer = [[source[0]; TILE]; TILE];
    for (index, tile) in tiles.iter().enumerate() {
        for (line, column) in buffer.iter_mut().zip(tile) {
            line.copy_from_slice(&source[(first + column) as usize..][..TILE]);
        }
        for row in 0..TILE {
            let target = &mut strip[row * columns.len() + index * TILE..][..TILE];
            for (element, line) in target.iter_mut().zip(&buffer) {
                *element = line[row];
            }
        }
    }
    let done = tiles.len() * TILE;
    for (row, target) in strip.chunks_mut(columns.len()).enumerate() {
        for (element, column) in target[done..].iter_mut().zip(&columns[done..]) {
            *element = source[(first + row as isize * stride + column) as usize];
        }
    }
}
