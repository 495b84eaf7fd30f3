use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::stored::Touched;
use super::strided::{Plan, Strided};
use super::{Stored, Tensor, elements};
use crate::pages::MAX_RESIDENT;

/// The size of the blocks in which tensors are streamed: small enough to stay in the cache.
const BLOCK_BYTES: usize = 1 << 19;

/// The rows and columns of a tile: enough of both that reads and writes cover whole pages.
const TILE: (usize, usize) = (1 << 10, 1 << 11);

/// `count` runs of `run` elements, which start `step` apart.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    start: usize,
    run: usize,
    step: usize,
    count: usize,
}

impl Tile {
    fn starts(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |index| self.start + index * self.step)
    }
}

impl From<Range<usize>> for Tile {
    fn from(range: Range<usize>) -> Self {
        Self {
            start: range.start,
            run: range.len(),
            step: range.len(),
            count: 1,
        }
    }
}

/// How to get a flat, row-major run of elements.
pub(super) enum Recipe {
    Stored(Arc<Stored>),
    Strings(Vec<Bytes>),
    View(Tensor, Strided),
    Cast(Tensor),
    /// Each factor applies to `run` elements, and then the factors start over.
    Scaled {
        base: Tensor,
        factors: Vec<f32>,
        run: usize,
    },
    /// The parts take turns, each giving its number of elements.
    Joined {
        parts: Vec<(Tensor, usize)>,
        steps: usize,
    },
}

impl Recipe {
    pub fn steps(&self) -> usize {
        match self {
            Recipe::Stored(_) | Recipe::Strings(_) => 0,
            Recipe::View(base, _) | Recipe::Cast(base) | Recipe::Scaled { base, .. } => {
                1 + base.recipe.steps()
            }
            Recipe::Joined { steps, .. } => *steps,
        }
    }
}

impl Tensor {
    /// Ranges of elements that cover the tensor, each cheap to [`lend`](Self::lend) on its own.
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let length = self.len();
        let size = (BLOCK_BYTES / self.dtype.width()).next_multiple_of(self.grain());
        (0..length)
            .step_by(size)
            .map(move |start| start..length.min(start + size))
    }

    /// Parts that cover the tensor, for a writer that can seek. Each block of a large transposed
    /// tensor would read from all of its pages, so that is cut both ways.
    pub fn tiles(&self) -> Vec<Tile> {
        let Some(step) = self.scattered_row_length() else {
            return self.blocks().map(Tile::from).collect();
        };
        let rows = self.len() / step;
        let height = rows.min(TILE.0.max(TILE.0 * TILE.1 / step));
        let width = TILE.0 * TILE.1 / height;
        let tile = |top: usize, left: usize| match height.min(rows - top) {
            count if width >= step => Tile::from(top * step..(top + count) * step),
            count => Tile {
                start: top * step + left,
                run: width.min(step - left),
                step,
                count,
            },
        };
        let lefts = (0..step).step_by(width);
        lefts
            .flat_map(|left| (0..rows).step_by(height).map(move |top| tile(top, left)))
            .collect()
    }

    fn scattered_row_length(&self) -> Option<usize> {
        match &*self.recipe {
            Recipe::View(base, view)
                if base.recipe.steps() == 0 && self.byte_len() > MAX_RESIDENT =>
            {
                Some(view.plan().row_length()).filter(|&length| length > 1)
            }
            Recipe::Cast(base) | Recipe::Scaled { base, .. } => base.scattered_row_length(),
            _ => None,
        }
    }

    /// Lends each run of a tile, with the position of its first element.
    pub fn lend_tile<E>(
        &self,
        tile: Tile,
        scratch: &mut Vec<u8>,
        mut borrower: impl FnMut(usize, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        if tile.count == 1 {
            return self.lend(tile.start..tile.start + tile.run, scratch, |bytes| {
                borrower(tile.start, bytes)
            });
        }
        let run = tile.run * self.dtype.width();
        let room = aligned_room(scratch, tile.count * run);
        self.read_tile(tile, room);
        tile.starts()
            .zip(room.chunks(run))
            .try_for_each(|(start, bytes)| borrower(start, bytes))
    }

    fn read_tile(&self, tile: Tile, out: &mut [u8]) {
        match &*self.recipe {
            Recipe::View(base, view) => {
                let top = tile.start / tile.step;
                let left = tile.start % tile.step;
                read_window(
                    base,
                    &view.plan(),
                    (top..top + tile.count, left..left + tile.run),
                    out,
                );
            }
            Recipe::Cast(base) => {
                let mut bytes = vec![0; tile.count * tile.run * base.dtype.width()];
                base.read_tile(tile, &mut bytes);
                elements::convert(base.dtype, &bytes, self.dtype, out);
            }
            Recipe::Scaled { base, factors, run } => {
                base.read_tile(tile, out);
                let runs = tile
                    .starts()
                    .zip(out.as_chunks_mut().0.chunks_mut(tile.run));
                runs.for_each(|(start, elements)| scale(elements, start, factors, *run));
            }
            _ => unreachable!("only a view is cut both ways"),
        }
    }

    /// Whether the stored numbers that it is made from hold no NaN or infinity. Those that were
    /// lent before are not read again.
    pub fn is_made_of_finite(&self) -> bool {
        match &*self.recipe {
            Recipe::Stored(stored) => stored.is_finite(),
            Recipe::Strings(_) => true,
            Recipe::View(base, _) | Recipe::Cast(base) | Recipe::Scaled { base, .. } => {
                base.is_made_of_finite()
            }
            Recipe::Joined { parts, .. } => parts.iter().all(|(part, _)| part.is_made_of_finite()),
        }
    }

    fn grain(&self) -> usize {
        match &*self.recipe {
            Recipe::View(base, view) if base.recipe.steps() == 0 => view.plan().grain(),
            // Each block would run the steps under the view again.
            Recipe::View(..) => self.len(),
            Recipe::Cast(base) | Recipe::Scaled { base, .. } => base.grain(),
            _ => 1,
        }
    }

    /// Lends the bytes of a range of elements, straight from the file if no step is pending.
    pub fn lend<R>(
        &self,
        range: Range<usize>,
        scratch: &mut Vec<u8>,
        borrower: impl FnOnce(&[u8]) -> R,
    ) -> R {
        let width = self.dtype.width();
        if let Recipe::Stored(stored) = &*self.recipe {
            return stored.lend(range.start * width..range.end * width, borrower);
        }
        let room = aligned_room(scratch, range.len() * width);
        self.read(range.start, room);
        borrower(room)
    }

    /// Fills `out` with the elements from position `start`.
    pub(super) fn read(&self, start: usize, out: &mut [u8]) {
        let width = self.dtype.width();
        let range = start..start + out.len() / width;
        match &*self.recipe {
            _ if range.is_empty() => {}
            Recipe::Strings(_) => {}
            Recipe::Stored(_) => {
                self.lend(range, &mut Vec::new(), |bytes| out.copy_from_slice(bytes))
            }
            Recipe::View(base, view) => read_view(base, view, range, out),
            Recipe::Cast(base) => {
                base.lend(range, &mut Vec::new(), |bytes| {
                    elements::convert(base.dtype, bytes, self.dtype, out)
                });
            }
            Recipe::Scaled { base, factors, run } => {
                base.read(start, out);
                scale(out.as_chunks_mut().0, start, factors, *run);
            }
            Recipe::Joined { parts, .. } => read_joined(parts, range, width, out),
        }
    }
}

