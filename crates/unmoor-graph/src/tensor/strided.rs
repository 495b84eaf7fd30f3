use std::ops::Range;

use super::row_major_strides;
use super::stored::Touched;
use super::transpose::{Lines, SIDE};

/// How many columns of a wide window are copied before their pages may be given back.
const BAND: usize = 2 * SIDE;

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
        Self {
            offset: 0,
            axes: axes
                .map(|(&size, stride)| Axis {
                    size,
                    stride: stride as isize,
                })
                .collect(),
        }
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
        Some(Self {
            offset: self.offset,
            axes: shape.iter().map(axis).collect::<Option<_>>()?,
        })
    }

    pub fn permute(self, order: &[usize]) -> Self {
        Self {
            axes: order.iter().map(|&axis| self.axes[axis]).collect(),
            ..self
        }
    }

    pub fn slice(mut self, axis: usize, start: usize, count: usize, step: isize) -> Self {
        let stride = self.axes[axis].stride;
        self.offset += start as isize * stride;
        self.axes[axis] = Axis {
            size: count,
            stride: if count > 1 { stride * step } else { 0 },
        };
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
                    *outer = Axis {
                        size: outer.size * axis.size,
                        stride: axis.stride,
                    };
                }
                _ => merged.push(axis),
            }
        }
        if merged.is_empty() {
            vec![Axis { size: 1, stride: 1 }]
        } else {
            merged
        }
    }

    pub fn is_all_of(&self, count: usize) -> bool {
        self.offset == 0 && matches!(self.merged()[..], [Axis { size, stride: 1 }] if size == count)
    }

    /// The position of every element in the base.
    pub fn positions(&self) -> Vec<usize> {
        let count = self.axes.iter().map(|axis| axis.size).product();
        offsets(&self.axes, 0..count)
            .into_iter()
            .map(|offset| (self.offset + offset) as usize)
            .collect()
    }

    /// The same window, split at the axis along which the base is read most densely.
    pub fn plan(&self) -> Plan {
        let mut outer = self.merged();
        let density =
            |&position: &usize| (outer[position].stride == 0, outer[position].stride.abs());
        let dense = (0..outer.len()).rev().min_by_key(density).unwrap_or(0);
        let inner = outer.split_off(dense + 1);
        let dense = outer.remove(dense);
        Plan {
            offset: self.offset,
            outer,
            dense,
            inner,
        }
    }
}

/// The offsets of a range of the elements that these axes span.
fn offsets(axes: &[Axis], range: Range<usize>) -> Vec<isize> {
    let (last, outer) = match axes.split_last() {
        _ if range.is_empty() => return Vec::new(),
        None => return vec![0],
        Some(split) => split,
    };
    let lines = offsets(
        outer,
        range.start / last.size..range.end.div_ceil(last.size),
    );
    let mut all = Vec::with_capacity(range.len());
    let mut along = range.start % last.size;
    for line in lines {
        let end = last.size.min(along + range.len() - all.len());
        all.extend((along..end).map(|at| line + at as isize * last.stride));
        along = 0;
    }
    all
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
        self.row_length() * 2 * SIDE
    }

    /// Stretches of rows along the dense axis: the position of the first, and how many.
    fn stretches(&self, rows: Range<usize>) -> impl Iterator<Item = (isize, usize)> {
        let mut row = rows.start;
        std::iter::from_fn(move || {
            let mut rest = row / self.dense.size;
            let along = row % self.dense.size;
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
        let reach = || {
            self.inner
                .iter()
                .map(|axis| (axis.size as isize - 1) * axis.stride)
        };
        let mut low = isize::MAX;
        let mut high = 0;
        for (first, count) in self.stretches(rows) {
            let last = first + (count as isize - 1) * self.dense.stride;
            low = low.min(first).min(last);
            high = high.max(first).max(last);
        }
        low += reach().filter(|&reach| reach < 0).sum::<isize>();
        high += reach().filter(|&reach| reach > 0).sum::<isize>();
        low as usize..high as usize + 1
    }

    /// Copies some columns of some rows out of `source`, which holds the base from position
    /// `start`. It tells `touched` where it has read.
    pub fn copy<const WIDTH: usize>(
        &self,
        (rows, columns): (Range<usize>, Range<usize>),
        (source, start): (&[u8], usize),
        out: &mut [u8],
        mut touched: Option<&mut Touched>,
    ) {
        let source = source.as_chunks::<WIDTH>().0;
        let mut out = out.as_chunks_mut::<WIDTH>().0;
        let columns = offsets(&self.inner, columns);
        let stride = self.dense.stride;
        let band = if touched.is_some() {
            BAND
        } else {
            columns.len()
        };
        for (first, count) in self.stretches(rows) {
            let first = first - start as isize;
            let target;
            (target, out) = out.split_at_mut(count * columns.len());
            for (index, band_columns) in columns.chunks(band).enumerate() {
                if stride == 1 && columns.len() == 1 {
                    target.copy_from_slice(&source[(first + columns[0]) as usize..][..count]);
                } else {
                    let lines = Lines {
                        source,
                        first,
                        stride,
                        columns: band_columns,
                    };
                    lines.copy_rows(count, &mut target[index * band..], columns.len());
                }
                if let Some(touched) = &mut touched {
                    for column in band_columns {
                        let top = first + column;
                        let bottom = top + (count as isize - 1) * stride;
                        let start = top.min(bottom) as usize;
                        let end = top.max(bottom) as usize + 1;
                        touched.add(start * WIDTH..end * WIDTH);
                    }
                }
            }
        }
    }
}
