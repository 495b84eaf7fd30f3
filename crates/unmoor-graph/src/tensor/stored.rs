use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::Blob;

/// Checksums are taken in pieces of this size, as they are first read, so that checking costs no extra pass.
const PIECE: usize = 1 << 20;
/// Giving back fewer bytes than this costs more than it saves.
const MIN_RELEASE: usize = 1 << 16;

/// The bytes under a tensor, with the CRC-32C that they should have.
pub struct Stored {
    blob: Blob,
    expected: Option<u32>,
    pieces: Vec<OnceLock<u32>>,
    was_read: AtomicBool,
}

impl Stored {
    /// Wraps bytes without reading them.
    pub fn new(blob: Blob, expected_crc32c: Option<u32>) -> Arc<Self> {
        let pieces = expected_crc32c.map_or(0, |_| blob.len().div_ceil(PIECE));
        let pieces = vec![OnceLock::new(); pieces];
        Arc::new(Self { blob, expected: expected_crc32c, pieces, was_read: AtomicBool::new(false) })
    }

    pub(super) fn len(&self) -> usize {
        self.blob.len()
    }

    fn piece(&self, index: usize) -> Range<usize> {
        index * PIECE..self.len().min((index + 1) * PIECE)
    }

    fn checksum(&self, index: usize) -> u32 {
        *self.pieces[index].get_or_init(|| crc32c::crc32c(&self.blob[self.piece(index)]))
    }

    /// Lends a range, and then takes it out of the resident set.
    pub(super) fn lend<R>(&self, range: Range<usize>, borrower: impl FnOnce(&[u8]) -> R) -> R {
        self.was_read.store(true, Ordering::Relaxed);
        for index in range.start.div_ceil(PIECE)..self.pieces.len() {
            if self.piece(index).end > range.end {
                break;
            }
            self.checksum(index);
        }
        let result = borrower(&self.blob[range.clone()]);
        if range.len() >= MIN_RELEASE {
            self.blob.release(range);
        }
        result
    }

    /// Whether any of the bytes were used, and so need checking.
    pub fn was_read(&self) -> bool {
        self.was_read.load(Ordering::Relaxed)
    }

    /// Whether the bytes have their checksum. Reads only what was not read before.
    pub fn is_intact(&self) -> bool {
        let Some(expected) = self.expected else { return true };
        let pieces = (0..self.pieces.len()).map(|index| {
            let unread = || self.lend(self.piece(index), |_| self.checksum(index));
            (self.pieces[index].get().copied().unwrap_or_else(unread), self.piece(index).len())
        });
        let whole =
            pieces.reduce(|(head, _), (tail, length)| (crc32c::crc32c_combine(head, tail, length), 0));
        whole.map_or(0, |(checksum, _)| checksum) == expected
    }
}
