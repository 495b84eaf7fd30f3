use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::pages::{HUGE_PAGE, MAX_RESIDENT};
use crate::{Blob, DType, join_crc32c};

/// Bytes are examined in pieces of this size, as they are first read, so that checking costs no
/// extra pass.
const PIECE: usize = 1 << 18;

/// What scattered reads may have made resident. It gives that back when it is too much, and when
/// dropped.
pub(super) struct Touched<'a> {
    blob: &'a Blob,
    span: Range<usize>,
    mapped: usize,
}

impl Touched<'_> {
    pub fn add(&mut self, read: Range<usize>) {
        self.span = match self.mapped {
            0 => read.clone(),
            _ => self.span.start.min(read.start)..self.span.end.max(read.end),
        };
        self.mapped += read.len() + HUGE_PAGE;
        if self.mapped.min(self.span.len()) > MAX_RESIDENT {
            self.release();
        }
    }

    fn release(&mut self) {
        self.blob.release(self.span.clone());
        self.mapped = 0;
    }
}

impl Drop for Touched<'_> {
    fn drop(&mut self) {
        self.release();
    }
}

#[derive(Clone, Copy)]
struct Examined {
    checksum: u32,
    is_finite: bool,
}

#[derive(Default)]
struct Piece {
    /// Whether a thread has set out to examine it, so that the others move on rather than wait.
    is_claimed: AtomicBool,
    examined: OnceLock<Examined>,
}

/// The bytes under a tensor, with the CRC-32C that they should have.
pub struct Stored {
    blob: Blob,
    expected: Option<u32>,
    /// Set by the tensor that they become.
    pub(super) dtype: OnceLock<DType>,
    pieces: Vec<Piece>,
    was_read: AtomicBool,
}

/// Whether no element has all the bits of its exponent set.
fn is_finite(dtype: Option<&DType>, bytes: &[u8]) -> bool {
    // For the elements in eight bytes: their exponents, and the lowest bit of each.
    let (exponents, ones): (u64, u64) = match dtype {
        Some(DType::F16) => (0x7c00_7c00_7c00_7c00, 0x0400_0400_0400_0400),
        Some(DType::BF16) => (0x7f80_7f80_7f80_7f80, 0x0080_0080_0080_0080),
        Some(DType::F32) => (0x7f80_0000_7f80_0000, 0x0080_0000_0080_0000),
        Some(DType::F64) => (0x7ff0_0000_0000_0000, 0x0010_0000_0000_0000),
        _ => return true,
    };
    let (words, rest) = bytes.as_chunks();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    // Only a full exponent carries into the sign. Without an early exit, this vectorises.
    let carry = |any: u64, word: &[u8; 8]| any | ((u64::from_le_bytes(*word) & exponents) + ones);
    words.iter().fold(carry(0, &last), carry) & !exponents == 0
}

impl Stored {
    /// Wraps bytes without reading them.
    pub fn new(blob: Blob, expected_crc32c: Option<u32>) -> Arc<Self> {
        let pieces = (0..blob.len().div_ceil(PIECE))
            .map(|_| Piece::default())
            .collect();
        let was_read = AtomicBool::new(false);
        Arc::new(Self {
            blob,
            expected: expected_crc32c,
            dtype: OnceLock::new(),
            pieces,
            was_read,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.blob.len()
    }

    fn piece(&self, index: usize) -> Range<usize> {
        index * PIECE..self.len().min((index + 1) * PIECE)
    }

    /// `bytes` are those of the piece.
    fn examine(&self, index: usize, bytes: &[u8]) -> Examined {
        *self.pieces[index].examined.get_or_init(|| Examined {
            checksum: self.expected.map_or(0, |_| crc32c::crc32c(bytes)),
            is_finite: is_finite(self.dtype.get(), bytes),
        })
    }

    /// Lends a range, and then takes it out of the resident set.
    pub(super) fn lend<R>(&self, range: Range<usize>, borrower: impl FnOnce(&[u8]) -> R) -> R {
        self.was_read.store(true, Ordering::Relaxed);
        let covered = (range.start.div_ceil(PIECE)..self.pieces.len())
            .take_while(|&index| self.piece(index).end <= range.end);
        let claim = |&index: &usize| !self.pieces[index].is_claimed.swap(true, Ordering::Relaxed);
        self.blob.lend(range.clone(), |bytes| {
            for index in covered.filter(claim) {
                let piece = self.piece(index);
                self.examine(index, &bytes[piece.start - range.start..][..piece.len()]);
            }
            borrower(bytes)
        })
    }

    /// Lends all bytes for scattered reads. They are examined later, in order.
    pub(super) fn lend_sparsely(&self) -> (&[u8], Touched<'_>) {
        self.was_read.store(true, Ordering::Relaxed);
        (
            &self.blob,
            Touched {
                blob: &self.blob,
                span: 0..0,
                mapped: 0,
            },
        )
    }

    /// Every piece. Reads only what was not read before.
    fn examined(&self) -> impl Iterator<Item = (Examined, usize)> {
        (0..self.pieces.len()).map(|index| {
            let unread = || self.lend(self.piece(index), |bytes| self.examine(index, bytes));
            (
                self.pieces[index]
                    .examined
                    .get()
                    .copied()
                    .unwrap_or_else(unread),
                self.piece(index).len(),
            )
        })
    }

    /// Whether any of the bytes were used, and so need checking.
    pub fn was_read(&self) -> bool {
        self.was_read.load(Ordering::Relaxed)
    }

    /// Whether the bytes have their checksum.
    pub fn is_intact(&self) -> bool {
        let checksums = self
            .examined()
            .map(|(piece, length)| (piece.checksum, length));
        self.expected
            .is_none_or(|expected| join_crc32c(checksums) == expected)
    }

    pub(super) fn is_finite(&self) -> bool {
        self.examined().all(|(piece, _)| piece.is_finite)
    }
}
