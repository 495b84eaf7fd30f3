//! Decodes an array that is stored in chunks, which may be compressed, without holding all of it.
//!
//! The chunks that start at the same position on the first axis make a band. One band at a time is
//! put together in memory, and then goes to the spool.

use std::io::{self, Write};

use hdf5_reader::Dataset;
use unmoor_graph::{Blob, DType, element_count, row_major_strides};

use super::{Hdf5, decoded};
use crate::{Error, Result};

/// Smaller arrays are not worth a file of their own.
const MIN_SPOOLED: usize = 1 << 16;

/// How an array is cut. Its last axis counts bytes, so that the width of an element is no concern.
struct Grid {
    shape: Vec<usize>,
    chunk: Vec<usize>,
}

impl Grid {
    fn of(dataset: &Dataset, width: usize) -> Option<Self> {
        let shape = dataset.shape().iter().map(|&size| size as usize);
        let chunk = dataset.chunks()?.into_iter().map(|size| size as usize);
        let grid = Self {
            shape: shape.chain([width]).collect(),
            chunk: chunk.chain([width]).collect(),
        };
        let is_valid = grid.shape.len() == grid.chunk.len() && element_count(&grid.chunk)? > 0;
        (is_valid && element_count(&grid.shape)? >= MIN_SPOOLED).then_some(grid)
    }

    /// The number of chunks along each axis.
    fn counts(&self) -> Vec<usize> {
        let axes = self.shape.iter().zip(&self.chunk);
        axes.map(|(size, chunk)| size.div_ceil(*chunk)).collect()
    }

    /// Where a chunk starts on each axis, given its position in row-major order.
    fn corner(&self, position: usize) -> Vec<usize> {
        let counts = self.counts();
        let strides = row_major_strides(&counts);
        (0..counts.len())
            .map(|axis| position / strides[axis] % counts[axis] * self.chunk[axis])
            .collect()
    }

    /// Copies a chunk into its band, without the part that lies past the array's edges.
    fn place(&self, corner: &[usize], chunk: &[u8], band: &mut [u8]) {
        let rank = self.shape.len();
        let extent: Vec<_> = (0..rank)
            .map(|axis| self.chunk[axis].min(self.shape[axis] - corner[axis]))
            .collect();
        let chunk_strides = row_major_strides(&self.chunk);
        let band_strides = row_major_strides(&self.shape);
        let start: usize = (1..rank)
            .map(|axis| corner[axis] * band_strides[axis])
            .sum();

        // The last two axes are one row of elements.
        let (outer, row) = extent.split_at(rank - 2);
        let row_length = row[0] * row[1];
        for mut index in 0..outer.iter().product() {
            let mut from = 0;
            let mut to = start;
            for (axis, size) in outer.iter().enumerate().rev() {
                from += index % size * chunk_strides[axis];
                to += index % size * band_strides[axis];
                index /= size;
            }
            band[to..][..row_length].copy_from_slice(&chunk[from..][..row_length]);
        }
    }
}

impl Hdf5 {
    /// The elements of a large chunked array. `None` for any other array, and for one whose chunks
    /// are not all there and in order.
    pub(super) fn join_chunks(&self, dataset: &Dataset, dtype: DType) -> Result<Option<Blob>> {
        let Some(grid) = Grid::of(dataset, dtype.width()) else {
            return Ok(None);
        };
        let counts = grid.counts();
        let chunks_in_band: usize = counts[1..].iter().product();
        let slice_length: usize = grid.shape[1..].iter().product();
        let mut chunks = decoded(&self.place, || dataset.iter_chunks())?;
        let mut joined = self.spool.start_sized(grid.shape[0] * slice_length);
        let mut band = Vec::new();
        for band_index in 0..counts[0] {
            let height = grid.chunk[0].min(grid.shape[0] - band_index * grid.chunk[0]);
            band.resize(height * slice_length, 0);
            for position in 0..chunks_in_band {
                let corner = grid.corner(band_index * chunks_in_band + position);
                let Some(chunk) = decoded(&self.place, || chunks.next().transpose())? else {
                    return Ok(None);
                };
                let offsets = chunk.offsets().iter().map(|&offset| offset as usize);
                let is_in_place = offsets.chain([0]).eq(corner.iter().copied());
                if !is_in_place || chunk.bytes().len() != grid.chunk.iter().product::<usize>() {
                    return Ok(None);
                }
                grid.place(&corner, chunk.bytes(), &mut band);
            }
            joined.write_all(&band).map_err(no_room)?;
            self.blob.release(0..self.blob.len());
        }
        self.spool.finish(joined).map(Some).map_err(no_room)
    }
}

fn no_room(source: io::Error) -> Error {
    let place = std::env::temp_dir().display().to_string();
    Error::Io { place, source }
}
