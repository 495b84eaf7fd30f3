use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::strided::Strided;
use super::{Stored, Tensor, elements};

/// The size of the blocks in which tensors are streamed: small enough to stay in the cache.
const BLOCK_BYTES: usize = 1 << 20;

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
        let (length, size) = (self.len(), (BLOCK_BYTES / self.dtype.width()).next_multiple_of(self.grain()));
        (0..length).step_by(size).map(move |start| start..length.min(start + size))
    }

    /// Whether the stored numbers that it is made from hold no NaN or infinity. Those that were lent before
    /// are not read again.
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
        let length = range.len() * width;
        scratch.resize(length.max(scratch.len()), 0);
        self.read(range.start, &mut scratch[..length]);
        borrower(&scratch[..length])
    }

    /// Fills `out` with the elements from position `start`.
    pub(super) fn read(&self, start: usize, out: &mut [u8]) {
        let width = self.dtype.width();
        let range = start..start + out.len() / width;
        match &*self.recipe {
            _ if range.is_empty() => {}
            Recipe::Strings(_) => {}
            Recipe::Stored(_) => self.lend(range, &mut Vec::new(), |bytes| out.copy_from_slice(bytes)),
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

fn read_view(base: &Tensor, view: &Strided, range: Range<usize>, out: &mut [u8]) {
    let (plan, width) = (view.plan(), base.dtype.width());
    let row = plan.row_length();
    let rows = range.start / row..range.end.div_ceil(row);
    if rows.len() * row != range.len() {
        let mut whole_rows = vec![0; rows.len() * row * width];
        read_view(base, view, rows.start * row..rows.end * row, &mut whole_rows);
        return out.copy_from_slice(&whole_rows[range.start % row * width..][..out.len()]);
    }
    let span = plan.span(rows.clone());
    base.lend(span.clone(), &mut Vec::new(), |source| match width {
        1 => plan.copy::<1>(rows, source, span.start, out),
        2 => plan.copy::<2>(rows, source, span.start, out),
        4 => plan.copy::<4>(rows, source, span.start, out),
        _ => plan.copy::<8>(rows, source, span.start, out),
    });
}

fn scale(mut elements: &mut [[u8; 4]], mut position: usize, factors: &[f32], run: usize) {
    let times = |element: &mut [u8; 4], factor: f32| {
        *element = (f32::from_le_bytes(*element) * factor).to_le_bytes();
    };
    // With runs of one, a whole cycle of the factors makes the loop that vectorises.
    let period = if run == 1 { factors.len() } else { run };
    while !elements.is_empty() {
        let stretch;
        (stretch, elements) = elements.split_at_mut((period - position % period).min(elements.len()));
        let factors = &factors[position / run % factors.len()..];
        match run {
            1 => stretch.iter_mut().zip(factors).for_each(|(element, &factor)| times(element, factor)),
            _ => stretch.iter_mut().for_each(|element| times(element, factors[0])),
        }
        position += stretch.len();
    }
}

fn read_joined(parts: &[(Tensor, usize)], range: Range<usize>, width: usize, out: &mut [u8]) {
    let row_length: usize = parts.iter().map(|(_, run)| run).sum();
    let mut column = 0;
    for (part, run) in parts {
        // How many of the first `end` elements come from this part.
        let before =
            |end: usize| end / row_length * run + (end % row_length).saturating_sub(column).min(*run);
        let wanted = before(range.start)..before(range.end);
        part.lend(wanted.clone(), &mut Vec::new(), |mut bytes| {
            let mut position = wanted.start;
            while !bytes.is_empty() {
                let stretch;
                (stretch, bytes) = bytes.split_at(((run - position % run) * width).min(bytes.len()));
                let target = position / run * row_length + column + position % run - range.start;
                out[target * width..][..stretch.len()].copy_from_slice(stretch);
                position += stretch.len() / width;
            }
        });
        column += run;
    }
}
