use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::Mmap;

use crate::Call;
use crate::pages::Stretch;

/// Shared bytes. If they are a mapped file, their pages can be given back.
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
        // SAFETY: the map is read-only. Like every reader of mapped models, we rely on no
        // other process truncating the file meanwhile.
        let map = Arc::new(unsafe { Mmap::map(file)? });
        Ok(Self {
            bytes: Bytes::from_owner(SharedMap(map.clone())),
            map: Some(map),
        })
    }

    /// The bytes, for decoders that slice without copying.
    pub fn bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// `length` bytes from `offset`, if they all lie inside.
    pub fn part(&self, offset: u64, length: u64) -> Option<Self> {
        let end = usize::try_from(offset.checked_add(length)?).ok()?;
        if end > self.len() {
            return None;
        }
        Some(self.adopt(self.bytes.slice(offset as usize..end)))
    }

    /// Wraps bytes that a decoder may have sliced from this blob.
    pub fn adopt(&self, bytes: Bytes) -> Self {
        let map = self
            .map
            .clone()
            .filter(|map| map.as_ptr_range().contains(&bytes.as_ptr()));
        Self { bytes, map }
    }

    /// Lets a range leave the resident set, with what reading it may have brought in. It stays
    /// readable. Every long read passes here, so this is also where a cancelled call stops.
    pub fn release(&self, range: Range<usize>) {
        Call::stop_if_cancelled();
        let Some(map) = &self.map else { return };
        let offset = self.bytes.as_ptr() as usize - map.as_ptr() as usize;
        let stretch = Stretch::around(map, offset + range.start..offset + range.end);
        match Call::current() {
            Some(call) => call.pages.keep(stretch),
            None => drop(stretch),
        }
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
