use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::Mmap;

/// One read can make the whole aligned stretch of this size around it resident.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Shared bytes that remember whether they are a mapped file, so that their pages can be given back.
#[derive(Clone, Default)]
pub struct Blob {
    bytes: Bytes,
    map: Option<Arc<Mmap>>,
}

struct SharedMap(Arc<Mmap>);

impl AsRef<[u8]> for SharedMap {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Blob {
    /// Maps a whole file.
    pub fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the map is read-only. Like every reader of mapped models, we rely on no other process
        // truncating the file meanwhile.
        let map = Arc::new(unsafe { Mmap::map(file)? });
        Ok(Self { bytes: Bytes::from_owner(SharedMap(map.clone())), map: Some(map) })
    }

    /// The bytes, for decoders that slice without copying.
    pub fn bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// `length` bytes from `offset`, if they all lie inside.
    pub fn part(&self, offset: u64, length: u64) -> Option<Self> {
        let end = usize::try_from(offset.checked_add(length)?).ok().filter(|&end| end <= self.len())?;
        Some(self.adopt(self.bytes.slice(offset as usize..end)))
    }

    /// Wraps bytes that a decoder may have sliced from this blob.
    pub fn adopt(&self, bytes: Bytes) -> Self {
        let map = self.map.clone().filter(|map| map.as_ptr_range().contains(&bytes.as_ptr()));
        Self { bytes, map }
    }

    /// Takes a range out of the resident set, with what reading it may have brought in. It stays readable.
    pub fn release(&self, range: Range<usize>) {
        #[cfg(unix)]
        if let Some(map) = &self.map {
            let offset = self.bytes.as_ptr() as usize - map.as_ptr() as usize;
            let start = (offset + range.start) / HUGE_PAGE * HUGE_PAGE;
            let end = (offset + range.end).next_multiple_of(HUGE_PAGE).min(map.len());
            // SAFETY: the pages of a read-only file map come back unchanged on the next read.
            let advised =
                unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start) };
            advised.ok();
        }
        #[cfg(not(unix))]
        let _ = range;
    }
}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl From<Bytes> for Blob {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, map: None }
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}