/// So many bytes of `scratch`, from the start of a cache line. A transpose then writes whole lines.
fn aligned_room(scratch: &mut Vec<u8>, length: usize) -> &mut [u8] {
    const CACHE_LINE: usize = 64;
    scratch.resize(scratch.len().max(length + CACHE_LINE), 0);
    let start = scratch.as_ptr().addr().wrapping_neg() % CACHE_LINE;
    &mut scratch[start..][..length]
}

fn read_view(base: &Tensor, view: &Strided, range: Range<usize>, out: &mut [u8]) {
    let plan = view.plan();
    let width = base.dtype.width();
    let row = plan.row_length();
    let rows = range.start / row..range.end.div_ceil(row);
    if rows.len() * row != range.len() {
        let mut whole_rows = vec![0; rows.len() * row * width];
        read_view(
            base,
            view,
            rows.start * row..rows.end * row,
            &mut whole_rows,
        );
        return out.copy_from_slice(&whole_rows[range.start % row * width..][..out.len()]);
    }
    read_window(base, &plan, (rows, 0..row), out);
}

/// Fills `out` with some columns of some rows.
fn read_window(base: &Tensor, plan: &Plan, window: (Range<usize>, Range<usize>), out: &mut [u8]) {
    let span = plan.span(window.0.clone());
    let width = base.dtype.width();
    let copy = |source: (&[u8], usize), touched: Option<&mut Touched>| match width {
        1 => plan.copy::<1>(window, source, out, touched),
        2 => plan.copy::<2>(window, source, out, touched),
        4 => plan.copy::<4>(window, source, out, touched),
        _ => plan.copy::<8>(window, source, out, touched),
    };
    match &*base.recipe {
        Recipe::Stored(stored) if span.len() * width > MAX_RESIDENT => {
            let (bytes, mut touched) = stored.lend_sparsely();
            copy((bytes, 0), Some(&mut touched));
        }
        _ => base.lend(span.clone(), &mut Vec::new(), |bytes| {
            copy((bytes, span.start), None)
        }),
    }
}

fn scale(mut elements: &mut [[u8; 4]], mut position: usize, factors: &[f32], run: usize) {
    let times = |element: &mut [u8; 4], factor: f32| {
        *element = (f32::from_le_bytes(*element) * factor).to_le_bytes();
    };
    // With runs of one, a whole cycle of the factors makes the loop that vectorises.
    let period = if run == 1 { factors.len() } else { run };
    while !elements.is_empty() {
        let stretch;
        (stretch, elements) =
            elements.split_at_mut((period - position % period).min(elements.len()));
        let factors = &factors[position / run % factors.len()..];
        match run {
            1 => stretch
                .iter_mut()
                .zip(factors)
                .for_each(|(element, &factor)| times(element, factor)),
            _ => stretch
                .iter_mut()
                .for_each(|element| times(element, factors[0])),
        }
        position += stretch.len();
    }
}

fn read_joined(parts: &[(Tensor, usize)], range: Range<usize>, width: usize, out: &mut [u8]) {
    let row_length: usize = parts.iter().map(|(_, run)| run).sum();
    let mut column = 0;
    for (part, run) in parts {
        // How many of the first `end` elements come from this part.
        let before = |end: usize| {
            end / row_length * run + (end % row_length).saturating_sub(column).min(*run)
        };
        let wanted = before(range.start)..before(range.end);
        part.lend(wanted.clone(), &mut Vec::new(), |mut bytes| {
            let mut position = wanted.start;
            while !bytes.is_empty() {
                let stretch;
                (stretch, bytes) =
                    bytes.split_at(((run - position % run) * width).min(bytes.len()));
                let target = position / run * row_length + column + position % run - range.start;
                out[target * width..][..stretch.len()].copy_from_slice(stretch);
                position += stretch.len() / width;
            }
        });
        column += run;
    }
}
